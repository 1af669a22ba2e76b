"""Keeps a change from going back to a server that it has been on. It takes events and gives events, with no I/O.

A source may itself be some service's target. That service marks what it writes (see `origin_mark`). Here each marked
transaction loses its bookkeeping and gets these keys in its metadata:

  origins  the servers that its changes had been on before the source
  echo     the target is among them, so its changes are dropped. True if it had any, False for a bare checkpoint
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from appliers.mysql.conflicts.probes import probes_in
from appliers.mysql.origin_mark import Mark, read_mark
from appliers.mysql.topology import Topology
from thl.events import Event, Metadata, Rows, Statement
from thl.mysql.bookkeeping import SCHEMA_PREFIX, without_bookkeeping
from thl.mysql.sql import summarize
from thl.position import Position


class Announcement(NamedTuple):
    """A mark with a thread, which no later mark of that service has replaced."""

    schema: str
    server_id: int  # after a failover, the same thread id is someone else's
    mark: Mark

    def covers(self, first: Event, ending: Event) -> bool:
        thread = (ending.metadata or {}).get("thread", ending.thread_id)
        if first.server_id != self.server_id:
            return False
        if thread == self.mark.thread:
            return True
        borrowed = self.mark.borrowed
        change = next((change for change in first.changes if isinstance(change, (Rows, Statement))), None)
        if not borrowed or not change or (thread, change.timestamp) != (borrowed.thread, borrowed.timestamp):
            return False
        # A session of the server itself may have that id too.
        return isinstance(change, Rows) or all(str(n).lower() in borrowed.objects for n in summarize(change).objects)


class Echoes:
    """The filter that drops a target's own changes. It must see every event after the checkpoint, in order.

    A restart may fall between an announcement and its DDL, so the open announcements are stored with the checkpoint.
    """

    def __init__(self, topology: Topology, stored: Sequence[list[Any]] = ()) -> None:
        self._topology = topology
        self.probes: deque[tuple[int, bytes]] = deque()  # for this service, with their seqnos; the applier takes them
        announced = tuple(Announcement(schema, server_id, Mark.load(mark)) for schema, server_id, mark in stored)
        self._history = [(-1, announced)]  # the open announcements after each seqno that changed them
        self._writer: tuple[str, Mark] | None = None  # of the transaction in hand, if a service wrote it

    def announced_at(self, seqno: int) -> tuple[Announcement, ...]:
        return next((found for since, found in reversed(self._history) if since <= seqno), ())

    def committed(self, seqno: int) -> None:
        """No earlier seqno will be asked about."""
        passed = sum(since <= seqno for since, _ in self._history)
        del self._history[: max(0, passed - 1)]

    def drop(self, events: Sequence[Event], source: Position, last_fragment: Callable[[int], Event]) -> Sequence[Event]:
        self._topology.refuse_own_transactions(events, source)
        if events and not events[0].fragno:
            self._writer = None
        tables = {change.table if type(change) is Rows else None for event in events for change in event.changes}
        only_user_rows = all(table and not table.schema.startswith(SCHEMA_PREFIX) for table in tables)
        if only_user_rows and not self._writer and not self._history[-1][1]:
            return events
        return [self._sifted(event, source, last_fragment) for event in events]

    def _sifted(self, event: Event, source: Position, last_fragment: Callable[[int], Event]) -> Event:
        if event.metadata and "restart" in event.metadata and not event.fragno:  # thread ids begin again
            self._announce(event.seqno, ())
        is_copy = "snapshot" in (event.metadata or ())  # a checkpoint row that a copy has read marks nothing
        marks = [] if is_copy else [found for found in map(read_mark, event.changes) if found]
        if is_copy:
            self._writer = None
        elif not event.fragno:
            self._writer = marks[0] if marks else self._announcer(event, last_fragment)
        for schema, mark in marks:
            self._topology.refuse_loop(event, mark, source)
            others = tuple(each for each in self._history[-1][1] if each.schema != schema)
            self._announce(
                event.seqno, (*others, Announcement(schema, event.server_id, mark)) if mark.thread else others
            )
        self._topology.note_retirements(event)
        writer_schema = self._writer[0] if self._writer else None
        changes = tuple(filter(None, (without_bookkeeping(change, writer_schema) for change in event.changes)))
        if not self._writer:
            return event._replace(changes=changes)
        origins = tuple(self._writer[1].origins)
        metadata: Metadata = {**(event.metadata or {}), "origins": origins}
        if self._topology.is_echo(origins, self._writer[0]):
            if self._topology.is_target(origins[-1]):
                self.probes += ((event.seqno, each) for each in probes_in(event, self._writer[0]))
            return event._replace(changes=(), metadata={**metadata, "echo": bool(changes or event.fragno)})
        return event._replace(changes=changes, metadata=metadata)

    def _announcer(self, event: Event, last_fragment: Callable[[int], Event]) -> tuple[str, Mark] | None:
        if not (announced := self._history[-1][1]):
            return None
        ending = event if event.last_frag else last_fragment(event.seqno)
        return next(((each.schema, each.mark) for each in announced if each.covers(event, ending)), None)

    def _announce(self, seqno: int, announced: tuple[Announcement, ...]) -> None:
        if announced != self._history[-1][1]:
            self._history.append((seqno, announced))


def is_echo(event: Event) -> bool:
    return event.metadata is not None and "echo" in event.metadata


def asks_nothing(event: Event) -> bool:
    """An echo that tells of a source's restart still ends that source's temporary tables."""
    return is_echo(event) and "restart" not in (event.metadata or ())
