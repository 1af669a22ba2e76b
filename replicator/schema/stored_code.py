"""Keeps the source's triggers, routines and views by seqno, from its catalogue and its logged statements."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from replicator.schema.ddl.operations import DML
from replicator.schema.schemas import Schemas
from replicator.schema.versions import BEFORE_ALL, count_until
from thl.events import Statement
from thl.mysql.sql import Name, Summary, TokenReader, UnreadableError, summarize
from thl.mysql.sql.effects import Write
from thl.mysql.sql.renames import rename_steps
from thl.mysql.sql.stored_code import Code, StoredCode
from thl.tables import Family

if TYPE_CHECKING:
    from thl.mysql.client.server import Connection

_GROUP: Final = "stored code"
_KINDS: Final = ("TRIGGER", "FUNCTION", "PROCEDURE", "VIEW")
_LISTINGS: Final = (  # kind, schema, name, body, sql_mode, and a trigger's table and action
    "SELECT 'TRIGGER', trigger_schema, trigger_name, action_statement, sql_mode, event_object_table,"
    " event_manipulation FROM information_schema.triggers WHERE trigger_schema <> 'sys'",
    "SELECT routine_type, routine_schema, routine_name, routine_definition, sql_mode, '', ''"
    " FROM information_schema.routines WHERE routine_schema <> 'sys'",
    "SELECT 'VIEW', table_schema, table_name, view_definition, '', '', ''"
    " FROM information_schema.views WHERE table_schema <> 'sys'",
)


def read(connection: "Connection") -> list[Code]:
    """From the source's catalogue, which shows an account only what it has privileges on."""
    from thl.mysql.client.server import query_text  # the driver is slow to import

    family = Family.of(connection.get_server_info())
    found = []
    for listing in _LISTINGS:
        for kind, schema, name, sql, mode, table, action in query_text(connection, listing):
            body = Statement((sql or "").encode(), schema, family, 0, {"sql_mode": mode or ""})
            if kind == "VIEW":
                view = body._replace(sql=b"CREATE VIEW `` AS " + body.sql)
                found.append(Code.of_view(view, summarize(view))._replace(name=Name(schema, name)))
            else:
                fired_by = Write(Name(schema, table), action) if table else None
                found.append(Code.of(kind, Name(schema, name), body, fired_by))
    return found


def is_read(schemas: Schemas) -> bool:
    return bool(schemas.setting("stored code read"))


def adopt(schemas: Schemas, found: list[Code]) -> None:
    for code in found:
        _put(schemas, code.kind, code.name, code)
    schemas.set_setting("stored code read", True)


def follow(schemas: Schemas, statement: Statement, seqno: int) -> None:
    """Notes what a logged statement does to stored code."""
    if DML.match(statement.sql):
        return
    summary = summarize(statement)
    if summary.verb not in ("CREATE", "ALTER", "DROP", "RENAME") or summary.temporary or not summary.objects:
        return
    schemas.seqno, schemas.by_ddl = seqno, True
    if summary.kind in _KINDS and summary.verb == "DROP":
        for name in summary.objects:
            _put(schemas, summary.kind, name, None)
    elif summary.kind in _KINDS and (summary.verb == "CREATE" or summary.kind == "VIEW"):
        with suppress(UnreadableError):
            _create(schemas, statement, summary)
    elif summary.verb == "DROP" and summary.kind in ("TABLE", "DATABASE"):
        for name in summary.objects:
            _move(schemas, name, None)
    elif summary.kind == "TABLE" and summary.verb in ("RENAME", "ALTER"):
        for old, new in _renames(statement, summary):
            _move(schemas, old, new)
    schemas.by_ddl = False


def version(schemas: Schemas, seqno: int) -> tuple[int, int]:
    """The last seqno up to this one at which stored code changed, and how many changes are known in all."""
    changes = schemas.versions.of(_GROUP, "")
    count = count_until(changes, seqno)
    return changes[count - 1].seqno if count else BEFORE_ALL, len(changes)


def at(schemas: Schemas, seqno: int) -> StoredCode:
    """The catalogue is read at some later time. So what it showed holds for earlier seqnos too, back to its CREATE."""
    found = []
    for key in {each.name for each in schemas.versions.all if each.group == _GROUP and each.name}:
        versions = schemas.versions.of(_GROUP, key)
        index = max(count_until(versions, seqno) - 1, 0)
        current, following = versions[index], versions[index + 1 : index + 2]
        if not current.value or (current.by_ddl and current.seqno > seqno):
            continue
        if current.by_ddl or not any(each.value and Code.load(each.value).is_new for each in following):
            found.append(Code.load(current.value))
    return StoredCode(found)


def _create(schemas: Schemas, statement: Statement, summary: Summary) -> None:
    reader, name = TokenReader(statement), summary.objects[0]
    replaces = summary.verb == "ALTER" or reader.at("CREATE", "OR")
    reader.skip_past(summary.kind)
    optional = reader.take("IF", "NOT", "EXISTS")
    if optional and schemas.versions.get(_GROUP, _key(schemas, summary.kind, name)):
        return
    reader.name()
    fired_by = None
    if summary.kind == "TRIGGER":
        reader.next()
        fired_by = Write(summary.objects[-1], reader.next().keyword)
    if summary.kind == "VIEW":
        code = Code.of_view(statement, summary)
    else:
        code = Code.of(summary.kind, name, statement._replace(sql=statement.sql[reader.peek().start :]), fired_by)
    _put(schemas, code.kind, name, code._replace(is_new=not replaces and not optional))


def _renames(statement: Statement, summary: Summary) -> Iterator[tuple[Name, Name]]:
    """In the order in which the server makes them."""
    if summary.verb == "RENAME":
        yield from ((step.old, step.new) for step in rename_steps(statement))
    elif len(summary.objects) == 2 and b"RENAME" in statement.sql.upper():
        yield summary.objects[0], summary.objects[1]


def _move(schemas: Schemas, old: Name, new: Name | None) -> None:
    """A table takes its triggers along, and a view may be renamed as a table. With no `new`, they are dropped."""
    old = schemas.fold(old)
    for key in schemas.versions.names(_GROUP):
        if not key.lower().startswith(f"{old.schema.lower()}\0"):
            continue
        code = Code.load(schemas.versions.get(_GROUP, key))
        if not old.name and schemas.fold(code.name).schema == old.schema:
            _put(schemas, code.kind, code.name, None)
        elif code.fired_by and schemas.fold(code.fired_by.table) == old:
            moved = code._replace(fired_by=code.fired_by._replace(table=new), is_new=False) if new else None
            _put(schemas, code.kind, code.name, moved)
        elif new and code.kind == "VIEW" and schemas.fold(code.name) == old:
            _put(schemas, code.kind, code.name, None)
            _put(schemas, code.kind, new, code._replace(name=new))


def _put(schemas: Schemas, kind: str, name: Name, code: Code | None) -> None:
    """The entry with no name changes with every other, so that its versions tell when anything changed."""
    count = len(schemas.versions.all)
    schemas.put(_GROUP, _key(schemas, kind, name), code)
    if len(schemas.versions.all) > count:
        schemas.put(_GROUP, "", count)


def _key(schemas: Schemas, kind: str, name: Name) -> str:
    schema, own = schemas.fold(name)
    return f"{schema}\0{kind}\0{own.lower() if kind in ('FUNCTION', 'PROCEDURE') else own}"
