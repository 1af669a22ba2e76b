"""A stage is a thread that keeps working through passing failures, and stops at others and says why."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from enum import StrEnum

from thl.errors import ReplicatorError, RetryableError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0
_REPEAT_WARNING_S = 60
_PATIENCE_S = 10


class State(StrEnum):
    OFFLINE = "OFFLINE:NORMAL"
    CONNECTING = "GOING-ONLINE:SYNCHRONIZING"
    ONLINE = "ONLINE"
    ERROR = "OFFLINE:ERROR"


class Stopped(Exception):
    """Unwinds a stage that was asked to stop."""


class Stage(ABC):
    """With `once`, it ends when it has caught up, and soon gives up on a failure that would otherwise be retried."""

    def __init__(self, name: str, *, once: bool) -> None:
        self.name = name
        self.state, self.state_since = State.OFFLINE, time.time()
        self.error: ReplicatorError | None = None  # why it stopped, or why it is trying again
        self._once = once
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._failing_since: float | None = None
        self._warned_at = 0.0

    @abstractmethod
    def work(self) -> None:
        """Connect, then work until done or asked to stop. Called afresh after a RetryableError."""

    @property
    def running(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def seconds_online(self) -> float:
        return time.time() - self.state_since if self.state is State.ONLINE else 0.0

    def start(self) -> None:
        if not self.running:
            self._stopping.clear()
            self.error = self._failing_since = None
            self._enter(State.CONNECTING)
            self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Ask it to end at a transaction boundary."""
        self._stopping.set()

    def join(self, timeout_s: float | None = None) -> None:
        if self._thread:
            self._thread.join(timeout_s)

    def _enter(self, state: State) -> None:
        if state is not self.state:
            self.state, self.state_since = state, time.time()

    def _working(self) -> None:
        """Note real progress, which a mere connection is not: the same failure may be waiting."""
        if self._failing_since is not None:
            log.info("%s has recovered", self.name)
        self.error = self._failing_since = None
        self._enter(State.ONLINE)

    def _run(self) -> None:
        try:
            self._work_until_done()
            self.error = None
            self._enter(State.OFFLINE)
        except ReplicatorError as error:
            self._fail(error)
        except Exception as error:
            # An exception's text may hold row values; its type and place do not.
            frame = error.__traceback__
            while frame and frame.tb_next:
                frame = frame.tb_next
            place = f"{frame.tb_frame.f_globals['__name__']}:{frame.tb_lineno}" if frame else "an unknown place"
            message = f"Internal error: {type(error).__name__} at {place}. Nothing is lost; please report it."
            self._fail(ReplicatorError(message, detail=str(error)))

    def _fail(self, error: ReplicatorError) -> None:
        at = f" at seqno {error.seqno}" if error.seqno is not None and f"seqno {error.seqno}" not in str(error) else ""
        error.args = (f"{self.name} stopped{at}: {error}",)
        self.error = error
        self._enter(State.ERROR)
        if not self._once:  # otherwise the caller reports it
            log.error("%s", error)

    def _work_until_done(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while not self._stopping.is_set():
            try:
                self.work()
                return
            except Stopped:
                return
            except RetryableError as error:
                pause_s = _FIRST_PAUSE_S if self._failing_since is None else min(2 * pause_s, _LONGEST_PAUSE_S)
                self._note_passing(error)
            self._stopping.wait(pause_s)

    def _note_passing(self, error: RetryableError) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since, self._warned_at = now, -_REPEAT_WARNING_S
        if self._once and now - self._failing_since > _PATIENCE_S:
            raise error
        if str(error) != str(self.error) or now - self._warned_at > _REPEAT_WARNING_S:
            log.warning("%s: %s Trying again.", self.name, error)
            self._warned_at = now
        self.error = error
        self._enter(State.CONNECTING)
