"""Definitions that a DBA supplies for events whose names the history does not have."""

from collections.abc import Collection
from typing import NamedTuple

from replicator.schema import matching, replay
from replicator.schema.ddl.operations import Create, Lose, operations, summarize_ddl
from replicator.schema.ddl.reshape import altered
from replicator.schema.definition import Definition
from replicator.schema.schemas import Schemas
from replicator.schema.store import Journal
from thl.errors import ReplicatorError
from thl.events import Rows, Statement
from thl.log import Log
from thl.rows.table_map import parse_table_map
from thl.sql import Name, Summary, UnreadableError
from thl.tables import Table


class Supplied(NamedTuple):
    """Holds from `low` to `high`. If `open`, that was the log's end, and it holds on until DDL touches the table."""

    log_id: str
    name: Name
    low: int
    high: int
    open: bool
    definition: Definition


def find(journal: Journal, schemas: Schemas, name: Name, seqno: int) -> list[Definition]:
    """Those that hold for a table at a seqno, the latest supplied first."""
    found = []
    changes = [version.seqno for version in schemas.table_versions(name) if version.by_ddl]
    for _, (log_id, stored_name, low, high, is_open, definition) in reversed(journal.read("supplied")):
        if log_id != schemas.setting("log_id") or schemas.fold(Name(*stored_name)) != schemas.fold(name):
            continue
        unchanged = high >= schemas.setting("floor") and not any(high < change <= seqno for change in changes)
        if low <= seqno and (seqno <= high or (is_open and unchanged)):
            found.append(Definition.load(definition))
    return found


def supply(log: Log, known: Schemas, sql: str, seqno: int) -> list[Supplied]:
    """Checks a CREATE TABLE against the rows at `seqno`, and follows it through the DDL in the rest of the log."""
    identity, (_, high) = log.identity(), log.span()
    tables = [c.table for event in log.events(seqno, seqno) for c in event.changes if isinstance(c, Rows)]
    if not identity or not tables:
        raise ReplicatorError(f"Seqno {seqno} has no rows. Give the seqno at which the target stopped.")
    scratch = Schemas()
    scratch.seqno = seqno
    scratch.set_setting("lower_case", known.setting("lower_case"))
    name, definition = _checked(sql, tables, scratch, seqno)
    scratch.set_table(name, definition)
    spans, since = [], {scratch.fold(name): (seqno, definition)}
    for event in log.events(seqno + 1, high):
        for change in event.changes:
            if isinstance(change, Statement) and (summary := summarize_ddl(change)):
                replay.follow(scratch, change, summary)
                for table in {*since, *_descendants(scratch, summary, since)}:
                    now = scratch.table(table)
                    if table in since and since[table][1] != now:
                        low, old = since.pop(table)
                        spans.append(Supplied(identity[0], table, low, event.seqno - 1, False, old))
                    if table not in since and isinstance(now, Definition):
                        since[table] = event.seqno, now
        if not since:
            break
    return spans + [Supplied(identity[0], table, low, high, True, last) for table, (low, last) in since.items()]


def _descendants(scratch: Schemas, summary: Summary, followed: Collection[Name]) -> list[Name]:
    """Tables that a statement may have made from the followed ones, by RENAME or LIKE."""
    related = any(scratch.fold(name) in followed for name in summary.objects + summary.reads)
    return [scratch.fold(name) for name in summary.objects] if related else []


def _checked(sql: str, tables: list[Table], scratch: Schemas, seqno: int) -> tuple[Name, Definition]:
    statement = Statement(sql.encode(errors="replace"), "", tables[0].family, 0, {})
    summary = summarize_ddl(statement)
    if not summary or (summary.verb, summary.kind) != ("CREATE", "TABLE") or not summary.objects:
        raise ReplicatorError("That is not a CREATE TABLE statement. Give one, as SHOW CREATE TABLE prints it.")
    wanted = scratch.fold(summary.objects[0])
    names = {scratch.fold(Name(table.schema, table.name)): table for table in tables}
    choices = [name for name in names if wanted in (name, Name("", name.name))]
    if len(choices) != 1:
        listing = ", ".join(map(str, names))
        raise ReplicatorError(f"Seqno {seqno} has rows of {listing}. Name one of those, with its database.")
    table = names[choices[0]]
    try:
        definition = _parsed(statement, summary)
    except UnreadableError as error:
        raise ReplicatorError(f"The statement cannot be used: {error}. Write it as SHOW CREATE TABLE would.") from None
    if difference := matching.mismatch(definition, parse_table_map(table.table_map, table.family)):
        raise ReplicatorError(f"That is not {table} as it was at seqno {seqno}: {difference}. Correct the statement.")
    if not definition.complete:
        raise ReplicatorError("The statement leaves a character set open. Add DEFAULT CHARSET=... to it.")
    return choices[0], definition


def _parsed(statement: Statement, summary: Summary) -> Definition:
    operation = operations(statement, summary)[0]
    if not isinstance(operation, Create) or isinstance(operation.body, Name):
        raise UnreadableError(operation.reason if isinstance(operation, Lose) else "it does not list its columns")
    return altered(Definition(()), operation.body, statement.family, None)
