"""The index entries that a row change will touch, as conditions that make a server read their pages."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from appliers.mysql.encode.sql.fields import Field
from appliers.mysql.encode.sql.shapes import Reader, TableWriter
from appliers.mysql.plan.table_plan import folded
from thl.events import DELETE, INSERT
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.server import Server, quote
from thl.mysql.rows import row_reader, sides
from thl.mysql.rows.template import Scope, Template, joined
from thl.tables import Table

_SHAPES_PER_TABLE: Final = 256
_LONG_TYPE: Final = re.compile("blob|text|json|geom|line|polygon|multipoint|vector")

_Value = tuple[Field, str]  # a column, and the side of the change that has its value: "old" or "new"


class Lookups(NamedTuple):
    """The lookups for one shape of row event. `rows` gives each row's conditions: one for each head, or None."""

    heads: list[bytes]  # each is a SELECT up to its WHERE
    rows: Reader


class TableLookups(TableWriter):
    """The lookups of one InnoDB table: in each index that a change touches, and across its foreign keys.

    A condition names a whole entry, so it reads one leaf page even in an index with few distinct values.
    """

    def __init__(self, table: Table, target: TargetTable, server: Server) -> None:
        super().__init__(table, target, server)
        self.lookups = lru_cache(_SHAPES_PER_TABLE)(self._build_lookups)

    def _build_lookups(self, action: int, bitmaps: bytes) -> Lookups:
        logged, scope = sides(self._table, action, bitmaps), Scope()
        old, new = (
            {field.target.name.lower(): (field, side) for field in self._among(logged.get(side, ()))}
            for side in ("old", "new")
        )
        found = [*self._in_indexes(scope, action, old, new), *self._across_links(scope, action, old, new)]
        conditions = "".join(f"{condition}, " for _, condition in found)
        return Lookups(
            [head for head, _ in found], row_reader(self._table, action, bitmaps, f"({conditions})", scope.names)
        )

    def _in_indexes(
        self, scope: Scope, action: int, old: dict[str, _Value], new: dict[str, _Value]
    ) -> Iterator[tuple[bytes, str]]:
        key = self._names(self.target.primary_key)
        for index in self.target.indexes:
            own = self._names(index.columns)
            if not own or not (index.unique or key):
                continue
            names = own if index.unique else [*own, *(name for name in key if name not in own)]
            outside = self._column_outside([*own, *key])
            head = f"SELECT t.{outside} FROM {self.path.decode()} t FORCE INDEX ({quote(index.name)}) WHERE ".encode()
            is_row = index.name == "PRIMARY" or not key  # a change reads it even if it stays the same
            moves = _moves(action, own + key, old, new)
            if action != INSERT and (is_row or moves):
                if condition := _condition(scope, names, names, old, "True" if is_row else moves):
                    yield head, condition
                elif condition := _condition(scope, key, key, old, "True"):
                    yield self._through_row(index.name, names, outside), condition
            if action != DELETE and (condition := _condition(scope, names, names, old | new, moves)):
                yield head, condition

    def _column_outside(self, names: list[str]) -> str:
        """A short column that an index of these lacks, if there is one.

        MySQL scans even a forced index that has all that is selected, when its statistics are those of an empty table.
        """
        short = (c.name for c in self.target.columns if not c.virtual and not _LONG_TYPE.search(c.data_type))
        return quote(next((name for name in short if name.lower() not in names), names[0]))

    def _through_row(self, index: str, names: list[str], outside: str) -> bytes:
        """A partial image lacks the values of the entry that goes, but the target's row has them."""
        columns = [quote(name) for name in names]
        same = " AND ".join(f"e.{column} = t.{column}" for column in columns)
        path = self.path.decode()
        tables = f"{path} t FORCE INDEX (PRIMARY) STRAIGHT_JOIN {path} e FORCE INDEX ({quote(index)})"
        return f"SELECT e.{outside} FROM {tables} ON {same} WHERE ".encode()

    def _across_links(
        self, scope: Scope, action: int, old: dict[str, _Value], new: dict[str, _Value]
    ) -> Iterator[tuple[bytes, str]]:
        """A child's new values are looked for in its parent, and a parent's old values in its children."""
        for child, child_columns, parent, parent_columns in self.target.links:
            ends = [(child, child_columns, parent, parent_columns, old | new)] if action != DELETE else []
            ends += [(parent, parent_columns, child, child_columns, old)] if action != INSERT else []
            for table, columns, other, other_columns, values in ends:
                names = [column.lower() for column in columns]
                condition = _condition(scope, names, other_columns, values, _moves(action, names, old, new))
                if condition and folded(table) == folded(self.target):
                    # The hint forces any index, and with `*` none has all that is selected.
                    yield b"SELECT /*+ INDEX(t) */ * FROM %b t WHERE " % quote(*other).encode(), condition

    def _names(self, places: Sequence[int]) -> list[str]:
        return [self.target.columns[place].name.lower() for place in places]


def _moves(action: int, names: list[str], old: dict[str, _Value], new: dict[str, _Value]) -> str:
    """Python that says whether a change may alter any of these columns, or "" if it never does."""
    written = [name for name in names if name in new]
    if action in (INSERT, DELETE) or any(name not in old for name in written):
        return "True"
    return " or ".join(f"old{new[name][0].index} != new{new[name][0].index}" for name in written)


def _condition(scope: Scope, names: list[str], columns: Sequence[str], values: dict[str, _Value], when: str) -> str:
    """Python for the SQL that `columns` have the values of `names`, or "" if one of those is not logged."""
    if not (when and names and all(name in values for name in names)):
        return ""
    matches: list[Template] = []
    for name, column in zip(names, columns, strict=True):
        field, side = values[name]
        path, value = b"t." + quote(column).encode(), field.value(scope, side)
        if matches or len(names) == 1:
            matches.append([path, b"=" if len(names) == 1 else b"<=>", *value])
        else:  # with `=`, a server may read every entry of a first value that all the conditions share
            matches.append([path, b">=", *value, b" AND ", path, b"<=", *value])
    return f"({scope.expression(joined(b' AND ', matches))} if {when} else None)"
