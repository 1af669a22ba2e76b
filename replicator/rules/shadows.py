"""The tables that pt-online-schema-change and gh-ost make beside the one that they alter.

Both fill a new table, swap it in with one RENAME, and drop the old one. gh-ost keeps tables of its own progress too.
"""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

LONGEST_NAME: Final = 64  # of a schema, a table or a column

_SHADOW: Final = re.compile(r"(_+)(.+?)((?:_\d{14})?_del|_new|_old|_gho|_gh[ck])", re.DOTALL)
_CUT_SHORT: Final = re.compile(r"(_+)(.+?)(_(?:ne?|ol?)?|)", re.DOTALL)  # by pt-online-schema-change, to fit
_FILLED: Final = ("_new", "_gho", "_ghc", "_ghk")


class Shadow(NamedTuple):
    """One way to read a table's name as `prefix + original + suffix`."""

    prefix: str
    original: str
    suffix: str

    @property
    def is_filled(self) -> bool:
        """Whether the tool writes rows to it. To the other kind it only renames the original."""
        return any(suffix.startswith(self.suffix) for suffix in _FILLED)

    @property
    def is_progress(self) -> bool:
        """Whether it has gh-ost's own columns, and not the original's."""
        return self.suffix in ("_ghc", "_ghk")

    def beside(self, table: str) -> str:
        """The name of the same shadow of another table."""
        return self.prefix + table[: LONGEST_NAME - len(self.prefix + self.suffix)] + self.suffix


def shadows(table: str, spelled_out: Iterable[str] = ()) -> list[Shadow]:
    """Each reading of the name, if any. `__t_new` may be the shadow of `_t`, or a second one of `t`.

    A name of full length may have lost its end. It is then read as a shadow of any `spelled_out` table that fits.
    """
    found = _SHADOW.fullmatch(table)
    readings = []
    if found:
        dashes, stem, suffix = found.groups()
        readings += [Shadow(dashes[:count], dashes[count:] + stem, suffix) for count in range(1, len(dashes) + 1)]
    if len(table) == LONGEST_NAME and (found := found or _CUT_SHORT.fullmatch(table)):
        dashes, stem, suffix = found.groups()
        readings += [Shadow(dashes, name, suffix) for name in spelled_out if name.startswith(stem)]
    return readings


def is_copying_trigger(name: str) -> bool:
    """Whether pt-online-schema-change made it, to keep a shadow up with its original."""
    return name.startswith("pt_osc_")
