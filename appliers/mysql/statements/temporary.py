"""Temporary tables, kept apart by the source's thread id.

The target stops with an error if a statement needs a temporary table that a reconnect destroyed.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pymysql

from appliers.mysql.statements.session import Session
from appliers.mysql.statements.state import StateTable
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.catalogue import definition
from thl.mysql.client.errors import NO_SUCH_TABLE
from thl.mysql.client.server import query, quote
from thl.mysql.sql import Name, Summary, tokens
from thl.mysql.sql.editing import mentions

_COLUMNS = (
    "thread_id BIGINT NOT NULL, table_schema VARCHAR(64) NOT NULL, table_name VARCHAR(64) NOT NULL,"
    " PRIMARY KEY (thread_id, table_schema, table_name)"
)
_NO_THREAD = 2**32 - 1
_REPAIR = (
    "Make the statement's change on the target by hand, and skip this transaction. "
    "With binlog_format = ROW on the source, this cannot happen."
)
_DDL_ON_TEMPORARY = {("TRUNCATE", "TABLE"), ("ALTER", "TABLE"), ("CREATE", "INDEX"), ("DROP", "INDEX")}
# Stored code that makes the source flag a statement on a table as its session's own, with no temporary table in sight.
# Within a CALL the flag stays up, so any procedure that names the table will do.
_FLAGGING_CODE = [
    f"SELECT %s FROM information_schema.{view} WHERE {schema} <> 'sys' AND LOWER({text}) REGEXP '{words}' LIMIT 1"
    for view, schema, text, words in (
        ("routines", "routine_schema", "IFNULL(routine_definition, 'prepare')", "connection_id|temporary|prepare"),
        ("triggers", "trigger_schema", "action_statement", "connection_id|temporary"),
        ("events", "event_schema", "event_definition", "connection_id|temporary"),
        ("views", "table_schema", "view_definition", "connection_id"),
        ("columns", "table_schema", "column_default", "connection_id"),
    )
] + [
    "SELECT 1 FROM information_schema.routines WHERE routine_schema <> 'sys' AND routine_type = 'PROCEDURE'"
    " AND INSTR(CAST(LOWER(routine_definition) AS BINARY), CAST(%s AS BINARY)) LIMIT 1"
]

Held = tuple[int, Name]  # a source thread, and one of its tables


class TemporaryTables:
    """The temporary tables that the source's sessions have open, as the target's session holds them."""

    def __init__(self, session: Session, state_schema: str) -> None:
        self._session = session
        self._connection = session.connection
        self._table = StateTable(session.connection, state_schema, "temporary_tables", _COLUMNS)
        self._recorded: set[Held] = {(thread, Name(schema, name)) for thread, schema, name in self._table.read()}
        self._lost = set(self._recorded)  # they went with the connection that made them
        self._open: set[Held] = set()
        self._source_logs_statements = False
        self._flagged_by_code: set[str] = set()  # tables whose flagged statements stored code accounts for

    def folded(self, summary: Summary) -> Summary:
        """With its names as the target compares them, which is how the other methods need it."""
        if not self._session.server.folds_case:
            return summary
        objects, reads = (tuple(name.lower() for name in names) for names in (summary.objects, summary.reads))
        return summary._replace(objects=objects, reads=reads)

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

    def drop_of_held(self, statement: Statement, summary: Summary) -> Statement | None:
        """A DROP TEMPORARY, cut down to the tables that are here. Its default schema may be long gone."""
        self._lost -= {(statement.thread_id, name) for name in summary.objects}
        held = ", ".join(quote(*name) for name in summary.objects if (statement.thread_id, name) in self._open)
        sql = f"DROP TEMPORARY TABLE IF EXISTS {held}".encode()
        return statement._replace(sql=sql, schema="", options={}, error_code=0) if held else None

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
            if self._is_temporary(name):
                self._open.add((thread, name))

    def _is_temporary(self, name: Name) -> bool:
        try:
            return bool(definition(self._connection, "TABLE", *name)[1].startswith(b"CREATE TEMPORARY"))
        except pymysql.Error as error:
            if error.args[0] not in NO_SUCH_TABLE:
                raise
            return False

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
        if summary.is_ddl and not (self._source_logs_statements and summary[:2] in _DDL_ON_TEMPORARY):
            return  # a ROW log has no temporary tables
        self._source_logs_statements |= not summary.temporary
        if summary.temporary or not _flag_tells(statement, summary) or _of(statement.thread_id, self._open):
            return
        table = summary.objects[0].name.lower() if summary.objects else ""
        if table in self._flagged_by_code or mentions(statement, "CONNECTION_ID"):
            return
        if not any(query(self._connection, search, table) for search in _FLAGGING_CODE):
            raise ReplicatorError(
                f"A statement used a temporary table of source thread {statement.thread_id} that the target never "
                f"saw created, perhaps because that was before replication began. {_REPAIR}"
            )
        self._flagged_by_code.add(table)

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
        elif (unexplained and _flag_tells(statement, summary)) or (
            statement.thread_specific and mentions(statement, "CONNECTION_ID")
        ):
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


def _flag_tells(statement: Statement, summary: Summary) -> bool:
    """Whether the source flagged it as its session's own, and not just for being a DELETE that joins tables."""
    if not statement.thread_specific or summary.verb != "DELETE":
        return statement.thread_specific
    words = (token.keyword for token in tokens(statement))
    first = next((word for word in words if word not in ("DELETE", "LOW_PRIORITY", "QUICK", "IGNORE")), "")
    return first == "FROM" and not mentions(statement, "USING", "SELECT", "TABLE")


def _of(thread: int, tables: set[Held]) -> list[Name]:
    return sorted(name for holder, name in tables if holder == thread)
