"""Writes row events as BINLOG statements, which a server applies as its replica would: no trigger fires.

Each statement carries its own table maps and ends with the statement-end flag. Without them a server can crash,
or drop rows and report success.
"""

import struct
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Final

from pybase64 import b64encode

from thl.events import STATEMENT_END, Rows
from thl.mysql.binlog import codes
from thl.tables import Family, Table

_ROWS: Final = {  # the header, then table id, flags and, for MySQL, the size of no extra data
    Family.MYSQL: struct.Struct("<IBII6xI2xH2s"),
    Family.MARIADB: struct.Struct("<IBII6xI2xH0s"),
}
_ROW_TYPES: Final = {  # by action
    Family.MYSQL: (codes.WRITE_ROWS, codes.UPDATE_ROWS, codes.DELETE_ROWS, codes.PARTIAL_UPDATE_ROWS),
    Family.MARIADB: (codes.WRITE_ROWS_V1, codes.UPDATE_ROWS_V1, codes.DELETE_ROWS_V1),
}
_EVENT_TYPES: Final = 41
_PIECE_BYTES: Final = 3 << 20


def opening_statements(family: Family, version: Sequence[int], server_id: int) -> list[bytes]:
    """What a session needs once, between transactions, before it takes row events: a format description."""
    lengths = bytearray(_EVENT_TYPES + 1)  # of each type's fixed part
    lengths[codes.FORMAT_DESCRIPTION], lengths[codes.TABLE_MAP] = 57 + _EVENT_TYPES, 8
    for each, kinds in _ROW_TYPES.items():
        for kind in kinds:
            lengths[kind] = _ROWS[each].size - codes.HEADER.size
    name = ".".join(map(str, version)) + ("-MariaDB" if family is Family.MARIADB else "")
    no_checksums = bytes(5)
    body = struct.pack("<H50sIB", 4, name.encode(), 0, codes.HEADER.size) + lengths[1:] + no_checksums
    event = codes.HEADER.pack(0, codes.FORMAT_DESCRIPTION, server_id, codes.HEADER.size + len(body), 0, 0) + body
    return [_statement([event]), *([b"SET gtid_next='AUTOMATIC'"] if family is Family.MYSQL else [])]


def rows_statement(changes: Sequence[Rows], table_ids: Mapping[Table, int], family: Family, server_id: int) -> bytes:
    """One statement for all the changes. The server takes its switches from the first, and keeps its timestamp."""
    events: list[bytes] = []
    for table, table_id in table_ids.items():
        size = codes.HEADER.size + 6 + len(table.table_map)
        header = codes.HEADER.pack(changes[0].timestamp, codes.TABLE_MAP, server_id, size, 0, 0)
        events += header, table_id.to_bytes(6, "little"), table.table_map
    pack, header_bytes, types, last = _ROWS[family].pack, _ROWS[family].size, _ROW_TYPES[family], len(changes) - 1
    for index, (table, action, flags, timestamp, data, _) in enumerate(changes):
        flags = flags | STATEMENT_END if index == last else flags & ~STATEMENT_END
        size = header_bytes + len(data)
        events += pack(timestamp, types[action], server_id, size, table_ids[table], flags, b"\2\0"), data
    return _statement(events)


def _statement(events: list[bytes]) -> bytes:
    if sum(map(len, events)) <= _PIECE_BYTES:
        return b"BINLOG '%b'" % b64encode(b"".join(events))
    text, rest = BytesIO(), b""  # piece by piece, so that a huge row is in memory only once more, as its text
    text.write(b"BINLOG '")
    for event in events:
        for at in range(0, len(event), _PIECE_BYTES):
            piece = rest + event[at : at + _PIECE_BYTES]
            whole = len(piece) - len(piece) % 3
            text.write(b64encode(piece[:whole]))
            rest = piece[whole:]
    text.write(b64encode(rest) + b"'")
    return text.getvalue()
