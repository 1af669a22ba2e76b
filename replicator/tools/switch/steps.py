"""The switch itself. At no moment do both servers take writes, and the target opens only once it has everything.

1. While the source still takes writes: make sure that the target is closed, let it catch up, and raise its counters.
2. Store the journal, and turn read_only on on the source. Commits under way end first, and are in the binlog.
3. Disable the source's scheduled events, whose definers read_only may not stop.
4. Wait until the target has the source's last transaction, and the source's binlog has stopped growing.
5. Raise the counters that step 1 left behind.
6. Note in the journal that the target may be open. Enable its events, turn its read_only off, and delete the journal.

Every step can be repeated, so a run that finds the journal starts again at 2. A run that fails backs out: the source
opens again, but after step 5 only if the target is seen to be closed.
"""

import time
from contextlib import ExitStack
from typing import Final, NamedTuple

from replicator.config import Config, TargetConfig
from replicator.tools.switch.journal import Journal
from replicator.tools.switch.native import Place, place_of
from replicator.tools.switch.pair import Pair
from replicator.tools.switch.site import Site
from thl.errors import ReplicatorError
from thl.mysql.client.login import Login
from thl.mysql.sql import Name

_CLOSE_ENOUGH_S: Final = 0.1
_MOST_APPROACHES: Final = 10


class Outcome(NamedTuple):
    """A switch that has ended with the target open."""

    refused_s: float  # for how long neither server took writes
    place: Place | None  # of the target's binlog as it opened; None if it has none
    events: list[Name]  # that were moved


def unfinished(pair: Pair, *, keep: bool) -> Journal | None:
    """The switch that has left both servers closed, if any. Any other journal is outdated, and goes unless `keep`."""
    journal = Journal.load(pair.config.thl.dir)
    if journal and (pair.source.takes_writes() or pair.target.takes_writes()):
        if not keep:
            if not (journal.opening or pair.target.takes_writes()):  # someone opened the source by hand
                pair.source.set_events(journal.events, enabled=True)
            Journal.delete(pair.config.thl.dir)
        return None
    return journal


def switch(pair: Pair, journal: Journal | None) -> Outcome:
    """After a failure, the caller closes the pair's connections and calls `back_out`."""
    source, target, directory = pair.source, pair.target, pair.config.thl.dir
    is_fed = any(map(source.applier_of, source.peers))  # by a service, which super_read_only would stop
    if not journal:
        events, was_open = pair.enabled_events(), source.takes_writes()
        _approach(pair)
        journal = Journal(
            target=pair.entry.name, source=source.address, began_at=time.time(), events=events, was_open=was_open
        )
    journal.store(directory)
    source.stop_writes()
    if journal.events:
        source.allow_privileged_writes()
        source.set_events(journal.events, enabled=False)
    if not is_fed:
        source.stop_privileged_writes()
    if source.prepared_xa():
        raise ReplicatorError(
            f"An XA transaction is prepared on {source.address}, and could not be committed there after a switch. "
            "Commit it or roll it back, and switch again."
        )
    _drain(pair)
    _raise_counters(pair, source.counters(pair.schemas))
    place = place_of(target)
    journal.opening = True
    journal.store(directory)
    target.set_events(journal.events, enabled=True)
    target.open_writes()
    refused_s = time.time() - journal.began_at
    Journal.delete(directory)
    return Outcome(refused_s, place, journal.events)


def _approach(pair: Pair) -> None:
    if pair.target.takes_writes():
        pair.target.stop_writes()
    counters = pair.source.counters(pair.schemas)
    pair.catch_up(time.monotonic() + pair.limit_s)
    _raise_counters(pair, counters)
    for _ in range(_MOST_APPROACHES):  # each leaves the target as far behind as it took
        began = time.monotonic()
        pair.catch_up(began + pair.limit_s)
        if time.monotonic() - began < _CLOSE_ENOUGH_S:
            return


def _drain(pair: Pair) -> None:
    """A way back may still log a checkpoint, in answer to the last changes."""
    deadline = time.monotonic() + pair.limit_s
    while pair.catch_up(deadline) != pair.binlog.current_position():
        if time.monotonic() > deadline:
            raise ReplicatorError(
                f"Something still writes to {pair.source.address}, with an account that read_only does not stop. "
                "Find it with SHOW PROCESSLIST, and give it an account without that privilege."
            )


def _raise_counters(pair: Pair, on_source: dict[Name, int]) -> None:
    for table, value in pair.lagging_counters(on_source).items():
        pair.target.raise_counter(table, value)


def back_out(config: Config, entry: TargetConfig, source_login: Login, limit_s: float) -> str:
    """Undoes a switch that did not end, on new connections. Returns a sentence on who takes writes now."""
    assert entry.replica
    with ExitStack() as stack:
        source = Site(source_login, stack, limit_s)
        if not (journal := Journal.load(config.thl.dir)):  # read under the lock, or another run may outdate it
            return ""
        if journal.opening:
            target = Site(entry.replica.login, stack, limit_s)
            if target.takes_writes():
                Journal.delete(config.thl.dir)
                return f"The switch had ended: {target.address} takes writes."
            target.set_events(journal.events, enabled=False)
        source.allow_privileged_writes()
        source.set_events(journal.events, enabled=True)
        if journal.was_open:
            source.open_writes()
        Journal.delete(config.thl.dir)
    if not journal.was_open:
        return f"Backed out: {source.address} is read-only, as it was."
    return f"Backed out: {source.address} takes writes again, after {time.time() - journal.began_at:.2f} s."
