"""The triggers, routines and views that a statement makes the target run, from the target's own catalogue."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

import pymysql

from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.catalogue import ABSENT, HIDDEN, definition
from thl.mysql.client.errors import code_of
from thl.mysql.client.server import Connection, Server, query_text
from thl.mysql.sql import Name, Summary, TokenReader, UnreadableError, summarize
from thl.mysql.sql.effects import Write, calls, writes, writes_in_body
from thl.mysql.sql.queries import TableFinder

_CACHED_TABLES: Final = 4096
_TRIGGERS: Final = """
    SELECT trigger_name FROM information_schema.triggers
    WHERE event_object_schema = %s AND event_object_table = %s AND event_manipulation = %s
"""
_ROUTINES: Final = """
    SELECT routine_type, routine_schema, routine_name FROM information_schema.routines WHERE routine_schema <> 'sys'
"""


class Text(NamedTuple):
    """SQL that will run: a logged statement, or the definition of stored code."""

    title: str  # such as "trigger shop.stamp"; empty for the logged statement
    statement: Statement
    writes: tuple[Write, ...]
    reads: tuple[Name, ...]
    calls: tuple[Name, ...] = ()


class ReachedCode:
    """It keeps what it has read of the catalogue, so make a new one after DDL.

    Every branch of the code counts as reached.
    """

    def __init__(self, connection: Connection, server: Server) -> None:
        self._connection, self._server = connection, server
        self._thread = 0  # of the source, where its temporary tables may hide real ones
        self._table = lru_cache(_CACHED_TABLES)(self._read_table)
        self._triggers = lru_cache(_CACHED_TABLES)(self._read_triggers)
        self._code = lru_cache(_CACHED_TABLES)(self._read_code)

    def forget_temporary_tables(self) -> None:
        self._table.cache_clear()

    def texts(self, statement: Statement, summary: Summary) -> list[Text]:
        """The statement's own comes first."""
        self._thread = statement.thread_id if statement.thread_specific else 0
        sql = statement.sql.lower() if self._routines else b""
        may_call = any(not word.isascii() or word in sql for word in self._routine_words)  # spares most the lexer
        called = tuple(calls(statement)) if may_call else ()
        found = [Text("", statement, tuple(writes(statement, summary)), summary.reads, called)]
        seen = set()
        for text in found:  # which grows
            for each in self._next_to(text):
                if (key := (each.title, each.writes)) not in seen:
                    seen.add(key)
                    found.append(each)
        return found

    def table(self, name: Name) -> Statement | None:
        """Its CREATE TABLE. None for a view, or if there is no such table."""
        found = self._table(name, self._thread)
        return found if isinstance(found, Statement) else None

    def _next_to(self, text: Text) -> Iterator[Text]:
        for write in text.writes:
            yield from self._triggers(write)
            if isinstance(view := self._table(write.table, self._thread), Text):
                yield view
                yield text._replace(writes=tuple(Write(table, write.action) for table in view.reads))
        yield from (view for name in text.reads if isinstance(view := self._table(name, self._thread), Text))
        for name in text.calls:
            package = Name(text.statement.schema, name.schema)
            for kind, routine in (*self._routines.get(name.lower(), ()), *self._routines.get(package.lower(), ())):
                yield self._code(kind, routine)

    @cached_property
    def _routines(self) -> dict[Name, list[tuple[str, Name]]]:
        found: dict[Name, list[tuple[str, Name]]] = {}
        for kind, schema, name in query_text(self._connection, _ROUTINES):
            found.setdefault(Name(schema, name).lower(), []).append((kind, Name(schema, name)))
        return found

    @cached_property
    def _routine_words(self) -> set[bytes]:
        """A logged statement can call no procedure."""
        callable_ = (name for name, kinds in self._routines.items() if any(kind != "PROCEDURE" for kind, _ in kinds))
        return {name.name.partition("`")[0].encode() for name in callable_}

    def _read_triggers(self, write: Write) -> list[Text]:
        names = query_text(self._connection, _TRIGGERS, *write.table, write.action)
        return [self._code("TRIGGER", Name(write.table.schema, name)) for (name,) in names]

    def _read_code(self, kind: str, name: Name) -> Text:
        title, (_, mode, sql, *_) = f"{kind.lower()} {name}", definition(self._connection, kind, *name)
        if sql is None:
            has_privilege = self._server.is_mysql(8, 0, 20)
            raise _hidden(title, "SHOW_ROUTINE ON *.*" if has_privilege else "SELECT ON mysql.proc")
        code = Statement(sql, name.schema, self._server.family, 0, {"sql_mode": mode.decode()})
        finder = TableFinder(TokenReader(code))
        with suppress(UnreadableError):
            finder.scan()
        return Text(title, code, tuple(writes_in_body(code)), tuple(finder.read), tuple(calls(code)))

    def _read_table(self, name: Name, _thread: int) -> Statement | Text | None:
        """A table's definition, or a view's text."""
        if not name.schema:  # so it can only be a name that the statement gives to a query
            return None
        try:
            _, sql, *of_view = definition(self._connection, "TABLE", *name)
        except pymysql.Error as error:
            if code_of(error) in HIDDEN:
                raise _hidden(str(name), "SELECT and SHOW VIEW on it") from None
            if code_of(error) in ABSENT:
                return None
            raise
        create = Statement(sql, name.schema, self._server.family, 0, {})
        return Text(f"view {name}", create, (), summarize(create).reads, tuple(calls(create))) if of_view else create


def _hidden(title: str, grant: str) -> ReplicatorError:
    return ReplicatorError(
        f"A logged statement uses {title}, and this account cannot read its definition, to see whether it gives the "
        f"same values as on the source. On the target, grant the account {grant}."
    )
