"""Parses a table map event.

`Column.meta` is normalised by type:

    VARCHAR, VAR_STRING, STRING        the most bytes that a value takes
    VARCHAR_COMPRESSED                 the same, plus one for the value's header
    BLOB, BLOB_COMPRESSED, GEOMETRY,
    JSON, VECTOR, TYPED_ARRAY          bytes in the length prefix: 1 for TINYBLOB to 4 for LONGBLOB
    ENUM, SET, FLOAT, DOUBLE           bytes in a value
    NEWDECIMAL                         precision << 8 | scale
    BIT                                bits
    TIME2, DATETIME2, TIMESTAMP2       digits in the fraction
    the rest                           0

MariaDB logs no fraction length for the old TIME, DATETIME and TIMESTAMP formats: only `Column.sql_type` can give it.
"""

from collections.abc import Iterable
from typing import Any, Final

from thl.errors import ReplicatorError
from thl.mysql import charsets
from thl.mysql.lengths import ByteReader
from thl.mysql.rows import types as t
from thl.tables import Column, Family, Table

MAX_COLUMNS: Final = 4096

# Kinds of optional metadata.
_SIGNEDNESS, _DEFAULT_CHARSET, _COLUMN_CHARSET, _NAMES, _SET_LABELS, _ENUM_LABELS = range(1, 7)
_KEY, _KEY_WITH_PREFIX, _LABEL_DEFAULT_CHARSET, _LABEL_COLUMN_CHARSET = range(8, 12)

_ONE_BYTE_META = {
    t.FLOAT: (4,),
    t.DOUBLE: (8,),
    **dict.fromkeys((t.BLOB, t.BLOB_COMPRESSED, t.GEOMETRY, t.JSON, t.VECTOR), (1, 2, 3, 4)),
    **dict.fromkeys((t.TIME2, t.DATETIME2, t.TIMESTAMP2), (0, 1, 2, 3, 4, 5, 6)),
}
# Optional metadata has an entry for each column of these types, in order.
_WITH_SIGN = {*t.INTEGER_BYTES, t.YEAR, t.FLOAT, t.DOUBLE, t.DECIMAL, t.NEWDECIMAL}
_WITH_CHARSET = {Family.MYSQL: t.STRINGS | {t.VECTOR}, Family.MARIADB: t.STRINGS | {t.GEOMETRY}}


def parse_table_map(body: bytes, family: Family) -> Table:
    """`body` is the event from its two flag bytes on, without a checksum."""
    try:
        return _parse(body, family)
    except UnicodeDecodeError:
        cause = "a name is not UTF-8"
    except ValueError as error:
        cause = str(error)
    raise ReplicatorError(f"a table map event cannot be read: {cause}. Check the binlog with mysqlbinlog")


def _parse(body: bytes, family: Family) -> Table:
    reader = ByteReader(body, 2)
    schema, name = (reader.take(reader.integer() + 1)[:-1].decode() for _ in range(2))
    codes = reader.string()
    if not 0 < len(codes) <= MAX_COLUMNS:
        raise ValueError(f"it has {len(codes)} columns, and a table has 1 to {MAX_COLUMNS}")
    metas = ByteReader(reader.string())
    nullable = reader.integer((len(codes) + 7) // 8)
    columns = [Column(*_type_and_meta(code, metas), bool(nullable >> i & 1)) for i, code in enumerate(codes)]
    if metas:
        raise ValueError("its column types do not match their metadata")
    fields = {}
    while reader:
        kind = reader.integer()
        fields[kind] = ByteReader(reader.string())
    _describe(columns, fields, family)
    return Table(schema, name, tuple(columns), _key(fields, len(columns)), family, body)


def _type_and_meta(code: int, metas: ByteReader) -> tuple[int, int]:
    if code in t.WITHOUT_META:
        return code, 0
    if code in (t.VARCHAR, t.VAR_STRING, t.VARCHAR_COMPRESSED):
        return code, metas.integer(2)
    if code == t.TYPED_ARRAY:
        element = metas.integer()
        metas.take(3 if element == t.VARCHAR else 2 if element == t.NEWDECIMAL else int(element in _ONE_BYTE_META))
        return code, 4
    if code in _ONE_BYTE_META:
        meta = metas.integer()
        valid = meta in _ONE_BYTE_META[code]
    elif code == t.NEWDECIMAL:
        precision, scale = metas.take(2)
        meta, valid = precision << 8 | scale, scale <= precision and 0 < precision <= 65
    elif code == t.BIT:
        bits, whole_bytes = metas.take(2)
        meta = whole_bytes * 8 + bits
        valid = 0 < meta <= 64
    elif code in (t.STRING, t.ENUM, t.SET):
        first, low = metas.take(2)  # the real type, with the length's two high bits inverted inside it
        code, meta = first | 0x30, (~first & 0x30) << 4 | low
        valid = code == t.STRING or (code == t.ENUM and meta in (1, 2)) or (code == t.SET and 0 < meta <= 8)
    else:
        raise ValueError(f"column type {code} is not one that this version knows")
    if not valid:
        raise ValueError(f"a column of type {code} has an impossible size")
    return code, meta


def _describe(columns: list[Column], fields: dict[int, ByteReader], family: Family) -> None:
    """Adds what the optional metadata says of each column."""

    def of(codes: Iterable[int]) -> list[int]:
        return [i for i, column in enumerate(columns) if column.type in codes]

    def assign(i: int, **facts: Any) -> None:
        columns[i] = columns[i]._replace(**facts)

    if _SIGNEDNESS in fields:
        numeric = of(_WITH_SIGN)
        bits = fields[_SIGNEDNESS].take((len(numeric) + 7) // 8)
        for n, i in enumerate(numeric):
            assign(i, unsigned=bool(bits[n // 8] & 0x80 >> n % 8))
    for indexes, default, each in (
        (of(_WITH_CHARSET[family]), _DEFAULT_CHARSET, _COLUMN_CHARSET),
        (of((t.ENUM, t.SET)), _LABEL_DEFAULT_CHARSET, _LABEL_COLUMN_CHARSET),
    ):
        for i, collation in zip(
            indexes, _collations(len(indexes), fields.get(default), fields.get(each)), strict=False
        ):
            if columns[i].type not in (t.GEOMETRY, t.VECTOR):
                assign(i, charset=charsets.charset_of(collation, family))
    if _NAMES in fields:
        for i in range(len(columns)):
            assign(i, name=fields[_NAMES].string().decode())
    for code, kind in ((t.SET, _SET_LABELS), (t.ENUM, _ENUM_LABELS)):
        for i in of((code,)) if kind in fields else ():
            labels = [fields[kind].string() for _ in range(fields[kind].length())]
            if charset := columns[i].charset:
                assign(i, labels=tuple(charsets.decode(label, charset) for label in labels))


def _collations(count: int, default: ByteReader | None, each: ByteReader | None) -> list[int]:
    """They come as one for each column, or as a default and its exceptions."""
    if each is not None:
        collations = [each.length() for _ in range(count)]
        if each:
            raise ValueError("it has more character sets than columns")
        return collations
    if default is None:
        return []
    collations = [default.length()] * count
    while default:
        n = default.length()
        if n >= count:
            raise ValueError("it has a character set for a column that does not exist")
        collations[n] = default.length()
    return collations


def _key(fields: dict[int, ByteReader], width: int) -> tuple[int, ...] | None:
    key = []
    for kind in (_KEY, _KEY_WITH_PREFIX):
        while field := fields.get(kind):
            key.append(field.length())
            if kind == _KEY_WITH_PREFIX:
                field.length()
    if len(key) > width or any(i >= width for i in key):
        raise ValueError("its key has a column that does not exist")
    return tuple(key) if key or _NAMES in fields else None  # names and key are logged together
