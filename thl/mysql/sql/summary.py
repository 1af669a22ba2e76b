"""What a statement does, and to which objects."""

from contextlib import suppress
from typing import Final, NamedTuple

from thl.events import Statement
from thl.mysql.sql.lexer import Kind
from thl.mysql.sql.queries import TableFinder
from thl.mysql.sql.reader import Name, TokenReader, UnreadableError
from thl.mysql.sql.renames import rename_steps

_MAINTENANCE: Final = frozenset({"ANALYZE", "OPTIMIZE", "REPAIR"})
_COMMITTING: Final = _MAINTENANCE | {
    *("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "GRANT", "REVOKE", "FLUSH", "INSTALL", "UNINSTALL")
}
_SYNONYMS: Final = {"SCHEMA": "DATABASE", "TABLES": "TABLE"}
_IN_A_SCHEMA: Final = frozenset({"TABLE", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "SEQUENCE", "PACKAGE"})
_MODIFIERS: Final = ("ONLINE", "OFFLINE", "IGNORE", "UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR", "AGGREGATE", "UNDO")
_DATABASE_OPTIONS: Final = frozenset({"DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE", "READ"})


class Summary(NamedTuple):
    """What a statement does and to what, such as verb CREATE and kind TABLE. Blank where that is not known."""

    verb: str = ""
    kind: str = ""
    temporary: bool = False  # it says TEMPORARY
    is_ddl: bool = False  # it commits implicitly
    objects: tuple[Name, ...] = ()  # created, changed or dropped, in the order written; the one it is about first
    reads: tuple[Name, ...] = ()  # tables that it only reads, as far as its text shows


def summarize(statement: Statement) -> Summary:
    """Of a statement that cannot be read to its end, gives what was found so far."""
    summarizer = _Summarizer(TokenReader(statement))
    with suppress(UnreadableError):
        summarizer.run()
    return summarizer.summary()


class _Summarizer:
    def __init__(self, reader: TokenReader) -> None:
        self.reader = reader
        self.finder = TableFinder(reader)
        self.objects = self.finder.written
        self.reads: list[Name] = []
        self.verb = self.kind = ""
        self.temporary = False

    def summary(self) -> Summary:
        commits = self.verb in _COMMITTING or (self.verb, self.kind) == ("SET", "USER")
        objects = dict.fromkeys(self.objects)
        reads = dict.fromkeys(name for name in self.reads + self.finder.read if name not in objects)
        is_ddl = commits and not self.temporary
        return Summary(self.verb, self.kind, self.temporary, is_ddl, tuple(objects), tuple(reads))

    def run(self) -> None:
        reader, finder = self.reader, self.finder
        reader.skip_settings()
        self._skip_analyze()
        if reader.at("WITH"):
            finder.common_expressions()
        while reader.take("("):
            pass
        self.verb = reader.next().keyword
        writers = {"INSERT": finder.insert, "REPLACE": finder.insert, "LOAD": finder.load}
        writers |= {"UPDATE": finder.update, "DELETE": finder.delete}
        if self.verb in writers:
            self.kind = "TABLE"
            writers[self.verb]()
        elif self.verb in ("CREATE", "ALTER", "DROP", "RENAME"):
            self._definition()
        elif self.verb == "TRUNCATE" or self.verb in _MAINTENANCE:
            self.kind = "TABLE"
            reader.take_any("NO_WRITE_TO_BINLOG", "LOCAL")
            reader.take_any("TABLE", "TABLES", "VIEW")
            self._names()
        elif self.verb in ("GRANT", "REVOKE") or (self.verb == "SET" and reader.take_any("PASSWORD", "DEFAULT")):
            self.kind = "USER"
        elif self.verb in ("SELECT", "DO"):
            self._function_call()

    def _skip_analyze(self) -> None:
        """MariaDB's ANALYZE runs the statement that follows it, and is logged with it."""
        reader = self.reader
        if reader.at("ANALYZE") and reader.peek(1).keyword not in ("TABLE", "TABLES", "NO_WRITE_TO_BINLOG", "LOCAL"):
            reader.next()
            if reader.take("FORMAT", "="):
                reader.next()

    def _function_call(self) -> None:
        """A stored function that changed data is logged as SELECT `db`.`name`(...)."""
        if self.reader.peek(1).keyword == "." and self.reader.peek(3).keyword == "(":
            self.kind = "FUNCTION"
            self.objects.append(self.reader.name())
        self.finder.scan()

    def _definition(self) -> None:
        reader = self.reader
        self._modifiers()
        keyword = reader.next().keyword
        self.kind = _SYNONYMS.get(keyword, keyword)
        if self.kind == "PACKAGE":
            reader.take("BODY")
        if not reader.take("IF", "EXISTS"):
            reader.take("IF", "NOT", "EXISTS")
        if self.kind == "DATABASE":
            unnamed = self.verb == "ALTER" and self._at_database_option()
            self.objects.append(Name(reader.statement.schema if unnamed else reader.identifier(), ""))
        elif self.kind == "INDEX":
            reader.skip_past("ON")
            self.objects.append(reader.name())
        elif (self.verb, self.kind) == ("RENAME", "TABLE"):
            self.objects += (name for step in rename_steps(reader.statement) for name in (step.old, step.new))
        elif self.kind in _IN_A_SCHEMA and self.verb == "DROP":
            self._names()
        elif self.kind in _IN_A_SCHEMA:
            self._object()

    def _at_database_option(self) -> bool:
        reader = self.reader
        valued = reader.peek(1).keyword == "=" or reader.peek(1).kind == Kind.STRING
        return valued or (reader.peek().keyword in _DATABASE_OPTIONS and not reader.at("CHARSET", "CHARACTER"))

    def _modifiers(self) -> None:
        reader = self.reader
        while True:
            if reader.take("TEMPORARY"):
                self.temporary = True
            elif reader.take("DEFINER", "="):
                reader.next()
                if reader.take("@") or reader.peek().kind == Kind.VARIABLE or reader.at("("):
                    reader.skip()
            elif reader.take("ALGORITHM", "=") or reader.take("SQL", "SECURITY"):
                reader.next()
            elif reader.take("JSON"):
                reader.skip_to({"VIEW"})
            elif not (reader.take("OR", "REPLACE") or reader.take_any(*_MODIFIERS)):
                return

    def _names(self) -> None:
        reader = self.reader
        while True:
            self.objects.append(reader.name())
            reader.skip_wait()
            if not reader.take(","):
                return

    def _object(self) -> None:
        reader = self.reader
        name = reader.name()
        self.objects.append(name)
        if self.kind == "TRIGGER":
            reader.skip_past("ON")
            self.objects.append(reader.name(name.schema))
        elif self.verb == "ALTER" and self.kind in ("TABLE", "EVENT"):
            self._alterations()
        elif self.kind == "TABLE" and (reader.take("LIKE") or reader.take("(", "LIKE")):
            self.reads.append(reader.name())
        elif self.kind in ("TABLE", "VIEW"):
            self.finder.scan()

    def _alterations(self) -> None:
        """RENAME and TABLE are reserved words, so outside parentheses they bring in another object."""
        reader = self.reader
        while True:
            reader.skip_to({"RENAME", "TABLE", ".", "DO"} if self.kind == "EVENT" else {"RENAME", "TABLE", "."})
            keyword = reader.take_any("RENAME", "TABLE", ".")
            if not keyword:
                return
            if keyword == ".":
                reader.next()
            elif keyword == "TABLE" or not reader.take_any("COLUMN", "INDEX", "KEY"):
                reader.take_any("TO", "AS", "=")
                self.objects.append(reader.name())
