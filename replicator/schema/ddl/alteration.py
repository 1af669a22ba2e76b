"""Reads ALTER TABLE, CREATE INDEX and DROP INDEX."""

from dataclasses import dataclass, field
from typing import Final

from replicator.schema.ddl.constraints import inputs_ahead, read_default
from replicator.schema.ddl.datatypes import read_charset
from replicator.schema.ddl.elements import Elements, read_column_name
from replicator.schema.definition import PRIMARY
from thl.mysql.sql import Name, TokenReader

# These take a list of their own, and nothing follows them that could change a column.
_LAST_CLAUSES: Final = (("ORDER", "BY"), ("PARTITION", "BY"))
_HARMLESS: Final = frozenset({"FORCE", "DISABLE", "ENABLE", "DISCARD", "IMPORT", "WITHOUT", "REMOVE"})


@dataclass
class Alteration(Elements):
    """All that one ALTER TABLE changes, or that a CREATE TABLE adds to an empty table.

    Names of existing columns and indexes are in lower case, and map to whether the clause said IF EXISTS.
    """

    dropped: dict[str, bool] = field(default_factory=dict)
    renamed: dict[str, tuple[str, bool]] = field(default_factory=dict)
    dropped_indexes: dict[str, bool] = field(default_factory=dict)
    dropped_constraints: dict[str, bool] = field(default_factory=dict)
    dropped_foreign_keys: dict[str, bool] = field(default_factory=dict)
    new_defaults: dict[str, str | None] = field(default_factory=dict)
    new_inputs: dict[str, set[str]] = field(default_factory=dict)  # the names in each of those defaults
    renamed_indexes: dict[str, str] = field(default_factory=dict)
    by_server: bool = False  # the server wrote the text
    converts: str = ""  # CONVERT TO this character set
    new_name: Name | None = None
    split_off: Name | None = None  # a partition becomes this table
    absorbed: Name | None = None  # this table becomes a partition

    @property
    def new_column_names(self) -> dict[str, str]:
        """Of each column that it renames or changes."""
        renamed = {old: new for old, (new, _) in self.renamed.items()}
        return renamed | {column.replaces: column.name for column in self.columns if column.replaces}


def read_alteration(reader: TokenReader) -> Alteration:
    """From just after the table's name."""
    change = Alteration()
    reader.skip_wait()
    while not reader.done:
        if any(reader.at(*words) for words in _LAST_CLAUSES) or _partition_command(reader, change):
            break
        _clause(reader, change)
        reader.take(",")
    return change


def _partition_command(reader: TokenReader, change: Alteration) -> bool:
    if reader.take("CONVERT", "TABLE"):
        change.absorbed = reader.name()
    elif reader.take("CONVERT", "PARTITION"):
        reader.skip_past("TABLE")
        change.split_off = reader.name()
    else:
        return reader.peek(1).keyword == "PARTITION"
    return True


def _clause(reader: TokenReader, change: Alteration) -> None:
    if reader.take("ADD"):
        _add(reader, change)
    elif reader.take("DROP"):
        _drop(reader, change)
    elif verb := reader.take_any("CHANGE", "MODIFY"):
        reader.take("COLUMN")
        conditional = reader.take("IF", "EXISTS")
        old_name = read_column_name(reader) if verb == "CHANGE" else ""
        column = change.read_column(reader)
        column.replaces, column.conditional = (old_name or column.name).lower(), conditional
    elif reader.take("RENAME"):
        _rename(reader, change)
    elif reader.take("ALTER"):
        _alter_default(reader, change)
    elif reader.take_any(*_HARMLESS) or reader.take("WITH", "VALIDATION"):
        reader.skip_to({","})
    elif reader.take("CONVERT", "TO"):
        change.converts = read_charset(reader) or "default"
        read_charset(reader)  # its collation
    elif reader.at("PARTITION"):  # at which the options would end before they began
        raise reader.unexpected()
    else:
        change.read_options(reader, ",", "PARTITION")


def _alter_default(reader: TokenReader, change: Alteration) -> None:
    """ALTER COLUMN. The clauses on indexes, checks and visibility that begin alike change nothing that is kept."""
    reader.take("COLUMN")
    reader.take("IF", "EXISTS")
    name = reader.next().text.lower()
    if reader.take("SET", "DEFAULT"):
        change.new_inputs[name] = inputs_ahead(reader)
        change.new_defaults[name] = read_default(reader)
    elif reader.take("DROP", "DEFAULT"):
        change.new_defaults[name], change.new_inputs[name] = None, set()
    reader.skip_to({","})


def _add(reader: TokenReader, change: Alteration) -> None:
    if reader.take("SYSTEM", "VERSIONING"):
        change.versioned = True
    elif not change.read_constraint(reader):
        reader.take("COLUMN")
        conditional = reader.take("IF", "NOT", "EXISTS")
        read = change.read_list if reader.at("(") else change.read_one
        read(reader, conditional)


def _drop(reader: TokenReader, change: Alteration) -> None:
    if reader.take("SYSTEM", "VERSIONING"):
        change.versioned = False
    elif reader.take("PRIMARY", "KEY") or reader.take("CONSTRAINT", "PRIMARY", "KEY"):
        change.dropped_indexes[PRIMARY.lower()] = False
    elif reader.take("FOREIGN", "KEY"):
        conditional = reader.take("IF", "EXISTS")
        change.dropped_foreign_keys[reader.identifier().lower()] = conditional
    elif reader.take("CHECK") or reader.at("PERIOD", "FOR") or reader.at("PERIOD", "IF"):
        reader.skip_to({","})
    elif word := reader.take_any("INDEX", "KEY", "CONSTRAINT"):
        conditional = reader.take("IF", "EXISTS")
        name = reader.identifier().lower()
        (change.dropped_constraints if word == "CONSTRAINT" else change.dropped_indexes)[name] = conditional
    else:
        reader.take("COLUMN")
        conditional = reader.take("IF", "EXISTS")
        change.dropped.setdefault(read_column_name(reader).lower(), conditional)
        reader.take_any("RESTRICT", "CASCADE")


def _rename(reader: TokenReader, change: Alteration) -> None:
    if word := reader.take_any("COLUMN", "INDEX", "KEY"):
        conditional = reader.take("IF", "EXISTS")
        old_name = reader.identifier().lower()
        reader.expect("TO")
        if word == "COLUMN":
            change.renamed[old_name] = reader.identifier(), conditional
        else:
            change.renamed_indexes[old_name] = reader.identifier()
    else:
        reader.take_any("TO", "AS", "=")
        change.new_name = reader.name()
