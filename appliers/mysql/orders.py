"""`tungsten_<service>.trep_orders`: what operators have told a target to do, for a standby to find."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from appliers.interface import OrderStore, Target
from thl.errors import RetryableError
from thl.mysql.bookkeeping import CHECKPOINT_TABLE, state_schema
from thl.mysql.client.errors import explained
from thl.mysql.client.listing import has_table
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import Connection, query, quote

_ANSWER_S: Final = 10
_DEFINITION: Final = """(
    target VARCHAR(191) NOT NULL PRIMARY KEY,
    orders LONGTEXT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"""


class OrdersTable(OrderStore):
    """A row for each target's name, so that a server restored from another target's backup does not take its orders."""

    def __init__(self, login: Login, target: Target) -> None:
        self._login, self._name, self._schema = login, target.name, state_schema(target.service)
        self._table = quote(self._schema, "trep_orders")
        self.place = f"The row of target {target.name} in {self._table} on {login.address}"

    def read(self) -> str | None:
        with self._connected() as connection:
            if not has_table(connection, self._schema, "trep_orders"):
                return None
            rows = query(connection, f"SELECT orders FROM {self._table} WHERE target = %s", self._name)
        return rows[0][0] if rows else None

    def write(self, text: str) -> None:
        with self._connected() as connection:
            # The server may yet turn out to be the source.
            if not has_table(connection, self._schema, CHECKPOINT_TABLE):
                raise RetryableError(f"{self._login.address} has no checkpoint yet, beside which orders are kept.")
            if not has_table(connection, self._schema, "trep_orders"):
                query(connection, f"CREATE TABLE IF NOT EXISTS {self._table} {_DEFINITION}")
            query(connection, f"REPLACE INTO {self._table} VALUES (%s, %s)", self._name, text)

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        doing = f"using {self._table} on {self._login.address}"
        with explained(doing), connect(self._login, read_timeout=_ANSWER_S) as connection:
            query(connection, f"SET lock_wait_timeout = {_ANSWER_S // 2}")
            yield connection
