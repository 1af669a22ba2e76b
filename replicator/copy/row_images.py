"""A table's rows as the binlog would have them: a table map, and a row image for each row of a query.

The code that makes images is generated for each table, from our own templates and integers only. In it `d` is the
row as the server sent it, and `p` the offset. Most values are sent as they are stored, so the bytes from `s` to `p` go
into the image in one slice.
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
from thl.mysql.lengths import pack_length, read_length
from thl.mysql.rows import parse_table_map
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_packer
from thl.mysql.rows.decoder import ADDRESS_TYPES
from thl.mysql.rows.table_map_writer import bitmap, table_map
from thl.mysql.sql import Name
from thl.tables import Column, Family, Table

Run = tuple[bytes, int]  # row images, and their count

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
) -> Iterator[Run]:
    """Over a raw session. `by_key` says that the condition `where` is a range of the primary key."""
    history = " FOR SYSTEM_TIME ALL" if with_history else ""
    # In stored order, never that of a covering index: a later ADD id AUTO_INCREMENT numbers rows as they are stored.
    scan = f"{quote(table.schema, table.name)}{history} "
    scan += f"{'FORCE INDEX (PRIMARY)' if by_key else 'USE INDEX ()'} WHERE {where or 'TRUE'}"
    items = [_item(column, server) for column in table.columns]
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


def _item(column: Column, server: Server) -> str:
    name = quote(column.name)
    if column.type == t.FLOAT and server.is_mariadb:  # it sends -0 as 0. This DOUBLE is -0 once it is a FLOAT again
        return f"IF({name} = 0 AND ATAN2({name}, -1) < 0, -1e-300, {name})"
    if column.type in _AS_NUMBERS:  # a label can be ambiguous
        return f"CAST({name} AS UNSIGNED)"
    return f"CAST({name} AS BINARY({column.meta:d}))" if column.sql_type in ADDRESS_TYPES else name


def _encoder(
    table: Table, sent_types: list[int], untold: Mapping[str, Iterator[bytes]]
) -> Callable[[list[bytes]], Run]:
    columns, first = table.columns, 1 + (len(sent_types) + 9) // 8
    names: dict[str, Any] = {"number": int.from_bytes, "length": read_length, "compressed": values.compressed}
    names |= {"pack": struct.pack, "unpack": struct.unpack}
    nullable = sum(1 << i for i, column in enumerate(columns) if column.nullable)
    body = [
        "nulls = d[1] >> 2" if first == 2 else f"nulls = number(d[1:{first}], 'little') >> 2",
        f"add(nulls.to_bytes({(len(columns) + 7) // 8}, 'little'))",
        f"s = p = {first}",
    ]
    later = []  # the types of a document's values come at the end of the row
    for i, column in enumerate(columns):
        if column.type == t.NEWDECIMAL:
            names[f"pack{i}"] = decimal_packer(column.meta >> 8, column.meta & 255)
        elif column.type in t.TEMPORALS:
            names[f"pack{i}"] = values.temporal_packer(column.type, column.meta)
        elif column.type == t.JSON:
            names[f"pack{i}"] = DocumentPacker().pack
            body.append(f"text{i} = None")
            later += _reading("kinds")
            if column.name in untold:
                names[f"untold{i}"] = untold[column.name]
                later.append(f"if kinds == {json_documents.UNTOLD!r}: kinds = next(untold{i}, b'Q')")
            later.append(f"if text{i}: v = pack{i}(text{i}, kinds); found[at{i}] = len(v).to_bytes(4, 'little') + v")
        lines = _lines(i, column, sent_types[i])
        body += [f"if not nulls & {1 << i:#x}:", *_indented(lines)] if column.nullable else lines
    body += [
        "add(d[s:p])",
        *later,
        f"if p != len(d) or nulls & {~nullable:#x}: raise ValueError('its values do not fit its length')",
    ]
    loop = ["found = []", "add = found.append", "for d in rows:", *_indented(body), "return b''.join(found), len(rows)"]
    exec(compile("\n".join(["def encode(rows):", *_indented(loop)]), "<snapshot codec>", "exec"), names)
    encode: Callable[[list[bytes]], Run] = names["encode"]
    return encode


def _lines(i: int, column: Column, sent_type: int) -> list[str]:
    """They move `p` past the column's value. If its stored form is another, they add that, and move `s` too."""
    code, meta = column.type, column.meta
    if code in _SENT_BYTES or code in _AS_NUMBERS:
        sent = _SENT_BYTES[sent_type]
        number = f"number(d[p:p + {sent}], 'little')"
        if code == t.YEAR:
            stored = f"max({number} - 1900, 0).to_bytes(1)"
        elif code in _AS_NUMBERS:
            stored = (
                f"{number}.to_bytes({(meta + 7) // 8})" if code == t.BIT else f"{number}.to_bytes({meta}, 'little')"
            )
        elif (code, sent_type) == (t.FLOAT, t.DOUBLE):
            stored = "pack('<f', *unpack('<d', d[p:p + 8]))"
        elif sent_type != code:
            raise ValueError(f"column {i + 1} is sent as type {sent_type}")
        elif code == t.INT24:
            stored = "d[p:p + 3]"
        else:
            return [f"p += {sent}"]
        return [f"add(d[s:p]); add({stored}); s = p = p + {sent}"]
    if code == t.NEWDECIMAL or code in t.TEMPORALS:
        return [f"add(d[s:p]); s = p + 1 + d[p]; add(pack{i}(d[p + 1:s])); p = s"]
    if code == t.JSON:
        return ["add(d[s:p])", *_reading(f"text{i}"), f"s = p; at{i} = len(found); add(b'')"]
    prefix = 1 + (meta > 255) if code == t.STRING or code in _VARYING else meta
    add_length = f"add(n.to_bytes({prefix}, 'little'))"
    if code in _COMPRESSED:
        return ["add(d[s:p])", *_reading("v"), f"s = p; v = compressed(v); n = len(v); {add_length}; add(v)"]
    short = "p += 1 + n" if prefix == 1 else f"p += 1; add(d[s:p]); add({bytes(prefix - 1)!r}); s = p; p += n"
    return ["n = d[p]", f"if n < 251: {short}", f"else: add(d[s:p]); n, s = length(d, p); {add_length}; p = s + n"]


def _reading(name: str) -> list[str]:
    """Lines that move `p` past a string, and give it this name."""
    return ["n = d[p]; q = p + 1", "if n > 250: n, q = length(d, p)", f"p = q + n; {name} = d[q:p]"]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
