"""Finds the rows that differ, in two scans of each side and in flat memory, however many they are.

The servers add up a digest of each row, by bucket. Only the rows of buckets whose sums differ are fetched.
A table with hashed columns is fetched whole, since no server may have the key.
"""

import hashlib
import marshal
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, groupby
from typing import Any, Final, NamedTuple, TypeVar

from pymysql.cursors import SSCursor

from replicator.tools.verify.shape import Row, Shape
from thl.mysql.client.server import Connection, query

_NAP_S: Final = 0.05
_numbers = count()
_T = TypeVar("_T")

Sums = tuple[bytes, bytes | None]  # the count of rows, and the sum of their digests


class RowDifference(NamedTuple):
    source: Row | None
    target: Row | None

    @property
    def kind(self) -> str:
        return "extra" if self.source is None else "missing" if self.target is None else "different"


class Scanner:
    """Compares the rows of one table that meet the condition `where`.

    `readers` are the source's and the target's. Without the target's, the table counts as empty there.
    """

    def __init__(self, shape: Shape, readers: Sequence[Connection], where: str, rows_per_s: int | None) -> None:
        self.shape, self.where = shape, where
        self._readers, self._is_hashed = readers, bool(shape.planned.hashes)
        self._fetched = f"fetched_{next(_numbers)}"  # its table in a spill
        self._rows = [f"{shape.planned.rows_sql(side)} AND {where}" for side in (0, 1)]
        plan = shape.planned.plan
        self._allows_extra = bool(plan.skip or (plan.shared and not plan.added))  # archived, or another source's
        # The server naps as it scans, since it would not wait for us between the rows that it does not send.
        self._nap = "0"
        if rows_per_s:
            nap_s = max(_NAP_S, 1 / rows_per_s)
            self._nap = f"IF(RAND() < {1 / (rows_per_s * nap_s):e}, SLEEP({nap_s}), 0)"

    def totals(self) -> tuple[int, bool]:
        """The source's count of rows, and whether the target's are the same."""
        if self._is_hashed:
            [(rows,)] = query(self._readers[0], f"SELECT COUNT(*) FROM {self._rows[0]}")
            return int(rows), not any(self.differences())
        ours, theirs = _on_both(self.sums)
        return int(ours[0]), ours == theirs

    def sums(self, side: int) -> Sums:
        [(rows, digests)] = query(self._readers[side], f"SELECT {self._sums(side)} FROM {self._rows[side]}")
        return rows, digests

    def differences(self) -> Iterator[RowDifference]:
        wanted = "TRUE"
        if len(self._readers) == 2 and not self._is_hashed:
            ours, theirs = _on_both(self._by_bucket)
            if not (buckets := {bucket.decode() for bucket, *_ in set(ours) ^ set(theirs)}):
                return
            wanted = f"{self.shape.bucket_sql()} IN ({','.join(buckets)})"
        with closing(sqlite3.connect("")) as spill:  # a private file, made only if the rows outgrow its cache
            for side in range(len(self._readers)):
                self.fetch(side, spill, wanted)
            yield from self.compare(spill)

    def _by_bucket(self, side: int) -> list[tuple[Any, ...]]:
        sums = f"SELECT {self.shape.bucket_sql()}, {self._sums(side)} FROM {self._rows[side]} GROUP BY 1"
        return query(self._readers[side], sums)

    def fetch(self, side: int, spill: sqlite3.Connection, wanted: str = "TRUE") -> None:
        """Keeps one side's rows for `compare`."""
        shape, cursor = self.shape, SSCursor(self._readers[side])
        cursor.execute(f"SELECT {shape.values_sql(side)} FROM {self._rows[side]} AND {self._nap} + ({wanted})")
        fetched = map(shape.hashed, cursor) if self._is_hashed and not side else cursor
        entries = ((self._identity(shape.row(row)), side, marshal.dumps(row)) for row in fetched)
        spill.execute(f"CREATE TABLE IF NOT EXISTS {self._fetched} (identity, side, row)")
        spill.executemany(f"INSERT INTO {self._fetched} VALUES (?, ?, ?)", entries)

    def compare(self, spill: sqlite3.Connection) -> Iterator[RowDifference]:
        listing = f"SELECT identity, side, row, COUNT(*) FROM {self._fetched} GROUP BY 1, 2, 3 ORDER BY 1"
        for _, namesakes in groupby(spill.execute(listing), lambda entry: entry[0]):
            yield from self._among(
                [(side, self.shape.row(marshal.loads(row)), copies) for _, side, row, copies in namesakes]
            )

    def _identity(self, row: Row) -> bytes:
        """Sorts whole numbers by value, so that the report is in a natural order."""
        if key := [row[index] or b"" for index in self.shape.key]:
            return b"".join(len(part).to_bytes(4) + part for part in key)
        return hashlib.sha256(repr(self.shape.comparable(row)).encode()).digest()

    def _among(self, namesakes: list[tuple[int, Row, int]]) -> Iterator[RowDifference]:
        """Rows with one key; or in a table without a key, the copies of one row."""
        rows = {side: row for side, row, _ in namesakes}
        surplus = sum(-copies if side else copies for side, _, copies in namesakes)
        for _ in range(max(surplus, 0) if self._allows_extra else abs(surplus)):
            yield RowDifference(rows[0], None) if surplus > 0 else RowDifference(None, rows[1])
        if len(rows) == 2 and self.shape.comparable(rows[0]) != self.shape.comparable(rows[1]):
            yield RowDifference(rows[0], rows[1])

    def _sums(self, side: int) -> str:
        """A sum, because two copies of a row would cancel in an XOR."""
        return f"COUNT(*), SUM({self.shape.digest_sql(side)} + {self._nap})"


def _on_both(read: Callable[[int], _T]) -> list[_T]:
    pool = ThreadPoolExecutor()
    try:
        return list(pool.map(read, (0, 1)))
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, the scans end only when they are killed
