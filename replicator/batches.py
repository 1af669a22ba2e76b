"""The log from a checkpoint on, in batches."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Final, Self

from appliers.interface import Batch, Checkpoint
from thl.events import Event, Statement
from thl.log import Frame, FreshFrame, Log

BATCH_BYTES: Final = 4 << 20
GROWN_BYTES: Final = 24 << 20  # that the batches of a lone target may grow to
_BATCH_S: Final = 20  # for which a grown batch may keep its target busy
_OVERHEAD: Final = 100  # of an event or a change in memory
_HEADER_BYTES: Final = 400  # that an event's other fields take


class BatchReader:
    """Reads the log in batches. A batch is what the log holds now, up to a size: it never waits for more.

    A fragment of a large transaction is a batch of its own, and so is a frame that only moves the position.

    With `most_bytes`, the size grows up to that with the rate at which the caller comes back for more. A larger batch
    has more changes to merge, and more rows on each page that it reads. Under a backlog, a large transaction that
    fits in it is joined into one event.
    """

    def __init__(self, log: Log, start: Checkpoint, most_bytes: int = BATCH_BYTES) -> None:
        self._limit, self._most = BATCH_BYTES, most_bytes
        self._last_size, self._last_read_at, self._last_cpu_s = 0, 0.0, 0.0
        self._cursor = log.cursor(start.seqno + 1)
        self.reached = start._replace(position=self._cursor.position)
        self._log = log
        self._held: deque[Frame] = deque()  # read, and not handed out yet

    def await_synced(self) -> None:
        self._cursor.await_synced()

    def read(self, fresh: Sequence[FreshFrame] = ()) -> Batch | None:
        """Frames are taken from `fresh` where it has them. For a pending one, see `await_synced`."""
        before, size = self.reached, 0
        events: list[Event] = []
        position = None
        self._resize()
        while size < self._limit and (frame := self._next_frame(fresh)):
            if _is_alone(frame):
                self._held.appendleft(frame)
                if not self._join_held(size) and events:
                    break
                frame = self._held.popleft()
            events += frame.events
            position = frame.after
            size += _size_of_frame(frame)
            if _is_alone(frame) or (fresh and frame is fresh[-1].frame):  # the files are unlikely to have more
                break
            if size >= BATCH_BYTES and events[-1].is_copy:  # it has nothing to merge, and is in key order
                break
        self._last_size, self._last_read_at, self._last_cpu_s = size, time.monotonic(), time.process_time()
        if position is None:
            return None
        self.reached = (
            before.at(events[-1], position) if events and events[-1].last_frag else before._replace(position=position)
        )
        return Batch(before, events, self.reached)

    def _next_frame(self, fresh: Sequence[FreshFrame]) -> Frame | None:
        return self._held.popleft() if self._held else self._cursor.take(fresh) or self._cursor.read()

    def _join_held(self, size: int) -> bool:
        """Makes one frame of the large transaction that is next, if it holds only rows and fits beside `size` bytes."""
        first = self._held[0].events[0] if self._held[0].events else None
        if not first or first.fragno or self._limit <= BATCH_BYTES:
            return False
        last, room = self._log.last_fragment(first.seqno), self._limit - size
        has_company = size > 0 or (self._log.span()[1] > first.seqno)
        if last.metadata or last.thread_id != -1 or not has_company or not 0 < last.end - last.start <= room:
            return False
        room -= sum(map(_size_of_frame, self._held))  # the batch before may have read some, and had no room
        while not self._held[-1].events[0].last_frag:
            if room < 0 or not (frame := self._cursor.read()):  # the binlog had it compressed
                return False
            self._held.append(frame)
            room -= _size_of_frame(frame)
        frames, self._held = self._held, deque()
        changes = tuple(change for frame in frames for change in frame.events[0].changes)
        whole = last._replace(fragno=0, changes=changes, queries=())
        self._held.append(Frame(frames[0].before, [whole], frames[-1].after))
        return True

    def _resize(self) -> None:
        """By the target's time. Our own CPU time is left out, as the first batch has much, but never more than half."""
        if self._last_size >= BATCH_BYTES // 8:  # the time of a smaller batch is mostly that of its commit
            took_s, ours_s = time.monotonic() - self._last_read_at, time.process_time() - self._last_cpu_s
            rate = self._last_size / max(took_s - ours_s, took_s / 2, 0.001)
            self._limit = max(BATCH_BYTES, min(self._most, int(rate * _BATCH_S)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cursor.close()


def _is_alone(frame: Frame) -> bool:
    return not frame.events or frame.events[0].fragno > 0 or not frame.events[0].last_frag


def _size_of_frame(frame: Frame) -> int:
    return sum(map(size_of, frame.events)) + _HEADER_BYTES * len(frame.events)


def size_of(event: Event) -> int:
    """Roughly the bytes that it takes in memory."""
    size = _OVERHEAD
    for change in event.changes:
        size += _OVERHEAD + len(change.sql if isinstance(change, Statement) else change.data)
    return size
