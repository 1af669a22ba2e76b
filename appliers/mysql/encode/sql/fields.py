"""How the values of one column are written, and how a row is found by them."""

from thl.errors import ReplicatorError
from thl.mysql.client.catalogue import TargetColumn
from thl.mysql.client.server import quote
from thl.mysql.rows import Json, JsonDialect, JsonDiffs, apply_diffs
from thl.mysql.rows import types as t
from thl.mysql.rows.decoder import ADDRESS_TYPES
from thl.mysql.rows.json_sql import diffs_literal, json_literal
from thl.mysql.rows.json_text import from_text
from thl.mysql.rows.matches import Matcher
from thl.mysql.rows.numbers import double_literal, single_literal
from thl.mysql.rows.printing import address_text
from thl.mysql.rows.template import Hole, Scope, Template, plain_literal
from thl.mysql.sql.quoting import quoted
from thl.tables import Column


class Field:
    """A logged column and its counterpart on the target. A `side` is "old" or "new"."""

    def __init__(self, table: str, index: int, column: Column, target: TargetColumn, dialect: JsonDialect) -> None:
        self.index, self.column, self.target = index, column, target
        self.name = quote(target.name).encode()
        self._title, self._dialect = f"column `{target.name}` of {table}", dialect
        self._takes_diffs = dialect in (JsonDialect.MYSQL_8, JsonDialect.MYSQL)
        self._matcher = Matcher(self.name, column, target.data_type, self.is_rounded, dialect)

    @property
    def is_rounded(self) -> bool:
        """Like FLOAT(9,3), which holds its largest value as 1000000, and then takes that to be out of range."""
        return self.column.type in (t.FLOAT, t.DOUBLE) and self.target.scale is not None

    def value(self, scope: Scope, side: str) -> Template:
        single = self.column.type == t.FLOAT
        literal: Template = (
            [scope.call(single_literal, f"{side}{self.index}")] if single else self._literal(scope, side)
        )
        return self._or_null(scope, side, literal, b"NULL")

    def key_match(self, scope: Scope, side: str) -> Template:
        """Equality as an index has it, for a column that is NOT NULL."""
        return self._matcher.equal(self._literal(scope, side))

    def exact_match(self, scope: Scope, side: str) -> Template:
        """Holds only for the very same value, or NULL."""
        match = self._matcher.exact(self._literal(scope, side))
        return self._or_null(scope, side, match, self.name + b" IS NULL")

    def patched_value(self, scope: Scope, *, has_old: bool) -> Template:
        """The new value of a JSON column in a partial update."""
        rebuild = has_old and not self._takes_diffs
        hole = scope.call(self._patched, f"new{self.index}", f"old{self.index}" if rebuild else "None")
        return self._or_null(scope, "new", [hole], b"NULL")

    def patch_match(self, scope: Scope) -> Template:
        """Further conditions, that the document fits the diffs: the JSON functions would pass over a wrong path."""
        return [scope.call(self._fitting, f"new{self.index}")] if self._takes_diffs else []

    def _or_null(self, scope: Scope, side: str, template: Template, if_null: bytes) -> Template:
        return scope.unless_null(f"{side}{self.index}", template, if_null) if self.column.nullable else template

    def _literal(self, scope: Scope, side: str) -> Template:
        code, variable = self.column.type, f"{side}{self.index}"
        if plain := plain_literal(code, variable):
            return plain
        if code in (t.FLOAT, t.DOUBLE):
            return [scope.call(double_literal, variable)]
        if code == t.JSON or self.target.data_type == "json":
            return [scope.call(self._document if code == t.JSON else self._parsed_document, variable)]
        if self.target.data_type in ADDRESS_TYPES:
            return [scope.call(self._address, variable)]
        charset = self.target.charset or "binary"  # the column's own, so that nothing is converted
        opening = b"'" if charset == "utf8mb4" else b"_%b'" % charset.encode()
        return [opening, Hole(variable + r""".replace(b"\\", b"\\\\").replace(b"'", b"''")"""), b"'"]

    def _address(self, value: bytes) -> bytes:
        return quoted((address_text(self.column, value) or "").encode())

    def _document(self, document: Json) -> bytes:
        try:
            return json_literal(document, self._dialect)
        except ReplicatorError as error:
            raise ReplicatorError(f"In {self._title}, {error}.") from None

    def _parsed_document(self, text: bytes) -> bytes:
        try:
            return self._document(from_text(text))
        except ValueError as error:
            raise ReplicatorError(
                f"MySQL's JSON type cannot hold a value of {self._title}: {error}. "
                "Make that column a LONGTEXT on the target, and bring the target online."
            ) from None

    def _patched(self, new: Json | JsonDiffs, old: Json | None) -> bytes:
        if isinstance(new, Json):
            return self._document(new)
        if old is not None:
            return self._document(apply_diffs(old, new))
        if self._takes_diffs:
            return diffs_literal(self.name, new, self._dialect)
        raise ReplicatorError(
            f"The log has only a diff of the JSON in {self._title}, which this target cannot apply as MySQL 8 does. "
            "Set binlog_row_value_options='' or binlog_row_image=FULL on the source. "
            "Then copy this transaction's rows to the target, and skip its seqno."
        )

    def _fitting(self, new: Json | JsonDiffs | None) -> bytes:
        conditions = []
        for operation, path, value in new if isinstance(new, JsonDiffs) else ():
            exists = operation != "INSERT"
            conditions.append(b" AND JSON_CONTAINS_PATH(%b,'one',%b)=%d" % (self.name, quoted(path.encode()), exists))
            if operation != "REPLACE" or (value and isinstance(value.value, dict | list)):
                break  # later paths are those of a document with another structure
        return b"".join(conditions)
