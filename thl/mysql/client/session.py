"""Setting up a session, so that it does the same whatever the server's defaults."""

from collections.abc import Mapping
from typing import Any, Final

from pymysql.converters import encoders

from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import Connection, query, query_text

_RAW: Final = {
    "character_set_results": "binary",
    "time_zone": "'+00:00'",
    "sql_mode": "''",
    "sql_quote_show_create": "ON",
    "sql_notes": "ON",
    "show_gipk_in_create_table_and_information_schema": "ON",
    "print_identified_with_as_hex": "ON",
    "information_schema_stats_expiry": 0,
    "group_concat_max_len": 1 << 30,
    "max_execution_time": 0,
    "max_statement_time": 0,
    "query_cache_type": "OFF",
    "net_write_timeout": 3600,
    "wait_timeout": 86400 * 24,
    "idle_transaction_timeout": 0,
    "idle_readonly_transaction_timeout": 0,
}


def configure(connection: Connection, settings: Mapping[str, object]) -> None:
    """Sets each of these session variables that the server has. The values are SQL, so text has its quotes."""
    known = query_text(connection, "SHOW SESSION VARIABLES WHERE variable_name IN %s", tuple(settings))
    if known:
        query(connection, "SET " + ", ".join(f"SESSION {name} = {settings[name]}" for name, _ in known))


def open_session(login: Login, **options: Any) -> Connection:
    """A raw session: every value comes as the bytes that are stored, and no limit or timeout cuts an answer."""
    connection = connect(login, use_unicode=False, conv=encoders, **options)
    try:
        configure(connection, _RAW)
        query(connection, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    except BaseException:
        connection.abort()
        raise
    return connection
