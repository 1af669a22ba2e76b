"""What a connection is waiting for on its server, as far as the account may see. No SQL or row value is read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Final

import pymysql

from appliers.interface import Batch, Cause
from appliers.mysql.plan.table_plan import TablePlan
from thl.events import INSERT, Rows
from thl.mysql.client.errors import explained
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import Connection, query
from thl.tables import Table

_ANSWER_S: Final = 5
_SHOWN_HOLDERS: Final = 5

_STATE: Final = """
    SELECT command, IFNULL(state, ''), UPPER(LEFT(info, 8)) REGEXP '^(ALTER|CREATE|DROP|RENAME|TRUNCATE|OPTIMIZE)'
    FROM information_schema.processlist WHERE id = %s LIMIT 1"""

# Each of these gives the locked table and the connections that hold it.
_METADATA_LOCKS: Final = """
    SELECT DISTINCT CONCAT_WS('.', wanted.object_schema, wanted.object_name), holder.processlist_id
    FROM performance_schema.threads ours
    JOIN performance_schema.metadata_locks wanted
        ON wanted.owner_thread_id = ours.thread_id AND wanted.lock_status = 'PENDING'
    JOIN performance_schema.metadata_locks held
        ON held.object_type = wanted.object_type AND held.object_schema <=> wanted.object_schema
        AND held.object_name <=> wanted.object_name AND held.lock_status = 'GRANTED'
    JOIN performance_schema.threads holder ON holder.thread_id = held.owner_thread_id
    WHERE ours.processlist_id = %s AND holder.processlist_id <> ours.processlist_id
    ORDER BY 2 LIMIT 1000"""
_ROW_LOCKS: Final = """
    SELECT DISTINCT CONCAT(wanted.object_schema, '.', wanted.object_name), holder.processlist_id
    FROM performance_schema.data_lock_waits waits
    JOIN performance_schema.threads ours ON ours.thread_id = waits.requesting_thread_id
    JOIN performance_schema.data_locks wanted ON wanted.engine_lock_id = waits.requesting_engine_lock_id
    LEFT JOIN performance_schema.threads holder ON holder.thread_id = waits.blocking_thread_id
    WHERE ours.processlist_id = %s ORDER BY 2 LIMIT 1000"""
_ROW_LOCKS_BEFORE_8: Final = """
    SELECT DISTINCT REPLACE(wanted.lock_table, '`', ''), holder.trx_mysql_thread_id
    FROM information_schema.innodb_lock_waits waits
    JOIN information_schema.innodb_trx ours ON ours.trx_id = waits.requesting_trx_id
    JOIN information_schema.innodb_locks wanted ON wanted.lock_id = waits.requested_lock_id
    JOIN information_schema.innodb_trx holder ON holder.trx_id = waits.blocking_trx_id
    WHERE ours.trx_mysql_thread_id = %s ORDER BY 2 LIMIT 1000"""


def scanned_tables(batches: Iterable[Batch], plans: Mapping[Table, TablePlan]) -> list[str]:
    """The tables in which these batches look for rows, and which have no key on the target."""
    changes = (change for batch in batches for event in batch.events for change in event.changes)
    searched = {change.table for change in changes if type(change) is Rows and change.action != INSERT}
    targets = (plan.target for plan in map(plans.get, searched) if plan)
    return sorted({str(table) for table in targets if not (table.primary_key or table.unique_keys)})


def cause_of_wait(login: Login, connection_id: int, scanned: Sequence[str] = ()) -> Cause:
    """`scanned` are the tables without a key that the connection has been given updates or deletes for."""
    with explained(f"looking at {login.address}"), connect(login, read_timeout=_ANSWER_S) as connection:
        command, state, is_ddl = next(iter(query(connection, _STATE, connection_id)), ("Sleep", "", False))
        if command == "Sleep":
            return Cause("target", f"an answer from {login.address}")
        if state.startswith("Waiting for") and state.endswith("lock"):
            what = state.removeprefix("Waiting for ").removeprefix("table ")
            return Cause("lock", f"a {what}{_holders(connection, connection_id, _METADATA_LOCKS)}")
        if holders := _holders(connection, connection_id, _ROW_LOCKS, _ROW_LOCKS_BEFORE_8):
            return Cause("lock", f"a row lock{holders}")
    if scanned and not is_ddl:
        return Cause("scan", f"scans of {', '.join(scanned[:_SHOWN_HOLDERS])}, where no key finds a row")
    doing = f"connection {connection_id} on {login.address}" + (f", in state '{state}'" if state else "")
    return Cause("ddl", f"its DDL to finish ({doing})") if is_ddl else Cause("target", f"a statement ({doing})")


def _holders(connection: Connection, connection_id: int, *queries: str) -> str:
    """As " on shop.orders, held by connection 47", from the first query that the server and the account allow."""
    for sql in queries:
        with suppress(pymysql.DatabaseError):
            if rows := query(connection, sql, connection_id):
                table, ids = rows[0][0], [str(id) for _, id in rows if id]
                more = " and others" if len(ids) > _SHOWN_HOLDERS else ""
                held = f", held by connection {', '.join(ids[:_SHOWN_HOLDERS])}{more}" if ids else ""
                return f" on {table}{held}" if table else held
    return ""
