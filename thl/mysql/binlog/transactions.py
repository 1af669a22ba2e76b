"""Binlog events in, numbered transactions out. No row is decoded, and no event is passed over unknown."""

import logging
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Final, Protocol
from zlib import crc32

from thl.errors import ReplicatorError
from thl.events import (
    FRAGMENT_BYTES,
    Change,
    Event,
    FileBlock,
    Statement,
)
from thl.mysql.binlog import codes, gtids, query
from thl.mysql.binlog.commit_time import CommitClock
from thl.mysql.binlog.compression import payload_events
from thl.mysql.binlog.fastest import read_ordinary
from thl.mysql.binlog.format import CRC_OF_INTACT, Format, parse_format
from thl.mysql.binlog.notes import Notes
from thl.mysql.binlog.offsets import widen
from thl.mysql.binlog.ordinary import CHANGE_OVERHEAD, Place
from thl.mysql.binlog.rows import ACTIONS, UnmappedError, parse_rows
from thl.mysql.rows.table_map import parse_table_map
from thl.tables import Family, Table

log = logging.getLogger(__name__)

_CHANGE_NOTHING: Final = [
    *(codes.STOP, codes.HEARTBEAT, codes.IGNORABLE, codes.PREVIOUS_GTIDS, codes.DELETE_FILE),
    *(codes.TRANSACTION_CONTEXT, codes.VIEW_CHANGE, codes.BINLOG_CHECKPOINT, codes.GTID_LIST),
    codes.START_ENCRYPTION,
]
_BODY: Final = codes.HEADER_BYTES
_MAX_CACHED_TABLES: Final = 10_000

_header = codes.HEADER.unpack_from
_new = tuple.__new__  # skips a named tuple's argument handling, which is most of its cost


class Sink(Protocol):
    """Where an Assembler sends its transactions, and asks about tables."""

    def append(self, events: list[Event]) -> None:
        """Whole transactions, or one fragment."""

    def abandon(self) -> None:
        """The transaction that has been appended in part will never end."""

    def file_began(self, file: str, offset: int, description: Format) -> None: ...

    def describe(self, table: Table) -> Table:
        """The table, with whatever else is known of it."""

    def follow(self, statement: Statement, seqno: int) -> bool:
        """Returns whether it declares foreign keys that its table's engine ignores."""


class Assembler:
    """Groups binlog events into transactions, and cuts large ones into fragments.

    `file` and `offset` are always at a transaction boundary: past all that was fed, bar an open transaction.
    """

    def __init__(self, sink: Sink, seqno: int, epoch: int, source_id: str, file: str = "") -> None:
        self.seqno, self.file, self.offset = seqno, file, 0
        self.clock = CommitClock()
        self._sink, self._epoch, self._source_id = sink, epoch, source_id
        self._family, self._checksum_bytes, self._restarted = Family.MYSQL, 0, False
        self.traits = query.SourceTraits()
        self._payload: tuple[int, int] | None = None  # size and end of the compressed event that is being read
        self._table = lru_cache(_MAX_CACHED_TABLES)(self._describe)  # until the next statement
        self._tables_by_id: dict[bytes, Table] = {}
        self._ready: list[Event] = []
        self._ready_bytes = 0
        self._handlers = self._dispatch_table()
        self._reset()

    def _reset(self) -> None:
        self._gtid: str | None = None  # None between transactions
        self._explicit = False  # past a BEGIN, so that only a commit ends it
        self._changes: list[Change] = []
        self._notes: Notes | None = None
        self._last_query = b""
        self._queries: list[tuple[int, bytes]] = []  # of this fragment
        self._next_query = b""  # the SQL behind the rows that come next
        self._bytes = self._fragno = self._start = self._began = self._committed_us = 0

    def _dispatch_table(self) -> list[Callable[[bytes], None]]:
        handlers: dict[int, Callable[[bytes], None]] = {
            **dict.fromkeys(_CHANGE_NOTHING, self._pass_over),
            **dict.fromkeys(ACTIONS, self._rows),
            **dict.fromkeys(codes.MYSQL_GTIDS, self._mysql_gtid),
            **dict.fromkeys([codes.QUERY, codes.QUERY_COMPRESSED, codes.EXECUTE_LOAD_QUERY], self._query),
            **dict.fromkeys([codes.INTVAR, codes.RAND, codes.USER_VAR], self._session),
            **dict.fromkeys([codes.BEGIN_LOAD_QUERY, codes.APPEND_BLOCK], self._file_block),
            **dict.fromkeys(query.ANNOTATIONS, self._annotation),
            codes.MARIADB_GTID: self._mariadb_gtid,
            codes.TABLE_MAP: self._table_map,
            codes.XID: self._commit,
            codes.XA_PREPARE: self._xa_prepare,
            codes.TRANSACTION_PAYLOAD: self._compressed_transaction,
            codes.ROTATE: self._rotate,
            codes.FORMAT_DESCRIPTION: self._format,
            codes.INCIDENT: self._incident,
        }
        return [handlers.get(kind, self._unknown) for kind in range(256)]

    def feed(self, raw_events: Sequence[bytes]) -> None:
        """Whole transactions gather until `flush`, or until they fill a frame. Those before a fault are flushed."""
        self.feed_plainly(self._beside_ordinary(raw_events))

    def _beside_ordinary(self, raw_events: Sequence[bytes]) -> Iterator[bytes]:
        """Takes the ordinary transactions, and yields the other events. Each is handled before the next is seen."""
        at, count = 0, len(raw_events)
        while at < count:
            if self._gtid is None and self._checksum_bytes and not (self._restarted or self._notes or self._changes):
                room = FRAGMENT_BYTES - self._ready_bytes
                place = Place(self.seqno, self._epoch, self._source_id, self.file, self.offset, room, FRAGMENT_BYTES)
                events, size, at = read_ordinary(raw_events, at, place, self._table, self.clock)
                if events:
                    self._add_ready(events, size)
                    continue
            yield raw_events[at]
            at += 1

    def feed_plainly(self, raw_events: Iterable[bytes]) -> None:
        """The same as `feed`, with a handler for each event."""
        handlers = self._handlers
        for raw in raw_events:
            try:
                if self._checksum_bytes and crc32(raw) != CRC_OF_INTACT and raw[4] != codes.FORMAT_DESCRIPTION:
                    raise ValueError("its checksum is wrong")
                if not self._checksum_bytes and _header(raw)[3] != len(raw):
                    raise ValueError("its length is false")
                handlers[raw[4]](raw)
            except (ValueError, LookupError, struct.error) as error:
                cause = str(error) if type(error) in (ValueError, UnmappedError) else "it is malformed"
                raise self._stop(
                    f"An event cannot be read: {cause}",
                    "Look at it with mysqlbinlog. If the file is sound, upgrade the replicator",
                ) from error

    @property
    def in_fragments(self) -> bool:
        """Whether the sink holds part of a transaction."""
        return self._fragno > 0

    def flush(self) -> None:
        if self._ready:
            ready, self._ready, self._ready_bytes = self._ready, [], 0
            self._sink.append(ready)

    def _stop(self, cause: str, next_step: str) -> ReplicatorError:
        self.flush()
        return ReplicatorError(f"{cause} (after {self.file}:{self.offset}). {next_step}.", seqno=self.seqno)

    def _body(self, raw: bytes) -> bytes:
        return raw[_BODY : len(raw) - self._checksum_bytes]

    def _noted(self) -> Notes:
        self._notes = self._notes or Notes()
        return self._notes

    # Between transactions

    def _pass_over(self, raw: bytes) -> None:
        if self._gtid is None:
            self.offset = max(self.offset, _header(raw)[4])

    def _rotate(self, raw: bytes) -> None:
        body = self._body(raw)
        if not re.fullmatch(rb"[^\0\n]{1,512}\.[0-9]{1,19}", body[8:]):
            raise ValueError("it does not name a binlog file")
        if self._gtid is not None:
            log.warning("%s ends inside a transaction, which the source never committed", self.file)
            self._sink.abandon()
            self._reset()
        self.file, self.offset = body[8:].decode(), int.from_bytes(body[:8], "little")

    def _format(self, raw: bytes) -> None:
        description = parse_format(raw)
        self._family, self._checksum_bytes = description.family, description.checksum_bytes
        self.traits = self.traits._replace(version=description.version)
        self._restarted |= description.after_restart and self.seqno > 0
        self.flush()
        self._sink.file_began(self.file, self.offset, description)
        self._pass_over(raw)

    def _incident(self, raw: bytes) -> None:
        raise self._stop(
            "The source logged an INCIDENT: it made changes that are missing from its binlog",
            f"See its error log, then copy the data again, or accept the loss with "
            f"`trepctl online -from-event {self.file}:{widen(_header(raw)[4], self.offset)}`",
        )

    def _unknown(self, raw: bytes) -> None:
        if not _header(raw)[5] & codes.MAY_BE_IGNORED:
            raise ValueError(f"its type, {raw[4]}, is unknown to this version")
        self._pass_over(raw)

    # A transaction's start and end

    def _mysql_gtid(self, raw: bytes) -> None:
        if self._gtid is not None:
            raise ValueError("it starts a transaction inside another")
        self._gtid, self._committed_us = gtids.parse_mysql_gtid(raw)

    def _mariadb_gtid(self, raw: bytes) -> None:
        if self._gtid is not None:
            raise ValueError("it starts a transaction inside another")
        self._gtid, self._explicit = gtids.parse_mariadb_gtid(raw)
        self._begin(raw)

    def _begin(self, raw: bytes) -> None:
        self._began, _, _, size, end, _ = _header(raw)
        if self._payload:
            size, end = self._payload
        self._start = widen(end, self.offset) - size if end else self.offset
        self._gtid = self._gtid or ""
        if self._restarted:
            self._noted().metadata["restart"], self._restarted = True, False

    def _xa_prepare(self, raw: bytes) -> None:
        metadata = self._noted().metadata
        if raw[_BODY]:  # one phase: an ordinary commit
            del metadata["xid"]
        else:
            metadata.update({"xa": "prepare", "xid": metadata["xid"]})
        self._commit(raw)

    def _commit(self, raw: bytes) -> None:
        if self._gtid is None:
            raise ValueError("it ends a transaction that has not begun")
        self._add_ready([self._event(raw, last_frag=True)], self._bytes + CHANGE_OVERHEAD)

    def _add_ready(self, events: list[Event], size: int) -> None:
        self._ready += events
        self._ready_bytes += size
        self.seqno += len(events)
        self.offset = events[-1].end
        self._tables_by_id.clear()
        self._reset()
        if events[-1].fragno or self._ready_bytes >= FRAGMENT_BYTES:
            self.flush()

    def _event(self, raw: bytes, *, last_frag: bool) -> Event:
        timestamp, _, server_id, _, end, _ = _header(raw)
        if self._payload:
            end = self._payload[1]
        thread_id, metadata, reached = -1, None, self.offset
        if notes := self._notes:
            thread_id, metadata, reached = notes.thread_id, notes.metadata.copy() or None, notes.reached or reached
        if not (end or last_frag):  # MariaDB 11.4 and later give no offset inside a transaction
            end = reached + sum(
                len(change.data) if isinstance(change, FileBlock) else change.size for change in self._changes
            )
        elif end < reached:
            end = widen(end, reached)
        time = self._committed_us / 1e6 or self.clock.time_of(timestamp, self._last_query)
        fields = (
            *(self.seqno, self._fragno, last_frag, self._epoch, time, self._source_id, server_id, self.file),
            *(self._start, end, timestamp - self._began, thread_id, self._gtid, tuple(self._changes), metadata),
            *(query.thread_id_of(self._last_query), tuple(self._queries)),
        )
        return _new(Event, fields)

    def _cut_fragment(self, raw: bytes) -> None:
        self.flush()
        notes, fragment = self._noted(), self._event(raw, last_frag=False)
        if fragment.metadata and notes.undone:  # only the last fragment needs them all, and they may be very many
            fragment.metadata["undone"] = notes.undone[-1:]
        notes.earlier_changes += len(self._changes)
        notes.reached = fragment.end
        self._changes, self._queries, self._bytes = [], [], 0
        self._fragno += 1
        self._sink.append([fragment])

    def _add(self, change: Change, raw: bytes, size: int) -> None:
        if self._bytes >= FRAGMENT_BYTES:
            self._cut_fragment(raw)
        self._changes.append(change)
        self._bytes += size + CHANGE_OVERHEAD

    def _compressed_transaction(self, raw: bytes) -> None:
        body, checksum_bytes = self._body(raw), self._checksum_bytes
        self._payload, self._checksum_bytes = _header(raw)[3:5], 0
        self.feed_plainly(payload_events(body))
        self._payload, self._checksum_bytes = None, checksum_bytes
        if self._gtid is not None:
            raise ValueError("it ends before its transaction does")

    # Rows

    def _table_map(self, raw: bytes) -> None:
        table_map = raw[_BODY + 6 : len(raw) - self._checksum_bytes]
        self._tables_by_id[raw[_BODY : _BODY + 6]] = self._table(table_map)

    def _describe(self, table_map: bytes) -> Table:
        try:
            parsed = parse_table_map(table_map, self._family)
        except ReplicatorError as error:
            raise ValueError(str(error).rstrip(".")) from error
        return self._sink.describe(parsed)

    def _rows(self, raw: bytes) -> None:
        if rows := parse_rows(raw, self._checksum_bytes, self._tables_by_id):
            if not self._explicit:
                raise ValueError("its rows come without their BEGIN")
            self._add(rows, raw, len(rows.data) + len(self._next_query))
            if self._next_query:
                self._queries.append((len(self._changes) - 1, self._next_query))
                self._next_query = b""

    def _annotation(self, raw: bytes) -> None:
        if self._gtid is None:
            self._pass_over(raw)
        else:
            self._next_query = query.annotation_text(raw, self._checksum_bytes)

    # Statements

    def _query(self, raw: bytes) -> None:
        sql = query.query_text(raw, self._checksum_bytes)
        self._last_query, self._next_query = raw, b""
        if sql == b"BEGIN" or sql.startswith(b"XA START "):
            self._explicit = True
            self._begin(raw)
        elif sql == b"COMMIT":  # in place of an XID event: its tables are not transactional
            self._noted().metadata["thread"] = query.thread_id_of(raw)
            self._commit(raw)
        elif sql == b"ROLLBACK" or (self._explicit and sql.startswith(b"XA ROLLBACK ")):  # one never prepared
            self._noted().roll_back(len(self._changes))
            self._commit(raw)
        elif sql.startswith(b"XA END "):
            self._noted().metadata["xid"] = sql.split(b" ", 2)[2].decode()
        elif sql.startswith((b"XA COMMIT ", b"XA ROLLBACK ")):
            _, decision, xid = sql.decode().split(" ", 2)
            self._noted().metadata.update({"xa": decision.lower(), "xid": xid})
            self._stand_alone(raw)
        else:
            self._statement(raw, query.parse_statement(raw, sql, self._family))
            if not self._explicit:
                self._stand_alone(raw)

    def _stand_alone(self, raw: bytes) -> None:
        if not self._start:
            self._begin(raw)
        self._commit(raw)

    def _statement(self, raw: bytes, statement: Statement) -> None:
        if query.NOT_APPLIED in statement.options:
            return
        if self._explicit:
            statement = query.with_true_charset(statement)
        statement = self._noted().complete(self.traits.stamp(statement), len(self._changes))
        self._add(statement, raw, len(statement.sql) + sum(len(v.value or b"") for v in statement.variables))
        if not statement.is_savepoint:
            self._table.cache_clear()
            if self._sink.follow(statement, self.seqno):
                self._noted().metadata["keys_ignored"] = True

    def _session(self, raw: bytes) -> None:
        notes, body = self._noted(), self._body(raw)
        if raw[4] == codes.USER_VAR:
            notes.variables.append(query.parse_user_variable(body))
        else:
            notes.options.update(query.parse_intvar(body) if raw[4] == codes.INTVAR else query.parse_rand(body))

    def _file_block(self, raw: bytes) -> None:
        body = self._body(raw)
        self._add(FileBlock(int.from_bytes(body[:4], "little"), body[4:]), raw, len(body))
