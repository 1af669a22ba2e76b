"""The tables and databases of one server, as far as they are known."""

from collections.abc import Iterator
from typing import Any, Final

import msgpack

from replicator.schema.definition import Database, Definition, Unknown
from replicator.schema.store import Version, Versions
from thl.sql import Name

Known = Definition | Unknown | None  # None: no such table, as far as the history has seen

_TABLES: Final = "tables/"  # and the database's name
_DATABASES: Final = "databases"
_SETTINGS: Final = "settings"


class Schemas:
    """Every change is stamped with `seqno` and `by_ddl`, which the caller keeps current."""

    def __init__(self, versions: Versions | None = None) -> None:
        self.versions = versions or Versions()
        self.seqno = self.versions.entries[-1][2].seqno if self.versions.entries else -1
        self.by_ddl = False

    def put(self, group: str, name: str, value: Any) -> None:
        packed, before = msgpack.packb(value), self.versions.of(group, name)
        if not before or before[-1].packed != packed or (self.by_ddl and group.startswith(_TABLES)):
            self.versions.add(group, name, Version(self.seqno, self.by_ddl, packed))

    def setting(self, name: str) -> Any:
        return self.versions.get(_SETTINGS, name)

    def set_setting(self, name: str, value: Any) -> None:
        self.put(_SETTINGS, name, value)

    def fold(self, name: Name) -> Name:
        """The name as the server compares it."""
        return Name(name.schema.lower(), name.name.lower()) if self.setting("lower_case") else name

    def table(self, name: Name) -> Known:
        versions = self.table_versions(name)
        return known(versions[-1]) if versions else None

    def table_versions(self, name: Name) -> list[Version]:
        schema, table = self.fold(name)
        return self.versions.of(_TABLES + schema, table)

    def set_table(self, name: Name, value: Known) -> None:
        schema, table = self.fold(name)
        self.put(_TABLES + schema, table, value)

    def absent(self, name: Name) -> bool:
        """Whether it is certain that there is no such table."""
        if versions := self.table_versions(name):
            return versions[-1].value is None
        database = self.database(name.schema)
        return database is not None and database.listed

    def tables(self, schema: str) -> list[Name]:
        schema = self.fold(Name(schema, "")).schema
        return [Name(schema, name) for name in self.versions.names(_TABLES + schema)]

    def all_tables(self) -> list[Name]:
        return [name for schema in self.schemas() for name in self.tables(schema)]

    def schemas(self) -> list[str]:
        """Those that are known themselves, or through a table."""
        groups = (group for group in self.versions.groups() if group.startswith(_TABLES) and self.versions.names(group))
        return sorted({*self.versions.names(_DATABASES), *(group.removeprefix(_TABLES) for group in groups)})

    def database(self, schema: str) -> Database | None:
        stored = self.versions.get(_DATABASES, self.fold(Name(schema, "")).schema)
        return Database(*stored) if stored else None

    def set_database(self, schema: str, value: Database | None) -> None:
        self.put(_DATABASES, self.fold(Name(schema, "")).schema, value)

    def losses(self) -> Iterator[tuple[Name, int, Unknown]]:
        """Each time that a table became unknown, and at which seqno."""
        for group, table, version in self.versions.entries:
            if group.startswith(_TABLES) and is_unknown(version) and isinstance(value := known(version), Unknown):
                yield Name(group.removeprefix(_TABLES), table), version.seqno, value


def is_unknown(version: Version) -> bool:
    """Without unpacking it: an Unknown is the only array of two."""
    return version.packed[0] == 0x92


def known(version: Version) -> Known:
    stored = version.value
    return None if stored is None else Unknown(*stored) if is_unknown(version) else Definition.load(stored)
