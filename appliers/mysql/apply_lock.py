"""One connection to a target, holding the lock that makes it the only applier of a checkpoint."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress

import pymysql
from pymysql.constants import CLIENT

from appliers.interface import Target
from appliers.mysql.encode.sql import SESSION_DEFAULTS
from appliers.mysql.settings import MOST_LOADERS
from thl.errors import ReplicatorError, RetryableError
from thl.mysql.bookkeeping import lock_name
from thl.mysql.client import ER
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import Connection, query
from thl.mysql.client.session import configure

log = logging.getLogger(__name__)

_PROCESS = os.urandom(8).hex()
_LOCK_WAIT_S = 1
_UNDOABLE = re.compile(rb"\s*(BINLOG|INSERT|REPLACE|UPDATE|DELETE|SELECT|LOAD|SET|DO)\b", re.IGNORECASE)
_IDLE_LIMIT_S = 7 * 86400  # losing the session would lose its temporary tables


def open_session(login: Login, schema: str, target: Target) -> Connection:
    """No connection of an earlier applier is left when it returns, so the checkpoint that it reads is the last."""
    with _configured(login) as connection:
        query(connection, "DO GET_LOCK(%s, 0), GET_LOCK(%s, 0)", *_badges(connection.id, target))
        _take_lock(connection, lock_name(schema, "apply"), login, target)
        names = [_loader_lock(schema, number) for number in range(1, MOST_LOADERS + 1)]
        [holders] = query(connection, f"SELECT {', '.join(['IS_USED_LOCK(%s)'] * len(names))}", *names)
        for name in compress(names, holders):
            _take_lock(connection, name, login, target)
            query(connection, "DO RELEASE_LOCK(%s)", name)
    return connection


def open_loader_session(login: Login, schema: str, number: int, holder: Connection) -> Connection:
    """It takes its own lock, and then sees that `holder` still has the applier's. So the next applier will find it."""
    with _configured(login) as connection:
        [(taken,)] = query(connection, "SELECT GET_LOCK(%s, %s)", _loader_lock(schema, number), _LOCK_WAIT_S)
        if not taken or query(connection, "SELECT IS_USED_LOCK(%s)", lock_name(schema, "apply")) != [(holder.id,)]:
            raise RetryableError("Another connection has its lock, or the applier's.")
    return connection


def _loader_lock(schema: str, number: int) -> str:
    return lock_name(schema, f"load{number}")


@contextmanager
def _configured(login: Login) -> Iterator[Connection]:
    """It is closed only after a failure."""
    # LOCAL_FILES is negotiated by hand, so that PyMySQL never opens a file that the server names.
    connection = connect(
        login,
        client_flag=CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
        max_allowed_packet=1 << 30,
    )
    try:
        configure(connection, {**SESSION_DEFAULTS, "wait_timeout": _IDLE_LIMIT_S, "completion_type": "'NO_CHAIN'"})
        yield connection
    except BaseException:
        connection.abort()
        raise


def _badges(connection_id: int, target: Target) -> tuple[str, str]:
    """Locks that show a connection to be of this process, and of this target."""
    return lock_name(_PROCESS, str(connection_id)), lock_name(_PROCESS, f"{connection_id}.{target.name}")


def _take_lock(connection: Connection, name: str, login: Login, target: Target) -> None:
    """The leader ends the holder's connection, or waits as long as the holder's DDL takes. Others give up."""
    wait_s, waiting_for = 0, None
    while query(connection, "SELECT GET_LOCK(%s, %s)", name, wait_s) != [(1,)]:
        [(holder,)] = query(connection, "SELECT IS_USED_LOCK(%s)", name)
        if query(connection, "SELECT IS_FREE_LOCK(%s), IS_FREE_LOCK(%s)", *_badges(holder, target)) == [(0, 1)]:
            raise ReplicatorError(
                f"{login.address} is the same server as another target's, and they would share a checkpoint. "
                "Make them one target."
            )
        ending = holder is None or (target.leads() and _evict(connection, holder))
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
