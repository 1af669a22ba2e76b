"""Loads the rows of a copy on several connections at once. They commit in the log's order, each with its checkpoint.

1. A loader takes one transaction of a copy: inserts into tables with a primary key, with foreign keys unchecked.
   Consecutive ones hold different rows of one state of the source, so the order of their inserts changes nothing.
2. It locks and checks the tables as the writer does. Its origin mark is a row that it inserts and deletes at once,
   since an update of the checkpoint would make the other loaders wait.
3. The oldest commits first, with its checkpoint. So a crash leaves no row beyond the stored frontier.
4. The writer does nothing else until all have committed.
5. If one fails, all are dropped, and the writer applies their transactions plainly. That includes a wait for a lock,
   which may be held by a loader that is waiting for its turn.

Each holds a named lock, by which the next applier finds and ends it before it reads the checkpoint.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import pymysql

from appliers.interface import Batch
from appliers.mysql.apply_lock import open_loader_session
from appliers.mysql.execute.batch import apply_plainly
from appliers.mysql.execute.pipeline import Pipeline
from appliers.mysql.execute.writer import BEGIN, Writer
from appliers.mysql.mode import choose_mode
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.table_cache import TableCache, read_committed
from thl.errors import ReplicatorError
from thl.events import INSERT, NO_FOREIGN_KEY_CHECKS, Event, Rows
from thl.mysql.client import ER
from thl.mysql.client.errors import FAILURES, code_of, unless_it_fails
from thl.mysql.client.server import Connection, identify, query

log = logging.getLogger(__name__)

_LEAST_BYTES: Final = 256 << 10  # a smaller transaction is not worth a connection
_MOST_BYTES: Final = 8 << 20
_LOCK_WAIT_S: Final = 2
_PAUSE_S: Final = 60  # after a failure
_IDLE_S: Final = 10


class _Loader:
    """One more session on the target, set up as the writer's is."""

    def __init__(self, connection: Connection, number: int, mode: str, schema: str) -> None:
        self.connection, self.number = connection, number
        server = identify(connection)
        query(connection, f"SET lock_wait_timeout = {_LOCK_WAIT_S}, innodb_lock_wait_timeout = {_LOCK_WAIT_S}")
        choose_mode(connection, server, server.family, mode, schema)
        read_committed(connection)  # so that no mark locks the gap in which another loader's is to go
        self.pipeline = Pipeline(connection, query(connection, "SELECT @@max_allowed_packet")[0][0])
        self.definitions = TableCache(connection, self.pipeline)


class Loaders:
    """The loaders of one target. They connect when there is work for them. `holder` is the writer's connection."""

    def __init__(self, writer: Writer, holder: Connection, settings: MySQLSettings, mode: str) -> None:
        self._writer, self._holder, self._settings, self._mode = writer, holder, settings, mode
        self._most = settings.loaders
        self._connections: list[Connection] = []
        self._idle: list[_Loader] = []
        self._busy: deque[_Loader] = deque()
        self._batches: deque[Batch] = deque()  # that are not committed, in order
        self._used_at = self._paused_until = 0.0

    def takes(self, event: Event) -> bool:
        writer = self._writer
        if not event.is_copy or "whole_table" in (event.metadata or ()) or event.fragno or not event.last_frag:
            return False
        if self._most < 2 or writer.conflicts.possible or time.monotonic() < self._paused_until:
            return False
        rows = writer.rows([event])
        if len(rows) < len(event.changes) or not _LEAST_BYTES <= sum(len(each.data) for each in rows) <= _MOST_BYTES:
            return False
        writer.compare_tables(event)
        return all(map(self._may_load, rows))

    def _may_load(self, rows: Rows) -> bool:
        """Without a primary key, the order of the inserts would be the table's stored order."""
        if rows.action != INSERT or not rows.flags & NO_FOREIGN_KEY_CHECKS or not self._writer.can_undo(rows):
            return False
        return bool(self._writer.tables.plans[rows.table].target.primary_key)

    def load(self, batch: Batch) -> None:
        """Its one event is one that `takes` accepts. The writer's `finish_in_flight` commits it at the latest."""
        if not self._batches:
            self._writer.give_way(then=self._commit_all, otherwise=self._apply_plainly)
        self._batches.append(batch)
        self._used_at = time.monotonic()
        with unless_it_fails():
            self._start(batch)
            return
        self._apply_plainly()

    def _start(self, batch: Batch) -> None:
        writer = self._writer
        rows = writer.rows(batch.events)
        plans = {writer.tables.plans[each.table] for each in rows}
        by_sql = any(plan.by_sql for plan in plans)
        steps = list(writer.encoder.fast_steps(writer.encoder.rearrange(rows)))
        if not self._idle and len(self._busy) < self._most:
            self._connect()
        if not self._idle and self._busy:
            self._commit_oldest()
        if not self._idle:
            raise ReplicatorError("No loader can connect.")
        self._busy.append(loader := self._idle.pop())
        with _giving_up_at_locks():
            if not loader.definitions.lock({plan.target for plan in plans}, [BEGIN], triggers=by_sql):
                raise ReplicatorError("A table was altered on the target.")
            loader.pipeline.send([*writer.loader_mark_steps(batch, loader.number), *steps])

    def _connect(self) -> None:
        """A target that gives us no more connections gets no more loaders."""
        number, schema = len(self._connections) + 1, self._writer.own_schema
        try:
            self._connections.append(connection := open_loader_session(self._settings, schema, number, self._holder))
            self._idle.append(_Loader(connection, number, self._mode, schema))
        except FAILURES as error:
            self._most = number - 1
            log.warning("%s gets no more than %d loaders. %s", self._settings.address, max(1, self._most), error)

    def _commit_oldest(self) -> None:
        loader, batch = self._busy[0], self._batches[0]
        with _giving_up_at_locks():
            loader.pipeline.wait()
            loader.pipeline.run([self._writer.checkpoint_step(batch)])
        self._writer.commit(batch.after, loader.pipeline)
        self._batches.popleft()
        self._idle.append(self._busy.popleft())

    def _commit_all(self) -> None:
        while self._batches:
            self._commit_oldest()

    def _apply_plainly(self) -> None:
        """The server rolls back what a closed connection had begun."""
        self.close()
        self._paused_until = time.monotonic() + _PAUSE_S
        batches, self._batches = self._batches, deque()
        for batch in batches:
            apply_plainly(self._writer, batch)

    def close_if_idle(self) -> None:
        if self._connections and not self._batches and time.monotonic() - self._used_at > _IDLE_S:
            self.close()

    def cut(self) -> None:
        """From another thread."""
        for connection in self._connections.copy():
            connection.cut()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().abort()
        self._idle.clear()
        self._busy.clear()


@contextmanager
def _giving_up_at_locks() -> Iterator[None]:
    """Such an error would otherwise have the same tried again."""
    try:
        yield
    except pymysql.Error as error:
        if code_of(error) not in (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK):
            raise
        raise ReplicatorError("A loader met a lock.") from error
