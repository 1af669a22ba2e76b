"""Applies an alteration to a table's foreign keys, defaults, and BOOLEAN and computed columns."""

from collections.abc import Mapping, Sequence
from typing import Final

from replicator.schema.ddl.alteration import Alteration
from replicator.schema.ddl.elements import ColumnClause
from replicator.schema.definition import Computed, Declarations

ENGINES_WITH_FOREIGN_KEYS: Final = ("innodb", "innobase", "ndb", "ndbcluster")


def altered(
    old: Declarations, change: Alteration, columns: Sequence[ColumnClause], names: Mapping[str, str]
) -> Declarations:
    """`columns` are the clauses that took effect, and `names` has the new name of each old column that is left."""
    redefined = {column.name.lower() for column in columns}
    kept = {before: after for before, after in names.items() if after not in redefined}
    defaults: dict[str, str | None] = {kept[name]: text for name, text in old.defaults if name in kept}
    defaults |= {column.name.lower(): column.default for column in columns} | change.new_defaults
    booleans = {kept[name] for name in old.booleans if name in kept}
    booleans |= {column.name.lower() for column in columns if column.declared.boolean}
    dropped = change.dropped_foreign_keys.keys() | change.dropped_constraints.keys()
    keys = [
        key._replace(columns=tuple(names.get(column, column) for column in key.columns))
        for key in old.foreign_keys
        if key.name.lower() not in dropped
    ]
    needed = {name for name, conditional in change.dropped_foreign_keys.items() if not conditional}
    certain = old.certain and not change.doubtful_references and needed <= {k.name.lower() for k in old.foreign_keys}
    ignores = change.engine not in ENGINES_WITH_FOREIGN_KEYS if change.engine else old.ignores_foreign_keys
    if not change.engine and any(key.on_delete or key.on_update for key in change.foreign_keys):
        certain = False  # the binlog lacks the session's default engine, which may have been this table's
    if not ignores:
        taken = {key.name.lower() for key in keys if key.name}
        keys += [key for key in change.foreign_keys if key.name.lower() not in taken]
    stated = tuple(sorted((name, text) for name, text in defaults.items() if text is not None))
    computed = None if old.computed is None else _computed(old.computed, change, columns, names)
    return Declarations(tuple(keys), stated, tuple(sorted(booleans)), certain, ignores, computed)


def _computed(old: Computed, change: Alteration, columns: Sequence[ColumnClause], names: Mapping[str, str]) -> Computed:
    inputs = {names[name]: {names.get(each, each) for each in read} for name, read in old if name in names}
    inputs |= {column.name.lower(): column.inputs for column in columns} | change.new_inputs
    existing = {*names.values(), *(column.name.lower() for column in columns)}
    return tuple(sorted((name, tuple(sorted(read & existing))) for name, read in inputs.items() if read & existing))


def unaltered(new: Declarations, change: Alteration) -> Declarations:
    """Before the alteration, as far as that can be told."""
    added = {key._replace(name="", parent_schema="") for key in change.foreign_keys}
    keys = tuple(key for key in new.foreign_keys if key._replace(name="", parent_schema="") not in added)
    defaults = tuple(pair for pair in new.defaults if pair[0] not in change.new_defaults)
    lost = change.dropped_foreign_keys or change.dropped_constraints
    added_columns = {column.name.lower() for column in change.columns}
    computed = tuple(pair for pair in new.computed or () if pair[0] not in added_columns)
    return new._replace(
        foreign_keys=keys,
        defaults=defaults,
        certain=new.certain and not lost,
        computed=None if new.computed is None or change.new_defaults else computed,
    )
