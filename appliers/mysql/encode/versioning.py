"""Keeps the current rows of a system-versioned table current, between MariaDB versions.

A row is current while its period ends at the largest TIMESTAMP, which MariaDB 11.5 moved from 2038 to 2106. A server
takes a row that ends at the other version's largest for history, so the end is changed to the target's own.
"""

from collections.abc import Callable
from typing import Final

from appliers.mysql.plan.compatibility import period_columns
from thl.events import Rows
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.server import Server
from thl.mysql.rows.images import replace_value
from thl.mysql.sql.versions import Release
from thl.tables import Table

_LAST_MICROSECOND: Final = (999_999).to_bytes(3, "big")
_END_IN_2038: Final = b"\x7f\xff\xff\xff" + _LAST_MICROSECOND
_END_IN_2106: Final = b"\xff\xff\xff\xff" + _LAST_MICROSECOND


class PeriodEnds:
    """Translates row events for one MariaDB target. Only an event that holds the other version's end is parsed."""

    def __init__(self, server: Server, lookup: Callable[[Table], TargetTable]) -> None:
        self._lookup = lookup
        extended = Release(server.family, server.version).ends_time_in_2106
        self._foreign, self._own = (_END_IN_2038, _END_IN_2106) if extended else (_END_IN_2106, _END_IN_2038)

    def translated(self, rows: Rows) -> Rows:
        if self._foreign not in rows.data:
            return rows
        columns = period_columns(rows.table, self._lookup(rows.table))
        return replace_value(rows, columns, self._foreign, self._own) if columns else rows
