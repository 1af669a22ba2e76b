"""One connection to a target, holding the lock that makes it the only applier of a checkpoint."""

import hashlib
from typing import Any

from pymysql.constants import CLIENT

from appliers.mysql.login import Login, connect
from appliers.mysql.server import Connection, query
from appliers.mysql.sql_mode import SESSION_DEFAULTS
from thl.errors import RetryableError

_LOCK_WAIT_S = 2
_IDLE_LIMIT_S = 7 * 86400  # losing the session would lose its temporary tables


def lock_name(schema: str, purpose: str) -> str:
    """Within the servers' 64 characters."""
    name = f"{schema}.{purpose}"
    return name if len(name) <= 64 else hashlib.sha256(name.encode()).hexdigest()


def open_session(login: Login, schema: str) -> Connection:
    # LOCAL_FILES is negotiated by hand, so that PyMySQL never opens a file that the server names.
    connection: Any = connect(
        login,
        client_flag=CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
        max_allowed_packet=1 << 30,
    )
    try:
        settings = {**SESSION_DEFAULTS, "wait_timeout": _IDLE_LIMIT_S, "completion_type": "'NO_CHAIN'"}
        query(connection, "SET " + ", ".join(f"{name}={value}" for name, value in settings.items()))
        _take_lock(connection, lock_name(schema, "apply"), login)
    except BaseException:
        connection._force_close()
        raise
    return connection  # type: ignore[no-any-return]


def _take_lock(connection: Connection, name: str, login: Login) -> None:
    if query(connection, "SELECT GET_LOCK(%s, %s)", name, _LOCK_WAIT_S) != [(1,)]:
        [(holder,)] = query(connection, "SELECT IS_USED_LOCK(%s)", name)
        raise RetryableError(
            f"Connection {holder} on {login.address} is applying for this service. Waiting for it to end."
        )
