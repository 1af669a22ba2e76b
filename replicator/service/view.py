"""What one target is to see of the log. Every seqno reaches it, if need be with no changes."""

import logging
from collections.abc import Container, Iterator
from typing import Final

from appliers.interface import Batch
from replicator.filters import Filter
from replicator.schema import SchemaHistory
from thl.errors import ReplicatorError
from thl.events import Change, Event, Rows, Statement
from thl.log import Log
from thl.position import Prepared
from thl.tables import Table

log = logging.getLogger(__name__)

_MAX_CACHED_TABLES: Final = 10_000
_DECISIONS: Final = ("commit", "rollback")


class View:
    """An XA transaction's changes are held back at its prepare, and arrive with its commit."""

    def __init__(
        self, name: str, thl: Log, history: SchemaHistory, wanted: Filter, skip: Container[int], *, replays: bool
    ) -> None:
        self._name, self._thl, self._history, self._skip = name, thl, history, skip
        self._filter = wanted or None
        self._replays = replays
        self._ending: Event | None = None  # the last fragment of the transaction in hand
        self._ordinal = 0  # how many changes its earlier fragments had
        self._described: dict[Table, Table] = {}

    def of(self, batch: Batch) -> Iterator[Batch]:
        """What comes before a transaction that must stop the target is yielded first."""
        plain = self._replays and not self._filter and not self._skip
        if plain and all(event.last_frag and not event.fragno and not event.metadata for event in batch.events):
            yield batch
            return
        before = batch.before
        events: list[Event] = []
        for event in batch.events:
            try:
                if event.metadata and event.metadata.get("xa") in _DECISIONS and event.seqno not in self._skip:
                    if events:
                        yield Batch(before, events, before := before.after(events))
                        events = []
                    for fragment in self._decided(event, before.position.prepared):
                        yield Batch(before, [fragment], before := before.after([fragment]))
                elif shaped := self._shape(event):
                    events.append(shaped)
            except ReplicatorError:
                if events:
                    yield Batch(before, events, before.after(events))
                raise
        if events or before != batch.after:
            yield Batch(before, events, batch.after)

    def _shape(self, event: Event) -> Event | None:
        if not event.fragno:
            self._ending, self._ordinal = event if event.last_frag else self._thl.last_fragment(event.seqno), 0
        assert self._ending
        metadata = self._ending.metadata
        skipped = event.seqno in self._skip
        if not skipped and not (metadata and metadata.get("xa") == "prepare"):
            return self._sift(event)
        if not event.last_frag:
            return None
        if skipped:
            log.warning("Target %s skips seqno %d (%s), as it was told to", self._name, event.seqno, event.event_id)
        return event._replace(fragno=0, changes=())

    def _decided(self, decision: Event, prepared: tuple[Prepared, ...]) -> Iterator[Event]:
        assert decision.metadata
        commits = decision.metadata["xa"] == "commit"
        seqno = next((entry.seqno for entry in prepared if entry.xid == decision.metadata["xid"]), -1)
        ending = self._thl.last_fragment(seqno) if seqno >= self._thl.span()[0] else None
        if commits and not ending:
            raise ReplicatorError(
                "It commits an XA transaction that was prepared before the THL's first seqno, so its changes are "
                f"not here. Make them on the target by hand, then run `trepctl online -skip-seqno {decision.seqno}`.",
                seqno=decision.seqno,
            )
        # What a statement did to a non-transactional table outlives a rollback.
        if not ending or not (commits or (self._replays and ending.thread_id != -1)):
            yield decision
            return
        self._ending, self._ordinal = ending, 0
        metadata = {**decision.metadata} if commits else {**decision.metadata, "rollback": True}
        if undone := (ending.metadata or {}).get("undone"):
            metadata["undone"] = undone
        opening = {"restart": True} if "restart" in metadata else None
        for part in self._thl.events(seqno, seqno):
            yield self._sift(
                decision._replace(
                    fragno=part.fragno,
                    last_frag=part.last_frag,
                    thread_id=part.thread_id,
                    changes=part.changes,
                    metadata=metadata if part.last_frag else opening,
                )
            )

    def _sift(self, event: Event) -> Event:
        if not self._replays:
            event = self._as_committed(event)
        return self._filter.apply(event) if self._filter else event

    def _as_committed(self, event: Event) -> Event:
        """Without savepoints and what they undid, and with the names that the history has learned since."""
        changes, first, described = event.changes, self._ordinal, self._described
        self._ordinal += len(changes)
        assert self._ending
        undone = (self._ending.metadata or {}).get("undone", ())
        if not undone and all(type(c) is Rows and described.get(c.table) is c.table for c in changes):
            return event
        kept = [
            self._named(change, event.seqno)
            for ordinal, change in enumerate(changes, first)
            if not (isinstance(change, Statement) and change.is_savepoint)
            and not any(start <= ordinal < end for start, end in undone)
        ]
        return event._replace(changes=tuple(kept))

    def _named(self, change: Change, seqno: int) -> Change:
        if not isinstance(change, Rows):
            return change
        if len(self._described) > _MAX_CACHED_TABLES:
            self._described.clear()
        table = self._history.describe_at(change.table, seqno)
        if table is change.table:
            self._described[table] = table
        return change._replace(table=table)
