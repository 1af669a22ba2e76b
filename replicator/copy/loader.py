"""Turns a piece into the transactions that load it. The state changes with the last of them."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from replicator.copy.changes import add_indexes
from replicator.copy.inventory import Contents
from replicator.copy.objects import generated
from replicator.copy.pieces import Part
from replicator.copy.scope import Scope
from replicator.copy.state import NOTHING, Phase, TableCopy
from replicator.rules.foreign_keys import ForeignKey
from thl.events import Change, Rows, Statement
from thl.mysql.bookkeeping import COPIED_ACCOUNT
from thl.mysql.client.listing import SYSTEM_SCHEMAS
from thl.mysql.sql import Name
from thl.mysql.sql.quoting import quote
from thl.tables import Family

log = logging.getLogger(__name__)

_TRANSACTION_BYTES: Final = 48 << 20
_FRAGMENT_BYTES: Final = 3 << 20  # more than a part usually has, since a target's loaders take only whole transactions


class Destination(ABC):
    """Where a copy goes: a target, or a new log."""

    repairs = False  # it has rows that can be compared

    @abstractmethod
    def write(self, changes: Sequence[Change], *, last: bool = True, whole_table: bool = False) -> None:
        """One fragment of a transaction. The last one commits, together with the state as it is now.

        `whole_table` marks every row of a table that no rollback would empty.
        """

    @abstractmethod
    def foreign_keys(self) -> list[ForeignKey]:
        """Those that it enforces, by the source's names."""

    def rows_of(self, part: Part, phase: Phase) -> Iterable[Rows]:
        """The changes that give it the rows of the part."""
        return part.events()

    def refuse_taken(self, objects: Sequence[tuple[str, Name]]) -> None:  # noqa: B027
        """Raises if it has one of these, each with its kind, already."""


class Loader:
    """Loads pieces into one destination, which must have every change up to their position, and none after it."""

    def __init__(self, scope: Scope, destination: Destination) -> None:
        self._scope, self._state, self._destination = scope, scope.state, destination

    def define(self, contents: Contents, family: Family) -> None:
        """DDL commits by itself. So all is first recorded as ours, and after a failure it is dropped and made again."""
        scope, state, write = self._scope, self._state, self._destination.write
        stale = [("VIEW" if t.is_view else "TABLE", name) for name, t in state.tables.items() if t.phase is Phase.STALE]
        stale += state.programs
        objects = [(kind, scope.fold(name)) for kind, name in contents.objects()]
        ours = {(kind in ("TABLE", "VIEW") or kind, name) for kind, name in stale}
        self._destination.refuse_taken([(k, n) for k, n in objects if (k in ("TABLE", "VIEW") or k, n) not in ours])
        _announce(contents)
        for kind, name in objects:
            if kind in ("TABLE", "VIEW"):
                whole = name in state.tables and state.tables[name].whole
                state.put(name, TableCopy(Phase.STALE, whole, is_view=kind == "VIEW"))
        state.programs = list(dict.fromkeys([*state.programs, *(o for o in objects if o[0] not in ("TABLE", "VIEW"))]))
        if NOTHING in state.covered:
            state.began = state.began or int(time.time())
        state.touch()
        write([])
        for kind, name in stale:
            write([generated(family, "", f"DROP {kind} IF EXISTS {quote(*name)}".encode())])
        for statement in contents.statements():
            write([self._dated(statement)])
        loading = {scope.fold(table.listed.name): table for table in contents.tables if table.listed.has_rows}
        for name, table in list(state.tables.items()):
            if table.is_absent:
                found = loading.get(name)
                state.put(name, TableCopy(Phase.LOADING, table.whole, indexes=found.indexes) if found else None)
        state.programs = []
        state.covered = scope.patterns if state.covered and len(scope.patterns) == 1 else []
        state.touch()
        write([])

    def _dated(self, statement: Statement) -> Statement:
        """By its time a target knows an account that an earlier try of the same copy created."""
        is_account = COPIED_ACCOUNT in statement.options and self._state.began
        return statement._replace(timestamp=self._state.began) if is_account else statement

    def load(self, parts: Sequence[Part]) -> None:
        """Each part that ends at a frontier commits with it."""
        start = 0
        for end, part in enumerate(parts, 1):
            if part.through or end == len(parts):
                self._load_together(parts[start:end])
                start = end

    def _load_together(self, parts: Sequence[Part]) -> None:
        """In one transaction, unless they are whole tables that are large or have no transactions.

        Those are recorded as stale meanwhile, so that a failure leaves no rows beyond a frontier.
        """
        state, write = self._state, self._destination.write
        before = {part.listed.name: state.tables[part.listed.name] for part in parts}
        is_large = sum(part.size for part in parts) > _TRANSACTION_BYTES
        may_cut = all(part.after is part.through is None for part in parts) and (
            is_large or any(part.listed.needs_lock for part in parts)
        )
        if may_cut:
            for name, table in before.items():
                state.put(name, table._replace(phase=Phase.STALE) if table.phase is Phase.LOADING else table)
            write([])
            for part in parts:
                phase = before[part.listed.name].phase
                at_once = part.listed.needs_lock and part.listed.kind != "SEQUENCE" and phase is Phase.LOADING
                rest = self._write(self._destination.rows_of(part, phase), cut=not at_once, whole_table=at_once)
                if rest:
                    write(rest, whole_table=at_once)
            rest = []
        else:
            rest = self._write(self._rows_of(parts, before), cut=False)
        for part in parts:
            state.put(part.listed.name, _advanced(before[part.listed.name], part))
            state.rows += part.rows
        if not state.tables:
            state.unchecked.clear()
        write(rest)

    def _rows_of(self, parts: Sequence[Part], before: dict[Name, TableCopy]) -> Iterator[Rows]:
        for part in parts:
            yield from self._destination.rows_of(part, before[part.listed.name].phase)

    def _write(self, changes: Iterable[Rows], *, cut: bool, whole_table: bool = False) -> list[Rows]:
        """Writes all but the last fragment, which it returns. With `cut`, each of them commits."""
        fragment: list[Rows] = []
        size = 0
        for rows in changes:
            if size >= _FRAGMENT_BYTES:
                self._destination.write(fragment, last=cut, whole_table=whole_table)
                fragment, size = [], 0
            fragment.append(rows)
            size += rows.size
        return fragment

    def add_late_indexes(self, family: Family) -> None:
        for name, table in list(self._state.tables.items()):
            if table.phase is Phase.INDEXING:
                self._state.put(name, None)
                self._destination.write([add_indexes(name, table, family)])


def _advanced(table: TableCopy, part: Part) -> TableCopy | None:
    if part.through:
        return table._replace(key=part.key, frontier=part.through, rows=table.rows + part.rows)
    return TableCopy(Phase.INDEXING, indexes=table.indexes, rows=table.rows + part.rows) if table.indexes else None


def _announce(contents: Contents) -> None:
    if contents.tables or contents.accounts.creations:
        log.info(
            "Copying %d tables and %d accounts. The system schemas (%s) are not copied.",
            *(len(contents.tables), len(contents.accounts.creations), ", ".join(SYSTEM_SCHEMAS)),
        )
    for name in contents.broken_views:
        log.warning("View %r is not copied: it names a table, column or function that is gone", str(name))
    for name in contents.broken_merges:
        log.warning("MERGE table %r is not copied: a member of it is gone, or has other columns", str(name))
    if locked := [table.listed for table in contents.tables if table.listed.needs_lock]:
        log.warning(
            "%d tables have no transactions, such as %r. Writes to each wait while it is read.",
            *(len(locked), str(max(locked, key=lambda table: table.rows).name)),
        )
