"""The fast path of assembly, for the transactions that make up nearly all of a busy source's binlog.

An ordinary transaction is a GTID, a BEGIN, table maps and uncompressed rows, and an XID. It has checksums, and fits in
one fragment. One loop reads these, in place of a call to one of the `Assembler`'s handlers for each event.
It never raises for an event: it stops before a transaction that is not ordinary, cut short or damaged, and the
handlers take that one from its start. So they alone define what a binlog means.

`_compiled.c` has the same functions. Change both files together.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final, NamedTuple
from zlib import crc32

from thl.events import Event, Rows
from thl.mysql.binlog import codes
from thl.mysql.binlog.commit_time import CommitClock
from thl.mysql.binlog.format import CRC_OF_INTACT
from thl.mysql.binlog.gtids import parse_mariadb_gtid, parse_mysql_gtid
from thl.mysql.binlog.offsets import WRAP
from thl.mysql.binlog.query import ANNOTATIONS, annotation_text, query_text
from thl.mysql.binlog.rows import ACTIONS, DATA_AT, ROWS_HEADER
from thl.tables import Table

CHANGE_OVERHEAD: Final = 100  # bytes, so that a flood of tiny changes is cut into fragments too
CHECKSUM_BYTES: Final = 4

_ACTIONS: Final = {kind: action for kind, action in ACTIONS.items() if kind < codes.WRITE_ROWS_COMPRESSED}
_BEGIN: Final = struct.Struct("<I5xII2xI")  # timestamp, size, end offset; thread id
_XID: Final = struct.Struct("<IxI4xI2x")  # timestamp, server id, end offset
_PACKET: Final = struct.Struct("<HBxB")  # a length in two parts, and the payload's first byte
_TABLE_ID: Final = slice(codes.HEADER_BYTES, codes.HEADER_BYTES + 6)
_TABLE_MAP: Final = slice(_TABLE_ID.stop, -CHECKSUM_BYTES)
_SESSION_AND_TEXT: Final = slice(codes.HEADER_BYTES + 8, -CHECKSUM_BYTES)  # of a query event

_size_at = struct.Struct("<9xI").unpack_from


class Place(NamedTuple):
    """Where an `Assembler` stands between two transactions."""

    seqno: int
    epoch: int
    source_id: str
    file: str
    offset: int
    room: int  # bytes that its frame still takes
    fragment_bytes: int  # from which it cuts a transaction


def read_ordinary(
    raw_events: Sequence[bytes], first: int, place: Place, table_of: Callable[[bytes], Table], clock: CommitClock
) -> tuple[list[Event], int, int]:
    """The ordinary transactions from index `first` on, until the frame is full; their bytes; and the next index."""
    seqno, epoch, source_id, file, offset, room, fragment_bytes = place
    new, actions, rows_header = tuple.__new__, _ACTIONS, ROWS_HEADER.unpack_from
    events: list[Event] = []
    changes: list[Rows] = []
    queries: list[tuple[int, bytes]] = []
    tables: dict[bytes, Table] = {}
    gtid: str | None = None
    start: int | None = None  # of the BEGIN
    known_begin: bytes | None = None
    begin = next_query = b""
    total = size = began = thread_id = committed_us = 0
    with suppress(ValueError, LookupError, struct.error):
        for index in range(first, len(raw_events)):
            raw = raw_events[index]
            kind = raw[4]
            if crc32(raw) != CRC_OF_INTACT:
                break
            if start is not None:
                if kind == codes.TABLE_MAP:
                    tables[raw[_TABLE_ID]] = table_of(raw[_TABLE_MAP])
                elif kind in actions:
                    timestamp, _, logged_bytes, table_id, flags, extra_bytes = rows_header(raw)
                    data = raw[DATA_AT + extra_bytes if kind >= codes.WRITE_ROWS else DATA_AT : -CHECKSUM_BYTES]
                    if next_query:
                        queries.append((len(changes), next_query))
                        size, next_query = size + len(next_query), b""
                    changes.append(new(Rows, (tables[table_id], actions[kind], flags, timestamp, data, logged_bytes)))
                    size += len(data) + CHANGE_OVERHEAD
                elif kind == codes.XID and size < fragment_bytes and offset < WRAP // 2:
                    timestamp, server_id, offset = _XID.unpack_from(raw)
                    time = committed_us / 1e6 or clock.time_of(timestamp, begin)
                    fields = (
                        seqno, 0, True, epoch, time, source_id, server_id, file, start, offset, timestamp - began, -1,
                        gtid, tuple(changes), None, thread_id, tuple(queries),
                    )  # fmt: skip
                    events.append(new(Event, fields))
                    seqno, first, total = seqno + 1, index + 1, total + size + CHANGE_OVERHEAD
                    if total >= room:
                        break
                    changes, queries, tables, gtid, start, next_query, size = [], [], {}, None, None, b"", 0
                elif kind in ANNOTATIONS:
                    next_query = annotation_text(raw, CHECKSUM_BYTES)
                else:
                    break
            elif gtid is None and kind in codes.MYSQL_GTIDS:
                gtid, committed_us = parse_mysql_gtid(raw)
            elif gtid is not None and kind == codes.QUERY:
                if raw[_SESSION_AND_TEXT] != known_begin:
                    if query_text(raw, CHECKSUM_BYTES) != b"BEGIN":
                        break
                    known_begin = raw[_SESSION_AND_TEXT]
                began, logged_bytes, end, thread_id = _BEGIN.unpack_from(raw)
                begin, start = raw, end - logged_bytes if end else offset
            elif gtid is None and kind == codes.MARIADB_GTID:
                gtid, is_begin = parse_mariadb_gtid(raw)
                if not is_begin:
                    break
                began, logged_bytes, end, _ = _BEGIN.unpack_from(raw)
                begin, start, thread_id, committed_us = b"", end - logged_bytes if end else offset, 0, 0
            else:
                break
    return events, total, first


def take_first_events(events: list[bytes], data: bytes, at: int) -> int:
    """A `skip` for the PacketSplitter of a dump. It adds to `events` those under 64 KB with which `data` starts.

    An event's packet has a zero before the event, so the splitter's own payloads would have to be copied again.
    """
    if at:
        return at
    header, size = _PACKET.unpack_from, len(data)
    with suppress(struct.error):  # the data ends inside a header
        while True:
            length, is_large, is_other = header(data, at)
            end = at + 4 + length
            if is_large or is_other or end > size or length <= codes.HEADER_BYTES:
                break
            events.append(data[at + 5 : end])
            at = end
    return at


def whole_events(data: bytes) -> tuple[list[bytes], int]:
    """The events with which a piece of a file starts, up to one that is cut short or too short, and their bytes."""
    events: list[bytes] = []
    add, at, total, shortest = events.append, 0, len(data), codes.HEADER_BYTES
    with suppress(struct.error):  # at a header that is cut short
        while at + shortest <= (end := at + _size_at(data, at)[0]) <= total:
            add(data[at:end])
            at = end
    return events, at
