"""Lets a MySQL target take the rows of a table whose parent table, or some of its rows, it does not get."""

from collections.abc import Callable
from typing import Final

from replicator.rules.foreign_keys import ForeignKey, holds_on_target, refuse_ruled_cascades
from replicator.rules.plans import Plans
from thl.errors import ReplicatorError
from thl.events import DELETE, INSERT, NO_FOREIGN_KEY_CHECKS, Change, Event, Rows, Statement
from thl.mysql.rows import ABSENT, decode
from thl.mysql.sql import Name, Summary, TokenReader, summarize
from thl.mysql.sql.effects import writes
from thl.mysql.sql.secrets import error_detail

_MAY_CHANGE_KEYS: Final = (b"RENAME", b"DROP", b"CHANGE", b"REPLACE")


class ForeignKeys:
    """The step that turns foreign key checks off where the target lacks the parent. The source has made them.

    Without checks the server runs no cascades either, so they stay on for a change that may start one.
    `read` gives the target's keys. They are read again, before the next rows, after DDL that may have changed them.
    """

    def __init__(self, plans: Plans, read: Callable[[], list[ForeignKey]]) -> None:
        self._plans, self._wanted, self._read = plans, plans.wanted, read
        self._stale = True
        self._redefines = False  # the event in hand may change keys, once it has been applied
        self._new_orphan: Name | None = None  # made by the event in hand, which may bring its rows too
        self._orphans: dict[Name, ForeignKey] = {}  # by child in lower case, a key whose parent rows may be missing
        self._partial: set[Name] = set()  # the parents of those keys
        self._children: dict[Name, list[ForeignKey]] = {}  # by parent in lower case

    def __call__(self, event: Event, _ending: Event) -> Event:
        if not self._stale and not self._orphans and Statement not in map(type, event.changes):
            return event
        self._redefines, self._new_orphan = False, None
        changes = tuple(map(self._change, event.changes))
        self._stale |= self._redefines
        return event._replace(changes=changes)

    def _change(self, change: Change) -> Change:
        if isinstance(change, Rows):
            self._refresh()
            if self._needs_checks_off(change) and not self._may_cascade(change):
                return change._replace(flags=change.flags | NO_FOREIGN_KEY_CHECKS)
        elif isinstance(change, Statement) and not change.is_savepoint:
            summary = summarize(change)
            needs_checks_off = self._ddl_needs_checks_off if summary.is_ddl else self._dml_needs_checks_off
            if needs_checks_off(change, summary):
                return change._replace(options={**change.options, "foreign_key_checks": 0})
        return change

    def _refresh(self) -> None:
        if not self._stale:
            return
        keys, wants = self._read(), self._wanted.wants
        refuse_ruled_cascades(keys, self._plans)
        loose = [key for key in keys if wants(*key.child) and not holds_on_target(key, self._plans)]
        self._orphans = {key.child.lower(): key for key in loose}
        self._partial = {key.parent.lower() for key in loose}
        self._children = {}
        for key in keys:
            self._children.setdefault(key.parent.lower(), []).append(key)
        self._stale = False

    def _needs_checks_off(self, rows: Rows) -> bool:
        table = Name(rows.table.schema, rows.table.name).lower()
        is_orphan = table in self._orphans or table == self._new_orphan
        return (is_orphan and rows.action != DELETE) or (table in self._partial and rows.action != INSERT)

    def _may_cascade(self, rows: Rows) -> bool:
        """Whether it changes a column that a child follows. A column whose name is not known may be one."""
        keys = self._children.get(Name(rows.table.schema, rows.table.name).lower(), ())
        if rows.action == DELETE:
            return any(key.cascades_deletes for key in keys)
        followed = {column for key in keys if key.cascades_updates for column in key.parent_columns}
        if rows.action == INSERT or not followed:
            return False
        places = [
            n for n, column in enumerate(rows.table.columns) if column.name.lower() in followed or not column.name
        ]
        return any(
            before and after and after[place] is not ABSENT and after[place] != before[place]
            for before, after in decode(rows)
            for place in places
        )

    def _ddl_needs_checks_off(self, statement: Statement, summary: Summary) -> bool:
        """It does if it names a parent that is filtered out, or may copy such a parent's child as it rebuilds it."""
        if summary.kind not in ("TABLE", "INDEX", "DATABASE") or not summary.objects:
            return False
        table, parents = summary.objects[0], _parents(statement, summary)
        unchecked = self._wanted.wants(*table) and not all(self._is_whole(table, parent) for parent in parents)
        if unchecked:
            self._new_orphan = table.lower()
        elif summary.verb in ("ALTER", "OPTIMIZE") or summary.kind == "INDEX":
            self._refresh()
            unchecked = any(name.lower() in self._orphans for name in summary.objects)
        capitals = statement.sql.upper()
        if parents or (self._children and any(word in capitals for word in _MAY_CHANGE_KEYS)):
            self._redefines = True
        return unchecked

    def _is_whole(self, child: Name, parent: Name) -> bool:
        return self._wanted.wants(*parent) and self._plans.of(child).is_whole and self._plans.of(parent).is_whole

    def _dml_needs_checks_off(self, statement: Statement, summary: Summary) -> bool:
        self._refresh()
        written = [write for write in writes(statement, summary) if self._wanted.wants(*write.table)]
        checked = (self._orphans.get(table.lower()) for table, action in written if action != "DELETE")
        if not (key := next(filter(None, checked), None)):
            return False
        if _ignores_errors(statement) and statement.options.get("foreign_key_checks", 1):
            raise ReplicatorError(
                f"A statement writes {key.child} with IGNORE, so foreign key {key.name} decided which rows it "
                f"wrote, and the target's `do` and `ignore` leave out the parent {key.parent}. Use binlog_format "
                "= ROW on the source. Make this change on the target by hand, and skip this transaction.",
                detail=error_detail(statement),
            )
        return not any(
            child.cascades_deletes
            if action == "DELETE"
            else child.cascades_updates and _may_set_parent_column(statement, child)
            for table, action in written
            if action != "INSERT"
            for child in self._children.get(table.lower(), ())
        )


def _parents(statement: Statement, summary: Summary) -> list[Name]:
    """The tables after REFERENCES. One with no schema is in the child's."""
    found = []
    if b"REFERENCES" in statement.sql.upper():
        reader = TokenReader(statement)
        while not reader.done:
            if reader.take("."):
                reader.next()  # a column may be named like a keyword
            elif reader.next().keyword == "REFERENCES":
                found.append(reader.name(summary.objects[0].schema))
    return found


def _ignores_errors(statement: Statement) -> bool:
    """The server logs LOAD DATA LOCAL with IGNORE. IGNORE 1 LINES and IGNORE INDEX are other clauses."""
    reader = TokenReader(statement)
    reader.skip_to({"IGNORE", "INTO", "SET", "SELECT"})
    return reader.take("IGNORE") and not reader.take_any("INDEX", "KEY")


def _may_set_parent_column(statement: Statement, key: ForeignKey) -> bool:
    reader = TokenReader(statement)
    reader.skip_to({"SET", "DUPLICATE"})
    while not reader.done and not reader.at("WHERE"):
        if reader.peek().text.lower() in key.parent_columns and reader.peek(1).keyword in ("=", ":"):
            return True
        reader.skip()
    return False
