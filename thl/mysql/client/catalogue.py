"""A table as a server defines it now, read from information_schema."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pymysql

from thl.mysql.charsets import decode
from thl.mysql.client import ER
from thl.mysql.client.errors import NO_SUCH_TABLE, code_of
from thl.mysql.client.server import Connection, query, query_text, quote
from thl.mysql.sql import Name
from thl.mysql.sql.trigger_guards import IS_UNGUARDED
from thl.tables import Family

_BYTEWISE_TYPES = frozenset(
    {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "bit", "enum", "set", "binary", "varbinary"}
    | {"year", "date", "time", "datetime", "timestamp", "uuid", "inet4", "inet6"}
)
_NO_PAD_BINARY = ("_0900_bin", "_nopad_bin")
_LABEL = re.compile(r"(x?)'((?:[^'\\]|''|\\.)*)'", re.DOTALL)
_ESCAPE = re.compile(r"''|\\.", re.DOTALL)
_ESCAPED = {"\\0": "\0", "\\n": "\n", "\\r": "\r", "\\Z": "\x1a"}
ABSENT = (*NO_SUCH_TABLE, ER.SP_DOES_NOT_EXIST, ER.TRG_DOES_NOT_EXIST, ER.EVENT_DOES_NOT_EXIST)
# The account may not see the object, or it is a view whose tables or definer are gone.
HIDDEN = (
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
    ER.VIEW_INVALID,
    ER.PROCACCESS_DENIED_ERROR,
    ER.NO_SUCH_USER,
)
COUNTER = re.compile(rb" AUTO_INCREMENT=\d+")  # an insert, a restart or a rollback can change it
LARGE_TYPES = ".*(text|blob|point|linestring|polygon)|geom.*|json|vector"  # a pattern of `data_type`
# Whether a table has triggers, and unguarded ones. It takes the schema and the name.
TRIGGER_FLAGS = (
    f"SELECT COUNT(*) > 0, COUNT(IF({IS_UNGUARDED}, 1, NULL)) > 0 FROM information_schema.triggers"
    " WHERE event_object_schema = %s AND event_object_table = %s"
)


class TargetColumn(NamedTuple):
    """One column, as information_schema describes it."""

    name: str
    data_type: str  # "int", "varchar"
    sql_type: str  # "int unsigned", "varchar(20)"
    unsigned: bool
    nullable: bool
    charset: str | None  # "binary" for byte strings, "utf8mb3" for utf8; None if the type is no string
    collation: str | None
    labels: tuple[str, ...] | None  # the catalogue is utf8mb3, so a character beyond it reads "?"
    octet_length: int | None
    precision: int | None  # digits of a number, bits of a BIT
    scale: int | None  # digits after the point, of a number or of seconds
    generated: bool
    auto_increment: bool
    on_update: bool  # ON UPDATE CURRENT_TIMESTAMP
    virtual: bool = False  # generated, and not stored
    default: str | None = None  # as the server lists it

    @property
    def computes_itself(self) -> bool:
        """Whether it takes another value than a constant, when a row is written without it."""
        is_expression = bool(re.search(r"\(|^current_timestamp", self.default or "", re.IGNORECASE))
        return self.generated or self.auto_increment or self.on_update or is_expression

    @property
    def fills_itself(self) -> bool:
        return self.nullable or self.default is not None or self.generated or self.auto_increment


class Index(NamedTuple):
    """An index, with its columns if it is a B-tree over whole columns, and else with none."""

    name: str
    unique: bool
    columns: tuple[int, ...]


class Link(NamedTuple):
    """The columns that one foreign key joins."""

    child: Name
    child_columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TargetTable:
    """One table, without the columns that the server hides (functional indexes, long unique keys, periods)."""

    schema: str
    name: str
    columns: tuple[TargetColumn, ...]
    primary_key: tuple[int, ...]  # column indexes
    unique_keys: tuple[tuple[int, ...], ...]  # the others; a part that is an expression has no index here
    has_triggers: bool  # MySQL shows triggers only to an account with the TRIGGER privilege
    transactional: bool
    system_versioned: bool
    is_sequence: bool
    key_is_bytewise: bool  # two primary keys are equal exactly when their binlog bytes are
    index_columns: int = 0  # hidden columns that its indexes add to the end of each row image
    engine: str = ""
    has_unguarded_triggers: bool = False  # which rows that are written as SQL would fire
    fingerprint: str | None = None  # of the definition from which this was read, where a cache keeps it
    extra_columns: tuple[TargetColumn, ...] = ()  # taken out of `columns`, where it stands for rows that lack them
    extras_trail: bool = True  # they all come after the others
    indexes: tuple[Index, ...] = ()  # all, the primary key among them
    links: tuple[Link, ...] = ()  # its foreign keys, as child or parent; `describe` leaves them to `read_links`

    @property
    def has_foreign_keys(self) -> bool:
        return bool(self.links)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


class _KeyPart(NamedTuple):
    key: str
    non_unique: int
    column: str | None  # None for an expression
    prefix: int | None
    index_type: str


def definition(connection: Connection, kind: str, *path: str) -> tuple[Any, ...]:
    """The row that SHOW CREATE gives, in bytes, since a binary column's default need not be text."""
    with connection.as_bytes():
        return query(connection, f"SHOW CREATE {kind} {quote(*path)}")[0]


def fingerprint(connection: Connection, kind: str, *path: str) -> str | None:
    """Changes with an object's definition. None if there is no such object. `kind` is a word for SHOW CREATE."""
    try:
        return digest(definition(connection, kind, *path))
    except pymysql.Error as error:
        if code_of(error) not in ABSENT + HIDDEN:
            raise
        return None if code_of(error) in ABSENT else "hidden"


def digest(row: tuple[Any, ...]) -> str:
    """The fingerprint of a row that SHOW CREATE gave."""
    text = b"\0".join([value if isinstance(value, bytes) else str(value).encode() for value in row])
    return hashlib.sha256(COUNTER.sub(b"", text)).hexdigest()


def describe(connection: Connection, schema: str, name: str) -> TargetTable | None:
    """None if there is no such table, or the account may not see it."""
    found = query_text(
        connection,
        "SELECT t.table_type, t.engine, e.transactions, @@version"
        " FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine"
        " WHERE t.table_schema = %s AND t.table_name = %s AND t.table_type NOT IN ('VIEW', 'TEMPORARY')",
        schema,
        name,
    )
    if not found:
        return None
    [(table_type, engine, transactions, version)] = found
    [(triggers, unguarded)] = query(connection, TRIGGER_FLAGS, schema, name)
    mariadb = Family.of(version) is Family.MARIADB
    columns = _columns(connection, schema, name)
    parts = _key_parts(connection, schema, name)
    keys = _unique_keys(columns, parts)
    primary_key = keys.pop("PRIMARY", ())
    whole_key = bool(primary_key) and not any(part.prefix for part in parts if part.key == "PRIMARY")
    hashed = {part.key for part in parts if part.index_type == "HASH" and not part.non_unique}
    return TargetTable(
        schema=schema,
        name=name,
        columns=columns,
        primary_key=primary_key,
        unique_keys=tuple(keys.values()),
        has_triggers=bool(triggers),
        transactional=transactions == "YES" and table_type != "SEQUENCE",
        system_versioned=table_type == "SYSTEM VERSIONED",
        is_sequence=table_type == "SEQUENCE",
        key_is_bytewise=whole_key and all(_is_bytewise(columns[index]) for index in primary_key),
        index_columns=len(hashed) if mariadb and engine != "MEMORY" else sum(part.column is None for part in parts),
        engine=engine or "",
        has_unguarded_triggers=bool(unguarded),
        indexes=tuple(_indexes(columns, parts)),
    )


def _columns(connection: Connection, schema: str, name: str) -> tuple[TargetColumn, ...]:
    # A server can be set to hide the keys that it generated, but they are in the row images all the same.
    query(connection, "SET @_ = NULL /*!80030 , SESSION show_gipk_in_create_table_and_information_schema = ON */")
    rows = query_text(
        connection,
        "SELECT column_name, data_type, column_type, is_nullable, character_set_name, collation_name,"
        " character_octet_length, numeric_precision, COALESCE(numeric_scale, datetime_precision), extra,"
        " column_default"
        " FROM information_schema.columns WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position",
        schema,
        name,
    )
    return tuple(map(_column, rows))


def _column(row: tuple[Any, ...]) -> TargetColumn:
    name, data_type, sql_type, nullable, charset, collation, octets, precision, scale, extra, default = row
    extra = (extra or "").lower()
    labelled = data_type in ("enum", "set")
    if charset is None and (labelled or data_type.endswith(("binary", "blob"))):
        charset = collation = "binary"
    elif charset == "utf8":
        charset, collation = "utf8mb3", collation.replace("utf8_", "utf8mb3_")
    return TargetColumn(
        name=name,
        data_type=data_type,
        sql_type=sql_type,
        unsigned=not labelled and "unsigned" in sql_type,
        nullable=nullable == "YES",
        charset=charset,
        collation=collation,
        labels=tuple(map(_label, _LABEL.finditer(sql_type))) if labelled else None,
        octet_length=None if octets is None else int(octets),
        precision=None if precision is None else int(precision),
        scale=None if scale is None else int(scale),
        generated="virtual generated" in extra or "stored generated" in extra,
        auto_increment="auto_increment" in extra,
        on_update="on update" in extra,
        virtual="virtual generated" in extra,
        default=default,
    )


def _label(written: re.Match[str]) -> str:
    if written[1]:  # a binary label that is no text
        return decode(bytes.fromhex(written[2]), "binary")
    return _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[0], escape[0][1]), written[2])


def _key_parts(connection: Connection, schema: str, name: str) -> list[_KeyPart]:
    rows = query_text(
        connection,
        "SELECT index_name, non_unique, column_name, sub_part, index_type FROM information_schema.statistics"
        " WHERE table_schema = %s AND table_name = %s ORDER BY index_name, seq_in_index",
        schema,
        name,
    )
    return [_KeyPart._make(row) for row in rows]


def _unique_keys(columns: tuple[TargetColumn, ...], parts: list[_KeyPart]) -> dict[str, tuple[int, ...]]:
    indexes = {column.name: index for index, column in enumerate(columns)}
    keys: dict[str, tuple[int, ...]] = {part.key: () for part in parts if not part.non_unique}
    for part in parts:
        if part.key in keys and part.column in indexes:
            keys[part.key] += (indexes[part.column],)
    return keys


def _indexes(columns: tuple[TargetColumn, ...], parts: list[_KeyPart]) -> Iterator[Index]:
    places = {column.name: place for place, column in enumerate(columns)}
    for name, group in groupby(parts, lambda part: part.key):
        its_parts = list(group)
        is_plain = all(part.column in places and not part.prefix and part.index_type == "BTREE" for part in its_parts)
        its_columns = tuple(places[part.column or ""] for part in its_parts) if is_plain else ()
        yield Index(name, not its_parts[0].non_unique, its_columns)


def _is_bytewise(column: TargetColumn) -> bool:
    return column.data_type in _BYTEWISE_TYPES or (column.collation or "").endswith(_NO_PAD_BINARY)


def read_links(connection: Connection, child: Name | None = None) -> list[Link]:
    """The foreign keys of one table, or of all tables, which takes a scan of the whole server."""
    others = "table_schema NOT IN ('information_schema', 'performance_schema', 'sys')"
    rows = query_text(
        connection,
        "SELECT table_schema, table_name, referenced_table_schema, referenced_table_name, constraint_name,"
        " ordinal_position, column_name, referenced_column_name FROM information_schema.key_column_usage WHERE"
        f" referenced_table_name IS NOT NULL AND {'table_schema = %s AND table_name = %s' if child else others}",
        *(child or ()),
    )
    links = []
    for (schema, name, parent_schema, parent, _), parts in groupby(sorted(rows), lambda row: row[:5]):
        child_columns, parent_columns = zip(*(part[-2:] for part in parts), strict=True)
        links.append(Link(Name(schema, name), child_columns, Name(parent_schema, parent), parent_columns))
    return links
