"""The stage that keeps one target up with the log."""

import logging
import time
from collections.abc import Callable, Container
from contextlib import closing
from typing import Final

from appliers.interface import Applier, Batch, Checkpoint, Target
from appliers.registry import applier_type
from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.extractor.intake import PROVISIONAL_FILE
from replicator.extractor.tip import Tip
from replicator.filters import Filter
from replicator.schema import SchemaHistory
from replicator.service import continuity
from replicator.service.feed import Feed
from replicator.service.view import View
from replicator.stage import Stage, Stopped
from thl.errors import ReplicatorError, RetryableError
from thl.log import Log

log = logging.getLogger(__name__)

_IDLE_S: Final = 0.2


class Runner(Stage):
    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        thl: Log,
        history: SchemaHistory,
        tip: Tip,
        leads: Callable[[], bool],
        *,
        once: bool,
    ) -> None:
        super().__init__(f"Target {target.name}", once=once)
        self.target = target
        self.answered = False  # its checkpoint has been read, even if it has none
        self.reader_left = False  # it wrote to a pipe that is closed
        self.skip: Container[int] = ()
        self._config, self._thl, self._history, self._tip = config, thl, history, tip
        self._leads = leads
        self._applier: Applier | None = None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The last that is known to be durable, online or not."""
        return self._applier.checkpoint if self._applier else None

    def new_applier(self) -> Applier:
        name, state_dir = self.target.name, self._config.thl.dir / "targets" / self.target.name
        place = Target(self._config.service, name, state_dir, lambda: self._leads() and not self._stopping.is_set())
        return applier_type(self.target.type)(self.target.settings, place)

    def work(self) -> None:
        with closing(self.new_applier()) as applier:
            try:
                applier.open()
                self._applier, self.answered = applier, True
                with Feed(self._thl, self._start(applier)) as feed:
                    self._follow(applier, feed)
            except BrokenPipeError:
                self.reader_left = True

    def _start(self, applier: Applier) -> Checkpoint:
        """Where in the log the target goes on from."""
        stored, provisional = applier.checkpoint, self._thl.directory / PROVISIONAL_FILE
        self._wait_for(self._thl.identity, applier)
        if stored and provisional.exists():
            self._wait_for(
                lambda: (self._thl.identity() or ("",))[0] == stored.log_id or not provisional.exists(), applier
            )
            self._wait_for(self._thl.identity, applier)
        if stored:
            continuity.check_log_id(self._thl, stored)
        provisional.unlink(missing_ok=True)
        if not stored:
            return self._first_start(applier)
        self._wait_for(lambda: self._tip.caught_up or self._thl.span()[1] >= stored.seqno, applier)
        if (high := self._thl.span()[1]) < stored.seqno:
            raise RetryableError(
                f"Its checkpoint is at seqno {stored.seqno}, and the source has given only {high}. "
                "Check that the source is the right one, and has not been restored from a backup."
            )
        return continuity.verified(self._thl, stored)

    def _first_start(self, applier: Applier) -> Checkpoint:
        """A stream may join at any point, but a database that lacks the start of the log would not be a replica."""
        low, _ = self._thl.span()
        relayed_whole = self._config.source.type == "thl" and self._thl.files()[0].name.endswith(".0000000001")
        if low and applier.replays_rollbacks and not relayed_whole:
            raise ReplicatorError(
                f"It has no checkpoint, and the THL no longer starts at seqno 0 but at {low}. Load it from a copy of "
                "another target, checkpoint included, or say which seqno it has with `trepctl position -set SEQNO`."
            )
        return continuity.checkpoint_at(self._thl, low - 1)

    def _wait_for(self, condition: Callable[[], object], applier: Applier) -> None:
        while True:
            version, closed = self._tip.version, self._tip.closed
            if condition():
                return
            if closed or self._stopping.is_set():
                raise Stopped
            applier.flush()
            self._tip.wait(version, _IDLE_S)

    def _follow(self, applier: Applier, feed: Feed) -> None:
        target, start = self.target, feed.reached
        wanted = Filter(target.do, target.ignore)
        view = View(target.name, self._thl, self._history, wanted, self.skip, replays=applier.replays_rollbacks)
        applier.apply(Batch(start, [], start))
        applier.flush()
        log.info("%s goes on from seqno %d", self.name, start.seqno + 1)
        whole = True
        while not (whole and self._stopping.is_set()):
            version, closed = self._tip.version, self._tip.closed
            if batch := self._read(applier, feed):
                self._deliver(applier, view, batch)
                whole = not batch.events or batch.events[-1].last_frag
                if not self.error or (applier.checkpoint and applier.checkpoint.seqno > start.seqno):
                    self._working()
                continue
            applier.flush()
            self._working()
            if closed:
                return
            self._tip.wait(version, _IDLE_S)
        applier.flush()

    def _read(self, applier: Applier, feed: Feed) -> Batch | None:
        try:
            return feed.read()
        except ReplicatorError:
            applier.flush()
            raise

    def _deliver(self, applier: Applier, view: View, batch: Batch) -> None:
        while (due := self._count_due(batch)) < len(batch.events):
            if due:
                now, batch = batch.split(due)
                self._apply(applier, view, now)
            applier.flush()
            self._working()
            if self._stopping.wait(_IDLE_S):
                raise Stopped
        self._apply(applier, view, batch)

    def _count_due(self, batch: Batch) -> int:
        """How many of its events are as old as the target's `delay`."""
        events = batch.events
        if not self.target.delay or not events or events[0].fragno:
            return len(events)
        cutoff = time.time() - self.target.delay
        if not events[0].last_frag:  # only the last fragment has the commit's time
            return int(self._thl.last_fragment(events[0].seqno).time <= cutoff)
        return next((index for index, event in enumerate(events) if event.time > cutoff), len(events))

    def _apply(self, applier: Applier, view: View, batch: Batch) -> None:
        parts = view.of(batch)
        while True:
            try:
                part = next(parts, None)
            except ReplicatorError:
                applier.flush()
                raise
            if not part:
                return
            applier.apply(part)
