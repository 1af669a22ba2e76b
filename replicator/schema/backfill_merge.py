"""Takes a backfill into the history: part of it at once, and the rest as its DDL is extracted."""

from typing import Final

from replicator.schema import declarations
from replicator.schema.backfill import Backfill, digest
from replicator.schema.definition import Database, Definition, Unknown
from replicator.schema.schemas import Schemas
from thl.events import Statement
from thl.mysql.sql import Name

_PENDING: Final = "lessons"  # each AfterDdl whose statement is yet to be extracted, by number


def adopt(schemas: Schemas, found: Backfill) -> None:
    """The catalogue overrules the history wherever it can tell."""
    read = found.schemas
    schemas.set_setting("lower_case", read.setting("lower_case"))
    schemas.set_setting("keys ignored", read.setting("keys ignored"))
    if found.whole:
        schemas.set_setting("listed", read.setting("listed"))
        schemas.set_setting("declared", True)
        for name in schemas.all_tables():
            if read.absent(name) or (read.setting("listed") and not read.database(name.schema)):
                schemas.set_table(name, None)
    for schema in read.schemas():
        new, old = read.database(schema) or Database(), schemas.database(schema) or Database()
        schemas.set_database(schema, Database(new.charset or old.charset, new.listed if found.whole else old.listed))
    for name in read.all_tables():
        value = read.table(name)
        if isinstance(value, Definition):
            _learn(schemas, name, value)
        elif not isinstance(schemas.table(name), Definition) and (found.whole or not schemas.absent(name)):
            schemas.set_table(name, schemas.table(name) or value)
    _drop_pending(schemas)
    for number, state in enumerate(found.after_ddl):
        schemas.put(_PENDING, str(number), state)
    schemas.set_setting("lesson", 0)


def pending(schemas: Schemas) -> bool:
    """Whether a backfill has already looked at the next DDL statement."""
    return schemas.versions.get(_PENDING, str(schemas.setting("lesson"))) is not None


def take(schemas: Schemas, statement: Statement) -> bool:
    """Call after following each DDL statement. Returns whether a backfill knew its result."""
    number = schemas.setting("lesson")
    state = schemas.versions.get(_PENDING, str(number))
    if not state:
        return False
    expected, tables, charsets = state
    if expected != digest(statement):  # another server, with its DDL in another order
        _drop_pending(schemas)
        return False
    for schema, table, stored in tables:
        old, new = schemas.table(Name(schema, table)), Definition.load(stored)
        # Other types mean a change that was not logged. The rows will show when it came.
        if isinstance(old, Unknown | None) or not old.complete or _types(old) == _types(new):
            _learn(schemas, Name(schema, table), new)
    for schema, charset in charsets:
        if not (database := schemas.database(schema) or Database()).charset:
            schemas.set_database(schema, database._replace(charset=charset))
    schemas.put(_PENDING, str(number), None)
    schemas.set_setting("lesson", number + 1)
    return True


def _drop_pending(schemas: Schemas) -> None:
    for number in schemas.versions.names(_PENDING):
        schemas.put(_PENDING, number, None)


def _learn(schemas: Schemas, name: Name, new: Definition) -> None:
    """The catalogue can know less of the same columns than their DDL told."""
    old = schemas.table(name)
    if isinstance(old, Definition):
        declared = declarations.merged(old.declared, new.declared)
        old, new = old._replace(declared=declared), new._replace(declared=declared)
        new = old if old.improves_on(new) else new
    schemas.set_table(name, new)


def _types(definition: Definition) -> list[tuple[int, int | None]]:
    return [(field.type, field.meta) for field in definition.fields]
