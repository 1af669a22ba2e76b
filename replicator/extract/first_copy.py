"""`start = "snapshot"`: the source's existing data, as the first seqnos of the log.

The log itself is the copy's destination. It gets definitions, pieces, and between them the source's transactions less
the rows beyond each frontier. So every target, every downstream and every later replay gets the copy by reading the
log, and needs no frontier of its own.

Until the copy is whole, each event ends at offset 0: no binlog could make the same seqnos again. Its metadata has the
true offset, and the seqno that holds the copy's state.
"""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Final, NamedTuple

from replicator.config import Config
from replicator.copy.copier import Copier
from replicator.copy.loader import Destination
from replicator.copy.pieces import Piece
from replicator.copy.reader import Reading
from replicator.copy.scope import Scope
from replicator.copy.state import NOTHING, CopyState, Patterns, as_patterns
from replicator.progress import Progress
from replicator.rules.filters import Filter
from replicator.rules.foreign_keys import ForeignKey, read_foreign_keys, refuse_cascades
from replicator.schema import SchemaHistory
from replicator.source.server import Source, refuse_unfinished_snapshot
from thl.errors import ReplicatorError
from thl.events import Change, Event, Metadata
from thl.log import Log, LogWriter
from thl.mysql.binlog import codes
from thl.mysql.binlog.offsets import widen
from thl.mysql.binlog.transactions import Assembler
from thl.mysql.bookkeeping import is_bookkeeping
from thl.position import Position

log = logging.getLogger(__name__)

_WAIT_S: Final = 0.1
_SHOW_EVERY_S: Final = 0.2
_STATEMENTS_AT_ONCE: Final = 500


class Extraction(NamedTuple):
    """What the first copy asks of the stage that writes the log."""

    pulse: Callable[[], None]
    store: Callable[[list[Event]], None]
    show: Callable[[Progress], None]


def wanted_by(config: Config) -> list[Patterns]:
    """A table is copied if it passes any. What a downstream will want is not known."""
    if _serves_others(config):
        return [((), ())]
    return list(dict.fromkeys(as_patterns(each.do, each.ignore) for each in config.targets.values()))


def copies_accounts(config: Config) -> bool:
    """Only for a database that replicates them. A stream has no use for them, and they hold password hashes."""
    databases = [Filter(each.do, each.ignore) for each in config.targets.values() if each.replica]
    return _serves_others(config) or any(each.wants("mysql", "user") for each in databases)


def _serves_others(config: Config) -> bool:
    return not config.targets or bool(config.api and config.api.token_file)


def resume_position(writer: LogWriter) -> Position:
    """Where in the binlog a log that ends in an unfinished copy goes on."""
    position, last = writer.position, writer.last
    if not (last and (copying := (last.metadata or {}).get("copying"))):
        refuse_unfinished_snapshot(position)
    assert last and copying
    return position._replace(offset=copying[0] if position.file == last.file else codes.FIRST_OFFSET)


class FirstCopy(Destination):
    """One connection's share of the first copy. `source` is the server that extraction reads."""

    def __init__(
        self, config: Config, thl: Log, writer: LogWriter, history: SchemaHistory, source: Source, stage: Extraction
    ) -> None:
        self._writer, self._stage, self._login = writer, stage, source.login
        self._server, self._host = source.server, source.login.resolved().host
        self.state_seqno, self._stored = -1, ""
        state, wanted = CopyState(covered=[NOTHING]), wanted_by(config)
        if writer.last and (copying := (writer.last.metadata or {}).get("copying")):
            self.state_seqno = copying[1]
            self._stored, patterns = (thl.last_fragment(self.state_seqno).metadata or {})["copy_state"]
            state, wanted = CopyState.loads(self._stored), [as_patterns(*each) for each in patterns]
            if state.rows:
                log.info("The copy goes on after %s rows", f"{state.rows:,}")
        else:
            _refuse_cascades(config, source)
        reading = Reading(
            lambda pulse: Source(self._login, pulse=pulse),
            *(config.thl.dir, thl.keys, config.copy),
            with_accounts=copies_accounts(config),
            takes=lambda name: not is_bookkeeping(*name),
        )
        scope = Scope(state, wanted, lambda: self._server.folds_case)
        self._copier = Copier(scope, self, reading, history.stored_code_at, self._pulse, adopts=True)
        self.epoch = 0
        self.awaits_binlog = False  # the next piece lies beyond what has been fed
        self._at = Position("", 0, server=self._server.identity)  # of the last change or piece
        self._piece: Piece | None = None
        self._ready: list[Event] = []
        self._fragno, self._total, self._shown_at = 0, 0, 0.0
        self._counts: list[int] = []  # how many changes each of the transaction in hand has become

    def close(self) -> None:
        self._copier.close()

    def begin(self, begin_log: Callable[[Position], None]) -> None:
        """Writes the definitions, once `begin_log` has begun the log at their position."""
        self._begin_log = begin_log
        while not self._writer.started:
            self._pulse()
            if piece := self._copier.next_piece(self._at, _WAIT_S):
                self._load(piece)

    # The source's transactions

    def feed(self, assembler: Assembler, events: list[bytes]) -> None:
        """Feeds the assembler, and loads each piece as the binlog reaches its position, until the copy is whole."""
        while self._writer.position.in_snapshot:
            self._show()
            at = Position(assembler.file, assembler.offset, server=self._server.identity)
            piece = self._copier.next_piece(at, 0 if events else _WAIT_S)
            count, is_due = _count_through(at, events, piece.position) if piece else (len(events), False)
            assembler.feed(events[:count])
            events = events[count:]
            self.awaits_binlog = bool(piece) and not is_due
            if is_due or not self._copier.scope.is_busy:
                assembler.flush()
            if piece and is_due and self._writer.position.in_snapshot:
                self._load(piece)
                assembler.seqno = self._writer.next_seqno
            if not events:
                return

    def rewritten(self, events: list[Event]) -> list[Event]:
        """The source's transactions, as the log is to hold them."""
        kept = []
        for event in events:
            if not event.fragno:
                self._counts = []
            changes: list[Change] = []
            for change in event.changes:
                changes += (some := self._copier.changes(change, event.seqno))
                self._counts.append(len(some))
                self._copier.settle()
            metadata = Metadata(**(event.metadata or {}))
            if undone := metadata.get("undone"):
                places = list(accumulate(self._counts, initial=0))
                metadata["undone"] = [(places[start], places[end]) for start, end in undone]
            kept.append(self._marked(event._replace(changes=tuple(changes)), metadata))
        return kept

    def _marked(self, event: Event, metadata: Metadata) -> Event:
        scope = self._copier.scope
        if event.last_frag and not scope.is_busy:
            return event._replace(metadata=metadata or None)
        if event.last_frag and (text := scope.state.dumps()) != self._stored:
            metadata["copy_state"] = text, scope.patterns
            self._stored, self.state_seqno = text, event.seqno
        metadata["copying"] = event.end, self.state_seqno, scope.state.rows, self._total
        return event._replace(end=0, metadata=metadata)

    # Pieces

    def _load(self, piece: Piece) -> None:
        self._piece, self._at = piece, piece.position
        self._copier.load(piece)
        self._flush()
        if self._writer.started and not self._writer.position.in_snapshot:
            log.info("The snapshot is whole: %s rows", f"{self._copier.state.rows:,}")

    def write(self, changes: Sequence[Change], *, last: bool = True, whole_table: bool = False) -> None:
        metadata = Metadata(snapshot=self._copier.state.rows)
        if whole_table:
            metadata["whole_table"] = True
        if not self._writer.started:
            self._begin_log(self._at)
        seqno = self._writer.next_seqno + len(self._ready)
        if not seqno:
            contents = self._piece.contents if self._piece else None
            assert contents
            left_out = [name for name in contents.left_out if not is_bookkeeping(*name)]
            tables = [name for kind, name in contents.objects() if kind in ("TABLE", "VIEW")]
            metadata |= Metadata(left_out=left_out, fold_case=self._server.folds_case, tables=tables)
        file, offset, *_ = self._at
        place = (seqno, self._fragno, last, self.epoch, time.time(), self._host, self._server.server_id)
        event = self._marked(Event(*place, file, offset, offset, 0, -1, "", tuple(changes), None), metadata)
        is_definition = last and not self._fragno and bool(self._piece and self._piece.contents)
        self._fragno = 0 if last else self._fragno + 1
        self._ready.append(event)
        if not is_definition or len(self._ready) >= _STATEMENTS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        self._stage.pulse()
        ready, self._ready = self._ready, []
        if ready:
            self._stage.store(ready)

    def foreign_keys(self) -> list[ForeignKey]:
        with Source(self._login) as source:
            return read_foreign_keys(source.connection)

    def _pulse(self) -> None:
        self._stage.pulse()
        self._show()

    def _show(self) -> None:
        if time.monotonic() - self._shown_at > _SHOW_EVERY_S and (progress := self._copier.progress()):
            self._shown_at, self._total = time.monotonic(), progress.total
            self._stage.show(progress)


def _count_through(at: Position, events: list[bytes], position: Position) -> tuple[int, bool]:
    """How many of the binlog's next events to feed before the position, and whether they reach it."""
    if at.file != position.file:
        return next((count for count, raw in enumerate(events, 1) if raw[4] == codes.ROTATE), len(events)), False
    offset = at.offset
    for count, raw in enumerate(events):
        end = codes.HEADER.unpack_from(raw)[4]  # 0 in an event that is in no file, and inside MariaDB's transactions
        if offset >= position.offset or (end and widen(end, offset) > position.offset):
            return count, True
        offset = max(offset, widen(end, offset)) if end else offset
    return len(events), offset >= position.offset


def _refuse_cascades(config: Config, source: Source) -> None:
    """Now, since the cure may be to copy a table that the snapshot would have left out."""
    filtered = [each for each in config.targets.values() if each.replica and (each.do or each.ignore)]
    keys = read_foreign_keys(source.connection) if filtered else []
    for target in filtered:
        try:
            refuse_cascades(keys, target.plans(source.server.folds_case).wanted)
        except ReplicatorError as error:
            raise ReplicatorError(f"Target {target.name}: {error}") from None
