"""SHOW CREATE TABLE has a question mark for each character beyond utf8mb3. The table itself may still tell it."""

import logging
import re
from typing import Final

from appliers.mysql.server import Connection, query, quote
from replicator.schema.definition import Definition, Field
from thl import charsets
from thl.events import Statement
from thl.rows import types as t
from thl.sql import Name

log = logging.getLogger(__name__)

_TEXT: Final = rb"'(?>(?:[^'\\]|''|\\.)*)'"
_LABELS: Final = re.compile(rb"(?:enum|set)\((?>(?:%b,?)+)\)" % _TEXT, re.DOTALL)
_DEFAULT: Final = re.compile(rb"((?:%b|[^'])*? DEFAULT )(%b)" % (_TEXT, _TEXT), re.DOTALL)


def mended(connection: Connection, name: Name, statement: Statement, definition: Definition) -> Statement:
    """With the true labels of ENUM and SET columns, and the true defaults."""
    if b"?" not in statement.sql:
        return statement
    lines = statement.sql.split(b"\n")
    for field in filter(_can_lose, definition.fields):
        start = b"  %b " % quote(field.name).encode()
        for number, line in enumerate(lines):
            if line.startswith(start) and b"?" in line:
                rest = line.removeprefix(start)
                rest = _with_labels(connection, name, field, rest) if field.labelled else rest
                lines[number] = start + _with_default(connection, name, field, rest)
    return statement._replace(sql=b"\n".join(lines))


def _can_lose(field: Field) -> bool:
    return field.charset == "binary" or bool(field.charset and charsets.max_bytes(field.charset) == 4)


def _with_labels(connection: Connection, name: Name, field: Field, line: bytes) -> bytes:
    declared = _LABELS.match(line)
    labels = re.findall(_TEXT, declared[0], re.DOTALL) if declared else []
    doubtful = {index for index, label in enumerate(labels) if b"?" in label}
    if not declared or not doubtful:
        return line
    column = quote(field.name)
    listing = f"SELECT DISTINCT CAST({column} AS UNSIGNED), {_as_written(column, field)} FROM {quote(*name)}"
    for number, text in query(connection, f"{listing} WHERE {column} IS NOT NULL"):
        members = [bit for bit in range(64) if int(number) >> bit & 1] if field.type == t.SET else [int(number) - 1]
        for index, label in zip(members, text.split(b",") if field.type == t.SET else [text], strict=False):
            if index in doubtful:
                doubtful.remove(index)
                labels[index] = _literal(label, field)
    if doubtful:
        log.warning(
            "Column %r of %r has labels with a question mark that no row uses. The source shows an emoji that way "
            "too: if they had one, run the ALTER TABLE that restores it on the source, after the snapshot.",
            *(field.name, str(name)),
        )
    return b"%b(%b)%b" % (line.partition(b"(")[0], b",".join(labels), line[declared.end() :])


def _with_default(connection: Connection, name: Name, field: Field, line: bytes) -> bytes:
    found = _DEFAULT.match(line)
    if not found or b"?" not in found[2] or field.type in (t.BLOB, t.BLOB_COMPRESSED):
        return line
    default = _as_written(f"DEFAULT(t.{quote(field.name)})", field)
    rows = query(connection, f"SELECT {default} FROM {quote(*name)} t LIMIT 1")
    rows = rows or query(connection, f"SELECT {default} FROM (SELECT 1) one LEFT JOIN {quote(*name)} t ON FALSE")
    return line if rows[0][0] is None else found[1] + _literal(rows[0][0], field) + line[found.end() :]


def _as_written(expression: str, field: Field) -> str:
    return f"CAST({expression if field.charset == 'binary' else f'CONVERT({expression} USING utf8mb4)'} AS BINARY)"


def _literal(value: bytes, field: Field) -> bytes:
    if field.charset == "binary":
        return b"X'%b'" % value.hex().encode()
    return b"'%b'" % value.replace(b"\\", b"\\\\").replace(b"'", b"''").replace(b"\n", b"\\n")
