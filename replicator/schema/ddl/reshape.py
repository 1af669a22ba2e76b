"""Applies an alteration to a definition, in the order in which the server does. CREATE alters an empty table."""

from typing import Final

from replicator.schema.ddl import redeclare
from replicator.schema.ddl.alteration import Alteration
from replicator.schema.ddl.datatypes import converted
from replicator.schema.ddl.elements import ColumnClause, IndexClause
from replicator.schema.ddl.labels import without_lost_labels
from replicator.schema.definition import PRIMARY, DeclaredColumn, Definition, Index
from thl.mysql.charsets import max_bytes
from thl.mysql.rows import types as t
from thl.mysql.sql import UnreadableError
from thl.tables import Family

_NO_SUCH_COLUMN: Final = "it names a column that the history does not have"


def altered(old: Definition, change: Alteration, family: Family, database_charset: str | None) -> Definition:
    if change.converts == "default":
        raise UnreadableError("its DEFAULT character set may be that of the session's database")
    charset = database_charset if change.charset == "default" else change.charset or change.converts or old.charset
    clauses = _effective(old, change)
    columns = [clause for clause in clauses if isinstance(clause, ColumnClause)]
    fields, names = _fields(old, change, columns, family, change.converts or charset)
    indexes, indexes_known = _kept_indexes(old, change, names)
    # On a string that is dropped and added again, the old column's length may become a prefix.
    again = {f.name.lower() for f in fields if f.type in t.STRINGS} & change.dropped.keys()
    indexes_known &= not any(index.unique and again.intersection(index.columns) for index in indexes)
    for clause in clauses:
        for index in clause.indexes if isinstance(clause, ColumnClause) else [clause.index]:
            _add_index(indexes, index, fields)
    required = {*change.required, *(name for index in indexes if index.name == PRIMARY for name in index.columns)}
    fields = [field._replace(nullable=False) if field.name.lower() in required else field for field in fields]
    if change.by_server:
        fields = list(map(without_lost_labels, fields))
    by_name = {field.name.lower(): field for field in fields}
    if len(by_name) < len(fields):
        raise UnreadableError("it adds a column that the history already has")
    indexes = [_fitted(index, by_name) for index in indexes]
    indexes.sort(key=lambda index: _rank(index, by_name))
    versioned = old.versioned if change.versioned is None else change.versioned
    declared = redeclare.altered(old.declared, change, columns, names)
    return Definition(tuple(fields), tuple(indexes), charset, versioned, indexes_known, declared)


def _effective(old: Definition, change: Alteration) -> list[ColumnClause | IndexClause]:
    """IF EXISTS and IF NOT EXISTS look at the table as it was, and at the clauses before them."""
    columns = {field.name.lower() for field in old.fields}
    taken, indexes = set(columns), {index.name.lower() for index in old.indexes} - change.dropped_indexes.keys()
    clauses = []
    for clause in change.clauses:
        if isinstance(clause, IndexClause):
            name = (clause.index.name or clause.index.columns[0]).lower()
            moot = name in indexes
            indexes.add(name)
        else:
            moot = clause.replaces not in columns if clause.replaces else clause.name.lower() in taken
            if clause.conditional:  # and so are the indexes that it declares
                clause.indexes = [new for new in clause.indexes if (new.name or clause.name).lower() not in indexes]
        if not (clause.conditional and moot):
            clauses.append(clause)
            if isinstance(clause, ColumnClause):
                taken.add(clause.name.lower())
    return clauses


def _fields(
    old: Definition, change: Alteration, columns: list[ColumnClause], family: Family, charset: str | None
) -> tuple[list[DeclaredColumn], dict[str, str]]:
    """The new columns, and the new name of each old one that is left."""
    existing = {field.name.lower() for field in old.fields}
    changed = {c.replaces: c for c in reversed(columns) if c.replaces in existing and c.replaces not in change.dropped}
    needed = {name for name, conditional in change.dropped.items() if not conditional}
    needed.update(name for name, (_, conditional) in change.renamed.items() if not conditional)
    if needed - existing:
        raise UnreadableError(_NO_SUCH_COLUMN)
    if changed.keys() & change.renamed:
        raise UnreadableError("it renames and changes the same column")
    if change.converts:
        for column in columns:
            column.declared.charset = "binary" if column.declared.charset == "binary" else None

    def resolved(column: ColumnClause) -> DeclaredColumn:
        field = column.resolve(family, charset)
        resized = change.converts and column.replaces and field.type == t.BLOB  # by the column that it replaces
        return field._replace(meta=None, sql_type="") if resized else field

    fields, names = [], {}
    for field in old.fields:
        name = field.name.lower()
        if name in change.dropped:
            continue
        if name in changed:
            field = resolved(changed[name])
        elif change.converts:
            field = converted(field, change.converts, family)
        fields.append(field._replace(name=change.renamed[name][0]) if name in change.renamed else field)
        names[name] = fields[-1].name.lower()
    added: dict[str, DeclaredColumn] = {}
    for column in columns:
        name, field = column.name.lower(), resolved(column)
        if changed.get(column.replaces) is not column:
            if column.replaces and name not in added:  # MariaDB can change a column that the same statement adds
                raise UnreadableError(_NO_SUCH_COLUMN)
            if column.replaces:
                fields.remove(added[name])
            added[name] = field
            _place(fields, field, column.after)
        elif column.after is not None:
            fields.remove(field)
            _place(fields, field, column.after)
    # An index stays on a column that is dropped and added again.
    return fields, {name: name for name in added} | names


def _place(fields: list[DeclaredColumn], field: DeclaredColumn, after: str | None) -> None:
    if not after:
        fields.insert(len(fields) if after is None else 0, field)
        return
    names = [other.name.lower() for other in fields]
    if after not in names:
        raise UnreadableError(_NO_SUCH_COLUMN)
    fields.insert(names.index(after) + 1, field)


def _kept_indexes(old: Definition, change: Alteration, names: dict[str, str]) -> tuple[list[Index], bool]:
    existing = {index.name.lower() for index in old.indexes}
    needed = {name for name, conditional in change.dropped_indexes.items() if not conditional}
    known = old.indexes_known and existing >= needed | change.renamed_indexes.keys()
    indexes = []
    for index in old.indexes:
        name = index.name.lower()
        if name in change.dropped_indexes or (index.unique and name in change.dropped_constraints):
            continue
        if index.implied and index.name == PRIMARY:  # it may be a unique index that stood in until now
            continue
        parts = [
            (names.get(c, ""), n) for c, n in zip(index.columns, index.prefixes, strict=True) if c in names or not c
        ]
        if parts:
            columns, prefixes = zip(*parts, strict=True)
            name = change.renamed_indexes.get(name, index.name)
            indexes.append(index._replace(name=name, columns=columns, prefixes=prefixes))
    return indexes, known


def _add_index(indexes: list[Index], new: Index, fields: list[DeclaredColumn]) -> None:
    def serves(index: Index, implied: Index) -> bool:
        width = len(implied.columns)
        return index.columns[:width] == implied.columns and not any(index.prefixes[:width])

    if new.implied and any(serves(index, new) for index in indexes if not index.implied):
        return
    indexes[:] = [index for index in indexes if not (index.implied and serves(new, index))]
    if not new.name:
        stem = next((field.name for field in fields if field.name.lower() == new.columns[0]), "functional_index")
        taken = {PRIMARY.lower(), *(index.name.lower() for index in indexes)}
        choices = (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3)))
        new = new._replace(name=next(name for name in choices if name.lower() not in taken))
    indexes.append(new)


def _fitted(index: Index, fields: dict[str, DeclaredColumn]) -> Index:
    """A prefix that covers its whole column is none."""

    def fitted(field: DeclaredColumn | None, prefix: int) -> int:
        if not (field and field.type in t.STRINGS):
            return 0
        sized = field.type in (t.STRING, t.VARCHAR) and field.charset and field.meta is not None
        return 0 if sized and prefix * max_bytes(field.charset or "") >= (field.meta or 0) else prefix

    return index._replace(prefixes=tuple(map(fitted, map(fields.get, index.columns), index.prefixes)))


def _rank(index: Index, fields: dict[str, DeclaredColumn]) -> tuple[bool, ...]:
    """The server keeps the indexes that could stand in for a primary key first."""
    if not index.unique:
        return (True,)
    nullable = any(name not in fields or fields[name].nullable for name in index.columns)
    return False, nullable, index.name != PRIMARY, any(index.prefixes)


def unaltered(new: Definition, change: Alteration) -> Definition | None:
    """The definition before the alteration, if that lost nothing about the columns."""
    columns = change.columns
    uncertain = any(column.replaces or column.conditional for column in columns)
    # RENAME COLUMN loses the letter case in which the old name was declared.
    if uncertain or change.renamed or change.dropped or change.converts or change.versioned is not None:
        return None
    added = {column.name.lower() for column in columns}
    inverse = Alteration(dropped=dict.fromkeys(added, False))
    indexes = [index for column in columns for index in column.indexes]
    indexes += [clause.index for clause in change.clauses if isinstance(clause, IndexClause)]
    rekeyed = any(index.name == PRIMARY for index in indexes)
    if rekeyed:
        inverse.dropped_indexes[PRIMARY.lower()] = True
    try:
        old = altered(new, inverse, Family.MYSQL, None)
    except UnreadableError:
        return None
    if rekeyed or change.required:
        old = old._replace(fields=tuple(field._replace(nullable=field.nullable or None) for field in old.fields))
    reindexed = indexes or change.dropped_indexes or change.dropped_constraints or change.renamed_indexes
    return old._replace(
        charset=None if change.charset else old.charset,
        indexes_known=old.indexes_known and not reindexed,
        declared=redeclare.unaltered(old.declared, change),
    )
