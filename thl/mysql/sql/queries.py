"""Finds the tables that a query reads and that a DML statement writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from thl.mysql.sql.reader import Name, TokenReader

_JOINS: Final = frozenset({"JOIN", "STRAIGHT_JOIN"})
_QUERIES: Final = frozenset({"SELECT", "WITH", "VALUES"})
CLAUSES: Final = frozenset(
    {"WHERE", "SET", "GROUP", "HAVING", "ORDER", "LIMIT", "WINDOW", "UNION", "EXCEPT", "INTERSECT", "RETURNING"}
)
NOT_ALIASES: Final = (
    CLAUSES
    | _JOINS
    | {"ON", "USING", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "USE", "FORCE", "IGNORE", "FOR", "FROM", "LOCK"}
)


@dataclass
class _Level:
    """What is expected inside one pair of parentheses."""

    outer: bool  # its tables are the statement's own, not a subquery's
    query: bool  # FROM starts a list of tables here, as it does not in TRIM(x FROM y)
    listing: bool = False  # a comma is followed by a table
    table_next: bool = False


class TableFinder:
    """Walks a statement without recursion, noting every table in it."""

    def __init__(self, reader: TokenReader) -> None:
        self.written: list[Name] = []
        self._reader = reader
        self._seen: list[Name] = []
        self._own: list[tuple[str, Name]] = []  # the statement's own tables, by alias
        self._expressions: set[Name] = set()  # named by WITH

    @property
    def read(self) -> list[Name]:
        others = self._expressions.union(self.written)
        return [name for name in self._seen if name not in others]

    def scan(self, *until: str, tables: bool = False) -> None:
        """Reads up to one of the keywords outside parentheses. With `tables`, it starts in a list of own tables."""
        reader, levels = self._reader, [_Level(tables, True, tables, tables)]
        while not reader.done:
            level, token = levels[-1], reader.peek()
            keyword = token.keyword
            if len(levels) == 1 and keyword in until:
                return
            if level.table_next and token.is_name and keyword not in _QUERIES:
                level.table_next = keyword in ("LATERAL", "OJ", "TABLE")
                if level.table_next or keyword == "DUAL" or reader.peek(1).keyword == "(":
                    reader.next()
                else:
                    self._table(level.outer)
                continue
            if token.is_name and reader.peek(1).keyword == "AS" and reader.peek(2).keyword == "(":
                self._expressions.add(Name(reader.statement.schema, token.text))
            self._step(levels, reader.next().keyword)

    def _step(self, levels: list[_Level], keyword: str) -> None:
        reader, level = self._reader, levels[-1]
        if keyword == "(":
            nested = level.table_next
            level.table_next = False
            levels.append(_Level(level.outer and nested, False, nested, nested))
        elif keyword == ")" and len(levels) > 1:
            levels.pop()
        elif keyword == "." and reader.peek().is_name:
            reader.next()  # a column may be named like a keyword
        elif keyword in _QUERIES:
            levels[-1] = _Level(False, True)
            while reader.take_any("ALL", "DISTINCT", "HIGH_PRIORITY", "STRAIGHT_JOIN", "RECURSIVE"):
                pass
            if keyword == "WITH" and reader.peek().is_name and reader.peek(1).keyword == "(":
                self._expressions.add(Name(reader.statement.schema, reader.next().text))
        elif keyword == "FOR":
            reader.take_any("JOIN", "ORDER", "GROUP")  # of an index hint
        elif (keyword == "FROM" and level.query) or keyword in _JOINS or keyword == "TABLE":
            level.listing = level.table_next = True
        elif keyword == "," and level.listing:
            level.table_next = True
        elif keyword in CLAUSES or keyword in ("UPDATE", "INTO"):
            level.listing = level.table_next = False

    def _table(self, own: bool) -> None:
        reader = self._reader
        name = reader.name()
        if reader.take("PARTITION"):
            reader.skip()
        reader.take("AS")
        aliased = reader.peek().is_name and reader.peek().keyword not in NOT_ALIASES
        alias = reader.next().text if aliased else name.name
        self._seen.append(name)
        if own:
            self._own.append((alias, name))

    def common_expressions(self) -> None:
        """Passes a WITH clause that stands before the verb."""
        self.scan("UPDATE", "DELETE", "INSERT", "REPLACE", "SELECT")

    def insert(self) -> None:
        reader = self._reader
        self._modifiers("INTO")
        self.written.append(reader.name())
        rest = reader.statement.sql[reader.peek().start :].upper()
        if b"SELECT" in rest or b"TABLE" in rest:  # saves lexing a long list of values
            self.scan()

    def load(self) -> None:
        self._reader.skip_past("TABLE")
        self.written.append(self._reader.name())

    def update(self) -> None:
        """A column without a table may be any table's, so it counts as writing them all."""
        reader = self._reader
        self._modifiers()
        self.scan("SET", tables=True)
        targets: set[Name | None] = set()
        while reader.take_any("SET", ","):
            parts = [reader.identifier()]
            while reader.take("."):
                parts.append(reader.identifier())
            targets.add(Name(*["", *parts][-3:-1]) if len(parts) > 1 else None)
            self.scan(",", "WHERE", "ORDER", "LIMIT")
        self._write(targets)
        self.scan()

    def delete(self) -> None:
        reader = self._reader
        self._modifiers()
        if reader.at("HISTORY", "FROM"):
            reader.next()
        reader.take("FROM")
        targets: list[Name] = []
        while not targets or reader.take(","):
            targets.append(reader.name(""))
            reader.take(".", "*")
        if reader.take_any("FROM", "USING"):
            self.scan("WHERE", tables=True)
            self._write(targets)
        else:
            self.written.append(Name(targets[0].schema or reader.statement.schema, targets[0].name))
        self.scan()

    def _modifiers(self, *others: str) -> None:
        while self._reader.take_any("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", *others):
            pass

    def _write(self, targets: Iterable[Name | None]) -> None:
        """Notes the own tables that these aliases stand for. Case is ignored, as some servers ignore it."""
        wanted = {target and (target.schema.lower(), target.name.lower()) for target in targets}
        for alias, name in self._own:
            aliases = {None, ("", alias.lower()), (name.schema.lower(), alias.lower())}
            if name not in self._expressions and not wanted.isdisjoint(aliases):
                self.written.append(name)
