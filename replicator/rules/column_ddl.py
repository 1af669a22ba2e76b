"""Fits a column's definition in CREATE TABLE or ALTER TABLE to the table's plan."""

import re
from collections.abc import Callable, Sequence
from typing import Final

from replicator.rules.ddl_editor import INDEX_WORDS, DdlEditor
from replicator.rules.key_ddl import KeyFitter
from replicator.rules.masks import HASH_LENGTH, hidden_key, unhashable
from replicator.rules.plans import Plans
from replicator.rules.renaming import unsafe
from thl.mysql.sql import Kind
from thl.mysql.sql.editing import Edit

_INTEGER_TYPE: Final = re.compile(r"(tiny|small|medium|middle|big)?int(eger|[1-8])?\b|bool|serial")
_LONG_TYPE: Final = re.compile(r"(tiny|medium|long)?(text|blob)\b|long\b")
_SIZED_TYPE: Final = re.compile(r"(?:national |n)?(?:var)?(?:char|binary)[a-z ]*?(?:\( ?(\d+)|$)")


def hash_length(sql_type: str) -> int | None:
    """How many characters of a hash a column of that type takes: 0 for an integer, and None if it takes no hash."""
    if _INTEGER_TYPE.match(sql_type):
        return 0
    if sized := _SIZED_TYPE.match(sql_type):
        return min(int(sized[1] or 1), HASH_LENGTH)
    return HASH_LENGTH if _LONG_TYPE.match(sql_type) else None


class ColumnFitter:
    """Edits one column at a time: its name, default, place, and the constraints in its own definition."""

    def __init__(
        self, sql: DdlEditor, plans: Plans, keys: KeyFitter, columns_after: Callable[[], Sequence[str]]
    ) -> None:
        self._sql, self._plan, self._plans = sql, sql.plan, plans
        self._keys, self._columns_after = keys, columns_after

    def column(self, item: range, more: bytes) -> bool:
        """Whether it is to stay. `more` is what comes before one more element in this list."""
        sql = self._sql
        plan, name = self._plan, sql.text(item.start)
        depth, mask = sql.words.depths[item.start], plan.masks.get(name)
        own = [index for index in item[1:] if sql.words.depths[index] == depth]
        keys = [
            index
            for index in own
            if sql.at(index) in ("PRIMARY", "UNIQUE", "KEY") and sql.at(index - 1) not in INDEX_WORDS
        ]
        if (name in plan.ignored or mask == "null") and any(sql.at(index) != "UNIQUE" for index in keys):
            raise hidden_key(name, plan.source)
        if name in plan.ignored:
            self._keys.refuse_cascade(range(sql.find("REFERENCES", item), item.stop), f"{plan.source}.{name}")
            return False
        sql.rename(item.start)
        length = self._hash_length(range(item.start + 1, item.stop)) if mask == "hash" else None
        if mask == "hash" and length is None:
            raise unhashable(name, plan.source)
        for index in own:
            self._attribute(index, item, length)
        if plan.added:
            self._separate_keys(item, keys, more)
        return True

    def _attribute(self, index: int, column: range, hash_length: int | None) -> None:
        sql = self._sql
        word, name = sql.at(index), sql.text(column.start)
        mask, opens = self._plan.masks.get(name), sql.at(index + 1) == "("
        if word == "AS" and opens:
            if mask:
                raise unsafe(f"column {name} of {self._plan.source} is generated, so it can be ignored but not masked")
            sql.expression(range(index + 1, sql.inside(index + 1)[1]), f"generated column {name}")
        elif word == "CHECK" and opens:
            end = sql.inside(index + 1)[1] + 1
            if not sql.check(range(index + 1, end)):
                start = next((index - n for n in (1, 2) if sql.at(index - n) == "CONSTRAINT"), index)
                enforced = 2 if sql.words.at(end, "NOT", "ENFORCED") else sql.at(end) == "ENFORCED"
                sql.remove(range(start, end + enforced))
        elif word == "DEFAULT" and sql.at(index - 1) not in ("SERIAL", "SET", "STORAGE", "COLUMN_FORMAT"):
            self._default(range(index + 1, sql.value_end(index + 1)), name, hash_length)
        elif word == "REFERENCES":
            end = sql.find("FIRST", range(index, sql.find("AFTER", range(index + 2, column.stop))))
            if not self._keys.foreign_key(range(index, end)):
                sql.remove(range(index, end))
        elif word == "AFTER" and index == column.stop - 2:
            self._after(index + 1)
        elif mask == "null" and sql.words.at(index, "NOT", "NULL"):
            sql.remove(range(index, index + 1))
        elif mask == "null" and sql.words.at(index, "ON", "UPDATE") and sql.find("REFERENCES", column) > index:
            sql.remove(range(index, sql.value_end(index + 2)))
        elif mask == "null" and word in ("AUTO_INCREMENT", "SERIAL"):
            raise hidden_key(name, self._plan.source)

    def _default(self, value: range, name: str, hash_length: int | None) -> None:
        """An ADD fills the rows that are there with it, so a masked column's default must be masked too."""
        sql = self._sql
        tokens, mask = sql.words.tokens[value.start : value.stop], self._plan.masks.get(name)
        if not mask:
            sql.expression(value, f"the default of {name}")
            return
        if tokens[0].keyword == "NULL":
            return
        text = "".join(token.text for token in tokens if not token.keyword.startswith(("_", "N")))
        if mask == "null":
            masked = b"NULL"
        elif hash_length == 0 and re.fullmatch(r"[-+]?\d{1,20}", text):
            masked = b"%d" % self._plans.hasher.number(int(text))
        elif hash_length and tokens[-1].kind is Kind.STRING:
            masked = b"'%b'" % self._plans.hasher.string(text.encode(), hash_length)
        elif self._statement_adds(value.start):
            raise unsafe(f"it fills the hashed column {name} of {self._plan.source} from an expression")
        else:
            sql.remove(range(value.start - 1, value.stop))
            return
        sql.remove(value)
        sql.insert(value.start, masked)

    def _statement_adds(self, index: int) -> bool:
        verbs = (self._sql.at(at) for at in reversed(range(index)) if self._sql.at(at) in ("ADD", "CHANGE", "MODIFY"))
        return next(verbs, "") == "ADD"

    def _after(self, index: int) -> None:
        """A column that is placed after an ignored one goes after the nearest that the target has."""
        sql = self._sql
        if sql.text(index) not in self._plan.ignored:
            sql.rename(index)
            return
        columns = [name.lower() for name in self._columns_after()]
        if sql.text(index) not in columns:
            raise unsafe(f"it places a column after an ignored one, and the columns of {self._plan.source} are unknown")
        before = [name for name in map(self._plan.column, columns[: columns.index(sql.text(index))]) if name]
        sql.replace(index - 1, 2, b"AFTER " + sql.written(before[-1]) if before else b"FIRST")

    def _separate_keys(self, column: range, keys: list[int], more: bytes) -> None:
        """A key in a column's own definition moves behind it, where the added columns can join it."""
        sql = self._sql
        kinds = {b"UNIQUE" if sql.at(index) == "UNIQUE" else b"PRIMARY KEY" for index in keys}
        for index in keys:
            sql.remove(range(index, index + 1 + (sql.at(index + 1) == "KEY")))
        for index in column[1:]:
            if sql.at(index) == "SERIAL":
                is_type = index == column.start + 1
                text = b"BIGINT UNSIGNED NOT NULL AUTO_INCREMENT" if is_type else b"NOT NULL AUTO_INCREMENT"
                sql.replace(index, 1 if is_type else 3, text)
                kinds.add(b"UNIQUE")
        name = sql.written(self._plan.column(sql.words.tokens[column.start].text) or "")
        end = sql.words.tokens[column.stop - 1].end
        sql.edits += [Edit(end, end, b"%b%b (%b%b)" % (more, kind, name, sql.added())) for kind in sorted(kinds)]

    def _hash_length(self, declared: range) -> int | None:
        words = [token.text.lower() for token in self._sql.words.tokens[declared.start : declared.stop]]
        if "compressed" in words:
            return None
        sized = "(" in words[:4] and words[words.index("(") - 1].endswith(("char", "character", "binary", "varying"))
        return hash_length(" ".join(words if sized else words[:1]))
