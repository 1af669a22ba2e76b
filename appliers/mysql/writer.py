"""What every way of applying a transaction uses: one session, with at most one packet of work in flight."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from appliers.interface import Checkpoint
from appliers.mysql.checkpoint import CheckpointTable
from appliers.mysql.drift import explain_drift, explain_lone_row
from appliers.mysql.failures import unless_it_fails
from appliers.mysql.planner import Freedom, Planner
from appliers.mysql.server import Connection
from appliers.mysql.steps import Step
from appliers.mysql.wire import RowCountError, Wire
from thl.errors import ReplicatorError
from thl.events import Change, Event, Rows, Statement

BEGIN: Final = Step(b"BEGIN")
ROLLBACK: Final = Step(b"ROLLBACK")
_COMMIT: Final = Step(b"COMMIT")

_Action = Callable[[], None]


class Writer:
    """Call `settle` before any other use of the connection, the planner's included."""

    def __init__(
        self,
        connection: Connection,
        wire: Wire,
        table: CheckpointTable,
        planner: Planner,
        on_commit: Callable[[Checkpoint], None],
    ) -> None:
        self.planner, self.own_schema = planner, table.schema
        self._connection, self._wire, self._table, self._on_commit = connection, wire, table, on_commit
        self._in_flight: tuple[_Action, _Action] | None = None

    def rows(self, events: Sequence[Event]) -> list[Rows]:
        """A source that was once a target of this service has a state schema too. Ours is not to be overwritten."""
        own = self.own_schema
        return [c for event in events for c in event.changes if type(c) is Rows and c.table.schema != own]

    def can_undo(self, change: Change) -> bool:
        """Whether a rollback would undo the change, so that it may be tried the fast way first."""
        if not isinstance(change, Rows):
            return isinstance(change, Statement) and change.is_savepoint
        if change.table.schema == self.own_schema:
            return True
        if change.table not in self.planner.routes:
            self.settle()
        try:
            return self.planner.route(change.table).freedom is not Freedom.ALONE
        except ReplicatorError:
            return False  # applied by itself, it is refused under its own seqno

    def fast_steps(self, rows: list[Rows]) -> list[Step] | None:
        """None if only the plain way can say what is wrong."""
        try:
            return list(self.planner.fast_steps(rows))
        except ReplicatorError:
            return None

    def run(self, steps: Iterable[Step]) -> None:
        self._wire.run(steps)

    def send(self, steps: Iterable[Step], *, then: _Action = lambda: None, otherwise: _Action) -> None:
        """Let the server work while we go on. A later `settle` calls one of the two actions."""
        with unless_it_fails():
            self._wire.send(steps)
            self._in_flight = then, otherwise
            return
        otherwise()

    def settle(self) -> None:
        if not self._in_flight:
            return
        (then, otherwise), self._in_flight = self._in_flight, None
        with unless_it_fails():
            self._wire.wait()
            then()
            return
        otherwise()

    def checkpoint_step(self, checkpoint: Checkpoint) -> Step:
        return self._table.write(checkpoint, time.time())

    def commit(self, checkpoint: Checkpoint) -> None:
        """Sent only after every answer was checked: a wrong row count does not stop the server by itself."""
        self._wire.run([_COMMIT])
        self._table.has_row = True
        self._on_commit(checkpoint)

    def diagnose(self, rows: list[Rows], failure: Exception) -> Exception:
        """Try the rows again, one part at a time, to find the one at fault. Nothing of it is kept."""
        if isinstance(failure, ReplicatorError) and not isinstance(failure, RowCountError):
            return failure
        planner = self.planner
        planner.recheck()
        try:
            found = explain_drift(self._connection, rows, planner.target, lambda r: self.run(planner.plain_steps([r])))
        finally:
            if self._connection.open:
                self.run([ROLLBACK])
        return found or failure

    def diagnose_lasting(self, rows: list[Rows], failure: Exception) -> Exception:
        """The same for rows that no rollback undoes, so that they cannot be tried again."""
        return explain_lone_row(self._connection, rows, self.planner.target, failure) or failure
