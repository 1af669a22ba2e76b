"""The checks that prove a target ready to take the application's writes. They change nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Final

from replicator.tools.preflight.findings import Finding, Level, ok, problem, until_error, warning
from replicator.tools.switch.accounts import check_accounts, check_sessions
from replicator.tools.switch.pair import Pair
from replicator.tools.switch.privileges import check_privileges
from replicator.tools.verify.object_check import ObjectCheck
from replicator.tools.verify.scope import Scope
from replicator.tools.verify.side import Side
from thl.errors import some
from thl.mysql.client.server import quote
from thl.mysql.sql.trigger_guards import is_guarded


def examine(pair: Pair, accepted: list[str]) -> Iterator[tuple[str, Finding]]:
    """Each finding with the name of its check. A problem that the operator has accepted is only a warning."""
    for name, check in CHECKS.items():
        findings = list(until_error(check(pair)))
        for finding in findings:
            is_accepted = name in accepted and finding.level is Level.PROBLEM
            yield name, warning(f"Accepted: {finding.text}", *finding.fixes) if is_accepted else finding
        if name in ESSENTIAL and any(finding.level is Level.PROBLEM for finding in findings):
            return  # the later checks would see too little, or see the past


def _lag(pair: Pair) -> Iterator[Finding]:
    if pair.entry.delay:
        yield problem("It has a `delay`. Take that out of the config, and run `trepctl reload`.")
        return
    began = time.monotonic()
    pair.catch_up(began + pair.limit_s)
    waited_s, status = time.monotonic() - began, pair.ask("status", target=pair.entry.name)
    if status["state"] != "ONLINE" or status["snapshotProgress"] != "NONE":
        yield problem("A copy is still being loaded, or the target is not online. See `trepctl status`.")
    else:
        yield ok(f"It is {waited_s:.2f} s behind the source.")


def _read_only(pair: Pair) -> Iterator[Finding]:
    source, target = pair.source, pair.target
    if not source.takes_writes():
        yield problem(
            f"{source.address} is read-only already, so another server may be taking the writes. If a switch in the "
            "other direction was cut short, run that one again."
        )
    if target.takes_writes():
        yield warning(f"{target.address} takes writes now. The switch first turns its read_only on.")
    else:
        yield ok(f"{target.address} is read-only.")


def _skips(pair: Pair) -> Iterator[Finding]:
    own = [peer for peer in pair.target.peers if peer.name.lower() == pair.config.service.lower()]
    if skipped := [seqno for peer in own for seqno in peer.link.skipped]:
        yield problem(
            f"It skipped seqno {', '.join(map(str, skipped))}, so it may lack changes. Accept this once "
            "`trepctl check` finds it equal to the source."
        )
    else:
        yield ok("It has skipped no seqno.")


def _tables(pair: Pair) -> Iterator[Finding]:
    fold = pair.target.server.fold
    present = set(map(fold, pair.target.tables))
    absent = [table for table in pair.source.tables if fold(table) not in present]
    if missing := [str(table) for table in absent if pair.wanted.wants(*table)]:
        yield problem(f"It lacks {some(missing)}. Copy them with `trepctl copy`.")
    if left_out := [str(table) for table in pair.source.tables if not pair.wanted.wants(*table)]:
        yield warning(f"Its filters leave out {some(left_out)}.")
    if not missing:
        yield ok("It has every replicated table.")


def _stored_code(pair: Pair) -> Iterator[Finding]:
    """Views, routines, triggers and events, and their definers."""
    with ExitStack() as stack:
        sides = Side("source", pair.source.login, stack), Side("target", pair.target.login, stack)
        comparison = ObjectCheck(pair.entry, sides, Scope(pair.config.service, pair.entry, sides, []))
        differing = comparison.findings(*map(comparison.read, sides))
    for each in differing:
        advice = "" if each.by_hand else " `trepctl check -repair` prints the SQL."
        yield problem(f"{each.key[0].capitalize()} {each.name}: {'; '.join(each.differences)}.{advice}")
    named = {each.name for each in differing}
    if absent := [str(each.name) for each in pair.triggers if not pair.target.has(each) and each.name not in named]:
        yield problem(f"It lacks the triggers {some(absent)}. Create them there, and run `replicator guard-triggers`.")
    yield from map(warning, comparison.notes)
    if not (differing or absent):
        yield ok("It has the source's views, routines, triggers and events, and their definers.")


def _events(pair: Pair) -> Iterator[Finding]:
    if not (events := pair.enabled_events()):
        yield ok("No scheduled event is enabled on the source.")
    elif pair.source.is_on("event_scheduler") and not pair.target.is_on("event_scheduler"):
        text = f"The event scheduler of {pair.target.address} is off, so {some(events)} would never run."
        yield problem(text, pair.target.setting("event_scheduler", "ON"))
    else:
        yield ok(f"The switch moves {some(events)}.")


def _counters(pair: Pair) -> Iterator[Finding]:
    on_source = pair.source.counters(pair.schemas)
    pair.catch_up(time.monotonic() + pair.limit_s)
    if lagging := pair.lagging_counters(on_source):
        text = f"AUTO_INCREMENT is lower than the source's in {some(lagging)}. The switch raises it."
        yield warning(
            text, *(f"ALTER TABLE {quote(*table)} AUTO_INCREMENT = {value};" for table, value in lagging.items())
        )
    else:
        yield ok("No AUTO_INCREMENT counter is lower than the source's.")


def _xa(pair: Pair) -> Iterator[Finding]:
    if prepared := pair.source.prepared_xa():
        text = f"{pair.source.address} has prepared XA transactions ({prepared}), which the target lacks."
        yield problem(f"{text} Commit them or roll them back.", "XA RECOVER;")
    else:
        yield ok("No XA transaction is prepared on the source.")


def _way_back(pair: Pair) -> Iterator[Finding]:
    source, back = pair.source, pair.way_back
    if not back:
        yield warning(
            f"No service leads back to {source.address}, so it will miss all that is written after the switch. "
            f"`replicator init --reverse {pair.entry.name}` writes one."
        )
    elif not source.applier_of(back):
        yield problem(f"Service {back.name}, the way back, is not applying. See `trepctl -service {back.name} status`.")
    elif back.link.mode == "sql" and (bare := _unguarded_triggers(pair)):
        yield problem(
            f"Service {back.name} applies in sql mode, which would fire {some(bare)} on {source.address} a second "
            "time. Run `replicator guard-triggers` in that service."
        )
    else:
        yield ok(f"Service {back.name} leads back, and is applying.")


def _unguarded_triggers(pair: Pair) -> list[str]:
    read = pair.source.objects.program
    return [str(each.name) for each in pair.triggers if not is_guarded(read(each.kind, each.name))]


CHECKS: Final[dict[str, Callable[[Pair], Iterator[Finding]]]] = {
    "privileges": check_privileges,
    "lag": _lag,
    "read-only": _read_only,
    "skips": _skips,
    "tables": _tables,
    "accounts": check_accounts,
    "sessions": check_sessions,
    "stored-code": _stored_code,
    "events": _events,
    "counters": _counters,
    "xa": _xa,
    "way-back": _way_back,
}
ESSENTIAL: Final = ("privileges", "lag")
ACCEPTABLE: Final = [name for name in CHECKS if name not in (*ESSENTIAL, "xa", "counters")]
