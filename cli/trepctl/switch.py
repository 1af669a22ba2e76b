"""`switch`: moves the application's writes to a target."""

import signal
from collections import Counter
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from cli.app import config
from cli.terminal import counted, one_line
from cli.trepctl.service import SourceConf, Target, Yes, ask, confirm, warn
from thl.errors import ReplicatorError

if TYPE_CHECKING:
    from replicator.config import TargetConfig
    from replicator.tools.switch.journal import Journal
    from replicator.tools.switch.pair import Pair
    from thl.mysql.client.login import Login

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def switch(
    target: Target = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check, and print what fixes each problem.")] = False,
    yes: Yes = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Go on despite the problems of this check.")
    ] = None,
    limit: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, max=86400, help="Back out if a lock or the target takes longer.")
    ] = 10,
    source_conf: SourceConf = None,
) -> None:
    """Move the application's writes from the source to a MySQL target.

    It proves the target ready, stops writes on the source, waits until the target has them all, moves the scheduled
    events and opens the target. If it fails, it backs out. If it is killed, run it again.

    Example:
        trepctl switch -target replica -dry-run
        trepctl switch -target replica
    """
    from replicator.tools.switch import steps
    from replicator.tools.switch.journal import Journal
    from replicator.tools.switch.pair import Pair, choose_source, choose_target
    from thl.mysql.client.errors import explained

    settings, accepted = config(), _accepted(accept or [])
    journal = Journal.load(settings.thl.dir)
    entry = choose_target(settings, target, journal)
    source = choose_source(settings, source_conf, journal, ask)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    may_back_out = bool(journal) and not dry_run
    try:
        with explained("switching"), ExitStack() as stack:
            pair = Pair(stack, settings, entry, source, ask, limit)
            journal = steps.unfinished(pair, keep=dry_run)
            may_back_out = False
            if not pair.source.takes_writes() and pair.target.takes_writes():
                print(f"{pair.target.address} takes the writes already, and {pair.source.address} is read-only.")
            elif _is_ready(pair, journal, accepted, dry_run=dry_run, yes=yes):
                may_back_out = True
                _switch(pair, journal)
    except (ReplicatorError, KeyboardInterrupt) as error:
        if not may_back_out:
            raise
        cause = error if isinstance(error, ReplicatorError) else ReplicatorError("Interrupted.")
        raise ReplicatorError(f"{cause} {_back_out(entry, source, limit)}".rstrip(), detail=cause.detail) from None


def _accepted(written: list[str]) -> list[str]:
    from replicator.tools.switch.readiness import ACCEPTABLE

    names = [name.strip().lower() for each in written for name in each.split(",")]
    if set(names) - set(ACCEPTABLE):
        raise typer.BadParameter(f"must be one of {', '.join(ACCEPTABLE)}", param_hint="-accept")
    return names


def _is_ready(pair: "Pair", journal: "Journal | None", accepted: list[str], *, dry_run: bool, yes: bool) -> bool:
    """Whether to go on. A switch that was cut short has passed its checks."""
    old, new = pair.source.address, pair.target.address
    if journal:
        print(f"A switch from {old} to {new} was cut short, and neither takes writes.")
        if dry_run:
            raise ReplicatorError("Run `trepctl switch` without -dry-run, to finish it.")
    else:
        _check(pair, accepted)
    if not (dry_run or yes):
        confirm(f"Stop writes on {old}, and open {new}?", "Nothing was changed.")
    return not dry_run


def _check(pair: "Pair", accepted: list[str]) -> None:
    from replicator.tools.preflight import Level
    from replicator.tools.switch.readiness import ACCEPTABLE, examine

    typer.secho(one_line(f"From {pair.source.address} to target {pair.entry.name} ({pair.target.address})"), bold=True)
    problems: Counter[str] = Counter()
    for name, (level, text, fixes) in examine(pair, accepted):
        problems += Counter([name] if level is Level.PROBLEM else [])
        typer.echo(f"  {typer.style(level.ljust(8), fg=_COLOURS[level])} {name:12} {one_line(text)}")
        for fix in fixes:
            typer.echo(f"{'':26}{one_line(fix)}")
    if problems:
        acceptable = ",".join(name for name in problems if name in ACCEPTABLE)
        overrule = f" To go on despite them, add -accept {acceptable}." if set(problems) <= set(ACCEPTABLE) else ""
        raise ReplicatorError(f"Not ready: {counted(problems.total(), 'problem')}. Nothing was changed.{overrule}")
    print(f"\n{pair.target.address} is ready.")


def _switch(pair: "Pair", journal: "Journal | None") -> None:
    from replicator.tools.switch import native, steps

    old, new, back = pair.source, pair.target, pair.way_back
    outcome = steps.switch(pair, journal)
    if outcome.events:
        print(one_line(f"Moved the scheduled events: {', '.join(map(str, outcome.events))}."))
    print(f"{new.address} takes the writes now. Point the application at it.")
    print(f"Writes were refused for {outcome.refused_s:.3f} s.\n")
    for line in native.instructions(old, new, outcome.place, pair.config.service, back.name if back else None):
        print(one_line(line))
    for site, state in ((old, "ON"), (new, "OFF")):
        if not site.persists:
            warn(f"A restart of {site.address} forgets read_only. Set read_only = {state} in its option file.")


def _back_out(entry: "TargetConfig", source: "Login", limit_s: float) -> str:
    from replicator.tools.switch import steps
    from thl.mysql.client.errors import explained

    try:
        with explained("backing out"):
            return steps.back_out(config(), entry, source, limit_s)
    except ReplicatorError as error:
        return f"It could not back out, so neither server may be taking writes: {error} Run `trepctl switch` again."
