"""The target's table definitions, kept for as long as they hold."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pymysql

from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.pipeline import Pipeline
from appliers.mysql.links import Links
from thl.mysql.client.catalogue import ABSENT, TRIGGER_FLAGS, TargetTable, describe, digest, fingerprint
from thl.mysql.client.errors import code_of
from thl.mysql.client.server import Connection, Server, query, quote
from thl.mysql.sql import Name

_OF_SCHEMA = (
    "SELECT EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_type = 'BASE TABLE'"
    " AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')),"
    " EXISTS (SELECT 1 FROM information_schema.routines WHERE routine_schema = %s AND routine_type = 'FUNCTION')"
)


class TableCache:
    """The definitions that we have read of the target's tables. `lock` finds out if someone has altered one."""

    def __init__(self, connection: Connection, pipeline: Pipeline) -> None:
        self._connection, self._pipeline = connection, pipeline
        self._known: dict[tuple[str, str], TargetTable | None] = {}
        self._links = Links(connection)
        self._schemas: dict[str, tuple[bool, bool]] = {}

    def table(self, schema: str, name: str) -> TargetTable | None:
        """As it is now. The same object, for as long as its definition holds."""
        now = fingerprint(self._connection, "TABLE", schema, name)
        known = self._known.get((schema, name))
        if known is None or known.fingerprint != now:
            found, links = describe(self._connection, schema, name), self._links.of(Name(schema, name))
            known = self._known[schema, name] = found and replace(found, fingerprint=now, links=links)
        return known

    def forget(self, changed: Sequence[Name] | None) -> None:
        """After DDL on these tables, or with None after any change."""
        self._known.clear()
        self._schemas.clear()
        self._links.forget(changed)

    def lock(self, tables: Collection[TargetTable], opening: Sequence[Step], *, triggers: bool) -> bool:
        """Takes the metadata locks that writing would, and returns whether the tables are still as we read them.

        No one can alter them from then until the transaction ends. It is one packet, which starts with `opening`.
        """
        steps = list(opening)
        expected: list[object] = []
        for table in tables:
            path = quote(table.schema, table.name)
            steps.append(Step(f"DO (SELECT 1 FROM {path} WHERE 0 FOR UPDATE)".encode()))
            steps.append(Step(f"SHOW CREATE TABLE {path}".encode()))
            expected.append(table.fingerprint)
            if triggers:
                names = tuple(self._connection.escape(name) for name in (table.schema, table.name))
                steps.append(Step((TRIGGER_FLAGS % names).encode()))
                expected.append(digest((int(table.has_triggers), int(table.has_unguarded_triggers))))
        try:
            return list(map(digest, self._pipeline.fetch(steps))) == expected
        except pymysql.Error as error:
            if code_of(error) in ABSENT and any(self.table(each.schema, each.name) is not each for each in tables):
                return False
            raise

    def non_transactional(self, written: Sequence[Name], default_schema: str) -> dict[str, TargetTable | None]:
        """Such tables among those that a statement names, by name.

        A schema's name with None stands for those that it may reach there through a trigger, view or function.
        """
        tables = [self._known[name] if name in self._known else self.table(*name) for name in written]
        found: dict[str, TargetTable | None] = {str(each): each for each in tables if each and not each.transactional}
        runs_code = any(table is None or table.has_triggers for table in tables)
        for schema in {default_schema, *(name.schema for name in written)}:
            if schema not in self._schemas:
                [self._schemas[schema]] = query(self._connection, _OF_SCHEMA, schema, schema)
            has_such_tables, has_functions = self._schemas[schema]
            if has_such_tables and (runs_code or has_functions):
                found[schema] = None
        return found


def see_new_definitions(connection: Connection, server: Server) -> None:
    """From MySQL 8 on, information_schema shows a transaction's snapshot, which hides an ALTER or a new trigger."""
    if server.is_mysql(8):
        read_committed(connection)


def read_committed(connection: Connection) -> None:
    """Sets that isolation level, unless the session logs statements, and so could not write at it."""
    if query(connection, "SELECT @@log_bin AND @@binlog_format = 'STATEMENT'") == [(0,)]:
        query(connection, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
