"""Reads what CREATE TABLE and ALTER TABLE share: columns, indexes and table options."""

from dataclasses import dataclass, field
from typing import Final

from replicator.schema.ddl.constraints import inputs_ahead, read_default, read_reference
from replicator.schema.ddl.datatypes import DataType, read_charset, read_integer, read_type
from replicator.schema.definition import PRIMARY, DeclaredColumn, ForeignKey, Index
from thl.mysql.sql import TokenReader, UnreadableError
from thl.mysql.sql.versions import Release
from thl.tables import Family

_INDEX_WORDS: Final = frozenset({"PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "FOREIGN"})
_COLUMN_ENDS: Final = frozenset({",", ")", "FIRST", "AFTER", "PARTITION", "REMOVE"})
_SHORT_CHARSETS: Final = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}
_QUERY_WORDS: Final = frozenset({"SELECT", "VALUES", "TABLE", "AS", "WITH"})


@dataclass
class ColumnClause:
    """One column as a CREATE or ALTER declares it."""

    name: str
    declared: DataType
    nullable: bool | None = True
    role: str = ""
    replaces: str = ""  # for CHANGE and MODIFY, the column's old name in lower case
    after: str | None = None  # "" for FIRST
    conditional: bool = False  # IF EXISTS or IF NOT EXISTS
    indexes: list[Index] = field(default_factory=list)
    default: str | None = None  # if it is a constant
    inputs: set[str] = field(default_factory=set)  # the names in its expression or default

    def resolve(self, family: Family, table_charset: str | None) -> DeclaredColumn:
        return self.declared.field(self.name, family, table_charset)._replace(nullable=self.nullable, role=self.role)


@dataclass
class IndexClause:
    """One index as a CREATE or ALTER declares it. It is `conditional` with IF NOT EXISTS."""

    index: Index
    conditional: bool = False


@dataclass
class Elements:
    """What a statement declares. `clauses` keeps the written order, which decides the names of unnamed indexes."""

    clauses: list[ColumnClause | IndexClause] = field(default_factory=list)
    required: list[str] = field(default_factory=list)  # columns that a period makes NOT NULL
    charset: str = ""  # may be "default", for the database's
    versioned: bool | None = None
    engine: str = ""  # in lower case
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    doubtful_references: bool = False  # a column has a REFERENCES that the server may have ignored

    @property
    def columns(self) -> list[ColumnClause]:
        return [clause for clause in self.clauses if isinstance(clause, ColumnClause)]

    def read_list(self, reader: TokenReader, conditional: bool = False) -> None:
        reader.expect("(")
        self.read_one(reader, conditional)
        while reader.take(","):
            self.read_one(reader, conditional)
        reader.expect(")")

    def read_one(self, reader: TokenReader, conditional: bool = False) -> None:
        if not self.read_constraint(reader):
            self.read_column(reader).conditional = conditional

    def read_constraint(self, reader: TokenReader) -> bool:
        """Reads an index, a check or a period if one is next."""
        name = ""
        if reader.take("CONSTRAINT"):
            reader.take("IF", "NOT", "EXISTS")
            name = "" if reader.peek().keyword in (*_INDEX_WORDS, "CHECK") else reader.identifier()
        if reader.peek().keyword in _INDEX_WORDS or _take_vector(reader):
            self.read_index(reader, name)
        elif reader.at("PERIOD", "FOR") or reader.at("PERIOD", "IF"):
            reader.skip_to({"("})
            self.required += self._parts(reader)[0]
        elif reader.take("CHECK"):
            reader.skip_to({",", ")"})
        else:
            return False
        return True

    def read_index(self, reader: TokenReader, constraint: str = "") -> Index:
        """Also reads CREATE INDEX from its second word on."""
        words = set()
        while word := reader.take_any(*_INDEX_WORDS):
            words.add(word)
        conditional = reader.take("IF", "NOT", "EXISTS")
        name = "" if reader.peek().keyword in ("(", "USING") else reader.identifier()
        hashed = self._index_options(reader, "(", "ON")
        if reader.take("ON"):
            reader.name()
        columns, prefixes = self._parts(reader)
        if reader.take("REFERENCES"):  # only MariaDB names the key after its index
            own = constraint or (name if reader.statement.family == Family.MARIADB else "")
            self.foreign_keys.append(read_reference(reader, own, columns))
        hashed |= self._index_options(reader, ",", ")", "PARTITION", "REMOVE")
        name = PRIMARY if "PRIMARY" in words else (constraint or name) if "FOREIGN" in words else (name or constraint)
        index = Index(name, columns, bool(words & {"PRIMARY", "UNIQUE"}), prefixes, hashed, "FOREIGN" in words)
        self.clauses.append(IndexClause(index, conditional))
        return index

    @staticmethod
    def _index_options(reader: TokenReader, *ends: str) -> bool:
        hashed = False
        while not reader.done and reader.peek().keyword not in ends:
            if reader.take_any("USING", "TYPE"):
                hashed = reader.at("HASH")
            if not reader.done and reader.peek().keyword not in ends:
                reader.skip()
        return hashed

    @staticmethod
    def _parts(reader: TokenReader) -> tuple[tuple[str, ...], tuple[int, ...]]:
        columns: list[str] = []
        prefixes: list[int] = []
        reader.expect("(")
        while not columns or reader.take(","):
            column, prefix = "" if reader.at("(") else reader.identifier().lower(), 0
            if column and reader.take("("):
                prefix = read_integer(reader)
                reader.expect(")")
            if reader.at("WITHOUT", "OVERLAPS"):
                column = ""  # a period, which stands for two columns
            columns.append(column)
            prefixes.append(prefix)
            reader.skip_to({",", ")"})
        reader.expect(")")
        return tuple(columns), tuple(prefixes)

    def read_column(self, reader: TokenReader) -> ColumnClause:
        name = read_column_name(reader)
        if reader.take("SERIAL"):
            column = ColumnClause(name, DataType("bigint", unsigned=True), nullable=False)
            _add_index(column, "")
        else:
            column = ColumnClause(name, read_type(reader))
        if column.declared.base == "timestamp":
            column.nullable = None  # it depends on explicit_defaults_for_timestamp, which not every server logs
        while not reader.done and reader.peek().keyword not in _COLUMN_ENDS:
            if not (_type_attribute(reader, column.declared) or self._attribute(reader, column)):
                reader.skip()
        if reader.take("FIRST"):
            column.after = ""
        elif reader.take("AFTER"):
            column.after = reader.identifier().lower()
        self.clauses.append(column)
        return column

    def _attribute(self, reader: TokenReader, column: ColumnClause) -> bool:
        if reader.take("NOT", "NULL") or reader.take("AUTO_INCREMENT"):
            column.nullable = False
        elif reader.take("NULL"):
            column.nullable = column.nullable is not False or None
        elif reader.take("SERIAL", "DEFAULT", "VALUE"):
            column.nullable = False
            _add_index(column, "")
        elif reader.take("UNIQUE"):
            reader.take("KEY")
            _add_index(column, "")
        elif reader.take("PRIMARY", "KEY") or reader.take("KEY"):
            column.nullable = False
            _add_index(column, PRIMARY)
        elif reader.take("AS", "ROW"):
            column.role, column.nullable = f"row {reader.next().text.lower()}", False
        elif reader.take("AS"):
            column.inputs |= inputs_ahead(reader)
            reader.skip()
            column.role = "" if reader.take_any("STORED", "PERSISTENT") else "virtual"
        elif reader.take("WITH", "SYSTEM", "VERSIONING"):
            self.versioned = True
        elif reader.at("REFERENCES") or (reader.at("CONSTRAINT") and reader.peek(2).keyword == "REFERENCES"):
            name = reader.identifier() if reader.take("CONSTRAINT") else ""
            reader.next()
            key, source = read_reference(reader, name, (column.name.lower(),)), Release.of(reader.statement)
            self.foreign_keys += [key] if source and source.honours_column_references else []
            self.doubtful_references |= source is None
            if reader.statement.family == Family.MARIADB:
                column.indexes.append(Index("", (column.name.lower(),), prefixes=(0,), implied=True))
        elif reader.take("DEFAULT"):
            column.inputs |= inputs_ahead(reader)
            column.default = read_default(reader)
        else:
            return False
        return True

    def read_options(self, reader: TokenReader, *ends: str) -> None:
        """Table options and partitioning, of which few matter here."""
        while not reader.done and reader.peek().keyword not in ends:
            if (charset := read_charset(reader)) is not None:
                self.charset = charset or self.charset
            elif reader.take("WITH", "SYSTEM", "VERSIONING"):
                self.versioned = True
            elif reader.take("ENGINE"):
                reader.take("=")
                self.engine = reader.next().text.lower()
            else:
                refuse_query(reader)
                reader.skip()


def _take_vector(reader: TokenReader) -> bool:
    """Passes the word VECTOR if it begins MariaDB's VECTOR [INDEX] [name] (column), and not a column of that name."""
    named = reader.peek(2).keyword == "(" and reader.peek(3).is_name
    named = named and reader.peek(1).keyword not in ("ENUM", "SET") and not reader.peek(3).text[:1].isdigit()
    return (named or reader.peek(1).keyword in ("INDEX", "KEY", "IF", "(")) and reader.take("VECTOR")


def refuse_query(reader: TokenReader) -> None:
    depth = 0
    while reader.peek(depth).keyword == "(":
        depth += 1
    if reader.peek(depth).keyword in _QUERY_WORDS:
        raise UnreadableError("its columns come from a query")


def read_column_name(reader: TokenReader) -> str:
    name = reader.identifier()
    while reader.at(".") and reader.peek(1).is_name:  # 5.7 allows table.column
        reader.next()
        name = reader.identifier()
    return name


def _add_index(column: ColumnClause, name: str) -> None:
    """A column declares one unique index at most of each kind."""
    index = Index(name, (column.name.lower(),), unique=True, prefixes=(0,))
    if index not in column.indexes:
        column.indexes.append(index)


def _type_attribute(reader: TokenReader, declared: DataType) -> bool:
    if word := reader.take_any("UNSIGNED", "ZEROFILL"):
        declared.unsigned = True
        declared.zerofill |= word == "ZEROFILL"
    elif word := reader.take_any(*_SHORT_CHARSETS):
        declared.charset = _SHORT_CHARSETS[word]
    elif (charset := read_charset(reader)) is not None:
        declared.charset = declared.charset or charset or None
    elif reader.take("COMPRESSED"):
        declared.compressed = True
    elif reader.take("COLUMN_FORMAT"):
        reader.next()
    else:
        return False
    return True
