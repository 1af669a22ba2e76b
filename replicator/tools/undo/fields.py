"""One logged column, as the script sets it and matches it in today's table."""

import re
from functools import partial
from typing import Final

from replicator.tools.undo.lineage import FollowedColumn
from thl.mysql.client.catalogue import TargetColumn
from thl.mysql.rows import JsonDialect, literal
from thl.mysql.rows import types as t
from thl.mysql.rows.decoder import ADDRESS_TYPES
from thl.mysql.rows.matches import Matcher
from thl.mysql.rows.numbers import double_literal
from thl.mysql.rows.printing import labels_text
from thl.mysql.rows.template import Hole, Scope, Template, plain_literal
from thl.mysql.sql.quoting import quote, quoted
from thl.tables import Column

_SAME_THROUGH_CASE: Final = frozenset({*t.INTEGER_BYTES, t.NEWDECIMAL, t.ENUM, *t.TEMPORALS})
_LIKE_ASCII: Final = ("utf8mb4", "utf8mb3", "latin1", "ascii")
_PLAIN: Final = re.compile(rb"[ -&(-\[\]-~]*+")  # printable ASCII without quote and backslash


class Field:
    """A `side` is "old" for the value that the script restores, and "new" for the one that the mistake left.

    `today` is None where the server could not be asked. The values of a redefined column are written so that the
    server converts them, as the ALTER did: labels by their text, and strings from their own character set.
    """

    def __init__(
        self, index: int, column: Column, became: FollowedColumn, today: TargetColumn | None, dialect: JsonDialect
    ) -> None:
        self.index, self.column, self.name, self._dialect = index, column, became.name, dialect
        self.quoted_name = quote(became.name).encode()
        self.is_rounded = column.type in (t.FLOAT, t.DOUBLE) and "," in (today or column).sql_type
        self._matcher = Matcher(self.quoted_name, column, _data_type(column), self.is_rounded, dialect)
        self._redefined = became.redefined and not (today and _is_alike(column, today))

    @property
    def survives_case(self) -> bool:
        """Whether a CASE over its literals, which gives them one common type, leaves each as it is."""
        is_text = self.column.type in t.STRINGS and self.column.charset == "utf8mb4"
        return not self._redefined and (is_text or self.column.type in _SAME_THROUGH_CASE)

    @property
    def is_integer(self) -> bool:
        return self.column.type in t.INTEGER_BYTES and not self._redefined

    def value(self, scope: Scope, side: str) -> Template:
        return self._or_null(scope, side, self._literal(scope, side), b"NULL")

    def key_match(self, scope: Scope, side: str) -> Template:
        """As an index compares."""
        return self._matcher.equal(self._comparand(scope, side))

    def match(self, scope: Scope, side: str, *, is_key: bool = False, for_index: bool = False) -> Template:
        """Holds only for the very same value, or NULL. Of a key, it has only what `key_match` lacks, if anything.

        A text is compared as bytes. `for_index` adds the plain comparison, by which an index can find it.
        """
        value = self._comparand(scope, side)
        match = equal = self._matcher.equal(value)
        if not self._redefined:
            match = self._matcher.exact(value)
        elif self.column.type in t.STRINGS and self.column.charset not in (None, "binary"):
            match = [b"CAST(CONVERT(%b USING %b) AS BINARY)=" % (self.quoted_name, str(self.column.charset).encode())]
            match += value
        is_text = self._matcher.data_type == "varchar" and not self._redefined
        if (is_key or (is_text and not for_index)) and match[: len(equal)] == equal:
            match = match[len(equal) + 1 :]  # after the AND
        return self._or_null(scope, side, match, self.quoted_name + b" IS NULL")

    def _or_null(self, scope: Scope, side: str, template: Template, if_null: bytes) -> Template:
        return scope.unless_null(f"{side}{self.index}", template, if_null) if self.column.nullable else template

    def _comparand(self, scope: Scope, side: str) -> Template:
        if self.column.type == t.FLOAT:
            return [scope.call(double_literal, f"{side}{self.index}")]
        return self._literal(scope, side)

    def _literal(self, scope: Scope, side: str) -> Template:
        code, variable = self.column.type, f"{side}{self.index}"
        if code in (t.ENUM, t.SET) and self._redefined:
            return [scope.call(self._labels, variable)]
        if plain := plain_literal(code, variable):
            return plain
        call = scope.call(partial(literal, self.column, dialect=self._dialect), variable)
        if code in t.STRINGS and self.column.charset in _LIKE_ASCII:
            is_plain = scope.call(_PLAIN.fullmatch, variable).expression
            return [Hole(f"""(b"'" + {variable} + b"'" if {is_plain} else {call.expression})""", shows=variable)]
        return [call]

    def _labels(self, value: int) -> bytes:
        return quoted((labels_text(self.column, value) or "").encode(errors="surrogateescape"))


def _data_type(column: Column) -> str:
    """As far as matching depends on it."""
    if column.type == t.JSON:
        return "json"
    if column.sql_type in ADDRESS_TYPES:
        return column.sql_type
    if column.type in (t.STRING, t.VARCHAR, t.VAR_STRING, t.VARCHAR_COMPRESSED):
        return "varbinary" if column.charset == "binary" else "varchar"
    return ""


def _is_alike(column: Column, today: TargetColumn) -> bool:
    same_charset = column.type not in t.STRINGS or column.charset == today.charset
    return column.sql_type == today.sql_type and same_charset and column.labels == today.labels
