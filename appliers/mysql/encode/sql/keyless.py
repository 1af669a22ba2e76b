"""Deletes many rows of a table without any index in one scan, where a statement for each row would scan it each time.

1. A hash of a row's values, which we and the server both compute, picks the few images that it may equal.
2. Each image has a counter of its copies that are still to go. The counters are digits in one user variable, since
   MySQL 8 takes time by the square of the variables in a statement.
3. So no image takes more rows than the source deleted. If the statement's row count is their sum, each took just that.

The hash only saves comparisons. Where the server computes another, the count is short, and the plain way follows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final
from zlib import crc32

from appliers.mysql.encode.sql.fields import Field
from appliers.mysql.encode.steps import Step
from thl.errors import ReplicatorError
from thl.mysql.rows import types as t
from thl.mysql.rows.decoder import ADDRESS_TYPES
from thl.mysql.rows.template import Scope

_STATEMENT_BYTES: Final = 4 << 20
_IMAGE_OVERHEAD: Final = 40  # the SQL around its condition
_DELETE: Final = (
    b"DELETE FROM %(path)b WHERE IF(SUBSTR(@thl_left,@thl_at:=0+ELT((%(hash)b)%%%(count)d+1,%(cases)b),%(width)d)>0,"
    b"LENGTH(@thl_left:=INSERT(@thl_left,@thl_at,%(width)d,"
    b"LPAD(SUBSTR(@thl_left,@thl_at,%(width)d)-1,%(width)d,'0'))),0)"
)
_NUMBERED: Final = frozenset({t.YEAR, t.BIT, t.ENUM, t.SET})


class ScanningDelete:
    """The statements for one table."""

    def __init__(self, path: bytes, fields: Sequence[Field]) -> None:
        self._path = path
        self._terms = [term for field in fields if (term := _term(field))]

    def hash_expression(self, scope: Scope) -> str:
        """Python, over a row's values."""
        crc = scope.name(crc32)
        return " + ".join(f"(0 if {value} is None else {crc}({text}))" for value, text, _ in self._terms) or "0"

    def steps(self, rows: list[tuple[int, bytes]], room: int) -> Iterator[Step]:
        """From the hash and the exact condition of each row."""
        hash_sql = b"+".join(b"IFNULL(CRC32(%b),0)" % sql for _, _, sql in self._terms) or b"0"
        room -= len(_DELETE) + len(hash_sql) + len(self._path)
        if max(len(condition) for _, condition in rows) + _IMAGE_OVERHEAD > room:
            raise ReplicatorError("A row does not fit in a packet.")  # the plain way says more
        room = min(room, _STATEMENT_BYTES)
        images: list[tuple[int, bytes, int]] = []
        size = 0
        for (hashed, condition), copies in Counter(rows).items():
            if images and size + len(condition) + _IMAGE_OVERHEAD > room:
                yield from self._scan(hash_sql, images)
                images, size = [], 0
            images.append((hashed, condition, copies))
            size += len(condition) + _IMAGE_OVERHEAD
        yield from self._scan(hash_sql, images)

    def _scan(self, hash_sql: bytes, images: list[tuple[int, bytes, int]]) -> Iterator[Step]:
        counters = [copies for _, _, copies in images]
        width = len(str(max(counters)))
        buckets: list[list[bytes]] = [[] for _ in images]
        for number, (hashed, condition, _) in enumerate(images):
            buckets[hashed % len(buckets)].append(b"WHEN %b THEN %d" % (condition, number * width + 1))
        cases = b",".join(b"CASE %b END" % b" ".join(bucket) if bucket else b"NULL" for bucket in buckets)
        yield Step(b"SET @thl_at=0,@thl_left=_binary'%b'" % b"".join(b"%0*d" % (width, each) for each in counters))
        parts = {b"path": self._path, b"hash": hash_sql, b"count": len(buckets), b"cases": cases, b"width": width}
        yield Step(_DELETE % parts, sum(counters))


def _term(field: Field) -> tuple[str, str, bytes] | None:
    """The variable with a column's value, and Python and SQL for the same text of it. None if they might differ."""
    code, value = field.column.type, f"old{field.index}"
    if field.target.generated or field.target.data_type in (*ADDRESS_TYPES, "json"):
        return None
    if code in t.INTEGER_BYTES:
        return value, f"b'%d' % {value}", field.name + b"+0"  # the sum has no ZEROFILL
    if code in _NUMBERED:
        return value, f"b'%d' % {value}", b"CAST(%b AS UNSIGNED)" % field.name
    if code == t.NEWDECIMAL:
        return value, f"{value}.encode()", field.name + b"+0"
    if code in t.TEMPORALS:
        return value, f"{value}.encode()", field.name
    return (value, value, field.name) if code in t.STRINGS else None
