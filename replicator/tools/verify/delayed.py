"""The comparison of a target with `delay`, which reaches each position long after the source has left it.

1. The source is read in short transactions, each at a known position, and what they find is kept.
2. The target is held at the oldest of those positions. Once it is there, the same rows are read from it.
3. The first round keeps only sums. The second keeps the rows of the ranges whose sums differed, in a private file.

So no transaction waits for the delay, and a comparison takes two delays at most.
"""

import sqlite3
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from typing import NamedTuple

from replicator.copy.consistent_view import View
from replicator.copy.keys import Bound, Key
from replicator.tools.verify import definitions
from replicator.tools.verify.check import RENEW_AFTER_S, Check, Suspect, altered, has_columns, has_rows
from replicator.tools.verify.planned import PlannedTable
from replicator.tools.verify.rows import RowDifference, Scanner, Sums
from replicator.tools.verify.shape import Shape
from thl.events import Statement
from thl.mysql.client.catalogue import TargetColumn
from thl.mysql.client.listing import Listed
from thl.mysql.sql import Name


class _Span(NamedTuple):
    """Rows that are yet to be read: those that meet `where`, or else all beyond `after`."""

    name: Name
    columns: tuple[TargetColumn, ...] = ()  # that the table had when these were chosen
    key: Key = ()
    after: Bound | None = None
    where: str = ""


class _Reading(NamedTuple):
    """What the source had of one key range. Without `ours` it had no such table."""

    name: Name
    ours: PlannedTable | None = None
    listed: Listed | None = None
    shown: Statement | None = None  # by SHOW CREATE TABLE
    create: Statement | None = None  # if the target seemed to lack the table
    scanner: Scanner | None = None
    sums: Sums | None = None


class DelayedCheck(Check):
    """The comparison of a target with `delay`."""

    def suspects(self) -> Generator[Suspect, None, None]:
        self.tables = len(self._names)
        try:
            unsure = self._first_round()
            with closing(sqlite3.connect("")) as spill:
                for _, readings in groupby(self._readings(unsure, spill), lambda reading: reading.name):
                    yield self._second_look(readings, spill)
        finally:
            self._sync.release()

    def _first_round(self) -> dict[Name, list[_Span]]:
        """What is to be read again: the ranges that differ, or all of a table whose definition may."""
        unsure: dict[Name, list[_Span]] = {}
        whole: set[Name] = set()
        for reading in self._readings({name: [_Span(name)] for name in self._names}, None):
            name, scanner = reading.name, reading.scanner
            self.rows += int(reading.sums[0]) if reading.sums else 0
            if not (reading.ours and self._is_defined_alike(reading)):
                whole.add(name)
            elif scanner and scanner.sums(1) != reading.sums:
                unsure.setdefault(name, []).append(_Span(name, reading.ours.table.columns, where=scanner.where))
        unsure |= {name: [_Span(name)] for name in whole}
        return dict(sorted(unsure.items()))

    def _is_defined_alike(self, reading: _Reading) -> bool:
        ours, theirs = reading.ours, self._on_target(reading.name)
        if not (ours and theirs) or self._in_definition(reading.name, ours, theirs, reading.shown):
            return False
        return not reading.scanner or reading.scanner.shape.reads_like(Shape(ours, theirs, self._servers))

    def _second_look(self, readings: Iterator[_Reading], spill: sqlite3.Connection) -> Suspect:
        first = next(readings)
        theirs = self._on_target(first.name)
        suspect = self._suspect(first.name, first.ours, theirs, first.listed, first.shown, first.create)

        def rows() -> Iterator[RowDifference]:
            for reading in chain([first], readings):
                if not reading.scanner or not reading.scanner.shape.reads_like(suspect.shape):
                    raise altered(reading.name)
                if theirs:
                    reading.scanner.fetch(1, spill)
                yield from reading.scanner.compare(spill)

        if suspect.shape:
            suspect.rows = rows()
        return suspect

    def _readings(self, spans: dict[Name, list[_Span]], spill: sqlite3.Connection | None) -> Iterator[_Reading]:
        """Gives each while the target stands at its position. With `spill`, their rows are kept there."""
        waiting: deque[list[_Reading]] = deque()
        for readings in self._read_source(spans, spill):
            waiting.append(readings)
            while waiting and self._sync.is_due():
                yield from self._visit(waiting.popleft())
        for readings in waiting:
            yield from self._visit(readings)

    def _visit(self, readings: list[_Reading]) -> Iterable[_Reading]:
        with self._sync.visit([reading.name for reading in readings]) as self.seqno:
            yield from readings

    def _read_source(
        self, spans: dict[Name, list[_Span]], spill: sqlite3.Connection | None
    ) -> Iterator[list[_Reading]]:
        """What each view found, once it has ended."""
        places = {name: place for place, name in enumerate(spans)}
        for bundle in self._bundles(list(spans)):
            pending = deque(span for name in bundle for span in spans[name])
            while pending:
                readings: list[_Reading] = []
                with self._sync.view(list(dict.fromkeys(span.name for span in pending))) as view:
                    while pending and not (readings and time.monotonic() - view.began > RENEW_AFTER_S):
                        self._reading(pending[0].name, places[pending[0].name], len(places))
                        readings.append(self._read_next(view, pending, spill))
                yield readings

    def _read_next(self, view: View, pending: deque[_Span], spill: sqlite3.Connection | None) -> _Reading:
        """One key range of the first span. What is left of that span stays pending."""
        name, columns, key, after, where = pending.popleft()
        ours, listed = self._on_source(name, view), view.tables.get(name)
        if columns and not (ours and ours.table.columns == columns):
            if spill:
                raise altered(name)
            return _Reading(name)
        if not (ours and listed):
            return _Reading(name)
        theirs = self._on_target(name)  # as it was one delay ago
        create = definitions.create_statement(self._ours, listed) if spill and not theirs else None
        reading = _Reading(name, ours, listed, definitions.shown(self._ours, ours.source), create)
        if not has_rows(listed):
            return reading
        shape = Shape(ours, theirs if theirs and has_columns(ours, theirs) else None, self._servers)
        if not where:
            key = key if after else self._key(view, name, ours.plan, on_target=bool(theirs))
            where, through = self._next_range(view, ours.plan, name, key, after)
            if through:
                pending.appendleft(_Span(name, ours.table.columns, key, through))
        scanner = Scanner(shape, [view.connection_for(name), self._theirs.reader], where, self._rows_per_s)
        if spill:
            scanner.fetch(0, spill)
        return reading._replace(scanner=scanner, sums=None if spill else scanner.sums(0))
