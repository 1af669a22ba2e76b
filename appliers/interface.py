"""What a target type implements. Built-in appliers and plug-ins use the same interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic import TypeAdapter

from appliers.settings import Settings
from thl.errors import ReplicatorError
from thl.events import Event
from thl.gtid import GtidSet
from thl.position import Position, Prepared
from thl.tables import Family

if TYPE_CHECKING:  # a stream's process needs no MySQL client
    from thl.mysql.client.login import Login
    from thl.mysql.client.server import Connection, Server


class Checkpoint(NamedTuple):
    """The last transaction that a target has, and enough to rebuild a lost log from there."""

    seqno: int  # one less than the log's first seqno until something is applied
    epoch: int
    log_id: str  # the same on every hop and on a standby
    copy_id: str  # of one THL directory; epochs are comparable within it
    source_id: str
    event_id: str
    time: float
    position: Position
    copies: str = ""  # how far the target's copies have got. An applier only stores it

    def as_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return {"version": 1, **{key: value for key, value in self._asdict().items() if key != "copies" or value}}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Checkpoint":
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        if int(stored["version"]) != 1:
            raise ReplicatorError(f"The checkpoint has format version {stored['version']}. Upgrade the replicator.")
        stored = {"copies": "", **stored}
        fields = tuple(Position.load(stored[key]) if key == "position" else stored[key] for key in cls._fields)
        checkpoint = TypeAdapter(cls).validate_python(fields)
        if not checkpoint._is_possible():
            raise ValueError("The checkpoint holds an impossible value.")
        return checkpoint

    def _is_possible(self) -> bool:
        places: list[Position | Prepared] = [self.position, *self.position.prepared]
        for place in places:
            try:
                GtidSet(place.gtids)
            except ReplicatorError:
                return False
            if min(Position(place.file, place.offset).order) < 0:
                return False
        return -1 <= self.seqno < 2**63 and 0 <= self.time < 2**35

    def after(self, events: Sequence[Event]) -> "Checkpoint":
        """This checkpoint, moved past the whole transactions among `events`."""
        last = next((event for event in reversed(events) if event.last_frag), None)
        return self.at(last, self.position.after(events)) if last else self

    def at(self, last: Event, position: Position) -> "Checkpoint":
        """This checkpoint, moved to the transaction that ends with `last`, and to the position after it."""
        ids = self.log_id, self.copy_id, last.source_id, last.event_id
        return Checkpoint(last.seqno, last.epoch, *ids, last.time, position, self.copies)


class Batch(NamedTuple):
    """Whole transactions in order, or one fragment of a large one. With no events, it only moves the checkpoint."""

    before: Checkpoint
    events: Sequence[Event]
    after: Checkpoint  # store this with the events; it equals `before` until a transaction's last fragment

    def split(self, count: int) -> tuple["Batch", "Batch"]:
        middle = self.before.after(self.events[:count])
        return Batch(self.before, self.events[:count], middle), Batch(middle, self.events[count:], self.after)


class SourceFacts(NamedTuple):
    """What extraction has learned of the source, for a target that may lead back to it."""

    names: Mapping[str, str] = {}  # by `Position.server`, where that alone may also be another server's
    fed_by: tuple[tuple[str, ...], ...] = ()  # the origins of the last write of each service that writes to it


@dataclass
class PrefetchCounts:
    """What reading ahead has done for one target, for `trepctl perf` and the metrics."""

    cold: bool = False  # at the last measurement, it read pages from its disk for the rows that it wrote
    connections: int = 0  # that are open for it now
    lookups: int = 0
    errors: int = 0
    pages_read: int = 0  # by the whole server, while batches were applied


@dataclass(frozen=True)
class Target:
    """Which target of which service an applier works for."""

    service: str
    name: str
    state_dir: Path  # for local state; may not exist yet
    leads: Callable[[], bool] = lambda: False  # this process is sure that it leads, so it may evict another applier
    source: Callable[[], SourceFacts] = SourceFacts
    skips: Callable[[], Container[int]] = tuple  # the seqnos that an operator has told it to skip; false if none
    replicates: Callable[[str, str], bool] = lambda schema, table: True  # by its filters
    reshapes: bool = False  # it has rules by which its tables differ from the source's
    prefetch: PrefetchCounts = field(default_factory=PrefetchCounts)  # for an applier that reads ahead to keep
    await_synced: Callable[[], None] = lambda: None  # returns once the THL has all that it was sent, or raises


CauseKind = Literal["lock", "ddl", "large", "scan", "reader", "delay", "check", "target"]


class Cause(NamedTuple):
    """What a target is waiting for."""

    kind: CauseKind  # a label in the metrics; "target" is for anything else
    text: str  # follows "has waited 5 s for". It is logged, so it holds no row values or SQL.


class OrderStore(ABC):
    """A place on a target for one short text: its operators' orders, which a standby reads when it takes over.

    It is used from other threads than the applier's, open or not, so each call makes a connection of its own.
    """

    place: str  # names it at the start of a sentence

    @abstractmethod
    def read(self) -> str | bytes | None:
        """The last text that was written, if any."""

    @abstractmethod
    def write(self, text: str) -> None:
        """Replace it, durably."""


@dataclass(frozen=True)
class Replica(ABC):
    """A target that is a MySQL server with the source's tables.

    It can be compared with the source, checked before a start, and hold the leader's lock. No method changes its data.
    """

    login: "Login"
    mode: str  # as configured: "auto", "binlog" or "sql"
    guarded_triggers: bool  # the operator's word that even its unguarded triggers may fire for our rows
    collations: Mapping[str, str]  # the stand-in for each collation of the source that it lacks
    definer: tuple[str, str] | None = None  # the user and host that its stored code gets, in place of the source's
    on_conflict: str | None = None  # as configured

    @abstractmethod
    def read_checkpoint(self, connection: "Connection", service: str) -> Checkpoint | None:
        """The stored checkpoint, as that connection sees it. An applier may be running."""

    @abstractmethod
    def choose_mode(self, connection: "Connection", server: "Server", source: Family, service: str) -> tuple[str, str]:
        """The mode in which rows would be applied, "binlog" or "sql", and the reason for it."""


class Topic(NamedTuple):
    """The one Kafka topic that holds all of a target's changes."""

    brokers: str
    name: str
    client: Mapping[str, str]  # librdkafka's properties, with the password


class Applier(ABC):
    """Delivers the log to one target. One thread calls open, apply and flush, then close.

    After any error the applier is closed. Raise RetryableError to have a new one opened, and ReplicatorError to
    stop the target.
    """

    settings_type: ClassVar[type[Settings]] = Settings  # the keys of its [targets.NAME] table
    replays_rollbacks: ClassVar[bool] = False  # True to be sent savepoints, and the changes that they undid
    # A class that sets `replays_rollbacks` is taken for a database: these three then default to the opposite value.
    needs_column_names: ClassVar[bool] = True  # to be sent only tables whose columns have names
    may_join_mid_log: ClassVar[bool] = True  # without a checkpoint, it may start from a log that lacks earlier data
    takes_passwords: ClassVar[bool] = False  # to be sent passwords and their hashes, even if `do` does not name `mysql`
    gains_from_large_batches: ClassVar[bool] = False  # to be sent batches that grow with the backlog
    commits_exactly: ClassVar[bool] = False  # after a crash it has nothing past its checkpoint, so a copy can go on
    awaits_sync: ClassVar[bool] = False  # to be sent events during the THL's fsync. See `Target.await_synced`
    prints_changes: ClassVar[bool] = False  # to standard output, where no progress bar may be drawn over them

    checkpoint: Checkpoint | None = None  # the last that is durable; the applier keeps it current
    conflicts = 0  # that it has decided on the target so far, for status and the metrics
    # A MySQL applier calls it with the tables of some rows locked, before it writes them. It may raise.
    when_locked: "Callable[[Connection], None] | None" = None

    def __init__(self, settings: Any, target: Target) -> None:
        self.settings = settings
        self.target = target

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if (replays := vars(cls).get("replays_rollbacks")) is not None:
            implied = {"needs_column_names": not replays, "may_join_mid_log": not replays, "takes_passwords": replays}
            for name in implied.keys() - vars(cls).keys():
                setattr(cls, name, implied[name])

    @classmethod
    def replica(cls, settings: Any) -> Replica | None:
        """The MySQL server that a target with these settings is, if it is one. Makes no connection."""
        return None

    def preflight(self) -> Iterator[str]:
        """For `replicator check`, without `open`: yield a sentence for each thing that is in order, or raise."""
        yield "Its keys are valid. Nothing else about it is checked."

    def topic(self) -> Topic | None:
        """Called without `open`. Where `replicator consume` can read its changes, if anywhere."""
        return None

    def takes_queries(self) -> bool:
        """Whether to be sent `Event.queries`: for each row event the SQL behind it, where that hides nothing."""
        return False

    def needs_declarations(self) -> bool:
        """Whether to be sent all of `Table.declared`, and with DDL the tables that it defines. Else only cascades."""
        return False

    def standby_obstacle(self) -> str | None:
        """Called without `open`. Why a process on this host could not take the target over, after "Target NAME"."""
        return None

    @abstractmethod
    def open(self) -> None:
        """Connect, shut out any other applier of this target, and load `checkpoint`."""

    @abstractmethod
    def apply(self, batch: Batch) -> None:
        """Deliver the events and `batch.after`. They may still be on their way when this returns."""

    def without_echoes(self, batch: Batch, last_fragment: Callable[[int], Event]) -> Batch:
        """The batch without changes that came from this very target. It sees each batch before skips and filters."""
        return batch

    def flush(self) -> None:  # noqa: B027
        """Make every whole transaction so far durable. Also called now and then while the log is idle."""

    def close(self) -> None:  # noqa: B027
        """Let go of the target, dropping what was not flushed."""

    def interrupt(self) -> None:  # noqa: B027
        """Called from another thread: make a call that waits for the target fail soon."""

    def cause_of_wait(self) -> Cause | None:
        """Called from another thread while `apply` or `flush` takes seconds."""
        return None

    def order_store(self) -> OrderStore | None:
        """Called without `open`. With None, orders are kept only in the THL directory, which a standby lacks."""
        return None

    def move(self, checkpoint: Checkpoint) -> None:
        """Store a checkpoint that an operator chose, ahead of the present one or behind it."""
        self.apply(Batch(checkpoint, [], checkpoint))
        self.flush()

    def rewind_obstacle(self) -> str | None:
        """Why `trepctl rewind` cannot send it the opposites of what it was sent, after "Target NAME"."""
        return "is no MySQL server, and cannot take changes back. To deliver them again, use `trepctl position -set`"

    def reset(self) -> None:
        """Forget the stored checkpoint."""
        raise ReplicatorError(f"Target {self.target.name} cannot be reset. Remove its checkpoint by hand.")
