"""Follows transactions through binlog events. Unlike extraction, it goes on past one that is only there in part."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Final

from replicator.analysis.report import Report, Transaction
from replicator.analysis.statements import excerpt
from replicator.binlog import codes, gtids, query
from replicator.binlog.file import BinlogFile
from replicator.binlog.rows import ACTIONS, UnmappedError, parse_rows
from thl.events import Statement
from thl.rows import parse_table_map
from thl.tables import Family, Table

_BODY: Final = codes.HEADER_BYTES
_MYSQL_GTIDS: Final = (codes.GTID, codes.ANONYMOUS_GTID, codes.TAGGED_GTID)
_QUERIES: Final = (codes.QUERY, codes.QUERY_COMPRESSED, codes.EXECUTE_LOAD_QUERY)
_ANNOTATIONS: Final = {codes.ROWS_QUERY: _BODY + 1, codes.ANNOTATE_ROWS: _BODY}  # where the text starts

_time = struct.Struct("<I").unpack_from
_parse_table_map = lru_cache(4096)(parse_table_map)


class Follower:
    """Whoever calls a handler first sets `start` and `end` to the event's offsets in the open file."""

    def __init__(self, report: Report) -> None:
        self.family, self.checksum_bytes = Family.MYSQL, 0
        self.start = self.end = 0
        self._report = report
        self._file, self._is_relay_log = "", False
        self._earlier_bytes = 0  # in the files before this one
        self._clock = self._clocked_bytes = 0  # the last commit's time, and the bytes up to its end
        self._tables: dict[bytes, Table] = {}  # by id, which holds for one transaction
        self._file_bytes = 0  # of a LOAD DATA whose statement is yet to come
        self._reset()

    def _reset(self) -> None:
        self._gtid = b""  # the event
        self._explicit = False  # past a BEGIN, so that only a commit ends it
        self._began: tuple[str, int, int] | None = None  # file, offset, and bytes read before it
        self._first = b""  # the event that has the time at which it began
        self._sql: Statement | bytes = b""
        self._tables.clear()
        self._report.touched.clear()

    def handlers(self) -> dict[int, Callable[[bytes], None]]:
        return {
            **dict.fromkeys(ACTIONS, self._rows),
            **dict.fromkeys(_MYSQL_GTIDS, self._mysql_gtid),
            **dict.fromkeys(_QUERIES, self._query),
            **dict.fromkeys(_ANNOTATIONS, self._annotation),
            **dict.fromkeys([codes.BEGIN_LOAD_QUERY, codes.APPEND_BLOCK], self._file_block),
            **dict.fromkeys([codes.XID, codes.XA_PREPARE], self._commit),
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
        self._clocked_bytes = self.bytes_read
        self._set_clock(0)

    def describe(self, raw: bytes) -> str:
        """A few words on an event that is about to be handled."""
        kind = raw[4]
        if kind in _QUERIES:
            return excerpt(query.parse_statement(raw, query.query_text(raw, self.checksum_bytes), self.family))
        if kind in _ANNOTATIONS:
            return excerpt(raw[_ANNOTATIONS[kind] : len(raw) - self.checksum_bytes])
        if kind == codes.TABLE_MAP:
            return str(_parse_table_map(raw[_BODY + 6 : len(raw) - self.checksum_bytes], self.family))
        if kind in ACTIONS:
            return str(self._tables.get(raw[_BODY : _BODY + 6], ""))
        return _gtid_text(raw) if kind in (*_MYSQL_GTIDS, codes.MARIADB_GTID) else ""

    # Time. A transaction reaches the file as it commits, whatever times its events carry.

    def other(self, raw: bytes) -> None:
        if not self._gtid and not self._began:
            if (time := _time(raw)[0]) and time != self._clock:  # the events that a server makes up have no time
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

    def _commit(self, raw: bytes) -> None:
        report, (time,), read = self._report, _time(raw), self._earlier_bytes + self.end
        if time != self._clock and time:
            self._set_clock(time)
        self._clocked_bytes = read
        if self._began:
            report.transactions += 1
            file, start, before = self._began
            size, (began,) = read - before, _time(self._first or raw)
            if size > report.limits.big_bytes or time - began > report.limits.long_s:
                where = file, start, self.end, size, max(time - began, 0), began, time, _gtid_text(self._gtid), None
                tables = list(map(str, report.touched))
                report.keep(Transaction(*where, sum(report.touched.values()), tables, excerpt(self._sql)))
        else:
            self._began_earlier(ValueError("it ends a transaction that has not begun"))
        self._reset()

    def _began_earlier(self, otherwise: ValueError) -> None:
        if not self._is_relay_log:
            raise otherwise
        self._report.note(f"{self._file} starts inside a transaction. Name the file before it too, to count that one.")

    # Changes

    def _table_map(self, raw: bytes) -> None:
        self._first = self._first or raw
        table_map = raw[_BODY + 6 : len(raw) - self.checksum_bytes]
        self._tables[raw[_BODY : _BODY + 6]] = _parse_table_map(table_map, self.family)

    def _rows(self, raw: bytes) -> None:
        try:
            if rows := parse_rows(raw, self.checksum_bytes, self._tables):
                self._report.add_rows(rows)
        except UnmappedError as error:
            self._began_earlier(error)

    def _annotation(self, raw: bytes) -> None:
        self._sql = self._sql or raw[_ANNOTATIONS[raw[4]] : len(raw) - self.checksum_bytes]

    def _file_block(self, raw: bytes) -> None:
        self._file_bytes += len(raw)

    def _query(self, raw: bytes) -> None:
        sql = query.query_text(raw, self.checksum_bytes)
        if sql == b"BEGIN" or sql.startswith(b"XA START "):
            self._explicit, self._first = True, raw
            self._began = self._file, self.start, self._earlier_bytes + self.start
        elif sql in (b"COMMIT", b"ROLLBACK"):
            self._commit(raw)
        else:
            statement = query.parse_statement(raw, sql, self.family)
            self._report.add_statement(statement, self._file_bytes)
            self._first, self._file_bytes = self._first or raw, 0
            if not statement.is_savepoint and not sql.startswith(b"XA END "):
                self._sql = self._sql or statement
            if not self._explicit and (self._gtid or not self._is_relay_log):
                self._began = self._began or (self._file, self.start, self._earlier_bytes + self.start)
                self._commit(raw)


def _gtid_text(raw: bytes) -> str:
    if not raw:
        return ""
    return gtids.parse_mariadb_gtid(raw)[0] if raw[4] == codes.MARIADB_GTID else gtids.parse_mysql_gtid(raw)[0]
