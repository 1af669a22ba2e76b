"""A read-only transaction on the source that sees some tables as they were at an exactly known binlog position.

1. One connection takes a shared metadata lock on each table, so that no DDL changes it.
2. Tables without transactions are locked against writes until the view ends.
3. MySQL: the other tables are locked against writes too. Every transaction that changed them has then both committed
   and reached the binlog, and none is prepared. MariaDB needs no lock, since it tells a snapshot's position.
4. The snapshot starts, the position is read, and the locks of step 3 are released. That takes about a millisecond.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Final

import pymysql

from replicator.rules.foreign_keys import read_foreign_keys
from replicator.source.server import Source
from thl.mysql.client import ER
from thl.mysql.client.errors import NO_SUCH_TABLE, code_of
from thl.mysql.client.listing import Listed
from thl.mysql.client.server import Connection, query, query_text, quote
from thl.mysql.client.session import open_session
from thl.mysql.sql import Name
from thl.position import Position

_LOCK_WAIT_S: Final = 1
_FROZEN_AFTER_S: Final = 10  # a server drops the locks of a process that says nothing for so long
_IDLE_S: Final = 86400
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 30
_MOST_LOCKERS: Final = 16
_QUIET_S: Final = 10
_MAY_NOT_FLUSH: Final = (ER.ACCESS_DENIED_ERROR, ER.SPECIFIC_ACCESS_DENIED_ERROR)


class _Busy(Exception):
    """No view can start now. Its text says what to wait for."""


class View:
    """An open view. `tables` are those of the wanted ones that exist at `position`, which has no GTIDs."""

    position: Position

    def __init__(self, tables: dict[Name, Listed], reader: Connection, holder: Connection, stack: ExitStack) -> None:
        self.tables, self.reader, self.holder, self._stack = tables, reader, holder, stack
        self.began = time.monotonic()

    def connection_for(self, name: Name) -> Connection:
        return self.holder if self.tables[name].needs_lock else self.reader

    def allow_ddl(self) -> None:
        """From here on a table may have another definition than it had at the position."""
        query(self.reader, "ROLLBACK TO unpinned")

    def __enter__(self) -> "View":
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]


class Viewer:
    """Opens views, one thread at a time. A view may be read and ended by another thread.

    `waiting` is told what it waits for. `source.pulse` may raise to end a wait.
    """

    def __init__(self, source: Source, waiting: Callable[[str], None]) -> None:
        self._source, self._waiting = source, waiting
        self._idle: list[Connection] = []
        self._starved: set[Name] = set()  # tables that always have a writer, so that LOCK TABLES never gets its turn
        self._may_flush = True
        self._locking: list[Name] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().abort()

    def open(self, names: Collection[Name], starting: Callable[[], None] = lambda: None) -> View:
        """`starting` is called before each snapshot starts. Whatever the binlog has by then is in the view."""
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                return self._attempt(names, starting)
            except _Busy as busy:
                self._waiting(str(busy))
            deadline = time.monotonic() + pause_s
            while time.monotonic() < deadline:
                self._source.pulse()
                time.sleep(_FIRST_PAUSE_S)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def bundles(self, tables: Sequence[Listed], most_rows: int) -> Iterator[list[Listed]]:
        """The tables in order, with small ones put together so that they share a view.

        One that is being written gets a view of its own. Its lock would otherwise be held while we wait for another.
        """
        written = set() if self._source.server.is_mariadb else self._lately_written()
        most_tables = max(_MOST_LOCKERS, len(tables) // 32)
        bundle: list[Listed] = []
        room = 0
        for table in tables:
            size = most_rows + 1 if table.needs_lock or table.name in written else table.rows
            if bundle and (size > room or len(bundle) == most_tables):
                yield bundle
                bundle = []
            room = (room if bundle else most_rows) - size
            bundle.append(table)
        if bundle:
            yield bundle

    def _lately_written(self) -> set[Name]:
        listing = "SELECT table_schema, table_name FROM information_schema.tables WHERE update_time > NOW() - INTERVAL"
        with self._borrowed() as connection:
            return {Name(*row) for row in query_text(connection, f"{listing} {_QUIET_S} SECOND")}

    def _attempt(self, names: Collection[Name], starting: Callable[[], None]) -> View:
        self._locking = []
        with ExitStack() as stack:
            reader = stack.enter_context(self._borrowed())
            try:
                with ExitStack() as brief:
                    guard = brief.enter_context(self._borrowed(briefly=True))
                    query(guard, "START TRANSACTION READ ONLY")
                    tables = {name: _listed(guard, name) for name in names if pin(guard, name)}
                    holder = reader
                    if locked := [name for name in tables if tables[name].needs_lock]:
                        holder = stack.enter_context(self._borrowed())
                        query(holder, f"LOCK TABLES {_for_reading(locked)}")
                    others = [name for name in tables if tables[name].has_rows and not tables[name].needs_lock]
                    position = self._start(reader, others, brief, starting)
                    query(reader, "SAVEPOINT unpinned")
                    if [name for name in names if pin(reader, name)] != list(tables):
                        raise _Busy("a table to be created")
            except pymysql.OperationalError as error:
                if code_of(error) not in (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK):
                    raise
                some = ", ".join(map(str, sorted(self._locking or names)[:3]))
                raise _Busy(
                    f"DDL or a transaction on {some} to end. XA RECOVER lists those that are prepared"
                ) from None
            view = View(tables, reader, holder, stack.pop_all())
        view.position = position
        return view

    def _start(
        self, reader: Connection, tables: list[Name], brief: ExitStack, starting: Callable[[], None]
    ) -> Position:
        source = self._source
        if source.server.is_mariadb and not self._uses_xa():
            starting()
            query(reader, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            status = dict(query_text(reader, "SHOW STATUS LIKE 'Binlog_snapshot_%'"))
            if self._uses_xa():
                raise _Busy("an XA transaction to end")
            file, offset = status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"])
            return Position(file, offset, server=source.server.identity) if file else source.current_position()
        self._lock(tables, brief)
        starting()
        query(reader, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return source.current_position()

    def _uses_xa(self) -> bool:
        """MariaDB's position does not keep step with XA COMMIT."""
        connection = self._source.connection
        prepares = query_text(connection, "SHOW GLOBAL STATUS LIKE 'Com_xa_prepare'")
        return int(prepares[0][1]) > 0 or bool(query(connection, "XA RECOVER"))

    def _lock(self, tables: list[Name], brief: ExitStack) -> None:
        """A connection for each table. If one waited while it held another, the server could see a deadlock with an
        application's transaction, and roll that back.

        Without autocommit InnoDB locks the table too, and so waits for cascades and prepared XA transactions.
        """
        if self._may_flush and self._starved.intersection(tables) and self._flush(tables, brief):
            return
        for start in range(min(len(tables), _MOST_LOCKERS)):
            locker, some = brief.enter_context(self._borrowed(briefly=True)), tables[start::_MOST_LOCKERS]
            self._locking = some
            try:
                locker.run("SET autocommit = 0")
                locker.run(f"LOCK TABLES {_for_reading(some)}")
            except pymysql.OperationalError:
                if not self._source.server.is_mariadb:
                    self._starved.update(some)
                raise

    def _flush(self, tables: list[Name], brief: ExitStack) -> bool:
        """The same lock, but new writers queue behind it. False if it is denied, or would wait for a long query.

        A flush that meets a long query stalls that query's table until it ends, even if the flush gives up.
        """
        source = self._source
        if not source.server.is_mysql(8):  # there a cascade takes no metadata lock on the child
            keys = [key for key in read_foreign_keys(source.connection) if key.cascades]
            while parents := {key.parent for key in keys if key.child in tables} - set(tables):
                tables = [*tables, *parents]
        listing = "SELECT info FROM information_schema.processlist WHERE time > 0 AND info > ''"
        if any(name.name in sql for (sql,) in query_text(source.connection, listing) for name in tables):
            return False
        locker = brief.enter_context(self._borrowed(briefly=True))
        try:
            locker.run(f"FLUSH TABLES {', '.join(quote(*name) for name in tables)} WITH READ LOCK")
        except pymysql.Error as error:
            if code_of(error) not in _MAY_NOT_FLUSH:
                self._starved.difference_update(tables)
                raise
            self._may_flush = False
            return False
        if not source.server.is_mysql(8) and query(source.connection, "XA RECOVER"):  # nor does one of these
            self._starved.difference_update(tables)
            raise _Busy("the prepared XA transactions that XA RECOVER lists to end")
        return True

    @contextmanager
    def _borrowed(self, *, briefly: bool = False) -> Iterator[Connection]:
        """A session from the pool. Giving it back fails if it was lost, and with it its locks."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = open_session(self._source.login)
        try:
            waits = f"lock_wait_timeout = {_LOCK_WAIT_S}, innodb_lock_wait_timeout = {_LOCK_WAIT_S}"
            connection.run(f"SET {waits}, wait_timeout = {_FROZEN_AFTER_S if briefly else _IDLE_S}")
            yield connection
            for sql in ("ROLLBACK", "UNLOCK TABLES", f"SET autocommit = 1, wait_timeout = {_IDLE_S}"):
                connection.run(sql)
        except BaseException:
            connection.abort()
            raise
        self._idle.append(connection)


def pin(connection: Connection, name: Name) -> bool:
    """Keeps DDL away from the table until the transaction ends. False if there is no such table."""
    try:
        query(connection, f"SELECT 1 FROM {quote(*name)} LIMIT 0")
    except pymysql.Error as error:
        if code_of(error) not in NO_SUCH_TABLE:
            raise
        return False
    return True


def _listed(connection: Connection, name: Name) -> Listed:
    listing = "SELECT table_type, engine, table_rows FROM information_schema.tables"
    kind, engine, rows = query_text(connection, f"{listing} WHERE table_schema = %s AND table_name = %s", *name)[0]
    return Listed(name, kind, (engine or "").upper(), int(rows or 0))


def _for_reading(tables: Sequence[Name]) -> str:
    return ", ".join(f"{quote(*name)} READ" for name in tables)
