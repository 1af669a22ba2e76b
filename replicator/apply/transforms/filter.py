"""Leaves out the changes to tables that a target does not want. docs/streams.md states the rules."""

from collections.abc import Callable, Sequence
from typing import Final

from replicator.rules.filters import Filter
from thl.errors import ReplicatorError
from thl.events import STATEMENT_END, Change, Event, FileBlock, Rows, Statement
from thl.mysql.sql import Name, Summary, TokenReader, summarize
from thl.mysql.sql.editing import mentions
from thl.mysql.sql.secrets import error_detail
from thl.mysql.sql.stored_code import StoredCode

_OF_THE_SCHEMA: Final = frozenset({"DATABASE", "PROCEDURE", "FUNCTION", "EVENT", "PACKAGE", "TRIGGER"})
_OF_ACCOUNTS: Final = frozenset({"USER", "ROLE"})
_TABLE_BY_TABLE: Final = frozenset({"DROP", "ANALYZE", "OPTIMIZE", "REPAIR"})


class TableFilter:
    """The step that applies `do` and `ignore`. It stops at a statement that it can neither keep nor leave out."""

    def __init__(self, wanted: Filter, stored_code_at: Callable[[int], StoredCode]) -> None:
        self._wanted, self._stored_code_at = wanted, stored_code_at

    def __call__(self, event: Event, _ending: Event) -> Event:
        """Blocks of a file whose LOAD DATA is in a later fragment stay. They change nothing by themselves."""
        wants = self._wanted.wants
        kept: list[Change] = []
        for change in event.changes:
            if isinstance(change, Rows):
                if wants(change.table.schema, change.table.name):
                    kept.append(change)
                elif change.flags & STATEMENT_END and kept and isinstance(last := kept[-1], Rows):
                    kept[-1] = last._replace(flags=last.flags | STATEMENT_END)
            elif isinstance(change, FileBlock) or change.is_savepoint:
                kept.append(change)
            elif statement := self._statement(change, event.seqno):
                kept.append(statement)
            elif change.load:
                kept = [each for each in kept if not (isinstance(each, FileBlock) and each.file_id == change.load[0])]
        changes = tuple(kept)
        return event if changes == event.changes else event._replace(changes=changes)

    def _statement(self, statement: Statement, seqno: int) -> Statement | None:
        """The statement as the target is to run it, or None to leave it out."""
        summary, wants = summarize(statement), self._wanted.wants
        if summary.kind in _OF_ACCOUNTS:
            return statement if wants("mysql", "user") else None
        if summary.kind == "TRIGGER" and len(summary.objects) > 1:
            return statement if wants(*summary.objects[1]) else None
        if summary.kind in _OF_THE_SCHEMA:
            wanted = [name for name in summary.objects if self._wanted.wants_schema(name.schema)]
        else:
            wanted = [name for name in summary.objects if wants(*name)]
        unwanted = [name for name in summary.objects if name not in wanted]
        if not wanted and not unwanted:
            return statement
        if not wanted:
            self._refuse_unnamed_writes(statement, summary, seqno)
            return None
        if unwanted and summary.verb in _TABLE_BY_TABLE:
            return _narrowed(statement, wanted)
        if unwanted:
            raise _mixed(statement, seqno, f"changes both {wanted[0]} and {unwanted[0]}")
        unread = [name for name in summary.reads if not wants(*name)]
        if unread and _takes_rows(statement, summary):
            raise _mixed(statement, seqno, f"changes {wanted[0]} by reading {unread[0]}")
        if (summary.verb, summary.kind) == ("DROP", "TRIGGER"):
            return if_exists(statement, "TRIGGER")
        return statement

    def _refuse_unnamed_writes(self, statement: Statement, summary: Summary, seqno: int) -> None:
        """A statement log has no trace of what a trigger, function or view made a statement write."""
        if summary.verb in ("CREATE", "ALTER", "DROP") and not (
            summary.kind == "TABLE" and mentions(statement, "SELECT")
        ):
            return
        for table, code in self._stored_code_at(seqno).unnamed_writes(statement, summary):
            if self._wanted.wants(*table):
                raise _mixed(statement, seqno, f"changes {table}, through {code}, by way of {summary.objects[0]}")


def _takes_rows(statement: Statement, summary: Summary) -> bool:
    """A view or a CREATE TABLE ... LIKE needs only another table's definition."""
    return summary.kind != "VIEW" and (summary.verb != "CREATE" or mentions(statement, "SELECT"))


def _narrowed(statement: Statement, wanted: Sequence[Name]) -> Statement:
    """A statement on a list of tables, with only the wanted ones, as they were written."""
    reader, sql = TokenReader(statement), statement.sql
    reader.skip_past("TABLE", "TABLES", "VIEW", "SEQUENCE")
    reader.take("IF", "EXISTS")
    start, listed = reader.peek().start, [reader.written_name()]
    while reader.take(","):
        listed.append(reader.written_name())
    kept = b", ".join(text for name, text in listed if name in wanted)
    return statement._replace(sql=sql[:start] + kept + sql[reader.offset :])


def if_exists(statement: Statement, kind: str) -> Statement:
    """A DROP of a trigger or view does not name its tables, so a filtered target may never have had it."""
    reader = TokenReader(statement)
    end = reader.skip_past(kind).end
    if reader.at("IF", "EXISTS"):
        return statement
    return statement._replace(sql=statement.sql[:end] + b" IF EXISTS " + statement.sql[end:].lstrip())


def _mixed(statement: Statement, seqno: int, what: str) -> ReplicatorError:
    return ReplicatorError(
        f"A statement {what}, and the target's `do` and `ignore` pass only the first. Change them to pass both or "
        f"neither, or make the change on the target by hand and run: trepctl online -skip-seqno {seqno}",
        detail=error_detail(statement),
        seqno=seqno,
    )
