"""Runs a target's transforms over each batch. Every seqno reaches the target, if need be with no changes."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Final

from appliers.interface import Applier, Batch
from replicator.apply.transforms.column_names import ColumnNames
from replicator.apply.transforms.housekeeping import without_housekeeping
from replicator.apply.transforms.savepoints import Savepoints, UnusedSavepoints
from replicator.apply.transforms.skip import skipped
from replicator.apply.transforms.statements import Statements
from replicator.apply.transforms.steps import Step, Steps
from replicator.apply.transforms.xa import Xa
from replicator.batches import size_of
from replicator.config import TargetConfig
from replicator.schema import SchemaHistory
from thl.errors import ReplicatorError, RetryableError
from thl.events import FRAGMENT_BYTES, Event, Statement
from thl.log import Log
from thl.mysql.client import ER

_MAX_XA_BYTES: Final = 4 * FRAGMENT_BYTES  # that commits may add to one batch


class Chain:
    """The transforms of one target: XA, skips, and then its steps in order. It must see every batch, in order."""

    def __init__(
        self,
        target: TargetConfig,
        applier: Applier,
        thl: Log,
        history: SchemaHistory,
        skip: Container[int],
        settle: Callable[[], None] = lambda: None,
    ) -> None:
        self._name, self._thl, self._skip, self._replays = target.name, thl, skip, applier.replays_rollbacks
        self._do = target.do
        self._xa: Xa | None = None  # until the first batch says what is prepared
        self._unused_savepoints = UnusedSavepoints()
        self._ending: Event | None = None  # the last fragment of the transaction in hand
        steps = Steps(target, applier, thl, history, settle)
        self.plans, self.shared = steps.plans, steps.shared
        self._steps, self._asks_target = list(steps), steps.catalogue is not None
        self._only_statements = all(isinstance(step, Statements) for step in self._steps)
        self.frontier: Step | None = None  # while a copy is unfinished, the step that drops what it has not reached
        self.ignores_unknown_xa = False
        self._frontier_at = sum(isinstance(step, Savepoints | ColumnNames) for step in self._steps)

    def transform(self, event: Event) -> Event:
        """One whole event from outside the log, such as a piece of a copy, as the target is to see it."""
        return _through(self._steps, event, event)

    def explained(self, error: ReplicatorError) -> ReplicatorError:
        """The error that stopped the target, with what its rules have to do with it. Raises if a retry may cure it."""
        if self.shared and not isinstance(error, RetryableError):
            self.shared.confirm_after_error()
        if f"(error {ER.DUP_ENTRY})" in str(error) and any(rules.skip for rules in self.plans.rules.tables.values()):
            advice = (
                "If that table is an archive, the source has used the key of an archived row again. Move that row to "
                "another table or key, and bring the target online."
            )
            return ReplicatorError(f"{error} {advice}", detail=error.detail, seqno=error.seqno)
        return error

    def of(self, batch: Batch) -> Iterator[Batch]:
        """The batch as the target is to see it, perhaps in parts. What comes before an error is yielded first."""
        self._xa = self._xa or Xa(self._thl, batch.before.position.prepared, self._skip, replays=self._replays)
        batch = batch._replace(events=without_housekeeping(batch.events, self._do))
        plain = not self._skip and all(map(_is_plain, batch.events))
        self._xa.ignores_unknown = self.ignores_unknown_xa
        steps, at = self._steps, self._frontier_at
        steps = [*steps[:at], self.frontier, *steps[at:]] if self.frontier else steps
        if plain and self._only_statements and not self.frontier and not _has_statement(batch.events):
            yield batch
            return
        fragments = zip(batch.events, batch.events, strict=True) if plain else self._fragments(batch, self._xa)
        may_split = self._asks_target or not plain
        before, added = batch.before, 0
        events: list[Event] = []
        try:
            for event, ending in fragments:
                if may_split and events and (added > _MAX_XA_BYTES or not self._may_share_batch(events[-1], event)):
                    after = before.after(events)
                    yield Batch(before, events, after)
                    before, events, added = after, [], 0
                if event.metadata and "xa" in event.metadata:
                    added += size_of(event)
                events.append(_through(steps, event, ending))
        except ReplicatorError as error:
            if self.plans.rules.hides_columns:  # a statement's text may hold their values
                error.detail = ""
            if events:
                yield Batch(before, events, before.after(events))
            raise
        if events or before != batch.after:
            yield Batch(before, events, batch.after)

    def _may_share_batch(self, last: Event, event: Event) -> bool:
        """A step that asks the target needs every earlier statement to have run there, and shared DDL every row."""
        if self.shared and Statement in map(type, event.changes):
            return False
        if self._asks_target and Statement in map(type, last.changes):
            return False
        return _is_whole(last) and _is_whole(event)

    def _fragments(self, batch: Batch, xa: Xa) -> Iterator[tuple[Event, Event]]:
        """What is left after XA and skips. Each fragment comes with the last of its transaction."""
        for event in batch.events:
            if not event.fragno:
                self._ending = event if event.last_frag else self._thl.last_fragment(event.seqno)
            assert self._ending
            for fragment, ending in xa(event, self._ending):
                if kept := skipped(fragment, self._skip, self._name):
                    yield self._unused_savepoints(kept, ending) if self._replays else kept, ending


def _through(steps: Sequence[Step], event: Event, ending: Event) -> Event:
    try:
        for step in steps:
            event = step(event, ending)
    except ReplicatorError as error:
        error.seqno = event.seqno if error.seqno is None else error.seqno
        raise
    return event


def _has_statement(events: Sequence[Event]) -> bool:
    return Statement in map(type, chain.from_iterable(map(attrgetter("changes"), events)))


def _is_whole(event: Event) -> bool:
    return event.last_frag and not event.fragno


def _is_plain(event: Event) -> bool:
    return event.last_frag and not event.fragno and not event.metadata
