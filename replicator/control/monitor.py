"""The service as it stands now, read without waiting for any stage or server."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Final, NamedTuple

from appliers.interface import Checkpoint
from replicator.apply.stage import TargetStage
from replicator.config import Config
from replicator.service.stages import Stages
from replicator.stage import Stage, State
from thl.errors import ReplicatorError
from thl.events import Event

_QUIET_S: Final = 2  # an idle source speaks every second, so a shorter silence is not lag
_WORST_FIRST: Final = (State.ERROR, State.START, State.STOPPING, State.OFFLINE, State.CONNECTING, State.PROVISIONING)


class StageStatus(NamedTuple):
    """The state, position and lag of one stage. Extraction's `last` is the log's last transaction."""

    stage: Stage
    target: str  # "" for extraction
    state: State
    seqno: int
    last: Checkpoint | Event | None
    lag_s: float | None  # None until the target has been reached


def most_failed(stages: Iterable[Stage]) -> Stage | None:
    """The stage whose error explains their state: one that has stopped comes before one that is trying again."""
    return min(
        (stage for stage in stages if stage.error), key=lambda stage: stage.state is not State.ERROR, default=None
    )


class Monitor:
    """What status, the metrics and the commands know of the stages."""

    def __init__(self, stages: Stages, is_standby: Callable[[], bool], awaits_start: Callable[[Stage], bool]) -> None:
        self.stages, self.is_standby, self.awaits_start = stages, is_standby, awaits_start
        self.started_at = time.time()
        self._header = lru_cache(64)(self._read_header)

    @property
    def config(self) -> Config:
        return self.stages.config

    def target_stages(self, target: str | None) -> list[TargetStage]:
        """That target's, or all."""
        targets = self.stages.targets
        if target is None:
            return list(targets.values())
        if target not in targets:
            known = f"Its targets are: {', '.join(targets)}." if targets else "It has no targets."
            raise ReplicatorError(f"Service {self.config.service} has no target {target!r}. {known}")
        return [targets[target]]

    def chosen(self, target: str | None) -> list[Stage]:
        """That target's, or extraction and all targets."""
        return self.stages.all if target is None else [*self.target_stages(target)]

    def state(self, stages: Iterable[Stage]) -> State:
        """ONLINE only if all of them are."""
        if self.is_standby():
            return State.STANDBY
        states = set(map(self._shown, stages))
        return next((state for state in _WORST_FIRST if state in states), State.ONLINE)

    def applied(self, target: str | None) -> int:
        """What all those targets have committed. Without targets, what the log has."""
        seqnos = (found.seqno if (found := stage.checkpoint) else -1 for stage in self.target_stages(target))
        return min(seqnos, default=self.stages.log_end.seqno)

    def stored(self) -> tuple[int, int]:
        """The log's lowest and highest seqno, or -1 for what is not there or cannot be read."""
        with suppress(ReplicatorError):
            low, high = self.stages.log.span()
            return (low if low <= high else -1), high
        return -1, self.stages.log_end.seqno

    def extraction(self) -> StageStatus:
        extraction, log_end = self.stages.extraction, self.stages.log_end
        if extraction.running:
            seqno, last = log_end.seqno, log_end.last
        else:  # `thl purge` may have cut the log
            _, seqno = self.stored()
            last = self.event(seqno)
        return StageStatus(extraction, "", self.state([extraction]), seqno, last, self.extraction_lag_s())

    def targets(self, target: str | None) -> list[StageStatus]:
        return [self._status_of(stage) for stage in self.target_stages(target)]

    def extraction_lag_s(self) -> float:
        """For how long the source may have been committing what the log lacks."""
        log_end = self.stages.log_end
        lag_s = time.time() - (log_end.current_at or (log_end.last.time if log_end.last else self.started_at))
        return 0.0 if lag_s < _QUIET_S and self.stages.extraction.state is State.ONLINE else max(0.0, lag_s)

    def event(self, seqno: int) -> Event | None:
        """A stored transaction without its changes, if it can be read."""
        with suppress(ReplicatorError):
            return self._header(self.stages.log.identity(), seqno)
        return None

    def _shown(self, stage: Stage) -> State:
        """A target has no log to read until a snapshot is whole."""
        state = stage.shown_state
        waits = state is State.CONNECTING and not stage.error and self.stages.extraction.snapshot_progress
        return State.PROVISIONING if waits else state

    def _status_of(self, stage: TargetStage) -> StageStatus:
        last = stage.checkpoint
        seqno = last.seqno if last else -1
        return StageStatus(stage, stage.target.name, self.state([stage]), seqno, last, self._lag_s(last))

    def _lag_s(self, last: Checkpoint | None) -> float | None:
        """The age of the oldest transaction that a target lacks."""
        if not last:
            return None
        if last.seqno >= self.stages.log_end.seqno:
            return self.extraction_lag_s()
        since = waiting.time if (waiting := self.event(last.seqno + 1)) else last.time
        return max(0.0, time.time() - since) if since else None

    def _read_header(self, _identity: object, seqno: int) -> Event:
        low, high = self.stages.log.span()
        if not low <= seqno <= high:
            raise ReplicatorError(f"Seqno {seqno} is not stored.")  # which the cache does not remember
        return self.stages.log.last_fragment(seqno)._replace(changes=())
