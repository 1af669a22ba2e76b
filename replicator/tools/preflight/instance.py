"""One server as a check sees it: its version, its settings and our account on it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from replicator.copy.inventory import definition_of
from replicator.copy.objects import Objects
from replicator.copy.row_images import table_of
from replicator.tools.preflight.findings import Finding, ok, warning
from thl.events import Statement
from thl.mysql.bookkeeping import is_bookkeeping
from thl.mysql.client.errors import unless_it_fails
from thl.mysql.client.grants import list_accounts, read_account
from thl.mysql.client.listing import SYSTEM_SCHEMAS, list_tables
from thl.mysql.client.login import Login
from thl.mysql.client.programs import Program, list_programs, list_views
from thl.mysql.client.server import Connection, identify, query, query_text
from thl.mysql.client.session import open_session
from thl.mysql.sql import Name
from thl.tables import Family, Table

ACTIVE_PLUGINS = "SELECT plugin_name FROM information_schema.plugins WHERE plugin_status = 'ACTIVE'"

_OLDEST_TESTED = {Family.MYSQL: (5, 7), Family.MARIADB: (10, 11)}
_NEWEST_TESTED = {Family.MYSQL: (9, 7), Family.MARIADB: (11, 8)}


class Instance:
    """A server that is being checked. It shows only what the account may see."""

    def __init__(self, login: Login, connection: Connection) -> None:
        self.login, self.connection = login, connection
        self.server = identify(connection)
        self.settings: dict[str, str] = dict(self.rows("SHOW GLOBAL VARIABLES"))
        query(connection, "SET SESSION sql_mode = ''")
        self.account = read_account(connection)
        self.sessions = ExitStack()  # those that it opens by itself

    def rows(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        return query_text(self.connection, sql, *arguments)

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting) == "ON"

    @cached_property
    def tables(self) -> list[Name]:
        """The users' tables that the account can see."""
        listed = list_tables(self.connection)
        return [each.name for each in listed if each.kind != "VIEW" and not is_bookkeeping(*each.name)]

    @cached_property
    def programs(self) -> list[Program]:
        """The users' views, routines, triggers and events."""
        found = [*list_programs(self.connection), *list_views(self.connection)]
        return [program for program in found if program.name.schema not in SYSTEM_SCHEMAS]

    def has(self, program: Program) -> bool:
        return (program.kind, self.server.fold(program.name)) in self._program_names

    @cached_property
    def _program_names(self) -> set[tuple[str, Name]]:
        return {(program.kind, self.server.fold(program.name)) for program in self.programs}

    @cached_property
    def accounts(self) -> set[tuple[str, str]] | None:
        """None if ours may not list them."""
        with unless_it_fails():
            return set(list_accounts(self.connection))
        return None

    def lacks_account(self, user: str, host: str) -> bool:
        """False if ours may not list the accounts."""
        return self.accounts is not None and (user, host.lower()) not in {(u, h.lower()) for u, h in self.accounts}

    @cached_property
    def names(self) -> list[Name]:
        """Of every schema, table and view that the account can see, the server's own too."""
        tables = self.rows("SELECT table_schema, table_name FROM information_schema.tables")
        return [*(Name(schema, "") for (schema,) in self.rows("SHOW DATABASES")), *map(Name._make, tables)]

    def known_privileges(self) -> set[str]:
        return {name.upper() for name, *_ in self.rows("SHOW PRIVILEGES")}

    def logged_table(self, name: Name) -> tuple[Statement, Table] | None:
        """Its CREATE TABLE, and the table as its rows would describe it. None if the account may not read it."""
        with unless_it_fails():
            create = self.objects.table("TABLE", name)._replace(schema=name.schema)
            return create, table_of(name, definition_of(name, create), self.server.family)
        return None

    @cached_property
    def objects(self) -> Objects:
        """Gives each object's definition as a snapshot would."""
        connection = open_session(self.login)
        self.sessions.callback(connection.abort)
        return Objects(connection, self.server)

    def is_also(self, other: "Instance") -> bool:
        """Whether both connections reach one running server. Clones have the same ids, but do not share locks."""
        name = f"replicator check {os.urandom(8).hex()}"
        self.rows("SELECT GET_LOCK(%s, 0)", name)
        return other.rows("SELECT IS_FREE_LOCK(%s)", name) == [(0,)]

    def setting(self, name: str, value: object) -> str:
        """The statement that changes a setting for good."""
        if self.server.is_mysql(8):
            return f"SET PERSIST {name} = {value};"
        return f"SET GLOBAL {name} = {value};  -- and in the option file"

    def introduce(self) -> Iterator[Finding]:
        family, version = self.server.family, self.server.version
        product = "MariaDB" if self.server.is_mariadb else "MySQL"
        [(_, cipher)] = self.rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        verified = self.login.resolved().tls.startswith("verify")
        link = "without TLS" if not cipher else "over verified TLS" if verified else "over TLS"
        yield ok(f"{product} {'.'.join(map(str, version))}, as {self.account.name}, {link}.")
        if version < (oldest := _OLDEST_TESTED[family]):
            yield warning(f"The oldest {product} that the replicator is tested with is {oldest[0]}.{oldest[1]}.")
        if version[:2] > (newest := _NEWEST_TESTED[family]):
            yield warning(
                f"{product} {version[0]}.{version[1]} is newer than {newest[0]}.{newest[1]}, the newest that the "
                "replicator is tested with. Look for a newer replicator, and compare the data with `trepctl check`."
            )


def in_option_file(*lines: str) -> str:
    """The fix for settings that a running server cannot change."""
    return f"-- In its option file, under [mysqld], then restart it: {', '.join(lines)}"
