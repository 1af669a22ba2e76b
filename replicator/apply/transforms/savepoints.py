"""Leaves out the savepoints that a target has no use for, and what they undid if it cannot roll back."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from thl.events import Change, Event, Statement


class Savepoints:
    """The step that keeps what a transaction committed. It must see every fragment, in order."""

    def __init__(self) -> None:
        self._ordinal = 0  # how many changes the transaction's earlier fragments had
        self._bounds: list[int] = []

    def __call__(self, event: Event, ending: Event) -> Event:
        if not event.fragno:
            self._ordinal = 0
            self._bounds = _bounds(ending.metadata.get("undone", ())) if ending.metadata else []
        first, bounds = self._ordinal, self._bounds
        self._ordinal += len(event.changes)
        if not bounds and Statement not in map(type, event.changes):
            return event
        kept = (
            change
            for ordinal, change in enumerate(event.changes, first)
            if bisect_right(bounds, ordinal) % 2 == 0 and not (isinstance(change, Statement) and change.is_savepoint)
        )
        return event._replace(changes=tuple(kept))


class UnusedSavepoints:
    """The step that keeps only the savepoints that are rolled back to. It must see every fragment, in order.

    The binlog has no RELEASE SAVEPOINT, so a server would keep them all, and search them all for each new one. Those
    that are kept are named by their depth, so that each replaces one that is of no more use.
    """

    def __init__(self) -> None:
        self._ordinal = 0
        self._renamed: dict[int, bytes] | None = {}

    def __call__(self, event: Event, ending: Event) -> Event:
        if not event.fragno:
            self._ordinal = 0
            undone = ending.metadata.get("undone", ()) if ending.metadata else ()
            is_shifted = "origins" in (event.metadata or ())  # its origin mark was taken out, so the ranges are off
            self._renamed = None if undone and is_shifted else _by_depth(undone)
        first, renamed = self._ordinal, self._renamed
        self._ordinal += len(event.changes)
        if renamed is None or Statement not in map(type, event.changes):
            return event
        kept: list[Change] = []
        for ordinal, change in enumerate(event.changes, first):
            if not (isinstance(change, Statement) and change.is_savepoint):
                kept.append(change)
            elif ordinal in renamed:
                kept.append(change._replace(sql=renamed[ordinal]))
            elif not change.sql.startswith(b"SAVEPOINT "):
                kept.append(change)
        return event._replace(changes=tuple(kept), queries=())


def _by_depth(undone: Sequence[tuple[int, int]]) -> dict[int, bytes] | None:
    """The new text of each savepoint and rollback, by its ordinal. A range starts at the one and ends at the other.

    None if a range starts at 0, which may stand for a name that was not found.
    """
    last_use = dict(undone)
    if 0 in last_use:
        return None
    depths: dict[int, int] = {}
    enclosing: list[int] = []  # the last use of each savepoint that is still needed; a rollback ends all later ones
    for start in sorted(last_use):
        while enclosing and enclosing[-1] < start:
            enclosing.pop()
        depths[start] = len(enclosing)
        enclosing.append(last_use[start])
    savepoints = {start: b"SAVEPOINT `thl_%d`" % depth for start, depth in depths.items()}
    return savepoints | {end: b"ROLLBACK TO `thl_%d`" % depths[start] for start, end in undone}


def _bounds(undone: Iterable[Sequence[int]]) -> list[int]:
    """Start, end, start, end... of the ranges, with overlaps joined. An odd place in the list is inside a range."""
    bounds: list[int] = []
    for start, end in sorted(map(tuple, undone)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], end)
        else:
            bounds += start, end
    return bounds
