"""The server that ran a statement, and what a statement means on one server but not on another."""

from typing import Final, NamedTuple

from thl.events import Statement
from thl.tables import Family

_FIRST_TO_HONOUR_REFERENCES: Final = {Family.MYSQL: (9, 0), Family.MARIADB: (10, 5)}
# These give other results on MySQL than on MariaDB, for the plainest arguments.
_BY_FAMILY: Final = frozenset(
    {"JSON_KEYS", "JSON_PRETTY", "REGEXP_REPLACE", "REGEXP_SUBSTR", "ST_BUFFER", "ST_CONVEXHULL", "ST_ENVELOPE"}
)
# And these in the releases of a family from this one on.
_CHANGED_IN: Final = {
    "COERCIBILITY": (Family.MARIADB, (11, 6)),
    "ST_ASGEOJSON": (Family.MYSQL, (8, 0)),
}


class Release(NamedTuple):
    """A family's version."""

    family: Family
    version: tuple[int, ...]  # major, minor and patch

    @classmethod
    def of(cls, statement: Statement) -> "Release | None":
        """The source's. None in a THL of 0.1.0, which did not record it."""
        number = int(statement.options.get("##version", 0))
        return cls(statement.family, (number // 10_000, number // 100 % 100, number % 100)) if number else None

    @property
    def honours_column_references(self) -> bool:
        """Older servers accept a column's own REFERENCES, and make no foreign key of it."""
        return self.version >= _FIRST_TO_HONOUR_REFERENCES[self.family]

    @property
    def ends_time_in_2106(self) -> bool:
        """Whether its largest TIMESTAMP, at which current system-versioned rows end, is then and not in 2038."""
        return self._is_from(Family.MARIADB, (11, 5))

    def functions_unlike(self, other: "Release") -> frozenset[str]:
        """Those that are known to give other results there."""
        changed = {name for name, first in _CHANGED_IN.items() if self._is_from(*first) != other._is_from(*first)}
        return frozenset(changed if self.family == other.family else changed | _BY_FAMILY)

    def _is_from(self, family: Family, version: tuple[int, ...]) -> bool:
        return self.family == family and self.version >= version
