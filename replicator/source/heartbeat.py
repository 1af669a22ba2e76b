"""A heartbeat is a named transaction on the source, which marks a place in the log for every hop."""

import random
import re
from typing import Final

import pymysql
from pymysql.constants import ER

from thl.errors import ReplicatorError
from thl.events import Event, Rows, Statement
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.errors import explain
from thl.mysql.client.listing import has_table
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import query, quote
from thl.mysql.rows import decode

_TIMEOUT_S: Final = 20
_COLUMNS: Final = "id BIGINT PRIMARY KEY, source_tstamp DATETIME, salt BIGINT, name VARCHAR(128) CHARACTER SET ascii"
_AS_STATEMENT: Final = re.compile(rb"REPLACE INTO `tungsten_[\w-]+`\.`heartbeat` SET name='([^']*)'")


def send(login: Login, service: str, name: str) -> None:
    schema = state_schema(service)
    table = quote(schema, "heartbeat")
    try:
        with connect(login, read_timeout=_TIMEOUT_S) as connection:
            if query(connection, "SELECT @@global.read_only + 0") != [(0,)]:
                raise ReplicatorError(
                    f"{login.address} is read-only, and a heartbeat would give it a transaction that its own source "
                    "lacks. Use `trepctl flush`, which writes nothing."
                )
            if not has_table(connection, schema, "heartbeat"):
                query(connection, f"CREATE DATABASE IF NOT EXISTS {quote(schema)}")
                query(connection, f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS}) ENGINE=InnoDB")
            # The salt makes it a change, and so logged, even if the rest is as it was.
            write = f"REPLACE INTO {table} SET name=%s, id=1, salt=%s, source_tstamp=UTC_TIMESTAMP()"
            query(connection, write, name, random.getrandbits(62))
    except pymysql.Error as error:
        if error.args[0] in (ER.DBACCESS_DENIED_ERROR, ER.TABLEACCESS_DENIED_ERROR):
            raise ReplicatorError(
                f"{login.resolved().user} may not write heartbeats on {login.address}. "
                f"Run there: GRANT CREATE, INSERT, DELETE ON {quote(schema)}.* TO that account."
            ) from None
        raise explain(error, f"writing a heartbeat on {login.address}") from error


def name_of(event: Event) -> str | None:
    """None unless it is a heartbeat. Any service's counts, since hops may have different names."""
    for change in event.changes:
        if isinstance(change, Rows) and change.table.name == "heartbeat":
            after = next(decode(change))[1] if change.table.schema.startswith(state_schema("")) else None
            if after and isinstance(name := after[-1], bytes):
                return name.decode(errors="replace")
        elif isinstance(change, Statement) and (found := _AS_STATEMENT.match(change.sql)):
            return found[1].decode(errors="replace")
    return None
