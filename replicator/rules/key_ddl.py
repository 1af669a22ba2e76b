"""Fits the indexes and foreign keys in a table's DDL to its plan."""

import re
from collections.abc import Callable

from replicator.rules.ddl_editor import INDEX_WORDS, DdlEditor
from replicator.rules.masks import hidden_key
from replicator.rules.plans import Plans
from replicator.rules.renaming import generated_name
from thl.errors import ReplicatorError
from thl.mysql.sql import Name


class KeyFitter:
    """Edits one key at a time. A method that returns a bool says whether the key is to stay."""

    def __init__(self, sql: DdlEditor, plans: Plans, target_has: Callable[[str], bool]) -> None:
        self._sql, self._plan, self._plans, self._target_has = sql, sql.plan, plans, target_has

    def existing(self, index: int) -> bool:
        """An index or constraint that a clause names. The target lacks one that was cut, and names some otherwise."""
        if not (self._plan.hidden or self._plan.renamed) or self._sql.at(index) == "PRIMARY":
            return True
        name = self._sql.words.tokens[index].text
        if self._target_has(generated_name(name, self._plan)):
            return True
        for old, new in self._plan.renamed.items():  # an index without a name is called after its first column
            numbered = re.fullmatch(rf"{re.escape(old)}(_\d+)?", name.lower())
            if numbered and self._target_has(new + (numbered[1] or "")):
                self._sql.replace(index, 1, self._sql.written(new + (numbered[1] or "")))
                return True
        return False

    def index(self, item: range, kind: int) -> bool:
        """Loses the parts that the target cannot have, as it would if those columns were dropped."""
        sql = self._sql
        plan, word, opening = self._plan, sql.at(kind), sql.find("(", item)
        parts, close = sql.inside(opening)
        first, is_unique = sql.text(parts[0].start), word in ("PRIMARY", "UNIQUE")

        def stays(part: range) -> bool:
            if sql.at(part.start) == "(":
                return not sql.hidden_in(part)
            name = sql.text(part.start)
            is_null = plan.masks.get(name) == "null"
            if word == "PRIMARY" and (name in plan.ignored or is_null):
                raise hidden_key(name, plan.source)
            return name not in plan.ignored and not (is_null and word in ("SPATIAL", "VECTOR"))

        def fit(part: range) -> bool:
            for index in sql.columns_in(part) if sql.at(part.start) == "(" else [part.start]:
                sql.rename(index)
            return stays(part)

        if not sql.keep(parts, fit):
            return False
        name = sql.past(kind, *INDEX_WORDS, "VECTOR", "IF", "NOT", "EXISTS")
        is_named = sql.at(name) not in ("(", "USING")
        constraint = sql.words.written([kind - 1]) if kind - item.start > 1 else b""
        if word == "UNIQUE" and not all(map(stays, parts)):  # what is left need not be unique
            sql.remove(range(item.start, kind))
            sql.replace(kind, 1, b"" if sql.at(kind + 1) in INDEX_WORDS else b"KEY")
            is_unique = False
            if constraint and not is_named:
                sql.insert(name, constraint)
        if not is_named and not constraint and first in plan.ignored:
            sql.insert(name, sql.written(sql.words.tokens[parts[0].start].text))
        if is_unique:
            sql.insert(close, sql.added())
        return True

    def foreign_key(self, item: range) -> bool:
        """From FOREIGN on, or from a column's own REFERENCES."""
        sql = self._sql
        references = sql.find("REFERENCES", item)
        table = next(each for each in sql.tables if each.span.start == references + 1)
        *schema, name = table.parts
        parent = self._plans.of(Name(schema[0] if schema else self._plan.source.schema, name))
        sides = [(self._plan, sql.find("(", item))] if references > item.start else []
        sides += [(parent, table.span.stop)] if sql.at(table.span.stop) == "(" else []
        joins_added = len(sides) == 2 and self._plan.added == parent.added
        for plan, opening in sides:
            columns, close = sql.inside(opening)
            for column in columns:
                name = sql.text(column.start)
                if name in plan.ignored or plan.masks.get(name) == "null":
                    self.refuse_cascade(item, f"{plan.source}.{name}")
                if name in plan.ignored:
                    return False
                sql.rename(column.start, plan)
            if joins_added:
                sql.insert(close, sql.added())
        return True

    def refuse_cascade(self, item: range, column: str) -> None:
        if any(self._sql.at(index) == "CASCADE" or self._sql.words.at(index, "SET", "NULL") for index in item):
            raise ReplicatorError(
                f"A foreign key of {self._plan.source} cascades through column {column}, whose values the target does "
                'not get. The binlog lacks what a cascade changes. Mask that column with "hash" in both tables.'
            )
