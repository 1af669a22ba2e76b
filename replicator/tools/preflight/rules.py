"""Checks a target's `do`, `ignore` and rules against the source's tables, and shows each table's plan."""

from collections import defaultdict
from collections.abc import Iterator

from replicator.config import TargetConfig
from replicator.rules.filters import Filter
from replicator.rules.foreign_keys import read_foreign_keys, refuse_ruled_cascades
from replicator.rules.images import RowRewriter
from replicator.rules.plans import Plans, TablePlan
from replicator.rules.table_ddl import Surroundings, fitted
from replicator.tools.preflight.findings import Finding, ok, problem, warning
from replicator.tools.preflight.instance import Instance
from thl.errors import ReplicatorError
from thl.mysql.client.listing import SYSTEM_SCHEMAS
from thl.mysql.sql import Name, summarize


def check_filters_and_rules(target: TargetConfig, source: Instance) -> Iterator[Finding]:
    plans = target.plans(source.server.folds_case)
    if plans.rules:
        yield from _rules(plans, source)
    if plans.wanted:
        names = [*(Name(schema, "") for schema in SYSTEM_SCHEMAS), Name("mysql", "user"), *source.names]
        for key, pattern in plans.wanted.unmatched(names):
            yield warning(f'"{pattern}" in its `{key}` matches nothing that the account can see on the source today.')
    if target.replica and (plans.wanted or plans.rules.tables):
        for foreign_key in read_foreign_keys(source.connection):
            try:
                refuse_ruled_cascades([foreign_key], plans)
            except ReplicatorError as error:
                yield problem(str(error))


def _rules(plans: Plans, source: Instance) -> Iterator[Finding]:
    wanted = [plans.of(name) for name in sorted(source.tables) if plans.wanted.wants(*name)]
    yield from _unmatched(plans, source, wanted)
    for schema in dict.fromkeys(plan.source.schema for plan in wanted):
        if plans.schema(schema) != schema:
            yield ok(f"Schema {schema} becomes {plans.schema(schema)}.")
    for plan in wanted:
        try:
            plans.refuse_collision(plan.source)
            if not plan.is_whole or plan.target != plan.source:
                yield ok(f"{plan.source} -> {plan.target}: {'; '.join(_described(plan, plans, source))}.")
        except ReplicatorError as error:
            yield problem(str(error))
    if any(plan.where for plan in wanted) and source.settings["binlog_row_image"] != "FULL":
        yield problem("Its `where` needs whole rows.", source.setting("binlog_row_image", "'FULL'"))
    if not all(plan.is_whole for plan in wanted) and source.settings["binlog_format"] != "ROW":
        text = "Its rules work on rows, so a change that the source logs as a statement would stop it."
        yield problem(text, source.setting("binlog_format", "'ROW'"))


def _unmatched(plans: Plans, source: Instance, wanted: list[TablePlan]) -> Iterator[Finding]:
    """A misspelt rule would let through what it was meant to hold back."""
    for _, line in Filter(list(plans.rules.rename), (), fold_case=source.server.folds_case).unmatched(source.names):
        yield warning(f'"{line}" in its `rename` matches nothing that the account can see on the source today.')
    columns: defaultdict[Name, set[str]] = defaultdict(set)
    listing = "SELECT table_schema, table_name, column_name FROM information_schema.columns"
    for schema, table, column in source.rows(listing) if plans.rules.tables else ():
        columns[Name(schema, table)].add(column.lower())
    for pattern, rules in plans.rules.tables.items():
        tables = [plan.source for plan in wanted if pattern in dict(plans.matching(plan.source))]
        if not tables:
            yield problem(f'Its rules for "{pattern}" match no table that it gets. Correct or remove them.')
        elif missing := sorted(rules.columns.difference(*(columns[table] for table in tables))):
            yield problem(f'Its rules for "{pattern}" name column {missing[0]}, which the source does not have there.')


def _described(plan: TablePlan, plans: Plans, source: Instance) -> Iterator[str]:
    """Raises what the target would at the table's definition, or at its first row."""
    if not plan.reshapes:
        yield "all columns"
    elif not (logged := source.logged_table(plan.source)):
        raise ReplicatorError(f"The source's account may not read {plan.source}, so its rules go unchecked.")
    else:
        create, table = logged
        RowRewriter(table, plan, plans)
        fitted(create, summarize(create), plans, Surroundings())
        names = [column.name for column in table.columns]
        added = [f"{name} (always {value!r})" for name, value in plan.added.items()]
        yield ", ".join([*(_column(name, plan) for name in names if plan.column(name)), *added])
        if ignored := [name for name in names if not plan.column(name)]:
            yield f"without {', '.join(ignored)}"
        for name in (name for name in names if name.lower() in plan.where):
            yield f"rows whose {name} is {' or '.join(map(repr, plan.where[name.lower()]))}"
    if plan.skip:
        yield f"skips {', '.join(sorted(plan.skip))}"
    if plan.shared:
        yield "shared"


def _column(name: str, plan: TablePlan) -> str:
    shown = name if plan.column(name) == name else f"{name} as {plan.column(name)}"
    return f"{shown} ({plan.masks[name.lower()]})" if name.lower() in plan.masks else shown
