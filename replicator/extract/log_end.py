"""The growing end of the log, as the stages of one process see it."""

import threading
from typing import Final

from appliers.interface import SourceFacts
from thl.events import Event
from thl.log import FreshFrame
from thl.position import Position

_FRESH_FRAMES: Final = 4  # a target that is further behind reads the files


class LogEnd:
    """The log's last seqno, and a signal of each change, which spares readers from polling the files."""

    def __init__(self) -> None:
        self.seqno = -1
        self.last: Event | None = None  # that seqno's final fragment, without its changes
        self.fresh: tuple[FreshFrame, ...] = ()  # the last frames that the writer has offered
        self.version = 0  # grows with every change
        self.current_at = 0.0  # the log holds all that the source had committed by this time
        self.caught_up = False  # it has reached where the source stood when we connected
        self.taken_over = False  # this process began the log as it took over from another leader
        self.read_to = Position("", 0)  # the log has every transaction before this place in the binlog
        self.closed = False  # nothing more will come
        self.source = SourceFacts()
        self._changed = threading.Condition()

    def forget(self) -> None:
        """The log was deleted."""
        self.seqno, self.last, self.current_at, self.caught_up = -1, None, 0.0, False
        self.announce()

    def offer(self, fresh: FreshFrame) -> None:
        self.fresh = (*self.fresh, fresh)[-_FRESH_FRAMES:]
        self.announce()

    def announce(self) -> None:
        with self._changed:
            self.version += 1
            self._changed.notify_all()

    def wait(self, seen_version: int, timeout_s: float) -> None:
        with self._changed:
            if self.version == seen_version:
                self._changed.wait(timeout_s)
