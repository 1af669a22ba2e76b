"""The changes that make a key range of a target's table equal to a piece.

Both are read by the same code into the same row images, so equal rows have equal bytes. Most ranges are equal, and
cost one digest of each side. The others are matched in a private SQLite file, in flat memory.
"""

import hashlib
import os
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Final

import pymysql

from replicator.copy.inventory import Inventory
from replicator.copy.keys import range_sql, read_key
from replicator.copy.pieces import Part, as_rows, joined
from replicator.copy.row_images import Run, read_images, rows_header
from replicator.rules.plans import TablePlan
from replicator.schema.definition import PRIMARY
from thl.errors import ReplicatorError
from thl.events import DELETE, INSERT, UPDATE, Rows
from thl.log.disk import explained as on_disk
from thl.log.disk import open_private, sync_directory
from thl.mysql.client.catalogue import describe
from thl.mysql.client.errors import FAILURES, explain, raise_if_passing
from thl.mysql.client.server import Connection, identify
from thl.mysql.rows import images_start, keyed_splitter, render_sql
from thl.tables import Table

_OURS, _THEIRS = 0, 1
_PREAMBLE: Final = (
    "-- These statements put back what a repair overwrote.\n"
    "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, @thl_rows = 1,"
    " sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';\n"
)


class Repairer:
    """Compares pieces with one target, over a raw session. What it overwrites is saved as SQL first, in `saved`.

    `found` counts the rows that were "missing", "extra" and "different", by table.
    """

    def __init__(self, session: Connection, saved: Path, pulse: Callable[[], None]) -> None:
        self._session, self._saved, self._pulse = session, saved, pulse
        self.found: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._server = identify(session)
        self._inventory = Inventory(session, self._server, ["*"])

    def changes(self, part: Part, plan: TablePlan, wanted: Callable[[], Iterable[Rows]]) -> Iterator[Rows]:
        """`wanted` gives the part's rows as the target is to have them. The target must be at the part's position."""
        try:
            theirs = self._inventory.current(part.listed._replace(name=plan.target))
            table = next((rows.table for rows in wanted()), theirs.table)
            where, is_range = self._where(part, plan), bool(part.after or part.through)

            def present() -> Iterator[Run]:
                return read_images(self._session, self._server, table, self._pulse, where, by_key=is_range)

            if _digest(rows.data[images_start(rows) :] for rows in wanted()) == _digest(data for data, _ in present()):
                return
            # Where another unique key could be in the way, every old row goes before any new one comes.
            in_place = not any(index.unique and index.name != PRIMARY for index in theirs.definition.indexes)
            with closing(sqlite3.connect("")) as spill:
                _fill(spill, table, wanted(), present())
                yield from self._differences(spill, table, str(plan.source), in_place)
        except FAILURES as error:
            failure = explain(error, "reading the target's rows") if isinstance(error, pymysql.Error) else error
            raise_if_passing(failure)
            raise ReplicatorError(
                f"{plan.source} cannot be compared with the target's {plan.target}. If their definitions differ, "
                f"replace the table with `trepctl copy {plan.source}`.",
                detail=str(error),
            ) from error

    def _where(self, part: Part, plan: TablePlan) -> str:
        conditions = [plan.own_rows_sql] if plan.shared else []
        if part.after or part.through:
            key = tuple(column._replace(name=plan.column(column.name) or "") for column in part.key)
            if not set(key) <= set(read_key(self._session, plan.target)):
                raise ReplicatorError("The target's key has another order.")  # it is then read in one piece
            conditions.append(range_sql(key, part.after, part.through))
        return " AND ".join(conditions)

    def _differences(self, spill: sqlite3.Connection, table: Table, name: str, in_place: bool) -> Iterator[Rows]:
        def pairs() -> Iterator[tuple[bytes | None, bytes | None]]:
            """The target's image and the source's, for each row that differs."""
            surplus = "SELECT key, image, SUM(1 - 2 * side) FROM row GROUP BY 1, 2 HAVING SUM(1 - 2 * side) ORDER BY 1"
            for _, namesakes in groupby(spill.execute(surplus), lambda entry: entry[0]):
                self._pulse()
                found = {copies > 0: (image, abs(copies)) for _, image, copies in namesakes}
                (old, extra), (new, missing) = found.get(False, (None, 0)), found.get(True, (None, 0))
                yield from ((old, new) for _ in range(max(extra, missing)))

        self.found[name].update("different" if old and new else "extra" if old else "missing" for old, new in pairs())
        steps: dict[int, Callable[[], Iterator[tuple[bytes, ...]]]] = {
            DELETE: lambda: ((old,) for old, new in pairs() if old and not (new and in_place)),
            UPDATE: lambda: ((old, new) for old, new in pairs() if old and new and in_place),
            INSERT: lambda: ((new,) for old, new in pairs() if new and not (old and in_place)),
        }
        writable = self._without_generated(table)
        for action, undoing in ((INSERT, DELETE), (UPDATE, UPDATE), (DELETE, INSERT)):
            self._save(_events(writable, undoing, (row[::-1] for row in steps[action]())))
        for action, rows in steps.items():
            yield from _events(table, action, rows())

    def _without_generated(self, table: Table) -> Table:
        """No statement may name such a column."""
        found = describe(self._session, table.schema, table.name)
        generated = {column.name.lower() for column in (found.columns if found else ()) if column.generated}
        return replace(table, columns=tuple(c._replace(hidden=c.name.lower() in generated) for c in table.columns))

    def _save(self, events: Iterable[Rows]) -> None:
        """A piece that fails is saved again when it is read again, so a row is put back by REPLACE."""
        statements = (re.sub("^INSERT", "REPLACE", sql) + ";\n" for rows in events for sql in render_sql(rows))
        if not (first := next(statements, "")):
            return
        with on_disk("write", self._saved):
            self._saved.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(open_private(self._saved, os.O_APPEND), "a", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(chain([] if file.tell() else [_PREAMBLE], [first], statements))
                file.flush()
                os.fdatasync(file.fileno())
            sync_directory(self._saved.parent)


def _events(table: Table, action: int, rows: Iterable[tuple[bytes, ...]]) -> Iterator[Rows]:
    header = rows_header(table, sides=2 if action == UPDATE else 1)
    return (as_rows(table, action, data) for data, _ in joined(((b"".join(row), 1) for row in rows), header))


def _digest(runs: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for run in runs:
        digest.update(run)
    return digest.digest()


def _fill(spill: sqlite3.Connection, table: Table, wanted: Iterable[Rows], present: Iterable[Run]) -> None:
    """In a table without a key, a row's whole image identifies it."""
    split = keyed_splitter(table, tuple(sorted(table.key or ())))
    runs = chain(
        ((_OURS, rows.data, images_start(rows)) for rows in wanted),
        ((_THEIRS, data, 0) for data, _ in joined(present)),
    )
    spill.execute("CREATE TABLE row (key, image, side)")
    for side, data, start in runs:
        entries = ((key if table.key else image, image, side) for key, image in split(data, start))
        spill.executemany("INSERT INTO row VALUES (?, ?, ?)", entries)
