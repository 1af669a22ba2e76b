"""A table's rows as the binlog would have them: a table map, and a row image for each row of a query.

The code that makes images is generated for each table, from our own templates and integers only. In it `d` is the
row as the server sent it, and `p` the offset.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from replicator.copy import json_documents, values
from replicator.copy.json_kinds import with_shortcuts
from replicator.copy.json_shapes import DocumentPacker
from replicator.copy.protocol import Result
from replicator.schema import matching
from replicator.schema.definition import Definition
from thl.errors import ReplicatorError
from thl.mysql.client.server import Connection, Server, quote
from thl.mysql.lengths import pack_length, read_string
from thl.mysql.rows import parse_table_map
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_packer
from thl.mysql.rows.decoder import ADDRESS_TYPES
from thl.mysql.rows.table_map_writer import bitmap, table_map
from thl.mysql.sql import Name
from thl.tables import Column, Family, Table

_SENT_BYTES: Final = {**t.INTEGER_BYTES, t.INT24: 4, t.YEAR: 2, t.FLOAT: 4, t.DOUBLE: 8}
_AS_NUMBERS: Final = (t.ENUM, t.SET, t.BIT)
_COMPRESSED: Final = (t.VARCHAR_COMPRESSED, t.BLOB_COMPRESSED)
_VARYING: Final = (t.VARCHAR, t.VARCHAR_COMPRESSED)


def table_of(name: Name, definition: Definition, family: Family) -> Table:
    """Without the hidden columns of its indexes, which a target computes."""
    columns = [
        Column(field.type, field.meta or 0, field.nullable is not False, sql_type=field.sql_type)
        for field in matching.logged_fields(definition)
    ]
    return matching.described(definition, parse_table_map(table_map(*name, columns), family))


def rows_header(table: Table, sides: int = 1) -> bytes:
    """What comes before the images, in an event that has every column."""
    return pack_length(len(table.columns)) + sides * bitmap([True] * len(table.columns))


def read_images(
    connection: Connection,
    server: Server,
    table: Table,
    pulse: Callable[[], None],
    where: str = "",
    *,
    by_key: bool = False,
    with_history: bool = False,
) -> Iterator[list[bytes]]:
    """Over a raw session. `by_key` says that the condition `where` is a range of the primary key."""
    history = " FOR SYSTEM_TIME ALL" if with_history else ""
    # In stored order, never that of a covering index: a later ADD id AUTO_INCREMENT numbers rows as they are stored.
    scan = f"{quote(table.schema, table.name)}{history} "
    scan += f"{'FORCE INDEX (PRIMARY)' if by_key else 'USE INDEX ()'} WHERE {where or 'TRUE'}"
    items = [_item(column) for column in table.columns]
    items += [_kinds(connection, server, quote(table.name, c.name), scan) for c in _documents(table)]
    untold = {}
    if server.is_mysql() and not server.is_mysql(8, 0, 4):
        untold = {
            c.name: json_documents.untold_kinds(connection, quote(table.name, c.name), scan) for c in _documents(table)
        }
    result = Result(connection, f"SELECT {', '.join(items)} FROM {scan}", pulse)
    try:
        yield from map(_encoder(table, result.types, untold), result.rows())
    except (ValueError, LookupError, OverflowError, TypeError, struct.error) as error:
        raise ReplicatorError(
            f"A row of {table} does not fit the table's definition. Run CHECK TABLE on the source.",
            detail=type(error).__name__,  # its text may quote a value that the target's rules hide
        ) from None


def _kinds(connection: Connection, server: Server, column: str, scan: str) -> str:
    """A MariaDB target keeps MySQL's JSON as text."""
    if server.is_mariadb:
        return "''"
    return with_shortcuts(connection, column, json_documents.kinds_expression(column, server.version), scan)


def _documents(table: Table) -> list[Column]:
    return [column for column in table.columns if column.type == t.JSON]


def _item(column: Column) -> str:
    name = quote(column.name)
    if column.type in _AS_NUMBERS:  # a label can be ambiguous
        return f"CAST({name} AS UNSIGNED)"
    return f"CAST({name} AS BINARY({column.meta:d}))" if column.sql_type in ADDRESS_TYPES else name


def _encoder(
    table: Table, sent_types: list[int], untold: Mapping[str, Iterator[bytes]]
) -> Callable[[list[bytes]], list[bytes]]:
    columns, first = table.columns, 1 + (len(sent_types) + 9) // 8
    names: dict[str, Any] = {"number": int.from_bytes, "counted": read_string, "compressed": values.compressed}
    body = [f"nulls = number(d[1:{first}], 'little') >> 2", f"p = {first}"]
    later = []  # the types of a document's values come at the end of the row
    for i, column in enumerate(columns):
        if column.type == t.NEWDECIMAL:
            names[f"pack{i}"] = decimal_packer(column.meta >> 8, column.meta & 255)
        elif column.type in t.TEMPORALS:
            names[f"pack{i}"] = values.temporal_packer(column.type, column.meta)
        elif column.type == t.JSON:
            names[f"pack{i}"] = DocumentPacker()
            later.append("kinds, p = counted(d, p)")
            if column.name in untold:
                names[f"untold{i}"] = untold[column.name]
                later.append(f"if kinds == {json_documents.UNTOLD!r}: kinds = next(untold{i}, b'Q')")
            later.append(f"if v{i}: v{i} = pack{i}(v{i}, kinds); {_with_length(i, 4)}")
        lines = _lines(i, column, sent_types[i])
        body += [f"if nulls & {1 << i:#x}: v{i} = b''", "else:", *_indented(lines)] if column.nullable else lines
    required = sum(1 << i for i, column in enumerate(columns) if not column.nullable)
    image = "".join(f"v{i}, " for i in range(len(columns)))
    body += [
        *later,
        f"if p != len(d) or nulls & {required:#x}: raise ValueError('its values do not fit its length')",
        f"add(join((nulls.to_bytes({(len(columns) + 7) // 8}, 'little'), {image})))",
    ]
    loop = ["found = []", "add, join = found.append, b''.join", "for d in rows:", *_indented(body), "return found"]
    exec(compile("\n".join(["def encode(rows):", *_indented(loop)]), "<snapshot codec>", "exec"), names)
    encode: Callable[[list[bytes]], list[bytes]] = names["encode"]
    return encode


def _lines(i: int, column: Column, sent_type: int) -> list[str]:
    """They move `p` past the column's value, and leave its stored form in `v0`, `v1` and so on."""
    code, meta, value = column.type, column.meta, f"v{i}"
    if code in _SENT_BYTES or code in _AS_NUMBERS:
        sent = _SENT_BYTES[sent_type]
        raw = f"d[p:p + {sent}]"
        if code == t.YEAR:
            stored = f"max(number({raw}, 'little') - 1900, 0).to_bytes(1)"
        elif code in _AS_NUMBERS:
            shape = f"{(meta + 7) // 8}, 'big'" if code == t.BIT else f"{meta}, 'little'"
            stored = f"number({raw}, 'little').to_bytes({shape})"
        elif sent_type == code:
            stored = f"d[p:p + {t.INTEGER_BYTES.get(code, meta)}]"
        else:
            raise ValueError(f"column {i + 1} is sent as type {sent_type}")
        return [f"{value} = {stored}; p += {sent}"]
    if code == t.NEWDECIMAL or code in t.TEMPORALS:
        return [f"q = p + 1 + d[p]; {value} = pack{i}(d[p + 1:q]); p = q"]
    read = f"{value}, p = counted(d, p)"
    if code == t.JSON:
        return [read]
    prefix = 1 + (meta > 255) if code == t.STRING or code in _VARYING else meta
    if code in _COMPRESSED:
        return [f"{read}; {value} = compressed({value}); {_with_length(i, prefix)}"]
    short = "d[p:q]" if prefix == 1 else f"d[p:p + 1] + {bytes(prefix - 1)!r} + d[p + 1:q]"
    return [f"if d[p] < 251: q = p + 1 + d[p]; {value} = {short}; p = q", f"else: {read}; {_with_length(i, prefix)}"]


def _with_length(i: int, prefix: int) -> str:
    return f"v{i} = len(v{i}).to_bytes({prefix}, 'little') + v{i}"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
