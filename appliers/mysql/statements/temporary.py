"""Temporary tables: kept apart by the source's thread id, and missed aloud when a reconnect has lost them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pymysql

from appliers.mysql.server import query, quote
from appliers.mysql.statements.session import Session
from appliers.mysql.statements.state import StateTable
from appliers.mysql.statements.text import mentions
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.sql import Name, Summary

_COLUMNS = (
    "thread_id BIGINT NOT NULL, table_schema VARCHAR(64) NOT NULL, table_name VARCHAR(64) NOT NULL,"
    " PRIMARY KEY (thread_id, table_schema, table_name)"
)
_NO_THREAD = 2**32 - 1
_NO_SUCH_TABLE = (1049, 1146)
_REPAIR = (
    "Make the statement's change on the target by hand, and skip this transaction. "
    "With binlog_format = ROW on the source, this cannot happen."
)
# Stored code that makes the source flag a statement as its session's own, with no temporary table in sight.
_STORED_CODE = (("triggers", "action_statement"), ("routines", "routine_definition"), ("views", "view_definition"))

Held = tuple[int, Name]  # a source thread, and one of its tables


class TemporaryTables:
    def __init__(self, session: Session, state_schema: str) -> None:
        self._session = session
        self._connection = session.connection
        self._table = StateTable(session.connection, state_schema, "temporary_tables", _COLUMNS)
        self._recorded: set[Held] = {(thread, Name(schema, name)) for thread, schema, name in self._table.read()}
        self._lost = set(self._recorded)  # they went with the connection that made them
        self._open: set[Held] = set()
        self._code_explains_flag = False

    def holds(self, statement: Statement, summary: Summary) -> bool:
        """Whether the statement is about a temporary table that its thread has here."""
        return any((statement.thread_id, name) in self._open for name in summary.objects[:1])

    def only_drops_lost(self, statement: Statement, summary: Summary) -> bool:
        """If so they are forgotten, and nothing is left to run."""
        dropped = {(statement.thread_id, name) for name in summary.objects}
        if (summary.verb, summary.kind) != ("DROP", "TABLE") or not dropped or not dropped <= self._lost:
            return False
        self._lost -= dropped
        return True

    @contextmanager
    def in_thread_of(self, statement: Statement, summary: Summary) -> Iterator[None]:
        """Inside, the session sees the temporary tables that the source's session saw, and no others."""
        thread = statement.thread_id
        self._check_none_lost(statement, summary)
        self._check_none_unseen(statement, summary)
        switch = statement.thread_specific or summary.temporary or bool(_of(thread, self._open))
        if switch and not self._session.can_set("pseudo_thread_id"):
            switch = False
        if not switch:
            self._check_without_thread(statement, summary)
        with self._as_thread(thread if switch else None):
            redefines = summary.temporary or (summary.is_ddl and self.holds(statement, summary))
            yield
            if redefines:
                self._note(thread, summary.objects)

    @contextmanager
    def _as_thread(self, thread: int | None) -> Iterator[None]:
        if thread is None:
            yield
            return
        own = self._session.own_thread
        self._session.run(f"SET SESSION pseudo_thread_id = {thread:d}")
        try:
            yield
        finally:  # row changes must not land in the tables of a source thread that has our own id
            with suppress(pymysql.InterfaceError):
                self._session.run(f"SET SESSION pseudo_thread_id = {_NO_THREAD if _of(own, self._open) else own}")

    def _note(self, thread: int, names: Iterable[Name]) -> None:
        for name in names:
            self._lost.discard((thread, name))
            self._open.discard((thread, name))
            if self._definition(name).startswith("CREATE TEMPORARY"):
                self._open.add((thread, name))

    def _definition(self, name: Name) -> str:
        try:
            definition = query(self._connection, f"SHOW CREATE TABLE {quote(*name)}")[0][1]
        except pymysql.Error as error:
            if error.args[0] not in _NO_SUCH_TABLE:
                raise
            return ""
        return definition.decode(errors="replace") if isinstance(definition, bytes) else str(definition)

    def _is_real(self, name: Name) -> bool:
        listed = "SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
        return bool(query(self._connection, f"{listed} AND table_type <> 'TEMPORARY'", *name))

    def _check_none_lost(self, statement: Statement, summary: Summary) -> None:
        lost = _of(statement.thread_id, self._lost)
        if not lost or (summary.temporary and summary.verb == "DROP"):
            return
        # A trigger or function can use a table that the text does not name. If no real one has its name, that fails.
        hidden_use = statement.thread_specific and not summary.is_ddl
        named = {*summary.reads, *(() if summary.verb == "CREATE" else summary.objects)}
        for name in lost:
            if name in named or (hidden_use and self._is_real(name)):
                raise ReplicatorError(
                    f"A statement needs the temporary table {name} of source thread {statement.thread_id}, which was "
                    f"lost when the connection to the target closed. {_REPAIR}"
                )

    def _check_none_unseen(self, statement: Statement, summary: Summary) -> None:
        """The source flags a statement that used a temporary table, even one made before the log began."""
        if summary.temporary or (summary.is_ddl and summary.verb != "TRUNCATE") or not statement.thread_specific:
            return
        if _of(statement.thread_id, self._open) or mentions(statement, "CONNECTION_ID") or self._code_explains_flag:
            return
        searches = (
            f"SELECT 1 FROM information_schema.{view} WHERE LOWER({text}) REGEXP 'connection_id|temporary'"
            + (" AND routine_schema <> 'sys'" if view == "routines" else "")
            + (" AND table_schema <> 'sys'" if view == "views" else "")
            for view, text in (*_STORED_CODE, ("columns", "column_default"))
        )
        self._code_explains_flag = any(query(self._connection, f"{search} LIMIT 1") for search in searches)
        if not self._code_explains_flag:
            raise ReplicatorError(
                f"A statement used a temporary table of source thread {statement.thread_id} that the target never "
                f"saw created, perhaps because that was before replication began. {_REPAIR}"
            )

    def _check_without_thread(self, statement: Statement, summary: Summary) -> None:
        """Without pseudo_thread_id all temporary tables share one session, so their names must not meet."""
        if not (statement.thread_specific or summary.temporary or self._open):
            return
        if self._session.can_set("pseudo_thread_id"):
            return
        others = {name for thread, name in self._open if thread != statement.thread_id}
        created = summary.objects if summary.temporary and summary.verb == "CREATE" else ()
        unexplained = not (summary.is_ddl or summary.temporary or _of(statement.thread_id, self._open))
        if not others.isdisjoint((*summary.objects, *summary.reads)) or any(map(self._is_real, created)):
            reason = "uses a temporary table's name that another table has too"
        elif statement.thread_specific and (unexplained or mentions(statement, "CONNECTION_ID")):
            reason = "depends on the source's CONNECTION_ID()"
        else:
            return
        raise ReplicatorError(
            f"A statement {reason}, and the target does not let this account set pseudo_thread_id. "
            "Grant it SESSION_VARIABLES_ADMIN (5.7: SUPER; MariaDB: BINLOG REPLAY)."
        )

    def save(self) -> None:
        """Belongs in the transaction that moves the checkpoint."""
        held = self._open | self._lost
        for thread, name in held - self._recorded:
            self._table.put(thread, *name)
        for thread, name in self._recorded - held:
            self._table.remove(thread_id=thread, table_schema=name.schema, table_name=name.name)
        self._recorded = held

    def drop_all(self) -> None:
        """Commits, because 5.7 under GTIDs drops no temporary table inside a transaction."""
        if not self._open and not self._recorded:
            return
        in_transaction = self._session.in_transaction
        self._session.run("COMMIT")
        for thread, name in sorted(self._open):
            with self._as_thread(thread if self._session.can_set("pseudo_thread_id") else None):
                self._session.run(f"DROP TEMPORARY TABLE IF EXISTS {quote(*name)}")
                self._open.remove((thread, name))
        self._lost.clear()
        self.save()
        if in_transaction:
            self._session.ensure_transaction()


def _of(thread: int, tables: set[Held]) -> list[Name]:
    return sorted(name for holder, name in tables if holder == thread)
