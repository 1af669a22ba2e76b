"""One service as a process runs it: from taking its directory to its last commit."""

import fcntl
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Final, NamedTuple

from replicator.config import Api, Config, load
from replicator.config.changes import Changes
from replicator.extract.stage import open_writer
from replicator.orders import OrderBook
from replicator.service.election import Election
from replicator.service.leadership import Leadership
from replicator.service.order_retries import storing_again
from replicator.service.stages import Stages
from replicator.stage import Stage, State
from thl.errors import ReplicatorError
from thl.log.disk import explained, open_private

log = logging.getLogger(__name__)

_TICK_S: Final = 0.1
_READY_WITHIN_S: Final = 30
_STOP_WITHIN_S: Final = 20
_LEAD_WITHIN_S: Final = 10  # how long a single run waits for the lock of a leader that may be dead
_STUCK_AFTER_S: Final = 300  # longer than any one query to the source may take


class RunProgress(NamedTuple):
    """The seqnos that a single run has reached."""

    extracted: int
    applied: dict[str, int]
    done: bool  # extraction has all that it came for
    snapshot: str = ""  # how far one has got


class Service:
    """The main thread of `replicator run`. It leads or stands by, and keeps its companions running meanwhile.

    `control` answers operators, and runs as long as the process. The other companions start anew at each reload.
    """

    def __init__(
        self, config: Config, control: "Companion", companions: Sequence["Companion"], on_ready: Callable[[], None]
    ) -> None:
        self.config, self._control, self._companions, self._on_ready = config, control, companions, on_ready
        self.move_api: Callable[[Api | None], bool] = lambda _: False  # `control` sets it
        self._running_companions = ExitStack()
        self._has_started = threading.Event()
        self.stages: Stages | None = None
        self._stopping = False  # a plain flag, because a signal handler sets it
        self._ticked_at = time.monotonic()
        self._election = Election(config)
        self._leadership: Leadership | None = None

    @property
    def standby(self) -> bool:
        return bool(self._leadership and self._leadership.standby)

    def run(self) -> None:
        """Until `stop`. A stage that fails stays offline, and the others go on."""
        with self._running(once=False) as stages:
            deadline = time.monotonic() + _READY_WITHIN_S
            extraction = stages.extraction
            self._await_role()
            while self._tick(0.01) and extraction.state is State.CONNECTING and time.monotonic() < deadline:
                if extraction.error:
                    break
            self._on_ready()
            while self._tick(_TICK_S):
                pass

    def run_once(self) -> list[ReplicatorError]:
        """Until every target has what the source has now. Returns why any does not."""
        with self._running(once=True) as stages:
            self._await_role()
            self._on_ready()
            deadline = time.monotonic() + _LEAD_WITHIN_S
            while self.standby and time.monotonic() < deadline and self._tick(0.01):
                pass
            while not self.standby and any(stage.running for stage in stages.all) and self._tick(0.01):
                if not stages.extraction.running and not stages.log_end.closed:
                    stages.log_end.closed = True
                    stages.log_end.announce()
            unfinished = self._stopping and (not stages.log_end.caught_up or any(s.running for s in stages.all))
            if self.standby:
                raise ReplicatorError(
                    f"Another process is running service {self.config.service}: it has the leader's lock on "
                    f"{self._election.address}. Stop it first, or wait for it with `trepctl wait` on its host."
                )
        errors = [stage.error for stage in stages.all if stage.error and stage.state is State.ERROR]
        if unfinished:
            errors.append(ReplicatorError("Stopped before catching up. Run it again to go on."))
        return errors

    def reload(self, *, dry_run: bool = False) -> Changes:
        """Takes the config file as it is now. Call it from any thread but the main one.

        1. Check the whole file, and move the API, whose port may be taken. A failure so far has changed nothing.
        2. Stop the stages that it changes, at a transaction boundary. The others never notice.
        3. The main thread starts each again when it has ended. It goes on from its checkpoint, as after any stop.
        """
        self._has_started.wait()
        assert self.stages
        assert self._leadership
        with self.stages.steering:
            if self._stopping or self.stages.once:
                raise ReplicatorError("This process is about to end. The next one reads the config as it starts.")
            try:
                config = load(self.config.path)
                config.verify()
                changes = Changes.between(self.config, config)
                if not dry_run:
                    changes = changes._replace(api=self.move_api(config.api))
            except ReplicatorError as error:
                raise ReplicatorError(f"{error} The service runs on with its old config.") from None
            if changes.of_targets and not self.stages.log.identity():  # where a log begins depends on the targets
                changes = changes._replace(extraction=True)
            if not dry_run:
                log.info("Reloaded %s. %s", config.path, " ".join(changes.sentences()) or "Nothing is changed.")
            if not dry_run and changes.sentences():
                self._running_companions.close()
                self.config = config
                self._election.reconfigure(config)
                self._leadership.reconfigure(config, restarts_extraction=changes.extraction)
                self._start_companions(once=False)
            return changes

    def awaits_start(self, stage: Stage) -> bool:
        return bool(self._leadership and self._leadership.awaits_start(stage))

    def stop(self) -> None:
        self._stopping = True

    def alive(self) -> bool:
        now, extraction = time.monotonic(), self.stages.extraction if self.stages else None
        stuck = extraction is not None and extraction.running and now - extraction.pulsed_at > _STUCK_AFTER_S
        return not stuck and now - self._ticked_at < _STOP_WITHIN_S + 5

    def progress(self) -> RunProgress:
        if not (stages := self.stages):
            return RunProgress(-1, {}, False)
        applied = {name: found.seqno if found else -1 for name, found in stages.checkpoints().items()}
        return RunProgress(stages.log_end.seqno, applied, stages.log_end.caught_up, stages.snapshot_progress())

    def _await_role(self) -> None:
        assert self._leadership
        while self._tick(0.002) and not (self._leadership.leading or self.standby):
            pass

    def _tick(self, pause_s: float) -> bool:
        """Waits a moment, and says whether to go on."""
        time.sleep(pause_s)
        self._ticked_at = time.monotonic()
        assert self.stages
        assert self._leadership
        self._leadership.follow()
        return not self._stopping and not any(stage.reader_left for stage in self.stages.targets.values())

    @contextmanager
    def _running(self, *, once: bool) -> Iterator[Stages]:
        thl = self.config.thl
        keys = thl.keyring()
        with self._owning_directory():
            open_writer(self.config, keys).close()  # a wrong key or a damaged log fails the start itself
            orders = OrderBook(thl.dir)
            self._election.start()
            self.stages = Stages(self.config, keys, self._election.leads, once=once)
            for stage in self.stages.all:
                stage.take_orders_from(orders)
            self._leadership = Leadership(self._election, self.stages, orders)
            _tune_interpreter()
            try:
                with self._control(self, once), self._running_companions:
                    self._start_companions(once=once)
                    self._has_started.set()
                    yield self.stages
            finally:
                for stage in self.stages.stop(_STOP_WITHIN_S):
                    log.warning("%s is still waiting for its server. It will go on from its checkpoint.", stage.name)
                self._election.stop()

    def _start_companions(self, *, once: bool) -> None:
        assert self.stages
        leadership = self._leadership
        assert leadership
        self._running_companions.enter_context(storing_again(self.stages.all, lambda: leadership.leading))
        for companion in self._companions:
            self._running_companions.enter_context(companion(self, once))

    @contextmanager
    def _owning_directory(self) -> Iterator[None]:
        """Keeps a second service off the directory. The log writer's lock cannot, since it is free while offline."""
        directory = self.config.thl.dir
        with explained("open", directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = open_private(directory / "service.lck", 0)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ReplicatorError(
                    f"Another writer is running on {directory}, and holds its lock (disklog.lck). "
                    "Stop that service first, or use another THL directory."
                ) from None
            yield
        finally:
            os.close(descriptor)


# What runs beside the stages, such as the control servers. It is told whether this is a single run.
Companion = Callable[[Service, bool], AbstractContextManager[None]]


def _tune_interpreter() -> None:
    sys.setswitchinterval(0.001)  # a target that has its server's answer must not wait long for the extractor
    gc.freeze()
    gc.set_threshold(200_000, 5, 5)  # batches are many tuples without cycles
    gc.enable()
