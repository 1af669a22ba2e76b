"""Fits the columns in CREATE TABLE, ALTER TABLE and CREATE or DROP INDEX to the table's plan.

The result still has the source's names for schemas and tables: `renaming` comes after it.
"""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from replicator.rules.column_ddl import ColumnFitter
from replicator.rules.ddl_editor import INDEX_WORDS, DdlEditor
from replicator.rules.images import added_type
from replicator.rules.key_ddl import KeyFitter
from replicator.rules.plans import Plans
from replicator.rules.renaming import unsafe
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.sql import Summary
from thl.mysql.sql.editing import rewritten

_CONSTRAINT_WORDS: Final = frozenset({"PRIMARY", "UNIQUE", "FOREIGN", "CHECK"})
_NO_COLUMN: Final = frozenset({("PRIMARY", "KEY"), ("SYSTEM", "VERSIONING"), ("PERIOD", "FOR"), ("PERIOD", "IF")})


class Surroundings(NamedTuple):
    """What the statement alone does not tell."""

    columns_after: Callable[[], Sequence[str]] = tuple  # of the source's table once it has run; none if unknown
    target_has: Callable[[str], bool] = lambda _: True  # an index or constraint, by its name there


def fitted(statement: Statement, summary: Summary, plans: Plans, surroundings: Surroundings) -> Statement | None:
    """None if nothing is left of it. Raises if a rule would lapse, or a hidden value would get through."""
    if not summary.objects or summary.kind not in ("TABLE", "INDEX"):
        return statement
    plan = plans.of(summary.objects[0])
    if not plan.reshapes and b"REFERENCES" not in statement.sql.upper():
        return statement
    sql = DdlEditor(statement, plan)
    fitter = _StatementFitter(sql, plans, surroundings)
    if summary.kind == "INDEX":
        is_left = fitter.index_statement(summary.verb)
    elif summary.verb in ("CREATE", "ALTER"):
        is_left = fitter.create() if summary.verb == "CREATE" else fitter.alter()
    else:  # a histogram is only advice, and would hold hidden values
        is_left = not (plan.changes_columns and sql.words.find("HISTOGRAM"))
    return rewritten(statement, sql.edits) if is_left else None


class _StatementFitter:
    """Walks a statement's clauses. A method that returns a bool says whether its part of the statement is to stay."""

    def __init__(self, sql: DdlEditor, plans: Plans, surroundings: Surroundings) -> None:
        self._sql, self._plan = sql, sql.plan
        self._keys = KeyFitter(sql, plans, surroundings.target_has)
        self._columns = ColumnFitter(sql, plans, self._keys, surroundings.columns_after)
        self._start = sql.tables[0].span.stop  # of what follows the table's name

    def create(self) -> bool:
        sql = self._sql
        start = self._start
        if sql.at(start) == "(" and sql.at(start + 1) != "LIKE":
            elements, close = sql.inside(start)
            if not sql.keep(elements, self._element):
                raise unsafe(f"every column of {self._plan.source} is ignored")
            for name, value in self._plan.added.items():
                charset = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if isinstance(value, str) else ""
                sql.insert(close, b", %b %b NOT NULL" % (sql.written(name), (added_type(value) + charset).encode()))
            self._partitioning(close)
        return True

    def alter(self) -> bool:
        sql = self._sql
        start = self._start + {"WAIT": 2, "NOWAIT": 1}.get(sql.at(self._start), 0)
        clauses = sql.words.items(start, "PARTITION", "ORDER") if sql.at(start) else []
        end = clauses[-1].stop if clauses else start
        self._partitioning(end)
        return sql.keep(clauses, self._clause) or not clauses or sql.at(end) not in ("", ";")

    def index_statement(self, verb: str) -> bool:
        words, first = self._sql.words, self._sql.tables[0].span.start
        if verb == "DROP":
            return self._keys.existing(first - 2)
        kind = next(index for index in range(first) if words.keywords[index] in INDEX_WORDS)
        return self._keys.index(range(kind, len(words.tokens)), kind)

    def _clause(self, item: range) -> bool:
        sql = self._sql
        verb, at = sql.at(item.start), item.start + 1
        if at == item.stop or verb not in ("ADD", "DROP", "CHANGE", "MODIFY", "RENAME", "ALTER"):
            return True
        if verb == "ADD":
            return self._add(range(at, item.stop))
        word = sql.at(at)
        if word in ("INDEX", "KEY", "CHECK", "CONSTRAINT", "FOREIGN"):
            return self._keys.existing(sql.past(at + 1, "KEY", "IF", "EXISTS"))
        if (verb == "RENAME" and word != "COLUMN") or (word, sql.at(at + 1)) in _NO_COLUMN:
            return True
        at = sql.past(at, "COLUMN", "IF", "EXISTS")
        if verb == "MODIFY":
            return self._columns.column(range(at, item.stop), more=b", ADD ")
        name = sql.text(at)
        if verb == "DROP" and name in self._plan.where:
            raise unsafe(f"it drops column {name}, which the `where` of {self._plan.source} goes by")
        if verb in ("CHANGE", "RENAME"):
            self._refuse_lapse(name, sql.text(at + 1 + (verb == "RENAME")))
        if name in self._plan.ignored or (name in self._plan.masks and sql.words.at(at + 1, "SET", "DEFAULT")):
            return False
        sql.rename(at)
        if verb == "RENAME":
            sql.rename(at + 2)
        elif verb == "ALTER":
            sql.expression(range(at + 1, item.stop), f"the default of {name}")
        return verb != "CHANGE" or self._columns.column(range(at + 1, item.stop), more=b", ADD ")

    def _add(self, item: range) -> bool:
        sql = self._sql
        at = sql.past(item.start, "COLUMN", "IF", "NOT", "EXISTS")
        if sql.words.at(at, "SYSTEM", "VERSIONING"):
            return True
        elements = sql.inside(at)[0] if sql.at(at) == "(" else [range(at, item.stop)]
        for element in elements:
            name = sql.text(element.start)
            if name in self._plan.where and sql.at(element.start) not in INDEX_WORDS:
                raise unsafe(f"it adds column {name}, so the `where` of {self._plan.source} would choose other rows")
        if sql.at(at) == "(":
            return sql.keep(elements, self._element)
        return self._element(elements[0], more=b", ADD ")

    def _refuse_lapse(self, old: str, new: str) -> None:
        if self._plan.rules_of(old) != self._plan.rules_of(new):
            raise ReplicatorError(
                f"A statement renames column {old} of {self._plan.source} to {new}, and the target has other rules "
                "for that name. Give both names the same rules in its `tables`, and bring it online."
            )

    def _element(self, item: range, more: bytes = b", ") -> bool:
        sql = self._sql
        at = item.start
        if sql.at(at) == "CONSTRAINT":
            at = sql.past(at + 1, "IF", "NOT", "EXISTS")
            at += sql.at(at) not in _CONSTRAINT_WORDS
        word = sql.at(at)
        if word == "FOREIGN":
            return self._keys.foreign_key(range(at, item.stop))
        if word == "CHECK":
            return sql.check(range(at + 1, item.stop))
        if word in INDEX_WORDS or (word == "VECTOR" and sql.at(at + 1) in ("INDEX", "KEY", "(")):
            return self._keys.index(item, at)
        if (word, sql.at(at + 1)) in _NO_COLUMN:
            sql.expression(range(sql.find("(", item), item.stop), "a period")
            return True
        return self._columns.column(item, more)

    def _partitioning(self, start: int) -> None:
        """And an ALTER's ORDER BY. Only HASH and KEY can share out hashed values as well as plain ones."""
        sql = self._sql
        words = sql.words
        for by in (index for index in words.find("BY") if index > start):
            rest = range(by + 1, len(words.tokens))
            opening = sql.find("(", rest)
            if words.at(by - 1, "ORDER"):
                sql.expression(rest, "an ORDER BY")
            elif opening < rest.stop and not words.at(by + 1, "SYSTEM_TIME"):
                span = range(opening, sql.inside(opening)[1])
                spreads = not {"HASH", "KEY"}.isdisjoint(words.keywords[by:opening])
                hashed = {name for name, mask in self._plan.masks.items() if mask == "hash" and spreads}
                sql.expression(span, "its partitioning", allowed=hashed)
