"""Transactions that share one commit on the target: those that are whole, and hold only rows that can be undone.

The server works on one batch while the next is planned. A batch that fails is rolled back, sent again plainly, and
halved until the transaction at fault stands alone.
"""

from collections.abc import Sequence
from functools import partial
from typing import Final

from appliers.interface import Batch
from appliers.mysql.failures import FAILURES, blaming, raise_if_passing
from appliers.mysql.planner import Freedom
from appliers.mysql.writer import BEGIN, ROLLBACK, Writer
from thl.events import Event, Rows

_NOT_SHARED: Final = frozenset(["undone", "rollback", "restart"])


def count_shareable(writer: Writer, events: Sequence[Event], start: int) -> int:
    routes = writer.planner.routes
    for index in range(start, len(events)):
        event = events[index]
        if event.fragno or not event.last_frag or (event.metadata and _NOT_SHARED & event.metadata.keys()):
            return index - start
        for change in event.changes:
            route = routes.get(change.table) if type(change) is Rows else None
            if (route is None or route.freedom is Freedom.ALONE) and not writer.can_undo(change):
                return index - start
    return len(events) - start


def apply_shared(writer: Writer, batch: Batch) -> None:
    steps = writer.fast_steps(writer.rows(batch.events))
    writer.settle()
    if steps is None:
        _apply_plainly(writer, batch)
    else:
        writer.send(
            [BEGIN, *steps, writer.checkpoint_step(batch.after)],
            then=partial(writer.commit, batch.after),
            otherwise=partial(_apply_plainly, writer, batch),
        )


def _apply_plainly(writer: Writer, batch: Batch) -> None:
    """Commits everything before the first transaction that fails, and raises for that one."""
    rows = writer.rows(batch.events)
    try:
        writer.run([ROLLBACK, BEGIN, *writer.planner.plain_steps(rows), writer.checkpoint_step(batch.after)])
        writer.commit(batch.after)
        return
    except FAILURES as error:
        raise_if_passing(error)
        failure = error
    if len(batch.events) > 1:
        for half in batch.split(len(batch.events) // 2):
            _apply_plainly(writer, half)
        return
    writer.run([ROLLBACK, BEGIN])
    if not batch.events:
        raise failure
    with blaming(batch.events[0]):
        raise writer.diagnose(rows, failure)
