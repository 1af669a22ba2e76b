"""Works out from today's catalogue what the tables were at an older position, and at each DDL since.

Extraction may start behind the source, and the catalogue shows only the present. So:

1. Note the source's position, and collect the DDL between the older position and that one.
2. Read the catalogue. Then look for DDL that was logged meanwhile, and read its tables again, since the catalogue may
   have shown either side of it. A table that keeps changing is marked unknown. All else now holds at one position.
3. Undo the collected DDL, latest first. Before each undo, keep what its tables were just after it. What a statement
   destroyed, such as a dropped column's type, becomes unknown and is never guessed.
4. If that left gaps, replay the DDL of the older binlogs up to the older position. Its result is taken only for
   a table that is unknown, or where it agrees with all that step 3 knows and adds to it.

Whatever comes of this, `matching` checks a definition against the binlog's table map before it names a row.
"""

import hashlib
import logging
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Final, NamedTuple

from replicator.schema import replay
from replicator.schema.ddl.operations import summarize_ddl
from replicator.schema.definition import Database, Definition
from replicator.schema.schemas import Known, Schemas
from replicator.schema.versions import Versions
from thl.errors import ReplicatorError, RetryableError
from thl.events import Statement
from thl.mysql.binlog.codes import FIRST_OFFSET
from thl.mysql.sql import Name, Summary
from thl.position import Position
from thl.tables import Family

if TYPE_CHECKING:
    from replicator.schema.catalogue import Catalogue
    from thl.mysql.client.server import Connection

log = logging.getLogger(__name__)

LOOK_BACK_BYTES: Final = 1 << 30  # of older binlogs, rounded up to whole files
_ATTEMPTS: Final = 4  # at reading a table between two changes to it


@dataclass(frozen=True)
class SchemaSource:
    """The source, as a backfill needs it: its catalogue, its position now, and the statements in its binlog."""

    connection: "Connection"  # in utf8mb4; its session's sql_mode is cleared
    current_position: Callable[[], Position]
    statements_between: Callable[[Position, Position], Iterator[Statement]]  # and none past the second


class AfterDdl(NamedTuple):
    """The tables and databases of one DDL statement that is yet to be extracted, as they were just after it."""

    digest: bytes
    tables: tuple[tuple[str, str, Definition], ...]
    charsets: tuple[tuple[str, str], ...]


class Backfill(NamedTuple):
    """What the catalogue tells of an older position, and of the DDL between then and now."""

    schemas: Schemas  # at the older position
    after_ddl: list[AfterDdl]  # one for each DDL statement from there on
    whole: bool  # it has every table that the account can see


class _UnreadableBinlogError(Exception):
    pass


_Ddl = list[tuple[Statement, Summary]]


def digest(statement: Statement) -> bytes:
    return hashlib.sha256(f"{statement.timestamp} {statement.schema}\0".encode() + statement.sql).digest()[:16]


def backfill(source: SchemaSource, position: Position, only: Collection[Name] | None, *, look_back: bool) -> Backfill:
    """Reads every table, or `only` these and those that DDL since `position` has touched."""
    from replicator.schema.catalogue import Catalogue  # the driver is slow to import

    schemas, catalogue = Schemas(), Catalogue(source.connection)
    catalogue.read_settings(schemas)
    blank = Backfill(Schemas(Versions(schemas.versions.all)), [], whole=False)
    try:
        backlog, end = _read(source, catalogue, schemas, position, only)
    except _UnreadableBinlogError as error:  # extraction will stop there, and should get that far
        log.warning("The source's catalogue is not used, as the binlog ahead cannot be read: %s", error.__cause__)
        return blank
    after_ddl = _walk_back(schemas, backlog)
    if look_back and _gaps(schemas, backlog):
        with suppress(_UnreadableBinlogError):
            _fill_from_older_ddl(schemas, _ddl_before(source, catalogue.binlogs(), position, end, backlog))
    return Backfill(schemas, after_ddl, whole=only is None)


def _read(
    source: SchemaSource, catalogue: "Catalogue", schemas: Schemas, position: Position, only: Collection[Name] | None
) -> tuple[_Ddl, Position]:
    """Steps 1 and 2. Reads the catalogue into `schemas`.

    Returns the DDL since `position`, and the position at which the catalogue was so.
    """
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
        _mark_unknown(schemas, name)
    return backlog, start


def _ddl_between(source: SchemaSource, start: Position, end: Position) -> _Ddl:
    if (start.file, start.offset) == (end.file, end.offset):
        return []
    try:
        return [(ddl, summary) for ddl in source.statements_between(start, end) if (summary := summarize_ddl(ddl))]
    except RetryableError:
        raise
    except (ReplicatorError, ValueError, LookupError, struct.error) as error:
        raise _UnreadableBinlogError from error


def _touched(backlog: _Ddl) -> set[Name]:
    return {name for _, summary in backlog if not summary.temporary for name in summary.objects}


def _mark_unknown(schemas: Schemas, name: Name) -> None:
    for table in [name] if name.name else schemas.tables(name.schema):
        schemas.set_table(table, replay.CHANGED_SINCE)
    if not name.name:
        schemas.set_database(name.schema, Database())


def _walk_back(schemas: Schemas, backlog: _Ddl) -> list[AfterDdl]:
    """Step 3."""
    states, temporary = [], _maybe_temporary(backlog)
    for number, (statement, summary) in reversed(list(enumerate(backlog))):
        names = () if summary.temporary else summary.objects
        tables = [(*name, found) for name in names if isinstance(found := schemas.table(name), Definition)]
        databases = [(name.schema, schemas.database(name.schema)) for name in names if not name.name]
        charsets = [(schema, database.charset) for schema, database in databases if database and database.charset]
        states.append(AfterDdl(digest(statement), tuple(tables), tuple(charsets)))
        replay.undo(schemas, statement._replace(thread_specific=True) if number in temporary else statement, summary)
    return states[::-1]


def _maybe_temporary(backlog: _Ddl) -> set[int]:
    """The RENAME statements of sessions that had used temporary tables: MariaDB does not mark one that moves them."""
    sessions, found = set(), set()
    for number, (statement, summary) in enumerate(backlog):
        if summary.temporary:
            sessions.add(statement.thread_id)
        elif summary.verb == "RENAME" and statement.family == Family.MARIADB and statement.thread_id in sessions:
            found.add(number)
    return found


def _gaps(schemas: Schemas, backlog: _Ddl) -> bool:
    """Whether older DDL could tell more than the catalogue did."""
    touched = _touched(backlog)
    databases = (schemas.database(name.schema) for name in touched if not name.name)
    tables = (schemas.table(name) for name in schemas.all_tables())
    return any(database and not database.charset for database in databases) or any(map(_is_partial, tables))


def _is_partial(value: Known) -> bool:
    return not all(value.detail) if isinstance(value, Definition) else value == replay.CHANGED_SINCE


def _ddl_before(source: SchemaSource, sizes: dict[str, int], position: Position, end: Position, backlog: _Ddl) -> _Ddl:
    """An unbroken run of DDL that leads to `position`."""
    last = end if position.by_gtid else position
    first, size = last.file, last.offset
    for file in reversed([*takewhile(lambda file: file != last.file, sizes)]):
        if size < LOOK_BACK_BYTES:
            first, size = file, size + sizes[file]
    found = _ddl_between(source, Position(first, FIRST_OFFSET, server=end.server), last)
    if not position.by_gtid:
        return found
    count = len(found) - len(backlog)  # a GTID set has a place in this binlog only if all that it lacks comes last
    return found[:count] if count > 0 and found[count:] == backlog else []


def _fill_from_older_ddl(schemas: Schemas, older: _Ddl) -> None:
    """Step 4."""
    past = Schemas()
    past.set_setting("lower_case", schemas.setting("lower_case"))
    past.set_setting("keys ignored", schemas.setting("keys ignored"))
    past.by_ddl = True
    for statement, summary in older:
        replay.follow(past, statement, summary)
    for schema in schemas.schemas():
        database, recalled = schemas.database(schema) or Database(), past.database(schema) or Database()
        for name in {*schemas.tables(schema), *past.tables(schema)}:
            value, earlier = schemas.table(name), past.table(name)
            if isinstance(value, Definition):
                better = isinstance(earlier, Definition) and earlier.improves_on(value)
            else:
                better = (earlier is not None or past.absent(name)) and not schemas.absent(name)
            if better:
                schemas.set_table(name, earlier)
        merged = Database(database.charset or recalled.charset, database.listed or recalled.listed)
        schemas.set_database(schema, None if past.database_absent(schema) and not schemas.tables(schema) else merged)
