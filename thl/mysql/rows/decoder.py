"""Row images to values, by code generated for each table shape."""

import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, Final

from thl.events import DELETE, INSERT, PARTIAL_UPDATE, Rows
from thl.mysql.rows import temporal
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_reader
from thl.mysql.rows.json_binary import parse_diffs, parse_json
from thl.mysql.rows.layout import (
    CACHED_SHAPES,
    Span,
    header,
    image_loop,
    images_start,
    old_fraction_digits,
    walk,
    walk_partial_header,
)
from thl.mysql.rows.values import ABSENT, Image
from thl.tables import Table

MAX_INFLATED_BYTES: Final = 1 << 30  # of one event's COMPRESSED values; no server can log a larger row
ADDRESS_TYPES: Final = ("uuid", "inet4", "inet6")

Pair = tuple[Image | None, Image | None]

_FORMS = {t.TINY: "b", t.SHORT: "h", t.LONG: "i", t.LONGLONG: "q", t.FLOAT: "f", t.DOUBLE: "d"}
_COMPRESSED = (t.VARCHAR_COMPRESSED, t.BLOB_COMPRESSED)


def decode(rows: Rows) -> Iterator[Pair]:
    """The (before, after) images of each row. `thl.mysql.rows.values` says what they hold."""
    start = images_start(rows)
    return iter(_decoder(rows.table, rows.action, rows.data[:start])(rows.data, start))


@lru_cache(CACHED_SHAPES)
def _decoder(table: Table, action: int, bitmaps: bytes) -> Callable[[bytes, int], list[Pair]]:
    def image(side: str, logged: frozenset[int]) -> str:
        return "(" + "".join(f"{side}{i}, " if i in logged else "ABSENT, " for i in range(len(table.columns))) + ")"

    images = {side: image(side, frozenset(logged)) for side, logged in sides(table, action, bitmaps).items()}
    return row_reader(table, action, bitmaps, f"({images.get('old')}, {images.get('new')})", {"ABSENT": ABSENT})


def sides(table: Table, action: int, bitmaps: bytes) -> dict[str, tuple[int, ...]]:
    """The logged columns of the "old" image and of the "new" one. `bitmaps` is the data before `images_start`."""
    names = {INSERT: ["new"], DELETE: ["old"]}.get(action, ["old", "new"])
    return dict(zip(names, header(table, action, bitmaps).logged, strict=True))


def row_reader(
    table: Table, action: int, bitmaps: bytes, result: str, names: Mapping[str, object]
) -> Callable[[bytes, int], list[Any]]:
    """A function from an event's data, and its `images_start`, to the value of `result` for each row.

    `result` is a Python expression over `names` and the values `old0`, `new0`, `old1` and so on, by column index.
    Only the values that it mentions are decoded.
    """
    body: list[str] = []
    for side, logged in sides(table, action, bitmaps).items():
        with_diffs = side == "new" and action == PARTIAL_UPDATE
        if with_diffs:
            body += walk_partial_header(table)
        body += walk(table, logged, *assignments(table, side, result, with_diffs=with_diffs))
    return value_loop(table, [*body, f"add({result})"], names)


def assignments(
    table: Table, side: str, result: str, *, with_diffs: bool = False
) -> tuple[Callable[[int, Span], str], Callable[[int], str]]:
    """The `use` and `if_null` of a `walk` that decodes the values of one side which `result` mentions."""
    variables = {int(i): side + i for i in re.findall(rf"\b{side}(\d+)\b", result)}
    nulls = defaultdict(str, {i: f"{variable} = None" for i, variable in variables.items()})
    return partial(_assignment, table, with_diffs, variables), nulls.__getitem__


def value_loop(table: Table, body: list[str], names: Mapping[str, object]) -> Callable[[bytes, int], list[Any]]:
    """An `image_loop` in which `assignments` can run."""
    return image_loop(table, body, {**_names(table), **names}, f"room = {MAX_INFLATED_BYTES}")


def _names(table: Table) -> dict[str, object]:
    names: dict[str, object] = {"number": int.from_bytes, "inflate": _inflate}
    names |= {"parse_json": parse_json, "parse_diffs": parse_diffs}
    names |= {f"unpack_{form}": struct.Struct("<" + form).unpack_from for form in "bBhHiIqQfd"}
    for i, (code, meta, *_) in enumerate(table.columns):
        if code in t.TEMPORALS:
            digits = old_fraction_digits(table, i) if code in t.OLD_TEMPORALS else meta
            names[f"read{i}"] = temporal.reader(code, digits)
        elif code == t.NEWDECIMAL:
            names[f"read{i}"] = decimal_reader(meta >> 8, meta & 255)
    return names


def _assignment(table: Table, with_diffs: bool, variables: Mapping[int, str], i: int, span: Span) -> str:
    if not (variable := variables.get(i)):
        return ""
    column, raw = table.columns[i], f"d[{span.start}:{span.end}]"
    code = column.type
    if code in _FORMS:
        form = _FORMS[code].upper() if column.unsigned and code in t.INTEGER_BYTES else _FORMS[code]
        return f"{variable}, = unpack_{form}(d, {span.start})"
    if code in _COMPRESSED:
        limit = column.meta if code == t.VARCHAR_COMPRESSED else 256**column.meta
        return f"{variable} = inflate({raw}, min(room, {limit:d})); room -= len({variable})"
    if code in (t.INT24, t.ENUM, t.SET):
        value = f"number({raw}, 'little', signed={code == t.INT24 and not column.unsigned})"
    elif code == t.BIT:
        value = f"number({raw})"
    elif code == t.YEAR:
        value = f"d[{span.start}] and 1900 + d[{span.start}]"
    elif code in t.TEMPORALS or code == t.NEWDECIMAL:
        value = f"read{i}({raw})"
    elif code == t.JSON and with_diffs:
        bit = sum(other.type == t.JSON for other in table.columns[:i])
        value = f"(parse_diffs if diffs >> {bit} & 1 else parse_json)({raw})"
    elif code in (t.JSON, t.TYPED_ARRAY):
        value = f"parse_json({raw})"
    elif code == t.STRING and (column.charset == "binary" or column.sql_type in ADDRESS_TYPES):
        value = f"{raw}.ljust({column.meta:d}, b'\\0')"  # the log leaves the padding out
    else:
        value = "None" if code == t.NULL else raw
    return f"{variable} = {value}"


def _inflate(data: bytes, limit: int) -> bytes:
    """The first byte is 0 for a value stored as it is, or has the method and the size of the length that follows."""
    if not data or not data[0]:
        return data[1:]
    if data[0] >> 4 != 8:
        raise ValueError("a COMPRESSED value uses an unknown method")
    start = 1 + (data[0] & 7)
    size = int.from_bytes(data[1:start])
    if size > limit:
        raise ValueError("a COMPRESSED value is larger than its column, or takes the event past 1 GiB")
    stream = zlib.decompressobj(-zlib.MAX_WBITS if data[0] & 8 else zlib.MAX_WBITS)
    try:
        value = stream.decompress(data[start:], size + 1)
    except zlib.error:
        raise ValueError("a COMPRESSED value is damaged") from None
    if len(value) != size or not stream.eof:
        raise ValueError("a COMPRESSED value does not have its stated length")
    return value
