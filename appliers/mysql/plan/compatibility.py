"""Whether a target's table would read a logged table's rows as the source meant them. The server does not check."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from thl.errors import ReplicatorError
from thl.mysql.client.catalogue import TargetColumn, TargetTable
from thl.mysql.comparison import is_hidden_name, missing_columns, moved_columns
from thl.mysql.rows import types as t
from thl.tables import Column, Family, Table

_NAMED_DIFFERENCES = 12
_PERIOD = ("row_start", "row_end")
_BLOB_SIZES = {1: "tiny", 2: "", 3: "medium", 4: "long"}
_PLAIN_TYPES = {
    **{code: name for name, code in t.INTEGERS.items()},
    **{t.FLOAT: "float", t.DOUBLE: "double", t.YEAR: "year", t.DATE: "date", t.NEWDATE: "date"},
    **{t.JSON: "json", t.GEOMETRY: "geometry", t.VECTOR: "vector"},
}
_FRACTIONAL_TYPES = {
    **{t.TIME2: "time", t.DATETIME2: "datetime", t.TIMESTAMP2: "timestamp"},
    **{t.TIME: "time", t.DATETIME: "datetime", t.TIMESTAMP: "timestamp"},
}
_ADDRESS_BYTES = {"uuid": 16, "inet6": 16, "inet4": 4}  # MariaDB logs these as BINARY
_GEOMETRY = re.compile(r"(multi)?(point|linestring|polygon)|geom.*")


def check(table: Table, target: TargetTable | None, mode: str, target_family: Family) -> None:
    """Raises, naming each column that differs. What the log does not know of a column is not compared."""
    if target is None:
        raise ReplicatorError(
            f"Table {table} is missing on the target, or closed to this account. Create it with the source's rows and "
            "grant privileges on it, or leave it out with the target's `ignore`."
        )
    across = mode == "sql" and table.family != target_family
    logged = [table.columns[index] for index in visible_columns(table, target)]
    differences = list(_order_differences(logged, target))
    if not differences:
        for position, (column, theirs) in enumerate(zip_longest(logged, target.columns), 1):
            if theirs is None:
                differences.append(f"column {position} ({_logged_type(column)}) is missing on the target")
            elif column is None:
                differences.append(f"column `{theirs.name}` is only on the target")
            elif difference := _difference(column, theirs, across):
                differences.append(f"column `{theirs.name}` {difference}")
    if len(differences) > _NAMED_DIFFERENCES:
        differences[_NAMED_DIFFERENCES:] = [f"and {len(differences) - _NAMED_DIFFERENCES} more"]
    if differences:
        raise ReplicatorError(
            f"Table {table} differs on the target: {'; '.join(differences)}. "
            "ALTER it there to match the source as of this transaction, and bring the target online."
        )


def visible_columns(table: Table, target: TargetTable) -> list[int]:
    """Indexes of the logged columns that a statement can name. Once checked, they pair off with the target's."""
    names = {column.name.lower() for column in target.columns}
    periods = target.system_versioned and not any(map(_may_be_period, target.columns))

    def is_hidden(column: Column) -> bool:
        if column.name.lower() in names:
            return False
        if column.name in _PERIOD:  # the table's history would be lost on a target that keeps none
            return periods
        return column.hidden or column.type == t.TYPED_ARRAY or is_hidden_name(column.name)

    if any(column.name for column in table.columns):
        return [index for index, column in enumerate(table.columns) if not is_hidden(column)]
    visible, width = list(range(len(table.columns))), len(target.columns)
    if periods and len(visible) == width + target.index_columns + 2:
        stamps = [index for index in visible if table.columns[index][:3] == (t.TIMESTAMP2, 6, False)]
        visible = [index for index in visible if index not in stamps[-2:]]
    return visible[:width] if len(visible) == width + target.index_columns else visible


def period_columns(table: Table, target: TargetTable) -> tuple[int, ...]:
    """Indexes of the logged columns that hold when a system-versioned row starts and ends."""
    if not target.system_versioned:
        return ()
    declared = dict(zip(visible_columns(table, target), target.columns, strict=True))
    stamps = [index for index, column in enumerate(table.columns) if column[:2] == (t.TIMESTAMP2, 6)]
    return tuple(index for index in stamps if index not in declared or _may_be_period(declared[index]))


def _may_be_period(column: TargetColumn) -> bool:
    return column.generated and not column.nullable and column.data_type in ("timestamp", "bigint")


def _order_differences(logged: list[Column], target: TargetTable) -> Iterator[str]:
    """By name, so that one missing column is not told as a difference in each that follows it."""
    if not all(column.name for column in logged):
        return
    ours, theirs = [column.name for column in logged], [column.name for column in target.columns]
    yield from missing_columns(ours, theirs)
    yield from moved_columns(ours, theirs)


def _difference(column: Column, theirs: TargetColumn, across: bool) -> str | None:
    if across and _are_json_and_text(column, theirs):
        return _nullability(column, theirs)
    if column.charset and theirs.charset and column.type in t.STRINGS:
        ours = "utf8mb3" if column.charset == "utf8" else column.charset
        if ours != theirs.charset:
            return f"has character set {ours} on the source and {theirs.charset} on the target"
    if _storage(column, column.sql_type or theirs.sql_type) != _target_storage(theirs):
        shown = theirs.data_type if theirs.labels else theirs.sql_type
        size = f" in {theirs.charset}" if theirs.charset not in (None, "binary") and not theirs.labels else ""
        return f"is {_logged_type(column)} on the source and {shown}{size} on the target"
    if theirs.data_type == "vector" and column.sql_type not in ("", "vector", theirs.sql_type):
        return f"is {column.sql_type} on the source and {theirs.sql_type} on the target"
    if column.unsigned is not None and column.unsigned != theirs.unsigned:
        may_be_negative = column.type in (t.NEWDECIMAL, t.FLOAT, t.DOUBLE) and theirs.unsigned
        if column.type in t.INTEGER_BYTES or may_be_negative:
            ours, other = ("unsigned", "signed") if column.unsigned else ("signed", "unsigned")
            return f"is {ours} on the source and {other} on the target"
    return _label_difference(column, theirs) or _nullability(column, theirs)


def _are_json_and_text(column: Column, theirs: TargetColumn) -> bool:
    """MariaDB's JSON is a LONGTEXT."""
    if column.type == t.JSON:
        return (theirs.data_type, theirs.charset) == ("longtext", "utf8mb4")
    return theirs.data_type == "json" and column[:2] == (t.BLOB, 4) and column.charset in (None, "utf8mb4")


def _nullability(column: Column, theirs: TargetColumn) -> str | None:
    return "allows NULL on the source but not on the target" if column.nullable and not theirs.nullable else None


def _label_difference(column: Column, theirs: TargetColumn) -> str | None:
    """Rows hold a label's number. More labels at the end of the target's list change no row's meaning."""
    cut_short = not theirs.sql_type.endswith("')")  # as MySQL 5.7 lists them, at a byte that is not UTF-8
    if column.labels is None or theirs.labels is None or cut_short:
        return None
    if len(column.labels) > len(theirs.labels):
        return f"has {len(column.labels)} labels on the source and {len(theirs.labels)} on the target"
    for number, (ours, other) in enumerate(zip(column.labels, theirs.labels, strict=False), 1):
        if ours != other and _legible(ours, theirs) != _legible(other, theirs):
            return f"has another label as number {number} on the target"
    return None


def _legible(label: str, column: TargetColumn) -> str:
    """What is left of a label in a catalogue, which cannot show every character."""
    lost = r"(?:[^ -~]|\?|\\x[0-9A-F]{2})+" if column.charset == "binary" else "[?\U00010000-\U0010ffff]+"
    return re.sub(lost, "?", label)


def _storage(column: Column, declared: str) -> str:
    """The type, in words that are equal exactly when two columns store values alike.

    `declared` is the SQL type, for what a table map leaves open.
    """
    code, meta = column[:2]
    if code in t.OLD_TEMPORALS:  # the log has no fraction length for these
        digits = re.search(r"\((\d)\)", declared)
        meta = int(digits[1]) if digits else 0
    if code in _FRACTIONAL_TYPES:
        return f"{_FRACTIONAL_TYPES[code]}({meta})"
    if code == t.STRING:
        return declared if _ADDRESS_BYTES.get(declared) == meta else f"char of {meta} bytes"
    if code == t.VARCHAR and declared == f"vector({meta / 4:g})":  # as MariaDB logs it
        return "vector"
    if code in (t.VARCHAR, t.VAR_STRING, t.VARCHAR_COMPRESSED):
        return f"varchar of {meta - (code == t.VARCHAR_COMPRESSED)} bytes"
    if code in (t.BLOB, t.BLOB_COMPRESSED):
        return f"{_BLOB_SIZES[meta]}blob"
    if code in (t.ENUM, t.SET):
        return f"{'enum' if code == t.ENUM else 'set'} of {meta} bytes"
    if code == t.NEWDECIMAL:
        return f"decimal({meta >> 8},{meta & 255})"
    return f"bit({meta})" if code == t.BIT else _PLAIN_TYPES.get(code, f"type {code}")


def _target_storage(column: TargetColumn) -> str:
    kind, labels = column.data_type, len(column.labels or ())
    if kind in ("time", "datetime", "timestamp"):
        return f"{kind}({column.scale or 0})"
    if kind in ("char", "binary", "varchar", "varbinary"):
        return f"{kind.replace('binary', 'char')} of {column.octet_length} bytes"
    if kind in ("enum", "set"):
        return f"{kind} of {t.labelled_bytes(t.ENUM if kind == 'enum' else t.SET, labels)} bytes"
    if kind == "decimal":
        return f"decimal({column.precision},{column.scale})"
    if kind == "bit":
        return f"bit({column.precision})"
    return "geometry" if _GEOMETRY.fullmatch(kind) else kind.replace("text", "blob")


def _logged_type(column: Column) -> str:
    if column.sql_type and column.type not in (t.ENUM, t.SET):
        return column.sql_type
    return _storage(column, "")
