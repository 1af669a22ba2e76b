"""The users' schemas and tables on a server, as far as the account can see them."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from thl.mysql.client.server import Connection, identify, query, query_text
from thl.mysql.sql import Name

SYSTEM_SCHEMAS: Final = ("information_schema", "mysql", "performance_schema", "sys")
_WITH_SNAPSHOTS: Final = frozenset({"INNODB", "ROCKSDB", "TOKUDB"})
_ROWS_ELSEWHERE: Final = frozenset({"MRG_MYISAM", "FEDERATED", "BLACKHOLE", "CONNECT", "SPIDER", "SPHINX", "OQGRAPH"})


class Listed(NamedTuple):
    """One table, view or sequence, as information_schema lists it."""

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


def list_schemas(connection: Connection) -> list[str]:
    """Without the server's own, and without stray folders of its data directory."""
    names = [name for (name,) in query_text(connection, "SHOW DATABASES")]
    return [name for name in names if name not in SYSTEM_SCHEMAS and not name.startswith("#mysql50#")]


def has_table(connection: Connection, schema: str, name: str) -> bool:
    listed = "SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
    return bool(query(connection, listed, schema, name))


def present(connection: Connection, tables: Iterable[Name]) -> set[Name]:
    """Those of these tables and views that are there, as the server compares names."""
    fold = identify(connection).fold
    found = {fold(table.name) for table in list_tables(connection)}
    return {name for name in tables if fold(name) in found}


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
