"""Who a server is, and small helpers for talking to one."""

import re
from typing import Any, NamedTuple

from thl.mysql.client.driver import Connection as Connection
from thl.mysql.rows import JsonDialect
from thl.mysql.sql import Name
from thl.mysql.sql.quoting import quote as quote
from thl.tables import Family


class Server(NamedTuple):
    """What a running server says of itself."""

    family: Family
    version: tuple[int, ...]
    identity: str  # MySQL's server_uuid, MariaDB's server_id
    server_id: int
    hostname: str
    folds_case: bool = False  # lower_case_table_names is not 0

    @property
    def is_mariadb(self) -> bool:
        return self.family is Family.MARIADB

    @property
    def json_dialect(self) -> JsonDialect:
        if self.is_mariadb:
            return JsonDialect.TEXT
        if self.version < (8,):
            return JsonDialect.MYSQL_57
        return JsonDialect.MYSQL_8 if self.version < (9, 6) else JsonDialect.MYSQL

    @property
    def show_binlog_status(self) -> str:
        return "SHOW BINARY LOG STATUS" if self.is_mysql(8, 2) else "SHOW MASTER STATUS"

    @property
    def show_replica_status(self) -> str:
        return "SHOW REPLICA STATUS" if self.is_mysql(8, 0, 22) else "SHOW SLAVE STATUS"

    def is_mysql(self, *since: int) -> bool:
        """Whether it is MySQL, of that version or a later one."""
        return self.family is Family.MYSQL and self.version >= since

    def fold(self, name: Name) -> Name:
        """The same for all spellings that this server takes for one table."""
        return name.lower() if self.folds_case else name


def identify(connection: Connection) -> Server:
    [(version, server_id, hostname, lower_case)] = query_text(
        connection, "SELECT @@version, @@server_id, @@hostname, @@lower_case_table_names"
    )
    family, numbers = Family.of(version), tuple(map(int, re.findall(r"\d+", version)[:3]))
    identity = server_id if family is Family.MARIADB else query_text(connection, "SELECT @@server_uuid")[0][0]
    return Server(family, numbers, str(identity), int(server_id), hostname, int(lower_case) != 0)


def query(connection: Connection, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, arguments or None)
        return list(cursor.fetchall())


def query_text(connection: Connection, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
    """With bytes decoded: some versions send the catalogue's text as bytes, and a raw session sends all text so."""
    return [
        tuple(value.decode(errors="replace") if isinstance(value, bytes) else value for value in row)
        for row in query(connection, sql, *arguments)
    ]
