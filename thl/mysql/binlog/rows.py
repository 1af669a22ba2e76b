"""Row events of every version, and the table maps that they refer to."""

import struct
from collections.abc import Mapping
from typing import Final

from thl.events import DELETE, INSERT, PARTIAL_UPDATE, UPDATE, Rows
from thl.mysql.binlog import codes
from thl.mysql.binlog.compression import inflate
from thl.mysql.lengths import read_length
from thl.tables import Table

ACTIONS: Final = {
    **dict.fromkeys([codes.WRITE_ROWS, codes.WRITE_ROWS_V1, codes.WRITE_ROWS_COMPRESSED], INSERT),
    **dict.fromkeys([codes.UPDATE_ROWS, codes.UPDATE_ROWS_V1, codes.UPDATE_ROWS_COMPRESSED], UPDATE),
    **dict.fromkeys([codes.DELETE_ROWS, codes.DELETE_ROWS_V1, codes.DELETE_ROWS_COMPRESSED], DELETE),
    codes.PARTIAL_UPDATE_ROWS: PARTIAL_UPDATE,
}
ROWS_HEADER: Final = struct.Struct("<IB4xI6x6sHH")  # timestamp, type, size; table id, flags, bytes of extra data
DATA_AT: Final = codes.HEADER_BYTES + 8


class UnmappedError(ValueError):
    """Rows whose table map has not been seen."""


def parse_rows(raw: bytes, checksum_bytes: int, tables: Mapping[bytes, Table]) -> Rows | None:
    """`tables` is by table id. None is a server's way to end a statement that has no rows left."""
    timestamp, kind, size, table_id, flags, extra_bytes = ROWS_HEADER.unpack_from(raw)
    if not codes.WRITE_ROWS <= kind <= codes.PARTIAL_UPDATE_ROWS:
        extra_bytes = 0
    data = raw[DATA_AT + extra_bytes : len(raw) - checksum_bytes]
    if (table := tables.get(table_id)) is None:
        if table_id.startswith(b"\xff\xff\xff") and len(data) <= 3:
            return None
        raise UnmappedError("its rows come without their table map")
    action = ACTIONS[kind]
    if kind >= codes.WRITE_ROWS_COMPRESSED:
        columns, at = read_length(data, 0)
        at += (columns + 7) // 8 * (2 if action == UPDATE else 1)
        data = data[:at] + inflate(data[at:])
    return tuple.__new__(Rows, (table, action, flags, timestamp, data, size))  # twice as fast as Rows(...)
