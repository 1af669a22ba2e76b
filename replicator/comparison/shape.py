"""The SQL that reads a table's rows exactly, and that writes them back."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Final

from appliers.mysql.catalogue import TargetColumn, TargetTable
from appliers.mysql.server import quote
from thl.charsets import decode

Row = tuple[bytes | None, ...]  # each column's bytes or text, as the server sends it

_BUCKETS: Final = 16384
_FLOATS: Final = ("float", "double")
_NUMBERS: Final = ("tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "bit", "year")
_LABELLED: Final = ("enum", "set")
_TEXT_FORMS: Final = ("date", "time", "datetime", "timestamp", "uuid", "inet4", "inet6")
_LARGE: Final = re.compile(r".*(text|blob|point|linestring|polygon)|geom.*|json|vector")
_PLAIN: Final = re.compile(rb"[ -&(-\[\]-~]*")  # printable ASCII without a quote or a backslash
_WIDE: Final = ("ucs2", "utf16", "utf16le", "utf32")


class Shape:
    """Of a table that has the same columns on both sides. `json_names` are those that are JSON on only one."""

    def __init__(self, table: TargetTable, json_names: Sequence[str] = ()) -> None:
        self.table, self.name = table, quote(table.schema, table.name)
        versioned = table.system_versioned  # its periods are the target's own
        self.columns = [c for c in table.columns if not (c.virtual or (versioned and c.generated))]
        self._loose = [index for index, column in enumerate(self.columns) if column.name in json_names]
        places = {column.name: index for index, column in enumerate(self.columns)}
        keys = [[table.columns[index] for index in key] for key in (table.primary_key, *table.unique_keys) if key]
        key = next((key for key in keys if all(not c.nullable and c.name in places for c in key)), [])
        # A key with an expression in it lists only its other parts, which may repeat.
        self.key = [places[column.name] for column in key if table.primary_key or not table.index_columns]

    def values_sql(self) -> str:
        """ENUM and SET come as their number, a colon, and their text."""
        return ", ".join(map(_value, self.columns))

    def digest_sql(self) -> str:
        return f"CAST(CONV(LEFT(SHA2({_joined(self.columns)}, 256), 16), 16, 10) AS UNSIGNED)"

    def bucket_sql(self) -> str:
        """The same on both sides for rows that are to be compared with each other."""
        places = self.key or [index for index in range(len(self.columns)) if index not in self._loose]
        return f"CRC32({_joined([self.columns[index] for index in places])}) % {_BUCKETS}"

    def comparable(self, row: Row) -> tuple[object, ...]:
        """MySQL respaces and reorders the JSON text that MariaDB keeps as it was written."""
        values: list[object] = list(row)
        for index in self._loose:
            with suppress(ValueError, TypeError, RecursionError):
                values[index] = json.dumps(json.loads(row[index], parse_float=_number), sort_keys=True)  # type: ignore[arg-type]
        return tuple(values)

    def shown(self, index: int, value: bytes | None) -> str | None:
        column = self.columns[index]
        if value is None:
            return None
        if column.data_type in _LABELLED:
            return value.partition(b":")[2].decode(errors="backslashreplace")
        if column.data_type in (*_FLOATS, *_NUMBERS, *_TEXT_FORMS, "json"):
            return value.decode()
        return f"0x{value.hex().upper()}" if column.charset in (None, "binary") else decode(value, column.charset)

    def literal(self, index: int, value: bytes | None) -> str:
        """In ASCII, and the same under any sql_mode or client character set."""
        column = self.columns[index]
        if value is None:
            return "NULL"
        if column.data_type in _FLOATS:
            return value.decode() + "e0" * (b"e" not in value)
        if column.data_type in (*_NUMBERS, *_LABELLED):
            return value.partition(b":")[0].decode()
        if column.charset not in _WIDE and _PLAIN.fullmatch(value):
            return f"'{value.decode()}'"
        charset = "utf8mb4" if column.data_type == "json" else column.charset or "binary"
        return f"_{charset} X'{value.hex()}'"

    def matches_sql(self, index: int, value: bytes | None) -> str:
        """True only for these very bytes."""
        if value is None:
            return f"{quote(self.columns[index].name)} IS NULL"
        written = f"'{value.decode()}'" if _PLAIN.fullmatch(value) else f"X'{value.hex()}'"
        return f"CAST({_value(self.columns[index])} AS BINARY) = {written}"


def _number(text: str) -> object:
    number = Decimal(text)
    return int(number) if abs(number) < 2**64 and number == int(number) else float(number)


def _value(column: TargetColumn) -> str:
    name = quote(column.name)
    if column.data_type in _FLOATS:
        return f"{name} * 1e0"  # a FLOAT prints only six digits by itself
    if column.data_type in _LABELLED:
        return f"CONCAT(CAST({name} AS UNSIGNED), ':', CONVERT({name} USING utf8mb4))"
    if column.data_type in ("bit", "year"):
        return f"CAST({name} AS UNSIGNED)"
    return f"CONCAT({name})" if column.data_type in ("uuid", "inet4", "inet6") else name


def _joined(columns: Sequence[TargetColumn]) -> str:
    """Large values are hashed first: a CONCAT past max_allowed_packet would be NULL, and so hide a difference."""

    def part(column: TargetColumn) -> str:
        if _LARGE.fullmatch(column.data_type):
            return f"IFNULL(UNHEX(SHA2({quote(column.name)}, 256)), '-')"
        value = f"CAST({_value(column)} AS BINARY)"
        return f"IFNULL(CONCAT(LENGTH({value}), ':', {value}), '-')"

    return f"CONCAT({', '.join(map(part, columns)) or 0})"
