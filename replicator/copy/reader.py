"""The threads that read a copy's pieces, ahead of the destination."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import Final

import pymysql

from replicator.config.copy import CopyConfig
from replicator.copy.consistent_view import View, Viewer
from replicator.copy.ddl_watch import await_logged_ddl, redefined
from replicator.copy.inventory import Contents, Inventory, reading
from replicator.copy.keys import Key, bounds, range_sql, read_key
from replicator.copy.order import Group, in_copy_order, reachable
from replicator.copy.pace import FIRST_ROWS, Pace
from replicator.copy.pieces import Part, Piece, Spool
from replicator.copy.privileges import privileges
from replicator.copy.row_images import read_images
from replicator.copy.scope import Scope
from replicator.copy.state import NOTHING, Phase
from replicator.rules.foreign_keys import read_foreign_keys
from replicator.source.server import Source
from replicator.stage import Stopped
from thl.errors import ReplicatorError
from thl.log import Keyring
from thl.mysql.client.errors import explain
from thl.mysql.client.grants import read_account
from thl.mysql.client.listing import Listed, list_tables
from thl.mysql.client.server import query
from thl.mysql.client.session import open_session
from thl.mysql.client.zones import describe_zone
from thl.mysql.sql import Name
from thl.position import Position

log = logging.getLogger(__name__)

_POLL_S: Final = 0.1
_PIECE_MEMORY: Final = 20 << 20
_AHEAD_OF_A_DELAY: Final = 256  # pieces, each with a file


@dataclass(frozen=True)
class Reading:
    """How to read for one destination."""

    connect: Callable[[Callable[[], None]], Source]  # to the server that it follows, given a pulse
    directory: Path  # for pieces that do not fit in memory
    keys: Keyring | None
    settings: CopyConfig
    with_accounts: bool
    delayed: bool = False  # each piece will wait long, so many are read ahead
    takes: Callable[[Name], bool] = lambda name: True  # false for the tables that a copy to it leaves out
    hides: Callable[[Name, str], bool] = lambda table, column: False  # true for a column that no frontier may show
    announce: Callable[[], None] = lambda: None  # called when a piece is announced


class Reader:
    """Reads the pieces that a state calls for: its definitions if it lacks any, and else its rows.

    It works on a copy of the state, so it is void once anything but its own pieces has changed that.
    """

    def __init__(self, reading: Reading, scope: Scope) -> None:
        self._reading, self._scope = reading, scope.on(deepcopy(scope.state))
        self.estimates: dict[Name, int] = {}  # of each table's rows
        self.waiting_for = self._warned_of = ""
        self._pieces: deque[Piece] = deque()
        self._changed = threading.Condition()
        self._starting = False  # a position is being taken
        self._error: Exception | None = None
        self._closed = self._ended = False
        threading.Thread(target=self._run, name="copy", daemon=True).start()

    # For the destination's thread

    def head(self, wait_s: float = 0) -> Piece | None:
        """The next piece, perhaps not read yet. No later one will lie before what the binlog has now."""
        with self._changed:
            self._changed.wait_for(lambda: self._pieces or self._error or self._ended, wait_s)
            self._changed.wait_for(lambda: self._pieces or not self._starting)
            self.raise_if_failed()
            return self._pieces[0] if self._pieces else None

    def peek(self) -> Piece | None:
        with self._changed:
            return self._pieces[0] if self._pieces else None

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def pop(self) -> None:
        with self._changed:
            self._pieces.popleft().spool.close()
            self._changed.notify_all()

    @property
    def is_spent(self) -> bool:
        return self._ended and not self._pieces and not self._error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._pieces.clear()
            self._changed.notify_all()

    # Its own threads

    def _pulse(self) -> None:
        if self._closed or self._error:
            raise Stopped

    def _waiting(self, reason: str) -> None:
        self._set_starting(False)
        self.waiting_for = reason
        if reason.startswith("DDL") and reason != self._warned_of:
            log.warning("The copy is waiting for %s. It holds no lock meanwhile.", reason)
            self._warned_of = reason

    def _set_starting(self, starting: bool = True) -> None:
        with self._changed:
            self._starting = starting
            self._changed.notify_all()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            pass
        except Exception as error:
            is_servers = isinstance(error, pymysql.Error | OSError)
            self._error = self._error or (explain(error, "reading the copy") if is_servers else error)  # type: ignore[arg-type]

    def _run(self) -> None:
        with self._reporting(), ExitStack() as stack:
            self._source = source = stack.enter_context(self._reading.connect(self._pulse))
            query(source.connection, "SET wait_timeout = %s", 24 * 86400)
            self._session = session = open_session(source.login)
            stack.callback(session.abort)
            self._inventory = Inventory(session, source.server, self._reading.settings.question_marks)
            if self._scope.needs_definitions:
                self._read_definitions()
            else:
                query(session, "SET lock_wait_timeout = 5")  # DDL that waits for our view would otherwise hang us
                self._viewer = stack.enter_context(closing(Viewer(source, self._waiting)))
                self._pool = stack.enter_context(ThreadPoolExecutor(self._reading.settings.readers, "copy"))
                with self._reporting():
                    self._read_rows()
        self._ended = True
        self._set_starting(False)

    def _announce(self, position: Position) -> Piece:
        how = self._reading
        piece = Piece(position, Spool(how.directory, how.keys, 0 if how.delayed else _PIECE_MEMORY))
        with self._changed:
            self._pieces.append(piece)
            self.waiting_for = ""
            self._set_starting(False)
        how.announce()
        return piece

    def _read_definitions(self) -> None:
        """They are read without a lock, and again until the binlog shows that none changed meanwhile."""
        source, scope = self._source, self._scope
        account = read_account(source.connection)
        if lacking := account.lacks(privileges(source.server)):  # some would only hide things, with no error
            raise ReplicatorError(f"A copy needs more privileges on the source. Run: {account.grant(lacking)}")
        with_accounts = self._reading.with_accounts and scope.is_uncovered(Name("mysql", "user"))
        absent = {name.lower() for name in scope.state.tables}
        start = source.current_position()
        while True:
            await_logged_ddl(source)
            try:
                contents: Contents | Exception = self._inventory.read(
                    lambda name: scope.lacks(name) and self._reading.takes(name), self._pulse, with_accounts
                )
            except (pymysql.DatabaseError, ReplicatorError) as error:
                if not self._session.open:
                    raise
                contents = error
            self._set_starting()
            piece = self._announce(source.current_position())
            found = {table.listed.name for table in contents.tables} if isinstance(contents, Contents) else ()
            changed = redefined(source, start, piece.position, found)
            self._inventory.forget(changed)
            changed -= set() if with_accounts else {Name("mysql", "user")}
            if not any(self._may_be_copied(name, absent) for name in changed):
                break
            log.info("DDL changed %r while the definitions were read. Reading them again.", str(min(changed)))
            start = piece.position
            piece.done.set()
        if isinstance(contents, Exception):
            raise contents
        if NOTHING in scope.state.covered:  # otherwise building them would hold up the tables that are flowing
            contents.put_off_indexes()
        contents.describe_system_zone(lambda: describe_zone(source.connection))
        piece.contents = contents
        piece.done.set()

    def _may_be_copied(self, lower: Name, absent: set[Name]) -> bool:
        """A trigger's name stands where a table's would, so any name in a schema that gets a table counts."""
        return self._scope.is_widening or any(name.schema == lower.schema for name in absent)

    def _read_rows(self) -> None:
        settings, state = self._reading.settings, self._scope.state
        self._pace = Pace(state.rate or settings.rate, settings.busy_threads, self._pulse)
        if any(table.phase is Phase.INDEXING for table in state.tables.values()):  # any piece will have them added
            self._set_starting()
            self._announce(self._source.current_position()).done.set()
        # A logged statement cannot be cut at a frontier.
        logs_statements = query(self._source.connection, "SELECT @@global.binlog_format") != [("ROW",)]
        for group in self._groups(logs_statements):
            for bundle in [group.tables] if group.whole else self._viewer.bundles(group.tables, FIRST_ROWS * 10):
                while bundle:
                    self._await_room()
                    self._pace.rest(self._source.connection, self._waiting)
                    self._start_piece(bundle, whole=group.whole or logs_statements)
                    bundle = [table for table in bundle if table.name in state.tables]

    def _groups(self, logs_statements: bool) -> list[Group]:
        scope, connection = self._scope, self._source.connection
        found = {scope.fold(each.name): each for each in list_tables(self._session)}
        names = [name for name, table in scope.state.tables.items() if table.is_partial]
        listed = [found.get(name, Listed(name, "", "INNODB", 0))._replace(name=name) for name in names]
        self.estimates = {name: found[name].rows for name in scope.state.tables if name in found}
        keys = [
            key._replace(child=scope.fold(key.child), parent=scope.fold(key.parent))
            for key in read_foreign_keys(connection)
        ]
        # A repair that failed in pieces takes its neighbours along, so that no foreign key meets a stale row.
        whole = {name for name in names if scope.state.tables[name][:2] == (Phase.REPAIRING, True)}
        edges = [(key.child, key.parent) for key in keys]
        linked = reachable(whole, [*edges, *((parent, child) for child, parent in edges)])
        keys += [key._replace(child=key.parent, parent=key.child) for key in keys if key.child in linked]
        # A table that a statement has made start over would do so again while any other is unfinished.
        restarted = [name for name in names if logs_statements and scope.state.tables[name].whole]
        return in_copy_order(listed, keys, last=restarted)

    def _await_room(self) -> None:
        readers = self._reading.settings.readers
        ahead = _AHEAD_OF_A_DELAY if self._reading.delayed else readers + 1
        with self._changed:
            while len(self._pieces) >= ahead or sum(not p.done.is_set() for p in self._pieces) >= readers:
                self._changed.wait(_POLL_S)
                self._pulse()
        self._pulse()

    def _start_piece(self, bundle: list[Listed], *, whole: bool) -> None:
        """A table's turn comes only when those before it in the bundle, which may be its parents, are finished."""
        state = self._scope.state
        with ExitStack() as stack:
            with reading(f"table {bundle[0].name}"):
                view = self._viewer.open([table.name for table in bundle], self._set_starting)
            stack.enter_context(view)
            piece = self._announce(view.position)
            for name in (table.name for table in bundle):
                with reading(f"table {name}"):
                    parts = self._plan(view, name, piece.spool, whole=whole or state.tables[name].whole)
                if not parts:
                    piece.redefined, piece.parts = [name], []
                    piece.done.set()
                    raise Stopped
                piece.parts += parts
                if parts[-1].through:
                    state.put(name, state.tables[name]._replace(key=parts[-1].key, frontier=parts[-1].through))
                    break
                state.put(name, None)
            self._pool.submit(self._fill, piece, view, stack.pop_all())

    def _plan(self, view: View, name: Name, spool: Spool, *, whole: bool) -> list[Part]:
        """The table's next ranges. There are none if it is gone, or cannot go on from its frontier."""
        copied, listed = self._scope.state.tables[name], view.tables.get(name)
        if not listed or not listed.has_rows:
            return []
        found = self._inventory.current(listed)
        key: Key = ()
        if not (whole or listed.needs_lock or listed.kind == "SYSTEM VERSIONED"):
            key = found.stable(read_key(view.reader, name))
            key = tuple(takewhile(lambda column: not self._reading.hides(name, column.name), key))
        if copied.frontier and key != copied.key:
            if whole and not listed.needs_lock:  # only the rest of it, then
                return [Part(listed, found.table, copied.key, copied.frontier, None, spool)]
            return []
        rows = self._pace.rows_for(listed)
        count = self._pace.parts_for(name, rows) if copied.phase is Phase.LOADING else 1
        parts, after, is_unique = [], copied.frontier, len(key) == len(found.table.key or ())
        ends = bounds(view.reader, listed, key, after, math.ceil(rows / count), is_unique=is_unique)
        for _ in range(count):
            through = next(ends, None)
            parts.append(Part(listed, found.table, key, after, through, spool))
            if not (after := through):
                break
        self._pace.planned(rows if after else min(rows, listed.rows) if key else listed.rows)
        return parts

    def _fill(self, piece: Piece, view: View, ending: ExitStack) -> None:
        """Tables without transactions come first, since writes to them wait."""
        with self._reporting():
            with ending:
                locked = view.holder is not view.reader
                in_order = sorted(piece.parts, key=lambda part: not part.listed.needs_lock)
                for listed, parts in groupby(in_order, lambda part: part.listed):
                    if locked and not listed.needs_lock:
                        query(view.holder, "UNLOCK TABLES")
                        locked = False
                    with reading(f"table {listed.name}"):
                        self._read_table(view, listed, list(parts))
            piece.done.set()
        with self._changed:
            self._changed.notify_all()

    def _read_table(self, view: View, listed: Listed, parts: list[Part]) -> None:
        began, versioned = time.monotonic(), listed.kind == "SYSTEM VERSIONED"
        read = partial(read_images, view.connection_for(listed.name), self._source.server, with_history=versioned)
        for part in parts:
            where = range_sql(part.key, part.after, part.through) if part.after or part.through else ""
            part.fill(read(part.table, self._pulse, where, by_key=bool(where)))
        rows, size = sum(part.rows for part in parts), sum(part.size for part in parts)
        self._pace.measured(listed.name, rows, size, time.monotonic() - began)
