"""A transaction that cannot be encoded stops a stream exactly before it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from appliers.interface import Batch, Checkpoint
from thl.errors import ReplicatorError
from thl.events import Event

Item = TypeVar("Item")


def encoded(batch: Batch, encode: Callable[[Event], Iterable[Item]]) -> Iterator[tuple[list[Item], Checkpoint]]:
    """Yields what `encode` makes of the batch, with the checkpoint to store beside it.

    If an event fails, it yields what came before, and then raises with that event's seqno.
    """
    items: list[Item] = []
    for count, event in enumerate(batch.events):
        whole = len(items)
        try:
            items += encode(event)
        except ReplicatorError as error:
            error.seqno = event.seqno
            if count:
                yield items[:whole], batch.before.after(batch.events[:count])
            raise
    yield items, batch.after
