"""A logged table as it is today: its name, its columns, its key, and what else a change to it sets off."""

from dataclasses import dataclass
from functools import cached_property

from replicator.apply.rewind import obstacles
from replicator.schema import SchemaHistory
from replicator.schema.matching import decodable
from replicator.tools.undo.fields import Field
from replicator.tools.undo.lineage import FollowedTable, Lineage
from thl.declared import Reference
from thl.errors import ReplicatorError
from thl.mysql.client.catalogue import TargetTable, describe, read_links
from thl.mysql.client.server import Connection, identify, query_text
from thl.mysql.rows import JsonDialect
from thl.mysql.rows import types as t
from thl.mysql.sql import Name
from thl.mysql.sql.quoting import quote
from thl.tables import Family, Table

_TRIGGERS = (
    "SELECT trigger_schema, trigger_name, event_manipulation FROM information_schema.triggers"
    " WHERE event_object_schema = %s AND event_object_table = %s"
)
_MAY_UPDATE_ITSELF = frozenset({t.TIMESTAMP, t.TIMESTAMP2, t.DATETIME, t.DATETIME2})


class Obstacle(Exception):
    """Why a table's changes cannot be undone, worded to follow "seqno 7"."""


@dataclass(eq=False)
class TableToday:
    """What the script must know to undo changes that were logged for `logged`."""

    logged: Table  # with its column names
    name: Name
    fields: list[Field]  # the logged columns that still exist and that a statement can set
    key: list[Field]  # they find one row; none if nothing does
    self_updating: list[str]  # columns that may have ON UPDATE CURRENT_TIMESTAMP
    altered_at: int | None
    children: list[Reference]  # foreign keys to it that change their own tables' rows
    triggers: set[tuple[str, str]]  # names, with the action that fires each
    refers_to_itself: bool  # through a foreign key, so that its rows depend on each other
    catalogue: TargetTable | None  # None if the server could not be asked

    @cached_property
    def path(self) -> bytes:
        return quote(*self.name).encode()

    def bits(self, names: tuple[str, ...] | list[str]) -> int:
        """A bit for the logged index of each of today's columns."""
        lower = {name.lower() for name in names}
        return sum(1 << field.index for field in self.fields if field.name.lower() in lower)

    def is_generated(self, index: int) -> bool:
        """Whether a logged column is known to be generated."""
        name = self.logged.columns[index].name.lower()
        columns = self.catalogue.columns if self.catalogue and not self.field_bits >> index & 1 else ()
        return any(column.generated and column.name.lower() == name for column in columns)

    @cached_property
    def key_bits(self) -> int:
        return sum(1 << field.index for field in self.key)

    @cached_property
    def field_bits(self) -> int:
        return sum(1 << field.index for field in self.fields)

    @cached_property
    def order_bits(self) -> int:
        """The columns whose changes may be valid in one order only: those of unique keys, and those referred to."""
        catalogue = self.catalogue
        if not catalogue or catalogue.index_columns:
            return -1
        if catalogue.unique_keys and len(self.fields) < len(catalogue.columns):
            return -1  # a unique key may be on a generated column
        places = [place for key in (catalogue.primary_key, *catalogue.unique_keys) for place in key]
        referenced = [name for child in self.children for name in child.parent_columns]
        return self.bits([*referenced, *(catalogue.columns[place].name for place in places)])

    @cached_property
    def clock_bits(self) -> int:
        """The columns that are known to have ON UPDATE CURRENT_TIMESTAMP. Any later write changes them too."""
        return self.bits(self.self_updating) & ~self.key_bits if self.catalogue and self.key else 0


class Tables:
    """Works out each table from the log's DDL, the schema history and, if there is a connection, the server."""

    def __init__(self, history: SchemaHistory, lineage: Lineage, end: int, connection: Connection | None) -> None:
        self._history, self._lineage, self._end, self._connection = history, lineage, end, connection
        self.server = identify(connection) if connection else None
        self._known: dict[tuple[Table, int], TableToday | None] = {}

    def name_today(self, name: Name, seqno: int) -> Name | None:
        """Folded, so that it can be compared. None if the table is gone."""
        followed = self._lineage.follow(name, (), self._lineage.version(seqno))
        return None if followed.lost else self._lineage.fold(followed.name)

    def of(self, table: Table, seqno: int) -> TableToday | None:
        """None for a sequence: like AUTO_INCREMENT, it is not taken back. Raises Obstacle."""
        key = table, self._lineage.version(seqno)
        if key not in self._known:
            self._known[key] = self._work_out(self._history.describe_at(table, seqno), key[1])
        return self._known[key]

    def _work_out(self, logged: Table, version: int) -> TableToday | None:
        followed = self._lineage.follow(Name(logged.schema, logged.name), (c.name for c in logged.columns), version)
        if followed.lost:
            raise Obstacle(f"changes {logged}, and {followed.lost}")
        if not decodable(logged):
            raise Obstacle(f"changes {logged}, whose columns are not known there. See `replicator schema show`")
        catalogue = describe(self._connection, *followed.name) if self._connection else None
        if catalogue and catalogue.is_sequence:
            return None
        if catalogue and (obstacle := obstacles.of_table(catalogue)):
            raise Obstacle(obstacle)
        fields = self._fields(logged, followed, catalogue)
        if catalogue:
            self_updating = [column.name for column in catalogue.columns if column.on_update]
        else:
            self_updating = [field.name for field in fields if field.column.type in _MAY_UPDATE_ITSELF]
        children = [each.reference for each in self._history.declared_at(followed.name, self._end).cascades]
        key, triggers = _key(logged, fields, catalogue), self._triggers(followed.name)
        links = read_links(self._connection, followed.name) if self._connection else []
        refers_to_itself = any(link.parent == link.child for link in links)
        return TableToday(
            logged,
            followed.name,
            fields,
            key,
            self_updating,
            followed.altered_at,
            children,
            triggers,
            refers_to_itself,
            catalogue,
        )

    def _fields(self, logged: Table, followed: FollowedTable, catalogue: TargetTable | None) -> list[Field]:
        dialect = JsonDialect.TEXT if logged.family is Family.MARIADB else JsonDialect.MYSQL_8
        dialect = self.server.json_dialect if self.server else dialect
        columns = {column.name.lower(): column for column in catalogue.columns} if catalogue else {}
        fields = []
        for index, (column, became) in enumerate(zip(logged.columns, followed.columns, strict=True)):
            if not became or column.hidden or column.name.startswith("!hidden!"):
                continue
            today = columns.get(became.name.lower())
            if catalogue and not today:
                raise ReplicatorError(
                    f"{followed.name} has no column `{became.name}` on the source, and "
                    "the log does not show what became of it. "
                    "Let the service extract the rest of the binlog, and try again."
                )
            if not (today and today.generated):
                fields.append(Field(index, column, became, today, dialect))
        return fields

    def _triggers(self, name: Name) -> set[tuple[str, str]]:
        """MySQL shows an account only some triggers, and the history has those that the log's DDL made."""
        fold = self._lineage.fold
        codes = self._history.stored_code_at(self._end).codes
        found = {(str(c.name), c.fired_by.action) for c in codes if c.fired_by and fold(c.fired_by.table) == fold(name)}
        listed = query_text(self._connection, _TRIGGERS, *name) if self._connection else []
        return found | {(f"{schema}.{trigger}", action) for schema, trigger, action in listed}


def _key(logged: Table, fields: list[Field], catalogue: TargetTable | None) -> list[Field]:
    by_name = {field.name.lower(): field for field in fields}
    if catalogue:
        # A unique key that has an expression is listed with its other parts only.
        keys = [catalogue.primary_key, *(() if catalogue.index_columns else catalogue.unique_keys)]
        candidates = [[by_name.get(catalogue.columns[place].name.lower()) for place in key] for key in keys]
    else:
        candidates = [[next((field for field in fields if field.index == index), None) for index in logged.key or ()]]
    for candidate in candidates:
        usable = [field for field in candidate if field and not field.column.nullable]
        if usable and len(usable) == len(candidate):
            return usable
    return []
