"""How large a piece is, and how long the reader rests before the next."""

import math
import time
from collections.abc import Callable
from typing import Final

from thl.mysql.client.listing import Listed
from thl.mysql.client.server import Connection, query_text
from thl.mysql.sql import Name

FIRST_ROWS: Final = 2_000  # while a table's row size is not known
_PIECE_BYTES: Final = 16 << 20
_PART_BYTES: Final = 2 << 20
_PIECE_S: Final = 2
_LEAST_PIECES: Final = 16  # of a large table, so that a kill costs little of it
_REST_PER_SECOND: Final = 9  # of reading, while the source is busy
_POLL_S: Final = 0.1


class Pace:
    """`rate` caps the rows a second. While `busy_threads` run on the source, reading takes a tenth of the time."""

    def __init__(self, rate: int | None, busy_threads: int, pulse: Callable[[], None]) -> None:
        self._rate, self._busy_threads, self._pulse = rate, busy_threads, pulse
        self._rows: dict[Name, int] = {}  # for a table's next piece
        self._row_bytes: dict[Name, float] = {}
        self._due = time.monotonic()  # when the rate allows the next piece
        self._last_s = 0.0

    def rows_for(self, table: Listed) -> int:
        rows = min(self._rows.get(table.name, FIRST_ROWS), max(FIRST_ROWS * 5, table.rows // _LEAST_PIECES))
        return min(rows, self._rate or rows)

    def parts_for(self, name: Name, rows: int) -> int:
        """Into how many parts to cut a piece of so many rows, for loaders to take at once."""
        return max(1, min(rows, math.ceil(rows * self._row_bytes.get(name, 0) / _PART_BYTES)))

    def planned(self, rows: int) -> None:
        if self._rate:
            self._due = max(self._due, time.monotonic()) + rows / self._rate

    def measured(self, name: Name, rows: int, size: int, seconds: float) -> None:
        """Of one table's share of a piece."""
        self._last_s = seconds
        if rows:
            self._row_bytes[name] = size / rows
            self._rows[name] = max(1, int(rows * min(_PIECE_BYTES / size, _PIECE_S / max(seconds, 0.001))))

    def rest(self, connection: Connection, waiting: Callable[[str], None]) -> None:
        while time.monotonic() < self._due:
            self._nap(self._due)
        deadline = time.monotonic() + _REST_PER_SECOND * self._last_s
        while time.monotonic() < deadline and (running := _threads_running(connection)) >= self._busy_threads:
            waiting(f"a quieter source: it has {running} threads running")
            self._nap(deadline)

    def _nap(self, until: float) -> None:
        self._pulse()
        time.sleep(max(0, min(_POLL_S, until - time.monotonic())))


def _threads_running(connection: Connection) -> int:
    return int(query_text(connection, "SHOW GLOBAL STATUS LIKE 'Threads_running'")[0][1])
