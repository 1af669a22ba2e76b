"""Which tables a destination wants, and which of them it lacks."""

from collections.abc import Callable, Sequence

from replicator.copy.inventory import is_wanted
from replicator.copy.state import CopyState, Patterns
from replicator.rules.filters import TargetFilter
from thl.mysql.sql import Name


class Scope:
    """A destination wants what passes any of `wanted`. A name without a table stands for a schema.

    `folds_case` says whether the source ignores the letter case of names.
    """

    def __init__(self, state: CopyState, wanted: Sequence[Patterns], folds_case: Callable[[], bool]) -> None:
        self.state, self.patterns, self._folds_case = state, list(wanted), folds_case
        self._filters: dict[Patterns, TargetFilter] = {}

    def on(self, state: CopyState) -> "Scope":
        return Scope(state, self.patterns, self._folds_case)

    def fold(self, name: Name) -> Name:
        lower = name.lower()
        return lower if lower != name and self._folds_case() else name

    def _passes(self, patterns: Patterns, name: Name) -> bool:
        if patterns not in self._filters:
            self._filters[patterns] = TargetFilter(*patterns, fold_case=self._folds_case)
        return is_wanted(name, self._filters[patterns])

    def wants(self, name: Name) -> bool:
        return any(self._passes(patterns, name) for patterns in self.patterns)

    @property
    def is_widening(self) -> bool:
        """Whether it wants more than it was given."""
        return any(patterns not in self.patterns for patterns in self.state.covered)

    def is_uncovered(self, name: Name) -> bool:
        """Wanted now, and not before."""
        return not all(self._passes(patterns, name) for patterns in self.state.covered) and self.wants(name)

    def lacks(self, name: Name) -> bool:
        """Wanted, and its definition is yet to be copied."""
        table = self.state.tables.get(self.fold(name))
        return table.is_absent if table else self.is_uncovered(name)

    @property
    def needs_definitions(self) -> bool:
        return self.is_widening or any(table.is_absent for table in self.state.tables.values())

    @property
    def is_busy(self) -> bool:
        return bool(self.state.tables) or self.is_widening
