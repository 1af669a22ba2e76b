"""Leaves out a view that a MySQL target cannot create, because the filter has left out what the view reads."""

import logging
from collections.abc import Callable, Sequence

from replicator.apply.transforms.filter import if_exists
from replicator.rules.filters import Filter
from thl.events import Event, Statement
from thl.mysql.sql import Name, Summary, TokenReader
from thl.mysql.sql.effects import calls
from thl.mysql.sql.stored_code import StoredCode

log = logging.getLogger(__name__)


class Views:
    """The statement step that keeps a filtered target's views to those that it can have. It comes after the filter.

    `lacks` names the first of some tables and functions that the target does not have. `ignored_column` names a column
    that a view reads and the target's rules leave out.
    """

    def __init__(
        self,
        target: str,
        wanted: Filter,
        stored_code_at: Callable[[int], StoredCode],
        lacks: Callable[[Sequence[Name], Sequence[Name]], Name | None],
        ignored_column: Callable[[Statement, Summary, int], str | None] = lambda *_: None,
    ) -> None:
        self._ignored_column = ignored_column
        self._target, self._wanted, self._stored_code_at, self._lacks = target, wanted, stored_code_at, lacks

    def __call__(self, statement: Statement, summary: Summary, event: Event) -> Sequence[Statement]:
        if (summary.verb, summary.kind) == ("RENAME", "TABLE"):
            return [] if self._renames_what_was_left_out(summary, event.seqno) else [statement]
        if summary.kind != "VIEW" or not summary.objects:
            return [statement]
        if summary.verb == "DROP":
            return [if_exists(statement, "VIEW")]
        missing = self._missing(statement, summary, event) or self._ignored_column(statement, summary, event.seqno)
        if not missing:
            return [self._created_if_missing(statement, summary)]
        view = summary.objects[0]
        log.warning("Target %s leaves out view %r: it does not get %r", self._target, str(view), str(missing))
        replaces = summary.verb == "ALTER" or TokenReader(statement).at("CREATE", "OR")
        return [_drop(statement)] if replaces else []

    def _missing(self, statement: Statement, summary: Summary, event: Event) -> Name | None:
        """A table, view or function that the view reads and the target lacks, if there is one."""
        code = self._stored_code_at(event.seqno)
        tables = [
            name for name in summary.reads if event.is_copy or code.is_view(name) or not self._wanted.wants(*name)
        ]
        functions = [
            name
            for name in calls(statement)
            if name.schema != statement.schema
            and name != summary.objects[0]
            and not self._wanted.wants_schema(name.schema)
        ]
        return self._lacks(tables, functions) if tables or functions else None

    def _renames_what_was_left_out(self, summary: Summary, seqno: int) -> bool:
        before, after = self._stored_code_at(seqno - 1), self._stored_code_at(seqno)
        return all(
            (before.is_view(name) or after.is_view(name)) and self._lacks([name], ()) for name in summary.objects
        )

    def _created_if_missing(self, statement: Statement, summary: Summary) -> Statement:
        """An ALTER may give a view that was left out a definition that the target can have."""
        if summary.verb != "ALTER" or not self._lacks(summary.objects[:1], ()):
            return statement
        reader = TokenReader(statement)
        verb = reader.skip_past("ALTER")
        return statement._replace(sql=statement.sql[: verb.start] + b"CREATE" + statement.sql[verb.end :])


def _drop(statement: Statement) -> Statement:
    """Of the view that a statement defines, so that the target does not keep its older definition."""
    reader = TokenReader(statement)
    reader.skip_past("VIEW")
    return statement._replace(sql=b"DROP VIEW IF EXISTS " + reader.written_name()[1])
