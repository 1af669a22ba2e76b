"""What an analysis finds, and how changes are credited to tables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from replicator.analysis.statements import writes
from replicator.analysis.timeline import Timeline
from thl.errors import ReplicatorError
from thl.events import PARTIAL_UPDATE, UPDATE, Rows, Statement
from thl.rows import count
from thl.rows.types import OLD_TEMPORALS
from thl.tables import Family

_MAX_NOTES: Final = 100


class Limits(NamedTuple):
    pieces: int
    big_bytes: int
    long_s: int


@dataclass(slots=True)
class Usage:
    bytes: int = 0
    events: int = 0
    rows: int = 0


@dataclass(slots=True, eq=False)
class TableUsage:
    schema: str
    table: str
    actions: tuple[Usage, Usage, Usage] = field(default_factory=lambda: (Usage(), Usage(), Usage()))  # by Rows.action
    statements: int = 0  # events in statement format, which does not log how many rows changed

    @property
    def bytes(self) -> int:
        return sum(usage.bytes for usage in self.actions)

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"


class Transaction(NamedTuple):
    file: str
    start: int
    end: int
    bytes: int
    seconds: int
    start_time: int
    end_time: int
    gtid: str
    seqno: int | None
    rows: int
    tables: list[str]
    sql: str  # the start of its first statement, if the log has it


class ListedEvent(NamedTuple):
    """An event inside a compressed transaction, or in a THL, has the offsets of its transaction."""

    file: str
    start: int
    end: int
    bytes: int
    time: int
    type: str
    seqno: int | None = None
    info: str = ""


class Watcher(NamedTuple):
    progress: Callable[[float], None] = lambda share: None
    event: Callable[[ListedEvent], None] | None = None


class Report:
    def __init__(self, sources: list[str], expected_bytes: int, limits: Limits) -> None:
        self.sources, self.limits = sources, limits
        self.timeline = Timeline(expected_bytes, limits.pieces)
        self.transactions = 0
        self.largest_event: ListedEvent | None = None
        self.large: list[Transaction] = []
        self.long: list[Transaction] = []
        self.event_types: dict[str, Usage] = {}
        self.notes: list[str] = []
        self._tables: dict[tuple[str, str], TableUsage] = {}
        self.touched: dict[TableUsage, int] = {}  # rows of the open transaction; its reader clears this

    @property
    def events(self) -> int:
        return sum(usage.events for usage in self.event_types.values())

    @property
    def tables(self) -> list[TableUsage]:
        """The one that wrote the most comes first."""
        return sorted(self._tables.values(), key=lambda table: -table.bytes)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def add_rows(self, rows: Rows) -> int:
        """Returns how many there are."""
        table, action, _, _, _, size = rows
        try:
            changed = count(rows)
        except ReplicatorError:
            if table.family is Family.MYSQL or not any(column.type in OLD_TEMPORALS for column in table.columns):
                raise
            self.note(f"Rows of {table} are not counted: MariaDB does not log the length of its old temporal types.")
            changed = 0
        credited = self._tables.get((table.schema, table.name)) or self._table(table.schema, table.name)
        usage = credited.actions[UPDATE if action == PARTIAL_UPDATE else action]
        usage.bytes += size
        usage.events += 1
        usage.rows += changed
        self.touched[credited] = self.touched.get(credited, 0) + changed
        return changed

    def add_statement(self, statement: Statement, file_bytes: int) -> None:
        """Its bytes, and those of the file that it loads, are shared among the tables that it names as written."""
        action, names = writes(statement)
        for index, name in enumerate(names):
            credited = self._table(*name)
            credited.statements += 1
            credited.actions[action].events += 1
            credited.actions[action].bytes += (statement.size + file_bytes + index) // len(names)
            self.touched.setdefault(credited, 0)

    def keep(self, transaction: Transaction) -> None:
        if transaction.bytes > self.limits.big_bytes:
            self.large.append(transaction)
        if transaction.seconds > self.limits.long_s:
            self.long.append(transaction)

    def _table(self, schema: str, name: str) -> TableUsage:
        if (schema, name) not in self._tables:
            self._tables[schema, name] = TableUsage(schema, name)
        return self._tables[schema, name]
