"""Which changes in the log never took effect: a savepoint, a ROLLBACK or an XA ROLLBACK undid them."""

from collections.abc import Container
from functools import cached_property
from typing import TYPE_CHECKING

from thl.events import Event, Rows, Statement
from thl.log import Log

if TYPE_CHECKING:
    from replicator.apply.transforms.savepoints import Savepoints


class Rollbacks:
    """It must see every fragment of a transaction, in order. It reads ahead for the end of an XA transaction."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._ending: Event | None = None
        self._read_to = -1  # how far it has looked ahead
        self._undecided: dict[str, int] = {}  # the seqnos of prepares, by xid
        self._rolled_back: set[int] = set()

    def among(self, event: Event) -> Container[int]:
        """Indexes of the fragment's changes."""
        if not event.fragno or not self._ending:
            self._ending = event if event.last_frag else self._log.last_fragment(event.seqno)
        metadata = self._ending.metadata or {}
        if metadata.get("xa") == "prepare" and self._is_rolled_back(event.seqno, metadata["xid"]):
            return range(len(event.changes))
        # A statement stays, since no ROLLBACK undoes what it did to a non-transactional table.
        rows = (index for index, change in enumerate(event.changes) if isinstance(change, Rows))
        undone = set(rows) if "rollback" in metadata else set()
        if "undone" not in metadata:
            return undone
        kept = set(map(id, self._savepoints(event, self._ending).changes))
        return undone | {
            index
            for index, change in enumerate(event.changes)
            if id(change) not in kept and not (isinstance(change, Statement) and change.is_savepoint)
        }

    @cached_property
    def _savepoints(self) -> "Savepoints":
        from replicator.apply.transforms.savepoints import Savepoints

        return Savepoints()

    def _is_rolled_back(self, seqno: int, xid: str) -> bool:
        if seqno > self._read_to:
            self._read_to, self._undecided = seqno, {xid: seqno}
        if self._undecided.get(xid) == seqno:
            with self._log.cursor(self._read_to + 1) as cursor:
                while self._undecided.get(xid) == seqno and (frame := cursor.read()):
                    for event in frame.events:
                        self._note(event)
        return seqno in self._rolled_back

    def _note(self, event: Event) -> None:
        if not event.last_frag:
            return
        self._read_to = event.seqno
        if event.metadata and "xa" in event.metadata:
            prepared = self._undecided.pop(event.metadata["xid"], None)
            if event.metadata["xa"] == "prepare":
                self._undecided[event.metadata["xid"]] = event.seqno
            elif event.metadata["xa"] == "rollback" and prepared is not None:
                self._rolled_back.add(prepared)
