"""The binlog's column type codes."""

from typing import Final

DECIMAL: Final = 0  # before MySQL 5.0; its length is not logged
TINY: Final = 1
SHORT: Final = 2
LONG: Final = 3
FLOAT: Final = 4
DOUBLE: Final = 5
NULL: Final = 6
TIMESTAMP: Final = 7
LONGLONG: Final = 8
INT24: Final = 9
DATE: Final = 10
TIME: Final = 11
DATETIME: Final = 12
YEAR: Final = 13
NEWDATE: Final = 14
VARCHAR: Final = 15
BIT: Final = 16
TIMESTAMP2: Final = 17
DATETIME2: Final = 18
TIME2: Final = 19
TYPED_ARRAY: Final = 20  # the hidden column of a multi-valued index
BLOB_COMPRESSED: Final = 140  # MariaDB
VARCHAR_COMPRESSED: Final = 141  # MariaDB
VECTOR: Final = 242
JSON: Final = 245
NEWDECIMAL: Final = 246
ENUM: Final = 247
SET: Final = 248
TINY_BLOB: Final = 249
MEDIUM_BLOB: Final = 250
LONG_BLOB: Final = 251
BLOB: Final = 252  # every size of BLOB and TEXT
VAR_STRING: Final = 253
STRING: Final = 254  # CHAR and BINARY, and MariaDB's UUID, INET4 and INET6
GEOMETRY: Final = 255

INTEGERS: Final = {"tinyint": TINY, "smallint": SHORT, "mediumint": INT24, "int": LONG, "bigint": LONGLONG}
INTEGER_BYTES: Final = {TINY: 1, SHORT: 2, INT24: 3, LONG: 4, LONGLONG: 8}
STRINGS: Final = frozenset({STRING, VAR_STRING, VARCHAR, BLOB, VARCHAR_COMPRESSED, BLOB_COMPRESSED})
OLD_TEMPORALS: Final = frozenset({TIMESTAMP, TIME, DATETIME})
TEMPORALS: Final = OLD_TEMPORALS | {DATE, NEWDATE, TIMESTAMP2, TIME2, DATETIME2}
WITHOUT_META: Final = frozenset({*INTEGER_BYTES, *OLD_TEMPORALS, DECIMAL, NULL, DATE, NEWDATE, YEAR})  # in a table map


def labelled_bytes(code: int, labels: int) -> int:
    """The size of a value of an ENUM or SET that has so many labels."""
    if code == ENUM:
        return 1 if labels < 256 else 2
    return 8 if labels > 32 else (labels + 7) // 8
