"""The SQL that makes the target's rows equal. A row that has changed there since is left alone."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Final

from appliers.mysql.server import quote
from replicator.comparison.rows import RowDifference
from replicator.comparison.shape import Row, Shape

PREAMBLE: Final = (
    "SET NAMES utf8mb4;",
    "SET time_zone = '+00:00', foreign_key_checks = 0, sql_safe_updates = 0,"
    " sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';",
)


def statements(shape: Shape, differences: Iterable[RowDifference]) -> Iterator[str]:
    """Inserts come last, when the unique values that they need are free."""
    yield "START TRANSACTION;"
    with tempfile.SpooledTemporaryFile(1 << 22, "w+", newline="") as inserts:
        sizes = []
        for source, target in differences:
            if source and target and not shape.table.unique_keys:
                yield _update(shape, source, target)
                continue
            if target:
                yield f"DELETE FROM {shape.name} WHERE {_finding(shape, target, range(len(target)))} LIMIT 1;"
            if source:
                sizes.append(inserts.write(_insert(shape, source)))
        inserts.seek(0)
        yield from map(inserts.read, sizes)
    yield "COMMIT;"


def _insert(shape: Shape, row: Row) -> str:
    written = [index for index, column in enumerate(shape.columns) if not column.generated]
    names = ", ".join(quote(shape.columns[index].name) for index in written)
    return f"INSERT INTO {shape.name} ({names}) VALUES ({', '.join(shape.literal(i, row[i]) for i in written)});"


def _update(shape: Shape, source: Row, target: Row) -> str:
    changed = [index for index, pair in enumerate(zip(source, target, strict=True)) if pair[0] != pair[1]]
    written = [
        i for i, column in enumerate(shape.columns) if not column.generated and (i in changed or column.on_update)
    ]
    values = ", ".join(f"{quote(shape.columns[i].name)} = {shape.literal(i, source[i])}" for i in written or shape.key)
    return f"UPDATE {shape.name} SET {values} WHERE {_finding(shape, target, {*changed, *written})};"


def _finding(shape: Shape, row: Row, unchanged: Iterable[int]) -> str:
    key = [f"{quote(shape.columns[index].name)} = {shape.literal(index, row[index])}" for index in shape.key]
    return " AND ".join(key + [shape.matches_sql(i, row[i]) for i in sorted(unchanged) if i not in shape.key])
