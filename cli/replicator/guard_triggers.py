"""`replicator guard-triggers`: lets a target in sql mode keep the triggers that it already has."""

import time
from pathlib import Path
from typing import Annotated

import typer

from cli.app import config
from cli.terminal import counted, one_line
from cli.trepctl.service import Target, Yes, confirm


def guard_triggers(
    tables: Annotated[
        list[str] | None,
        typer.Argument(metavar="TABLE", help="Patterns, by the target's names. Default: all that it replicates."),
    ] = None,
    target: Target = None,
    yes: Yes = False,
) -> None:
    """Make a target's triggers ignore the rows that the replicator writes.

    sql mode guards each trigger that it creates. This is for those that the target had before, as after a restore.
    They still fire for the application. Each table is locked for a moment, and the service may be running.

    Example:
        replicator guard-triggers -target replica shop.film
    """
    from replicator.rules.filters import Filter
    from replicator.tools.guard_triggers import restoring_script, trigger_guard
    from thl.log.disk import write_file
    from thl.mysql.client.listing import SYSTEM_SCHEMAS
    from thl.mysql.sql import Name

    chosen = config().replica_named(target)
    assert chosen.replica
    named, plans = Filter(tables or (), ()), chosen.plans()

    def is_chosen(table: Name) -> bool:
        return named.wants(*table) if tables else table.schema not in SYSTEM_SCHEMAS and bool(plans.sources(table))

    with trigger_guard(chosen.replica) as guard:
        found = guard.unguarded(is_chosen)
        if not found:
            print(f"Target {chosen.name} has no such table with an unguarded trigger that its account can see.")
            return
        for table, triggers in found.items():
            print(one_line(f"{table}: {counted(len(triggers), 'trigger')}"))
        if not yes:
            confirm(f"Drop these on target {chosen.name}, and create them with the guard?", "Nothing was changed.")
        saved = Path(f"triggers-{chosen.name}-{time.time_ns() // 1_000_000}.sql").absolute()
        write_file(saved, restoring_script([each for triggers in found.values() for each in triggers]))
        print(one_line(f"The old definitions are in {saved}."), flush=True)
        for table, triggers in found.items():
            guard.guard(table, triggers)
    print("They are guarded. If the target has stopped at one, run `trepctl online`.")
