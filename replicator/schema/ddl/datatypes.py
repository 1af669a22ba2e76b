"""From a declared data type to what the binlog says of it."""

from dataclasses import dataclass
from typing import Final

from replicator.schema.ddl.labels import Label, read_labels, reread, with_labels
from replicator.schema.definition import DeclaredColumn
from thl.mysql import charsets
from thl.mysql.rows import types as t
from thl.mysql.sql import TokenReader, UnreadableError, sql_mode
from thl.tables import Family

_FRACTIONS: Final = {"time": t.TIME2, "datetime": t.DATETIME2, "timestamp": t.TIMESTAMP2}
_SHAPES: Final = ("point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon")
_FIXED: Final = {
    "float": (t.FLOAT, 4),
    "double": (t.DOUBLE, 8),
    "date": (t.DATE, 0),
    "year": (t.YEAR, 0),
    "json": (t.JSON, 4),
    "uuid": (t.STRING, 16),
    "inet6": (t.STRING, 16),
    "inet4": (t.STRING, 4),
    **dict.fromkeys(("geometry", "geometrycollection", *_SHAPES), (t.GEOMETRY, 4)),
}
_SIZES: Final = ("tiny", "", "medium", "long")  # by the bytes in the length prefix
_AS_BYTES: Final = {"char": "binary", "varchar": "varbinary", **{f"{size}text": f"{size}blob" for size in _SIZES}}
_AS_TEXT: Final = {binary: text for text, binary in _AS_BYTES.items()}
_SYNONYMS: Final = {
    **{"int1": "tinyint", "int2": "smallint", "int3": "mediumint", "int4": "int", "int8": "bigint"},
    **{"integer": "int", "middleint": "mediumint", "float4": "float", "float8": "double", "real": "double"},
    **{"dec": "decimal", "numeric": "decimal", "fixed": "decimal", "sql_tsi_year": "year"},
    **{"character": "char", "varcharacter": "varchar", "geomcollection": "geometrycollection"},
}
_ORACLE: Final = {"date": "datetime", "varchar2": "varchar", "raw": "varbinary", "clob": "longtext"}


@dataclass
class DataType:
    """A type as declared, before the table's character set is known."""

    base: str
    sizes: tuple[int, ...] = ()
    labels: tuple[Label, ...] = ()
    unsigned: bool = False
    zerofill: bool = False
    charset: str | None = None
    compressed: bool = False
    boolean: bool = False  # a TINYINT(1) that was written BOOLEAN

    def field(self, name: str, family: Family, table_charset: str | None) -> DeclaredColumn:
        if self.base in _AS_BYTES or self.base in _AS_TEXT:
            return self._string(name, "binary" if self.base in _AS_TEXT else self.charset or table_charset)
        if self.base in ("enum", "set"):
            return self._labelled(name, self.charset or table_charset)
        if self.base == "json" and family == Family.MARIADB:
            return DataType("longtext", compressed=self.compressed)._string(name, "utf8mb4")
        code, meta = self._scalar(family)
        sql_type = self.base + (f"({','.join(map(str, self.sizes))})" if self.sizes else "")
        sql_type += " unsigned" if self.unsigned else ""
        sql_type += " zerofill" if self.zerofill else ""
        numeric = code in t.INTEGER_BYTES or code in (t.FLOAT, t.DOUBLE, t.NEWDECIMAL)
        unsigned = self.unsigned if numeric else True if code == t.YEAR else None
        return DeclaredColumn(
            name, sql_type, code, meta, unsigned=unsigned, charset="binary" if code in t.STRINGS else None
        )

    def _scalar(self, family: Family) -> tuple[int, int]:
        first, second, *_ = (*self.sizes, 0, 0)
        if self.base in t.INTEGERS:
            return t.INTEGERS[self.base], 0
        if self.base in _FRACTIONS:
            return _FRACTIONS[self.base], first
        if self.base in _FIXED:
            return _FIXED[self.base]
        if self.base == "decimal":
            return t.NEWDECIMAL, (first or 10) << 8 | second
        if self.base == "bit":
            return t.BIT, first or 1
        if self.base == "vector":
            return (t.VECTOR, 4) if family == Family.MYSQL else (t.VARCHAR, 4 * first)
        raise UnreadableError("a column has a type that this version does not know")

    def _string(self, name: str, charset: str | None) -> DeclaredColumn:
        base, width = _AS_TEXT.get(self.base, self.base), charsets.max_bytes(charset) if charset else None
        length, suffix = self.sizes[0] if self.sizes else int(base == "char"), ""
        most = length * width if width else None
        if base == "char" or (base == "varchar" and (most or 0) <= 0xFFFF):
            code = t.STRING if base == "char" else t.VARCHAR_COMPRESSED if self.compressed else t.VARCHAR
            meta, suffix = None if most is None else most + self.compressed, f"({length})"
        else:
            code = t.BLOB_COMPRESSED if self.compressed else t.BLOB
            if not length:
                meta = _SIZES.index(base.removesuffix("text")) + 1
            elif most is None:
                return DeclaredColumn(name, "", code, None)
            else:
                meta = min(4, (most.bit_length() + 7) // 8)
            base = _SIZES[meta - 1] + "text"
        return DeclaredColumn(
            name, (_AS_BYTES[base] if charset == "binary" else base) + suffix, code, meta, charset=charset
        )

    def _labelled(self, name: str, charset: str | None) -> DeclaredColumn:
        count = len(self.labels)
        code = t.ENUM if self.base == "enum" else t.SET
        meta = t.labelled_bytes(code, count)
        labels = tuple(text for label in self.labels if (text := label.stored(charset)) is not None)
        return with_labels(
            DeclaredColumn(name, "", code, meta, charset=charset), labels if len(labels) == count else None
        )


def converted(field: DeclaredColumn, charset: str, family: Family) -> DeclaredColumn:
    """After CONVERT TO CHARACTER SET, which keeps room for as many characters as before."""
    if field.charset in (None, "binary"):  # an unknown one may be binary, which stays
        return field._replace(meta=None) if field.type in t.STRINGS and not field.charset else field
    if field.labelled:
        return with_labels(field._replace(charset=charset), reread(field.labels, field.charset, charset))
    if not field.charset or field.meta is None:
        return field._replace(charset=charset, meta=None, sql_type="")
    compressed = field.type in (t.VARCHAR_COMPRESSED, t.BLOB_COMPRESSED)
    if field.type in (t.BLOB, t.BLOB_COMPRESSED):
        base, most = "text", 256**field.meta - 1
    else:
        base, most = "char" if field.type == t.STRING else "varchar", field.meta - compressed
    declared = DataType(base, (most // charsets.max_bytes(field.charset),), compressed=compressed)
    return declared.field(field.name, family, charset)._replace(nullable=field.nullable, role=field.role)


def read_type(reader: TokenReader) -> DataType:
    """Reads a type's name and what follows it in parentheses."""
    modes = sql_mode(reader.statement)
    oracle = "ORACLE" in modes and reader.statement.family == Family.MARIADB
    if reader.peek(1).keyword == ".":
        oracle = reader.identifier().lower() == "oracle_schema"
        reader.next()
    word = reader.identifier().lower()
    if word in ("bool", "boolean"):
        return DataType("tinyint", (1,), boolean=True)
    declared = _named(reader, "float" if word == "real" and "REAL_AS_FLOAT" in modes else word)
    if declared.base in ("enum", "set"):
        declared.labels = read_labels(reader)
    elif reader.take("("):
        declared.sizes = _sizes(reader)
    if declared.base == "float" and len(declared.sizes) == 1:
        declared.base, declared.sizes = "double" if declared.sizes[0] > 24 else "float", ()
    elif declared.base == "number":
        declared.base = "decimal" if declared.sizes else "double"
    elif declared.base == "timestamp" and "MAXDB" in modes:
        declared.base = "datetime"
    elif oracle and declared.base == "blob" and not declared.sizes:
        declared.base = "longblob"
    elif oracle or declared.base != "date":
        declared.base = _ORACLE.get(declared.base, declared.base)
    return declared


def _named(reader: TokenReader, word: str) -> DataType:
    if word == "long":
        binary = reader.take("VARBINARY")
        if not (reader.take("CHAR", "VARYING") or reader.take("CHARACTER", "VARYING")):
            reader.take_any("VARCHAR", "VARCHARACTER")
        return DataType("mediumblob" if binary else "mediumtext")
    national = word in ("national", "nchar", "nvarchar")
    if national:
        word = reader.identifier().lower() if word == "national" else word[1:]
    base = _SYNONYMS.get(word, word)
    if base == "char" and reader.take_any("VARYING", "VARCHAR", "VARCHARACTER"):
        base = "varchar"
    reader.take("PRECISION")
    return DataType(base, charset="utf8mb3" if national else None)


def _sizes(reader: TokenReader) -> tuple[int, ...]:
    sizes = []
    while not reader.take(")"):
        sizes.append(read_integer(reader))
        reader.take(",")
    return tuple(sizes)


def read_integer(reader: TokenReader) -> int:
    digits = reader.peek().text.partition(".")[0]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 30):
        raise reader.unexpected()
    reader.next()
    return int(digits)


def read_charset(reader: TokenReader) -> str | None:
    """Reads CHARACTER SET or COLLATE if one is next. Gives "" if it leaves the choice to a default."""
    collation = reader.take("COLLATE")
    if not (collation or reader.take("CHARSET") or reader.take("CHARACTER", "SET") or reader.take("CHAR", "SET")):
        return None
    reader.take("=")
    charset = reader.next().text.lower().partition("_")[0]
    if collation and charset in ("default", "uca1400"):
        return ""
    if charset == "utf8":
        return "utf8mb4" if "INTERPRET_UTF8_AS_UTF8MB4" in sql_mode(reader.statement) else "utf8mb3"
    return charset
