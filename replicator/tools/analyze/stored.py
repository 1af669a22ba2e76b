"""Analyses a THL. It keeps changes and where each transaction lay in the binlog, but none of the events around them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from replicator.tools.analyze.ledger import Ledger
from replicator.tools.analyze.report import Limits, ListedEvent, Progress, Report, Transaction
from replicator.tools.analyze.statements import excerpt, writes
from thl.events import Change, Event, FileBlock, Rows, Statement

_ROWS_NAMES: Final = ("Write_rows", "Update_rows", "Delete_rows", "Update_rows_partial")
_FIRST_PASS_SHARE: Final = 0.3


class ThlAnalysis:
    """The analysis of a THL. `span` is the seqnos around its events.

    It reads `events` twice, because equal pieces need the total first.
    """

    def __init__(
        self, source: str, events: Callable[[], Iterable[Event]], span: tuple[int, int], limits: Limits
    ) -> None:
        self.report = Report([source], limits)
        self._ledger, self._events, self._span = Ledger(self.report), events, span
        self._sql: Statement | bytes = b""  # the open transaction's first statement
        self._file_bytes = 0  # of a LOAD DATA whose statement is yet to come

    def read(self, progress: Progress, *, listing: bool) -> Iterator[ListedEvent]:
        report = self.report
        report.timeline.expect(sum(size for _, size in self._sized(lambda done: progress(done * _FIRST_PASS_SHARE))))
        for event, size in self._sized(lambda done: progress(_FIRST_PASS_SHARE + done * (1 - _FIRST_PASS_SHARE))):
            if event.queries:
                self._sql = self._sql or event.queries[0][1]
            for change in event.changes:
                self._add(event, change)
                if listing:
                    yield _listed(event, change)
            if event.last_frag:
                self._end_transaction(event, size)
        self._ledger.close()

    def _sized(self, progress: Progress) -> Iterator[tuple[Event, int]]:
        """Each fragment, and with the last one its transaction's bytes."""
        (low, high), changed_bytes = self._span, 0
        for event in self._events():
            if event.fragno or not event.seqno % 256:
                progress((event.seqno - low) / (high - low + 1))
            if {"snapshot", "copying"}.intersection(event.metadata or ()):  # no binlog had it as it is
                changed_bytes = sum(map(_size, event.changes), changed_bytes if event.fragno else 0)
                yield event, changed_bytes if event.last_frag else 0
            else:
                yield event, event.end - event.start if event.last_frag else 0

    def _add(self, event: Event, change: Change) -> None:
        report, size = self.report, _size(change)
        report.count_events(_type_name(change), 1, size)
        if not report.largest_event or size > report.largest_event.bytes:
            report.largest_event = _listed(event, change)
        if isinstance(change, Rows):
            self._ledger.add_rows(change, size)
        elif isinstance(change, FileBlock):
            self._file_bytes += size
        elif not change.is_savepoint:
            self._ledger.add_statement(writes(change), size + self._file_bytes)
            self._sql, self._file_bytes = self._sql or change, 0

    def _end_transaction(self, event: Event, size: int) -> None:
        report, ledger, time = self.report, self._ledger, int(event.time)
        began, metadata = time - event.duration, event.metadata or {}
        if metadata.get("xa") == "prepare":
            ledger.prepare(metadata["xid"], began)
        elif "xa" in metadata:
            began = ledger.decide(metadata["xid"], began)
            self._sql = f"XA {metadata['xa'].upper()} {metadata['xid']}".encode()

        def describe() -> Transaction:
            where = event.file, event.start, event.file, event.end, size, began, time, event.gtid, event.seqno
            return Transaction(*where, *ledger.changes(), excerpt(self._sql), event.connection_id or None)

        report.transactions += 1
        report.timeline.add(time, size)
        report.large.offer(size, size, describe)
        report.long.offer(time - began, size, describe)
        ledger.touched.clear()
        self._sql, self._file_bytes = b"", 0


def _size(change: Change) -> int:
    if isinstance(change, FileBlock):
        return len(change.data)
    return change.size or len(change.data if isinstance(change, Rows) else change.sql)


def _type_name(change: Change) -> str:
    if isinstance(change, Rows):
        return _ROWS_NAMES[change.action]
    return "Append_block" if isinstance(change, FileBlock) else "Query"


def _listed(event: Event, change: Change) -> ListedEvent:
    time, info = int(event.time), ""
    if not isinstance(change, FileBlock):
        time, info = change.timestamp, str(change.table) if isinstance(change, Rows) else excerpt(change)
    return ListedEvent(event.file, event.start, event.end, _size(change), time, _type_name(change), event.seqno, info)
