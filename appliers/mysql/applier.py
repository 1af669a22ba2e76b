"""Applies the log to MySQL or MariaDB. A checkpoint commits in the same transaction as the data that it stands for.

Transactions of rows alone share a commit, and the server works on one batch while the next is planned. A batch that
fails is rolled back and halved until the transaction at fault stands alone.
"""

import logging
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import cast

import pymysql

from appliers.interface import Applier, Batch, Checkpoint
from appliers.mysql.checkpoint import CheckpointTable, state_schema
from appliers.mysql.drift import explain_drift
from appliers.mysql.login import explain
from appliers.mysql.mode import choose_mode
from appliers.mysql.planner import Freedom, Planner
from appliers.mysql.server import Connection, identify, query
from appliers.mysql.session import open_session
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.sql_mode import SESSION_DEFAULTS
from appliers.mysql.statements import StatementReplayer
from appliers.mysql.steps import Step
from appliers.mysql.wire import RowCountError, Wire
from thl.errors import ReplicatorError, RetryableError
from thl.events import Change, Event, Rows, Statement
from thl.position import Position
from thl.sql import summarize

log = logging.getLogger(__name__)

_BEGIN, _COMMIT, _ROLLBACK = Step(b"BEGIN"), Step(b"COMMIT"), Step(b"ROLLBACK")
_SAVEPOINT, _BACK_TO_SAVEPOINT = Step(b"SAVEPOINT thl_fragment"), Step(b"ROLLBACK TO thl_fragment")
_FAILURES = (pymysql.Error, ReplicatorError)
_PING_EVERY_S = 5


class MySQLApplier(Applier):
    settings_type = MySQLSettings
    replays_rollbacks = True
    settings: MySQLSettings

    _connection: "Connection | None" = None

    def open(self) -> None:
        self._schema = state_schema(self.target.service)
        with _explained(f"opening {self.settings.address}"):
            connection = self._connection = open_session(self.settings, self._schema, self.target.leads)
            self._server = identify(connection)
            [(self._max_packet,)] = query(connection, "SELECT @@max_allowed_packet")
            self._wire = Wire(connection, self._max_packet)
            self._table = CheckpointTable(connection, self._schema)
            self.checkpoint = self._table.read()
        self._prepared = False
        self._sent: Batch | None = None  # what the server is working on
        self._ordinal = 0  # changes so far in a transaction that is applied alone
        self._used_at = time.monotonic()

    def apply(self, batch: Batch) -> None:
        with _explained(f"applying to {self.settings.address}"):
            self._prepare(batch.after.position)
            self._planner.trim()
            before, done = batch.before, 0
            while True:
                count = self._count_shareable(batch.events, done)
                events = batch.events[done : done + (count or 1)]
                done += len(events)
                last = done == len(batch.events)
                part = Batch(before, events, batch.after if last else before.after(events))
                if count or not events:
                    self._send_shared(part)
                else:
                    self._apply_alone(part)
                if last:
                    break
                before = part.after
        self._used_at = time.monotonic()

    def flush(self) -> None:
        with _explained(f"applying to {self.settings.address}"):
            self._settle()
            if time.monotonic() - self._used_at > _PING_EVERY_S:
                self._wire.run([Step(b"DO 0")])
                self._used_at = time.monotonic()

    def close(self) -> None:
        if self._connection and self._connection.open:
            with suppress(pymysql.Error):
                self._connection.close()

    def interrupt(self) -> None:
        if link := getattr(self._connection, "_sock", None):
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath TLS, which the other thread is using

    def move(self, checkpoint: Checkpoint) -> None:
        super().move(checkpoint)
        self._statements.forget()

    def reset(self) -> None:
        with _explained(f"resetting the checkpoint on {self.settings.address}"):
            if self.checkpoint:
                self._replayer().forget()
                self._table.delete()
        self.checkpoint, self._prepared = None, False

    def _replayer(self) -> StatementReplayer:
        assert self._connection
        return StatementReplayer(self._connection, self._server, self._schema, SESSION_DEFAULTS)

    def _prepare(self, source: Position) -> None:
        """The first writes wait until the source is known, so that they never land on it."""
        assert self._connection
        if source.server == self._server.identity:
            raise ReplicatorError(
                f"The target {self.settings.address} is the source itself: both are server {source.server}. Point the "
                "target elsewhere. If it is a clone, give it a server_uuid (on MariaDB, a server_id) of its own."
            )
        if self._prepared:
            return
        self._table.create()
        mode, reason = choose_mode(self._connection, self._server, source.family, self.settings.mode, self._schema)
        log.info("Target %s uses %s mode: %s", self.target.name, mode, reason)
        self._planner = Planner(self._connection, self._server, self.settings, mode, self._max_packet)
        self._statements = self._replayer()
        self._statements.resume(self.checkpoint.seqno if self.checkpoint else -1)
        self._prepared = True

    # Transactions that share a commit

    def _count_shareable(self, events: Sequence[Event], start: int) -> int:
        """How many from `start` on are whole, and hold only rows that a rollback would undo."""
        routes = self._planner.routes
        for index in range(start, len(events)):
            event = events[index]
            if event.fragno or not event.last_frag or (event.metadata and _NOT_SHARED & event.metadata.keys()):
                return index - start
            for change in event.changes:
                route = routes.get(change.table) if type(change) is Rows else None
                if (route is None or route.freedom is Freedom.ALONE) and not self._may_share(change):
                    return index - start
        return len(events) - start

    def _may_share(self, change: Change) -> bool:
        if not isinstance(change, Rows):
            return isinstance(change, Statement) and change.is_savepoint  # idle, since nothing is undone
        if change.table.schema == self._schema:
            return True
        self._settle()
        try:
            return self._planner.route(change.table).freedom is not Freedom.ALONE
        except ReplicatorError:
            return False  # applied alone, it is refused under its own seqno

    def _rows(self, events: Sequence[Event]) -> list[Rows]:
        """A source that was once a target of this service has a state schema too. Ours is not to be overwritten."""
        own = self._schema
        return [c for event in events for c in event.changes if type(c) is Rows and c.table.schema != own]

    def _write_checkpoint(self, checkpoint: Checkpoint) -> Step:
        return self._table.write(checkpoint, time.time(), first=self.checkpoint is None)

    def _send_shared(self, batch: Batch) -> None:
        steps = None
        with suppress(ReplicatorError):
            steps = list(self._planner.fast_steps(self._rows(batch.events)))
        self._settle()
        if steps is not None:
            with _unless_it_fails():
                self._wire.send([_BEGIN, *steps, self._write_checkpoint(batch.after)])
                self._sent = batch
                return
        self._apply_plainly(batch)

    def _settle(self) -> None:
        """Wait for what was sent, and commit it if it is whole transactions."""
        batch, self._sent = self._sent, None
        if batch is None:
            return
        with _unless_it_fails():
            self._wire.wait()
            if not self._ordinal:
                self._commit(batch.after)
            return
        if self._ordinal:
            self._redo_fragment(batch.events[0])
        else:
            self._apply_plainly(batch)

    def _commit(self, checkpoint: Checkpoint) -> None:
        self._wire.run([_COMMIT])
        self.checkpoint = checkpoint

    def _apply_plainly(self, batch: Batch) -> None:
        """Commits everything before the first transaction that fails, and raises for that one."""
        rows = self._rows(batch.events)
        try:
            self._wire.run([_ROLLBACK, _BEGIN, *self._planner.plain_steps(rows), self._write_checkpoint(batch.after)])
            self._commit(batch.after)
            return
        except _FAILURES as error:
            _raise_if_passing(error)
            failure = error
        if len(batch.events) > 1:
            for half in batch.split(len(batch.events) // 2):
                self._apply_plainly(half)
            return
        self._wire.run([_ROLLBACK, _BEGIN])
        if not batch.events:
            raise failure
        with _blaming(batch.events[0]):
            raise self._diagnose(rows, failure)

    def _diagnose(self, rows: list[Rows], failure: Exception) -> Exception:
        """Try the rows again, one part at a time, to find the one at fault. Nothing of it is kept."""
        assert self._connection
        if isinstance(failure, ReplicatorError) and not isinstance(failure, RowCountError):
            return failure
        try:
            found = explain_drift(
                self._connection, rows, self._planner.target, lambda r: self._wire.run(self._planner.plain_steps([r]))
            )
        finally:
            if self._connection.open:
                self._wire.run([_ROLLBACK])
        return found or failure

    # A transaction that commits alone: a large one, or one with statements or non-transactional tables

    def _apply_alone(self, batch: Batch) -> None:
        [event] = batch.events
        metadata = event.metadata or {}
        if not event.last_frag and not metadata and self._send_fragment(batch):
            return
        self._settle()
        with _blaming(event):
            if not event.fragno:
                self._wire.run([_BEGIN])
            if "restart" in metadata and not event.fragno:
                self._statements.source_restarted()
            for is_rows, changes in groupby(event.changes, lambda change: type(change) is Rows):
                if is_rows:
                    self._apply_rows(event._replace(changes=tuple(changes)))
                else:
                    for change in changes:
                        self._replay(change, event)
            if event.last_frag:
                self._finish(event, batch.after)

    def _send_fragment(self, batch: Batch) -> bool:
        """Send a fragment the fast way if it can be, under a savepoint from which to redo it."""
        [event] = batch.events
        routes, rows = self._planner.routes, self._rows(batch.events)
        if len(rows) < len(event.changes) or not all(
            self._may_share(r) if r.table not in routes else routes[r.table].freedom is not Freedom.ALONE for r in rows
        ):
            return False
        try:
            steps = list(self._planner.fast_steps(rows))
        except ReplicatorError:
            return False
        self._settle()
        self._ordinal += len(rows)
        with _unless_it_fails():
            self._wire.send([*([] if event.fragno else [_BEGIN]), _SAVEPOINT, *steps])
            self._sent = batch
            return True
        self._redo_fragment(event)
        return True

    def _redo_fragment(self, event: Event) -> None:
        with _blaming(event):
            self._wire.run([_BACK_TO_SAVEPOINT])
            self._run_rows(self._rows([event]), undoable=True)

    def _apply_rows(self, event: Event) -> None:
        rows = self._rows([event])
        self._ordinal += len(event.changes)
        self._run_rows(rows, undoable=all(self._planner.target(r.table).transactional for r in rows))

    def _run_rows(self, rows: list[Rows], *, undoable: bool) -> None:
        try:
            self._wire.run([*([_SAVEPOINT] if undoable else []), *self._planner.plain_steps(rows)])
        except _FAILURES as error:
            _raise_if_passing(error)
            failure: Exception = error
            with _unless_it_fails():
                if undoable:
                    self._wire.run([_BACK_TO_SAVEPOINT])
                    failure = self._diagnose(rows, error)
            raise failure from None

    def _replay(self, change: Change, event: Event) -> None:
        self._ordinal += 1
        if isinstance(change, Statement):
            objects = summarize(change).objects
            if objects and all(name.schema == self._schema for name in objects):
                return
        if self._statements.replay(cast(Statement, change), event, self._ordinal - 1):
            self._planner.forget()

    def _finish(self, event: Event, checkpoint: Checkpoint) -> None:
        if event.metadata and "rollback" in event.metadata:
            self._wire.run([_ROLLBACK, _BEGIN])
        self._statements.finish(event)
        self._wire.run([self._write_checkpoint(checkpoint)])
        self._commit(checkpoint)
        self._ordinal = 0


_NOT_SHARED = {"undone", "rollback", "restart"}


def _raise_if_passing(error: Exception) -> None:
    explained = explain(error, "applying") if isinstance(error, pymysql.Error) else error
    if isinstance(explained, RetryableError):
        raise error


@contextmanager
def _unless_it_fails() -> Iterator[None]:
    """Falls through on a failure that trying again later would not cure."""
    try:
        yield
    except _FAILURES as error:
        _raise_if_passing(error)


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        raise explain(error, doing) from error


@contextmanager
def _blaming(event: Event) -> Iterator[None]:
    tables = dict.fromkeys(str(change.table) for change in event.changes if isinstance(change, Rows))
    try:
        with _explained(f"changing {', '.join(list(tables)[:5])}" if tables else "running a statement"):
            yield
    except ReplicatorError as error:
        error.seqno = event.seqno
        raise
