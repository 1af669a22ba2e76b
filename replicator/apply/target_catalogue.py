"""What the transforms ask of a MySQL target. They ask seldom, so each question has a connection of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from replicator.rules.foreign_keys import ForeignKey, read_foreign_keys
from thl.mysql.client.catalogue import TargetColumn, describe
from thl.mysql.client.errors import explained
from thl.mysql.client.listing import present
from thl.mysql.client.login import Login, connect
from thl.mysql.client.programs import list_programs
from thl.mysql.client.server import Connection, query, query_text
from thl.mysql.sql import Name

_OF_TABLE = "table_schema = %s AND table_name = %s"


@contextmanager
def connected(login: Login, doing: str) -> Iterator[Connection]:
    with explained(f"{doing} on {login.address}"), connect(login) as connection:
        yield connection


class TargetCatalogue:
    """The target's definitions as they are now, by its own names.

    They hold for an event only if all before it has been applied.
    """

    def __init__(self, login: Login) -> None:
        self._login = login

    def foreign_keys(self) -> list[ForeignKey]:
        with connected(self._login, "reading the foreign keys") as connection:
            return read_foreign_keys(connection)

    def lacks(self, tables: Sequence[Name], functions: Sequence[Name]) -> Name | None:
        """The first of them that is not there. A view counts as a table."""
        questions = [
            *((name, f"tables WHERE {_OF_TABLE}") for name in tables),
            *((name, "routines WHERE routine_schema = %s AND routine_name = %s") for name in functions),
        ]
        with connected(self._login, "listing the tables") as connection:
            for name, listing in questions:
                if not query(connection, f"SELECT 1 FROM information_schema.{listing}", *name):
                    return name
        return None

    def present(self, tables: Sequence[Name]) -> set[Name]:
        """Those of these tables and views that are there."""
        with connected(self._login, "listing the tables") as connection:
            return present(connection, tables)

    def programs(self, wanted: Sequence[tuple[str, Name]]) -> list[tuple[str, Name]]:
        """Those of these routines and events, each with its kind, that are there."""
        with connected(self._login, "listing the stored code") as connection:
            found = {(program.kind, program.name) for program in list_programs(connection)} if wanted else set()
        return [program for program in wanted if program in found]

    def tables(self, schema: str) -> list[Name]:
        listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = %s AND table_type <> 'VIEW'"
        with connected(self._login, "listing the tables") as connection:
            return sorted(Name(schema, name) for (name,) in query_text(connection, listing, schema))

    def columns(self, table: Name) -> Sequence[TargetColumn]:
        """Empty if there is no such table."""
        with connected(self._login, f"reading the columns of {table}") as connection:
            found = describe(connection, *table)
        return found.columns if found else ()

    def indexes(self, table: Name) -> set[str]:
        """Their names, in lower case."""
        return self._names(f"SELECT index_name FROM information_schema.statistics WHERE {_OF_TABLE}", table)

    def has_key(self, table: Name, name: str) -> bool:
        """Whether the table has an index or a constraint of that name."""
        constraints = f"SELECT constraint_name FROM information_schema.table_constraints WHERE {_OF_TABLE}"
        return name.lower() in self.indexes(table) or name.lower() in self._names(constraints, table)

    def _names(self, listing: str, table: Name) -> set[str]:
        with connected(self._login, f"reading the keys of {table}") as connection:
            return {name.lower() for (name,) in query_text(connection, listing, *table)}
