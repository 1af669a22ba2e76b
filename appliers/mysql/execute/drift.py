"""Finds the row that a target refused, and sets it beside what the target has."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import pymysql

from appliers.mysql.execute.pipeline import RowCountError
from appliers.mysql.plan.compatibility import visible_columns
from thl.errors import ReplicatorError, RetryableError
from thl.events import ACTION_NAMES, Rows
from thl.mysql.client import ER
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.errors import explain
from thl.mysql.client.server import Connection, query, quote
from thl.mysql.rows import ABSENT, Image, Value, decode, display, literal, single_rows
from thl.mysql.rows import types as t
from thl.mysql.sql.secrets import holds_secrets
from thl.tables import Column, Table

_MISSING, _DUPLICATE, _NO_PARENT, _HAS_CHILDREN = (
    ER.KEY_NOT_FOUND,
    ER.DUP_ENTRY,
    ER.NO_REFERENCED_ROW_2,
    ER.ROW_IS_REFERENCED_2,
)
_CAUSES = {
    _MISSING: "does not find its row on the target",
    _DUPLICATE: "duplicates the key of a row on the target",
    _NO_PARENT: "refers to a parent row that the target lacks",
    _HAS_CHILDREN: "is held back by child rows on the target",
}
_ALIASES = {
    ER.DUP_KEY: _DUPLICATE,
    ER.DUP_UNIQUE: _DUPLICATE,
    ER.DUP_ENTRY_WITH_KEY_NAME: _DUPLICATE,
    ER.NO_REFERENCED_ROW: _NO_PARENT,
    ER.ROW_IS_REFERENCED: _HAS_CHILDREN,
}
_SHOWN_CHARACTERS = 200

Row = dict[int, tuple[Column, Value]]  # by the target's column index


def explain_drift(
    connection: Connection, rows: list[Rows], lookup: Callable[[Table], TargetTable], send: Callable[[Rows], None]
) -> ReplicatorError | None:
    """Sends the changes again, in a transaction that the caller rolls back. None if drift is not why they fail."""

    def attempt(change: Rows) -> int | None:
        query(connection, "SAVEPOINT thl_drift")
        try:
            send(change)
            return None
        except RowCountError:
            code = _MISSING
        except pymysql.Error as error:
            if isinstance(explain(error, "applying"), RetryableError):
                raise
            code = error.args[0]
        query(connection, "ROLLBACK TO thl_drift")
        return _ALIASES.get(code, code)

    try:
        targets = {change.table: lookup(change.table) for change in rows}
    except ReplicatorError as differs:  # it was altered since its first rows
        return differs
    for change in rows:
        if attempt(change) is not None:
            for single in single_rows(change):
                if (code := attempt(single)) is not None:
                    return _report(connection, single, targets[change.table], code) if code in _CAUSES else None
    return None


def explain_lone_row(
    connection: Connection, rows: list[Rows], lookup: Callable[[Table], TargetTable], error: Exception
) -> ReplicatorError | None:
    """For changes that cannot be tried again: if they are one row, it is the one at fault."""
    code = _MISSING if isinstance(error, RowCountError) else _ALIASES.get(error.args[0], error.args[0])
    singles = list(islice((single for change in rows for single in single_rows(change)), 2))
    if len(singles) != 1 or code not in _CAUSES:
        return None
    return _report(connection, singles[0], lookup(singles[0].table), code)


def has_last_row(connection: Connection, inserts: Rows, target: TargetTable) -> bool:
    """Whether the target has a row like the last of these. Columns that no literal equals exactly are left out."""
    *_, (_, image) = decode(inserts)
    tests = ["TRUE"]
    for place, (column, value) in _named(inserts.table, target, image).items():
        if target.columns[place].data_type not in ("float", "json", "vector"):
            tests.append(f"{quote(column.name)} <=> {literal(column, value).decode()}")
    table = quote(target.schema, target.name)
    return bool(query(connection, f"SELECT 1 FROM {table} WHERE {' AND '.join(tests)} LIMIT 1"))


def _report(connection: Connection, single: Rows, target: TargetTable, code: int) -> ReplicatorError:
    before, after = (_named(single.table, target, image) for image in next(decode(single)))
    lines = [
        f"{title} {_line((column.name, display(column, value)) for column, value in row.values())}"
        for title, row in (("The log has, before:", before), ("The log has, after: ", after))
        if row
    ]
    if code == _DUPLICATE:
        own = _find(connection, target, before, [target.primary_key])
        found = [row for row in _find(connection, target, before | after, _keys(target)) if row not in own]
    else:
        found = _find(connection, target, before or after, _keys(target)[:1])
    lines += [f"The target has:      {row}" for row in found or ["no such row"]]
    return ReplicatorError(
        f"The {ACTION_NAMES[single.action]} of a row in {target} {_CAUSES[code]} (error {code}). The target has "
        "drifted from the source: run `trepctl repair` for the table. Or repair the row there and run "
        "`trepctl online`, or skip this seqno with `trepctl online -skip-seqno N`.",
        detail="" if holds_secrets(single.table) else "\n".join(lines),
    )


def _keys(target: TargetTable) -> list[tuple[int, ...]]:
    return [key for key in (target.primary_key, *target.unique_keys) if key]


def _named(table: Table, target: TargetTable, image: Image | None) -> Row:
    """The logged values. The target's definition fills in what the log does not say of their columns."""
    row: Row = {}
    for place, (index, theirs) in enumerate(zip(visible_columns(table, target), target.columns, strict=True)):
        if image is not None and image[index] is not ABSENT:
            ours, value = table.columns[index], image[index]
            if theirs.unsigned and theirs.data_type in t.INTEGERS and value is not None:
                value %= 256 ** t.INTEGER_BYTES[t.INTEGERS[theirs.data_type]]
            if theirs.data_type == "binary" and value is not None:
                value = value.ljust(theirs.octet_length, b"\0")
            known = {"charset": ours.charset or theirs.charset, "labels": ours.labels or theirs.labels}
            row[place] = ours._replace(name=theirs.name, unsigned=theirs.unsigned, **known), value  # type: ignore[arg-type]
    return row


def _find(connection: Connection, target: TargetTable, row: Row, keys: list[tuple[int, ...]]) -> list[str]:
    """The target's rows that share one of these keys with `row`."""
    names = [column.name for column in target.columns]
    shown = (f"CONCAT({quote(c.name)})" if c.data_type == "time" else quote(c.name) for c in target.columns)
    select = f"SELECT {', '.join(shown)} FROM {quote(target.schema, target.name)}"
    found = []
    for key in keys:
        if key and all(index in row for index in key):
            where = " AND ".join(f"{quote(names[index])} = {literal(*row[index]).decode()}" for index in key)
            for values in query(connection, f"{select} WHERE {where} LIMIT 1"):
                found.append(_line(zip(names, map(_text, values), strict=True)))
    return list(dict.fromkeys(found))


def _text(value: Any) -> str:
    return "NULL" if value is None else f"0x{value.hex().upper()}" if isinstance(value, bytes) else str(value)


def _line(values: Iterator[tuple[str, str]]) -> str:
    return ", ".join(
        f"{name}={text[:_SHOWN_CHARACTERS]}{'...' if len(text) > _SHOWN_CHARACTERS else ''}" for name, text in values
    )
