"""The SQL that reads a table's rows exactly, and that writes them back."""

import re
from collections.abc import Sequence
from typing import Any, Final

from replicator.tools.verify import documents
from replicator.tools.verify.documents import Document
from replicator.tools.verify.planned import PlannedTable
from thl.mysql.charsets import decode
from thl.mysql.client.catalogue import LARGE_TYPES, TargetColumn, TargetTable
from thl.mysql.client.server import Server, quote
from thl.mysql.rows import Value, literal
from thl.mysql.rows import types as t
from thl.tables import Column, Family

Row = tuple[Any, ...]  # each column's bytes or text as the server sends it, a Document for JSON, or None

_BUCKETS: Final = 16384
_FLOATS: Final = ("float", "double")
_NUMBERS: Final = ("tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "bit", "year")
_LABELLED: Final = ("enum", "set")
_TEXT_FORMS: Final = ("date", "time", "datetime", "timestamp", "uuid", "inet4", "inet6")
_LARGE: Final = re.compile(LARGE_TYPES)
_BYTES: Final = Column(t.BLOB, 4, nullable=True)


class Shape:
    """The columns and key by which a table's rows are compared. The target has each of the source's columns.

    A `side` is 0 for the source and 1 for the target. `theirs` is None if the target lacks the table.
    """

    def __init__(self, planned: PlannedTable, theirs: TargetTable | None, servers: tuple[Server, Server]) -> None:
        self.planned, table = planned, planned.table
        self.table, self.name, self._servers = table, quote(table.schema, table.name), servers
        versioned = table.system_versioned  # its periods are the target's own
        self.columns = [c for c in table.columns if not (c.virtual or (versioned and c.generated))]
        types = {column.name.lower(): column.data_type for column in (theirs or table).columns}
        is_mysql = servers[1].family is Family.MYSQL
        self._json = [  # the indexes of each side's JSON columns
            {index for index, column in enumerate(self.columns) if column.data_type == "json"},
            {index for index, column in enumerate(self.columns) if is_mysql and types[column.name.lower()] == "json"},
        ]
        self._typed = sorted(self._json[0] & self._json[1])
        places = {column.name: index for index, column in enumerate(self.columns)}
        keys = [[table.columns[index] for index in key] for key in (table.primary_key, *table.unique_keys) if key]
        key = next((key for key in keys if all(not c.nullable and c.name in places for c in key)), [])
        # A key with an expression in it lists only its other parts, which may repeat.
        self.key = [places[column.name] for column in key if table.primary_key or not table.index_columns]

    def reads_like(self, other: "Shape | None") -> bool:
        """Of two shapes of one table of the source."""
        return other is not None and self._json == other._json

    def values_sql(self, side: int) -> str:
        """ENUM and SET come as their number, a colon, and their text. The types inside JSON come last."""
        return ", ".join([*map(_value, self.columns), *(self._kinds_sql(index, side) for index in self._typed)])

    def hashed(self, fetched: Row) -> Row:
        """The source's result of `values_sql`, with the hashes that the target's rules make."""
        hashes, row = self.planned.hashes, list(fetched)
        for index, column in enumerate(self.columns):
            if column.name in hashes and row[index] is not None:
                row[index] = hashes[column.name](row[index])
        return tuple(row)

    def row(self, fetched: Row) -> Row:
        """From the result of `values_sql`."""
        row = list(fetched[: len(self.columns)])
        kinds = dict(zip(self._typed, fetched[len(row) :], strict=True))
        for index in self._json[0] | self._json[1]:
            if row[index] is not None:
                row[index] = Document(row[index], kinds.get(index, b""))
        return tuple(row)

    def digest_sql(self, side: int) -> str:
        # 5.7 has a letter of its own for a double.
        kinds = "".join(f", SHA2(REPLACE({self._kinds_sql(index, side)}, 'Q', 'E'), 256)" for index in self._typed)
        return f"CAST(CONV(LEFT(SHA2(CONCAT({_joined(self.columns)}{kinds}), 256), 16), 16, 10) AS UNSIGNED)"

    def bucket_sql(self) -> str:
        """The same on both sides for rows that are to be compared with each other."""
        printed_alike = self._servers[0].version == self._servers[1].version and self._json[0] == self._json[1]
        loose = set() if printed_alike else self._json[0] | self._json[1]
        places = self.key or [index for index in range(len(self.columns)) if index not in loose]
        return f"CRC32({_joined([self.columns[index] for index in places])}) % {_BUCKETS}"

    def comparable(self, row: Row) -> tuple[object, ...]:
        """Equal for equal rows."""
        values = list(row)
        for index in self._json[0] | self._json[1]:
            if values[index] is not None:
                values[index] = documents.comparable(values[index], self._servers)
        return tuple(values)

    def seem_equal(self, source: Row, target: Row) -> bool:
        """Whether a JSON value differs only in the types of its numbers. An UPDATE of that alone writes nothing."""
        pairs = [(source[index], target[index]) for index in self.changed(source, target) if index in self._typed]
        return any(ours and theirs and documents.have_equal_numbers(ours, theirs) for ours, theirs in pairs)

    def changed(self, source: Row, target: Row) -> list[int]:
        pairs = zip(self.comparable(source), self.comparable(target), strict=True)
        return [index for index, (ours, theirs) in enumerate(pairs) if ours != theirs]

    def shown(self, index: int, value: bytes | Document | None) -> str | None:
        column = self.columns[index]
        if value is None:
            return None
        if isinstance(value, Document):
            return value.text.decode(errors="backslashreplace")
        if column.data_type in _LABELLED:
            return value.partition(b":")[2].decode(errors="backslashreplace")
        if column.data_type in (*_FLOATS, *_NUMBERS, *_TEXT_FORMS):
            return value.decode()
        return f"0x{value.hex().upper()}" if column.charset in (None, "binary") else decode(value, column.charset)

    def literal(self, index: int, value: bytes | Document | None) -> str:
        """Stores exactly this value on the target."""
        column = self.columns[index]
        kind, charset = t.VARCHAR, column.charset or "binary"
        decoded: Value = value
        if isinstance(value, Document):
            charset, decoded = "utf8mb4", value.typed() if index in self._json[1] else value.text
        elif value is None:
            pass
        elif column.data_type in _FLOATS:
            kind, decoded = t.FLOAT if column.data_type == "float" else t.DOUBLE, float(value)
        elif column.data_type == "decimal":
            kind, decoded = t.NEWDECIMAL, value.decode()
        elif column.data_type in (*_NUMBERS, *_LABELLED):
            decoded = int(value.partition(b":")[0])
        elif column.data_type in _TEXT_FORMS:
            decoded = value.decode()
        logged = Column(kind, 0, nullable=True, charset=charset)
        return literal(logged, decoded, self._servers[1].json_dialect).decode(errors="surrogateescape")

    def matches_sql(self, index: int, value: bytes | Document | None) -> str:
        """True on the target only for these very bytes, and these types inside JSON."""
        if value is None:
            return f"{quote(self.columns[index].name)} IS NULL"
        text, kinds = value if isinstance(value, Document) else (value, b"")
        match = f"CAST({_value(self.columns[index])} AS BINARY) = {literal(_BYTES, text).decode()}"
        return f"{match} AND {self._kinds_sql(index, 1)} = '{kinds.decode()}'" if kinds and not self.key else match

    def _kinds_sql(self, index: int, side: int) -> str:
        return documents.kinds_sql(quote(self.table.name, self.columns[index].name), self._servers[side])


def _value(column: TargetColumn) -> str:
    name = quote(column.name)
    if column.data_type in _FLOATS:
        return f"{name} * 1e0"  # a FLOAT prints only six digits by itself
    if column.data_type in _LABELLED:  # in a derived table, MySQL 5.7 would CAST the label and not its number
        return f"CONCAT({name} | 0, ':', CONVERT({name} USING utf8mb4))"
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
