"""Reads today's definitions from the source, through SHOW CREATE TABLE and the same parser as logged DDL.

SHOW CREATE TABLE waits for DDL that is committing, so whatever it shows is already in the binlog. It also refuses an
account that sees only some of the columns, where information_schema would show those as the whole table.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

import pymysql
from pymysql.constants import CR

from replicator.schema.ddl.operations import read_table_body
from replicator.schema.ddl.redeclare import ENGINES_WITH_FOREIGN_KEYS
from replicator.schema.ddl.reshape import altered
from replicator.schema.definition import Database, Definition, Unknown
from replicator.schema.schemas import Known, Schemas
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.catalogue import definition
from thl.mysql.client.errors import NO_SUCH_TABLE, NO_TABLE_ACCESS, PASSING, code_of
from thl.mysql.client.grants import has_partial_revokes
from thl.mysql.client.server import Connection, identify, query, quote
from thl.mysql.client.session import configure
from thl.mysql.sql import Name, TokenReader, UnreadableError

_NEVER_LOGGED: Final = ("information_schema", "performance_schema")
_NOBODY: Final = "`thl: no such name`"
_UNREADABLE: Final = "its definition cannot be read"
_SESSION: Final = {
    "sql_mode": "''",
    "sql_quote_show_create": "ON",
    "show_gipk_in_create_table_and_information_schema": "ON",
}
_COUNTER: Final = re.compile(rb"(\n\) ENGINE=\w+) AUTO_INCREMENT=\d+")


class Catalogue:
    """The source's databases and tables as they are now. Each method puts what it reads into `schemas`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._server = identify(connection)
        configure(connection, _SESSION)
        # Servers with many tables have many that are alike.
        self._parse = lru_cache(2000)(self._parse_body)

    def read_settings(self, schemas: Schemas) -> None:
        schemas.set_setting("lower_case", self._server.folds_case)
        schemas.set_setting("listed", not has_partial_revokes(self._connection) and self._sees_all_of(_NOBODY))
        [(engine,)] = query(self._connection, "SELECT LOWER(@@global.default_storage_engine)")
        schemas.set_setting("keys ignored", engine not in ENGINES_WITH_FOREIGN_KEYS)

    def binlogs(self) -> dict[str, int]:
        return {name: size for name, size, *_ in query(self._connection, "SHOW BINARY LOGS")}

    def read_all(self, schemas: Schemas) -> None:
        for (schema,) in query(self._connection, "SHOW DATABASES"):
            if schema not in _NEVER_LOGGED:
                self.read_database(schemas, schema)

    def read_database(self, schemas: Schemas, schema: str) -> None:
        for name in schemas.tables(schema):
            schemas.set_table(name, None)
        try:
            listing = query(self._connection, f"SHOW FULL TABLES FROM {quote(schema)}")
        except pymysql.MySQLError as error:
            schemas.set_database(schema, None if _refusal(error) in NO_SUCH_TABLE else Database())
            return
        self.read_charset(schemas, schema, listed=self._sees_all_of(quote(schema)))
        self.read_tables(schemas, (Name(schema, name) for name, kind in listing if not kind.endswith("VIEW")))

    def read_charset(self, schemas: Schemas, schema: str, listed: bool = False) -> None:
        listing = "SELECT default_character_set_name FROM information_schema.schemata WHERE schema_name = %s"
        charset = next((row[0] for row in query(self._connection, listing, schema)), None)
        schemas.set_database(schema, Database("utf8mb3" if charset == "utf8" else charset, listed))

    def read_tables(self, schemas: Schemas, names: Iterable[Name]) -> None:
        for name in names:
            schemas.set_table(name, self._table(name))

    def _table(self, name: Name) -> Known:
        try:
            _, text, *view = definition(self._connection, "TABLE", *name)
        except pymysql.MySQLError as error:
            code = _refusal(error)
            if code in NO_TABLE_ACCESS:
                return Unknown(f"{_UNREADABLE}: the account has no SELECT privilege on it")
            return None if code in NO_SUCH_TABLE else Unknown(f"{_UNREADABLE}: the source gave error {code}")
        return None if view else self._parse(_COUNTER.sub(rb"\1", text[text.find(b" (\n  `") :]))

    def _parse_body(self, body: bytes) -> Known:
        try:
            change = read_table_body(TokenReader(Statement(body, "", self._server.family, 0, {})), by_server=True)
            assert not isinstance(change, Name)
            return altered(Definition(()), change, self._server.family, None)
        except (UnreadableError, ReplicatorError) as error:
            return Unknown(f"its definition in the catalogue cannot be followed: {error}")

    def _sees_all_of(self, quoted_schema: str) -> bool:
        """The server admits that a table is missing only to an account that could have seen it."""
        try:
            query(self._connection, f"SHOW CREATE TABLE {quoted_schema}.{_NOBODY}")
        except pymysql.MySQLError as error:
            return _refusal(error) in NO_SUCH_TABLE
        return True


def _refusal(error: pymysql.MySQLError) -> int:
    """The server's error code. Raises again what is not about the object asked for, such as a lost connection."""
    code = code_of(error)
    if not code or code in PASSING or CR.CR_ERROR_FIRST <= code <= CR.CR_ERROR_LAST:
        raise error
    return code
