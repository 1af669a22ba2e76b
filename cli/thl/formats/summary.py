"""A transaction in one line: when, who, how many rows of which tables, and the statement."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import Any, Final

from cli.terminal import one_line
from cli.thl.formats.fragments import Describer
from cli.thl.formats.sql import readable_sql
from thl.events import ACTION_NAMES, Event, Rows, Statement
from thl.mysql.rows import count
from thl.mysql.rows.inverse import changed_columns, has_alike_images

_SQL_CHARACTERS: Final = 200


def summary_lines(describer: Describer, events: Iterable[Event], *, as_json: bool) -> Iterator[str]:
    for _, fragments in groupby(events, attrgetter("seqno")):
        found = _summary(describer, fragments)
        yield json.dumps(found) if as_json else one_line(_line(found))


def _summary(describer: Describer, fragments: Iterable[Event]) -> dict[str, Any]:
    rows: Counter[tuple[str, str]] = Counter()
    columns: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    sql, statements, rolled_back = "", 0, False
    for event in fragments:
        for shown in describer.changes(event):
            change = shown.change
            statement = change if isinstance(change, Statement) and not change.is_savepoint else shown.query
            if shown.rolled_back:
                rolled_back = True
                continue
            if statement:
                sql = sql or " ".join(readable_sql(statement).split())
                statements += 1
            if isinstance(change, Rows):
                kind = ACTION_NAMES[change.action], str(change.table)
                rows[kind] += count(change)
                columns[kind].update(dict.fromkeys(_changed_names(change)))
    metadata = event.metadata or {}
    return {
        "seqno": event.seqno,
        "time": describer.time(event),
        "connectionId": event.connection_id or None,
        "changes": [
            {"action": action, "table": table, "rows": number, "columns": list(columns[action, table])}
            for (action, table), number in rows.items()
        ],
        "statements": statements,
        "sql": sql if len(sql) <= _SQL_CHARACTERS else f"{sql[:_SQL_CHARACTERS]}...",
        "xa": f"{metadata['xa'].upper()} {metadata['xid']}" if "xa" in metadata else None,
        "rolledBack": rolled_back,
    }


def _changed_names(rows: Rows) -> list[str]:
    if not has_alike_images(rows):
        return []
    bits = reduce(or_, changed_columns(rows))
    columns = enumerate(rows.table.columns)
    return [column.name or f"@{i + 1}" for i, column in columns if bits >> i & 1 and not column.hidden]


def _line(summary: dict[str, Any]) -> str:
    parts = []
    for change in summary["changes"]:
        columns = f" ({', '.join(change['columns'])})" if change["columns"] else ""
        rows = "1 row" if change["rows"] == 1 else f"{change['rows']} rows"
        parts.append(f"{change['action']} {change['table']}{columns}: {rows}")
    if summary["xa"]:
        parts.append(f"XA {summary['xa']}")
    if summary["rolledBack"]:
        parts.append("rolled-back changes not counted")
    more = f" (and {summary['statements'] - 1} more)" if summary["statements"] > 1 else ""
    connection = f"connection {summary['connectionId']}" if summary["connectionId"] else ""
    fields = [str(summary["seqno"]), summary["time"].ljust(26), connection, "; ".join(parts), summary["sql"] + more]
    return " | ".join(filter(None, fields))
