"""Column definitions that servers understand differently: a column's own REFERENCES, and a new NOT NULL JSON."""

import logging
from collections.abc import Iterator
from typing import Final, NamedTuple

from appliers.mysql.statements.session import Session
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.server import query, quote
from thl.mysql.sql import Name, Summary
from thl.mysql.sql.editing import Edit, Words, mentions
from thl.mysql.sql.versions import Release
from thl.tables import Family

log = logging.getLogger(__name__)

_NOT_COLUMNS: Final = frozenset(
    {"CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "CHECK", "PARTITION"}
    | {"LIKE", "SELECT", "WITH"}
)


class Definition(NamedTuple):
    """A column that a statement creates or adds."""

    span: range  # of its words, from its name on
    listed: bool  # it stands in parentheses, and not directly after an ADD


def definitions(words: Words, verb: str) -> Iterator[Definition]:
    found: list[Definition] = []
    if verb == "CREATE":
        after_table = [index for index in words.find("(") if index > min(words.find("TABLE"), default=0)]
        found += [Definition(span, listed=True) for index in after_table[:1] for span in words.items(index + 1)]
    for index in words.find("ADD") if verb == "ALTER" else ():
        start = index + 1 + words.at(index + 1, "COLUMN")
        start += 3 * words.at(start, "IF", "NOT", "EXISTS")
        if words.at(start, "("):
            found += [Definition(span, listed=True) for span in words.items(start + 1)]
        else:
            found += [Definition(span, listed=False) for span in words.items(start, "PARTITION")[:1]]
    return (column for column in found if words.keywords[column.span[0]] not in _NOT_COLUMNS)


def reference_edits(words: Words, statement: Statement, summary: Summary, session: Session) -> Iterator[Edit]:
    """A column's own REFERENCES becomes a foreign key on the target only if it did on the source."""
    target = session.release
    target_makes_key = target.honours_column_references
    for column in definitions(words, summary.verb):
        start = next((index for index in column.span if words.at(index, "REFERENCES")), None)
        if start is None:
            continue
        clause = range(start, column.span.stop - _placement_length(words, column))
        if not _source_made_key(statement, target):
            yield from words.remove(clause) if target_makes_key else ()
        elif not target_makes_key or statement.family != target.family:
            yield from _as_foreign_key(words, column, clause)
            yield from _parent_columns(words, column, clause, statement, summary, session)


def _source_made_key(statement: Statement, target: Release) -> bool:
    if source := Release.of(statement):
        return source.honours_column_references
    same_family = statement.family == target.family
    made = target.honours_column_references if same_family else statement.family == Family.MARIADB
    log.warning(
        "The THL does not record the source's version here. A column's own REFERENCES is taken as %s.",
        "a foreign key" if made else "no foreign key",
    )
    return made


def _placement_length(words: Words, column: Definition) -> int:
    """The number of words in the FIRST or AFTER name that ends an ADD."""
    end = column.span.stop
    for length, keyword in ((2, "AFTER"), (1, "FIRST")):
        if words.at(end - length, keyword) and words.keywords[end - length - 1] not in ("REFERENCES", "."):
            return length
    return 0


def _as_foreign_key(words: Words, column: Definition, clause: range) -> Iterator[Edit]:
    """Ends the column's definition before the clause, and makes the clause a constraint of the table."""
    start = next((at for at in (clause.start - 2, clause.start - 1) if words.at(at, "CONSTRAINT")), clause.start)
    constraint, placement = range(start, clause.start), range(clause.stop, column.span.stop)
    yield from words.remove([*constraint, *placement])
    parts = (words.written(placement), b"" if column.listed else b"ADD", words.written(constraint))
    text = b"%b, %b %b FOREIGN KEY (%b) REFERENCES" % (*parts, words.written(column.span[:1]))
    yield words.replace(clause.start, 1, text)


def _parent_columns(
    words: Words, column: Definition, clause: range, statement: Statement, summary: Summary, session: Session
) -> Iterator[Edit]:
    """Where the clause names none, MariaDB means the parent's column of the same name, and MySQL its primary key."""
    last = clause.start + (3 if words.at(clause.start + 2, ".") else 1)
    if words.at(last + 1, "("):
        return
    if statement.family == Family.MARIADB:
        columns = words.written(column.span[:1])
    else:
        schema = words.tokens[last - 2].text if words.at(last - 1, ".") else summary.objects[0].schema
        columns = _primary_key(Name(schema, words.tokens[last].text), session)
    yield Edit(words.tokens[last].end, words.tokens[last].end, b" (%b) " % columns)


def _primary_key(table: Name, session: Session) -> bytes:
    listing = (
        "SELECT column_name FROM information_schema.statistics"
        " WHERE table_schema = %s AND table_name = %s AND index_name = 'PRIMARY' ORDER BY seq_in_index"
    )
    columns = ", ".join(quote(name) for (name,) in query(session.connection, listing, *table))
    if not columns:
        raise ReplicatorError(
            f"A column REFERENCES {table} without naming its columns, and the target has no primary key of that table "
            "to take them from. Make the same change on the target by hand, and skip this transaction."
        )
    return columns.encode()


def fill_edits(statement: Statement, summary: Summary, session: Session) -> Iterator[Edit]:
    """Gives the existing rows the value that the source gave them in a new NOT NULL JSON column.

    MySQL fills it with the JSON null. MariaDB fills it with '', which only a text column can hold.
    """
    for words, type_at in filled_columns(statement, summary, session, "JSON"):
        if statement.family == Family.MYSQL:
            yield words.after(type_at, "DEFAULT 'null'")
        else:
            yield words.replace(type_at, 1, b"LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")


def after_fill(statement: Statement, summary: Summary, session: Session) -> list[str]:
    """The statements that drop the defaults of `fill_edits`. They can run twice, as they do after a crash."""
    if statement.family != Family.MYSQL or not summary.objects:
        return []
    table = summary.objects[-1]  # its new name, if the ALTER renamed it too
    columns = filled_columns(statement, summary._replace(objects=(table,)), session, "JSON")
    return [
        f"ALTER TABLE {quote(*table)} ALTER COLUMN {quote(words.tokens[type_at - 1].text)} DROP DEFAULT"
        for words, type_at in columns
    ]


def filled_columns(
    statement: Statement, summary: Summary, session: Session, data_type: str
) -> Iterator[tuple[Words, int]]:
    """Each NOT NULL column of that type, without a default, that the other family added to a table with rows.

    It comes as the statement's words, and the place of its type among them.
    """
    across = statement.family != session.server.family
    if not across or (summary.verb, summary.kind) != ("ALTER", "TABLE") or not mentions(statement, data_type):
        return
    words = Words(statement)
    for span, _ in definitions(words, summary.verb):
        own = [index for index in span[1:] if words.depths[index] == words.depths[span.start]]
        required = any(words.at(index, "NOT", "NULL") for index in own)
        has_value = any(words.keywords[index] in ("DEFAULT", "AS") for index in own)
        if words.at(span.start + 1, data_type) and required and not has_value and session.has_rows(summary.objects[0]):
            yield words, span.start + 1
