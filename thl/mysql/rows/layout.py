"""Where values lie in a row event, and the source text of code that walks over them.

Code is generated for each table shape, because a loop over columns costs several times as much. Its text is made
only of our own templates and integers, never of names or values. In it `d` is the data and `p` the offset.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any, Final, NamedTuple

from thl.errors import ReplicatorError
from thl.events import PARTIAL_UPDATE, UPDATE, Rows
from thl.mysql.lengths import ByteReader
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_bytes
from thl.tables import Column, Family, Table

CACHED_SHAPES: Final = 4096


_FIXED = {**t.INTEGER_BYTES, t.YEAR: 1, t.DATE: 3, t.NEWDATE: 3, t.NULL: 0, t.TIME: 3, t.TIMESTAMP: 4, t.DATETIME: 8}
_WHOLE_SECONDS = {t.TIME2: 3, t.TIMESTAMP2: 4, t.DATETIME2: 5}
# MariaDB 5.3's formats, by digits in the fraction.
_OLD_FRACTIONAL = {
    t.TIME: (3, 4, 4, 5, 5, 5, 6),
    t.TIMESTAMP: (4, 5, 5, 6, 6, 7, 7),
    t.DATETIME: (8, 6, 6, 7, 7, 7, 8),
}


class Header(NamedTuple):
    """Which columns the images of a row event have."""

    logged: tuple[tuple[int, ...], ...]  # indexes of the logged columns: one tuple, or two for an update
    full: bool


def damaged(table: Table, cause: object) -> ReplicatorError:
    return ReplicatorError(
        f"a row event of {table} cannot be read: {cause}. Check the source's binlog with mysqlbinlog"
    )


def images_start(rows: Rows) -> int:
    """The offset of the first image in `rows.data`."""
    width = len(rows.table.columns)
    bitmaps = 2 if rows.action in (UPDATE, PARTIAL_UPDATE) else 1
    return (1 if width < 251 else 3) + bitmaps * ((width + 7) >> 3)


def is_full(rows: Rows) -> bool:
    """Whether every image has every column, and none is a JSON diff."""
    return header(rows.table, rows.action, rows.data[: images_start(rows)]).full


@lru_cache(CACHED_SHAPES)
def header(table: Table, action: int, data: bytes) -> Header:
    width, reader = len(table.columns), ByteReader(data)
    try:
        if reader.length() != width:
            raise ValueError("its column count differs from its table map's")
        bitmaps = [reader.integer((width + 7) >> 3) for _ in range(2 if action in (UPDATE, PARTIAL_UPDATE) else 1)]
    except ValueError as error:
        raise damaged(table, error) from None
    logged = tuple(tuple(i for i in range(width) if bitmap >> i & 1) for bitmap in bitmaps)
    return Header(logged, action != PARTIAL_UPDATE and all(len(indexes) == width for indexes in logged))


def old_fraction_digits(table: Table, index: int) -> int:
    """Of a TIME, DATETIME or TIMESTAMP column in the format from before MySQL 5.6."""
    if table.family is Family.MYSQL:
        return 0
    declared = re.match(r"(?:time|datetime|timestamp)\b(?:\(([0-6])\))?", table.columns[index].sql_type)
    if not declared:
        raise ReplicatorError(
            f"column {index + 1} of {table} has MariaDB's old temporal format, whose length is not logged, and its "
            "definition is unknown. Rebuild the table on the source with ALTER TABLE ... FORCE"
        )
    return int(declared[1] or 0)


def prefix_bytes(column: Column) -> int:
    """Of the length before the value, or 0 for a value of fixed size."""
    if column.type in (t.STRING, t.VARCHAR, t.VAR_STRING, t.VARCHAR_COMPRESSED):
        return 1 if column.meta < 256 else 2
    if column.type in (t.BLOB, t.BLOB_COMPRESSED, t.GEOMETRY, t.JSON, t.VECTOR, t.TYPED_ARRAY):
        return column.meta
    return 0


def fixed_bytes(table: Table, index: int) -> int:
    code, meta = table.columns[index].type, table.columns[index].meta
    if code in t.OLD_TEMPORALS:
        return _OLD_FRACTIONAL[code][old_fraction_digits(table, index)]
    if code in _FIXED:
        return _FIXED[code]
    if code in _WHOLE_SECONDS:
        return _WHOLE_SECONDS[code] + (meta + 1) // 2
    if code == t.NEWDECIMAL:
        return decimal_bytes(meta >> 8, meta & 255)
    if code == t.BIT:
        return (meta + 7) // 8
    if code in (t.ENUM, t.SET, t.FLOAT, t.DOUBLE):
        return meta
    raise ReplicatorError(
        f"column {index + 1} of {table} has type {code}, whose length is not logged. "
        "Rebuild the table on the source with ALTER TABLE ... FORCE"
    )


class Span(NamedTuple):
    """Expressions for a value's offsets."""

    prefix: str  # of its length, which is `start` if it has none
    start: str
    end: str


def walk(
    table: Table,
    logged: tuple[int, ...],
    use: Callable[[int, Span], str],
    if_null: Callable[[int], str] = lambda _: "",
) -> Iterator[str]:
    """Lines that move `p` over one image. `use` and `if_null` give a column's line, or "" to pass over it."""
    if any(table.columns[i].nullable for i in logged):
        yield "nulls = p"
    yield from walk_values(table, enumerate(logged), (len(logged) + 7) >> 3, use, if_null)


def walk_values(
    table: Table,
    columns: Iterable[tuple[int, int]],
    ahead: int,
    use: Callable[[int, Span], str],
    if_null: Callable[[int], str],
) -> Iterator[str]:
    """The same for some neighbours in the image whose null bitmap is at `nulls`. The first is at `p + ahead`.

    `columns` has each one's place in the image, and its index in the table.
    """

    def at(offset: int) -> str:
        return f"p + {offset}" if offset else "p"

    for n, i in columns:
        nullable = table.columns[i].nullable
        if nullable and ahead:
            yield f"p += {ahead}"
            ahead = 0
        if prefix := prefix_bytes(table.columns[i]):
            length = " | ".join(f"d[{at(ahead + k)}]" + (f" << {8 * k}" if k else "") for k in range(prefix))
            line, end = use(i, Span(at(ahead), at(ahead + prefix), "q")), f"{ahead + prefix} + ({length})"
            lines, ahead = [f"q = p + {end}", line, "p = q"] if line else [f"p += {end}"], 0
        else:
            size = fixed_bytes(table, i)
            lines = [use(i, Span(at(ahead), at(ahead), at(ahead + size))), f"p += {size}" if nullable else ""]
            ahead += 0 if nullable else size
        lines = [line for line in lines if line]
        if nullable:
            yield f"if d[nulls{f' + {n >> 3}' if n > 7 else ''}] & {1 << (n & 7)}: {if_null(i) or 'pass'}"
            yield "else: " + "; ".join(lines)
        else:
            yield from lines
    if ahead:
        yield f"p += {ahead}"


def walk_partial_header(table: Table) -> Iterator[str]:
    """Lines that pass what precedes a partial update's after image. `diffs` gets a bit for each JSON column."""
    size = (sum(column.type == t.JSON for column in table.columns) + 7) >> 3
    yield "if d[p] > 1: raise ValueError('it has row value options that this version does not know')"
    yield f"if d[p]: diffs = int.from_bytes(d[p + 1:p + {size + 1}], 'little'); p += {size + 1}"
    yield "else: diffs = 0; p += 1"


def image_loop(
    table: Table, body: list[str], names: Mapping[str, object], setup: str = ""
) -> Callable[[bytes, int], list[Any]]:
    """A function of the data and its first image's offset that runs `body` for each row and returns what it `add`s.

    A row with no logged columns takes no bytes. The servers read such an event as one row, and so do we.
    """
    indented = "".join(f"\n            {line}" for line in body)
    source = f"""def read(d, p):
    found = []
    add = found.append
    end = len(d)
    {setup}
    try:
        while True:
            row = p{indented}
            if p >= end or p == row: break
    except (IndexError, struct.error): p = -1
    except ValueError as error: raise damaged(table, error) from None
    if p != end: raise damaged(table, 'its images do not fit its length')
    return found"""
    scope: dict[str, Any] = {**names, "struct": struct, "damaged": damaged, "table": table}
    exec(_compile(source), scope)
    read: Callable[[bytes, int], list[Any]] = scope["read"]
    return read


@lru_cache(256)
def _compile(source: str) -> CodeType:
    return compile(source, "<row codec>", "exec")
