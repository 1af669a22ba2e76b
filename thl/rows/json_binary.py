"""MySQL's binary JSON."""

import math
import struct
from typing import Any, Final

from thl.rows import types as t
from thl.rows.cursor import Cursor
from thl.rows.numbers import decimal_reader
from thl.rows.temporal import from_packed
from thl.rows.values import Json, JsonDiff, JsonDiffs, Opaque, Unsigned

MAX_DEPTH: Final = 150  # the server's own limit is 100

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_INT16, _UINT16, _INT32, _UINT32, _INT64, _UINT64, _DOUBLE, _STRING = range(5, 13)
_OPAQUE = 15
_NUMBERS = {kind: struct.Struct("<" + form).unpack_from for kind, form in enumerate("hHiIqQd", _INT16)}
_LITERALS = (None, True, False)
_SMALL, _LARGE = struct.Struct("<HH"), struct.Struct("<II")
_KEY_ENTRY = (struct.Struct("<HH"), struct.Struct("<IH"))  # offset and length
_VALUE_ENTRY = (struct.Struct("<BH"), struct.Struct("<BI"))  # kind, and the offset or the value itself
_OPERATIONS = ("REPLACE", "INSERT", "REMOVE")


def parse_json(data: bytes) -> Json:
    """Raises ValueError on damage. A NOT NULL column that was never given a value is empty, and reads as null."""
    if not data:
        return Json(None, True)
    parser = _Parser(data)
    try:
        return Json(parser.value(data[0], 1, 0), parser.plain)
    except (IndexError, struct.error):
        raise ValueError("a JSON document points outside itself") from None
    except UnicodeDecodeError:
        raise ValueError("a JSON string is not UTF-8") from None


def parse_diffs(data: bytes) -> JsonDiffs:
    cursor, diffs = Cursor(data), []
    while cursor:
        code = cursor.integer()
        if code >= len(_OPERATIONS):
            raise ValueError("a JSON diff has an unknown operation")
        try:
            path = cursor.string().decode()
        except UnicodeDecodeError:
            raise ValueError("a JSON path is not UTF-8") from None
        operation = _OPERATIONS[code]
        diffs.append(JsonDiff(operation, path, None if operation == "REMOVE" else parse_json(cursor.string())))
    return JsonDiffs(diffs)


class _Parser:
    """No two parts of a document share bytes. `unread` holds it to that, or offsets could multiply the work."""

    __slots__ = ("data", "plain", "unread")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.unread = len(data)
        self.plain = True

    def take(self, at: int, size: int) -> bytes:
        self.unread -= size
        if self.unread < 0 or at + size > len(self.data):
            raise ValueError("the parts of a JSON document overlap or run past its end")
        return self.data[at : at + size]

    def value(self, kind: int, at: int, depth: int) -> Any:
        if kind == _STRING:
            return self.sized(at).decode()
        if kind <= _LARGE_ARRAY:
            return self.container(kind, at, depth + 1)
        if kind == _LITERAL:
            return _LITERALS[self.data[at]]
        if kind == _OPAQUE:
            self.plain = False
            return _opaque(self.data[at], self.sized(at + 1))
        if kind not in _NUMBERS:
            raise ValueError("a JSON value has an unknown type")
        [number] = _NUMBERS[kind](self.data, at)
        unsigned = kind in (_UINT16, _UINT32, _UINT64)
        if kind == _DOUBLE and not math.isfinite(number):
            raise ValueError("a JSON number is not finite")
        if kind == _DOUBLE or unsigned != (number >= 1 << 32):  # from text, exactly those become unsigned
            self.plain = False
        return Unsigned(number) if unsigned else number

    def sized(self, at: int) -> bytes:
        size = 0
        for n in range(5):
            byte = self.data[at + n]
            size |= (byte & 127) << 7 * n
            if byte < 128:
                return self.take(at + n + 1, size)
        raise ValueError("a JSON string has an impossible length")

    def container(self, kind: int, at: int, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"a JSON document is nested more than {MAX_DEPTH} deep")
        large = kind & 1
        head, key_entry, value_entry = _LARGE if large else _SMALL, _KEY_ENTRY[large], _VALUE_ENTRY[large]
        count = head.unpack_from(self.data, at)[0]
        entry, keys = at + head.size, None
        if kind <= _LARGE_OBJECT:
            key_entries = key_entry.iter_unpack(self.take(entry, count * key_entry.size))
            keys = [self.take(at + offset, size).decode() for offset, size in key_entries]
            entry += count * key_entry.size
        last_inline, values = _UINT32 if large else _UINT16, []
        for inner, offset in value_entry.iter_unpack(self.take(entry, count * value_entry.size)):
            values.append(self.value(inner, entry + 1 if _LITERAL <= inner <= last_inline else at + offset, depth))
            entry += value_entry.size
        return values if keys is None else dict(zip(keys, values, strict=True))


def _opaque(code: int, data: bytes) -> Opaque:
    if code == t.NEWDECIMAL:
        return Opaque(code, decimal_reader(data[0], data[1])(data[2:]))
    if code in (t.DATE, t.TIME, t.DATETIME, t.TIMESTAMP):
        return Opaque(code, from_packed(code, struct.unpack("<q", data)[0]))
    return Opaque(code, data)
