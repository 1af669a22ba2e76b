"""Works out from today's catalogue what the tables were at an older position, and at each DDL since."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from replicator.schema import replay
from replicator.schema.ddl.operations import summarize_ddl
from replicator.schema.definition import Database, Definition, Unknown
from replicator.schema.schemas import Schemas
from thl.events import Statement
from thl.position import Position
from thl.sql import Name, Summary
from thl.tables import Family

if TYPE_CHECKING:
    import pymysql

_ATTEMPTS: Final = 4  # at reading a table between two changes to it


@dataclass(frozen=True)
class Source:
    connection: "pymysql.Connection[Any]"  # in utf8mb4; its session's sql_mode is cleared
    current_position: Callable[[], Position]
    statements_between: Callable[[Position, Position], Iterator[Statement]]


class Lesson(NamedTuple):
    """What the catalogue shows to be true just after one DDL statement that is yet to be extracted."""

    digest: bytes
    tables: tuple[tuple[str, str, Definition], ...]
    charsets: tuple[tuple[str, str], ...]


class Survey(NamedTuple):
    schemas: Schemas  # at the older position
    lessons: list[Lesson]  # one for each DDL statement from there on


_Ddl = list[tuple[Statement, Summary]]


def digest(statement: Statement) -> bytes:
    return hashlib.sha256(f"{statement.timestamp} {statement.schema}\0".encode() + statement.sql).digest()[:16]


def survey(source: Source, position: Position, only: Collection[Name] | None) -> Survey:
    """Reads every table, or `only` these and those that DDL since `position` has touched."""
    from replicator.schema.catalogue import Catalogue  # the driver is slow to import

    schemas, catalogue = Schemas(), Catalogue(source.connection)
    catalogue.read_settings(schemas)
    start = source.current_position()
    backlog = _ddl_between(source, position, start)
    stale = {*only, *_touched(backlog)} if only is not None else set()
    if only is None:
        catalogue.read_all(schemas)
    for _ in range(_ATTEMPTS):
        for schema in {name.schema for name in stale}:
            if Name(schema, "") in stale:
                catalogue.read_database(schemas, schema)
            elif schemas.database(schema) is None:
                catalogue.read_charset(schemas, schema)
        catalogue.read_tables(schemas, (name for name in stale if name.name))
        # The catalogue may show either side of DDL that ran while it was read.
        end = source.current_position()
        racing = _ddl_between(source, start, end)
        backlog, stale, start = backlog + racing, _touched(racing), end
        if not stale:
            break
    for name in stale:
        _blur(schemas, name)
    return Survey(schemas, _walk_back(schemas, backlog))


def _ddl_between(source: Source, start: Position, end: Position) -> _Ddl:
    if start[:2] == end[:2]:
        return []
    return [(found, summary) for found in source.statements_between(start, end) if (summary := summarize_ddl(found))]


def _touched(backlog: _Ddl) -> set[Name]:
    return {name for _, summary in backlog if not summary.temporary for name in summary.objects}


def _blur(schemas: Schemas, name: Name) -> None:
    for table in [name] if name.name else schemas.tables(name.schema):
        schemas.set_table(table, Unknown("it kept changing while the catalogue was read"))
    if not name.name:
        schemas.set_database(name.schema, Database())


def _walk_back(schemas: Schemas, backlog: _Ddl) -> list[Lesson]:
    lessons, temporary = [], _maybe_temporary(backlog)
    for number, (statement, summary) in reversed(list(enumerate(backlog))):
        names = () if summary.temporary else summary.objects
        tables = [(*name, found) for name in names if isinstance(found := schemas.table(name), Definition)]
        databases = [(name.schema, schemas.database(name.schema)) for name in names if not name.name]
        charsets = [(schema, database.charset) for schema, database in databases if database and database.charset]
        lessons.append(Lesson(digest(statement), tuple(tables), tuple(charsets)))
        replay.undo(schemas, statement._replace(thread_specific=True) if number in temporary else statement, summary)
    return lessons[::-1]


def _maybe_temporary(backlog: _Ddl) -> set[int]:
    """The RENAME statements of sessions that had used temporary tables: MariaDB does not mark one that moves them."""
    sessions, found = set(), set()
    for number, (statement, summary) in enumerate(backlog):
        if summary.temporary:
            sessions.add(statement.thread_id)
        elif summary.verb == "RENAME" and statement.family == Family.MARIADB and statement.thread_id in sessions:
            found.add(number)
    return found
