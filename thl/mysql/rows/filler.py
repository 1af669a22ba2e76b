"""Fills templates with the values of each row of an event: in C, if the installation had a compiler, or in Python.

For `_filler.c`, the templates become a list of operations. It copies their text and writes the commonest values
itself. For any other value it calls that hole's own Python expression, so both ways give the same bytes.
"""

import re
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, Final, NamedTuple

from thl.events import UPDATE
from thl.mysql.rows import types as t
from thl.mysql.rows.decoder import ADDRESS_TYPES, assignments, row_reader, sides, value_loop
from thl.mysql.rows.inverse import SameChange
from thl.mysql.rows.layout import Span, damaged, fixed_bytes, prefix_bytes
from thl.mysql.rows.template import Hole, Scope, Template
from thl.tables import Column, Table

try:
    from thl.mysql.rows._filler import fill

    IS_COMPILED = True
except ImportError:
    IS_COMPILED = False

Filler = Callable[[bytes, int], list[Any]]


class _Code(IntEnum):
    """What an operation writes. `_filler.c` has the same numbers."""

    END = 0  # nothing: the template is whole
    TEXT = 1
    IF_NULL = 2  # its text in place of the next `amount` operations, if the value is NULL
    IMAGE = 3
    CHANGED = 4  # the old values of the changed columns, as an image
    CALL = 5  # what its function makes of the stored bytes. So do the rest, for a value that is rare
    SIGNED = 6
    UNSIGNED = 7
    DECIMAL = 8  # of `amount` digits
    DATE = 9
    DATETIME = 10
    TIMESTAMP = 11
    QUOTED = 12


_TEMPORALS: Final = {t.DATE: _Code.DATE, t.DATETIME2: _Code.DATETIME, t.TIMESTAMP2: _Code.TIMESTAMP}


class _Operation(NamedTuple):
    """One step of filling. All fields but the first go to C as integers."""

    given: object  # its text or its function
    code: _Code
    side: int = 0  # the first image of a row, or the second
    place: int = 0  # of the value in that image
    amount: int = 0
    scale: int = 0  # digits after the point


def filler(table: Table, action: int, bitmaps: bytes, changed: int, templates: list[Template], scope: Scope) -> Filler:
    """A function from an event's data, and its `images_start`, to each row's text, or its tuple of several.

    Of an update it gives an empty list, unless each row changed exactly the columns with the bits of `changed`.
    """
    return (compiled_filler if IS_COMPILED else python_filler)(table, action, bitmaps, changed, templates, scope)


def python_filler(
    table: Table, action: int, bitmaps: bytes, changed: int, templates: list[Template], scope: Scope
) -> Filler:
    result = "(" + ", ".join(map(scope.expression, templates)) + ")"
    if action == UPDATE:
        return SameChange(table, bitmaps, changed).reader(result, scope.names)
    return row_reader(table, action, bitmaps, result, scope.names)


def compiled_filler(
    table: Table, action: int, bitmaps: bytes, changed: int, templates: list[Template], scope: Scope
) -> Filler:
    images = sides(table, action, bitmaps)
    logged = next(iter(images.values()))
    columns = b""
    for i in logged:
        prefix = prefix_bytes(table.columns[i])
        size = 0 if prefix else fixed_bytes(table, i)
        columns += struct.pack("4i", prefix, size, table.columns[i].nullable, changed >> i & 1)
    translator = _Translator(table, list(images), logged, scope)
    operations = [each for one in templates for each in (*translator.operations(one), _Operation(None, _Code.END))]
    numbers = b"".join(struct.pack("5i", *numbers) for _, *numbers in operations)
    given = tuple(each.given for each in operations)

    def read(data: bytes, start: int) -> list[Any]:
        try:
            return fill(columns, numbers, given, len(images), len(templates), data, start)
        except ValueError as error:
            raise damaged(table, error) from None

    return read


class _Translator(NamedTuple):
    """Turns templates into operations."""

    table: Table
    sides: list[str]
    logged: tuple[int, ...]
    scope: Scope

    def operations(self, template: Template) -> Iterator[_Operation]:
        for part in template:
            if not isinstance(part, Hole):
                yield _Operation(part, _Code.TEXT)
            elif part.shows in self.sides:
                yield _Operation(None, _Code.IMAGE, self.sides.index(part.shows))
            elif part.shows == "changed":
                yield _Operation(None, _Code.CHANGED)
            else:
                yield from self._of_value(part)

    def _of_value(self, hole: Hole) -> Iterator[_Operation]:
        [(side, index)] = set(re.findall(r"\b(old|new)(\d+)\b", hole.shows or hole.expression))
        where = self.sides.index(side), self.logged.index(int(index))
        if hole.branches:
            template, if_null = hole.branches
            unless_null = list(self.operations(template))
            yield _Operation(if_null, _Code.IF_NULL, *where, len(unless_null))
            yield from unless_null
        else:
            code, *digits = _native(self.table.columns[int(index)]) if hole.shows else (_Code.CALL, 0, 0)
            yield _Operation(self._function(hole, side, int(index)), code, *where, *digits)

    def _function(self, hole: Hole, side: str, index: int) -> Callable[[bytes], bytes]:
        result = self.scope.expression([hole])
        assign, _ = assignments(self.table, side, result)
        body = [assign(index, Span("0", "0", "end")), "p = end", f"add({result})"]
        read = value_loop(self.table, body, self.scope.names)
        return lambda stored: read(stored, 0)[0]


def _native(column: Column) -> tuple[_Code, int, int]:
    """The operation for a column's plain literal, with its `amount` and `scale`."""
    code = column.type
    if code in t.INTEGER_BYTES:
        return _Code.UNSIGNED if column.unsigned else _Code.SIGNED, 0, 0
    if code in (t.ENUM, t.SET) and column.meta <= 8:
        return _Code.UNSIGNED, 0, 0
    if code == t.NEWDECIMAL:
        return _Code.DECIMAL, column.meta >> 8, column.meta & 255
    if code in _TEMPORALS and column.meta <= 6:
        return _TEMPORALS[code], 0, column.meta
    is_stored_as_text = code in (t.STRING, t.VAR_STRING, t.VARCHAR, t.BLOB) and column.sql_type not in ADDRESS_TYPES
    return _Code.QUOTED if is_stored_as_text else _Code.CALL, 0, 0
