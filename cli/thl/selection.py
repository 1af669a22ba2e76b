"""Choosing transactions. Each flag narrows the choice; -first and -last then count what is left."""

import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from cli.thl.gtid_search import GtidSearch
from cli.thl.table_names import TableNames
from cli.thl.text_search import TextSearch
from replicator.rules.filters import Filter
from thl.errors import ReplicatorError
from thl.events import Change, Event, FileBlock, Rows, Statement
from thl.log import FileInfo, Log
from thl.mysql.rows import count
from thl.mysql.sql import summarize

if TYPE_CHECKING:
    from cli.thl.row_conditions import RowConditions

_MOST = 1 << 62


def _moment(text: str) -> float:
    """A date and time, in UTC unless it has an offset, or a duration back from now."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        from thl.settings import parse_duration

        try:
            if re.search("[a-z]", text, re.IGNORECASE):  # a bare number could be a year, or seconds since 1970
                return time.time() - parse_duration(text)
        except ValueError:
            pass
    raise BadParameter('write a time such as "2025-03-01 14:30:00" (UTC, unless you add +02:00), or an age such as 15m')


Low = Annotated[int | None, Option("--low", "--from", metavar="N", help="From this seqno.")]
High = Annotated[int | None, Option("--high", "--to", metavar="N", help="Up to and including this seqno.")]
Seqno = Annotated[int | None, Option("--seqno", metavar="N", help="Only this seqno.")]
Last = Annotated[int | None, Option("--last", metavar="[N]", min=0, help="The last N, or the last one.")]
Tables = Annotated[
    list[str] | None,
    Option("--table", metavar="[SCHEMA.]TABLE", help="Changes to this table; * and ? are wildcards. May be repeated."),
]


def bounds(seqno: int | None, low: int | None, high: int | None) -> tuple[int | None, int | None]:
    if seqno is not None:
        if (low, high) != (None, None):
            raise BadParameter("-seqno goes with neither -low nor -high.")
        return seqno, seqno
    if low is not None and high is not None and low > high:
        raise ReplicatorError(f"Invalid range: -low {low} is above -high {high}. Swap them.")
    return low, high


@dataclass
class Selection:
    """The flags that choose transactions, and the search for those that they choose."""

    seqno: Seqno = None
    low: Low = None
    high: High = None
    first: Annotated[int | None, Option("--first", metavar="[N]", min=0, help="The first N, or the first one.")] = None
    last: Last = None
    file: Annotated[str | None, Option("--file", metavar="NAME", help="Those in one thl.data file.")] = None
    since: Annotated[
        float | None,
        Option("--since", metavar="TIME", parser=_moment, help='Committed from "2025-03-01 14:30" UTC, or 15m ago.'),
    ] = None
    until: Annotated[
        float | None, Option("--until", metavar="TIME", parser=_moment, help="Committed before this time.")
    ] = None
    tables: Tables = None
    gtid: Annotated[str | None, Option("--gtid", metavar="GTIDS", help="Those with a GTID, or one of a set.")] = None
    ddl: Annotated[bool | None, Option("--ddl", help="DDL statements, TRUNCATE among them.")] = None
    min_rows: Annotated[
        int | None, Option("--min-rows", metavar="N", min=1, help="Those that change at least N rows.")
    ] = None
    grep: Annotated[
        str | None, Option("--grep", metavar="TEXT", help="Those with this text in a statement or a value.")
    ] = None
    where: Annotated[
        list[str] | None,
        Option("--where", metavar="COLUMN=VALUE", help="With -table: rows that had this value. May be repeated."),
    ] = None

    def __post_init__(self) -> None:
        self.low, self.high = bounds(self.seqno, self.low, self.high)
        if self.first is not None and self.last is not None:
            raise BadParameter("give -first or -last, not both.")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise ReplicatorError("Invalid range: -since is later than -until. Swap them.")
        patterns = [_pattern(name) for listed in self.tables or () for name in listed.split(",")]
        self._tables = Filter(patterns, (), fold_case=cache(lambda: self._names.source_folds_case()))
        self._conditions = list(map(_condition, self.where or ()))
        if self.where and not self.tables:
            raise BadParameter("name the table too, as in: -table shop.item -where id=7", param_hint="-where")
        if self.ddl and (self.where or self.min_rows):
            raise BadParameter("-ddl shows no rows, so it goes with neither -where nor -min-rows.")
        self._rows: RowConditions | None = None
        self._searched: Log | None = None
        self._prepared: dict[str, bool] = {}  # whether each undecided XA transaction has what is looked for
        self._gtids = None if self.gtid is None else GtidSearch(self.gtid)

    @property
    def is_range(self) -> bool:
        """Whether every seqno of `span` is chosen."""
        return (self.since, self.until, self.gtid) == (None, None, None) and not self._looks_inside

    @property
    def _looks_inside(self) -> bool:
        return bool(self.tables or self.ddl or self.min_rows or self.grep)

    @property
    def unknown_columns(self) -> list[str]:
        """Those of -where that no table has had so far."""
        return sorted(self._rows.unknown_columns) if self._rows else []

    def span(self, log: Log) -> tuple[int, int]:
        """Inclusive seqnos around what is chosen. The second is below the first if that is nothing."""
        low, high = self._stored_bounds(log)
        if self.first == 0 or self.last == 0:
            return high + 1, high
        if self.is_range:
            return max(low, high + 1 - (self.last or _MOST)), min(high, low - 1 + (self.first or _MOST))
        if self.first:
            found = deque(islice(_seqnos(self._search(log, low, high)), min(self.first, _MOST)), maxlen=1)
            return low, found[0] if found else low - 1
        return (self._start_of_last(log, low, high, min(self.last, _MOST)) if self.last else low), high

    def events(self, log: Log) -> Iterator[Event]:
        """Every fragment of each chosen transaction."""
        low, high = self.span(log)
        return log.events(low, high) if self.is_range else self._search(log, low, high)

    def among(self, log: Log, events: Iterable[Event]) -> Iterator[Event]:
        """The fragments of the transactions that have the time, the GTID and the contents."""
        self._open(log)
        chosen = False
        for event in events:
            if not event.fragno:
                chosen = self._fits(event) and (not self._looks_inside or self._has_contents(log, event))
            if chosen:
                yield event

    def narrowed(self, change: Change, seqno: int) -> Change | None:
        """What -table, -where and -ddl leave of a change in a chosen transaction."""
        if self.ddl and not (isinstance(change, Statement) and summarize(change).is_ddl):
            return None
        if not self._is_of_table(change):
            return None
        if self._rows and isinstance(change, Rows):
            return self._rows.narrowed(change, self._names.completed(change.table, seqno), seqno)
        return change

    def _open(self, log: Log) -> None:
        if self._searched is log:
            return
        self._searched, self._names = log, TableNames(log)
        self._text = TextSearch(self.grep, self._names) if self.grep else None
        if self._conditions:
            from cli.thl.row_conditions import RowConditions

            low, fold_case = self._stored_bounds(log)[0], self._names.source_folds_case()
            self._rows = RowConditions(self._conditions, log, low, fold_case=fold_case)

    def _has_contents(self, log: Log, first: Event) -> bool:
        """The commit or rollback of an XA transaction has no changes, and goes with its prepare."""
        metadata = (first if first.last_frag else log.last_fragment(first.seqno)).metadata or {}
        if metadata.get("xa") in ("commit", "rollback"):
            known = self._prepared.pop(metadata["xid"], None)
            return self._holds(_prepare_of(log, first)) if known is None else known
        found = self._holds([first] if first.last_frag else log.events(first.seqno, first.seqno))
        if "xa" in metadata:
            self._prepared[metadata["xid"]] = found
        return found

    def _holds(self, fragments: Iterable[Event]) -> bool:
        rows, has_text = 0, not self._text
        for event in fragments:
            changes = [kept for change in event.changes if (kept := self.narrowed(change, event.seqno))]
            if not changes:
                continue
            if self.min_rows:
                rows += sum(count(change) for change in changes if isinstance(change, Rows))
            has_text = has_text or bool(self._text and self._text.is_in(event, changes))
            if has_text and rows >= (self.min_rows or 0):
                return True
        return False

    def _is_of_table(self, change: Change) -> bool:
        if not self.tables:
            return True
        if isinstance(change, Rows):
            return self._tables.wants(change.table.schema, change.table.name)
        if isinstance(change, FileBlock):
            return False
        summary = summarize(change)
        if summary.kind == "DATABASE":
            return summary.verb == "DROP" and any(self._tables.wants_schema(name.schema) for name in summary.objects)
        return any(self._tables.wants(*name) for name in summary.objects)

    def _fits(self, event: Event) -> bool:
        return (
            (self.since is None or event.time >= self.since)
            and (self.until is None or event.time < self.until)
            and (self._gtids is None or event.gtid in self._gtids)
        )

    def _stored_bounds(self, log: Log) -> tuple[int, int]:
        lowest, highest = log.span()
        place = "The log"
        if self.file is not None:
            name = Path(self.file).name
            if not (file := next((file for file in log.files() if file.name == name), None)):
                raise ReplicatorError(f"There is no file {name} in {log.directory}. `thl index` lists them.")
            lowest, highest, place = file.first_seqno, file.last_seqno, name
        low = lowest if self.low is None else self.low
        high = highest if self.high is None else min(self.high, highest)
        if (self.low, self.high) != (None, None) and not lowest <= low <= high:
            holds = f"holds {lowest} to {highest}" if lowest <= highest else "is empty"
            absent = self.high if self.low is None else self.low
            raise ReplicatorError(f"Unable to find sequence number: {absent}. {place} {holds}.")
        return low, high

    def _search(self, log: Log, low: int, high: int) -> Iterator[Event]:
        for file in log.files():
            yield from self._search_file(log, file, low, high)

    def _search_file(self, log: Log, file: FileInfo, low: int, high: int) -> Iterator[Event]:
        low, high = max(low, file.first_seqno), min(high, file.last_seqno)
        if low <= high and not self._too_old(log, file) and (not self._gtids or self._gtids.may_be(log, low, high)):
            yield from self.among(log, log.events(low, high))

    def _too_old(self, log: Log, file: FileInfo) -> bool:
        """Whether the file ended before -since, by our clock and by the source's: a session can set its own time."""
        if self.since is None or not file.mtime < self.since <= time.time():
            return False
        return log.last_fragment(file.last_seqno).time < self.since

    def _start_of_last(self, log: Log, low: int, high: int, wanted: int) -> int:
        start = high + 1
        for file in reversed(log.files()):
            if found := deque(_seqnos(self._search_file(log, file, low, high)), maxlen=wanted):
                start, wanted = found[0], wanted - len(found)
            if not wanted:
                break
        return start


def _pattern(text: str) -> str:
    name = text.strip().replace("`", "")
    if not all(name.split(".", 1)):
        raise BadParameter("write TABLE, SCHEMA.TABLE or 'SCHEMA.*'.", param_hint="-table")
    return name if "." in name else f"*.{name}"


def _prepare_of(log: Log, decision: Event) -> Iterable[Event]:
    """The fragments of the XA transaction that it decides, if the log still has them."""
    with log.cursor(decision.seqno) as cursor:
        seqnos = {each.xid: each.seqno for each in cursor.position.prepared}
    seqno = seqnos.get((decision.metadata or {})["xid"], -1)
    return log.events(seqno, seqno) if seqno >= log.span()[0] else ()


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    column = column.strip().strip("`")
    if not (column and equals) or column.endswith(("<", ">", "!")):
        raise BadParameter("write COLUMN=VALUE, such as id=7.", param_hint="-where")
    return column, value.strip()


def _seqnos(events: Iterable[Event]) -> Iterator[int]:
    return (event.seqno for event in events if not event.fragno)
