"""A target's `do` and `ignore` patterns. docs/streams.md states the rules."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from replicator.rules.shadows import shadows
from thl.mysql.sql import Name


class Pattern(NamedTuple):
    """A "schema" or "schema.table", in which * and ? are wildcards."""

    schema: re.Pattern[str]
    table: re.Pattern[str]
    whole_schema: bool

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        schema, _, table = text.partition(".")
        return cls(_wildcards(schema), _wildcards(table or "*"), not table.strip("*"))

    def matches(self, schema: str, table: str) -> bool:
        return bool(self.schema.fullmatch(schema) and self.table.fullmatch(table))


def spelled_out(patterns: Iterable[str]) -> list[Name]:
    """The tables that these patterns name without a wildcard."""
    return [Name(*text.split(".", 1)) for text in patterns if "." in text and not re.search(r"[*?]", text)]


def _wildcards(text: str) -> re.Pattern[str]:
    """What stands between two stars takes its first match for good, so many stars cannot make it slow."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in text.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


class _Rules:
    def __init__(self, do: Iterable[str], ignore: Iterable[str]) -> None:
        self._do = [Pattern.parse(text) for text in do]
        self._ignore = [Pattern.parse(text) for text in ignore]

    def wants(self, schema: str, table: str) -> bool:
        listed = not self._do or any(pattern.matches(schema, table) for pattern in self._do)
        return listed and not any(pattern.matches(schema, table) for pattern in self._ignore)

    def wants_a_shadow(self, schema: str, originals: Sequence[str]) -> bool:
        """Of a table that may have any of these names."""
        ignored = any(pattern.matches(schema, table) for pattern in self._ignore for table in originals)
        return not ignored and any(self.wants(schema, table) for table in originals)

    def wants_schema(self, schema: str) -> bool:
        listed = not self._do or any(pattern.schema.fullmatch(schema) for pattern in self._do)
        return listed and not any(each.whole_schema and each.schema.fullmatch(schema) for each in self._ignore)


class Filter:
    """The tables that a target wants: those that `do` lists, or all if it is empty, but for those in `ignore`.

    `fold_case` is for a source that ignores the letter case of names. As a function, it is asked only about a name
    whose case decides.
    """

    def __init__(
        self, do: Sequence[str], ignore: Sequence[str], *, fold_case: bool | Callable[[], bool] = False
    ) -> None:
        self._do, self._ignore = do, ignore
        self._exact, self._folded = _Rules(do, ignore), _Rules(map(str.lower, do), map(str.lower, ignore))
        self._folds = fold_case if callable(fold_case) else lambda: fold_case
        self.wants = lru_cache(1 << 16)(self._wants_table)

    def __bool__(self) -> bool:
        return bool(self._do or self._ignore)

    def wants_schema(self, schema: str) -> bool:
        """Whether a table of this schema could be wanted."""
        exact, folded = self._exact.wants_schema(schema), self._folded.wants_schema(schema.lower())
        return self._as_the_source(exact, folded)

    def names_schema(self, schema: str) -> bool:
        """Whether `do` spells the schema out, with no wildcard."""
        return any(text.partition(".")[0].lower() == schema for text in self._do)

    def unmatched(self, names: Iterable[Name]) -> list[tuple[str, str]]:
        """Each pattern, with its key, that matches none of these. A name with no table stands for a schema."""
        fold = str.lower if self._folds() else str
        known = [(fold(schema), fold(table)) for schema, table in names]

        def matches(text: str) -> bool:
            pattern = Pattern.parse(fold(text))
            return any(pattern.matches(*name) for name in known)

        listed = (("do", self._do), ("ignore", self._ignore))
        return [(key, text) for key, patterns in listed for text in patterns if not matches(text)]

    def _wants_table(self, schema: str, table: str) -> bool:
        exact, folded = self._exact.wants(schema, table), self._folded.wants(schema.lower(), table.lower())
        return self._as_the_source(exact, folded)

    def _as_the_source(self, exact: bool, folded: bool) -> bool:
        return folded if exact != folded and self._folds() else exact


class TargetFilter(Filter):
    """A target's filter, under which the shadow tables of an online schema change go with their original.

    A table with such a name is judged as itself if `ignore` spells it out, or `do` has it by a pattern that starts
    with an underscore.
    """

    def is_chosen_as_itself(self, schema: str, table: str) -> bool:
        meant = [text.lower() for text in self._do if text.partition(".")[2].startswith("_")]
        meant += [str(name).lower() for name in spelled_out(self._ignore)]
        return any(Pattern.parse(text).matches(schema.lower(), table.lower()) for text in meant)

    def _wants_table(self, schema: str, table: str) -> bool:
        if not table.startswith("_"):
            return super()._wants_table(schema, table)
        named = [name.name for name in spelled_out([*self._do, *self._ignore])]
        originals = [shadow.original for shadow in shadows(table, named)]
        if not originals or self.is_chosen_as_itself(schema, table):
            return super()._wants_table(schema, table)
        exact = self._exact.wants_a_shadow(schema, originals)
        folded = self._folded.wants_a_shadow(schema.lower(), [name.lower() for name in originals])
        return self._as_the_source(exact, folded)
