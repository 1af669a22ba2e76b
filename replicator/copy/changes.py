"""What the binlog's changes mean for a destination whose copy is unfinished."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Final

from replicator.copy.frontier import within
from replicator.copy.keys import Unordered
from replicator.copy.objects import generated
from replicator.copy.scope import Scope
from replicator.copy.state import NOTHING, Phase, TableCopy
from thl.events import NO_FOREIGN_KEY_CHECKS, Change, Rows, Statement
from thl.mysql.bookkeeping import BEFORE_REPAIR
from thl.mysql.sql import Name, Summary, summarize
from thl.mysql.sql.editing import Words, mentions, rewritten
from thl.mysql.sql.effects import calls
from thl.mysql.sql.quoting import quote
from thl.mysql.sql.renames import rename_steps
from thl.mysql.sql.stored_code import StoredCode
from thl.tables import Family

log = logging.getLogger(__name__)

_OF_TABLES: Final = frozenset({"TABLE", "INDEX", "VIEW", "SEQUENCE"})
# With these an ALTER may reorder the key, drop rows, or fill a column with values that depend on the other rows.
_UNSAFE: Final = frozenset(
    {"PRIMARY", "CONVERT", "IGNORE", "IMPORT", "DISCARD", "VERSIONING", "AUTO_INCREMENT", "SERIAL", "REFERENCES"}
    | {"UUID", "UUID_SHORT", "RAND", "NEXTVAL", "SYSDATE"}
)
_BEFORE_A_COLUMN: Final = frozenset({"CHANGE", "MODIFY", "DROP", "COLUMN", "EXISTS"})


def add_indexes(name: Name, table: TableCopy, family: Family) -> Statement:
    sql = f"ALTER TABLE {quote(*name)} {table.indexes}".encode(errors="surrogateescape")
    return generated(family, name.schema, sql)


class ChangeFilter:
    """Gives each change as the destination is to get it, and keeps the state in step with DDL.

    Where a change cannot be applied to a partial table exactly, it is dropped and the table starts over. With `adopts`,
    so does a RENAME that brings a table into the filter. With `repairs`, a finished table starts over as a repair.
    """

    def __init__(
        self, scope: Scope, stored_code_at: Callable[[int], StoredCode], *, adopts: bool, repairs: bool
    ) -> None:
        self.upsets = 0  # counts the changes that make pieces in hand void
        self.linked: Collection[Name] = ()  # the tables with foreign keys, as child or parent
        self._scope, self._state, self._stored_code_at = scope, scope.state, stored_code_at
        self._adopts, self._repairs = adopts, repairs

    def __call__(self, change: Change, seqno: int) -> Sequence[Change]:
        if isinstance(change, Rows):
            return self._rows(change)
        if not isinstance(change, Statement) or change.is_savepoint:
            return [change]
        summary = summarize(change)
        if summary.kind in ("USER", "ROLE"):
            return [] if self._scope.is_uncovered(Name("mysql", "user")) else [change]
        if not summary.objects:
            return [] if NOTHING in self._state.covered else [change]
        if not summary.is_ddl or (summary[:2] == ("CREATE", "TABLE") and mentions(change, "SELECT")):
            return self._logged_write(change, summary, seqno)
        return self._table_ddl(change, summary) if summary.kind in _OF_TABLES else self._other_ddl(change, summary)

    def _rows(self, rows: Rows) -> list[Rows]:
        name = self._scope.fold(Name(rows.table.schema, rows.table.name))
        table = self._state.tables.get(name)
        if self._scope.lacks(name):
            return []
        if not (table and table.is_partial):
            return [rows._replace(flags=rows.flags | NO_FOREIGN_KEY_CHECKS) if name in self._state.unchecked else rows]
        try:
            return within(rows, table.key, table.frontier) if table.frontier else []
        except Unordered:
            log.warning("A change to %r cannot be placed in key order. It is copied again, in one piece.", str(name))
            self.start_over(name, whole=True)
            return []

    def start_over(self, name: Name, *, whole: bool = False) -> None:
        """From now on the table misses every change, until its rows are read again."""
        table = self._state.tables.get(name)
        if (table and (table.is_absent or (table.is_partial and not table.frontier))) or not self._scope.wants(name):
            return
        repairs = self._repairs and not (table and table.phase in (Phase.LOADING, Phase.INDEXING))
        if table or not self._scope.is_uncovered(name):
            self._set(name, TableCopy(Phase.REPAIRING if repairs else Phase.STALE, whole))

    def _set(self, name: Name, table: TableCopy | None) -> None:
        if self._state.tables.get(name) != table:
            self._state.put(name, table)
            self.upsets += 1

    def _misses_changes(self, name: Name) -> bool:
        table = self._state.tables.get(name)
        return self._scope.lacks(name) or bool(table and table.is_partial)

    def _folded(self, names: Iterable[Name]) -> list[Name]:
        return [self._scope.fold(name) for name in names]

    def _logged_write(self, statement: Statement, summary: Summary, seqno: int) -> list[Statement]:
        """A statement log. What stored code reads is not known, so it may be any unfinished table."""
        if not self._scope.is_busy:
            return [statement]
        code = self._stored_code_at(seqno)
        named = self._folded(summary.objects) if summary.kind == "TABLE" else []
        written = [*named, *self._folded(table for table, _ in code.unnamed_writes(statement, summary))]
        used = {name.lower() for name in (*written, *summary.reads, *calls(statement))}
        runs_code = any(Name.lower(each.fired_by.table if each.fired_by else each.name) in used for each in code.codes)
        # Which rows IGNORE leaves out depends on foreign keys, and what REPLACE replaces on unique indexes.
        ignores = any(name in self.linked for name in written) and mentions(statement, "IGNORE")
        lacks_indexes = any(name in self._state.tables and self._state.tables[name].indexes for name in written)
        uses_unfinished = any(map(self._misses_changes, (*written, *self._folded(summary.reads))))
        if not (runs_code or ignores or lacks_indexes or uses_unfinished):
            return [statement]
        if summary.verb == "CREATE":
            return self._dropped(statement, summary)
        for name in written:
            if not code.is_view(name):
                self.start_over(name, whole=True)
        return []

    def _other_ddl(self, statement: Statement, summary: Summary) -> list[Statement]:
        """On a schema, or on stored code."""
        scope, schema = self._scope, self._scope.fold(Name(summary.objects[0].schema, ""))
        if scope.is_uncovered(schema) or (summary.kind == "TRIGGER" and any(map(scope.lacks, summary.objects[1:]))):
            return []
        if summary[:2] == ("DROP", "DATABASE"):
            for name in [name for name in self._state.tables if name.schema == schema.schema]:
                self._set(name, None)
        if summary[:2] == ("DROP", "TRIGGER") and scope.needs_definitions and not mentions(statement, "EXISTS"):
            words = Words(statement)  # it does not name its table, which may be one that is lacking
            return [rewritten(statement, [words.after(words.find("TRIGGER")[0], "IF EXISTS")])]
        return [statement]

    def _table_ddl(self, statement: Statement, summary: Summary) -> list[Statement]:
        scope, tables = self._scope, self._state.tables
        objects, reads = self._folded(summary.objects), self._folded(summary.reads)
        steps = self._moves(statement, summary)
        parents = self._mentioned(statement) if mentions(statement, "REFERENCES") else []
        if (
            any(map(scope.lacks, (*objects, *reads)))
            or (self._adopts and any(scope.wants(new) and not scope.wants(old) for old, new in steps))
            or (mentions(statement, "EXCHANGE", "CONVERT") and steps and any(map(self._misses_changes, objects)))
            or self._swaps_loading(steps)
            or any(self._misses_changes(parent) for parent in parents if parent not in objects)
        ):
            return self._dropped(statement, summary)
        table = tables.get(objects[0])
        if table and table.frontier and summary.verb == "ALTER" and _voids_frontier(statement, table):
            self.start_over(objects[0])
            if scope.lacks(objects[0]):
                return self._dropped(statement, summary)
        if table and table.phase is Phase.REPAIRING:
            statement = statement._replace(options={**statement.options, BEFORE_REPAIR: 1})
        if self._state.unchecked and (steps or mentions(statement, "REFERENCES")):
            self._state.unchecked.clear()
            self._state.touch()
            self.upsets += 1
        self.upsets += bool(parents)  # the order of the tables may have changed
        if summary.verb == "CREATE" and mentions(statement, "REPLACE") and summary.kind != "INDEX":
            self._set(objects[0], None)
        removes = summary.verb == "DROP" and summary.kind != "INDEX"
        needs_indexes = not removes and summary.verb in ("CREATE", "ALTER", "DROP")
        first = self._late_indexes([*objects, *reads, *parents], statement.family) if needs_indexes else []
        for name in objects if removes else ():
            self._set(name, None)
        for old, new in () if mentions(statement, "EXCHANGE") else steps:
            moved = tables.get(old)
            self._set(old, None)
            self._set(new, moved)
        return [*first, statement]

    def _moves(self, statement: Statement, summary: Summary) -> list[tuple[Name, Name]]:
        """Each table whose rows go to another name, with that name."""
        if summary.verb == "RENAME":
            return [(self._scope.fold(step.old), self._scope.fold(step.new)) for step in rename_steps(statement)]
        old, *others = self._folded(summary.objects)
        steps = [(old, new) for new in others] if summary.verb == "ALTER" else []
        return [*steps, *((new, old) for _, new in steps)] if mentions(statement, "EXCHANGE") else steps

    def _swaps_loading(self, steps: list[tuple[Name, Name]]) -> bool:
        """Whether one table takes another's name, and either is half loaded.

        A stream takes that for the end of an online schema change, and keeps the rows that it had under the name.
        """
        olds, tables = [old for old, _ in steps], self._state.tables
        is_swap = any(new in olds[:place] for place, (_, new) in enumerate(steps))
        return is_swap and any(old in tables and tables[old].phase is Phase.LOADING for old in olds)

    def _mentioned(self, statement: Statement) -> list[Name]:
        """The unfinished tables that it may name."""
        words = {token.text.lower() for token in Words(statement).tokens}
        return [name for name in self._state.tables if name.name.lower() in words]

    def _late_indexes(self, names: Iterable[Name], family: Family) -> list[Statement]:
        """DDL may name an index that is waiting for the rows, so those are added first."""
        statements = []
        for name in names:
            if (table := self._state.tables.get(name)) and table.indexes:
                statements.append(add_indexes(name, table, family))
                self._set(name, None if table.phase is Phase.INDEXING else table._replace(indexes=""))
        return statements

    def _dropped(self, statement: Statement, summary: Summary) -> list[Statement]:
        """In place of the DDL, each table that it defines is copied as it is afterwards."""
        scope, names = self._scope, self._folded(summary.objects)
        if summary.verb not in ("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"):
            return []
        existed: dict[Name, bool] = {}
        for old, new in self._moves(statement, summary):
            existed.setdefault(old, True)
            existed.setdefault(new, False)
        creates = summary.verb == "CREATE" and summary.kind != "INDEX" and not mentions(statement, "REPLACE", "EXISTS")
        for name in names:
            table = self._state.tables.get(name)
            if scope.wants(name) and not scope.lacks(name):
                log.info("DDL on %r cannot be applied during its copy. It is copied afresh.", str(name))
                phase = Phase.STALE if table or existed.get(name, not creates) else Phase.NEW
                self._set(name, TableCopy(phase, is_view=summary.kind == "VIEW"))
        return []


def _voids_frontier(alter: Statement, table: TableCopy) -> bool:
    words, key = Words(alter), {column.name.lower() for column in table.key}
    pairs = zip(words.keywords, words.tokens[1:], strict=False)
    changes_key = any(before in _BEFORE_A_COLUMN and token.text.lower() in key for before, token in pairs)
    return changes_key or not _UNSAFE.isdisjoint(words.keywords) or bool(words.find("DEFAULT", "("))
