"""Stops a target where one of its rules would otherwise lapse in silence."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Final

from replicator.apply.source_tables import SourceTables
from replicator.rules.column_ddl import hash_length
from replicator.rules.ddl_editor import computed_from_hidden
from replicator.rules.filters import spelled_out
from replicator.rules.plans import Plans, TablePlan
from replicator.rules.settings import TableRules
from replicator.schema.definition import Computed
from thl.errors import ReplicatorError
from thl.events import Event, Statement
from thl.mysql.sql import Name, Summary
from thl.mysql.sql.editing import mentions
from thl.mysql.sql.effects import calls, writes
from thl.mysql.sql.renames import rename_steps
from thl.mysql.sql.stored_code import StoredCode
from thl.tables import Table

log = logging.getLogger(__name__)

_MISSPELT: Final = 0.85  # how alike two names are, from 0 to 1, before one is taken for a slip of the other


class StatementGuard:
    """Passes a statement as it is, or raises. It sees the source's names."""

    def __init__(
        self, name: str, plans: Plans, source: SourceTables, stored_code_at: Callable[[int], StoredCode]
    ) -> None:
        self._name, self._plans, self._source, self._stored_code_at = name, plans, source, stored_code_at

    def __call__(self, statement: Statement, summary: Summary, event: Event) -> Sequence[Statement]:
        is_table = summary.kind in ("TABLE", "INDEX", "VIEW", "SEQUENCE")
        for name in summary.objects:
            self._plans.refuse_collision(name if is_table else Name(name.schema, ""))
        defines = summary.is_ddl or summary.temporary
        if not defines or (summary.kind == "TABLE" and summary.verb == "CREATE" and mentions(statement, "SELECT")):
            self._refuse_logged_changes(statement, summary, self._stored_code_at(event.seqno))
        elif summary.kind == "TABLE":
            for old, new in _moves(statement, summary):
                self._refuse_other_rules(self._plans.of(old), self._plans.of(new), summary.verb)
            if summary.verb == "ALTER":
                self._refuse_new_hashes(self._plans.of(summary.objects[0]), event.seqno)
        return [statement]

    def _refuse_logged_changes(self, statement: Statement, summary: Summary, code: StoredCode) -> None:
        """Rules work on rows. A statement would bring hidden values in its text, or read what the target lacks."""
        if not self._plans.rules.tables and not self._plans.rules.shared:
            return
        for name, doing in _touched(statement, summary, code):
            plan = self._plans.of(name)
            only_adds = doing == "INSERT" and not plan.reshapes and not plan.shared
            if not plan.is_whole and not only_adds and self._plans.wanted.wants(*name):
                raise _logged(f"{'reads' if doing == 'SELECT' else 'writes'} {name}, which has rules on this target")
        fired, called = set(writes(statement, summary)), set(calls(statement)) if code.codes else set()
        for each in code.codes:
            if each.fired_by in fired or (each.kind != "VIEW" and each.name in called):
                raise _logged(f"runs {each}, which may read a table that has rules on this target")

    def _refuse_other_rules(self, old: TablePlan, new: TablePlan, verb: str) -> None:
        if not old.has_rules_of(replace(new, skip=old.skip) if verb == "CREATE" else new):
            doing = f"creates {new.source} like" if verb == "CREATE" else f"gives {new.source} the rows of"
            raise ReplicatorError(
                f"A statement {doing} {old.source}, and the target has other rules for each. Give both names the "
                "same rules in its `tables`, and bring it online."
            )
        if verb != "CREATE" and old.target.name != old.source.name and not old.shadow and not new.shadow:
            log.warning("Target %s renames %r to %r, as the source did", self._name, str(old.target), str(new.target))

    def _refuse_new_hashes(self, plan: TablePlan, seqno: int) -> None:
        """The target cannot hash its rows again, since it lacks their values."""
        hashed = [name for name, mask in plan.masks.items() if mask == "hash"]
        if not hashed or plan.shadow:  # a shadow is altered while it is empty
            return
        before, after = (self._source.columns(plan.source, at) for at in (seqno - 1, seqno))
        for name in (name for name in hashed if name in before and name in after):
            old, new = before[name].sql_type, after[name].sql_type
            if old and new and hash_length(old) != hash_length(new):
                raise ReplicatorError(
                    f"A statement changes column {name} of {plan.source} from {old} to {new}, which changes its "
                    "hashes. Make the same change on the target, skip this transaction, and run `trepctl copy` for it."
                )


def _moves(statement: Statement, summary: Summary) -> list[tuple[Name, Name]]:
    """Each table whose rows or columns go to another name, with that name."""
    if summary.verb == "RENAME":
        return [(step.old, step.new) for step in rename_steps(statement)]
    if summary.verb == "CREATE" and mentions(statement, "LIKE") and not mentions(statement, "REFERENCES"):
        return [(like, summary.objects[0]) for like in summary.reads]
    return list(pairwise(summary.objects)) if summary.verb == "ALTER" else []


def _touched(statement: Statement, summary: Summary, code: StoredCode) -> Iterator[tuple[Name, str]]:
    """The tables that a statement writes or reads, by itself or through stored code, and what it does to each."""
    yield from writes(statement, summary) or ((name, "CREATE") for name in summary.objects if summary.kind == "TABLE")
    yield from ((table, "UPDATE") for table, _ in code.unnamed_writes(statement, summary))
    views = {each.name: each.reads for each in code.codes if each.kind == "VIEW"}
    pending = list(summary.reads)
    while pending:
        yield (name := pending.pop()), "SELECT"
        pending += views.pop(name, ())


def _logged(what: str) -> ReplicatorError:
    return ReplicatorError(
        f"The source logged a statement, and not its rows, that {what}. Set binlog_format = ROW there. Then skip this "
        "transaction, and run `trepctl repair` for the tables that it changed."
    )


class RowGuard:
    """Gives the plan for a table's rows, unless a rule that names nothing may have been meant for them.

    It also raises if a column that the target gets is computed from one that it must not get.

    A table or column may be created later, so `settle` first waits until the history knows all that the source has.
    """

    def __init__(self, plans: Plans, source: SourceTables, settle: Callable[[], None]) -> None:
        self._plans, self._source, self._settle = plans, source, settle
        self._matched: set[str] = set()  # the patterns that are known to match a table
        self._seen: defaultdict[str, set[str]] = defaultdict(set)  # by pattern, the columns that its tables have had

    def plan(self, table: Table, event: Event) -> TablePlan:
        name, seqno = Name(table.schema, table.name), event.seqno
        self._plans.refuse_collision(name)
        plan, columns = self._plans.of(name), {column.name.lower() for column in table.columns}
        if "" not in columns and self._lapse(plan, columns, seqno):
            self._settle()
            if lapse := self._lapse(plan, columns, seqno):
                raise ReplicatorError(f"{lapse} Correct or remove that rule, and bring the target online.")
        if "" not in columns and plan.hidden & columns:
            self._refuse_computed(table, plan, event)
        return plan

    def _refuse_computed(self, table: Table, plan: TablePlan, event: Event) -> None:
        """Rows hold the values of generated columns too, and the target may never have seen the table's DDL."""
        seqnos = (event.seqno, sys.maxsize) if event.is_copy else (event.seqno,)  # a copy may be of a later moment

        def ask() -> Computed | None:
            return next((found for at in seqnos if (found := self._source.computed(table, at)) is not None), None)

        if (computed := ask()) is None:
            self._settle()
            computed = ask()
        if computed is None:
            raise ReplicatorError(
                f"It is not known whether a column of {plan.source} is computed from one that the target must not get. "
                "Run `replicator schema reload`, or behind a relay, run it upstream and restart this service. If the "
                "table has changed since, give its definition at this seqno to `replicator schema set`."
            )
        logged = {column.name.lower() for column in table.columns}
        for name, inputs in computed:
            if name in logged - plan.hidden and (hidden := plan.hidden.intersection(inputs)):
                raise computed_from_hidden(plan, f"column {name}", min(hidden))

    def _lapse(self, plan: TablePlan, columns: set[str], seqno: int) -> str | None:
        matching = dict(self._plans.matching(plan.source)) | dict(self._plans.matching(plan.original))
        for pattern, rules in self._plans.rules.tables.items():
            if pattern in matching:
                if column := self._lost_column(pattern, rules, plan, columns, seqno):
                    return f'The target has a rule for column {column} of "{pattern}", and {plan.source} has none.'
            elif pattern not in self._matched and self._may_be_meant(pattern, rules, plan, columns):
                if not self._tables(pattern, seqno):
                    return f'The target has rules for "{pattern}", which matches no table. Are they for {plan.source}?'
                self._matched.add(pattern)
        return None

    def _tables(self, pattern: str, seqno: int) -> list[Name]:
        return self._source.from_now_on(lambda name: pattern in dict(self._plans.matching(name)), seqno)

    def _may_be_meant(self, pattern: str, rules: TableRules, plan: TablePlan, columns: set[str]) -> bool:
        """It may if the names are nearly the same, or the table has a column that only that rule would protect."""
        unprotected = ({*rules.ignore_columns, *rules.mask} - plan.hidden | rules.where.keys() - plan.where) & columns
        is_near = SequenceMatcher(None, pattern.lower(), str(plan.source).lower()).ratio() >= _MISSPELT
        return (is_near and plan.is_whole) or (bool(unprotected) and self._source.knows_all)

    def _lost_column(
        self, pattern: str, rules: TableRules, plan: TablePlan, columns: set[str], seqno: int
    ) -> str | None:
        """A column that the rules name, and that was neither dropped nor is yet to be added."""
        if not (missing := sorted(rules.columns - columns)):
            return None
        if not spelled_out([pattern]):  # it holds for those of its tables that have the column
            seen = self._seen[pattern]
            for name in () if seen.issuperset(missing) else self._tables(pattern, -1):
                seen |= self._source.all_names(name)[0]
            return next((column for column in missing if column not in seen and self._source.knows_all), None)
        if rules.where and columns.isdisjoint(plan.where):
            return next(iter(rules.where))
        versions = [*self._source.column_lists(plan.original), (seqno, columns)]
        versions.sort(key=lambda version: version[0])
        return next((column for column in missing if not _is_accounted_for(column, versions, plan, seqno)), None)


def _is_accounted_for(column: str, versions: list[tuple[int, set[str]]], plan: TablePlan, seqno: int) -> bool:
    """A column that went as another came may have been renamed, so the other must have its rules."""
    if any(column in names for at, names in versions if at > seqno):
        return True
    arrivals = [after - before for (_, before), (_, after) in pairwise(versions) if column in before - after]
    return bool(arrivals) and (not arrivals[-1] or plan.rules_of(column) in map(plan.rules_of, arrivals[-1]))
