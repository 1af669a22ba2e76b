"""Whether a target in sql mode can write the tables that have triggers."""

from collections.abc import Callable, Iterator, Sequence

from replicator.tools.preflight.findings import Finding, ok, problem
from replicator.tools.preflight.instance import Instance
from thl.errors import some
from thl.mysql.client.programs import Program
from thl.mysql.managed import is_providers_user
from thl.mysql.sql import Name
from thl.mysql.sql.trigger_guards import IS_UNGUARDED


def check_guards(target: Instance, name: str, is_replicated: Callable[[Name], bool]) -> Iterator[Finding]:
    """Of the triggers that the target `name` has now. The applier guards those that it creates."""
    listing = f"SELECT event_object_schema, event_object_table, {IS_UNGUARDED} FROM information_schema.triggers"
    triggers = [(Name(schema, table), is_unguarded) for schema, table, is_unguarded in target.rows(listing)]
    triggers = [(table, is_unguarded) for table, is_unguarded in triggers if is_replicated(table)]
    if fired := {str(table) for table, is_unguarded in triggers if is_unguarded}:
        yield problem(
            f"sql mode would fire the triggers of {some(fired)} a second time. Guard them, or drop them here.",
            f"replicator guard-triggers -target {name}",
        )
    elif triggers:
        yield ok("Its triggers are guarded: they fire for an application, and not for replicated rows.")


def check_definers(target: Instance, programs: Sequence[Program]) -> Iterator[Finding]:
    """A server refuses each write to a table whose trigger has no definer, guarded or not."""
    triggers = [each for each in programs if each.kind == "TRIGGER" and not is_providers_user(each.definer[0])]
    if orphans := [each for each in triggers if target.lacks_account(*each.definer)]:
        yield problem(
            f"It lacks the definers of {some(orphans)}, so sql mode cannot write their tables. Create "
            f"{some({'@'.join(each.definer) for each in orphans})} there, or set the target's `definer`."
        )
