"""One of the two servers of a switch, on a connection that keeps any other switch away from it."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Final

from replicator.tools.preflight.instance import Instance
from thl.errors import ReplicatorError
from thl.mysql.bookkeeping import lock_name, state_schema
from thl.mysql.client.grants import grantee
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import query, quote
from thl.mysql.peers import Peer, read_peers, server_name
from thl.mysql.sql import Name

_LOCK: Final = "replicator switch"
_ANSWER_MARGIN_S: Final = 20


class Site(Instance):
    """A server whose writes can be stopped and opened. Nothing that it changes reaches the binlog.

    The lock is on the connection that makes the changes. So a switch that was killed keeps the next one waiting until
    its last statement has ended.
    """

    def __init__(self, login: Login, stack: ExitStack, limit_s: float) -> None:
        connection = connect(login, read_timeout=limit_s + _ANSWER_MARGIN_S)
        stack.callback(connection.abort)
        self.address = login.address
        if query(connection, "SELECT GET_LOCK(%s, %s)", _LOCK, math.ceil(limit_s)) != [(1,)]:
            raise ReplicatorError(f"Another `trepctl switch` is at work on {self.address}. Wait for it to end.")
        super().__init__(login, connection)
        stack.enter_context(self.sessions)
        self.rows(f"SET SESSION lock_wait_timeout = {math.ceil(limit_s)}")
        self.rows("SET @_ = NULL /*!80003 , SESSION information_schema_stats_expiry = 0 */")

    @cached_property
    def name(self) -> str:
        return server_name(self.connection, self.server)

    @cached_property
    def peers(self) -> list[Peer]:
        return read_peers(self.connection, self.name)

    def applier_of(self, peer: Peer) -> int | None:
        """The connection on which that service writes here, if it is running."""
        [(holder,)] = self.rows("SELECT IS_USED_LOCK(%s)", lock_name(state_schema(peer.name), "apply"))
        return holder  # type: ignore[no-any-return]

    def takes_writes(self) -> bool:
        return self.rows("SELECT CONCAT(@@global.read_only) IN ('0', 'OFF')") == [(1,)]

    def stop_writes(self) -> None:
        """Waits for commits that are under way. Every later one is refused."""
        self._set_read_only("ON")

    def stop_privileged_writes(self) -> None:
        """MariaDB has no such setting."""
        if not self.server.is_mariadb:
            self.rows("SET GLOBAL super_read_only = ON")

    def allow_privileged_writes(self) -> None:
        if not self.server.is_mariadb:
            self.rows("SET GLOBAL super_read_only = OFF")

    def open_writes(self) -> None:
        self._set_read_only("OFF")

    @property
    def persists(self) -> bool:
        """Whether read_only outlasts a restart."""
        return self.server.is_mysql(8)

    def _set_read_only(self, state: str) -> None:
        self.rows(f"SET {'PERSIST' if self.persists else 'GLOBAL'} read_only = {state}")

    def prepared_xa(self) -> int:
        return len(
            query(self.connection, "XA RECOVER FORMAT = 'SQL'" if self.server.is_mariadb else "XA RECOVER CONVERT XID")
        )

    def enabled_events(self) -> list[Name]:
        listing = "SELECT event_schema, event_name FROM information_schema.events WHERE status = 'ENABLED'"
        return [Name(*row) for row in self.rows(listing)]

    def set_events(self, events: Sequence[Name], *, enabled: bool) -> None:
        """A disabled one is left as replication leaves it. One that has ended meanwhile is passed over.

        ALTER EVENT would give the event the session's account and character set, so the event's own are put in force.
        """
        state = "ENABLE" if enabled else "DISABLE ON REPLICA" if self.server.is_mysql(8, 2) else "DISABLE ON SLAVE"
        listing = "SELECT definer, character_set_client, collation_connection FROM information_schema.events"
        for event in events:
            for definer, charset, collation in self.rows(
                f"{listing} WHERE event_schema = %s AND event_name = %s", *event
            ):
                user, _, host = definer.rpartition("@")
                sql = f"ALTER DEFINER = {grantee(user, host)} EVENT {quote(*event)} {state}"
                if sql.isascii() or charset.startswith("utf8"):
                    self.rows("SET character_set_client = %s, collation_connection = %s", charset, collation)
                self._unlogged(sql)
                self.rows("SET NAMES utf8mb4")

    def counters(self, schemas: list[str]) -> dict[Name, int]:
        """The next AUTO_INCREMENT value of each InnoDB table, or 1. Other engines would copy it to change it."""
        listing = "SELECT table_schema, table_name, auto_increment FROM information_schema.tables"
        found = self.rows(f"{listing} WHERE table_schema IN %s AND engine = 'InnoDB'", schemas or [""])
        return {Name(schema, table): int(value or 1) for schema, table, value in found}

    def raise_counter(self, table: Name, value: int) -> None:
        self._unlogged(f"ALTER TABLE {quote(*table)} AUTO_INCREMENT = {value:d}, ALGORITHM = INPLACE")

    def _unlogged(self, sql: str) -> None:
        self.rows("SET SESSION sql_log_bin = 0")
        self.rows(sql)
