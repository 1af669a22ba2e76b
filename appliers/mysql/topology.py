"""A service's place among others: which server a name means, and the layouts in which a change would arrive twice."""

from collections.abc import Callable, Sequence
from typing import Final

from appliers.interface import Batch, Target
from appliers.mysql.origin_mark import Mark, origins_of
from thl.errors import ReplicatorError
from thl.events import Event, Rows, Statement
from thl.mysql.bookkeeping import SCHEMA_PREFIX
from thl.mysql.peers import Link, Path, Peer, is_same_server
from thl.mysql.sql import summarize
from thl.position import Position

_MOST_HOPS: Final = 32
_MOST_SCHEMAS: Final = 20  # of one path; the list is written with every commit
_MOST_NAMES: Final = 8
_MOST_SKIPS: Final = 20
_UUID_CHARACTERS: Final = 36
_ANY: Final = "*"


class Topology:
    """Keeps `link` up to date. Whoever writes the checkpoint stores it."""

    def __init__(self, target: Target, name: str, link: Link) -> None:
        self.name, self.identity, self._target = name, name.partition("/")[0], target
        is_ours = link.target == target.name and all(each.partition("/")[0] == self.identity for each in link.names)
        self.link = link if is_ours else Link(target=target.name, skipped=link.skipped)  # it came with a backup
        self._learn_name(name)
        self._has_looked = False  # at the other services' paths

    # Names and loops

    def source_name(self, position: Position) -> str:
        return self._target.source().names.get(position.server, position.server)

    def is_target(self, name: str) -> bool:
        """A server_id alone means the target only where changes are known to come back. A chain passes them on."""
        answers = [is_same_server(name, own) for own in self.link.names]
        if any(answers):
            self._learn_name(name)
            return True
        return None in answers and bool(self.link.loop)

    def _learn_name(self, name: str) -> None:
        if name not in self.link.names:
            self.link.names = [*self.link.names, name][-_MOST_NAMES:]

    def is_echo(self, origins: Sequence[str], writer_schema: str = "") -> bool:
        """Whether changes that have been on these servers come from the target. If so, it is in a loop."""
        if not any(map(self.is_target, origins)):
            return False
        self.link.loop = "direct" if self.is_target(origins[-1]) else self.link.loop or "ring"
        if writer_schema:
            self.link.ways_back, self.link.loop_ends_at = sorted({*self.link.ways_back, writer_schema}), None
        return True

    def look_at_source(self) -> None:
        """A service that started after the one in the other direction has seen no echo yet.

        What the source said may be older than the end of a loop. It counts again once it has shown that end.
        """
        fed_by = self._target.source().fed_by
        if self.link.loop_ends_at is None:
            for origins in fed_by:
                self.is_echo(origins)
        elif not self.link.loop and not any(self.is_target(name) for origins in fed_by for name in origins):
            self.link.loop_ends_at = None

    def note_retirements(self, event: Event) -> None:
        """A service is retired when its schema is dropped. The loop ends with the last that led back.

        Before the first echo their names are unknown, and any service counts. The next echo closes the loop again.
        """
        for change in event.changes if self.link.loop else ():
            if isinstance(change, Statement) and (summary := summarize(change))[:2] == ("DROP", "DATABASE"):
                dropped = "".join(name.schema for name in summary.objects).lower()
                self.link.ways_back = [each for each in self.link.ways_back if each.lower() != dropped]
                if dropped.startswith(SCHEMA_PREFIX) and not self.link.ways_back:
                    self.link.loop_ends_at = event.seqno

    def note_skips(self, events: Sequence[Event]) -> None:
        if skips := self._target.skips():
            skipped = {event.seqno for event in events if event.changes and event.seqno in skips}
            self.link.skipped = sorted(skipped.union(self.link.skipped))[-_MOST_SKIPS:]

    # A native replica in a loop. It knows no origin marks, so it would apply the changes that it has passed on.

    def native_origins(self, batch: Batch) -> list[str]:
        """The servers from which the source got these changes as a native replica, as far as GTIDs tell."""
        source, gtids = batch.after.position.server, batch.after.position.gtids
        if ":" not in gtids or ("," not in gtids and gtids.startswith(source)):
            return []
        return sorted({event.gtid[:_UUID_CHARACTERS] for event in batch.events if event.changes} - {source, ""})

    def refuse_own_transactions(self, events: Sequence[Event], source: Position) -> None:
        if self.identity != source.server and f"{self.identity}:" in source.gtids:
            for event in events:
                if event.changes and event.gtid.startswith(self.identity):
                    self._refuse(event, f"The target itself made this transaction ({event.gtid}), and the source")

    def refuse_loop(self, event: Event, mark: Mark, source: Position) -> None:
        """A bare checkpoint counts too. It goes round as soon as the services start, before any change does."""
        name = self.source_name(source)
        if self.identity in mark.native:
            self._refuse(event, "The target itself made these changes, and a server on their way")
        if mark.server not in ("", source.server) and any(is_same_server(name, each) for each in mark.origins):
            self._refuse(event, "This transaction began on the source, and the source")
        if len(mark.origins) > _MOST_HOPS and event.seqno not in self._target.skips():
            raise ReplicatorError(
                f"This transaction has passed more than {_MOST_HOPS} services, so it is going round a loop. Upgrade "
                "every replicator in the loop, then skip it with `trepctl online -skip-seqno N`.",
                seqno=event.seqno,
            )

    def _refuse(self, event: Event, opening: str) -> None:
        if event.seqno not in self._target.skips():
            raise ReplicatorError(
                f"{opening} then got it as a native replica. Such a loop applies changes twice. Stop that replica "
                "or put a service in its place, skip what came round with `trepctl online -skip-seqno N`, and "
                "compare the servers with `trepctl check`. If the target is a restored backup, give it a "
                "server_uuid of its own.",
                seqno=event.seqno,
            )

    # Two paths from one server to the target

    @property
    def forwards(self) -> bool:
        """Whether it brings changes that were made on another server than its source."""
        return any(len(path.servers) > 1 for path in self.link.paths)

    def claim_paths(self, batch: Batch, store: Callable[[], None], peers: Callable[[], list[Peer]]) -> None:
        """Raises if another service brings the target the same schema from the same server, by another way.

        1. Add the batch's paths and schemas to the link. Nearly always they are there already, and that is all.
        2. If other services write to the target, store the link, and only then read theirs. Of two that claim at
           once, at least one so sees the other.
        3. Take back a claim that is refused, so that it does not stop the service that was first.

        A service that forwards looks at every start, since one that could not see it may have begun meanwhile.
        """
        before, source = self.link.paths, self.source_name(batch.after.position)
        for origins, schemas in _schemas_by_origins(batch.events).items():
            self._add_path([*origins, source], schemas)
        looks_again, self._has_looked = not self._has_looked and self.forwards, True
        if (self.link.paths is before and not looks_again) or not self._others(peers):
            return
        store()
        new = [path for path in self.link.paths if looks_again or path not in before]
        for peer in self._others(peers):
            for ours, theirs in ((ours, theirs) for ours in new for theirs in peer.link.paths):
                if shared := _duplicated(ours, theirs):
                    self.link.paths = before
                    store()
                    raise ReplicatorError(
                        f"Service {peer.name} brings the target {shared} from server {ours.servers[0]} too, by "
                        "another way, so each change would be applied twice. Leave one way between any two servers, "
                        "as in a star or a ring. If that service is retired, drop its schema "
                        f"{SCHEMA_PREFIX}{peer.name} on the target.",
                        seqno=batch.events[0].seqno,
                    )

    def _others(self, peers: Callable[[], list[Peer]]) -> list[Peer]:
        return [peer for peer in peers() if peer.name.lower() != self._target.service.lower()]

    def _add_path(self, servers: list[str], schemas: set[str]) -> None:
        known = next((path.schemas for path in self.link.paths if _is_same_way(path.servers, servers)), [])
        if _ANY not in known and not schemas.issubset(known):
            merged = sorted(schemas.union(known))
            others = [path for path in self.link.paths if not _is_same_way(path.servers, servers)]
            path = Path(servers=servers, schemas=merged if len(merged) <= _MOST_SCHEMAS else [_ANY])
            self.link.paths = [*others, path]


def _schemas_by_origins(events: Sequence[Event]) -> dict[tuple[str, ...], set[str]]:
    groups: dict[tuple[str, ...], Sequence[Event]] = {(): events}
    if any(event.metadata for event in events):
        groups = {way: [each for each in events if origins_of(each) == way] for way in set(map(origins_of, events))}
    found = {}
    for origins, group in groups.items():
        written = {change.table if type(change) is Rows else None for event in group for change in event.changes}
        schemas = {table.schema for table in written if table}
        if None in written:
            statements = (change for event in group for change in event.changes if isinstance(change, Statement))
            schemas.update(map(_schema_of, statements))
        found[origins] = schemas - {""}
    return found


def _schema_of(statement: Statement) -> str:
    return statement.schema or next((name.schema for name in summarize(statement).objects), "")


def _is_same_way(servers: Sequence[str], others: Sequence[str]) -> bool:
    pairs = zip(servers, others, strict=False)
    return len(servers) == len(others) and all(is_same_server(*pair) is not False for pair in pairs)


def _duplicated(ours: Path, theirs: Path) -> str:
    """What comes both ways, if anything. Services that share one way divide its tables by their filters."""
    if not is_same_server(ours.servers[0], theirs.servers[0]) or _is_same_way(ours.servers, theirs.servers):
        return ""
    if _ANY in (*ours.schemas, *theirs.schemas):
        return "changes"
    return next((f"schema {schema}" for schema in ours.schemas if schema in theirs.schemas), "")
