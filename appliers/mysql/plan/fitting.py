"""Fits logged rows to a target's table that has more columns than they do, or wider ones."""

from dataclasses import replace
from typing import Final, NamedTuple

from appliers.mysql.plan import compatibility
from thl.errors import ReplicatorError
from thl.mysql.client.catalogue import TargetColumn, TargetTable
from thl.mysql.rows import types as t
from thl.tables import Column, Family, Table

_VARYING: Final = ("varchar", "varbinary", "text", "blob")


class Fit(NamedTuple):
    """A target's table as far as the rows have its columns, and whether they must go there as SQL."""

    target: TargetTable
    by_sql: bool


def fit(table: Table, target: TargetTable | None, mode: str, family: Family, *, shared: bool = False) -> Fit:
    """Raises unless the target's table can take the rows exactly.

    A column that only the target has must fill itself. A BINLOG statement pairs columns by their place, and gives
    the rest their constant defaults; for anything else the rows go as SQL, which names its columns.

    In a `shared` table another source may have added or widened a column first. Our rows then get what they would
    have got from that ALTER, had they been there.
    """
    if target and all(column.name for column in table.columns):
        target = _without_extras(table, target)
    if target and not shared and (unfilled := [each for each in target.extra_columns if not each.fills_itself]):
        raise ReplicatorError(
            f"Table {table} differs on the target: column `{unfilled[0].name}` is only on the target. "
            "Give it a default there, or allow NULL, and bring the target online."
        )
    compared = _widened(table, target) if target and shared else table
    compatibility.check(compared, target, mode, family)
    assert target
    return Fit(target, mode == "sql" or compared is not table or not _suits_binlog(table, target))


def _without_extras(table: Table, target: TargetTable) -> TargetTable:
    """A key that has an extra column cannot find our rows, so it is left out too."""
    names = {column.name.lower() for column in table.columns}
    kept = [place for place, column in enumerate(target.columns) if column.name.lower() in names]
    if len(kept) == len(target.columns):
        return target

    def moved(key: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(kept.index, key)) if set(key) <= set(kept) else ()

    return replace(
        target,
        columns=tuple(target.columns[place] for place in kept),
        primary_key=moved(target.primary_key),
        unique_keys=tuple(map(moved, target.unique_keys)),
        indexes=tuple(index._replace(columns=moved(index.columns)) for index in target.indexes),
        extra_columns=tuple(column for place, column in enumerate(target.columns) if place not in kept),
        extras_trail=kept == list(range(len(kept))),
    )


def _suits_binlog(table: Table, target: TargetTable) -> bool:
    """SQL would fire a table's triggers again, so there a server's own way with trailing columns must do."""
    if not target.extra_columns:
        return True
    computes = any(column.computes_itself for column in target.extra_columns)
    needs_binlog = target.has_triggers or target.system_versioned
    return target.extras_trail and len(table.columns) == len(target.columns) and (needs_binlog or not computes)


def _widened(table: Table, target: TargetTable) -> Table:
    """The table as if it had the target's type for each column that is only wider there. The same if none is."""
    theirs = {column.name.lower(): column for column in target.columns}
    columns = tuple(
        _wider(each, theirs[each.name.lower()]) if each.name.lower() in theirs else each for each in table.columns
    )
    return table if columns == table.columns else replace(table, columns=columns)


def _wider(column: Column, theirs: TargetColumn) -> Column:
    if column.type in t.INTEGER_BYTES and (code := t.INTEGERS.get(theirs.data_type)):
        return column._replace(type=code) if t.INTEGER_BYTES[code] > t.INTEGER_BYTES[column.type] else column
    if column.type == t.NEWDECIMAL and theirs.data_type == "decimal":
        precision, scale = theirs.precision or 0, theirs.scale or 0
        holds = scale >= column.meta & 255 and precision - scale >= (column.meta >> 8) - (column.meta & 255)
        return column._replace(meta=precision << 8 | scale) if holds else column
    size = 256**column.meta - 1 if column.type == t.BLOB else column.meta
    if column.type in (t.VARCHAR, t.BLOB) and theirs.data_type.endswith(_VARYING) and (theirs.octet_length or 0) > size:
        assert theirs.octet_length
        if theirs.data_type.startswith("var"):
            return column._replace(type=t.VARCHAR, meta=theirs.octet_length)
        return column._replace(type=t.BLOB, meta=(theirs.octet_length.bit_length() + 7) // 8)
    return column
