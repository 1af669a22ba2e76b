"""What became of a table and its columns after a seqno, by the DDL that the log holds."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Final, NamedTuple

from replicator.schema.ddl import operations as op
from replicator.schema.ddl.alteration import Alteration
from replicator.schema.ddl.elements import ColumnClause
from thl.events import Statement
from thl.mysql.sql import Name

# What pt-online-schema-change and gh-ost call the original, once its altered copy has taken its name.
_REPLACED_BY_COPY: Final = r"_+{0}_(old|del|\d+_del)|_+\d{{4}}(_\d\d){{2}}T\d\d(_\d\d){{2}}_{0}_old"


class FollowedColumn(NamedTuple):
    """A logged column as it is at the end of the log."""

    name: str
    redefined: bool = False  # its type may have changed


class FollowedTable(NamedTuple):
    """A logged table as it is at the end of the log."""

    name: Name
    columns: tuple[FollowedColumn | None, ...]  # for each logged column; None if it was dropped
    altered_at: int | None = None  # the last seqno that changed its columns
    lost: str = ""  # why there is no such table, or why it cannot be followed


class Lineage:
    """The DDL from some seqno to the end of the log. Give it every statement, in order, before asking it."""

    def __init__(self, *, fold_case: bool) -> None:
        self._fold_case = fold_case
        self._seqnos: list[int] = []
        self._operations: list[op.Operation] = []

    def note(self, statement: Statement, seqno: int) -> None:
        summary = op.summarize_ddl(statement)
        if summary and not summary.temporary:
            for operation in op.operations(statement, summary):
                self._seqnos.append(seqno)
                self._operations.append(operation)

    def version(self, seqno: int) -> int:
        """The same for two seqnos that have no DDL between them. A CREATE ... SELECT comes before its own rows."""
        return bisect_right(self._seqnos, seqno)

    def follow(self, name: Name, columns: Iterable[str], version: int) -> FollowedTable:
        followed = FollowedTable(name, tuple(map(FollowedColumn, columns)))
        for seqno, operation in zip(self._seqnos[version:], self._operations[version:], strict=True):
            followed = self._after(followed, operation, seqno)
            if followed.lost:
                break
        return followed

    def fold(self, name: Name) -> Name:
        return name.lower() if self._fold_case else name

    def _after(self, followed: FollowedTable, operation: op.Operation, seqno: int) -> FollowedTable:
        ours = self.fold(followed.name)
        match operation:
            case op.Alter(name, change) if self.fold(name) == ours and _changes_columns(change):
                columns = tuple(column and _altered(column, change) for column in followed.columns)
                return followed._replace(columns=columns, altered_at=seqno)
            case op.Rename(name, new_name) if self.fold(name) == ours:
                if not re.fullmatch(_REPLACED_BY_COPY.format(re.escape(name.name)), new_name.name):
                    return followed._replace(name=new_name)
                columns = tuple(column and column._replace(redefined=True) for column in followed.columns)
                return followed._replace(columns=columns, altered_at=seqno)
            case op.Drop(name) | op.Create(name, replaces=True) if self.fold(name) == ours:
                return followed._replace(lost=f"seqno {seqno} dropped it")
            case op.DropDatabase(schema) if self.fold(Name(schema, "")).schema == ours.schema:
                return followed._replace(lost=f"seqno {seqno} dropped its schema")
            case op.Lose(name, reason) if name == op.EVERY_TABLE or self.fold(name) == ours:
                return followed._replace(lost=f"the DDL of seqno {seqno} cannot be followed: {reason}")
        return followed


def _changes_columns(change: Alteration) -> bool:
    declares = any(isinstance(clause, ColumnClause) for clause in change.clauses)
    return declares or bool(change.dropped or change.renamed or change.converts) or change.versioned is not None


def _altered(column: FollowedColumn, change: Alteration) -> FollowedColumn | None:
    """Every clause of one ALTER means the columns as they were before it, so two names can be swapped."""
    old = column.name.lower()
    if old in change.dropped:
        return None
    for clause in change.clauses:
        if isinstance(clause, ColumnClause) and clause.replaces == old:
            return FollowedColumn(clause.name, redefined=True)
    name = change.renamed[old][0] if old in change.renamed else column.name
    return FollowedColumn(name, column.redefined or bool(change.converts))
