"""A server's foreign keys, and the rule that no filter or rule may cut through one that cascades."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from replicator.rules.filters import Filter
from replicator.rules.plans import Plans, TablePlan
from thl.errors import ReplicatorError
from thl.mysql.client.server import Connection, query_text
from thl.mysql.sql import Name

_CHANGE_CHILD_ROWS: Final = ("CASCADE", "SET NULL")


class ForeignKey(NamedTuple):
    """A constraint of `child`, with the actions as information_schema words them."""

    name: str
    child: Name
    parent: Name
    parent_columns: tuple[str, ...]  # in lower case
    on_delete: str
    on_update: str
    child_columns: tuple[str, ...] = ()

    @property
    def cascades_deletes(self) -> bool:
        return self.on_delete in _CHANGE_CHILD_ROWS

    @property
    def cascades_updates(self) -> bool:
        return self.on_update in _CHANGE_CHILD_ROWS

    @property
    def cascades(self) -> bool:
        return self.cascades_deletes or self.cascades_updates

    @property
    def action(self) -> str:
        return f"ON DELETE {self.on_delete}" if self.cascades_deletes else f"ON UPDATE {self.on_update}"


def read_foreign_keys(connection: Connection) -> list[ForeignKey]:
    listed = query_text(
        connection,
        "SELECT constraint_schema, table_name, constraint_name, unique_constraint_schema, referenced_table_name,"
        " delete_rule, update_rule FROM information_schema.referential_constraints",
    )
    keys = {
        (schema, table, name): ForeignKey(name, Name(schema, table), Name(parent_schema, parent), (), *actions)
        for schema, table, name, parent_schema, parent, *actions in listed
    }
    listing = (
        "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name"
        " FROM information_schema.key_column_usage WHERE referenced_column_name IS NOT NULL"
    )
    for schema, table, name, ours, theirs in query_text(connection, listing) if keys else ():
        if key := keys.get((schema, table, name)):
            keys[schema, table, name] = key._replace(
                child_columns=(*key.child_columns, ours.lower()), parent_columns=(*key.parent_columns, theirs.lower())
            )
    return list(keys.values())


def as_on_source(keys: Iterable[ForeignKey], plans: Plans) -> list[ForeignKey]:
    """A target's keys under the source's names. Where several schemas are merged, each has its own."""

    def columns(names: tuple[str, ...], plan: TablePlan) -> tuple[str, ...]:
        old_names = {new.lower(): old for old, new in plan.renamed.items()}
        return tuple(old_names.get(name, name) for name in names)

    found = []
    for key in keys:
        parents = plans.sources(key.parent) or [key.parent]
        for child in plans.sources(key.child) or [key.child]:
            parent = next((each for each in parents if each.schema == child.schema), parents[0])
            ours, theirs = columns(key.child_columns, plans.of(child)), columns(key.parent_columns, plans.of(parent))
            found.append(key._replace(child=child, parent=parent, child_columns=ours, parent_columns=theirs))
    return found


def holds_on_target(key: ForeignKey, plans: Plans) -> bool:
    """Whether each row of the child that a target has, has its parent row there."""
    child, parent = plans.of(key.child), plans.of(key.parent)
    pairs = dict(zip(key.parent_columns, key.child_columns, strict=False))
    return (
        plans.wanted.wants(*key.parent)
        and all(set(child.where.get(pairs.get(name, ""), ())) == set(values) for name, values in parent.where.items())
        and all(parent.masks.get(theirs) == child.masks.get(ours) for theirs, ours in pairs.items())
        and child.skip <= parent.skip
        and parent.added in ({}, child.added)
    )


def refuse_cascades(keys: Iterable[ForeignKey], wanted: Filter) -> None:
    """The binlog lacks the rows that a cascade changes. The target makes them again only if it has the parent."""
    for key in keys:
        if key.cascades and wanted.wants(*key.child) and not wanted.wants(*key.parent):
            raise ReplicatorError(
                f"Foreign key {key.name} of {key.child} has {key.action}, and the target's `do` and `ignore` leave out "
                f"its parent {key.parent}. The binlog lacks what a cascade changes, so {key.child} would differ from "
                "the source's. Change them to replicate both tables or neither."
            )


def refuse_ruled_cascades(keys: Sequence[ForeignKey], plans: Plans) -> None:
    """As `refuse_cascades`. The target's rules must also treat both tables alike, and no row may enter or leave."""
    refuse_cascades(keys, plans.wanted)
    for key in (key for key in keys if key.cascades and plans.wanted.wants(*key.child)):
        child, parent = plans.of(key.child), plans.of(key.parent)
        changes_values = key.cascades_updates or key.on_delete == "SET NULL"
        moves_rows = changes_values and not child.where.keys().isdisjoint(key.child_columns)
        archives = key.cascades_deletes and ("delete" in child.skip) != ("delete" in parent.skip)
        if moves_rows or archives or not holds_on_target(key, plans):
            raise ReplicatorError(
                f"Foreign key {key.name} of {key.child} has {key.action}, and the target's rules keep other rows or "
                f"values of it than of its parent {key.parent}. The binlog lacks what a cascade changes, so "
                f"{key.child} would go wrong. Give both tables the same `skip` and masks, and the parent no `where`."
            )
