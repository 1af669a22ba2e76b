"""Finds the later changes that wrote the same values as the chosen ones.

1. Each change to a row is noted under a hash of the row's key, with a bit for each column that it wrote. An insert,
   a delete and a new key write all of them. A row without a key is known by all its values.
2. A change that was not chosen conflicts if a chosen one came before it, under the same key, with a bit in common.
3. To leave a row out is to leave out every chosen change to it, under each key that those changes gave it.

The notes are in a temporary SQLite database, so memory does not grow with them. They hold no value of a row. Most
chosen rows were not touched again, so the other changes are noted first, and a chosen change is noted only if one of
them may have its key.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Final

from replicator.tools.undo.tables import TableToday
from thl.events import Rows
from thl.mysql.rows import images_start, row_reader, sides
from thl.mysql.rows.inverse import changed_columns, has_alike_images, row_images, with_rows

_ALL: Final = -1
_BITS: Final = 63  # of SQLite's integers. Columns beyond them share bits, which can only find too much
_SLOTS: Final = 1 << 23  # of the filter of later keys

_Keys = tuple[int, int, int]  # a row's place in its event, and the hashes of its key before and after

_SCHEMA: Final = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE chosen (key, event, place, bits);
    CREATE TABLE later (key, before_event, seqno, bits);"""
_FIND: Final = """
    CREATE INDEX by_key ON chosen (key, event, bits);
    CREATE TABLE conflicts AS SELECT key, seqno FROM later WHERE EXISTS
        (SELECT 1 FROM chosen WHERE key = later.key AND event < before_event AND bits & later.bits);"""
_LEAVE_OUT: Final = """
    CREATE INDEX by_row ON chosen (event, place);
    CREATE TABLE left_out AS
        WITH RECURSIVE keys (key) AS (
            SELECT key FROM conflicts
            UNION SELECT other.key FROM keys JOIN chosen USING (key) JOIN chosen other USING (event, place))
        SELECT DISTINCT event, place FROM keys JOIN chosen USING (key);
    CREATE INDEX by_event ON left_out (event);"""


class Conflicts:
    """Give it the events that are not chosen, and then call `find`.

    `chosen` gives the chosen events, each with its number, which counts from 0 in the log's order.
    """

    def __init__(self, chosen: Callable[[], Iterable[tuple[int, TableToday, Rows]]]) -> None:
        self._chosen = chosen
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)
        self._column_numbers: dict[tuple[object, str], int] = {}
        self._renumbered = lru_cache(4096)(self._renumber)
        self._is_later = bytearray(_SLOTS)
        self._noted_new_key = False

    def note_other(self, table: TableToday, rows: Rows, seqno: int, chosen_so_far: int) -> None:
        notes = [(key, chosen_so_far, seqno, bits) for _, key, bits in self._writes(table, rows, _keys(table, rows))]
        self._database.executemany("INSERT INTO later VALUES (?, ?, ?, ?)", notes)
        for note in notes:
            self._is_later[note[0] % _SLOTS] = 1

    def find(self, most: int) -> tuple[list[int], int]:
        """The first `most` seqnos that conflict, and how many there are in all."""
        self._note_chosen(self._is_later)
        self._database.executescript(_FIND)
        listed = self._database.execute("SELECT DISTINCT seqno FROM conflicts ORDER BY 1 LIMIT ?", (most,))
        [(total,)] = self._database.execute("SELECT COUNT(DISTINCT seqno) FROM conflicts")
        return [seqno for (seqno,) in listed], total

    def leave_out(self) -> int:
        """Prepares `without`. Returns how many changes it leaves out."""
        if self._noted_new_key:  # then a row's changes under its other keys are needed too
            self._database.execute("DELETE FROM chosen")
            self._note_chosen(b"\1" * _SLOTS)
        self._database.executescript(_LEAVE_OUT)
        return int(self._database.execute("SELECT COUNT(*) FROM left_out").fetchone()[0])

    def without(self, rows: Rows, number: int) -> Rows | None:
        """The chosen event of that number without its rows that conflict, if any are left."""
        places = {place for (place,) in self._database.execute("SELECT place FROM left_out WHERE event = ?", (number,))}
        if not places:
            return rows
        kept = [image for place, image in enumerate(row_images(rows)) if place not in places]
        return with_rows(rows, kept) if kept else None

    def close(self) -> None:
        self._database.close()

    def _note_chosen(self, is_wanted: bytes | bytearray) -> None:
        for number, table, rows in self._chosen():
            keys = [each for each in _keys(table, rows) if is_wanted[each[1] % _SLOTS] or is_wanted[each[2] % _SLOTS]]
            if keys:
                self._noted_new_key |= any(old != new for _, old, new in keys)
                notes = ((key, number, place, bits) for place, key, bits in self._writes(table, rows, keys))
                self._database.executemany("INSERT INTO chosen VALUES (?, ?, ?, ?)", notes)

    def _writes(self, table: TableToday, rows: Rows, keys: list[_Keys]) -> Iterator[tuple[int, int, int]]:
        """For some `_keys`: the row's place, the hash of its key, and its bits. A row with a new key comes twice."""
        changed = changed_columns(rows) if has_alike_images(rows) else None
        for place, old, new in keys:
            if old != new:
                yield place, old, _ALL
                yield place, new, _ALL
            else:
                yield place, old, self._renumbered(table, changed[place]) if changed else _ALL

    def _renumber(self, table: TableToday, bits: int) -> int:
        """From bits by logged place to bits by today's name, which hold across an ALTER."""
        bits = bits & table.field_bits & ~table.clock_bits or bits
        names = [(table.name, field.name.lower()) for field in table.fields if bits >> field.index & 1]
        return sum({1 << self._column_numbers.setdefault(name, len(self._column_numbers)) % _BITS for name in names})


def _keys(table: TableToday, rows: Rows) -> list[_Keys]:
    start = images_start(rows)
    return _key_reader(table, rows.action, rows.data[:start])(rows.data, start)


@lru_cache(1024)
def _key_reader(table: TableToday, action: int, bitmaps: bytes) -> Callable[[bytes, int], list[_Keys]]:
    """A later event may have partial images. Their after image lacks the key unless that changed."""
    logged = sides(table.logged, action, bitmaps)

    def value(side: str, index: int) -> str:
        return next((f"{each}{index}" for each in (side, "old") if index in logged.get(each, ())), "None")

    def hashed(side: str) -> str:
        values = ",".join(f"{{{value(side, field.index)}!r}}" for field in table.key or table.fields)
        return f"hash(f'{{table_name}},{values}')"

    first, *second = map(hashed, logged)
    result = f"(len(found), key := {first}, {second[0] if second else 'key'})"
    return row_reader(table.logged, action, bitmaps, result, {"table_name": str(table.name).lower()})
