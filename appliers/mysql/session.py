"""One connection to a target, holding the lock that makes it the only applier of a checkpoint."""

import hashlib
import logging
import re
from collections.abc import Callable
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER

from appliers.mysql.login import Login, connect
from appliers.mysql.server import Connection, query
from appliers.mysql.sql_mode import SESSION_DEFAULTS
from thl.errors import RetryableError

log = logging.getLogger(__name__)

_LOCK_WAIT_S = 1
_UNDOABLE = re.compile(rb"\s*(BINLOG|INSERT|REPLACE|UPDATE|DELETE|SELECT|LOAD|SET|DO)\b", re.IGNORECASE)
_IDLE_LIMIT_S = 7 * 86400  # losing the session would lose its temporary tables


def lock_name(schema: str, purpose: str) -> str:
    """Within the servers' 64 characters."""
    name = f"{schema}.{purpose}"
    return name if len(name) <= 64 else hashlib.sha256(name.encode()).hexdigest()


def open_session(login: Login, schema: str, leads: Callable[[], bool]) -> Connection:
    # LOCAL_FILES is negotiated by hand, so that PyMySQL never opens a file that the server names.
    connection: Any = connect(
        login,
        client_flag=CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
        max_allowed_packet=1 << 30,
    )
    try:
        settings = {**SESSION_DEFAULTS, "wait_timeout": _IDLE_LIMIT_S, "completion_type": "'NO_CHAIN'"}
        query(connection, "SET " + ", ".join(f"{name}={value}" for name, value in settings.items()))
        _take_lock(connection, lock_name(schema, "apply"), login, leads)
    except BaseException:
        connection._force_close()
        raise
    return connection  # type: ignore[no-any-return]


def _take_lock(connection: Connection, name: str, login: Login, leads: Callable[[], bool]) -> None:
    """The leader ends the holder's connection, or waits as long as the holder's DDL takes. Others give up."""
    wait_s, waiting_for = 0, None
    while query(connection, "SELECT GET_LOCK(%s, %s)", name, wait_s) != [(1,)]:
        [(holder,)] = query(connection, "SELECT IS_USED_LOCK(%s)", name)
        ending = holder is None or (leads() and _evict(connection, holder))
        if wait_s and not ending:
            raise RetryableError(
                f"Connection {holder} on {login.address} is applying for this service. Waiting for it to end."
            )
        if wait_s and holder not in (None, waiting_for):
            log.warning("Waiting for connection %d on %s, of an earlier process, to end", holder, login.address)
            waiting_for = holder
        wait_s = _LOCK_WAIT_S


def _evict(connection: Connection, holder: int) -> bool:
    """Whether that connection will end. DDL is left to finish, since a server may not be able to undo its half."""
    running = query(
        connection, "SELECT HEX(LEFT(info, 16)) FROM information_schema.processlist WHERE id = %s AND info > ''", holder
    )
    try:
        if not running or _UNDOABLE.match(bytes.fromhex(running[0][0])):
            query(connection, "KILL %s", holder)
    except pymysql.DatabaseError as error:
        if error.args[0] not in (ER.NO_SUCH_THREAD, ER.KILL_DENIED_ERROR):
            raise
        return bool(error.args[0] == ER.NO_SUCH_THREAD)
    return True
