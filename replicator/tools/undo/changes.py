"""The changes that took effect on the source, in the order of their commits, each marked as chosen or not."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from replicator.apply.transforms.savepoints import Savepoints
from replicator.apply.transforms.xa import Xa
from thl.errors import ReplicatorError
from thl.events import Change, Event, Rows, Statement
from thl.log import Log
from thl.mysql.bookkeeping import is_bookkeeping, without_bookkeeping


class Choice(NamedTuple):
    """What the user chose to undo."""

    seqnos: Sequence[int]  # ascending
    narrowed: Callable[[Change, int], Change | None]  # the chosen part of a change in one of those transactions

    def has(self, seqno: int) -> bool:
        if isinstance(self.seqnos, range):
            return seqno in self.seqnos
        place = bisect_left(self.seqnos, seqno)
        return place < len(self.seqnos) and self.seqnos[place] == seqno


def committed_changes(log: Log, choice: Choice, end: int) -> Iterator[tuple[Event, Change, bool]]:
    """From the first chosen seqno to `end`. The services' own tables are left out."""
    for event, chosen in _committed_fragments(log, choice, end):
        for logged in event.changes:
            change: Change | None
            if type(logged) is Rows:
                change = None if is_bookkeeping(logged.table.schema, logged.table.name) else logged
            else:
                change = without_bookkeeping(logged, None)
            if change:
                part = choice.narrowed(change, event.seqno) if chosen else None
                yield event, part or change, part is not None


def _committed_fragments(log: Log, choice: Choice, end: int) -> Iterator[tuple[Event, bool]]:
    """An XA transaction comes at its commit, and is chosen if its prepare or its commit is."""
    start, oldest = choice.seqnos[0], log.span()[0]
    with log.cursor(start) as cursor:
        earlier = cursor.position.prepared
    prepared = {each.xid: each.seqno for each in earlier}
    xa, savepoints = Xa(log, earlier, (), replays=True), Savepoints()
    for event in log.events(start, end):
        chosen = choice.has(event.seqno)
        if not event.fragno:
            ending = event if event.last_frag else log.last_fragment(event.seqno)
        if not (metadata := ending.metadata):
            yield event, chosen
            continue
        if chosen and ("snapshot" in metadata or "copying" in metadata):
            obstacle = "is part of the log's first copy, where changes to uncopied rows are left out"
            raise refusal(event.seqno, obstacle, "Choose later seqnos with -low")
        if metadata.get("xa") == "prepare":
            prepared[metadata["xid"]] = event.seqno
        elif "xa" in metadata:
            prepared_at = prepared.pop(metadata["xid"], -1)
            if prepared_at < oldest:
                if chosen and metadata["xa"] == "commit":
                    raise refusal(event.seqno, "commits an XA transaction that was prepared before the log begins")
                continue
            chosen = chosen or choice.has(prepared_at)
        for fragment, last in xa(event, ending):
            yield _without_rolled_back_rows(fragment, last, savepoints), chosen
    for seqno in filter(choice.has, prepared.values()):
        raise refusal(seqno, "prepares an XA transaction that is not decided yet", "Use XA ROLLBACK on the source")


def _without_rolled_back_rows(event: Event, ending: Event, savepoints: Savepoints) -> Event:
    """A statement stays even so, since no rollback undoes what it did to a non-transactional table."""
    kept = () if "rollback" in (ending.metadata or ()) else savepoints(event, ending).changes
    if len(kept) == len(event.changes):
        return event
    ids = set(map(id, kept))
    return event._replace(changes=tuple(c for c in event.changes if id(c) in ids or isinstance(c, Statement)))


def refusal(seqno: int, obstacle: str, advice: str = "Narrow the choice with -table, -low or -high") -> ReplicatorError:
    return ReplicatorError(f"Cannot undo: seqno {seqno} {obstacle.rstrip('.')}. {advice}.", seqno=seqno)
