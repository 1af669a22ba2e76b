"""Analyses a THL. It keeps changes and where each transaction lay in the binlog, but none of the events around them."""

from collections.abc import Iterator

from replicator.analysis.report import Limits, ListedEvent, Report, Transaction, Usage, Watcher
from replicator.analysis.statements import excerpt
from thl.events import Change, Event, FileBlock, Rows, Statement
from thl.log import Log

_ROWS_NAMES = ("Write_rows", "Update_rows", "Delete_rows", "Update_rows_partial")
_FIRST_PASS_SHARE = 0.3


def analyze_thl(log: Log, low: int, high: int, limits: Limits, watcher: Watcher) -> Report:
    """Reads the range twice, because equal pieces need the total first."""

    def read(done: float, share: float) -> Iterator[tuple[Event, int]]:
        """Each fragment, and with the last one its transaction's bytes."""
        changed_bytes = 0
        for event in log.events(low, high):
            if event.fragno or not event.seqno % 256:
                watcher.progress(done + share * (event.seqno - low) / (high - low + 1))
            if event.metadata and "snapshot" in event.metadata:  # it was never in a binlog
                changed_bytes = sum(map(_size, event.changes), changed_bytes if event.fragno else 0)
                yield event, changed_bytes if event.last_frag else 0
            else:
                yield event, event.end - event.start if event.last_frag else 0

    total = sum(size for _, size in read(0, _FIRST_PASS_SHARE))
    report = Report([f"{log.directory}, seqno {low} to {high}" if low <= high else str(log.directory)], total, limits)
    first: Statement | None = None
    file_bytes = 0
    for event, size in read(_FIRST_PASS_SHARE, 1 - _FIRST_PASS_SHARE):
        for change in event.changes:
            _count(report, watcher, event, change)
            if isinstance(change, Rows):
                report.add_rows(change)
            elif isinstance(change, FileBlock):
                file_bytes += len(change.data)
            elif not change.is_savepoint:
                report.add_statement(change, file_bytes)
                first, file_bytes = first or change, 0
        if event.last_frag:
            _end_transaction(report, event, size, first)
            first = None
    report.event_types = dict(sorted(report.event_types.items(), key=lambda item: -item[1].bytes))
    return report


def _size(change: Change) -> int:
    if isinstance(change, FileBlock):
        return len(change.data)
    return change.size or len(change.data if isinstance(change, Rows) else change.sql)


def _count(report: Report, watcher: Watcher, event: Event, change: Change) -> None:
    if isinstance(change, Rows):
        name = _ROWS_NAMES[change.action]
    else:
        name = "Append_block" if isinstance(change, FileBlock) else "Query"
    size = _size(change)
    usage = report.event_types.get(name) or report.event_types.setdefault(name, Usage())
    usage.events += 1
    usage.bytes += size
    is_largest = not report.largest_event or size > report.largest_event.bytes
    if is_largest or watcher.event:
        listed = ListedEvent(event.file, event.start, event.end, size, int(event.time), name, event.seqno)
        if is_largest:
            report.largest_event = listed
        if watcher.event:
            if isinstance(change, Rows):
                listed = listed._replace(time=change.timestamp, info=str(change.table))
            elif isinstance(change, Statement):
                listed = listed._replace(time=change.timestamp, info=excerpt(change))
            watcher.event(listed)


def _end_transaction(report: Report, event: Event, size: int, first: Statement | None) -> None:
    time, seconds = int(event.time), max(event.duration, 0)
    report.transactions += 1
    report.timeline.add(time, size)
    if size > report.limits.big_bytes or seconds > report.limits.long_s:
        where = event.file, event.start, event.end, size, seconds, time - seconds, time, event.gtid, event.seqno
        tables = list(map(str, report.touched))
        report.keep(Transaction(*where, sum(report.touched.values()), tables, excerpt(first or b"")))
    report.touched.clear()
