"""Runs DDL over the known schemas: forwards as it is extracted, and backwards from today's catalogue."""

from typing import Final, assert_never

from replicator.schema import declarations
from replicator.schema.ddl import operations as op
from replicator.schema.ddl.alteration import Alteration
from replicator.schema.ddl.reshape import altered, unaltered
from replicator.schema.definition import Database, Declarations, Definition, Unknown
from replicator.schema.schemas import Known, Schemas
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets import statement_text
from thl.mysql.sql import Name, Summary, UnreadableError
from thl.mysql.sql.secrets import redacted
from thl.tables import Family

_KEPT_BYTES: Final = 2000  # of a statement that could not be followed
_TEMPORARY: Final = "temporary/"  # and the session's thread id
_NOT_KNOWN: Final = "the table was not known before it"
_MAYBE_TEMPORARY: Final = "it may concern a temporary table"
CHANGED_SINCE: Final = Unknown("it was altered or dropped before the catalogue was read")


def follow(schemas: Schemas, statement: Statement, summary: Summary) -> None:
    """Never raises. What it cannot work out, it marks as unknown."""
    try:
        _Forwards(schemas, statement).run(summary)
    except Exception as error:  # a fault of ours must not stop extraction
        for name in summary.objects or (op.EVERY_TABLE,):
            _lose(schemas, name, f"following it failed with {type(error).__name__}", statement)


class _Forwards:
    """Follows one statement. It keeps each session's temporary tables, since they hide others of their name."""

    def __init__(self, schemas: Schemas, statement: Statement) -> None:
        self.schemas, self.statement = schemas, statement
        self.session = f"{_TEMPORARY}{statement.thread_id}"

    def run(self, summary: Summary) -> None:
        if summary.temporary:
            for name in summary.objects:
                self._set_temporary(name, summary.verb == "CREATE")
            return
        shadowed = False
        for operation in op.operations(self.statement, summary):
            if isinstance(operation, op.Alter) and self.statement.thread_specific:
                shadowed = self._temporary(operation.name)
                if not shadowed:
                    for name in summary.objects:
                        self._lose(name, _MAYBE_TEMPORARY)
                    return
            elif isinstance(operation, op.Rename) and (shadowed or self._renames_temporary(summary, operation.name)):
                self._set_temporary(operation.name, False)
                self._set_temporary(operation.new_name, True)
            else:
                self._apply(operation)

    def _renames_temporary(self, summary: Summary, name: Name) -> bool:
        """MariaDB's RENAME TABLE prefers a temporary table, and its event does not say so. MySQL's ignores them."""
        return summary.verb == "RENAME" and self.statement.family == Family.MARIADB and self._temporary(name)

    def _temporary(self, name: Name) -> bool:
        return bool(self.schemas.versions.get(self.session, "\0".join(self.schemas.fold(name))))

    def _set_temporary(self, name: Name, exists: bool) -> None:
        if exists != self._temporary(name):
            self.schemas.put(self.session, "\0".join(self.schemas.fold(name)), exists or None)

    def _apply(self, operation: op.Operation) -> None:
        schemas = self.schemas
        match operation:
            case op.Create():
                self._create(operation)
            case op.Alter(name, change):
                self._reshape(name, schemas.table(name), change)
                declarations.follow_column_renames(schemas, name, change)
            case op.Rename():
                self._rename(operation)
            case op.Drop(name):
                schemas.set_table(name, None)
            case op.Lose(name, reason):
                self._lose(name, reason)
            case op.CreateDatabase(schema, charset, maybe):
                if not maybe or schemas.database_absent(schema):
                    _empty(schemas, schema, Database(charset, listed=True))
            case op.AlterDatabase(schema, charset):
                schemas.set_database(schema, (schemas.database(schema) or Database())._replace(charset=charset))
            case op.DropDatabase(schema):
                _empty(schemas, schema, None)
            case _:
                assert_never(operation)

    def _create(self, create: op.Create) -> None:
        schemas, name = self.schemas, create.name
        if create.maybe and not schemas.absent(name):
            if schemas.table(name) is None:
                self._lose(name, "it says IF NOT EXISTS, and the table may have existed")
        elif not isinstance(create.body, Name):
            declared = Declarations(ignores_foreign_keys=bool(schemas.setting("keys ignored")))  # by its default engine
            self._reshape(name, Definition((), charset=self._database_charset(name), declared=declared), create.body)
        elif self._temporary(create.body) or (self.statement.thread_specific and not create.replaces):
            self._lose(name, "it may copy a temporary table")
        elif isinstance(model := schemas.table(create.body), Definition):
            schemas.set_table(name, declarations.without_foreign_keys(model))
        else:
            self._lose(name, "the table that it copies was not known")

    def _reshape(self, name: Name, old: Known, change: Alteration) -> None:
        try:
            if not isinstance(old, Definition):
                raise UnreadableError(_NOT_KNOWN)
            new = altered(old, change, self.statement.family, self._database_charset(name))
            self.schemas.set_table(name, declarations.with_key_names(new, name, old))
        except (UnreadableError, ReplicatorError) as error:
            self._lose(name, str(error))

    def _rename(self, rename: op.Rename) -> None:
        schemas, moved = self.schemas, self.schemas.table(rename.name)
        if schemas.absent(rename.name):  # a view, or nothing
            if not rename.maybe:
                schemas.set_table(rename.new_name, None)
            return
        schemas.set_table(rename.name, None)
        if moved is None:
            self._lose(rename.new_name, _NOT_KNOWN)
        else:
            schemas.set_table(rename.new_name, moved)
        declarations.follow_rename(schemas, rename.name, rename.new_name)

    def _database_charset(self, name: Name) -> str | None:
        return (self.schemas.database(name.schema) or Database()).charset

    def _lose(self, name: Name, reason: str) -> None:
        _lose(self.schemas, name, reason, self.statement)


def _lose(schemas: Schemas, name: Name, reason: str, statement: Statement) -> None:
    text = statement_text(redacted(statement._replace(sql=statement.sql[:_KEPT_BYTES])))
    _forget(schemas, name, Unknown(reason, text.encode(errors="replace").decode(), schemas.seqno))


def _forget(schemas: Schemas, name: Name, unknown: Unknown) -> None:
    if name.name:
        schemas.set_table(name, unknown)
        return
    schemas.set_setting("listed", False)
    schemas.set_setting("floor", schemas.seqno)
    for schema in schemas.schemas():
        schemas.set_database(schema, Database())
    for table in schemas.all_tables():
        schemas.set_table(table, unknown)


def _empty(schemas: Schemas, schema: str, database: Database | None) -> None:
    for name in schemas.tables(schema):
        schemas.set_table(name, None)
    schemas.set_database(schema, database)


def undo(schemas: Schemas, statement: Statement, summary: Summary) -> None:
    """Turns the state after a statement into the state before it, forgetting what the statement destroyed."""
    try:
        _undo(schemas, statement, [] if summary.temporary else op.operations(statement, summary))
    except Exception:  # a fault of ours must not stop extraction
        for name in summary.objects or (op.EVERY_TABLE,):
            _forget(schemas, name, CHANGED_SINCE)


def _undo(schemas: Schemas, statement: Statement, operations: list[op.Operation]) -> None:
    for operation in reversed(operations):
        match operation:
            case op.Create(name, _, maybe, replaces):
                if not maybe:  # if it did create the table, knowing it early does no harm
                    schemas.set_table(name, CHANGED_SINCE if replaces else None)
            case op.Alter(name, change):
                new = schemas.table(name)
                old = unaltered(new, change) if isinstance(new, Definition) and not statement.thread_specific else None
                schemas.set_table(name, old or CHANGED_SINCE)
            case op.Rename(name, new_name, maybe):
                unsure, moved = maybe or statement.thread_specific, schemas.table(new_name)
                schemas.set_table(new_name, CHANGED_SINCE if unsure else None)
                schemas.set_table(name, CHANGED_SINCE if unsure or moved is None else moved)
                if not unsure:
                    declarations.follow_rename(schemas, new_name, name)
            case op.Drop(name) | op.Lose(name, _):
                _forget(schemas, name, CHANGED_SINCE)
            case op.CreateDatabase(schema, _, maybe):
                if not maybe:
                    _empty(schemas, schema, None)
            case op.AlterDatabase(schema, _):
                schemas.set_database(schema, (schemas.database(schema) or Database())._replace(charset=None))
            case op.DropDatabase(schema):
                _empty(schemas, schema, Database())
            case _:
                assert_never(operation)
