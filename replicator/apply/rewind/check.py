"""Whether a target's own tables let a change be taken back, and with which switches."""

from collections import defaultdict
from typing import NamedTuple

from replicator.apply.rewind import obstacles
from replicator.rules.foreign_keys import ForeignKey, read_foreign_keys
from thl.declared import SET_NULL
from thl.events import DELETE, NO_FOREIGN_KEY_CHECKS, Rows
from thl.mysql.client.catalogue import describe
from thl.mysql.client.server import Connection
from thl.tables import Table


class _Facts(NamedTuple):
    """What a rewind must know of one table."""

    obstacle: str | None = None
    generated: frozenset[int] = frozenset()  # the indexes of its generated columns
    is_sequence: bool = False
    loses_on_delete: ForeignKey | None = None
    loses_on_update: ForeignKey | None = None
    losing_bits: int = 0  # the columns whose update sets other rows' to NULL
    following_bits: int = 0  # the columns whose update other rows follow


class TargetCheck:
    """The target's tables and foreign keys, as they are when the rewind starts. No DDL lies in what it crosses."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._facts: dict[Table, _Facts] = {}
        self._children: defaultdict[str, list[ForeignKey]] = defaultdict(list)
        for key in read_foreign_keys(connection):
            self._children[str(key.parent).lower()].append(key)

    def obstacle(self, rows: Rows) -> str | None:
        """Worded to follow "seqno 7". `obstacles.of_change` has found none."""
        facts = self._of(rows.table)
        if not facts.obstacle and obstacles.left_out(rows) - facts.generated:
            return obstacles.partial_image(rows.table)
        if facts.obstacle or not obstacles.hides_cascades(rows):
            return facts.obstacle
        key = facts.loses_on_delete if rows.action == DELETE else None
        if facts.losing_bits and obstacles.updates_any(rows, facts.losing_bits):
            key = facts.loses_on_update
        return (
            key and f"changes {rows.table}, and the log lacks what foreign key {key.name} may have done to {key.child}"
        )

    def prepared(self, rows: Rows) -> Rows | None:
        """The rows as they are to be undone. None for a sequence: like AUTO_INCREMENT, it is not taken back.

        The target has had every state that a rewind passes, orphans too, so foreign keys need no checks. They stay
        on only where an update cascaded, so that it cascades back.
        """
        facts = self._of(rows.table)
        if facts.is_sequence:
            return None
        if (
            facts.following_bits
            and obstacles.hides_cascades(rows)
            and obstacles.updates_any(rows, facts.following_bits)
        ):
            return rows
        return rows._replace(flags=rows.flags | NO_FOREIGN_KEY_CHECKS)

    def _of(self, table: Table) -> _Facts:
        if table not in self._facts:
            self._facts[table] = self._read(table)
        return self._facts[table]

    def _read(self, logged: Table) -> _Facts:
        table = describe(self._connection, logged.schema, logged.name)
        if not table:
            return _Facts(f"changes {logged}, which the target does not have")
        if table.is_sequence:
            return _Facts(is_sequence=True)
        generated = frozenset(place for place, column in enumerate(table.columns) if column.generated)
        facts = _Facts(obstacles.of_table(table), generated)
        places = {column.name.lower(): place for place, column in enumerate(table.columns)}
        for key in self._children[str(table).lower()]:
            bits = sum(1 << places[name] for name in key.parent_columns if name in places)
            if key.cascades_deletes:
                facts = facts._replace(loses_on_delete=key)
            if losing := self._sets_null(key):
                facts = facts._replace(loses_on_update=losing, losing_bits=facts.losing_bits | bits)
            elif key.cascades_updates:
                facts = facts._replace(following_bits=facts.following_bits | bits)
        return facts

    def _sets_null(self, first: ForeignKey) -> ForeignKey | None:
        """A key with ON UPDATE SET NULL that an update may reach through this one."""
        reached = [first]
        for key in reached:  # it grows as the search goes on
            if key.on_update == SET_NULL:
                return key
            if key.cascades_updates:
                reached += [each for each in self._children[str(key.child).lower()] if each not in reached]
        return None
