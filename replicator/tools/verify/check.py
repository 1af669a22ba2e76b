"""A comparison from end to end.

1. Every table is added up on both servers, a key range at a time. The readers are renewed every few seconds, so no
   transaction stays open for long. No DDL waits for them.
2. A table that seems to differ may only have met DDL. So nothing is reported until a second round has looked at it,
   with its definition pinned on both servers.
3. Views, routines, triggers and events come last, and a difference in one is likewise looked at again.
"""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Final

import pymysql

from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.copy.consistent_view import View
from replicator.copy.keys import Bound, Key, next_bound, range_sql, read_key
from replicator.rules.plans import TablePlan
from replicator.source.server import Source
from replicator.tools.verify import definitions
from replicator.tools.verify.object_check import Finding, ObjectCheck
from replicator.tools.verify.planned import PlannedTable
from replicator.tools.verify.rows import RowDifference, Scanner
from replicator.tools.verify.scope import Scope
from replicator.tools.verify.shape import Shape
from replicator.tools.verify.side import Side
from replicator.tools.verify.sync_point import SyncPoint
from thl.errors import RetryableError
from thl.events import Statement
from thl.mysql.client import ER
from thl.mysql.client.catalogue import TargetTable, describe
from thl.mysql.client.errors import NO_SUCH_TABLE, code_of
from thl.mysql.client.listing import Listed
from thl.mysql.client.server import query, quote
from thl.mysql.sql import Name

_MET_DDL: Final = (*NO_SUCH_TABLE, ER.BAD_FIELD_ERROR, ER.KEY_DOES_NOT_EXITS, ER.TABLE_DEF_CHANGED)
_ATTEMPTS: Final = 5
_RANGE_ROWS: Final = 200_000
RENEW_AFTER_S: Final = 2


@dataclass
class Suspect:
    """A table that may differ. Its `rows` must be read before the next is asked for."""

    name: Name
    definition: list[str]  # how it differs
    shape: Shape | None = None  # None if its rows cannot be compared
    rows: Iterator[RowDifference] = field(default_factory=lambda: iter(()))
    create: Statement | None = None  # the source's definition, if the target has no such table
    has_triggers: bool = False  # unguarded ones, on the target


class Check:
    """The comparison of one target: first `suspects`, then `findings`.

    `tell` hears what it is waiting for, and `reading` each table's name with its place and the count.
    """

    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        source: Source,
        sides: tuple[Side, Side],
        tables: Sequence[str],
        rows_per_s: int | None,
        tell: Callable[[str], None],
        reading: Callable[[Name, int, int], None],
    ) -> None:
        assert target.replica
        self.target_name, self.stand_ins, self.sides = target.name, target.replica.collations, sides
        self.scope = Scope(config.service, target, sides, tables)
        self.tables = self.rows = self.objects = 0  # that were compared
        self.seqno = -1  # at which
        self.notes: dict[str, None] = {}  # what is worth knowing and no difference, or could not be compared
        self._ours, self._theirs = sides
        self._servers = self._ours.server, self._theirs.server
        self._sync = SyncPoint(config, target, source, sides, tell)
        self._open = ExitStack()  # holds `_readers`
        self._range_rows = min(_RANGE_ROWS, rows_per_s or _RANGE_ROWS)
        self._objects = ObjectCheck(target, sides, self.scope)
        self._rows_per_s, self._reading = rows_per_s, reading
        self._names = self.scope.tables()
        if self.scope.unmatched:  # such a pattern may name a view or a routine
            self._objects.read(self._ours)

    def suspects(self) -> Generator[Suspect, None, None]:
        self.tables = len(self._names)
        unsure = [name for name in self._round(self._names, pinned=False) if not self._adds_up(name)]
        for name in self._round(unsure, pinned=True):
            yield self._examine(name)

    def findings(self) -> list[Finding]:
        """No transaction sees a catalogue as it was. So a difference counts only if the target has it at a position
        before and after which the source's definition was the same.
        """
        objects = self._objects
        ours, theirs = objects.read(self._ours), objects.read(self._theirs)
        found = objects.findings(ours, theirs)
        for attempts_left in reversed(range(_ATTEMPTS if found else 0)):
            before = ours
            with self._sync.view(()):
                pass
            with self._sync.visit(()):
                theirs = objects.read(self._theirs)
            ours = objects.read(self._ours)
            found = objects.findings(ours, theirs)
            if not any(objects.has_changed(each.key, before, ours) for each in found):
                break
            if not attempts_left:
                raise RetryableError("Views or stored code keep changing on the source. Try again later.")
        self.objects = len(ours.keys() | theirs.keys())
        self.notes |= objects.notes
        return found

    def _bundles(self, names: list[Name]) -> Iterator[list[Name]]:
        """The tables that are to share a view."""
        ours = self._ours.tables() if names else {}
        listed = [ours.get(self._ours.fold(name), Listed(name, "", "INNODB", 0))._replace(name=name) for name in names]
        for bundle in self._sync.viewer.bundles(listed, self._range_rows):
            yield [table.name for table in bundle]

    def _round(self, names: list[Name], *, pinned: bool) -> Iterator[Name]:
        """Gives each table while `_readers` can see it."""
        if not names:
            return
        self._unversioned = {key for key, table in self._theirs.tables().items() if table.needs_lock}
        self._pinned, places = pinned, count()
        with self._open:
            for bundle in self._bundles(names):
                self._renew(bundle)
                for name in bundle:
                    self._reading(name, next(places), len(names))
                    yield name
                    if self._held:
                        self._sync.confirm(self._readers.source.position)

    def _renew(self, names: list[Name]) -> None:
        """No transaction sees a MyISAM table as it was, so the target stands still while one is read."""
        self._open.close()
        self._bundle, on_target = names, [self.scope.on_target(name) for name in names]
        self._readers = self._open.enter_context(self._sync.readers(names, on_target, pinned=self._pinned))
        self.seqno, self._held = self._readers.seqno, bool(self._unversioned.intersection(on_target))
        self._described = {name: self._describe(name) for name in names} if self._pinned else {}
        if self._pinned:  # a table that the target lacks is not pinned
            self._sync.confirm(self._readers.source.position)
        if not self._held:
            self._sync.release()

    def _describe(self, name: Name) -> tuple[PlannedTable | None, TargetTable | None]:
        return self._on_source(name, self._readers.source), self._on_target(name)

    def _on_source(self, name: Name, view: View) -> PlannedTable | None:
        ours = describe(self._ours.catalogue, *self._ours.fold(name)) if name in view.tables else None
        return PlannedTable(name, ours, self.scope.plans) if ours else None

    def _on_target(self, name: Name) -> TargetTable | None:
        return describe(self._theirs.catalogue, *self.scope.on_target(name))

    def _key(self, view: View, name: Name, plan: TablePlan, *, on_target: bool) -> Key:
        """By which a large table is cut into ranges. It must have the same order on both servers."""
        listed = view.tables[name]
        beyond_a_range = f"SELECT 1 FROM {quote(*name)} LIMIT 1 OFFSET {self._range_rows:d}"  # statistics may be stale
        if listed.needs_lock or (listed.rows <= self._range_rows and not query(view.reader, beyond_a_range)):
            return ()
        key = read_key(self._ours.raw, name)
        theirs = read_key(self._theirs.raw, self.scope.on_target(name)) if on_target else _renamed(key, plan)
        is_masked = any(column.name.lower() in plan.masks for column in key)
        return key if theirs[: len(key)] == _renamed(key, plan) and not is_masked else ()

    def _next_range(
        self, view: View, plan: TablePlan, name: Name, key: Key, after: Bound | None
    ) -> tuple[str, Bound | None]:
        """Its condition, and its end unless it is the last."""
        through = next_bound(view.connection_for(name), name, key, after, self._range_rows)
        return range_sql(_renamed(key, plan), after, through), through

    def _scanners(self, name: Name, shape: Shape, *, on_target: bool = True) -> Iterator[Scanner]:
        """One for each key range. Raises RetryableError if DDL changes the table in between."""
        plan = shape.planned.plan
        key, after = self._key(self._readers.source, name, plan, on_target=on_target), None
        while True:
            view, target, _ = self._readers
            where, after = self._next_range(view, plan, name, key, after)
            source = view.connection_for(name)
            yield Scanner(shape, [source, target] if on_target else [source], where, self._rows_per_s)
            if not after:
                return
            if time.monotonic() - view.began > RENEW_AFTER_S:
                self._renew(self._bundle)
                now = self._on_source(name, self._readers.source)
                if not now or now.table.columns != shape.table.columns:
                    raise altered(name)

    def _adds_up(self, name: Name) -> bool:
        try:
            ours, theirs = self._describe(name)
            if not (ours and theirs) or self._in_definition(name, ours, theirs):
                return False
            if not has_rows(self._readers.source.tables[name]):
                return True
            totals = [scanner.totals() for scanner in self._scanners(name, Shape(ours, theirs, self._servers))]
        except (pymysql.Error, RetryableError) as error:
            if isinstance(error, pymysql.Error) and code_of(error) not in _MET_DDL:
                raise
            return False
        self.rows += sum(rows for rows, _ in totals)
        return all(same for _, same in totals)

    def _examine(self, name: Name) -> Suspect:
        ours, theirs = self._described[name]
        suspect = self._suspect(name, ours, theirs, self._readers.source.tables.get(name))
        if suspect.shape:
            scanners = self._scanners(name, suspect.shape, on_target=bool(theirs))
            suspect.rows = chain.from_iterable(scanner.differences() for scanner in scanners)
        return suspect

    def _suspect(
        self,
        name: Name,
        ours: PlannedTable | None,
        theirs: TargetTable | None,
        listed: Listed | None,
        shown: Statement | None = None,
        create: Statement | None = None,
    ) -> Suspect:
        """Without its rows. `shown` and `create` are the source's texts, where its present ones will not do."""
        if not (ours and listed):
            return Suspect(name, ["the table is only on the target"] if theirs else [])
        if theirs:
            suspect = Suspect(name, self._in_definition(name, ours, theirs, shown))
            suspect.has_triggers = theirs.has_unguarded_triggers
        else:
            suspect = Suspect(name, ["the table is missing on the target"])
            suspect.create = ours.statement(create or definitions.create_statement(self._ours, listed))
        if has_rows(listed) and (not theirs or has_columns(ours, theirs)):
            suspect.shape = Shape(ours, theirs, self._servers)
        return suspect

    def _in_definition(
        self, name: Name, ours: PlannedTable, theirs: TargetTable, shown: Statement | None = None
    ) -> list[str]:
        names = {column.name.lower() for column in theirs.columns}
        if missing := [each for each in ours.plan.added if each.lower() not in names]:
            return [f"column `{each}` is missing on the target" for each in missing]
        theirs = ours.without_extras(theirs)
        for column in theirs.extra_columns:
            self.notes[f"Table {name} has an extra column on the target: {column.name}"] = None
        shown = shown or definitions.shown(self._ours, ours.source)
        faults, extra_indexes = definitions.differences(self._ours, self._theirs, ours, shown, theirs)
        self.notes |= dict.fromkeys(f"Table {name} has an extra index on the target: {each}" for each in extra_indexes)
        return faults


def _renamed(key: Key, plan: TablePlan) -> Key:
    return tuple(column._replace(name=plan.column(column.name) or "") for column in key)


def altered(name: Name) -> RetryableError:
    return RetryableError(f"{name} was altered while it was compared. Try again.")


def has_columns(ours: PlannedTable, theirs: TargetTable) -> bool:
    """Whether the target has each column that it should have."""
    wanted = {name.lower() for name in (*(column.name for column in ours.table.columns), *ours.plan.added)}
    return wanted <= {column.name.lower() for column in theirs.columns}


def has_rows(listed: Listed) -> bool:
    """A sequence's row is only a bound, which each server moves as it pleases."""
    return listed.has_rows and listed.kind != "SEQUENCE"
