"""One server as a check sees it: its version, its settings and our account on it."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from appliers.mysql.account import read_account
from appliers.mysql.login import Login
from appliers.mysql.server import Connection, identify, query
from replicator.preflight.findings import Finding, ok, warning
from thl.sql import Name
from thl.tables import Family

_OLDEST_TESTED = {Family.MYSQL: (5, 7), Family.MARIADB: (10, 11)}
_OWN_SCHEMAS = ("information_schema", "mysql", "performance_schema", "sys")


class Instance:
    def __init__(self, login: Login, connection: Connection) -> None:
        self.login, self.connection = login, connection
        self.server = identify(connection)
        self.is_mariadb = self.server.family is Family.MARIADB
        self.settings: dict[str, str] = dict(self.rows("SHOW GLOBAL VARIABLES"))
        query(connection, "SET SESSION sql_mode = ''")
        self.account = read_account(connection)

    def rows(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        """Some versions send catalogue text as bytes."""
        return [
            tuple(value.decode(errors="replace") if isinstance(value, bytes) else value for value in row)
            for row in query(self.connection, sql, *arguments)
        ]

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting) == "ON"

    def is_mysql(self, *since: int) -> bool:
        return not self.is_mariadb and self.server.version >= since

    @cached_property
    def tables(self) -> list[Name]:
        """The users' tables that the account can see."""
        listing = "SELECT table_schema, table_name FROM information_schema.tables"
        found = self.rows(f"{listing} WHERE table_type <> 'VIEW' AND table_schema NOT IN %s", _OWN_SCHEMAS)
        return [Name(*row) for row in found]

    def is_also(self, other: "Instance") -> bool:
        """Whether both connections reach one running server. Clones have the same ids, but do not share locks."""
        name = f"replicator check {os.urandom(8).hex()}"
        self.rows("SELECT GET_LOCK(%s, 0)", name)
        return other.rows("SELECT IS_FREE_LOCK(%s)", name) == [(0,)]

    def setting(self, name: str, value: object) -> str:
        """The statement that changes a setting for good."""
        if self.is_mysql(8):
            return f"SET PERSIST {name} = {value};"
        return f"SET GLOBAL {name} = {value};  -- and in the option file"

    def introduce(self) -> Iterator[Finding]:
        family, version = self.server.family, self.server.version
        product = "MariaDB" if self.is_mariadb else "MySQL"
        [(_, cipher)] = self.rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        link = "without TLS" if not cipher else "over verified TLS" if self.login.tls == "verify" else "over TLS"
        yield ok(f"{product} {'.'.join(map(str, version))}, as {self.account.name}, {link}.")
        if version < (oldest := _OLDEST_TESTED[family]):
            yield warning(f"The oldest {product} that the replicator is tested with is {oldest[0]}.{oldest[1]}.")


def in_option_file(*lines: str) -> str:
    """The fix for settings that a running server cannot change."""
    return f"-- In its option file, under [mysqld], then restart it: {', '.join(lines)}"
