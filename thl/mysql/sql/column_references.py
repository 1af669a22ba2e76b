"""Whether a column's own REFERENCES makes a foreign key. Older servers accept the clause, and ignore it."""

from typing import Final

from thl.events import Statement
from thl.tables import Family

FIRST_TO_MAKE_THE_KEY: Final = {Family.MYSQL: (9, 0), Family.MARIADB: (10, 5)}


def source_made_key(statement: Statement) -> bool | None:
    """None if the log does not record the source's version."""
    version = int(statement.options.get("##version", 0))
    return divmod(version // 100, 100) >= FIRST_TO_MAKE_THE_KEY[statement.family] if version else None
