"""MySQL's binary JSON, from a document's text and the type of each of its values.

No query gives the stored bytes, and text alone would turn a DECIMAL into a double and a date into a string.
"""

import base64
import json
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, Final

from thl.mysql.client.server import Connection, query
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_packer

MOST_VALUES_57: Final = 200  # in one document. MySQL 5.7 has no JSON_TABLE, so each type costs a pass over it.
UNTOLD: Final = b"?"  # in place of the types of a larger one

# The server sends a letter for each value's JSON_TYPE. Those that the text shows come first.
_KINDS: Final = (
    *("OBJECT", "ARRAY", "STRING", "INTEGER", "DOUBLE", "BOOLEAN", "NULL"),
    *("UNSIGNED INTEGER", "DECIMAL", "DATE", "TIME", "DATETIME", "TIMESTAMP", "BLOB", "BIT", "OPAQUE", "DOUBLE"),
)
_KINDS_57: Final = (*_KINDS[:4], "", *_KINDS[5:])  # it prints 1.0 as 1, so the text does not show a double
KIND_OF: Final = dict(enumerate(("NULL", *_KINDS), ord("@")))  # JSON_TABLE gives SQL's NULL for JSON's
_SHOWN_BY_TEXT: Final = b"@ABCDEFG"
_TEMPORALS: Final = {"DATE": t.DATE, "TIME": t.TIME, "DATETIME": t.DATETIME, "TIMESTAMP": t.TIMESTAMP}
_BASE64: Final = re.compile(r"base64:type(\d+):([\w+/=\n]*)", re.ASCII)

_OBJECT, _ARRAY, _LITERAL, _INT16, _UINT16, _INT32, _UINT32, _INT64, _UINT64, _DOUBLE, _STRING = 0, 2, *range(4, 13)
_OPAQUE: Final = 15
_LITERALS: Final = {None: b"\0", True: b"\1", False: b"\2"}
_DOUBLE_BYTES: Final = struct.Struct("<d").pack
SHORT_LENGTHS: Final = [bytes([size]) for size in range(128)]

_Stored = tuple[int, bytes]  # a value's type code and bytes


class _Number(str):
    """Its digits, until its type is known."""


_plain = json.JSONDecoder().decode
_with_digits = json.JSONDecoder(parse_int=_Number, parse_float=_Number).decode


def kinds_expression(column: str, version: tuple[int, ...]) -> str:
    """A letter for the type of each value of a document. On MySQL 5.7, `UNTOLD` for a large one."""
    values = _values(column)
    if version >= (8, 0, 4):
        listed = _letters("v", f"JSON_TABLE({values}, '$[*]' COLUMNS (v JSON PATH '$')) AS each_value", _KINDS)
    else:
        numbers = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(MOST_VALUES_57))
        listed = _letters(_nth(values), f"({numbers}) AS each_value WHERE n < @count", _KINDS_57)
        listed = f"IF((@count := JSON_LENGTH({values})) > {MOST_VALUES_57}, '{UNTOLD.decode()}', {listed})"
    return f"IFNULL({listed}, '')"


def untold_kinds(connection: Connection, column: str, scan: str) -> Iterator[bytes]:
    """The letters of the documents for which MySQL 5.7 gives `UNTOLD`, in the order of the scan, which ends in a WHERE.

    The server first stores each one's list of values in a temporary table, where it can find the nth at once.
    """
    values = _values(column)
    large = f"{scan} AND JSON_LENGTH({values}) > {MOST_VALUES_57}"
    [(most,)] = query(connection, f"SELECT MAX(JSON_LENGTH({values})) FROM {large}")
    if not most:
        return iter(())
    digit, places = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(10)), range(len(most))
    number = " + ".join(f"d{place}.n * {10**place}" for place in places)
    digits = ", ".join(f"({digit}) d{place}" for place in places)
    numbers = f"(SELECT {number} AS n FROM {digits} ORDER BY 1 LIMIT {int(most)}) AS each_value"
    lists = f"(SELECT {values} AS v, JSON_LENGTH({values}) AS size FROM {large} LIMIT {2**63}) AS list"
    letters = _letters(_nth("list.v"), f"{numbers} WHERE n < list.size", _KINDS_57)
    return iter([kinds for (kinds,) in query(connection, f"SELECT {letters} FROM {lists}")])


def _values(column: str) -> str:
    """Lists the document itself, then every member, then every element, each in the order of a walk from the top."""
    return f"JSON_EXTRACT({column}, '$', '$**.*', '$**[*]')"


def _nth(values: str) -> str:
    return f"JSON_EXTRACT({values}, CONCAT('$[', n, ']'))"


def _letters(value: str, rows: str, kinds: tuple[str, ...]) -> str:
    names = ", ".join(f"'{kind}'" for kind in kinds)
    return f"(SELECT GROUP_CONCAT(CHAR(64 + FIELD(JSON_TYPE({value}), {names})) SEPARATOR '') FROM {rows})"


def pack_document(text: bytes, kinds: bytes) -> bytes:
    source = text.decode(errors="surrogateescape")
    typed = kinds.translate(None, _SHOWN_BY_TEXT)
    code, data = stored(_typed(_with_digits(source), kinds) if typed else _plain(source))
    return SHORT_LENGTHS[code] + data


def _typed(document: Any, kinds: bytes) -> Any:
    """With each number and typed string replaced by its stored form."""
    top = [document]
    places = places_of(top)
    if kinds != UNTOLD and len(places) != len(kinds):
        raise ValueError("the types of a JSON document do not match its values")
    for number, (container, key) in enumerate(places):
        kind, value = "" if kinds == UNTOLD else KIND_OF[kinds[number]], container[key]
        if type(value) is _Number:
            container[key] = _number(value, kind or _likely_kind(value))
        elif kind in _TEMPORALS:
            container[key] = _opaque(_TEMPORALS[kind], _temporal(value, kind))
        elif kind in ("BLOB", "BIT", "OPAQUE"):
            found = _BASE64.fullmatch(value)
            code = int(found[1]) if found else t.VAR_STRING  # the one type that is printed as text
            container[key] = _opaque(code, base64.b64decode(found[2]) if found else _bytes(value))
    return top[0]


def places_of(top: list[Any]) -> list[tuple[Any, Any]]:
    """The container and the key of each value of the document `top[0]`, in the order of their letters."""
    containers = list(_containers(top[0]))
    return [
        (top, 0),
        *((each, key) for each in containers if type(each) is dict for key in each),
        *((each, index) for each in containers if type(each) is list for index in range(len(each))),
    ]


def _containers(value: Any) -> Iterator[Any]:
    if type(value) in (dict, list):
        yield value
        for inner in value.values() if type(value) is dict else value:
            yield from _containers(inner)


def _likely_kind(digits: str) -> str:
    """One that prints as these digits."""
    if digits.lstrip("-").isdigit() and digits != "-0":
        return "INTEGER" if -(1 << 63) <= int(digits) < 1 << 64 else "DECIMAL"
    return "DOUBLE" if "e" in digits or digits == "-0" or repr(float(digits)) == digits else "DECIMAL"


def _number(digits: str, kind: str) -> Any:
    if kind == "DECIMAL":
        whole, _, fraction = digits.lstrip("-").partition(".")
        precision = len(whole) + len(fraction)
        packed = decimal_packer(precision, len(fraction))(digits.encode())
        return _opaque(t.NEWDECIMAL, bytes([precision, len(fraction)]) + packed)
    if kind == "UNSIGNED INTEGER":
        return unsigned(int(digits))
    return {"INTEGER": int, "DOUBLE": float}[kind](digits)


def unsigned(number: int) -> _Stored:
    code, size = (_UINT16, 2) if number < 1 << 16 else (_UINT32, 4) if number < 1 << 32 else (_UINT64, 8)
    return code, number.to_bytes(size, "little")


def _temporal(text: str, kind: str) -> bytes:
    fields = [*[0, 0, 0] * (kind == "TIME"), *map(int, re.findall(r"\d+", text)), *[0, 0, 0, 0] * (kind == "DATE")]
    year, month, day, hour, minute, second, micros = fields
    packed = (((year * 13 + month) << 5 | day) << 17 | hour << 12 | minute << 6 | second) << 24 | micros
    return (-packed if text.startswith("-") else packed).to_bytes(8, "little", signed=True)


def _opaque(code: int, data: bytes) -> _Stored:
    return _OPAQUE, bytes([code]) + sized(data)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def sized(data: bytes) -> bytes:
    size, prefix = len(data), b""
    while size > 127:
        prefix += bytes([size & 127 | 128])
        size >>= 7
    return prefix + SHORT_LENGTHS[size] + data


def stored(value: Any) -> _Stored:
    kind = type(value)
    if kind is str:
        return _STRING, sized(_bytes(value))
    if kind is int:
        if -0x8000 <= value < 0x8000:
            return _INT16, value.to_bytes(2, "little", signed=True)
        if -0x80000000 <= value < 0x80000000:
            return _INT32, value.to_bytes(4, "little", signed=True)
        return _INT64 if value < 1 << 63 else _UINT64, value.to_bytes(8, "little", signed=value < 0)
    if kind is dict or kind is list:
        keys = tuple(value) if kind is dict else ()
        items = list(map(stored, value.values() if kind is dict else value))
        code = _OBJECT if kind is dict else _ARRAY
        try:
            return code, _container(keys, items, 2)
        except OverflowError:
            return code + 1, _container(keys, items, 4)
    if kind is float:
        return _DOUBLE, _DOUBLE_BYTES(value)
    return value if kind is tuple else (_LITERAL, _LITERALS[value])


def _container(keys: tuple[str, ...], items: list[_Stored], width: int) -> bytes:
    """The count and size, an entry for each key and each value, the keys, and the values that fit no entry."""
    key_entries, key_text = (_known_keys if len(keys) < 50 else stored_keys)(keys, width) if keys else (b"", b"")
    offset = 2 * width + len(key_entries) + len(items) * (1 + width) + len(key_text)
    last_inline = _UINT16 if width == 2 else _UINT32
    entries, values = bytearray(), []
    for code, data in items:
        entries.append(code)
        if _LITERAL <= code <= last_inline:
            entries += data.ljust(width, b"\xff" if code == _INT16 and data[1] > 127 else b"\0")
        else:
            entries += offset.to_bytes(width, "little")
            offset += len(data)
            values.append(data)
    head = len(items).to_bytes(width, "little") + offset.to_bytes(width, "little")
    return b"".join([head, key_entries, entries, key_text, *values])


def stored_keys(keys: tuple[str, ...], width: int) -> tuple[bytes, bytes]:
    """The server prints them in their stored order."""
    names = list(map(_bytes, keys))
    offsets = accumulate(map(len, names), initial=2 * width + len(names) * (2 * width + 3))
    entries = (at.to_bytes(width, "little") + len(n).to_bytes(2, "little") for n, at in zip(names, offsets))  # noqa: B905
    return b"".join(entries), b"".join(names)


_known_keys = lru_cache(256)(stored_keys)
