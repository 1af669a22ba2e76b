"""Frames that the writer hands to the readers of its own process, which then need not read them back from the file."""

import threading
from itertools import chain
from operator import attrgetter
from typing import Final

from thl.errors import RetryableError
from thl.events import FRAGMENT_BYTES, Event, Rows
from thl.log.payload import Frame, as_stored

MAX_FRESH_BYTES: Final = 2 * FRAGMENT_BYTES  # of one frame's rows and queries, since it stays in memory for a while

_changes, _metadata, _queries, _table, _data = map(attrgetter, ("changes", "metadata", "queries", "table", "data"))


class FreshFrame:
    """A frame that is being written, or just was. Nothing that lasts may be done with it until `await_synced` returns.

    `place` is the copy's id, the file's salt and the offset there. Only a reader at that very place may take it.
    """

    def __init__(self, frame: Frame, place: tuple[str, bytes, int]) -> None:
        self.frame, self.place = frame, place
        self.end: int | None = None  # its end offset, once it is durable
        self.is_pending = True
        self._settled = threading.Lock()  # held while it is pending
        self._settled.acquire()

    def settle(self, end: int | None) -> None:
        """The writer's call. None says that the frame could not be stored."""
        self.end, self.is_pending = end, False
        self._settled.release()

    def await_synced(self) -> int:
        """Returns its end offset."""
        with self._settled:
            if self.end is None:
                seqno = self.frame.events[0].seqno
                raise RetryableError(f"Seqno {seqno} could not be stored in the THL, so it is not applied yet.")
            return self.end


def may_hand_over(events: list[Event]) -> bool:
    """Whether these whole transactions hold only rows, and are the very same as a reader would get from the file."""
    changes = list(chain.from_iterable(map(_changes, events)))
    if any(map(_metadata, events)) or set(map(type, changes)) != {Rows}:
        return False
    query_bytes = sum([len(text) for _, text in chain.from_iterable(map(_queries, events))])
    if sum(map(len, map(_data, changes))) + query_bytes > MAX_FRESH_BYTES:
        return False
    return all(as_stored(table) is table for table in set(map(_table, changes)))
