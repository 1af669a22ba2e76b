"""What every way of applying a transaction uses: one session, with at most one packet of work in flight."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Final

from appliers.interface import Batch, Checkpoint
from appliers.mysql.checkpoint import CheckpointTable
from appliers.mysql.conflicts import Conflicts
from appliers.mysql.echoes import Echoes, is_echo
from appliers.mysql.encode.encoder import Encoder
from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.drift import explain_drift, explain_lone_row
from appliers.mysql.execute.pipeline import Pipeline, RowCountError
from appliers.mysql.origin_mark import Borrowed, Mark, origins_of
from appliers.mysql.plan.table_plan import Ordering
from appliers.mysql.prefetch import Prefetcher
from appliers.mysql.tables import Tables
from appliers.mysql.topology import Topology
from thl.errors import ReplicatorError
from thl.events import Change, Event, Rows, Statement
from thl.mysql.client.errors import unless_it_fails
from thl.mysql.client.server import Connection, query
from thl.tables import Table

BEGIN: Final = Step(b"BEGIN")
ROLLBACK: Final = Step(b"ROLLBACK")
COMMIT: Final = Step(b"COMMIT")
_MAX_PLANS: Final = 10_000

_Action = Callable[[], None]


class Writer:
    """The session that writes to a target. Call `finish_in_flight` before any other use of its connection."""

    def __init__(
        self,
        connection: Connection,
        pipeline: Pipeline,
        table: CheckpointTable,
        tables: Tables,
        encoder: Encoder,
        prefetcher: Prefetcher,
        echoes: Echoes,
        topology: Topology,
        conflicts: Conflicts,
        on_commit: Callable[[Checkpoint], None],
        await_synced: _Action,
    ) -> None:
        self.tables, self.encoder, self.conflicts, self.own_schema = tables, encoder, conflicts, table.schema
        self._connection, self._pipeline, self._table, self._on_commit = connection, pipeline, table, on_commit
        self._echoes, self._topology, self._await_synced = echoes, topology, await_synced
        self.prefetcher = prefetcher
        self._in_flight: tuple[_Action, _Action] | None = None
        [(self._thread,)] = query(connection, "SELECT CONNECTION_ID()")

    def rows(self, events: Sequence[Event]) -> list[Rows]:
        """A source that was once a target of this service has a state schema too. Ours is not to be overwritten."""
        own = self.own_schema
        return [c for event in events for c in event.changes if type(c) is Rows and c.table.schema != own]

    def compare_table(self, table: Table) -> None:
        """Makes its plan, if it has none. That needs the connection, so work in flight pauses or commits."""
        if table in self.tables.plans or table.schema == self.own_schema:
            return
        if self._pipeline.holds_packet:  # the server then has that packet to work on, while the rows are merged
            self._advance(self._pipeline.pause)
            with unless_it_fails():
                self.tables.compare(table)
                return
        self.finish_in_flight()
        with suppress(ReplicatorError):  # without a plan it is applied by itself, and refused under its seqno
            self.tables.compare(table)

    def compare_tables(self, event: Event) -> None:
        for table in dict.fromkeys(rows.table for rows in self.rows([event])):
            self.compare_table(table)

    def limit_plans(self) -> None:
        """Call it between batches. Work in flight may need its plans again, so it ends before they are dropped."""
        if len(self.tables.plans) > _MAX_PLANS:
            self.finish_in_flight()
            self.tables.forget()

    def can_undo(self, change: Change) -> bool:
        """Whether a rollback is known to undo the change, so that it may be tried the fast way first."""
        if not isinstance(change, Rows):
            return isinstance(change, Statement) and change.is_savepoint
        if plan := self.tables.plans.get(change.table):
            return plan.ordering is not Ordering.ALONE
        return change.table.schema == self.own_schema

    def fast_steps(self, rows: list[Rows]) -> Iterator[Step] | None:
        """For `send` alone. None if only the plain way can say what is wrong."""
        if self._pipeline.holds_packet:
            self._advance(self._pipeline.release)
        try:
            return self.prefetcher.steps(rows)
        except ReplicatorError:
            return None

    def lock(self, rows: list[Rows], opening: Sequence[Step] = ()) -> bool:
        """Call it before rows are sent. False if someone has altered one of their tables: they need a new plan."""
        unchanged = self.tables.lock(rows, opening)
        if not unchanged:
            self.tables.forget()
        return unchanged

    def run(self, steps: Iterable[Step]) -> None:
        self._pipeline.run(steps)

    def send(self, steps: Iterable[Step], *, then: _Action = lambda: None, otherwise: _Action) -> None:
        """Let the server work while we go on. A later `finish_in_flight` calls one of the two actions."""
        with unless_it_fails():
            self._pipeline.send(steps, hold_last=True)
            self._in_flight = then, otherwise
            return
        with unless_it_fails():
            self._pipeline.wait()  # a step could not be made, and earlier ones may be unanswered
        otherwise()

    def give_way(self, *, then: _Action, otherwise: _Action) -> None:
        """To work on other connections. `finish_in_flight` ends that with `then`, or if that fails with `otherwise`."""
        self.finish_in_flight()
        self._in_flight = then, otherwise

    def _advance(self, action: _Action) -> None:
        """Takes the work in flight one step further. If that fails, the work ends with its `otherwise`."""
        assert self._in_flight
        with unless_it_fails():
            action()
            return
        (_, otherwise), self._in_flight = self._in_flight, None
        otherwise()

    def finish_in_flight(self) -> None:
        if not self._in_flight:
            return
        (then, otherwise), self._in_flight = self._in_flight, None
        with unless_it_fails():
            self._pipeline.wait()
            then()
            return
        otherwise()

    def checkpoint_step(self, batch: Batch) -> Step:
        """Records the batch as applied, with the origin mark of its changes."""
        return self._write(batch.after, self._mark(batch))

    def mark_step(self, batch: Batch, borrowed: Borrowed | None = None) -> Step:
        """Marks what this session writes from now on, and leaves the checkpoint before the batch."""
        return self._write(batch.before, self._mark(batch)._replace(thread=self._thread, borrowed=borrowed))

    def loader_mark_steps(self, batch: Batch, number: int) -> list[Step]:
        """Marks the transaction of the loader with that number, and locks no row that another needs."""
        return self._table.mark(batch.before, time.time(), self._mark(batch), number)

    def _mark(self, batch: Batch) -> Mark:
        topology = self._topology
        origins = [*_origins(batch), topology.source_name(batch.after.position)]
        return Mark(origins, None, None, time.time_ns(), topology.identity, topology.native_origins(batch))

    def _write(self, checkpoint: Checkpoint, mark: Mark) -> Step:
        return self._table.write(checkpoint, time.time(), mark, self._echoes.announced_at(checkpoint.seqno))

    def pass_over(self, batch: Batch) -> None:
        """Moves the checkpoint past echoes, or writes it again as it is, without starting an endless exchange.

        The write stays out of the target's binlog if the account may do that. If not, it comes back as an echo of a
        bare checkpoint. Such an echo is passed in memory only, and after a restart it is simply passed again.
        """
        self.finish_in_flight()
        self._await_synced()
        if self._may_skip_binlog:
            self.run([Step(b"SET sql_log_bin = 0"), self.checkpoint_step(batch), Step(b"SET sql_log_bin = 1")])
        elif not batch.events or any(event.metadata and event.metadata["echo"] for event in batch.events):
            self.run([self.checkpoint_step(batch)])
        self._on_commit(batch.after)

    @cached_property
    def _may_skip_binlog(self) -> bool:
        with unless_it_fails():
            self.run([Step(b"SET sql_log_bin = 0"), Step(b"SET sql_log_bin = 1")])
            return True
        return False

    def commit(self, checkpoint: Checkpoint, loader: Pipeline | None = None) -> None:
        """Sent only once the THL is synced and every answer was checked: a wrong count stops no server."""
        self._await_synced()
        (loader or self._pipeline).run([COMMIT])
        self._table.has_row = True
        self._on_commit(checkpoint)

    def diagnose(self, rows: list[Rows], failure: Exception) -> Exception:
        """Try the rows again, one part at a time, to find the one at fault. Nothing of it is kept."""
        if isinstance(failure, ReplicatorError) and not isinstance(failure, RowCountError):
            return failure
        tables, encoder = self.tables, self.encoder
        try:
            found = explain_drift(self._connection, rows, tables.target, lambda r: self.run(encoder.plain_steps([r])))
        finally:
            if self._connection.open:
                self.run([ROLLBACK])
        return found or failure

    def diagnose_lasting(self, rows: list[Rows], failure: Exception) -> Exception:
        """The same for rows that no rollback undoes, so that they cannot be tried again."""
        return explain_lone_row(self._connection, rows, self.tables.target, failure) or failure


def _origins(batch: Batch) -> tuple[str, ...]:
    """All changes of a batch have the same. One without changes takes an event's, so that it too ends as an echo."""
    events = batch.events
    leading = next((event for event in events if event.changes), None)
    leading = leading or next((event for event in events if not is_echo(event)), events[0] if events else None)
    return origins_of(leading) if leading else ()
