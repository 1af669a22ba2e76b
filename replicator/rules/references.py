"""Finds each place where a statement names a schema, table, routine or column, in the bodies of stored code too.

It follows the keywords that bring in a name, and parses no expression. So it may take a word for a column that is
none. That matters only if a rule has the same name.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Final, NamedTuple

from thl.mysql.sql.editing import Words
from thl.mysql.sql.effects import NOT_BEFORE_A_VERB
from thl.mysql.sql.queries import CLAUSES, NOT_ALIASES

PROGRAMS: Final = frozenset({"TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "PACKAGE"})
_TABLES: Final = frozenset({"TABLE", "TABLES", "VIEW", "SEQUENCE"})
_KINDS: Final = _TABLES | PROGRAMS | {"DATABASE", "SCHEMA", "INDEX", "USER", "ROLE", "TABLESPACE", "SERVER"}
_ON_LISTS: Final = frozenset({"DROP", "RENAME", "ANALYZE", "OPTIMIZE", "REPAIR", "LOCK", "FLUSH", "CHECKSUM"})
_VERBS: Final = _ON_LISTS | {"CREATE", "ALTER"}
_ANY_VERBS: Final = _VERBS | {"GRANT", "REVOKE"}
_MODIFIERS: Final = frozenset({"LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE"})
_BEFORE_A_NAME: Final = _MODIFIERS | {"IF", "NOT", "EXISTS", "INTO", "TABLE", "LATERAL", "TO", "AS"}
_CLAUSES: Final = CLAUSES | {"INTO"}
_NO_NAMES: Final = frozenset({"SELECT", "WITH", "VALUES", "DUAL", "COLUMN", "INDEX", "KEY", "FROM", "JSON_TABLE", "ON"})
_NO_ALIASES: Final = NOT_ALIASES | _NO_NAMES | {"INTO", "END", "PROCEDURE", "OFFSET", "FETCH"}


class Role(Enum):
    """What a name stands for, as its place in the statement tells."""

    SCHEMA = auto()
    TABLE = auto()  # or a view or sequence
    PARENT = auto()  # a table after REFERENCES, by default in its child's schema
    DELETED = auto()  # a table or alias that a DELETE lists before its tables
    ROUTINE = auto()  # or a trigger or event
    GRANTED = auto()  # what follows a GRANT's ON
    COLUMN = auto()  # or any other word


class Reference(NamedTuple):
    """A name with its qualifiers."""

    role: Role
    parts: tuple[str, ...]
    span: range  # of its tokens
    statement: int  # which of a body's statements it is in
    query: int  # the SELECT, UPDATE or other query to which it belongs directly
    alias: str = ""  # of a table


@dataclass
class _Level:
    """The state inside one pair of parentheses."""

    query: int
    expected: Role | None = None  # of the next name
    listed: Role | None = None  # of a name after a comma
    has_from: bool = False  # FROM starts a list of tables here, as it does not in TRIM(x FROM y)
    verb: str = ""
    kind: str = ""


class References:
    """All the names in a statement, in order. `derived` are the names of its subqueries, by statement."""

    def __init__(self, words: Words) -> None:
        self.words = words
        self.all: list[Reference] = []
        self.derived: set[tuple[int, str]] = set()
        self._levels, self._statement = [_Level(0)], 0
        index = 0
        while index < len(words.tokens):
            index = self._read(index)

    def _keyword(self, index: int) -> str:
        return self.words.keywords[index] if 0 <= index < len(self.words.tokens) else ";"

    def _is_name(self, index: int) -> bool:
        return index < len(self.words.tokens) and self.words.tokens[index].is_name

    def _read(self, index: int) -> int:
        """Takes the name or symbol at `index`, and returns the index after it."""
        level, keyword = self._levels[-1], self._keyword(index)
        if not self._is_name(index) or self._keyword(index - 1) == "@":
            self._symbol(index, keyword)
            return index + 1
        end = index + 1
        while self._keyword(end) == "." and (self._is_name(end + 1) or self._keyword(end + 1) == "*"):
            end += 2
        bare = end == index + 1
        if bare and level.expected and self._precedes_a_name(index):
            return end
        role = level.expected if not (bare and keyword in _NO_NAMES) else None
        level.expected = None
        parts = tuple(token.text for token in self.words.tokens[index:end:2])
        alias = self._alias(end) if role is Role.TABLE and level.listed and level.verb not in _ON_LISTS else ""
        if not role and self._keyword(end) == "(":
            role = None if bare else Role.ROUTINE
        self.all.append(Reference(role or Role.COLUMN, parts, range(index, end), self._statement, level.query, alias))
        if bare and not role:
            self._note_common_expression(index)
            self._word(index, keyword)
        return end

    def _precedes_a_name(self, index: int) -> bool:
        pair = self._keyword(index - 1), self._keyword(index)
        return pair[1] in _BEFORE_A_NAME or pair in (("DELETE", "QUICK"), ("PACKAGE", "BODY"), ("{", "OJ"))

    def _alias(self, index: int) -> str:
        if self._keyword(index) == "PARTITION":
            index = self._after_parentheses(index + 1)
        index += self._keyword(index) == "AS"
        return self.words.tokens[index].text if self._is_name(index) and self._keyword(index) not in _NO_ALIASES else ""

    def _after_parentheses(self, index: int) -> int:
        depths = self.words.depths
        return next((at + 1 for at in range(index + 1, len(depths)) if depths[at] <= depths[index]), len(depths))

    def _note_common_expression(self, index: int) -> None:
        if self._keyword(index - 1) in ("WITH", "RECURSIVE", ","):
            after = self._after_parentheses(index + 1) if self._keyword(index + 1) == "(" else index + 1
            if self.words.at(after, "AS", "("):
                self.derived.add((self._statement, self.words.tokens[index].text))

    def _symbol(self, index: int, symbol: str) -> None:
        level = self._levels[-1]
        expected, level.expected = level.expected, None
        if symbol == ";":
            self._levels, self._statement = [_Level(index)], self._statement + 1
        elif symbol == "(":
            nested = expected if level.listed else None
            is_sequence = self._keyword(index - 1) in ("NEXTVAL", "LASTVAL", "SETVAL")
            self._levels.append(_Level(level.query, Role.TABLE if is_sequence else nested, nested))
            if self._keyword(index - 1) in ("UNION", "="):  # the members of a MERGE table
                level.listed = None if level.kind == "TABLE" and not level.has_from else level.listed
        elif symbol == ")" and len(self._levels) > 1:
            self._levels.pop()
            if self._levels[-1].listed and (alias := self._alias(index + 1)):
                self.derived.add((self._statement, alias))
        elif symbol == ",":
            level.expected = level.listed
        elif symbol in (".", "=", "{"):
            level.expected = expected

    def _word(self, index: int, keyword: str) -> None:
        level, before = self._levels[-1], self._keyword(index - 1)
        if level.verb in ("GRANT", "REVOKE"):
            if keyword in ("FUNCTION", "PROCEDURE", "PACKAGE") and before == "ON":
                level.expected = Role.ROUTINE
            elif keyword == "ON" and self._keyword(index + 1) not in PROGRAMS:
                level.expected = Role.GRANTED
        elif not (self._definition_word(index, keyword) or self._query_word(index, keyword)):
            if keyword == "CALL":
                level.expected = Role.ROUTINE
            elif keyword == "REFERENCES":
                level.expected = Role.PARENT
            elif self.words.at(index - 1, "VALUE", "FOR") or self.words.at(index - 2, "ROW", "TYPE", "OF"):
                level.expected = Role.TABLE

    def _definition_word(self, index: int, keyword: str) -> bool:
        """Takes it if it is part of DDL."""
        level, following = self._levels[-1], self._keyword(index + 1)
        outermost = self._levels[0]
        if keyword == "RENAME" and level.verb == "ALTER" and following not in _TABLES:
            level.expected = Role.ROUTINE if level.kind == "EVENT" else Role.TABLE
        elif keyword in _ANY_VERBS and (not level.verb or level.kind in PROGRAMS):
            if level is outermost and not level.has_from:
                level.verb, level.kind = keyword, ""
        elif keyword in _KINDS and level.verb in _VERBS and not level.kind:
            level.kind = keyword
            level.expected = Role.TABLE if keyword in _TABLES else Role.ROUTINE if keyword in PROGRAMS else None
            level.expected = Role.SCHEMA if keyword in ("DATABASE", "SCHEMA") else level.expected
            level.listed = Role.TABLE if keyword in _TABLES and level.verb in _ON_LISTS else None
        elif keyword == "ON" and level.kind in ("INDEX", "TRIGGER"):  # the rest reads as a procedure's or a table's
            level.expected, level.kind = Role.TABLE, "PROCEDURE" if level.kind == "TRIGGER" else "TABLE"
        elif keyword == "UNION" and level.kind == "TABLE" and not level.has_from:
            level.expected = level.listed = Role.TABLE
        elif (
            (keyword == "TO" and level.verb == "RENAME" and level.listed)
            or (keyword == "TRUNCATE" and following not in ("(", "PARTITION"))
            or (keyword == "LIKE" and outermost.verb == "CREATE" and self._follows_a_table(index))
        ):
            level.expected = Role.TABLE
        else:
            return False
        return True

    def _follows_a_table(self, index: int) -> bool:
        before = self.all[-2]
        return before.role is Role.TABLE and before.span.stop == index - (self._keyword(index - 1) == "(")

    def _query_word(self, index: int, keyword: str) -> bool:
        """Takes it if it is part of a query."""
        level, before, following = self._levels[-1], self._keyword(index - 1), self._keyword(index + 1)
        is_verb = before not in NOT_BEFORE_A_VERB
        if keyword == "SELECT":
            level.query, level.has_from, level.listed = index, True, None
        elif keyword in ("INSERT", "REPLACE") and is_verb and following != "(":
            level.query, level.expected, level.listed = index, Role.TABLE, None
        elif keyword in ("UPDATE", "DELETE") and is_verb:
            level.query, level.has_from, level.verb = index, True, keyword
            level.expected = level.listed = Role.TABLE if keyword == "UPDATE" else Role.DELETED
        elif keyword == "USING" and level.verb == "DELETE" and following != "(":
            self._retag_as_deleted(level.query)
            level.expected = level.listed = Role.TABLE
        elif (keyword == "FROM" and level.has_from and before != "SYSTEM_TIME") or (
            keyword in ("JOIN", "STRAIGHT_JOIN") and level.listed and before != "FOR"
        ):
            level.expected = level.listed = Role.TABLE
        elif keyword == "TABLE":
            level.expected = Role.TABLE
        elif (keyword in _CLAUSES and before != "FOR") or keyword == "UPDATE":
            level.listed = None
        else:
            return False
        return True

    def _retag_as_deleted(self, query: int) -> None:
        for place, each in enumerate(self.all):
            if each.query == query and each.role is Role.TABLE:
                self.all[place] = each._replace(role=Role.DELETED, alias="")
