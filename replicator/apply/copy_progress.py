"""The target's side of a snapshot: whether it may take the copy, and how much of it it has."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from appliers.interface import Checkpoint
from replicator import continuity
from replicator.config import TargetConfig
from replicator.copy.inventory import is_wanted
from replicator.progress import Progress
from thl.errors import ReplicatorError, some
from thl.events import Event, Statement
from thl.log import Log
from thl.mysql.bookkeeping import is_bookkeeping, state_schema
from thl.mysql.client.errors import explained
from thl.mysql.client.listing import present
from thl.mysql.client.login import connect
from thl.mysql.client.server import Connection
from thl.mysql.sql import Name, summarize


def serves(thl: Log, target: TargetConfig) -> bool:
    """Whether the log still begins with a snapshot, and that has every table that the target wants."""
    low, high = thl.span()
    if low or not continuity.checkpoint_at(thl, -1).position.in_snapshot:
        return False
    return high < 0 or not _left_out(thl, target)


def _left_out(thl: Log, target: TargetConfig) -> list[Name]:
    first = thl.last_fragment(0).metadata or {}
    wanted = target.plans(first.get("fold_case", False)).wanted
    return [name for name in map(Name._make, first.get("left_out", ())) if is_wanted(name, wanted)]


def admit(thl: Log, service: str, target: TargetConfig) -> None:
    """Raises unless a target without a checkpoint can take the snapshot that the log starts with."""
    first = thl.last_fragment(0).metadata or {}
    plans = target.plans(first.get("fold_case", False))
    wanted = plans.wanted
    if lacking := _left_out(thl, target):
        raise ReplicatorError(
            f"The snapshot left out {some(lacking)}, which no target wanted then. Leave them out with this "
            'target\'s `ignore`, or give it a service that logs in to the source, with start = "snapshot".'
        )
    if (replica := target.replica) and not target.rules.shared:
        created = map(Name._make, first["tables"]) if "tables" in first else _created(thl)
        tables = [name for name in created if wanted.wants(*name) and name.schema != state_schema(service)]
        tables = [plans.of(name).target for name in tables if not is_bookkeeping(*name)]
        with explained(f"listing the tables of {replica.login.address}"), connect(replica.login) as connection:
            if refusal := occupied(connection, tables):
                raise ReplicatorError(refusal)


def occupied(connection: Connection, tables: Sequence[Name]) -> str:
    """Why that server cannot take a snapshot of these tables, or "" if it can."""
    if not (taken := present(connection, tables)):
        return ""
    return (
        f"It already has {some(taken)}, and a snapshot replaces nothing. "
        "Rename or drop them there, or leave them out with the target's `ignore`."
    )


def _created(thl: Log) -> Iterator[Name]:
    """Of a snapshot that does not list them. Tables and views come before the first rows."""
    for event in thl.events(0, thl.span()[1]):
        if not event.changes or not isinstance(statement := event.changes[0], Statement):
            return
        if (summary := summarize(statement)).kind in ("TABLE", "VIEW", "SEQUENCE"):
            yield from summary.objects[:1]


def loading(thl: Log, target: str, reached: Checkpoint, before: Progress | None = None) -> Progress | None:
    """None unless the target has only part of a snapshot."""
    if not reached.position.in_snapshot:
        return None
    low, high = thl.span()
    rows = _rows(thl.last_fragment(reached.seqno)) if reached.seqno >= low else 0
    progress = before._replace(rows=rows) if before else Progress(f"loading {target}", rows).measured_from_now()
    if (progress.total and not progress.estimated) or high < low:
        return progress
    if not (newest := thl.last_fragment(high)).end:  # the rest is yet to be read, or to be relayed
        return progress._replace(total=(newest.metadata or {}).get("copying", (0,) * 4)[3], estimated=True)
    end = bisect_left(range(high), True, lo=reached.seqno + 1, key=lambda seqno: thl.last_fragment(seqno).end > 0)
    return progress._replace(total=_rows(thl.last_fragment(end)), estimated=False)


def _rows(event: Event) -> int:
    metadata = event.metadata or {}
    return metadata["copying"][2] if "copying" in metadata else metadata.get("snapshot", 0)
