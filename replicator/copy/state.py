"""How far a copy has got. It is stored in the same commit as the data that it stands for."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final, NamedTuple

from replicator.copy.keys import Bound, Key, KeyColumn
from thl.errors import ReplicatorError
from thl.mysql.sql import Name

Patterns = tuple[tuple[str, ...], tuple[str, ...]]  # a filter's `do` and `ignore`
NOTHING: Final[Patterns] = ((), ("*",))

_VERSION: Final = 1
_COMPRESS_FROM: Final = 2000


class Phase(StrEnum):
    """What the destination has of a table, and so what becomes of the table's changes."""

    NEW = "new"  # nothing, and it may not overwrite a table of that name. Changes are dropped
    STALE = "stale"  # perhaps a table of ours, which is to be replaced. Changes are dropped
    LOADING = "loading"  # the rows up to the frontier, and no others. Changes beyond it are dropped
    INDEXING = "indexing"  # every row, and not every index. Changes apply
    QUEUED = "queued"  # rows that are to be repaired later. Changes apply
    REPAIRING = "repairing"  # the right rows up to the frontier, and any beyond it. Changes beyond it are dropped


class TableCopy(NamedTuple):
    """One table that is not finished."""

    phase: Phase
    whole: bool = False  # it must be read in one piece
    key: Key = ()
    frontier: Bound | None = None  # the last key that is copied; None before the first piece
    rows: int = 0  # that are copied
    indexes: str = ""  # the clauses of an ALTER TABLE that adds the indexes which wait for the rows
    is_view: bool = False

    @property
    def is_absent(self) -> bool:
        """Its definition is yet to be copied."""
        return self.phase in (Phase.NEW, Phase.STALE)

    @property
    def is_partial(self) -> bool:
        """It has its definition, and misses changes."""
        return self.phase in (Phase.LOADING, Phase.REPAIRING)


@dataclass
class CopyState:
    """The unfinished work for one destination: a target, or a new log.

    Names are in lower case if the source ignores their case. Call `touch` after changing a field.
    """

    tables: dict[Name, TableCopy] = field(default_factory=dict)
    covered: list[Patterns] = field(default_factory=list)  # it has, or is getting, only what passes all these filters
    programs: list[tuple[str, Name]] = field(default_factory=list)  # stored code that a failed try may have created
    unchecked: set[Name] = field(default_factory=set)  # finished tables whose foreign keys lead to unfinished ones
    began: int = 0  # when its first definitions were read, if all that it has came by a copy
    rate: int | None = None  # rows a second
    saved_to: str = ""  # the name of the file that keeps what a repair overwrites
    rows: int = 0  # read so far
    _text: str | None = field(default=None, compare=False)
    # Each table's JSON, or none at all. Every piece stores the state, which may list thousands of tables.
    _entries: dict[Name, str] = field(default_factory=dict, compare=False)

    def touch(self) -> None:
        self._text, self._entries = None, {}

    def put(self, name: Name, table: TableCopy | None) -> None:
        """None finishes the table."""
        self._text = None
        if table:
            self.tables[name] = table
            if self._entries:
                self._entries[name] = _json((name, table))
        else:
            self.tables.pop(name, None)
            self._entries.pop(name, None)

    def dumps(self) -> str:
        """JSON, or a compressed form of it if it is long. The same string for as long as nothing changes."""
        if self._text is None:
            self._entries = self._entries or {name: _json((name, table)) for name, table in self.tables.items()}
            rest = {key: value for key, value in vars(self).items() if value and key != "tables" and key[0] != "_"}
            members = _json(rest | {"unchecked": sorted(self.unchecked)})[1:-1]
            self._text = f'{{"version":{_VERSION},"tables":[{",".join(self._entries.values())}],{members}}}'
            if len(self._text) > _COMPRESS_FROM:
                self._text = base64.b64encode(zlib.compress(self._text.encode(), 1)).decode()
        return self._text

    @classmethod
    def loads(cls, text: str) -> "CopyState":
        if not text:
            return cls()
        try:
            stored = json.loads(text if text.startswith("{") else zlib.decompress(base64.b64decode(text)))
            if (version := stored.pop("version")) != _VERSION:
                raise ReplicatorError(f"The state of its copies has format version {version}. Upgrade the replicator.")
            state = cls(**stored)
            state.tables = {Name(*name): _table(*table) for name, table in stored["tables"]}
            state.covered = [as_patterns(*each) for each in state.covered]
            state.programs = [(kind, Name(*name)) for kind, name in state.programs]
            state.unchecked = {Name(*name) for name in state.unchecked}
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error):
            raise ReplicatorError(
                "The state of its copies is damaged. Set its checkpoint again with `trepctl position -set`, and run "
                "`trepctl repair`."
            ) from None
        return state


def as_patterns(do: Sequence[str], ignore: Sequence[str]) -> Patterns:
    return tuple(do), tuple(ignore)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _table(phase: str, whole: bool, key: Any, frontier: Any, *rest: Any) -> TableCopy:
    columns = tuple(KeyColumn(*column) for column in key)
    return TableCopy(Phase(phase), whole, columns, frontier and tuple(frontier), *rest)
