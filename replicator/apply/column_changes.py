"""What a run of ALTERs has done to the columns of a shared table, for the sources that have yet to reach them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from replicator.schema.ddl.alteration import Alteration
from replicator.schema.ddl.operations import Alter, operations
from thl.events import Statement
from thl.mysql.sql import Summary


class ColumnChanges(NamedTuple):
    """What one statement does to columns. An old name is in lower case."""

    new_names: Mapping[str, str | None]  # None for a column that it drops
    defined: list[str]  # by their new names in lower case, those that it adds or gives a type or default

    @classmethod
    def of(cls, statement: Statement, summary: Summary) -> "ColumnChanges":
        alters = operations(statement, summary) if (summary.verb, summary.kind) == ("ALTER", "TABLE") else ()
        change = next((each.change for each in alters if isinstance(each, Alter)), Alteration())
        defined = {column.name.lower() for column in change.columns} | change.new_defaults.keys()
        return cls({**dict.fromkeys(change.dropped), **change.new_column_names}, sorted(defined))

    @classmethod
    def load(cls, text: str) -> "ColumnChanges":
        return cls(*json.loads(text))

    def dump(self) -> str:
        return json.dumps(self)

    @property
    def given(self) -> set[str]:
        """The names, in lower case, that it gives to a new, changed or renamed column."""
        return {*self.defined, *(new.lower() for new in self.new_names.values() if new)}

    def name_after(self, name: str | None) -> str | None:
        return name and self.new_names.get(name.lower(), name)


def definitions(statements: Iterable[tuple[int, ColumnChanges]]) -> dict[str, list[int]]:
    """For each column that is left after these numbered statements, the numbers of those that defined it."""
    found: dict[str, list[int]] = {}
    for number, changes in statements:
        found = {new.lower(): numbers for old, numbers in found.items() if (new := changes.name_after(old))}
        for name in changes.defined:
            found.setdefault(name, []).append(number)
    return found


def prerequisite(earlier: Sequence[tuple[int, ColumnChanges]], changes: ColumnChanges) -> tuple[int, str] | None:
    """The last of these numbered statements that every source must have applied before the next, and its column.

    That is one which defined a column that the next defines again, or freed a name that the next gives again.
    """
    defined = definitions([*earlier, (0, changes)])
    found = [(defined[name][-2], name) for name in changes.defined if len(defined[name]) > 1]
    for number, each in earlier:
        found += [(number, name) for name in changes.given if (each.name_after(name) or "").lower() != name]
    return max(found, default=None)


def reused_names(statements: Sequence[ColumnChanges]) -> set[str]:
    """The names, in lower case, whose values end up elsewhere if a row is from after some of these statements."""
    fates: dict[str, str | None] = {}  # where a name's values end up, from the statement at hand on
    given: list[tuple[str, str | None]] = []  # each name that a statement gives, and its fate from there
    for changes in reversed(statements):
        given += [(name, fates.get(name, name)) for name in changes.given]
        fates |= {old: new and fates.get(new.lower(), new.lower()) for old, new in changes.new_names.items()}
    return {name for name, fate in given if fate != fates.get(name, name)}
