"""Applies the log to MySQL or MariaDB. A checkpoint commits in the same transaction as the data that it stands for."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pymysql

from appliers.interface import Applier, Batch, Cause, Checkpoint
from appliers.mysql.apply_lock import open_session
from appliers.mysql.checkpoint import CheckpointTable
from appliers.mysql.conflicts import Conflicts, Session
from appliers.mysql.conflicts.record import Record
from appliers.mysql.echoes import Echoes, asks_nothing
from appliers.mysql.encode.encoder import Encoder
from appliers.mysql.encode.sql import SESSION_DEFAULTS
from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.batch import apply_shared, gather_shareable
from appliers.mysql.execute.loaders import Loaders
from appliers.mysql.execute.memory_tables import MemoryTables
from appliers.mysql.execute.pipeline import Pipeline
from appliers.mysql.execute.row_intent import RowIntent
from appliers.mysql.execute.single import SingleTransaction
from appliers.mysql.execute.writer import Writer
from appliers.mysql.mode import choose_mode
from appliers.mysql.orders import OrdersTable
from appliers.mysql.prefetch import Prefetcher
from appliers.mysql.replica import MySQLReplica
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.statements import StatementReplayer
from appliers.mysql.statements.stored_code import StoredCodeRules
from appliers.mysql.table_cache import TableCache, see_new_definitions
from appliers.mysql.tables import Tables
from appliers.mysql.topology import Topology
from appliers.mysql.two_way import guarded_parts
from appliers.mysql.waits import cause_of_wait, scanned_tables
from thl.errors import ReplicatorError
from thl.events import Event
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.errors import explained
from thl.mysql.client.login import connect
from thl.mysql.client.server import Connection, identify, query
from thl.mysql.peers import Peer, read_peers, require_all_seen, server_name
from thl.position import Position

log = logging.getLogger(__name__)

_PING_EVERY_S = 5


class MySQLApplier(Applier):
    """The applier of a MySQL or MariaDB target. It commits whole transactions only, and in their order."""

    settings_type = MySQLSettings
    replays_rollbacks = gains_from_large_batches = True
    commits_exactly = awaits_sync = True
    settings: MySQLSettings

    _connection: "Connection | None" = None
    _writer: Writer | None = None  # until the source is known
    _loaders: Loaders | None = None  # likewise
    _in_hand: tuple[Batch, ...] = ()  # the newest batch, and the one before, which the server may still be running

    @classmethod
    def replica(cls, settings: MySQLSettings) -> MySQLReplica:
        return MySQLReplica(
            settings,
            settings.mode,
            settings.guarded_triggers,
            settings.collations,
            settings.definer,
            settings.on_conflict,
        )

    def open(self) -> None:
        self._schema = state_schema(self.target.service)
        with explained(f"opening {self.settings.address}"):
            connection = self._connection = open_session(self.settings, self._schema, self.target)
            self._server = identify(connection)
            [(self._max_packet,)] = query(connection, "SELECT @@max_allowed_packet")
            self._pipeline = Pipeline(connection, self._max_packet)
            self._table = CheckpointTable(connection, self._schema)
            self.checkpoint = self._table.read()
            self._topology = Topology(self.target, server_name(connection, self._server), self._table.link)
            self.conflicts = Record(connection, self._schema).count() if self.checkpoint else 0
        self._table.link = self._topology.link
        self._echoes = Echoes(self._topology, self._table.announced)
        self._used_at = time.monotonic()

    def without_echoes(self, batch: Batch, last_fragment: Callable[[int], Event]) -> Batch:
        self._topology.look_at_source()
        events = self._echoes.drop(batch.events, batch.after.position, last_fragment)
        self._topology.note_skips(events)
        return batch._replace(events=events)

    def apply(self, batch: Batch) -> None:
        self._in_hand = (*self._in_hand[-1:], batch)
        with explained(f"applying to {self.settings.address}"):
            writer = self._prepared(batch.after.position)
            for part in guarded_parts(writer, self._topology, self._echoes, batch, self._peers):
                only_echoes = all(map(asks_nothing, part.events)) if part.events else part.after == self.checkpoint
                if not only_echoes:
                    self._apply_in_parts(writer, part)
                elif not part.events or part.events[-1].last_frag:
                    writer.pass_over(part)
        self._used_at = time.monotonic()

    def _peers(self) -> list[Peer]:
        assert self._connection
        assert self._writer
        self._writer.finish_in_flight()
        require_all_seen(self._connection, forwards=self._topology.forwards)
        return read_peers(self._connection, self._topology.name)

    def _apply_in_parts(self, writer: Writer, batch: Batch) -> None:
        assert self._loaders
        writer.limit_plans()
        self._loaders.close_if_idle()
        if self._table.would_repeat(batch):
            writer.finish_in_flight()
            self._table.set_state_apart(self.checkpoint)
        before, done = batch.before, 0
        while True:
            is_load = done < len(batch.events) and self._loaders.takes(batch.events[done])
            count = 1 if is_load else gather_shareable(writer, batch.events, done)
            events = batch.events[done : done + (count or 1)]
            last = done + len(events) == len(batch.events)
            part = Batch(before, events, batch.after if last else before.after(events))
            if is_load:
                self._loaders.load(part)
            elif events and not count:
                self.target.await_synced()  # it may hold changes that no rollback undoes
                self._single.apply(part)
            elif not apply_shared(writer, part):
                continue
            if last:
                return
            before, done = part.after, done + len(events)

    def flush(self) -> None:
        with explained(f"applying to {self.settings.address}"):
            if self._writer:
                self._writer.finish_in_flight()
            if self._loaders:
                self._loaders.close_if_idle()
            self._in_hand = ()
            if time.monotonic() - self._used_at > _PING_EVERY_S:
                self._pipeline.run([Step(b"DO 0")])
                self._used_at = time.monotonic()

    def close(self) -> None:
        if self._writer:
            self._writer.prefetcher.close()
        if self._loaders:
            self._loaders.close()
        if self._connection and self._connection.open:
            with suppress(pymysql.Error):
                self._connection.close()

    def order_store(self) -> OrdersTable:
        return OrdersTable(self.settings, self.target)

    def interrupt(self) -> None:
        if self._connection:
            self._connection.cut()
        if self._loaders:
            self._loaders.cut()

    def cause_of_wait(self) -> Cause | None:
        if not self._connection:
            return None
        scanned = scanned_tables(self._in_hand, self._writer.tables.plans) if self._writer else []
        return cause_of_wait(self.settings, self._connection.id, scanned)

    def move(self, checkpoint: Checkpoint) -> None:
        self._echoes, self._writer = Echoes(self._topology), None
        super().move(checkpoint)
        self._statements.forget()
        self._intent.forget()

    def rewind_obstacle(self) -> str | None:
        """A rewind's batch has one event, and a checkpoint after it that is lower than the one before."""
        if self.settings.on_conflict in (None, "stop"):
            return None
        return "has `on_conflict`, so the log does not show what its rows were. Use `thl undo`, or a backup"

    def reset(self) -> None:
        with explained(f"resetting the checkpoint on {self.settings.address}"):
            if self.checkpoint:
                self._replayer().forget()
                assert self._connection
                RowIntent(self._connection, self._schema).forget()
                MemoryTables(self._connection, self._schema).forget()
                self._table.delete()
        self.checkpoint = self._writer = None

    def _replayer(self, mode: str = "") -> StatementReplayer:
        assert self._connection
        stored_code = StoredCodeRules(self.settings.definer, guards_triggers=mode == "sql")
        return StatementReplayer(
            self._connection, self._server, self._schema, SESSION_DEFAULTS, self.settings.collations, stored_code
        )

    def _prepared(self, source: Position) -> Writer:
        """The first writes wait until the source is known, so that they never land on it."""
        assert self._connection
        if source.server == self._server.identity:
            raise ReplicatorError(
                f"The target {self.settings.address} is the source itself: both are server {source.server}. Point the "
                "target elsewhere. If it is a clone, give it a server_uuid (on MariaDB, a server_id) of its own."
            )
        if self._writer:
            return self._writer
        self._table.create()
        mode, reason = choose_mode(self._connection, self._server, source.family, self.settings.mode, self._schema)
        log.info("Target %s uses %s mode: %s", self.target.name, mode, reason)
        see_new_definitions(self._connection, self._server)
        definitions = TableCache(self._connection, self._pipeline)
        tables = Tables(self._connection, definitions, self._server, self.settings, mode, self.when_locked)
        encoder = Encoder(tables.plans, self._server, mode, self._max_packet, merge=self.settings.merge)
        memory = MemoryTables(self._connection, self._schema)
        memory.resume(self.target.name, self.target.replicates)
        self._statements = self._replayer(mode)
        self._statements.resume(self.checkpoint.seqno if self.checkpoint else -1)
        topology = self._topology
        topology.link.mode, topology.link.on_conflict = mode, self.settings.on_conflict or "stop"
        session = Session(self._connection, self._pipeline, self._server, self._max_packet)
        conflicts = self._conflicts = Conflicts(session, tables, encoder, topology, self.target, self.settings)
        self._writer = Writer(
            self._connection,
            self._pipeline,
            self._table,
            tables,
            encoder,
            Prefetcher(self.settings, self._server, self._pipeline, tables.plans, encoder, self.target.prefetch),
            self._echoes,
            topology,
            conflicts,
            self._committed,
            self.target.await_synced,
        )
        self._loaders = Loaders(self._writer, self._connection, self.settings, mode)
        self._intent = RowIntent(self._connection, self._schema)
        self._single = SingleTransaction(
            self._writer, self._statements, self._intent, memory, partial(connect, self.settings)
        )
        return self._writer

    def _committed(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._echoes.committed(checkpoint.seqno)
        if self._conflicts.record.has_grown:
            self.conflicts = self._conflicts.record.count()
