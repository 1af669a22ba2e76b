"""The stage that keeps one target up with the log."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Final

from appliers.interface import Applier, Batch, Cause, Checkpoint, PrefetchCounts, Target
from appliers.registry import applier_type
from replicator import continuity
from replicator.apply import copy_progress
from replicator.apply.copies import TargetCopies, moved
from replicator.apply.copy_requests import Requests
from replicator.apply.holds import Holds
from replicator.apply.rewind.rewind import Refusal, Request, Rewind
from replicator.apply.row_counts import RowCounts
from replicator.apply.start_position import Joining
from replicator.apply.table_costs import TableCosts
from replicator.apply.transforms.chain import Chain
from replicator.apply.waits import Waits
from replicator.batches import GROWN_BYTES, BatchReader
from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.extract.log_end import LogEnd
from replicator.orders import Order, OrderBook
from replicator.orders.limits import limit_from
from replicator.orders.on_target import OrdersOnTarget
from replicator.orders.order import utc
from replicator.schema import SchemaHistory
from replicator.stage import Stage, State, Stopped, as_reportable
from thl.errors import ReplicatorError
from thl.events import Event
from thl.log import Log
from thl.position import Position

log = logging.getLogger(__name__)

_IDLE_S: Final = 0.2
_SHOW_LOADING_EVERY_S: Final = 1
# A command that acts on every target, or refuses to choose among several, unless it is given one.
_WITHOUT_TARGET: Final = re.compile(
    r"trepctl (?:online|offline|position|copy|repair|reset -db)(?![\w-])(?![^`.]* -(?:target|from-event|thl)\b)"
)


def with_target(message: str, name: str) -> str:
    """The message, with `-target NAME` in each command that it tells the operator to run."""
    return _WITHOUT_TARGET.sub(lambda command: f"{command[0]} -target {name}", message)


class TargetStage(Stage):
    """The stage of one target. It applies the log as far as its delay, its order and the holds of a check allow."""

    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        thl: Log,
        history: SchemaHistory,
        tip: LogEnd,
        leads: Callable[[], bool],
        *,
        once: bool,
    ) -> None:
        super().__init__(f"Target {target.name}", once=once)
        self.target, self.order_key = target, f"targets.{target.name}"
        self.answered = False  # its checkpoint has been read, even if it has none
        self.reader_left = False  # it wrote to a pipe that is closed
        self.holds, self.waits = Holds(), Waits(self.name, lambda seqno: thl.last_fragment(seqno).fragno + 1)
        self.table_costs = TableCosts()
        self.started_from: Checkpoint | None = None  # what it had when it was last put online
        self.prefetch = PrefetchCounts()
        self.rewinding: Request | None = None  # while set, its thread does that in place of its work
        self.row_counts = RowCounts() if config.api and not once else None  # only /metrics shows it
        self._config, self._thl, self._history, self._tip = config, thl, history, tip
        self._leads = leads
        self._applier: Applier | None = None  # the last that opened
        self.copy_requests = Requests()
        self._copies: TargetCopies | None = None  # while it follows the log
        self._batches: BatchReader | None = None  # likewise
        self._shown_at = 0.0
        self._aborting = False
        self._counted = -1  # the seqno up to which `transactions` goes
        if not target.auto_online:
            self.state = State.ERROR if once else State.OFFLINE
            self.error = ReplicatorError(f"{self.name} was left out: it has auto_online = false.") if once else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The last that is known to be durable, online or not."""
        return self._applier.checkpoint if self._applier else None

    @property
    def conflicts(self) -> int:
        return self._applier.conflicts if self._applier else 0

    @property
    def is_copying(self) -> bool:
        """True also while it has not read its checkpoint, which would tell."""
        copies = self._copies
        return self.running and (not copies or copies.is_busy)

    @property
    def earliest(self) -> Checkpoint | None:
        """The checkpoint from which the log must be kept for it."""
        rewinding = self.rewinding
        return rewinding.to if rewinding else self.checkpoint

    @property
    def delay_s(self) -> float:
        return 0 if self.order.no_delay else self.target.delay

    def reconfigure(self, config: Config) -> None:
        super().reconfigure(config)
        if config.api and not self.row_counts:
            self.row_counts = RowCounts()

    def take_orders_from(self, book: OrderBook) -> None:
        super().take_orders_from(book)
        self._copy = OrdersOnTarget(book, self.order_key, lambda: self.new_applier().order_store())

    def store_order(self) -> str:
        warning = super().store_order()
        try:
            self._copy.write()
        except ReplicatorError as error:
            return warning or f"{self.name} has not stored the order yet, so a standby would not know of it. {error}"
        return warning

    def new_applier(self) -> Applier:
        wanted = self.target.plans(lambda: bool(self._history.folds_case())).wanted
        place = Target(
            self._config.service,
            self.target.name,
            self._config.state_dir(self.target),
            leads=lambda: self._leads() and not self._stopping.is_set(),
            source=lambda: self._tip.source,
            skips=lambda: self.order.skip,
            replicates=wanted.wants,
            reshapes=bool(self.target.rules),
            prefetch=self.prefetch,
            await_synced=lambda: self._batches.await_synced() if self._batches else None,
        )
        return applier_type(self.target.type)(self.target.settings, place)

    def start(self) -> None:
        if not self.running:  # the target may have been restored from a backup meanwhile
            self.answered = self._aborting = False
            self.started_from, self.table_costs = None, TableCosts()
            self.waits.begin_totals()
        super().start()

    def abort(self) -> None:
        self._aborting = True
        self.stop()
        if self._applier and self.running:
            self._applier.interrupt()

    def work(self) -> None:
        try:
            with self._opened() as applier:
                self.started_from = self.started_from or applier.checkpoint
                wait_for = partial(self._wait_for, applier=applier)
                start = Joining(self._config, self.target, self._thl, self._tip, wait_for).checkpoint(applier)
                shares = 2 * len(self._config.targets) - 1  # each further target also has its own packets in memory
                most_bytes = GROWN_BYTES // shares if applier.gains_from_large_batches else 0
                with BatchReader(self._thl, start, most_bytes) as batches, self.waits.watching(applier):
                    self._follow(applier, batches)
        except BrokenPipeError:
            self.reader_left = True

    def _work_until_done(self) -> None:
        if not (request := self.rewinding):
            super()._work_until_done()
            return
        try:
            request.outcome.set_result(self._rewind(request))
        except Exception as error:
            request.was_stopped = self._stopping.is_set()
            failure = request.failure(None if isinstance(error, Stopped) else as_reportable(error), self.checkpoint)
            failure.args = (self._with_commands(str(failure)),)
            request.outcome.set_exception(failure)
            if not isinstance(failure, Refusal) and not request.was_stopped:
                raise ReplicatorError(str(failure), detail=failure.detail) from error
        finally:
            self.rewinding = None

    def _rewind(self, request: Request) -> int:
        """Returns the seqno at which the target was."""

        def pulse() -> None:
            if self._stopping.is_set():
                raise Stopped

        def begin() -> None:
            held = partial(replace, offline=True, limit=None, given_by=request.by, given_at=time.time())
            self.change_order(held)
            self._book.save()  # or a restart would roll the target forward
            request.warnings += filter(None, [self.store_order()])
            request.has_begun = True
            log.warning("%s is rewound from seqno %d to %d by %s", self.name, start, request.to.seqno, request.by)

        with self._opened() as applier, self.waits.watching(applier):
            rewind = Rewind(self._thl, applier, request.to, pulse, self.waits)
            start, chain = rewind.start.seqno, Chain(self.target, applier, self._thl, self._history, ())
            rewind.run(chain, self.order.skipped, begin)
        return start

    def show_error(self, error: ReplicatorError) -> None:
        """Shows again the error at which it had stopped."""
        self.error = error
        self._enter(State.ERROR)

    def _learn_order(self) -> None:
        """A target that stays offline still gives its checkpoint, since the log must keep all that follows it."""
        try:
            self._copy.read()
            if self.order.offline:
                self.read_checkpoint()
        except ReplicatorError as error:
            if not self.order.offline:
                raise
            log.warning("%s: %s", self.name, error)

    def _amend_order(self, change: Callable[[Order], Order]) -> None:
        """Changes the order and stores it at once, for a fact that a restart could not work out again."""
        before = self.order
        self.change_order(change)
        if self.order is not before:
            self._store_or_warn()

    def _store_or_warn(self) -> None:
        if warning := self.store_order():
            log.warning("%s", warning)

    def _with_commands(self, message: str) -> str:
        return with_target(message, self.target.name) if len(self._config.targets) > 1 else message

    # For an operator, while it is offline

    def read_checkpoint(self) -> None:
        with self._opened():
            pass

    def move_checkpoint(self, seqno: int) -> None:
        low, high = self._thl.span()
        if not self._thl.identity() or not low - 1 <= seqno <= high:
            raise ReplicatorError(f"The THL cannot go on after seqno {seqno}. See `thl info` for what it holds.")
        checkpoint = continuity.checkpoint_at(self._thl, seqno)
        with self._opened() as applier:
            was = f"seqno {applier.checkpoint.seqno}" if applier.checkpoint else "none"
            applier.move(moved(applier.checkpoint, checkpoint))
        log.warning("The checkpoint of target %s was moved from %s to seqno %d", self.target.name, was, seqno)

    def reset_checkpoint(self) -> None:
        with self._opened() as applier:
            was = f"at seqno {applier.checkpoint.seqno}" if applier.checkpoint else "none"
            applier.reset()
        log.warning("The checkpoint of target %s (%s) was deleted", self.target.name, was)

    @contextmanager
    def _opened(self) -> Iterator[Applier]:
        with closing(self.new_applier()) as applier:
            applier.open()
            self._applier, self.answered = applier, True
            yield applier

    def _wait_for(self, condition: Callable[[], object], applier: Applier) -> None:
        while True:
            version, closed = self._tip.version, self._tip.closed
            if condition():
                return
            if closed or self._stopping.is_set():
                raise Stopped
            applier.flush()
            self._tip.wait(version, _IDLE_S)

    def _follow(self, applier: Applier, batches: BatchReader) -> None:
        """Applies the log until told to stop.

        1. Store the starting checkpoint, so that a new target has one before it has any data.
        2. Read a batch, transform it and apply it. A stop waits for the end of a transaction; an abort does not.
        3. When the log has no more, flush and wait. The log's version is read before the log is, so that an append
           in between ends the wait at once.
        """
        target, start = self.target, batches.reached
        self.change_order(lambda order: order.with_prepared(each.seqno for each in start.position.prepared))
        settle = partial(self._wait_for, lambda: self._tip.caught_up or self._tip.closed, applier)
        chain = Chain(target, applier, self._thl, self._history, self.order.all_skips, settle)
        if applier.needs_column_names:  # a stream may be waiting for the names that a reload brings
            self._wait_for(lambda: not self._history.reload_requested, applier)
        logs, send = (self._thl, self._tip, self._history), partial(self._send, applier)
        copies = TargetCopies(self._config, target, applier, chain, logs, start, self.copy_requests, send, self._pulse)
        with self.waits.calling():
            applier.apply(Batch(copies.start, [], copies.start))
            applier.flush()
        self._store_or_warn()  # a new target can keep its order only now that it has a checkpoint
        log.info("%s goes on from seqno %d", self.name, start.seqno + 1)
        self._counted, between_transactions = start.seqno, True
        self.snapshot_progress = copy_progress.loading(self._thl, target.name, start)
        self._copies, self._batches = copies, batches
        try:
            while not (self._aborting or (between_transactions and self._stopping.is_set())):
                version, closed, current_at = self._tip.version, self._tip.closed, self._tip.current_at
                read_to = self._tip.read_to
                if between_transactions:
                    self._stop_if_at_limit(applier, batches.reached, batches.reached.time)
                if batch := self._read(applier, batches):
                    self._deliver(applier, chain, batch)
                    between_transactions = not batch.events or batch.events[-1].last_frag
                    if applier.awaits_sync and len(batch.events) == 1 and batch.after.seqno >= self._tip.seqno:
                        self._flush(applier)  # a lone transaction need not wait for another look at the files
                    if not self.error or (applier.checkpoint and applier.checkpoint.seqno > start.seqno):
                        self._working()
                    continue
                self._stop_if_at_limit(applier, batches.reached, current_at)
                self._flush(applier)
                loaded = copies.idle(read_to)
                self._working()
                if loaded:
                    continue
                if closed and copies.is_busy:
                    raise ReplicatorError("Extraction ended before its copy did. Run it again to go on.")
                if closed:
                    return
                self._tip.wait(version, _IDLE_S)
            if between_transactions:
                self._flush(applier)
        except ReplicatorError as error:
            raise copies.after_failure(chain.explained(error)) from error.__cause__
        finally:
            self._copies = self._batches = None
            copies.close()
            self._count_committed(applier)
            if self.row_counts:
                self.row_counts.ended_at(self._counted)

    def _pulse(self) -> None:
        """A piece may be dropped halfway."""
        self._show_copies()
        if self._stopping.is_set():
            raise Stopped

    def _working(self) -> None:
        self._show_copies()
        super()._working()

    def _show_copies(self) -> None:
        copies = self._copies
        if not copies or copies.in_snapshot:
            return
        if not (copies.is_busy and self.snapshot_progress and time.monotonic() - self._shown_at < _IDLE_S):
            self.snapshot_progress, self._shown_at = copies.progress(), time.monotonic()

    def _stop_if_at_limit(self, applier: Applier, reached: Checkpoint, complete_at: float) -> None:
        if (limit := self.limit) and limit.is_met(reached.seqno, reached.position, complete_at):
            self._flush(applier)
            raise self._at_limit()

    def _read(self, applier: Applier, batches: BatchReader) -> Batch | None:
        try:
            with self._timing("extract"):
                fresh = self._tip.fresh
                return batches.read(fresh if applier.awaits_sync else [each for each in fresh if not each.is_pending])
        except ReplicatorError:
            applier.flush()
            raise

    def _deliver(self, applier: Applier, chain: Chain, batch: Batch) -> None:
        """Holds back what the delay does not allow yet, and ends the stage where a limit lies in the batch."""
        while True:
            due, allowed = self._admit(batch.events)
            count = due if allowed is None else min(due, allowed)
            if count:
                self.waits.release()
            if count == len(batch.events):
                self._apply(applier, chain, batch)
                if allowed is None:
                    return
            elif count:
                now, batch = batch.split(count)
                self._apply(applier, chain, now)
            self._flush(applier)
            if count == allowed:
                raise self._at_limit()
            self._working()
            self._note_held(held := batch.events[0])
            assert self._copies
            if self._copies.idle(Position(held.file, held.start, server=batch.before.position.server)):
                continue
            if self._stopping.wait(_IDLE_S):
                raise Stopped

    def _note_held(self, event: Event) -> None:
        due = (event if event.last_frag else self._thl.last_fragment(event.seqno)).time + self.delay_s
        if self.delay_s and due > time.time():
            self.waits.hold(event.seqno, Cause("delay", f"its `delay`, which ends at {utc(due)}"))
        elif self.holds:
            self.waits.hold(event.seqno, Cause("check", "`trepctl check` to see the target as it is"))

    def _admit(self, events: Sequence[Event]) -> tuple[int, int | None]:
        """How many events the delay and the holds allow now, and how many lie before the limit, if it is among them."""
        limit = self.limit
        if not (self.delay_s or limit or self.holds) or not events or events[0].fragno:
            return len(events), None
        if not events[0].last_frag:  # only the last fragment has the commit's time and place
            ending = self._thl.last_fragment(events[0].seqno)
            return self._count_due([ending]), 0 if limit and limit.excludes(ending) else None
        allowed = limit.cut(events) if limit else None
        if limit and allowed and limit.ends_with(events[allowed - 1]):  # a restart may begin past that heartbeat
            found = limit_from("seqno", events[allowed - 1].seqno)
            self._amend_order(lambda order: replace(order, limit=found) if order.limit is limit else order)
        return self._count_due(events), allowed

    def _count_due(self, events: Sequence[Event]) -> int:
        cutoff = time.time() - self.delay_s if self.delay_s else float("inf")
        early = (index for index, event in enumerate(events) if event.time > cutoff or self.holds.excludes(event))
        return next(early, len(events))

    def _apply(self, applier: Applier, chain: Chain, batch: Batch) -> None:
        if self.order.skip and (prepared := [each.seqno for each in batch.after.position.prepared]):
            self._amend_order(lambda order: order.with_prepared([*order.skipped_xa, *prepared]))
        assert self._copies
        for portion in self._copies.portions(batch):
            self._apply_transformed(applier, chain.of(applier.without_echoes(portion, self._thl.last_fragment)))

    def _apply_transformed(self, applier: Applier, parts: Iterator[Batch]) -> None:
        assert self._copies
        while not self._aborting:
            try:
                with self._timing("filter"):
                    part = next(parts, None)
            except ReplicatorError:
                applier.flush()
                raise
            if not part:
                return
            if part.events:
                self.current = part.events[-1].seqno, part.events[-1].fragno
            if self.row_counts:
                self.row_counts.sent(part.events)
            self._send(applier, self._copies.stamped(part))
        raise Stopped

    def _send(self, applier: Applier, batch: Batch) -> None:
        self.table_costs.sent(batch.events)
        with self._timing("apply"), self.waits.calling(batch.events):
            applier.apply(batch)
        self._count_committed(applier)

    def _flush(self, applier: Applier) -> None:
        with self._timing("apply"), self.waits.calling():
            applier.flush()
        self._count_committed(applier)

    def _count_committed(self, applier: Applier) -> None:
        if (checkpoint := applier.checkpoint) and checkpoint.seqno > self._counted:
            if self.row_counts:
                self.row_counts.committed(checkpoint.seqno)
            self.table_costs.committed(checkpoint.seqno, self.spent_s["apply"] - self.waits.blocked_s())
            self.transactions += checkpoint.seqno - self._counted
            self._counted = checkpoint.seqno
        if checkpoint and (before := self.snapshot_progress) and before.doing.startswith("loading"):
            is_due = time.monotonic() - self._shown_at > _SHOW_LOADING_EVERY_S  # it reads large events again
            if is_due or not checkpoint.position.in_snapshot:
                self.snapshot_progress = copy_progress.loading(self._thl, self.target.name, checkpoint, before)
                self._shown_at = time.monotonic()
