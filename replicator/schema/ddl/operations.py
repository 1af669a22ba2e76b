"""Turns a logged statement into the operations that it performs on tables and databases."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from replicator.schema.ddl import sequences
from replicator.schema.ddl.alteration import Alteration, read_alteration
from replicator.schema.ddl.datatypes import read_charset
from replicator.schema.ddl.elements import refuse_query
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets import charset_of
from thl.mysql.sql import Name, Summary, TokenReader, UnreadableError, summarize
from thl.mysql.sql.renames import rename_steps
from thl.tables import Family


class Create(NamedTuple):
    """A table or sequence is created."""

    name: Name
    body: Alteration | Name  # its columns, or the table that it is like
    maybe: bool = False  # IF NOT EXISTS, and no sign of whether it did
    replaces: bool = False


class Alter(NamedTuple):
    """A table's columns, indexes or options change."""

    name: Name
    change: Alteration


class Rename(NamedTuple):
    """A table or view gets another name."""

    name: Name
    new_name: Name
    maybe: bool = False  # IF EXISTS


class Drop(NamedTuple):
    """A table or sequence is dropped."""

    name: Name


class Lose(NamedTuple):
    """A table's definition is no longer known. An empty name stands for every table."""

    name: Name
    reason: str


class CreateDatabase(NamedTuple):
    """A database is created. With `maybe`, it may have existed."""

    schema: str
    charset: str | None
    maybe: bool = False


class AlterDatabase(NamedTuple):
    """A database gets another default character set."""

    schema: str
    charset: str | None


class DropDatabase(NamedTuple):
    """A database is dropped with its tables."""

    schema: str


Operation = Create | Alter | Rename | Drop | Lose | CreateDatabase | AlterDatabase | DropDatabase

EVERY_TABLE: Final = Name("", "")
DML: Final = re.compile(rb"\s*(?:INSERT|UPDATE|DELETE|REPLACE|SAVEPOINT)\s", re.IGNORECASE)
_AS: Final = re.compile(rb"\bAS\b", re.IGNORECASE)
_AS_SHOWN: Final = re.compile(rb"CREATE [^\n]+ \(\n  ")


def summarize_ddl(statement: Statement) -> Summary | None:
    """None unless the statement may change a table's or a database's definition."""
    if DML.match(statement.sql):
        return None
    summary = summarize(statement)
    defines = summary.verb in ("CREATE", "ALTER", "DROP", "RENAME")
    if (summary.verb, summary.kind) == ("ALTER", "SEQUENCE") and not _AS.search(statement.sql):
        return None
    return summary if defines and summary.kind in ("TABLE", "INDEX", "DATABASE", "SEQUENCE") else None


def operations(statement: Statement, summary: Summary) -> list[Operation]:
    if not summary.objects:
        return [Lose(EVERY_TABLE, "it does not say in a known way what it changes")]
    try:
        if summary.kind == "DATABASE":
            return list(_on_database(statement, summary))
        if statement.error_code:
            raise UnreadableError("it failed part way on the source")
        return list(_on_tables(statement, summary))
    except (UnreadableError, ReplicatorError) as error:
        return [Lose(name if name.name else EVERY_TABLE, str(error)) for name in summary.objects]


def _past_kind(statement: Statement, *words: str) -> tuple[TokenReader, bool]:
    """A reader after the first of these words, and whether OR REPLACE came before it."""
    reader = TokenReader(statement)
    reader.skip_settings()
    replaces = reader.at("CREATE", "OR", "REPLACE")
    reader.skip_past(*words)
    return reader, replaces


def _did_something(statement: Statement) -> bool:
    """MySQL 8 logs a transaction id with DDL that took effect, or opens a transaction for SELECT's rows."""
    return "##ddl_xid" in statement.options or statement.sql.endswith(b" START TRANSACTION")


def _on_database(statement: Statement, summary: Summary) -> Iterator[Operation]:
    reader, replaces = _past_kind(statement, "DATABASE", "SCHEMA")
    schema = summary.objects[0].schema
    if summary.verb == "DROP" or replaces:
        yield DropDatabase(schema)
    maybe = reader.take("IF", "NOT", "EXISTS") and not _did_something(statement)
    if summary.verb == "CREATE" or reader.peek().text == schema:
        reader.next()
    charset = ""
    while not reader.done:
        if (found := read_charset(reader)) is None:
            reader.skip()
        charset = found or charset
    collation = statement.options.get("collation_server")
    default = charset_of(collation, statement.family) if isinstance(collation, int) else None
    if summary.verb == "CREATE":
        yield CreateDatabase(schema, default if charset in ("", "default") else charset, maybe)
    elif summary.verb == "ALTER" and charset:
        yield AlterDatabase(schema, default if charset == "default" else charset)


def _on_tables(statement: Statement, summary: Summary) -> Iterator[Operation]:
    name = summary.objects[0]
    if summary.kind == "INDEX":
        yield Alter(name, _index_change(statement, summary.verb))
        return
    reader, replaces = _past_kind(statement, "TABLE", "TABLES", "SEQUENCE")
    conditional = reader.take("IF", "EXISTS") or reader.take("IF", "NOT", "EXISTS")
    if summary.verb == "DROP":
        yield from map(Drop, summary.objects)
    elif summary.verb == "RENAME":
        maybe = conditional or statement.options.get("sql_if_exists") == 1
        yield from (Rename(step.old, step.new, maybe) for step in rename_steps(statement))
    elif summary.verb == "ALTER":
        reader.name()
        yield from _alter(name, read_alteration(sequences.as_alter(reader) if summary.kind == "SEQUENCE" else reader))
    else:
        reader.name()
        if summary.kind == "SEQUENCE":
            reader = sequences.as_create(reader)
        created = _did_something(statement) or statement.family == Family.MARIADB  # which logs no other kind
        body = read_table_body(reader, by_server=_maybe_by_server(statement))
        yield Create(name, body, conditional and not created, replaces)


def _maybe_by_server(statement: Statement) -> bool:
    """A row log has the server's own text for CREATE ... SELECT, and for a copy of a temporary table."""
    return bool(_AS_SHOWN.match(statement.sql)) and (statement.thread_specific or "##ddl_xid" not in statement.options)


def read_table_body(reader: TokenReader, *, by_server: bool) -> Alteration | Name:
    """CREATE TABLE from just after the name."""
    if reader.take("LIKE") or reader.take("(", "LIKE"):
        return reader.name()
    body = Alteration(by_server=by_server)
    if reader.at("("):
        refuse_query(reader)
        body.read_list(reader)
    body.read_options(reader)
    if not body.clauses:
        raise UnreadableError("it declares no columns")
    return body


def _alter(name: Name, change: Alteration) -> Iterator[Operation]:
    yield Alter(name, change)
    if change.new_name:
        yield Rename(name, change.new_name)
    if change.split_off:
        yield Create(change.split_off, name)
    if change.absorbed:
        yield Drop(change.absorbed)


def _index_change(statement: Statement, verb: str) -> Alteration:
    reader, change = TokenReader(statement), Alteration()
    reader.skip_settings()
    replaces = reader.at("CREATE", "OR", "REPLACE")
    reader.skip_to({"UNIQUE", "FULLTEXT", "SPATIAL", "INDEX"})
    if verb == "DROP":
        reader.next()
        conditional = reader.take("IF", "EXISTS")
        change.dropped_indexes[reader.identifier().lower()] = conditional
    else:
        index = change.read_index(reader)
        if replaces:
            change.dropped_indexes[index.name.lower()] = True
    return change
