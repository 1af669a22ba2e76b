"""The common header of binlog events, and their type codes."""

import struct
from typing import Final

HEADER: Final = struct.Struct("<IBIIIH")  # timestamp, type, server id, size, end offset, flags
HEADER_BYTES: Final = HEADER.size
FIRST_OFFSET: Final = 4  # past a file's magic number
MAX_EVENT_BYTES: Final = (1 << 30) + 4096  # the servers' own limit

# Header flags.
FILE_IN_USE: Final = 0x01
THREAD_SPECIFIC: Final = 0x04
ARTIFICIAL: Final = 0x20
RELAY_LOG: Final = 0x40
MAY_BE_IGNORED: Final = 0x80

QUERY: Final = 2
STOP: Final = 3
ROTATE: Final = 4
INTVAR: Final = 5
APPEND_BLOCK: Final = 9
DELETE_FILE: Final = 11
RAND: Final = 13
USER_VAR: Final = 14
FORMAT_DESCRIPTION: Final = 15
XID: Final = 16
BEGIN_LOAD_QUERY: Final = 17
EXECUTE_LOAD_QUERY: Final = 18
TABLE_MAP: Final = 19
WRITE_ROWS_V1: Final = 23
UPDATE_ROWS_V1: Final = 24
DELETE_ROWS_V1: Final = 25
INCIDENT: Final = 26
HEARTBEAT: Final = 27
IGNORABLE: Final = 28
ROWS_QUERY: Final = 29
WRITE_ROWS: Final = 30
UPDATE_ROWS: Final = 31
DELETE_ROWS: Final = 32
GTID: Final = 33
ANONYMOUS_GTID: Final = 34
PREVIOUS_GTIDS: Final = 35
TRANSACTION_CONTEXT: Final = 36
VIEW_CHANGE: Final = 37
XA_PREPARE: Final = 38
PARTIAL_UPDATE_ROWS: Final = 39
TRANSACTION_PAYLOAD: Final = 40
TAGGED_GTID: Final = 42

# MariaDB's own.
ANNOTATE_ROWS: Final = 160
BINLOG_CHECKPOINT: Final = 161
MARIADB_GTID: Final = 162
GTID_LIST: Final = 163
START_ENCRYPTION: Final = 164
QUERY_COMPRESSED: Final = 165
WRITE_ROWS_COMPRESSED: Final = 166
UPDATE_ROWS_COMPRESSED: Final = 167
DELETE_ROWS_COMPRESSED: Final = 168

# The events that start a transaction.
MYSQL_GTIDS: Final = frozenset([GTID, ANONYMOUS_GTID, TAGGED_GTID])
GTIDS: Final = MYSQL_GTIDS | {MARIADB_GTID}
