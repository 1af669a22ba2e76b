"""Takes a target back to its state after an earlier seqno.

1. Read the log from there to the target's checkpoint, through the target's own transforms, so that what is undone is
   what it was sent. Spool the rows. Any obstacle ends the rewind here, before the target has changed.
2. Apply the opposite of each row, newest first, as ordinary batches. A commit holds whole transactions, and with them
   the checkpoint of the seqno before the oldest. So after a crash the target is in a state that the source had, and
   says which: it can go on back, or forward again.
"""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Final

from appliers.interface import Applier, Batch, Checkpoint
from replicator import continuity
from replicator.apply.rewind import obstacles
from replicator.apply.rewind.check import TargetCheck
from replicator.apply.rewind.spool import Spool
from replicator.apply.transforms.chain import Chain
from replicator.apply.waits import Waits
from replicator.batches import BatchReader
from replicator.copy.state import NOTHING, CopyState
from thl.errors import ReplicatorError
from thl.events import FRAGMENT_BYTES, Event, Rows, Statement
from thl.log import Log
from thl.mysql.binlog.notes import Notes
from thl.mysql.client.errors import explained
from thl.mysql.client.login import connect
from thl.mysql.rows.inverse import inverted

_BATCH_BYTES: Final = FRAGMENT_BYTES
_OVERHEAD: Final = 100  # of a row event in memory


class Refusal(ReplicatorError):
    """A rewind that did not begin, so the target is as it was."""


@dataclass
class Request:
    """An operator's order to rewind, and what came of it."""

    to: Checkpoint
    by: str
    has_begun: bool = False
    was_stopped: bool = False  # by an operator, a reload or the end of the service
    warnings: list[str] = field(default_factory=list)
    outcome: Future[int] = field(default_factory=Future)  # the seqno at which the target was

    def failure(self, cause: ReplicatorError | None, reached: Checkpoint | None) -> ReplicatorError:
        """The error to report. Without a cause, the rewind was told to stop."""
        text, detail = (str(cause), cause.detail) if cause else ("It was told to stop.", "")
        if not self.has_begun or not reached:
            return cause if isinstance(cause, Refusal) else Refusal(f"Nothing was rewound. {text}", detail=detail)
        return ReplicatorError(
            f"The rewind to seqno {self.to.seqno} ended early, at seqno {reached.seqno}. {text} "
            "Run it again to go on back, or `trepctl online` to go forward.",
            detail=detail,
        )


def destination(thl: Log, seqno: int) -> Checkpoint:
    """The checkpoint to go back to. The log must hold all that rolling forward from there needs."""
    low, high = thl.span()
    if not thl.identity() or not low - 1 <= seqno <= high:
        holds = f"holds {low} to {high}" if low <= high else "is empty"
        raise Refusal(f"Cannot rewind to seqno {seqno}: the THL {holds}.")
    checkpoint = continuity.checkpoint_at(thl, seqno)
    if checkpoint.position.in_snapshot:
        raise Refusal(f"Cannot rewind to seqno {seqno}: it is part of a copy of existing data.")
    if any(prepared.seqno < low for prepared in checkpoint.position.prepared):
        raise Refusal(f"Cannot rewind to seqno {seqno}: an XA transaction was open then, and the THL lacks its start.")
    return checkpoint


class Rewind:
    """One rewind of an open applier. `pulse` is called often, and may raise to stop it."""

    def __init__(self, thl: Log, applier: Applier, to: Checkpoint, pulse: Callable[[], None], waits: Waits) -> None:
        self._thl, self._applier, self._to, self._pulse, self._waits = thl, applier, to, pulse, waits
        self._rolled_back: set[int] = set()  # places in the spool
        self._notes: Notes | None = None  # the savepoints of the transaction in hand
        self._first = 0  # and its place in the spool
        if not applier.checkpoint:
            raise Refusal("Cannot rewind: the target has applied nothing yet.")
        continuity.check_log_id(thl, applier.checkpoint)
        if applier.checkpoint.seqno > thl.span()[1]:
            raise Refusal(f"Cannot rewind: the THL has not reached the target's seqno {applier.checkpoint.seqno} yet.")
        self.start = continuity.verified(thl, applier.checkpoint)
        copies = CopyState.loads(applier.checkpoint.copies)
        if copies.tables or NOTHING in copies.covered:
            raise Refusal("Cannot rewind: a copy or repair of the target is unfinished. Let it end first.")
        self.start, self._to = (each._replace(copies=applier.checkpoint.copies) for each in (self.start, to))
        if self.start.seqno < to.seqno:
            raise Refusal(
                f"Cannot rewind to seqno {to.seqno}: the target is only at {self.start.seqno}. "
                f"To go forward, run `trepctl online -until-seqno {to.seqno}`."
            )

    def run(self, chain: Chain, skipped: Container[int], begin: Callable[[], None]) -> None:
        """`begin` is called between the two steps."""
        applier, replica = self._applier, self._applier.replica(self._applier.settings)
        assert replica
        with closing(Spool(self._thl.directory)) as spool:
            with explained(f"reading the catalogue of {replica.login.address}"), connect(replica.login) as connection:
                self._read(chain, TargetCheck(connection), skipped, spool)
            begin()
            for batch in self._batches(spool):
                self._pulse()
                with self._waits.calling():
                    applier.apply(batch)
            with self._waits.calling():
                applier.flush()

    def _read(self, chain: Chain, check: TargetCheck, skipped: Container[int], spool: Spool) -> None:
        """It reads to the end, so that a refusal can name the newest obstacle, which is as far as a rewind can go."""
        refusal = None
        for event in self._sent(chain):
            if obstacle := _obstacle(event, check, skipped):
                refusal = event.seqno, obstacle
            elif not refusal:
                self._spool_rows(event, check, spool)
        if refusal:
            seqno, obstacle = refusal
            further = f"It can go back as far as seqno {seqno}." if seqno < self.start.seqno else "Use a backup."
            raise Refusal(f"Cannot rewind to seqno {self._to.seqno}: seqno {seqno} {obstacle}. {further}", seqno=seqno)

    def _spool_rows(self, event: Event, check: TargetCheck, spool: Spool) -> None:
        """Follows the savepoints itself, since the log's list of rolled-back changes counts filtered ones too."""
        if not event.fragno:
            self._notes, self._first = None, spool.count
        for change in event.changes:
            if isinstance(change, Statement):
                self._notes = self._notes or Notes()
                self._notes.complete(change, spool.count - self._first)
            elif isinstance(change, Rows) and (rows := check.prepared(change)):
                spool.add(event.seqno, rows)
        if event.last_frag and event.metadata and "rollback" in event.metadata:
            self._rolled_back.update(range(self._first, spool.count))
        elif event.last_frag and self._notes:
            for start, end in self._notes.undone:
                self._rolled_back.update(range(self._first + start, self._first + end))

    def _sent(self, chain: Chain) -> Iterator[Event]:
        """The fragments that the target was sent after the destination."""
        with BatchReader(self._thl, self._to) as batches:
            while batches.reached.seqno < self.start.seqno and (batch := batches.read()):
                self._pulse()
                if batch.after.seqno > self.start.seqno:
                    batch, _ = batch.split(self.start.seqno - batch.before.seqno)
                for part in chain.of(self._applier.without_echoes(batch, self._thl.last_fragment)):
                    yield from part.events

    def _batches(self, spool: Spool) -> Iterator[Batch]:
        """Each holds one event that we make up: the opposites of many transactions, or a fragment of a large one's."""
        if self.start.seqno == self._to.seqno:
            return
        before, oldest, fragno, size = self.start, self.start.seqno, 0, 0
        model = self._thl.last_fragment(oldest)._replace(metadata=None, queries=(), thread_id=-1)
        changes: list[Rows] = []

        def batch(after: Checkpoint) -> Batch:
            is_last = after is not before
            return Batch(
                before,
                [model._replace(seqno=before.seqno, fragno=fragno, last_frag=is_last, changes=tuple(changes))],
                after,
            )

        for place, seqno, rows in spool.newest_first():
            if place in self._rolled_back:
                continue
            if seqno != oldest and (fragno or size >= _BATCH_BYTES):
                after = continuity.checkpoint_at(self._thl, oldest - 1)._replace(copies=before.copies)
                yield batch(after)
                before, fragno, changes, size = after, 0, [], 0
            elif size >= 2 * _BATCH_BYTES:
                yield batch(before)
                fragno, changes, size = fragno + 1, [], 0
            changes.append(inverted(rows))
            oldest, size = seqno, size + len(rows.data) + _OVERHEAD
        yield batch(self._to)


def _obstacle(event: Event, check: TargetCheck, skipped: Container[int]) -> str | None:
    if event.seqno in skipped:
        return "was skipped on this target"
    if event.metadata and event.metadata.get("echo"):
        return "was written on the target itself, which is a source too"
    for change in event.changes:
        if found := obstacles.of_change(change) or (check.obstacle(change) if isinstance(change, Rows) else None):
            return found
    return None
