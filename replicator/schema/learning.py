"""Takes a survey of the catalogue into the history: part of it at once, and the rest as its DDL is extracted."""

from collections.abc import Collection
from typing import Final

from replicator.schema.definition import Database, Definition
from replicator.schema.schemas import Schemas
from replicator.schema.survey import Survey, digest
from thl.events import Statement
from thl.sql import Name

_LESSONS: Final = "lessons"  # by number; the setting "lesson" holds the next one's


def adopt(schemas: Schemas, found: Survey, doubted: Collection[Name] | None) -> None:
    """The catalogue fills gaps, and overrules the history on `doubted` tables, or with None on all."""
    surveyed = found.schemas
    if doubted is None:
        schemas.set_setting("lower_case", surveyed.setting("lower_case"))
        schemas.set_setting("listed", surveyed.setting("listed"))
        for name in schemas.all_tables():
            if (database := surveyed.database(name.schema)) and database.listed and surveyed.table(name) is None:
                schemas.set_table(name, None)
    for schema in surveyed.schemas():
        new, old = surveyed.database(schema) or Database(), schemas.database(schema) or Database()
        if doubted is None:
            schemas.set_database(schema, Database(new.charset or old.charset, new.listed))
        elif new.charset and not old.charset:
            schemas.set_database(schema, old._replace(charset=new.charset))
    for name in surveyed.all_tables():
        value = surveyed.table(name)
        if isinstance(value, Definition):
            _learn(schemas, name, value, doubted is None or name in doubted)
        elif schemas.table(name) is None and (doubted is None or name in doubted):
            schemas.set_table(name, value)
    _drop_lessons(schemas)
    for number, lesson in enumerate(found.lessons):
        overruled = [doubted is None or schemas.fold(Name(*table[:2])) in doubted for table in lesson.tables]
        schemas.put(_LESSONS, str(number), (*lesson, overruled))
    schemas.set_setting("lesson", 0)


def lessons_pending(schemas: Schemas) -> bool:
    return schemas.versions.get(_LESSONS, str(schemas.setting("lesson"))) is not None


def take_lesson(schemas: Schemas, statement: Statement) -> None:
    """Call after following each DDL statement."""
    number = schemas.setting("lesson")
    if not (lesson := schemas.versions.get(_LESSONS, str(number))):
        return
    expected, tables, charsets, overruled = lesson
    if expected != digest(statement):  # another server, with its DDL in another order
        _drop_lessons(schemas)
        return
    for (schema, table, definition), overrule in zip(tables, overruled, strict=True):
        _learn(schemas, Name(schema, table), Definition.load(definition), overrule)
    for schema, charset in charsets:
        if not (database := schemas.database(schema) or Database()).charset:
            schemas.set_database(schema, database._replace(charset=charset))
    schemas.put(_LESSONS, str(number), None)
    schemas.set_setting("lesson", number + 1)


def _drop_lessons(schemas: Schemas) -> None:
    for number in schemas.versions.names(_LESSONS):
        schemas.put(_LESSONS, number, None)


def _learn(schemas: Schemas, name: Name, new: Definition, overrule: bool) -> None:
    old = schemas.table(name)
    if isinstance(old, Definition) and old.complete:
        # The catalogue can know less of the same columns than their DDL told.
        same = [field[:1] + field[2:4] for field in old.fields] == [field[:1] + field[2:4] for field in new.fields]
        if same and not (new.complete and new.indexes_known):
            return
        if not overrule and (old.charset or not same):
            return
    schemas.set_table(name, new)
