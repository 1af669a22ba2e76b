"""Follows what streams and rules need beyond a table's columns, such as its foreign keys and defaults."""

import re
from collections.abc import Callable, Iterable, Iterator

from replicator.schema.ddl.alteration import Alteration
from replicator.schema.definition import PRIMARY, UNDECLARED, Computed, Declarations, Definition, ForeignKey
from replicator.schema.matching import logged_fields
from replicator.schema.schemas import Known, Schemas, known
from replicator.schema.versions import between_ddl
from thl.declared import Cascade, Declared, Reference
from thl.mysql.comparison import is_hidden_name
from thl.mysql.sql import Name
from thl.tables import Table

# One table's own DDL


def merged(old: Declarations, read: Declarations) -> Declarations:
    """The catalogue overrules the history, but it shows BOOLEAN as TINYINT(1)."""
    best = old if old.certain and not read.certain else read._replace(booleans=read.booleans or old.booleans)
    return best._replace(computed=old.computed if read.computed is None else read.computed)


def with_key_names(table: Definition, name: Name, before: Definition) -> Definition:
    """The server calls an unnamed foreign key TABLE_ibfk_N, counting on from the highest N before the statement."""
    pattern = re.compile(re.escape(name.name) + r"_ibfk_(\d+)", re.IGNORECASE)
    numbers = [int(found[1]) for key in before.declared.foreign_keys if (found := pattern.fullmatch(key.name))]
    names = (f"{name.name}_ibfk_{max(numbers, default=0) + n}" for n in range(1, len(table.declared.foreign_keys) + 1))
    return _each_key(table, lambda key: key if key.name else key._replace(name=next(names)))


def without_foreign_keys(table: Definition) -> Definition:
    """As CREATE TABLE ... LIKE copies it."""
    return table._replace(declared=table.declared._replace(foreign_keys=()))


# DDL that reaches into other tables' foreign keys


def follow_rename(schemas: Schemas, old: Name, new: Name) -> None:
    """Call it once the table has moved. It keeps its parents and its children, and its keys' names follow its own."""

    def moved(key: ForeignKey) -> ForeignKey:
        generated = key.name.startswith(f"{old.name}_ibfk_")
        name = new.name + key.name.removeprefix(old.name) if generated else key.name
        return key._replace(name=name, parent_schema=key.parent_schema or old.schema)

    if isinstance(table := schemas.table(new), Definition) and table.declared.foreign_keys:
        schemas.set_table(new, _each_key(table, moved))
    _retarget(schemas, old, lambda key: key._replace(parent_schema=new.schema, parent=new.name))


def follow_column_renames(schemas: Schemas, parent: Name, change: Alteration) -> None:
    names = {old: new.lower() for old, new in change.new_column_names.items()}
    if any(old != new for old, new in names.items()):
        _retarget(
            schemas, parent, lambda key: key._replace(parent_columns=tuple(names.get(c, c) for c in key.parent_columns))
        )


def _retarget(schemas: Schemas, parent: Name, edit: Callable[[ForeignKey], ForeignKey]) -> None:
    for child in schemas.possible_children(parent):
        if isinstance(table := schemas.table(child), Definition):
            keys = _keys_to(schemas, parent, child, table)
            if keys:
                edited = {key: edit(key) for key in keys}
                schemas.set_table(child, _each_key(table, lambda key: edited.get(key, key)))  # noqa: B023 - used at once


def _each_key(table: Definition, edit: Callable[[ForeignKey], ForeignKey]) -> Definition:
    return table._replace(declared=table.declared._replace(foreign_keys=tuple(map(edit, table.declared.foreign_keys))))


def _keys_to(schemas: Schemas, parent: Name, child: Name, table: Definition) -> list[ForeignKey]:
    return [key for key in table.declared.foreign_keys if schemas.fold(key.parent_of(child)) == schemas.fold(parent)]


# What a target asks


def definition_at(schemas: Schemas, name: Name, seqno: int) -> Definition | None:
    """After that seqno. Where that is not certain, what was learned before the table's next DDL holds too."""
    values = map(known, between_ddl(schemas.table_versions(name), seqno))
    definitions = [value for value in values if isinstance(value, Definition)]
    return max(definitions, key=lambda each: (each.declared.certain, each.declared.computed is not None), default=None)


def computed(candidates: Iterable[Known], table: Table) -> Computed | None:
    """By the first definition that knows it, and has all of the columns in these rows."""
    logged = {column.name.lower() for column in table.columns if not (column.hidden or is_hidden_name(column.name))}
    for each in candidates:
        if not isinstance(each, Definition) or each.declared.computed is None:
            continue
        if logged <= {field.name.lower() for field in logged_fields(each)}:
            return each.declared.computed
    return None


def declared_at(schemas: Schemas, name: Name, seqno: int) -> Declared:
    references = _references(schemas, name, seqno)
    cascades = tuple(Cascade(each, _spreading_from(schemas, Name(*each.child), seqno)) for each in references)
    if not (table := definition_at(schemas, name, seqno)):
        return Declared(cascades)
    defaults = dict(table.declared.defaults)
    return Declared(
        cascades,
        tuple((field.name, defaults[field.name.lower()]) for field in table.fields if field.name.lower() in defaults),
        _spelled(table.declared.booleans, table),
        table.charset,
    )


def definitions_at(schemas: Schemas, seqno: int) -> Iterator[tuple[Name, Definition]]:
    """What a relay cannot learn from the rows that it is sent, if only that a table computes no column."""
    for name in dict(schemas.each_table_version()):
        table = definition_at(schemas, name, seqno)
        if table and table.declared != UNDECLARED:
            yield name, table


def _references(schemas: Schemas, parent: Name, seqno: int) -> Iterator[Reference]:
    """The foreign keys to this table that change their own tables' rows."""
    for child in schemas.possible_children(parent):
        table = definition_at(schemas, child, seqno)
        for key in _keys_to(schemas, parent, child, table) if table else ():
            if key.on_delete or key.on_update:
                referred = definition_at(schemas, parent, seqno)
                columns = _spelled(key.parent_columns or _primary_key(referred), referred)
                columns = columns if len(columns) == len(key.columns) else ("",) * len(key.columns)
                yield Reference(child, _spelled(key.columns, table), parent, columns, key.on_delete, key.on_update)


def _primary_key(table: Definition | None) -> tuple[str, ...]:
    """What a REFERENCES without columns means."""
    return next((index.columns for index in table.indexes if index.name == PRIMARY), ()) if table else ()


def _spreading_from(schemas: Schemas, first: Name, seqno: int) -> tuple[Reference, ...]:
    found: list[Reference] = []
    tables = [first]
    for table in tables:  # it grows as the search goes on
        for reference in _references(schemas, table, seqno):
            found.append(reference)
            if reference.child not in tables:
                tables.append(Name(*reference.child))
    return tuple(found)


def _spelled(names: tuple[str, ...], table: Definition | None) -> tuple[str, ...]:
    """In the letter case of the table's own columns."""
    spelling = {field.name.lower(): field.name for field in table.fields} if table else {}
    return tuple(spelling.get(name, name) for name in names)
