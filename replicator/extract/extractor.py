"""The stage that turns a server's binlog into the log."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import pymysql

from replicator import schema
from replicator.config.model import MySQLSource
from replicator.copy.staging import adopt_staged
from replicator.extract.baseline import read_baseline, save_baseline
from replicator.extract.failover import Sources, require_source_of
from replicator.extract.first_copy import Extraction, FirstCopy, resume_position
from replicator.extract.source_facts import read_facts
from replicator.extract.stage import ExtractionStage, Reconnect
from replicator.extract.startup import LogStart
from replicator.progress import Progress
from replicator.source.look_ahead import statements_between
from replicator.source.server import Source, refuse_unfinished_snapshot, require_created
from replicator.stage import State
from thl.errors import ReplicatorError
from thl.events import FRAGMENT_BYTES, Event, Statement
from thl.log import Log, as_stored
from thl.mysql.binlog import codes
from thl.mysql.binlog.commit_time import CommitClock
from thl.mysql.binlog.fastest import IS_COMPILED
from thl.mysql.binlog.format import Format
from thl.mysql.binlog.query import SourceTraits
from thl.mysql.binlog.transactions import Assembler
from thl.mysql.client.errors import explain
from thl.mysql.client.zones import describe_zone
from thl.position import Position
from thl.tables import Table

log = logging.getLogger(__name__)


class Extractor(ExtractionStage):
    """Extraction from a server's binlog. A new epoch begins each time it goes online, and at each failover."""

    from_event: tuple[str, int] | None = None  # an operator's order to go on from this file and offset

    _copy: FirstCopy | None = None  # while the log ends in an unfinished one

    def start(self) -> None:
        if not self.running:
            assert isinstance(self._config.source, MySQLSource)
            self._settings = self._config.source
            self._sources = Sources(self._settings, self._pulse)
            self._epoch: int | None = None
        super().start()

    def extract(self, start: LogStart | None) -> None:
        try:
            adopt_staged(self._writer)
            if self._writer.started and self._writer.position.in_snapshot and self._writer.next_seqno == 0:
                self._writer.set_aside()
            if not self._writer.started and not start and self._settings.start == "snapshot":
                self._take_snapshot()
            elif not self._writer.started:
                if start:
                    refuse_unfinished_snapshot(start.position)
                if start and not self.from_event:
                    require_source_of(start.position, self._settings, self._pulse)
                self._begin(start or self._first_start())
            self._announce()
            if self.from_event:
                self._jump(*self.from_event)
            copying = self._writer.position.in_snapshot
            position = resume_position(self._writer) if copying else self._writer.position
            source, position = self._sources.continuing(position)
            with source, self._copying(source) if copying else nullcontext():
                self._read_binlog(source, position)
        except (pymysql.Error, OSError) as error:
            raise explain(error, f"reading the binlog of {self.address or self._settings.address}") from error

    def _first_start(self) -> LogStart:
        """A refusal leaves no log, so that another `start` still has its effect."""
        log_id, setting = os.urandom(16).hex(), self._settings.start
        with self._sources.first() as source:
            self._note_source(read_facts(source, self._log_end.source))
            # Before the position is taken: what is written in between must not be asked of a target.
            baseline = read_baseline(source.connection, self._pulse) if setting == "current" else None
            start = LogStart(log_id, 0, source.starting_position(setting))
        if baseline is not None:
            self._targets.admit_first_run(baseline)
            save_baseline(self._config.thl.dir, self._keys, log_id, baseline)
        return start

    def _take_snapshot(self) -> None:
        with self._sources.first() as source, self._copying(source) as copy:
            self.address = source.login.address
            log_id = os.urandom(16).hex()

            def begin(at: Position) -> None:
                position = source.position_at(at.file, at.offset)
                self._history.resume(0, log_id, position, _catalogue(source))
                self._writer.begin(log_id, 0, position._replace(offset=0))
                self._note_source(read_facts(source, self._log_end.source))

            copy.begin(begin)

    @contextmanager
    def _copying(self, source: Source) -> Iterator[FirstCopy]:
        thl, stage = Log(self._config.thl.dir, self._keys), Extraction(self._pulse, self._store, self._show)
        copy = self._copy = FirstCopy(self._config, thl, self._writer, self._history, source, stage)
        try:
            self._show(Progress("reading definitions"))
            yield copy
        finally:
            copy.close()
            self._enter(State.CONNECTING)
            self._copy = self.snapshot_progress = None

    def _show(self, progress: Progress) -> None:
        self.snapshot_progress = progress
        self._enter(State.ONLINE)

    def _mark(self, position: Position) -> None:
        super()._mark(position._replace(offset=0) if self._copy else position)

    def _needed(self) -> dict[str, int]:
        copying = (self._writer.last and self._writer.last.metadata) or {}
        return super()._needed() | ({"the snapshot": copying["copying"][1]} if "copying" in copying else {})

    def _jump(self, file: str, offset: int) -> None:
        self.from_event = None
        with self._sources.first() as source:
            position = source.position_at(file, offset)
        log.warning("Extraction jumps from %s to %s, as it was told to", self._writer.position, position)
        self._history.discard()
        self._mark(position._replace(prepared=self._writer.position.prepared))

    def _read_binlog(self, source: Source, start: Position) -> None:
        writer, self.address = self._writer, source.login.address
        if start.server != writer.position.server:
            log.warning("Failing over from server %s to %s (%s)", writer.position.server, start.server, self.address)
        if self._epoch is None or start.server != writer.position.server:
            self._epoch = writer.next_seqno
        self._note_source(read_facts(source, self._log_end.source))
        self._mark(start)
        self._history.resume(writer.next_seqno, writer.log_id, start, _catalogue(source))
        goal, goal_time = source.current_position(), time.time()
        last = writer.last  # a snapshot's rows are dated after the commits that follow its position
        last_commit = last.time if last and "snapshot" not in (last.metadata or {}) else 0.0
        clock = CommitClock(source.clock() - time.time(), last_commit)
        traits = SourceTraits(system_zone=describe_zone(source.connection))
        source.close()
        assembler = Assembler(self, writer.next_seqno, self._epoch, source.login.resolved().host)
        assembler.clock = clock
        assembler.traits = traits
        self._described = False
        with source.dump(start, with_queries=True) as dump:
            log.info("Extracting seqno %d from %s at %s", writer.next_seqno, self.address, start)
            log.debug("Ordinary transactions are read by %s", "the compiled module" if IS_COMPILED else "plain Python")
            while not (self._once and self._log_end.caught_up and not self._targets.copying()):
                self._between_reads()
                try:
                    events = dump.read() if not self._copy or self._copy.awaits_binlog or dump.has_more() else []
                except (ReplicatorError, pymysql.Error, OSError):
                    assembler.flush()  # what came whole is kept, so that even a link that keeps failing gets on
                    raise
                self._feed(assembler, events, is_drained=not dump.has_more())
                if events and events[-1][4] == codes.HEARTBEAT:
                    self._log_end.current_at = time.time()
                    if self._log_end.caught_up and not dump.has_more():
                        clock.note_idle()
                if not self._log_end.caught_up and self._described and not self._copy:
                    self._note_progress(assembler, goal, goal_time)

    def _feed(self, assembler: Assembler, events: list[bytes], *, is_drained: bool) -> None:
        if self._copy:
            self._copy.epoch = self._epoch or 0
            self._copy.feed(assembler, events)
        else:
            if events and len(events[0]) > FRAGMENT_BYTES:  # let go of it before its transaction is stored
                assembler.feed([events.pop(0)])
            assembler.feed(events)
        if self._copy and not self._writer.position.in_snapshot:
            raise Reconnect
        if is_drained:
            assembler.flush()
            self._log_end.read_to = Position(assembler.file, assembler.offset, server=self._writer.position.server)

    def _note_progress(self, assembler: Assembler, goal: Position, goal_time: float) -> None:
        if Position(assembler.file, assembler.offset).order < goal.order:
            return
        if self._writer.position.by_gtid and assembler.in_fragments:
            return
        assembler.flush()
        if self._writer.position.by_gtid:  # from here on, the server has nothing that we have
            self._mark(self._writer.position._replace(file=assembler.file, offset=assembler.offset, by_gtid=False))
        self._log_end.current_at, self._log_end.caught_up = max(self._log_end.current_at, goal_time), True
        self._log_end.announce()
        self._working()

    # The assembler's sink

    def append(self, events: list[Event]) -> None:
        if self._history.wants_resume:
            raise Reconnect
        self._store(self._copy.rewritten(events) if self._copy else events)

    def abandon(self) -> None:
        self._writer.abandon()

    def file_began(self, file: str, offset: int, description: Format) -> None:
        position = self._writer.position
        if position.file == file:
            require_created(position, description.created, self.address)
        else:
            position = position._replace(file=file, offset=offset)
        self._mark(position._replace(created=description.created))
        self._described = True

    def describe(self, table: Table) -> Table:
        return as_stored(self._history.describe(table))

    def follow(self, statement: Statement, seqno: int) -> bool:
        return self._history.follow(statement, seqno)


def _catalogue(source: Source) -> schema.SchemaSource:
    return schema.SchemaSource(source.connection, source.current_position, partial(statements_between, source))
