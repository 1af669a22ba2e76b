"""The labels of ENUM and SET columns, as the server stores them."""

from functools import cache
from typing import NamedTuple

from replicator.schema.definition import Field
from thl import charsets
from thl.rows import types as t
from thl.sql import Kind, Reader


class Label(NamedTuple):
    written: str | bytes  # bytes if in hexadecimal
    connection: str  # the character set that text passes through

    def stored(self, charset: str | None) -> str | None:
        """None where conversion into the column's character set may have changed it."""
        if isinstance(self.written, bytes):
            text = charsets.decode(self.written, charset) if charset else None
        elif self.written.isascii():
            text = self.written
        elif charset == "binary":
            text = self.written if self.connection.startswith("utf8") else None
        else:
            text = self.written if charset and _holds(charset, self.written) else None
            text = text if _holds(self.connection, self.written) else None
        return text if text is None or charset == "binary" else text.rstrip(" ")


def _holds(charset: str, text: str) -> bool:
    if charset in ("utf8mb3", "ucs2"):
        return max(text) <= "\uffff"
    return charset.startswith("utf") or charset == "gb18030" or _repertoire(charset).issuperset(text)


@cache
def _repertoire(charset: str) -> frozenset[str]:
    pairs = range(0x8140, 0x10000) if charsets.max_bytes(charset) > 1 else ()
    sequences = [*(code.to_bytes(1) for code in range(0x100)), *(code.to_bytes(2) for code in pairs)]
    return frozenset(charsets.decode(sequence, charset) for sequence in sequences)


def read_labels(reader: Reader) -> tuple[Label, ...]:
    collation = reader.statement.options.get("collation_connection")
    connection = charsets.charset_of(collation, reader.statement.family) if isinstance(collation, int) else None
    labels: list[str | bytes] = []
    while reader.take_any("(", ","):
        token = reader.peek()
        if token.kind == Kind.STRING:
            labels.append(token.text)
        elif token.kind == Kind.NUMBER and "x" in token.text[:2].lower():
            digits = token.text[2:].rstrip("'")
            labels.append(bytes.fromhex("0" * (len(digits) % 2) + digits))
        else:
            raise reader.unexpected()
        reader.next()
    reader.expect(")")
    return tuple(Label(label, connection or "utf8mb4") for label in labels)


def with_labels(field: Field, labels: tuple[str, ...] | None) -> Field:
    base = "enum" if field.type == t.ENUM else "set"
    quoted = ",".join("'" + label.replace("\\", "\\\\").replace("'", "''") + "'" for label in labels or ())
    return field._replace(labels=labels, sql_type=f"{base}({quoted})" if labels else base)
