"""Writes a table map event, from its flags on. `table_map` reads one."""

from collections.abc import Iterable, Sequence
from typing import Final

from thl.mysql.lengths import ByteReader, pack_length
from thl.mysql.rows import types as t
from thl.tables import Column

_VECTOR_DIMENSIONS: Final = 13  # the one kind of optional metadata that a target insists on
_EXACT_BIT_LENGTHS: Final = b"\1\0"


def table_map(schema: str, name: str, columns: Sequence[Column], flags: bytes = _EXACT_BIT_LENGTHS) -> bytes:
    """With no more metadata than a server needs to apply rows."""
    codes = bytes(t.STRING if column.type in (t.ENUM, t.SET) else column.type for column in columns)
    metas = b"".join(map(_meta, columns))
    nullable = bitmap(column.nullable for column in columns)
    body = flags + _names(schema, name) + pack_length(len(codes)) + codes + pack_length(len(metas)) + metas + nullable
    if sizes := b"".join(pack_length(_dimensions(column)) for column in columns if column.type == t.VECTOR):
        body += bytes([_VECTOR_DIMENSIONS]) + pack_length(len(sizes)) + sizes
    return body


def renamed(body: bytes, schema: str, name: str) -> bytes:
    """The same table map under another name."""
    reader = ByteReader(body, 2)
    for _ in range(2):
        reader.take(reader.integer() + 1)
    return body[:2] + _names(schema, name) + body[reader.at :]


def bitmap(bits: Iterable[bool]) -> bytes:
    listed = list(bits)
    return sum(bit << n for n, bit in enumerate(listed)).to_bytes((len(listed) + 7) // 8, "little")


def _names(*names: str) -> bytes:
    return b"".join(bytes([len(name)]) + name + b"\0" for name in map(str.encode, names))


def _meta(column: Column) -> bytes:
    code, meta = column.type, column.meta
    if code in (t.VARCHAR, t.VAR_STRING, t.VARCHAR_COMPRESSED):
        return meta.to_bytes(2, "little")
    if code == t.NEWDECIMAL:
        return meta.to_bytes(2)
    if code == t.BIT:
        return bytes([meta % 8, meta // 8])
    if code in (t.STRING, t.ENUM, t.SET):
        return bytes([code ^ (meta >> 4 & 0x30), meta & 255])
    return b"" if code in t.WITHOUT_META else bytes([meta])


def _dimensions(column: Column) -> int:
    return int(column.sql_type.removeprefix("vector").strip("()") or 0)
