"""Ranges of a table's primary key: as SQL for a server, and as a test for the rows of the binlog."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Final, NamedTuple

from thl.mysql.client.catalogue import LARGE_TYPES
from thl.mysql.client.listing import Listed
from thl.mysql.client.server import Connection, query, query_text, quote
from thl.mysql.sql import Name
from thl.mysql.sql.quoting import quoted_text

Bound = tuple[str, ...]  # a value for each column of a `Key`, as text

_KINDS: Final = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint"), "integer"),
    **dict.fromkeys(("date", "datetime", "timestamp"), "time"),
    **dict.fromkeys(("binary", "varbinary"), "bytes"),
    **dict.fromkeys(("char", "varchar"), "text"),
    "decimal": "decimal",
}
# In these, a printable ASCII character has one weight whatever stands beside it, and the space has the lowest.
_SIMPLE_COLLATIONS: Final = re.compile(
    r"latin1_swedish_ci|(ascii|latin1|utf8(mb[34])?)_(bin|(general|unicode|unicode_520|0900_ai|uca1400_ai)_ci|0900_bin)"
)
_SPARSEST: Final = 1.5  # integers for each row
_PRINTABLE: Final = bytes(range(32, 127))
_PLAIN_TEXT: Final = re.compile(rb"([ -~]*[!-~])?")


class Unordered(Exception):
    """We cannot tell where the server sorts this key."""


class KeyColumn(NamedTuple):
    """One column of a key. For text, `ranks` has a letter for each printable ASCII character, in their order."""

    name: str
    kind: str
    ranks: str = ""

    def sortable(self, value: Any) -> Any:
        """Of a value as `thl.mysql.rows.decode` gives it."""
        if self.kind == "text":
            if not _PLAIN_TEXT.fullmatch(value):
                raise Unordered
            return value.translate(_translation(self.ranks))
        return Decimal(value) if self.kind == "decimal" else value

    def sortable_bound(self, text: str) -> Any:
        readers: dict[str, Callable[[str], Any]] = {"integer": int, "bytes": bytes.fromhex, "text": str.encode}
        return self.sortable(readers.get(self.kind, str)(text))

    def literal(self, text: str) -> str:
        if self.kind == "bytes":
            return f"X'{bytes.fromhex(text).hex()}'"
        return f"{Decimal(text):f}" if self.kind in ("integer", "decimal") else quoted_text(text)


Key = tuple[KeyColumn, ...]  # the leading columns of a primary key whose order we can compute; perhaps none


@lru_cache
def _translation(ranks: str) -> bytes:
    return bytes.maketrans(_PRINTABLE, ranks.encode())


def read_key(connection: Connection, table: Name) -> Key:
    """Over a raw session."""
    where = "WHERE table_schema = %s AND table_name = %s"
    listing = f"SELECT column_name, data_type, collation_name FROM information_schema.columns {where}"
    types = {name: (kind, collation) for name, kind, collation in query_text(connection, listing, *table)}
    # MySQL 5.7 gives the direction only if another column makes it open the table.
    listing = f"SELECT column_name, sub_part, collation, index_type FROM information_schema.statistics {where}"
    parts = query_text(connection, f"{listing} AND index_name = 'PRIMARY' ORDER BY seq_in_index", *table)
    key: list[KeyColumn] = []
    for name, prefix, direction, _ in parts:
        data_type, collation = types.get(name, ("", ""))
        kind = _KINDS.get(data_type)
        if not kind or prefix or direction != "A" or (kind == "text" and not _SIMPLE_COLLATIONS.fullmatch(collation)):
            break
        key.append(KeyColumn(name, kind, _ranks(connection, collation) if kind == "text" else ""))
    return tuple(key)


def _ranks(connection: Connection, collation: str) -> str:
    charset = collation.partition("_")[0]
    items = (f"WEIGHT_STRING(_{charset} X'{code:02x}' COLLATE {collation})" for code in _PRINTABLE)
    [weights] = query(connection, f"SELECT {', '.join(items)}")
    order = sorted(set(weights))
    return "".join(chr(_PRINTABLE[order.index(weight)]) for weight in weights)


def next_bound(connection: Connection, table: Name, key: Key, after: Bound | None, rows: int) -> Bound | None:
    """Where a range of about that many rows ends. None if it is to take the rest of the table."""
    if not key:
        return None
    columns = ", ".join(quote(column.name) for column in key)
    scan = f"{quote(*table)} FORCE INDEX (PRIMARY) WHERE {range_sql(key, after, None)}"
    items = ", ".join([columns, *(_column_outside_key(connection, table) if after else ())])
    found = query(connection, f"SELECT {items} FROM {scan} ORDER BY {columns} LIMIT 1 OFFSET {rows - 1:d}")
    try:
        return tuple(map(_as_bound, key, found[0])) if found else None
    except (Unordered, ValueError):
        return None


def _column_outside_key(connection: Connection, table: Name) -> list[str]:
    """A short one, if there is any.

    With the statistics of an empty table, MySQL reads an index from its start if it has all that is selected.
    """
    listing = (
        "SELECT column_name FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"
        " AND column_key <> 'PRI' AND LOCATE('VIRTUAL', extra) = 0 AND data_type NOT RLIKE %s LIMIT 1"
    )
    return [quote(name) for (name,) in query_text(connection, listing, *table, LARGE_TYPES)]


def bounds(
    connection: Connection, table: Listed, key: Key, after: Bound | None, rows: int, *, is_unique: bool
) -> Iterator[Bound]:
    """The end of each such range but the last. A unique key of integers with few gaps needs no scan for them."""
    if is_unique and len(key) == 1 and key[0].kind == "integer":
        column = quote(key[0].name)
        [(least, most)] = query(connection, f"SELECT MIN({column}), MAX({column}) FROM {quote(*table.name)}")
        if least and int(most) - int(least) < _SPARSEST * table.rows:
            start = max(int(after[0]), int(least) - 1) if after else int(least) - 1
            yield from ((str(end),) for end in range(start + rows, int(most), rows))
            return
    while after := next_bound(connection, table.name, key, after, rows):
        yield after


def _as_bound(column: KeyColumn, value: bytes) -> str:
    if column.kind == "bytes":
        return value.hex()
    if column.kind == "time":
        date.fromisoformat(value[:10].decode())  # a server may not compare a date that does not exist
    column.sortable_bound(value.decode())
    return value.decode()


def range_sql(key: Key, after: Bound | None, through: Bound | None) -> str:
    """A condition for the keys above one bound, up to and including the other. None is no bound."""
    lower = _compared(key, after, ">", ">") if after else "TRUE"
    return f"{lower} AND {_compared(key, through, '<', '<=')}" if through else lower


def _compared(key: Sequence[KeyColumn], bound: Sequence[str], operator: str, for_last: str) -> str:
    """Spelt out, since a server uses no index for (a, b) > (1, 2)."""
    name, value = quote(key[0].name), key[0].literal(bound[0])
    if len(key) == 1:
        return f"{name} {for_last} {value}"
    return f"({name} {operator} {value} OR {name} = {value} AND {_compared(key[1:], bound[1:], operator, for_last)})"
