"""Whether the tables that a target has can take the source's rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Final

from appliers.mysql.plan.fitting import fit
from replicator.extract.baseline import Contents, contents, limit_lock_waits
from replicator.rules.images import RowRewriter
from replicator.rules.plans import Plans, TablePlan
from replicator.tools.preflight.backlog import Backlog
from replicator.tools.preflight.findings import Finding, warning
from replicator.tools.preflight.instance import Instance
from thl.errors import ReplicatorError, some
from thl.mysql.client.catalogue import describe
from thl.mysql.client.listing import SYSTEM_SCHEMAS
from thl.mysql.sql import Name

_MOST_TABLES: Final = 10  # whose differences are spelled out


def check_tables(
    source: Instance, target: Instance, plans: Plans, tables: Sequence[Name], backlog: Backlog, mode: str
) -> Iterator[Finding]:
    """`tables` are those of the source that the target wants."""
    for instance in (source, target):
        limit_lock_waits(instance.connection)
    present = {target.server.fold(name) for name in target.tables}
    there = {name: target.server.fold(plans.of(name).target) for name in tables}
    absent = [name for name in tables if there[name] not in present and not backlog.changes(name)]
    # A table that the source cannot open, such as a MERGE table without its member, gets no changes.
    if missing := [name for name in absent if contents(source.connection, name) is not Contents.UNKNOWN]:
        yield Finding(
            backlog.certainty,
            f"It lacks {some(str(there[name]) for name in missing)}, and nothing that it has yet to apply "
            "creates them. Copy them with `trepctl copy`, or leave them out with its `ignore`.",
        )
    shared = [name for name in tables if there[name] in present]
    ours, theirs = _columns(source), _columns(target)
    unlike = [
        name
        for name in shared
        if plans.of(name).changes_columns or ours[source.server.fold(name)] != theirs[there[name]]
    ]
    differences = {name: _difference(source, target, plans, name, mode) for name in unlike}
    refused = [name for name in unlike if differences[name] and not backlog.changes(name)]
    for name in refused[:_MOST_TABLES]:
        yield Finding(backlog.certainty, differences[name])
    if rest := refused[_MOST_TABLES:]:
        yield Finding(backlog.certainty, f"These differ from the source's too: {some(rest)}.")
    yield from _empty(source, target, [plans.of(name) for name in shared], backlog)


def _columns(instance: Instance) -> dict[Name, list[tuple[Any, ...]]]:
    """One query for all tables, so that only those that may differ need a closer look."""
    listing = (
        "SELECT table_schema, table_name, ordinal_position, column_name, column_type, is_nullable, character_set_name"
        " FROM information_schema.columns WHERE table_schema NOT IN %s"
    )
    columns: dict[Name, list[tuple[Any, ...]]] = defaultdict(list)
    for schema, table, *column in sorted(instance.rows(listing, SYSTEM_SCHEMAS), key=lambda row: row[2]):
        columns[instance.server.fold(Name(schema, table))].append(tuple(column))
    return columns


def _difference(source: Instance, target: Instance, plans: Plans, name: Name, mode: str) -> str:
    """What the applier would say of the table's next row, or "" if it would take it."""
    if not (logged := source.logged_table(name)):
        return ""
    theirs = describe(target.connection, *plans.of(name).target)
    try:
        table = RowRewriter(logged[1], plans.of(name), plans, theirs.columns if theirs else ()).table
        fit(table, theirs, mode, target.server.family, shared=plans.rules.shared)
    except ReplicatorError as error:
        return str(error)
    return ""


def _empty(source: Instance, target: Instance, plans: Sequence[TablePlan], backlog: Backlog) -> Iterator[Finding]:
    """As after a table is added to `do`. Rows that are still on their way cannot be told from rows that never come."""
    empty = [
        plan.source for plan in plans if not plan.where and contents(target.connection, plan.target) is Contents.EMPTY
    ]
    filled = [name for name in empty if contents(source.connection, name) is Contents.ROWS]
    if lacking := [name for name in filled if not backlog.changes(name)]:
        yield warning(
            f"It has none of the source's rows in {some(lacking)}. "
            "Unless it has yet to apply them all, copy them with `trepctl copy`."
        )
