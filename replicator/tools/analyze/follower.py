"""Follows transactions through binlog events. Unlike extraction, it goes on past one that is only there in part."""

import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import sub
from typing import Final

from replicator.tools.analyze.ledger import Account, Ledger
from replicator.tools.analyze.plain import BEGIN, GTIDS, PlainRun, having
from replicator.tools.analyze.report import Report, Transaction
from replicator.tools.analyze.statements import HEAD, excerpt, head_writes, writes
from thl.mysql.binlog import codes, gtids, query
from thl.mysql.binlog.file import BinlogFile
from thl.mysql.binlog.rows import ACTIONS, UnmappedError, parse_rows
from thl.mysql.rows import images_start, parse_table_map
from thl.tables import Family, Table

_BODY: Final = codes.HEADER_BYTES
_FLAGS_AT: Final = _BODY + 6  # in table maps and row events, past the table id
_SHAPE_AT: Final = _FLAGS_AT + 2  # in row events: extra data, column count and bitmaps, up to the first image
_MYSQL_GTIDS: Final = (codes.GTID, codes.ANONYMOUS_GTID, codes.TAGGED_GTID)
_QUERIES: Final = (codes.QUERY, codes.QUERY_COMPRESSED, codes.EXECUTE_LOAD_QUERY)
_MAX_CACHED: Final = 4096

_time = struct.Struct("<I").unpack_from
_server_id = struct.Struct("<5xI").unpack_from
_ran_s = struct.Struct("<23xi").unpack_from  # of a query


@dataclass(slots=True)
class _Mapped:
    table: Table
    shapes: dict[int, tuple[bytes, int, Account]]  # by event type: the last shape, the offset past it, its account


class Follower:
    """The state of the open transaction, with a handler for each type of event.

    Whoever calls a handler first sets `start` and `end` to the event's offsets in the open file.
    """

    def __init__(self, report: Report) -> None:
        self.family, self.checksum_bytes = Family.MYSQL, 0
        self.start = self.end = 0
        self._report, self._ledger = report, Ledger(report)
        self._file, self._is_relay_log = "", False
        self._server_id = self._created = 0  # from the last format description
        self._earlier_bytes = 0  # in the files before this one
        self._clock = self._clocked_bytes = 0  # the last commit's time, and the bytes up to its end
        self._mapped: dict[bytes, _Mapped] = {}  # by table id, which holds for one transaction
        self._parse = lru_cache(_MAX_CACHED)(self._parse_table_map)
        self._reset()

    def _reset(self) -> None:
        self._gtid = b""  # the event
        self._explicit = False  # past a BEGIN, so that only a commit ends it
        self._began: tuple[str, int, int] | None = None  # file, offset, and bytes read before it
        self._began_time = self._ran_s = 0
        self._sql = b""  # the event that has its first statement
        self._last_query = b""  # the event
        self._xid = ""
        self._file_bytes = 0  # of a LOAD DATA whose statement is yet to come
        self._mapped.clear()
        self._ledger.touched.clear()

    def handlers(self) -> dict[int, Callable[[bytes], None]]:
        return {
            **dict.fromkeys(ACTIONS, self._rows),
            **dict.fromkeys(_MYSQL_GTIDS, self._mysql_gtid),
            **dict.fromkeys(_QUERIES, self._query),
            **dict.fromkeys(query.ANNOTATIONS, self._annotation),
            **dict.fromkeys([codes.BEGIN_LOAD_QUERY, codes.APPEND_BLOCK], self._file_block),
            codes.XID: self._commit,
            codes.XA_PREPARE: self._xa_prepare,
            codes.MARIADB_GTID: self._mariadb_gtid,
            codes.TABLE_MAP: self._table_map,
        }

    @property
    def bytes_read(self) -> int:
        return self._earlier_bytes + self.end

    def open(self, file: BinlogFile) -> None:
        if not file.is_relay_log:  # only there does a transaction go on in the next file
            self._abandon()
        self._earlier_bytes += self.end
        self._file, self._is_relay_log = file.path.name, file.is_relay_log
        self.start, self.end, self.checksum_bytes = 0, codes.FIRST_OFFSET, 0

    def finish(self) -> None:
        self._abandon()
        self._ledger.close()
        self._clock, self._clocked_bytes = self._clock or self._created, self.bytes_read
        self._set_clock(0)

    def describe(self, raw: bytes) -> str:
        """A few words on an event that is about to be handled."""
        kind = raw[4]
        if kind in _QUERIES:
            return excerpt(query.parse_statement(raw, query.query_text(raw, self.checksum_bytes), self.family))
        if kind in query.ANNOTATIONS:
            return excerpt(query.annotation_text(raw, self.checksum_bytes))
        if kind == codes.TABLE_MAP:
            table_map = raw[_FLAGS_AT : len(raw) - self.checksum_bytes]
            return str(self._parse(table_map).table)
        if kind in ACTIONS:
            return str(mapped.table) if (mapped := self._mapped.get(raw[_BODY:_FLAGS_AT])) else ""
        if kind == codes.ROTATE:
            return excerpt(raw[_BODY + 8 : len(raw) - self.checksum_bytes])
        return _gtid_text(raw) if kind in (*_MYSQL_GTIDS, codes.MARIADB_GTID) else ""

    # Time. A transaction reaches the file as it commits, whatever times its other events carry.

    def other(self, raw: bytes) -> None:
        if raw[4] == codes.FORMAT_DESCRIPTION:
            (self._created,), (self._server_id,) = _time(raw), _server_id(raw)
            self._parse.cache_clear()  # the other family reads the same table map differently
        if not self._gtid and not self._began and not self._is_relay_log:  # where these have the replica's time
            if (time := _time(raw)[0]) and time != self._clock:  # the events that a server makes up have none
                self._set_clock(time)
            self._clocked_bytes = self.bytes_read

    def _set_clock(self, time: int) -> None:
        timeline = self._report.timeline
        if self._clocked_bytes > timeline.bytes and (self._clock or not time):
            timeline.add(self._clock, self._clocked_bytes - timeline.bytes)
        self._clock = time

    # A transaction's start and end

    def _mysql_gtid(self, raw: bytes) -> None:
        if self._gtid or self._began:
            self._abandon()
        self._gtid = raw

    def _mariadb_gtid(self, raw: bytes) -> None:
        """It stands for the BEGIN, but has the time of the commit."""
        self._mysql_gtid(raw)
        self._explicit = gtids.parse_mariadb_gtid(raw)[1]
        self._began = self._file, self.start, self._earlier_bytes + self.start

    def _abandon(self) -> None:
        if self._began:
            file, start, _ = self._began
            self._report.note(f"The transaction at {file}:{start} has no end here. Only its events are counted.")
        self._reset()

    def _xa_prepare(self, raw: bytes) -> None:
        if not raw[_BODY]:  # else it commits in one phase
            self._ledger.prepare(self._xid, self._began_time or _time(raw)[0])
        self._commit(raw)

    def _commit(self, raw: bytes) -> None:
        report, (time,), read = self._report, _time(raw), self._earlier_bytes + self.end
        if time != self._clock and time:
            self._set_clock(time)
        self._clocked_bytes = read
        if self._began:
            report.transactions += 1
            size, began = read - self._began[2], self._began_time or time
            ran_s = gtids.commit_time_us(self._gtid) // 1_000_000 - time
            if ran_s < self._ran_s:
                ran_s = self._ran_s
            if size > report.large.limit or time - began > report.long.limit or ran_s > report.slow.limit:
                describe = partial(self._transaction, *self._began[:2], size)
                report.large.offer(size, size, partial(describe, began, time))
                report.long.offer(time - began, size, partial(describe, began, time))
                if _server_id(raw)[0] == self._server_id:  # a replica adds its lag to the time taken
                    report.slow.offer(ran_s, size, partial(describe, began, began + ran_s))
        else:
            self._began_earlier(ValueError("it ends a transaction that has not begun"))
        self._reset()

    def _transaction(self, file: str, start: int, size: int, start_time: int, end_time: int) -> Transaction:
        where = file, start, self._file, self.end, size, start_time, end_time, _gtid_text(self._gtid), None
        sql = self.describe(self._sql) if self._sql else ""
        return Transaction(*where, *self._ledger.changes(), sql, query.thread_id_of(self._last_query) or None)

    def _began_earlier(self, otherwise: ValueError) -> None:
        if not self._is_relay_log:
            raise otherwise
        self._report.note(f"{self._file} starts inside a transaction. Name the file before it too, to count that one.")

    # A short way for most of a statement log

    def take_plain(self, run: PlainRun, offsets: list[int]) -> bool:
        """Counts its transactions as their handlers would. `offsets` has each event's start, and the last one's end.

        It does nothing and returns False if a ranking may want one of them.
        """
        report, (_, events, marks, heads) = self._report, run
        began = [time for (time,) in map(_time, having(events, marks, BEGIN))]
        times = [time for (time,) in map(_time, having(events, marks, codes.XID))]
        ends = list(having(offsets[1:], marks, codes.XID))
        committed = [us // 1_000_000 for us in map(gtids.commit_time_us, having(events, marks, *GTIDS))]
        if (
            self._gtid
            or self._began
            or max(map(sub, ends, [offsets[0], *ends])) > report.large.limit
            or max(map(sub, times, began)) > report.long.limit
            or max(map(sub, committed, times)) > report.slow.limit
            or max(map(_ran_s, having(events, marks, BEGIN, codes.QUERY)))[0] > report.slow.limit
        ):
            return False
        statements = zip(filter(None, heads), map(len, having(events, marks, codes.QUERY)), strict=True)
        for (schema_and_head, size), count in Counter(statements).items():
            schema, _, head = schema_and_head.partition(b"\0")
            self._ledger.add_statements(head_writes(schema.decode(), head), size, count)
        for time, end in zip(times, ends, strict=True):
            if time != self._clock and time:
                self._set_clock(time)
            self._clocked_bytes = self._earlier_bytes + end
        self.end = offsets[-1]
        report.transactions += len(ends)
        return True

    # Changes

    def _table_map(self, raw: bytes) -> None:
        if not self._began_time:
            (self._began_time,) = _time(raw)
        table_map = raw[_FLAGS_AT : len(raw) - self.checksum_bytes]
        self._mapped[raw[_BODY:_FLAGS_AT]] = self._parse(table_map)

    def _parse_table_map(self, table_map: bytes) -> _Mapped:
        return _Mapped(parse_table_map(table_map, self.family), {})

    def _rows(self, raw: bytes) -> None:
        """Most are shaped like the last of their table and type, and need no parsing up to their images."""
        mapped = self._mapped.get(raw[_BODY:_FLAGS_AT])
        if mapped and (last := mapped.shapes.get(raw[4])):
            shape, start, account = last
            if raw[_SHAPE_AT:start] == shape:
                size = len(raw)
                self._ledger.add_to(account, raw[: size - self.checksum_bytes], start, size)
                return
        self._rows_of_a_new_shape(raw, mapped)

    def _rows_of_a_new_shape(self, raw: bytes, mapped: _Mapped | None) -> None:
        try:
            rows = parse_rows(raw, self.checksum_bytes, {raw[_BODY:_FLAGS_AT]: mapped.table} if mapped else {})
        except UnmappedError as error:
            self._began_earlier(error)
            return
        if rows and mapped:
            account = self._ledger.add_rows(rows, len(raw))
            if raw[4] < codes.WRITE_ROWS_COMPRESSED:
                start = len(raw) - self.checksum_bytes - len(rows.data) + images_start(rows)
                mapped.shapes[raw[4]] = raw[_SHAPE_AT:start], start, account

    def _annotation(self, raw: bytes) -> None:
        self._sql = self._sql or raw

    def _file_block(self, raw: bytes) -> None:
        self._file_bytes += len(raw)

    def _query(self, raw: bytes) -> None:
        (time,), (ran_s,) = _time(raw), _ran_s(raw)
        sql = query.query_text(raw, self.checksum_bytes)
        self._last_query = raw
        if ran_s > self._ran_s:
            self._ran_s = ran_s
        if sql == b"BEGIN" or sql.startswith(b"XA START "):
            self._explicit, self._began_time = True, time
            self._began = self._file, self.start, self._earlier_bytes + self.start
        elif sql in (b"COMMIT", b"ROLLBACK") or (self._explicit and sql.startswith(b"XA ROLLBACK ")):
            self._commit(raw)
        elif sql.startswith(b"XA END "):
            self._xid = excerpt(sql.removeprefix(b"XA END "))
        else:
            self._began_time = self._began_time or time
            if sql.startswith((b"SAVEPOINT ", b"ROLLBACK TO ")):
                return
            self._sql = self._sql or raw
            if sql.startswith((b"XA COMMIT ", b"XA ROLLBACK ")):
                self._began_time = self._ledger.decide(excerpt(sql.split(b" ", 2)[2]), self._began_time)
            else:
                head = HEAD.match(sql)
                written = (
                    head_writes(query.query_schema(raw), head[0])
                    if head
                    else writes(query.parse_statement(raw, sql, self.family))
                )
                self._ledger.add_statement(written, len(raw) + self._file_bytes)
                self._file_bytes = 0
            if not self._explicit and (self._gtid or not self._is_relay_log):
                self._began = self._began or (self._file, self.start, self._earlier_bytes + self.start)
                self._commit(raw)


def _gtid_text(raw: bytes) -> str:
    if not raw:
        return ""
    return gtids.parse_mariadb_gtid(raw)[0] if raw[4] == codes.MARIADB_GTID else gtids.parse_mysql_gtid(raw)[0]
