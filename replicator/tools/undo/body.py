"""The part of the script that undoes the rows."""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import Final, NamedTuple

from replicator.apply.rewind.spool import CHUNK_BYTES, SealedFile
from replicator.tools.undo.changes import refusal
from replicator.tools.undo.script import Script
from replicator.tools.undo.shapes import FEW_ROWS
from replicator.tools.undo.statements import TableStatements
from replicator.tools.undo.tables import TableToday
from thl.errors import ReplicatorError
from thl.events import NO_FOREIGN_KEY_CHECKS, STATEMENT_END, UPDATE, Rows
from thl.mysql.rows import images_start
from thl.mysql.rows.inverse import with_rows
from thl.mysql.sql import Name

_JOINED_BYTES: Final = 64 << 10

_Event = tuple[int, TableToday, Rows]  # after its seqno and its table


class _Joined(NamedTuple):
    """Row events that followed each other, as one."""

    oldest: int
    newest: int
    table: TableToday
    rows: Rows


class Body:
    """The steps, in a temporary file. Updates of the `unchecked` tables run with foreign keys off."""

    def __init__(self, script: Script, unchecked: Container[Name], server_id: int, *, as_events: bool) -> None:
        self._script, self._unchecked, self._server_id, self._as_events = script, unchecked, server_id, as_events
        self._file = SealedFile()
        self._held = bytearray()
        self._statements: dict[TableToday, TableStatements] = {}

    def write(self, newest_first: Iterable[_Event]) -> None:
        shown = None
        for oldest, newest, table, rows in _joined(newest_first):
            seqnos = str(oldest) if oldest == newest else f"{oldest} to {newest}"
            if seqnos != shown:
                self._held += f"/* SEQ# = {seqnos} */\n".encode()
                shown = seqnos
            try:
                self._write_steps(table, rows, f"a row of {table.name} is not as seqno {seqnos} left it")
            except ReplicatorError as error:
                if oldest < newest:
                    error.args = (f"{str(error).rstrip('.')}. It may be in any seqno up to {newest}",)
                raise refusal(oldest, f"has a value of {table.name} that SQL cannot give: {error}") from None
            if len(self._held) >= CHUNK_BYTES:
                self._file.append(bytes(self._held))
                self._held.clear()

    def _write_steps(self, table: TableToday, rows: Rows, failure: str) -> None:
        if table not in self._statements:
            self._statements[table] = TableStatements(table, self._server_id, as_events=self._as_events)
        statements = self._statements[table]
        if rows.action == UPDATE and table.name in self._unchecked:
            rows = rows._replace(flags=rows.flags | NO_FOREIGN_KEY_CHECKS)
        checks_keys = not rows.flags & NO_FOREIGN_KEY_CHECKS
        self._held += self._script.session(checks_keys=checks_keys, lenient=statements.needs_lenient_mode)
        for piece in self._script.steps(statements.steps(rows), failure):
            self._held += piece

    @property
    def may_match_twice(self) -> bool:
        """Whether the steps change a key, or a row without one.

        Any other step leaves its row, or the value under its key, unlike what it looks for.
        """
        return any(not table.key or each.changed & table.key_bits for table, each in self._statements.items())

    def text(self) -> Iterator[bytes]:
        yield from self._file.chunks()
        yield bytes(self._held)

    def close(self) -> None:
        self._file.close()


def _joined(newest_first: Iterable[_Event]) -> Iterator[_Joined]:
    """Joins events of one kind, so that their rows can share statements."""
    for _, alike in groupby(newest_first, _kind):
        events, size = [], 0
        for event in alike:
            events.append(event)
            size += len(event[2].data)
            if size >= _JOINED_BYTES:
                yield from _join(events)
                events, size = [], 0
        yield from _join(events)


def _kind(event: _Event) -> object:
    _, table, rows = event
    return table, rows.action, rows.flags | STATEMENT_END, rows.data[: images_start(rows)]


def _join(events: list[_Event]) -> Iterator[_Joined]:
    """A few transactions stay apart, so that a failure names the very seqno."""
    parts = [events] if len(events) >= FEW_ROWS else [list(part) for _, part in groupby(events, lambda each: each[0])]
    for part in parts:
        (newest, table, rows), oldest = part[0], part[-1][0]
        if len(part) > 1:
            start = images_start(rows)
            rows = with_rows(rows, [each.data[start:] for _, _, each in reversed(part)])
        yield _Joined(oldest, newest, table, rows)
