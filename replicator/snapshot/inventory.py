"""What the source has to copy."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from appliers.mysql.server import Connection, Server, query
from replicator.filters import Filter
from replicator.schema.ddl.operations import read_table_body
from replicator.schema.ddl.reshape import altered
from replicator.schema.definition import Definition
from replicator.snapshot.images import table_of
from replicator.snapshot.indexes import WORTH_IT_ROWS, referenced_columns, split_off_indexes
from replicator.snapshot.mending import mended
from replicator.snapshot.objects import Objects, in_dependency_order
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.sql import Name, Reader, UnreadableError
from thl.tables import Table

SYSTEM_SCHEMAS: Final = ("information_schema", "mysql", "performance_schema", "sys")
_WITH_SNAPSHOTS: Final = frozenset({"INNODB", "ROCKSDB", "TOKUDB"})
_ROWS_ELSEWHERE: Final = frozenset({"MRG_MYISAM", "FEDERATED", "BLACKHOLE", "CONNECT", "SPIDER", "SPHINX", "OQGRAPH"})


class Listed(NamedTuple):
    name: Name
    kind: str  # as information_schema has it
    engine: str
    rows: int  # the server's guess

    @property
    def has_rows(self) -> bool:
        return not self.kind.endswith("VIEW") and self.engine not in _ROWS_ELSEWHERE

    @property
    def needs_lock(self) -> bool:
        """No transaction can see it as it was."""
        return self.has_rows and (self.engine not in _WITH_SNAPSHOTS or self.kind == "SEQUENCE")


class SourceTable(NamedTuple):
    listed: Listed
    statement: Statement
    definition: Definition
    table: Table
    afterwards: Sequence[Statement] = ()  # once it has its rows


@dataclass
class Contents:
    """In the order of the copy. Rows come after the views, so that no trigger fires on them."""

    databases: list[Statement] = field(default_factory=list)  # and tablespaces
    tables: list[SourceTable] = field(default_factory=list)
    routines: list[Statement] = field(default_factory=list)
    views: list[Statement] = field(default_factory=list)
    triggers_and_events: list[Statement] = field(default_factory=list)
    left_out: list[Name] = field(default_factory=list)  # that no target wants
    broken_views: list[Name] = field(default_factory=list)


def list_tables(connection: Connection) -> list[Listed]:
    """The users' tables, views and sequences."""
    columns = ", ".join(f"CAST({name} AS BINARY)" for name in ("table_schema", "table_name", "table_type", "engine"))
    listing = f"SELECT {columns}, table_rows FROM information_schema.tables"
    rows = query(connection, f"{listing} WHERE CAST(table_schema AS BINARY) NOT IN %s", SYSTEM_SCHEMAS)
    return [
        Listed(Name(schema.decode(), name.decode()), kind.decode(), (engine or b"").decode().upper(), int(count or 0))
        for schema, name, kind, engine, count in sorted(rows, key=lambda row: row[:2])
        if kind != b"TEMPORARY"
    ]


class Inventory:
    """Copies what passes any of the filters. It remembers tables, so that a second reading is quick."""

    def __init__(self, connection: Connection, server: Server, filters: Sequence[Filter]) -> None:
        self._connection, self._server, self._filters = connection, server, filters
        self._objects = Objects(connection, server)
        self._tables: dict[Name, SourceTable] = {}

    def forget(self, changed: Collection[Name]) -> None:
        """`changed` is in lower case. A table's foreign keys follow a change to its parent."""
        for name, table in list(self._tables.items()):
            if is_among(name, changed) or b" FOREIGN KEY (" in table.statement.sql:
                del self._tables[name]

    def read(self, pulse: Callable[[], None]) -> Contents:
        contents, objects, views = Contents(), self._objects, {}
        schemas = [name.decode() for (name,) in query(self._connection, "SHOW DATABASES")]
        schemas = [name for name in schemas if name not in SYSTEM_SCHEMAS and not name.startswith("#mysql50#")]
        for schema in schemas:
            if self.wants(Name(schema, "")):
                contents.databases += objects.database(schema)
            else:
                contents.left_out.append(Name(schema, ""))
        copied = {schema for schema in schemas if self.wants(Name(schema, ""))}
        for listed in [each for each in list_tables(self._connection) if each.name.schema in copied]:
            pulse()
            if not self.wants(name := listed.name):
                contents.left_out.append(name)
            elif not listed.kind.endswith("VIEW"):
                self._tables[name] = self._tables.get(name) or self._table(listed)
                contents.tables.append(self._tables[name])
            elif view := objects.view(name):
                views[name] = view
            else:
                contents.broken_views.append(name)
        contents.tables.sort(key=lambda table: table.listed.kind != "SEQUENCE")  # a column's default may draw on one
        contents.databases += objects.tablespaces(table.statement for table in contents.tables)
        contents.tables = _with_late_indexes(contents.tables)
        contents.views = in_dependency_order(views)
        for statements, listing in (
            (contents.routines, "routine_type, routine_schema, routine_name, '' FROM {}.routines ORDER BY 1, 2, 3"),
            (
                contents.triggers_and_events,
                "'TRIGGER', trigger_schema, trigger_name, event_object_table FROM {}.triggers ORDER BY action_order",
            ),
            (contents.triggers_and_events, "'EVENT', event_schema, event_name, '' FROM {}.events ORDER BY 2, 3"),
        ):
            for row in query(self._connection, f"SELECT {listing.format('information_schema')}"):
                pulse()
                kind, schema, program, table = (value.decode() for value in row)
                if schema in copied and self.wants(Name(schema, table)):
                    statements.append(objects.program(kind, Name(schema, program)))
        return contents

    def wants(self, name: Name) -> bool:
        return any(each.wants(*name) if name.name else each.wants_schema(name.schema) for each in self._filters)

    def _table(self, listed: Listed) -> SourceTable:
        name = listed.name
        statement = self._objects.table("TABLE", name)
        definition = self._definition(name, statement)
        if (whole := mended(self._connection, name, statement, definition)) != statement:
            statement, definition = whole, self._definition(name, whole)
        if listed.kind == "SEQUENCE":
            statement = self._objects.table("SEQUENCE", name)
        return SourceTable(listed, statement, definition, table_of(name, definition, self._server.family))

    def _definition(self, name: Name, statement: Statement) -> Definition:
        body = statement._replace(sql=statement.sql[statement.sql.find(b" (\n  `") :])
        try:
            change = read_table_body(Reader(body), by_server=False)
            assert not isinstance(change, Name)
            return altered(Definition(()), change, self._server.family, None)
        except UnreadableError as error:
            raise ReplicatorError(
                f"Cannot copy {name}: {error}. Leave it out with every target's `ignore`, and report it."
            ) from None


def _with_late_indexes(tables: list[SourceTable]) -> list[SourceTable]:
    referenced = referenced_columns(table.statement for table in tables)

    def split(table: SourceTable) -> SourceTable:
        statement, afterwards = split_off_indexes(table.listed.name, table.statement, table.definition, referenced)
        return table._replace(statement=statement, afterwards=afterwards)

    return [split(t) if t.listed.engine == "INNODB" and t.listed.rows >= WORTH_IT_ROWS else t for t in tables]


def is_among(name: Name, changed: Collection[Name]) -> bool:
    """Letter case is ignored, as some servers do. `changed` is in lower case, and may hold whole schemas."""
    schema = name.schema.lower()
    return Name(schema, name.name.lower()) in changed or Name(schema, "") in changed
