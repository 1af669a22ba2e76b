"""Reads and edits the tokens of one table's DDL, for `table_ddl`, `column_ddl` and `key_ddl`."""

import re
from collections.abc import Callable, Sequence
from typing import Final

from replicator.rules.plans import TablePlan
from replicator.rules.references import References, Role
from replicator.rules.renaming import written
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.sql import Kind
from thl.mysql.sql.editing import Edit, Words
from thl.mysql.sql.expressions import may_be_column

INDEX_WORDS: Final = frozenset({"PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL"})


def computed_from_hidden(plan: TablePlan, what: str, hidden: str) -> ReplicatorError:
    return ReplicatorError(
        f"In {plan.source}, {what} is computed from column {hidden}, whose values the target must not get. Add a "
        "column like that to ignore_columns, or take the rule off, and bring the target online."
    )


class DdlEditor:
    """A statement's tokens, and the edits so far. An index is that of a token. `plan` is that of the first table."""

    def __init__(self, statement: Statement, plan: TablePlan) -> None:
        self._statement, self.plan, self.words = statement, plan, Words(statement)
        self.tables = [each for each in References(self.words).all if each.role in (Role.TABLE, Role.PARENT)]
        self.edits: list[Edit] = []

    def at(self, index: int) -> str:
        """The keyword there. A name in quotes has none, and past the end it is blank."""
        if not 0 <= index < len(self.words.tokens):
            return ""
        return self.words.keywords[index] or "`"

    def text(self, index: int) -> str:
        return self.words.tokens[index].text.lower()

    def past(self, index: int, *keywords: str) -> int:
        while self.at(index) in keywords:
            index += 1
        return index

    def find(self, keyword: str, span: range) -> int:
        return next((index for index in span if self.at(index) == keyword), span.stop)

    def inside(self, opening: int) -> tuple[list[range], int]:
        """The items in the parentheses that open here, and the index at which they close."""
        if self.at(opening + 1) == ")":
            return [], opening + 1
        items = self.words.items(opening + 1)
        return items, items[-1].stop

    def value_end(self, index: int) -> int:
        """The index after the literal, call or parentheses that start here."""
        tokens = self.words.tokens
        index = self.past(index, "-", "+", ".")
        if self.at(index) != "(":
            index += 1
        while index < len(tokens) and tokens[index].kind is Kind.STRING:
            index += 1
        return self.inside(index)[1] + 1 if self.at(index) == "(" else index

    def columns_in(self, span: range) -> list[int]:
        return [index for index in span if may_be_column(self.words.tokens, index)]

    def hidden_in(self, span: range) -> set[str]:
        return {self.text(index) for index in self.columns_in(span)} & self.plan.hidden

    def keep(self, items: Sequence[range], stays: Callable[[range], bool]) -> bool:
        """Removes the items that are not to stay, with their commas and any edits inside them."""
        any_left = False
        for item in items:
            count = len(self.edits)
            if not (is_left := stays(item)):
                del self.edits[count:]
                self.remove(item)
            if item != items[0] and not (is_left and any_left):
                self.remove(range(item.start - 1, item.start))
            any_left = any_left or is_left
        return any_left

    def remove(self, span: range) -> None:
        if not span:
            return
        start, end = self.words.tokens[span.start].start, self.words.tokens[span.stop - 1].end
        crosses_comment = re.search(rb"/\*|\*/", self.words.sql[start:end])
        self.edits += self.words.remove(span) if crosses_comment else [Edit(start, end, b"")]

    def insert(self, index: int, text: bytes) -> None:
        start = self.words.tokens[index].start
        self.edits.append(Edit(start, start, text if text.startswith(b",") or not text else b" %b " % text))

    def replace(self, index: int, count: int, text: bytes) -> None:
        self.edits.append(self.words.replace(index, count, text))

    def rename(self, index: int, plan: TablePlan | None = None) -> None:
        token = self.words.tokens[index]
        if new := (plan or self.plan).renamed.get(token.text.lower()):
            self.edits.append(Edit(token.start, token.end, self.written(new)))

    def expression(self, span: range, what: str, allowed: set[str] | None = None) -> None:
        if hidden := sorted(self.hidden_in(span) - (allowed or set())):
            raise computed_from_hidden(self.plan, what, hidden[0])
        for index in self.columns_in(span):
            self.rename(index)

    def check(self, span: range) -> bool:
        if self.hidden_in(span):
            return False
        self.expression(span, "")
        return True

    def written(self, name: str) -> bytes:
        return written(self._statement, name)

    def added(self) -> bytes:
        return b"".join(b", " + self.written(name) for name in self.plan.added)
