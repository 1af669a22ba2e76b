"""Gives rows and statements the names, columns and rows of their tables' plans."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from replicator.apply.source_tables import SourceTables
from replicator.apply.target_catalogue import TargetCatalogue
from replicator.rules.images import RowRewriter
from replicator.rules.plans import Plans, TablePlan
from replicator.rules.renaming import Renaming, may_be_renamed
from replicator.rules.shadows import is_copying_trigger
from replicator.rules.table_ddl import Surroundings, fitted
from thl.events import Change, Event, Rows, Statement
from thl.mysql.sql import Name, Summary
from thl.mysql.sql.stored_code import StoredCode
from thl.tables import Table

log = logging.getLogger(__name__)

_CACHED_TABLES: Final = 10_000
_CHANGES: Final = Event._fields.index("changes")
_new: Final = tuple.__new__  # a third of the cost of `_replace`, which a rename would pay for every change


class ReshapeRows:
    """The step that rewrites rows. `plan_of` gives the plan for a table in an event, or raises."""

    def __init__(
        self, plans: Plans, plan_of: Callable[[Table, Event], TablePlan], target: TargetCatalogue | None
    ) -> None:
        self._plans, self._plan_of, self._target = plans, plan_of, target
        self._renamed: dict[Table, Table] = {}  # of tables whose images stay as they are
        self._rewriters: dict[Table, RowRewriter] = {}
        self._asked_target = False

    def __call__(self, event: Event, _ending: Event) -> Event:
        renamed = self._renamed
        changes: list[Change] = []
        for change in event.changes:
            if type(change) is not Rows:
                changes.append(change)
            elif table := renamed.get(change.table):
                changes.append(_new(Rows, (table, *change[1:])))
            else:
                changes += (self._rewriters.get(change.table) or self._rewriter(change.table, event))(change)
        return _new(Event, (*event[:_CHANGES], tuple(changes), *event[_CHANGES + 1 :]))

    def note(self, statement: Statement, summary: Summary, _event: Event) -> Sequence[Statement]:
        """A statement step that changes nothing. After DDL, what the target has told of its columns may not hold."""
        if summary.is_ddl and self._asked_target:
            self._rewriters.clear()
        return [statement]

    def _rewriter(self, table: Table, event: Event) -> RowRewriter:
        if len(self._renamed) + len(self._rewriters) > _CACHED_TABLES:
            self._renamed.clear()
            self._rewriters.clear()
        plan = self._plan_of(table, event)
        theirs = self._target.columns(plan.target) if plan.added and self._target else ()
        self._asked_target |= plan.shared or bool(theirs)
        rewriter = self._rewriters[table] = RowRewriter(table, plan, self._plans, theirs)
        if rewriter.keeps_images and not plan.shared:
            self._renamed[table] = rewriter.table
        return rewriter


class ReshapeStatements:
    """Fits a statement to the plans of the tables that it names."""

    def __init__(
        self,
        name: str,
        plans: Plans,
        source: SourceTables,
        stored_code_at: Callable[[int], StoredCode],
        target: TargetCatalogue | None,
    ) -> None:
        self._name, self._plans, self._source = name, plans, source
        self._stored_code_at, self._target = stored_code_at, target

    def __call__(self, statement: Statement, summary: Summary, event: Event) -> Sequence[Statement]:
        plans = self._plans
        if not summary.is_ddl and not summary.temporary and not may_be_renamed(statement, plans):
            return [statement._replace(schema=plans.schema(statement.schema))]
        table = summary.objects[0] if summary.objects else Name("", "")
        around = Surroundings(lambda: list(self._source.columns(table, event.seqno)))
        if self._target:
            around = around._replace(target_has=partial(self._target.has_key, plans.of(table).target))
        if not (cut := fitted(statement, summary, plans, around)):
            return []
        renaming = Renaming(cut, summary, plans, self._stored_code_at(event.seqno - 1))
        creates_trigger = self._target and (summary.verb, summary.kind) == ("CREATE", "TRIGGER")
        return [] if creates_trigger and self._leaves_out(renaming, summary) else [renaming.result()]

    def _leaves_out(self, renaming: Renaming, summary: Summary) -> bool:
        """A trigger's work is in the log as rows, and a logged statement on such a table stops the target anyway."""
        trigger, plan = summary.objects[0], self._plans.of(summary.objects[-1])
        if plan.shared or (not plan.is_whole and is_copying_trigger(trigger.name)):
            return True
        if column := renaming.ignored_column():
            log.warning("Target %s leaves out trigger %r: it ignores column %r", self._name, str(trigger), column)
        return bool(column)
