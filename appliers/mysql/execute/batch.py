"""Transactions that share one commit on the target: those that are whole, and hold only rows that can be undone.

They have the same origins, since the checkpoint that comes first in the commit is their origin mark.

1. Rearrange and encode the batch, while the server still works on the one before. This does no I/O.
   A large batch holds back its last packet until then, so that a new table can be looked at without ending it.
2. Commit the one before, once every answer to it was right. Only a commit waits for the THL's fsync.
3. Begin, lock the tables and check that they are as planned. If one is not, the caller plans again.
4. Send the checkpoint and the fast steps. COMMIT is not among them, since a wrong row count stops no server.
5. If they fail, roll back and send each change as the source made it. Nothing is left of the first try, because a
   rollback undoes every change of a shared batch.
6. If that fails too, halve the batch and go to 5 with each half. So all that precedes the transaction at fault
   commits, and the error names that transaction.

A failure that may pass, such as a deadlock, is raised at once, and the stage starts again from the checkpoint.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Final

from appliers.interface import Batch
from appliers.mysql.execute.failures import blaming
from appliers.mysql.execute.writer import BEGIN, ROLLBACK, Writer
from appliers.mysql.origin_mark import origins_of
from thl.errors import RetryableError
from thl.events import Event, Rows
from thl.mysql.client.errors import FAILURES, raise_if_passing, unless_it_fails
from thl.tables import Table

_NOT_SHARED: Final = frozenset(["undone", "rollback", "restart"])


def gather_shareable(writer: Writer, events: Sequence[Event], start: int) -> int:
    """How many events from `start` on can share a commit. Their tables are compared with the target's on the way."""
    origins = None
    undoable: set[Table] = set()
    for index in range(start, len(events)):
        event = events[index]
        if event.fragno or not event.last_frag or (event.metadata and _NOT_SHARED & event.metadata.keys()):
            return index - start
        if event.metadata and event.is_copy and index > start:  # a loader may take it
            return index - start
        if event.changes:
            its_origins = origins_of(event) if event.metadata else ()
            if origins is not None and its_origins != origins:
                return index - start
            origins = its_origins
        for change in event.changes:
            if type(change) is Rows and change.table in undoable:
                continue
            if isinstance(change, Rows):
                writer.compare_table(change.table)
                undoable.add(change.table)
            if not writer.can_undo(change):
                return index - start
    return len(events) - start


def apply_shared(writer: Writer, batch: Batch) -> bool:
    """False, with nothing applied, if someone has altered one of its tables on the target."""
    rows = writer.rows(batch.events)
    steps = writer.fast_steps(rows)
    writer.finish_in_flight()
    locked = None
    with unless_it_fails():
        checks = writer.conflicts.checks(rows)
        locked = writer.lock(rows, [BEGIN])
    if locked is False:
        writer.run([ROLLBACK])
        return False
    if steps is None or locked is None:
        apply_plainly(writer, batch)
    else:
        writer.send(
            chain([writer.checkpoint_step(batch)], checks, steps),
            then=partial(writer.commit, batch.after),
            otherwise=partial(apply_plainly, writer, batch),
        )
    return True


def apply_plainly(writer: Writer, batch: Batch) -> None:
    """Commits everything before the first transaction that fails, and raises for that one."""
    rows = writer.rows(batch.events)
    try:
        if not writer.lock(rows, [ROLLBACK, BEGIN]):  # the next batch is planned already, so start afresh
            raise RetryableError("A table was altered on the target while its rows were being applied.")
        writer.conflicts.apply(rows, batch.events, [writer.checkpoint_step(batch)])
        writer.commit(batch.after)
        return
    except FAILURES as error:
        raise_if_passing(error)
        failure = error
    if len(batch.events) > 1:
        for half in batch.split(len(batch.events) // 2):
            apply_plainly(writer, half)
        return
    writer.run([ROLLBACK, BEGIN])
    if not batch.events:
        raise failure
    with blaming(batch.events[0]):
        raise writer.diagnose(rows, failure)
