"""`check`: is the target equal to the source?"""

import sys
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from cli.app import config, report
from cli.terminal import printable
from cli.trepctl.service import AsJson, SourceConf, Target
from thl.errors import ReplicatorError
from thl.mysql.sql import Name


def check(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[SCHEMA[.TABLE]]...", help="Only these. * and ? are wildcards.")
    ] = None,
    table: Annotated[list[str] | None, typer.Option(metavar="SCHEMA[.TABLE]", help="The same, as a flag.")] = None,
    target: Target = None,
    rate: Annotated[int | None, typer.Option(metavar="ROWS", min=1, help="Read about this many rows a second.")] = None,
    max_rows: Annotated[int, typer.Option(min=0, help="Rows to name for each table. 0 names all.")] = 100,
    repair: Annotated[bool, typer.Option("--repair", "--sql", help="Print the SQL that repairs the target.")] = False,
    as_json: AsJson = False,
    source_conf: SourceConf = None,
) -> None:
    """Compare the MySQL targets with the source, while both take writes.

    It changes no server. The exit status is 0 if they are equal, else 1.

    Example:
        trepctl check shop.orders -rate 50000
        trepctl check -target replica -sql > repair.sql
    """
    import pymysql

    from cli.trepctl import verdicts
    from replicator.config import load
    from replicator.tools.verify.opening import check_type, mysql_targets, open_servers
    from replicator.tools.verify.scheduled import verdict_of
    from thl.mysql.client.errors import explain

    if repair and as_json:
        raise typer.BadParameter("-repair prints SQL, so it cannot go with -json.")
    patterns = [each.strip() for given in (*(tables or ()), *(table or ())) for each in given.split(",")]
    settings, status = config(), _Status()
    targets, upstream = mysql_targets(settings, target), load(source_conf) if source_conf else settings
    if repair and len(targets) > 1:
        names = ", ".join(each.name for each in targets)
        raise ReplicatorError(f"A repair is for one server. Choose a MySQL target with -target: {names}.")
    verdict = verdicts.Repair() if repair else (verdicts.Json if as_json else verdicts.Text)(max_rows)
    wanted = patterns or ["*"]
    unmatched = wanted  # by every target so far
    for place, chosen in enumerate(targets, 1):
        try:
            with ExitStack() as stack:
                stack.callback(status.clear)
                servers = open_servers(stack, settings, upstream, chosen, patterns)
                comparison = check_type(chosen)(
                    settings, chosen, *servers, patterns, rate, status.waiting, status.reading
                )
                unmatched = [pattern for pattern in unmatched if pattern in comparison.scope.unmatched]
                if unmatched and place == len(targets):
                    break
                if set(comparison.scope.unmatched) == set(wanted):
                    continue
                verdict.begin(comparison)
                for suspect in stack.enter_context(closing(comparison.suspects())):
                    status.clear()
                    verdict.add_table(suspect)
                status.clear()
                for finding in comparison.findings():
                    verdict.add_object(finding)
                verdict.end(comparison)
                if chosen.check_every and not patterns:  # so that a repair clears the alarm at once
                    verdict_of(verdict.differing, comparison.seqno).save(settings, chosen.name)
        except (pymysql.Error, ReplicatorError) as error:
            failure = (
                error if isinstance(error, ReplicatorError) else explain(error, "comparing the source with the target")
            )
            if len(targets) == 1:
                raise failure from None
            report(ReplicatorError(f"Target {chosen.name} was not compared. {failure}", detail=failure.detail))
            verdict.fail(chosen.name, failure)
            unmatched = []
    if unmatched:
        raise ReplicatorError(f"No replicated table matches {unmatched[0]}. See the target's `do` and `ignore`.")
    verdict.finish(several=len(targets) > 1)
    raise typer.Exit(0 if verdict.equal else 1)


class _Status:
    """On stderr. Only a terminal is told which table is being read."""

    def __init__(self) -> None:
        self._last_wait = ""

    def waiting(self, what: str) -> None:
        if what != self._last_wait:
            self._last_wait = what
            self.clear()
            print(printable(f"Waiting for {what}."), file=sys.stderr)

    def reading(self, name: Name, place: int, count: int) -> None:
        self._show(printable(f"Reading table {place + 1} of {count}: {name}").replace("\n", " ")[:78])

    def clear(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
