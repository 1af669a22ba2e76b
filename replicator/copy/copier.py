"""Copies tables in pieces while the binlog flows, so that what is copied is exact at every commit.

1. The definitions are read, and shown to hold at one position. When the destination has every change up to there, the
   tables are created, empty. Until then their changes and their DDL are dropped.
2. A piece is a key range of one table, or several whole tables, read in a consistent view at a known position. It is
   announced as the view starts, and the destination takes no change past that position until it has loaded the piece.
3. The piece's rows commit with the table's frontier, the last key copied. So the rows up to the frontier are those that
   the source had at that position, and a kill costs only the pieces in hand. A large piece does so part by part.
4. Changes within the frontier apply strictly, which keeps those rows exact. Changes beyond it are dropped: a later
   piece, at a later position, has their effect.
5. Where DDL or a logged statement would break that, the table starts over, and the pieces in hand are dropped.
6. A table's children by foreign keys wait until it is finished, since the destination makes their cascades again.

A repair is the same, but a piece writes only the rows that differ.
"""

import logging
import time
from collections.abc import Callable
from typing import Final

from replicator.copy.changes import ChangeFilter
from replicator.copy.loader import Destination, Loader
from replicator.copy.order import reachable
from replicator.copy.pieces import Piece
from replicator.copy.reader import Reader, Reading
from replicator.copy.scope import Scope
from replicator.copy.state import Phase, TableCopy
from replicator.progress import Progress, TableProgress
from thl.errors import RetryableError
from thl.mysql.sql import Name
from thl.mysql.sql.stored_code import StoredCode
from thl.position import Position

log = logging.getLogger(__name__)

_POLL_S: Final = 0.1
_RETRY_AFTER_S: Final = 1
_REPAIRS_AT_ONCE: Final = 16


class Copier:
    """One destination's copies. Its thread passes every change through `changes`, and loads each piece when it is due.

    `pulse` is called in every wait, and may raise to end it. `adopts` is as for `ChangeFilter`.
    """

    def __init__(
        self,
        scope: Scope,
        destination: Destination,
        reading: Reading,
        stored_code_at: Callable[[int], StoredCode],
        pulse: Callable[[], None],
        *,
        adopts: bool,
    ) -> None:
        self.scope, self.state = scope, scope.state
        self.changes = ChangeFilter(scope, stored_code_at, adopts=adopts, repairs=destination.repairs)
        self._destination, self._reading, self._pulse = destination, reading, pulse
        self._loader = Loader(scope, destination)
        self._reader: Reader | None = None
        self._upsets = -1  # that the reader knows of
        self._retry_at, self._obstacle = 0.0, ""
        self._estimates: dict[Name, int] = {}
        self._since: tuple[float, int] | None = None

    def close(self) -> None:
        """Drops the pieces in hand."""
        if self._reader:
            self._reader.close()
        self._reader = None

    def upset(self) -> None:
        """Call it after changing the state from outside."""
        self.changes.upsets += 1

    def settle(self) -> None:
        """Draws the consequences of a table that has begun to miss changes. Call it before the next change is applied.

        Its children miss its cascades, so they start over too. Other neighbours go without foreign key checks, unless
        that would lose their own cascades. A destination that cannot be repaired copies those again as well.
        """
        if self._upsets == self.changes.upsets:
            return
        self.close()
        state, fold = self.state, self.scope.fold
        missing = {name for name, table in state.tables.items() if table.is_absent or table.is_partial}
        keys = self._destination.foreign_keys() if missing else []
        keys = [key._replace(child=fold(key.child), parent=fold(key.parent)) for key in keys]
        self.changes.linked = {name for key in keys for name in (key.child, key.parent)}
        edges = [(key.parent, key.child) for key in keys if key.cascades or not self._destination.repairs]
        for child in reachable({child for parent, child in edges if parent in missing and child != parent}, edges):
            self.changes.start_over(child)
        missing = {name for name, table in state.tables.items() if table.is_absent or table.is_partial}
        neighbours = {name for key in keys if missing & {key.child, key.parent} for name in (key.child, key.parent)}
        unchecked = neighbours - {key.parent for key in keys if key.cascades} if self._destination.repairs else set()
        if unchecked != state.unchecked:
            state.unchecked = unchecked
            state.touch()
        self._upsets = self.changes.upsets

    def next_piece(self, applied: Position, wait_s: float = 0) -> Piece | None:
        """The piece past whose position the destination may not go. Ask after reading the changes, which are then safe.

        `applied` is the position of the last change that the destination was given.
        """
        if not self.scope.is_busy or time.monotonic() < self._retry_at:
            return None
        self._advance_queue()
        self.settle()
        self._reader = self._reader or Reader(self._reading, self.scope)
        try:
            piece = self._reader.head(wait_s)
        except RetryableError as error:
            self._retry_later(error)
            return None
        self._estimates |= self._reader.estimates
        is_void = piece and (piece.position.server != applied.server or piece.position.order < applied.order)
        if is_void or self._reader.is_spent:
            self.close()
            return None
        return piece

    def _advance_queue(self) -> None:
        """Tables take turns at a repair, so that the others stay current."""
        tables = self.state.tables
        if all(table.phase is Phase.QUEUED for table in tables.values()):
            for name in sorted(tables)[: max(1, len(tables) // _REPAIRS_AT_ONCE)]:
                self.changes.start_over(name)

    def _retry_later(self, error: RetryableError) -> None:
        if str(error) != self._obstacle:
            log.warning("The copy is interrupted, and will go on from its last piece. %s", error)
        self._retry_at, self._obstacle = time.monotonic() + _RETRY_AFTER_S, str(error)
        self.close()

    def load(self, piece: Piece) -> None:
        """The destination must have every change up to the piece's position."""
        if self._upsets != self.changes.upsets or not (reader := self._reader):
            return
        try:
            while not piece.done.wait(_POLL_S):
                self._pulse()
                reader.raise_if_failed()
        except RetryableError as error:
            self._retry_later(error)
            return
        self._obstacle, family = "", piece.position.family
        if piece.contents:
            self._loader.define(piece.contents, family)
            self.upset()
        for name in piece.redefined:
            is_repair = self.state.tables[name].phase is Phase.REPAIRING
            restarts = is_repair and self.state.tables[name].frontier
            self.state.put(
                name, TableCopy(Phase.REPAIRING) if restarts else None if is_repair else TableCopy(Phase.STALE)
            )
            self.upset()
        if piece.parts:
            self._since = self._since or (time.monotonic(), self.state.rows)
            self._loader.load(piece.parts)
        self._loader.add_late_indexes(family)
        reader.pop()

    def progress(self) -> Progress | None:
        """None when there is nothing to do."""
        if not self.scope.is_busy:
            self._since = None
            return None
        state, waiting_for = self.state, self._reader.waiting_for if self._reader else ""
        tables = tuple(
            TableProgress(name, table.phase, table.rows, max(table.rows, self._estimates.get(name, 0)))
            for name, table in state.tables.items()
        )
        if self.scope.needs_definitions:
            return Progress(self._obstacle or "reading definitions", tables=tables)
        self._since = self._since or (time.monotonic(), state.rows)
        piece = self._reader.peek() if self._reader else None
        name = piece.parts[0].listed.name if piece and piece.parts else max(tables, key=lambda t: t.rows).name
        verb = "repairing" if name in state.tables and state.tables[name].phase is Phase.REPAIRING else "reading"
        obstacle = "" if piece else self._obstacle  # with a piece in hand, the source is answering again
        doing = obstacle or (f"waiting for {waiting_for}" if waiting_for else f"{verb} {name}")
        total = state.rows + sum(table.total - table.rows for table in tables)
        return Progress(doing, state.rows, total, self._since, estimated=True, tables=tables)
