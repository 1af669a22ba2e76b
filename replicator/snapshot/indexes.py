"""A server builds an index faster by sorting than row by row, so a large table gets its plain ones after its rows."""

import re
from collections.abc import Iterable
from typing import Final

from appliers.mysql.server import quote
from replicator.schema.definition import Definition
from thl.events import Statement
from thl.sql import Name

WORTH_IT_ROWS: Final = 10_000
_NAME: Final = rb"`(?:[^`]|``)++`"
_FOREIGN_KEY: Final = re.compile(
    rb" FOREIGN KEY \((%b).* REFERENCES (?:%b\.)?(%b) \((%b)" % (_NAME, _NAME, _NAME, _NAME)
)


def _lower(*quoted: bytes) -> tuple[bytes, ...]:
    return tuple(name.decode(errors="replace").lower().encode() for name in quoted)


def linked_columns(tables: Iterable[tuple[Name, Statement]]) -> set[tuple[bytes, ...]]:
    """The table and first column at each end of each foreign key. Their indexes must be there from the start."""
    return {
        end
        for name, statement in tables
        for own, parent, theirs in _FOREIGN_KEY.findall(statement.sql)
        for end in (_lower(quote(name.name).encode(), own), _lower(parent, theirs))
    }


def split_off_indexes(
    name: Name, statement: Statement, definition: Definition, linked: set[tuple[bytes, ...]]
) -> tuple[Statement, list[Statement]]:
    """The table without them, and what adds them. Only its last indexes can wait, or their order would change."""
    if definition.versioned or any(field.role for field in definition.fields):
        return statement, []
    sql, clauses = statement.sql, list[bytes]()
    for index in reversed(definition.indexes):
        first = quote(index.columns[0]).encode()
        line = re.search(rb",\n  (KEY %b \(.*?)(?=,?\n)" % re.escape(quote(index.name).encode()), sql)
        counts = re.search(rb"\n  %b .* auto_increment" % re.escape(first), _lower(sql)[0])
        if not line or counts or "" in index.columns or _lower(quote(name.name).encode(), first) in linked:
            break
        sql = sql[: line.start()] + sql[line.end() :]
        clauses.insert(0, b"ADD " + line[1])
    alter = b"ALTER TABLE %b %b" % (quote(name.name).encode(), b", ".join(clauses))
    return statement._replace(sql=sql), [statement._replace(sql=alter, size=len(alter))] if clauses else []
