"""A comparison from end to end.

The first round adds up every table, and keeps no DDL waiting on more than one. A table that seems to differ may only
have met DDL, so nothing is reported until a second round has looked at it with its definition pinned on both sides.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Final, TypeAlias

import pymysql
from pymysql.constants import ER

from appliers.mysql.catalogue import TargetTable, describe
from appliers.mysql.checkpoint import state_schema
from appliers.mysql.server import Connection, query
from replicator.comparison import definitions
from replicator.comparison.meeting import Meeting
from replicator.comparison.rows import RowDifference, Scanner
from replicator.comparison.shape import Shape
from replicator.comparison.side import Side
from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.extractor.source import Source
from replicator.filters import Filter
from replicator.snapshot.inventory import Listed
from thl.errors import ReplicatorError, RetryableError
from thl.sql import Name

_MET_DDL: Final = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR, ER.BAD_FIELD_ERROR, ER.TABLE_DEF_CHANGED)
_ATTEMPTS: Final = 5
_Readers: TypeAlias = "list[Connection | None]"


@dataclass
class Suspect:
    """A table that may differ. Its `rows` must be read before the next is asked for."""

    name: Name
    definition: list[str]  # how it differs
    shape: Shape | None = None  # None if its rows cannot be compared
    rows: Iterator[RowDifference] = field(default_factory=lambda: iter(()))
    create: bytes = b""  # the source's definition, if the target has no such table
    has_triggers: bool = False  # on the target


class Check:
    """`tell` hears what it is waiting for, and `reading` each table's name with its place and the count."""

    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        source: Source,
        sides: tuple[Side, Side],
        tables: Sequence[str],
        rows_per_s: int | None,
        tell: Callable[[str], None],
        reading: Callable[[Name, int, int], None],
    ) -> None:
        self.tables = self.rows = 0  # that were compared
        self.seqno = -1  # at which
        self._ours, self._theirs = sides
        self._meeting = Meeting(config, target, source, sides, tell)
        self._filters = Filter(target.do, target.ignore), Filter(tables, [state_schema(config.service)])
        self._patterns, self._rows_per_s, self._reading = tables, rows_per_s, reading

    def suspects(self) -> Generator[Suspect, None, None]:
        schemas = self._ours.schemas()
        listed = {name for side in (self._ours, self._theirs) for name in side.tables() if name.schema in schemas}
        names = sorted(name for name in listed if all(each.wants(*name) for each in self._filters))
        for pattern in self._patterns or ["*"]:
            wanted = Filter([pattern], [])
            if not any(wanted.wants(*name) for name in names):
                raise ReplicatorError(f"No replicated table matches {pattern}. See the target's `do` and `ignore`.")
        self.tables = len(names)
        unsure = [name for name, readers in self._round(names, pin=False) if not self._adds_up(name, readers)]
        for name, readers in self._round(unsure, pin=True) if unsure else ():
            yield self._examine(name, readers)

    def _round(self, names: list[Name], *, pin: bool) -> Iterator[tuple[Name, _Readers]]:
        """Each table with the connection that sees it on each side, or None where there is no such table."""
        meeting = self._meeting
        for attempts_left in reversed(range(_ATTEMPTS)):
            with ExitStack() as stack:
                ours = self._ours.tables()
                self._rowless = {name for name, listed in ours.items() if not _has_rows(listed)}
                present = [name for name in names if name in ours]
                locked = [name for name in present if ours[name].needs_lock and name not in self._rowless]
                try:
                    moment = meeting.freeze_source(stack, locked, present if pin else ())
                    if pin and self._ours.tables().keys() & names != set(present):
                        raise RetryableError("Tables keep being created and dropped on the source. Try again later.")
                    reader = meeting.freeze_target(stack, moment.position, names if pin else ())
                    theirs = self._theirs.tables()
                    self.seqno = meeting.confirm(moment.position)
                except (pymysql.Error, RetryableError) as error:
                    if attempts_left and (isinstance(error, RetryableError) or error.args[0] in _MET_DDL):
                        continue
                    raise
                # No transaction can see these as they were, so both servers stand still until they are read.
                first = {*locked, *(name for name in names if name in theirs and theirs[name].needs_lock)}
                for place, name in enumerate(sorted(names, key=lambda name: name not in first)):
                    if place == len(first):
                        query(moment.holder, "UNLOCK TABLES")
                        meeting.release()
                    self._reading(name, place, len(names))
                    on_source = moment.holder if name in locked else moment.reader
                    yield name, [on_source if name in ours else None, reader if name in theirs else None]
                    if name in first:
                        meeting.confirm(moment.position)
                    for connection in () if pin else (moment.reader, reader):
                        query(connection, "ROLLBACK TO unlocked")
                return

    def _adds_up(self, name: Name, readers: _Readers) -> bool:
        try:
            ours, theirs = self._described(name, readers)
            if not (ours and theirs) or definitions.differences(self._ours, self._theirs, ours, theirs):
                return False
            if name in self._rowless:
                return True
            count, same = Scanner(Shape(ours), [each for each in readers if each], self._rows_per_s).totals()
        except pymysql.Error as error:
            if error.args[0] not in _MET_DDL:
                raise
            return False
        self.rows += count
        return same

    def _examine(self, name: Name, readers: _Readers) -> Suspect:
        ours, theirs = self._described(name, readers)
        if not ours:
            return Suspect(name, ["the table is only on the target"] if theirs else [])
        if theirs:
            suspect = Suspect(name, definitions.differences(self._ours, self._theirs, ours, theirs))
            suspect.has_triggers = theirs.has_triggers
            kinds = {column.name: column.data_type for column in theirs.columns}
            if any(column.name not in kinds for column in ours.columns):
                return suspect
            loose = [c.name for c in ours.columns if {c.data_type, kinds[c.name]} == {"json", "longtext"}]
        else:
            suspect, loose = Suspect(name, ["the table is missing on the target"]), []
            suspect.create = definitions.create_statement(self._ours, name)
        if name not in self._rowless:
            suspect.shape = Shape(ours, loose)
            suspect.rows = Scanner(suspect.shape, [each for each in readers if each], self._rows_per_s).differences()
        return suspect

    def _described(self, name: Name, readers: _Readers) -> list[TargetTable | None]:
        sides = zip((self._ours, self._theirs), readers, strict=True)
        return [describe(side.catalogue, *name) if reader else None for side, reader in sides]


def _has_rows(listed: Listed) -> bool:
    """A sequence's row is only a bound, which each server moves as it pleases."""
    return listed.has_rows and listed.kind != "SEQUENCE"
