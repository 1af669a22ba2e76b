"""`replicator schema`: the schema history, and its repair."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from cli import app as plumbing
from cli.terminal import aligned, one_line
from thl.errors import ReplicatorError

if TYPE_CHECKING:
    from replicator.config import Config
    from replicator.schema import SchemaHistory

MAX_FILE_BYTES: Final = 64 << 20
_LATEST: Final = 20  # of each kind of trouble, in the overview
_ORIGINS: Final = {"ddl": "by DDL", "catalogue": "as read from the source", "supplied": "as given to `schema set`"}

app = plumbing.new_app("Show or repair the schema history, which gives rows their column names.")


@app.command()
def show(
    database: Annotated[str, typer.Argument(help="List its tables.", show_default=False)] = "",
    table: Annotated[str, typer.Argument(help="Show each version of it.", show_default=False)] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and leave nothing out.")] = False,
) -> None:
    """Show the databases, the DDL that could not be followed, and the rows that have no names.

    It reads the files under thl.dir, so the service need not be running.

    Example:
        replicator schema show shop orders
    """
    history = _history(plumbing.config())
    if not table and "." in database and database not in history.databases():
        database, _, table = database.partition(".")
    if table:
        found, lines = _table(history, database, table)
    else:
        found, lines = _database(history, database) if database else _overview(history)
    print(json.dumps(found, indent=2) if as_json else "\n".join(map(one_line, lines)))


@app.command()
def reload() -> None:
    """Have the service read every table's definition from the source again.

    Use it after a GRANT, or after DDL that was kept out of the binlog.

    Example:
        replicator schema reload
    """
    settings = plumbing.config()
    if settings.source.type == "thl":
        raise ReplicatorError("This service follows another replicator. Use `replicator schema set` here instead.")
    _history(settings).request_reload()
    print("The service reads the source's catalogue again within a few seconds, or when extraction next starts.")
    print("If a target has stopped for lack of names, run `trepctl online`.")


@app.command("set")
def set_tables(
    file: Annotated[str, typer.Argument(help="CREATE TABLE statements in UTF-8, or - for standard input.")],
    seqno: Annotated[int, typer.Option("--seqno", min=0, help="Where the target stopped.", show_default=False)],
) -> None:
    """Give names to rows that are in the THL without them.

    FILE has the tables as they were at that seqno, from SHOW CREATE TABLE or mysqldump --no-data. Each is checked
    against its rows, and followed through the DDL that came later. The THL's files do not change.

    Example:
        replicator schema set orders.sql -seqno 1200
    """
    history = _history(plumbing.config())
    for name, first in history.supply(_read_sql(file), seqno).items():
        print(one_line(f"{name} has names from seqno {first} on."))
    print("If a target has stopped for lack of them, run `trepctl online`.")


def _history(settings: "Config") -> "SchemaHistory":
    from replicator.schema import SchemaHistory
    from thl.log import Log

    thl = settings.thl
    if not Log(thl.dir).identity():
        raise ReplicatorError(f"There is no THL in {thl.dir}, and so no schema history. Start the service first.")
    return SchemaHistory(thl.dir, thl.keyring())


def _read_sql(file: str) -> bytes:
    with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ReplicatorError(f"{file} is over {MAX_FILE_BYTES >> 20} MB. Give the definitions without the data.")
    try:
        return data.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise ReplicatorError(f"{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def _overview(history: "SchemaHistory") -> tuple[Any, list[str]]:
    counts = {database: len(history.tables(database)) for database in history.databases()}
    failures, unnamed = history.failures(), history.unnamed()
    lines = _aligned([("DATABASE", "TABLES"), *((database, str(count)) for database, count in counts.items())])
    lines += _heading("DDL that could not be followed", failures)
    for failure in failures[-_LATEST:]:
        outcome = "The table is known again, or gone." if failure["resolved"] else "The table is still unknown."
        lines.append(f"  seqno {failure['seqno']}, {failure['db']}.{failure['table']}: {failure['reason']}. {outcome}")
        lines.append(f"    {' '.join(failure['statement'].split())}")
    lines += _heading("Rows extracted without names", unnamed)
    lines += [
        f"  {gap['db']}.{gap['table']}, at or after seqno {gap['seqno']}: {gap['reason']}."
        for gap in unnamed[-_LATEST:]
    ]
    if unnamed:
        lines += ["", "Streams and table rules need those names: see `replicator schema reload` and `schema set`."]
    return {"databases": counts, "failures": failures, "unnamed": unnamed}, lines


def _heading(title: str, entries: Sequence[Any]) -> list[str]:
    cut = f" (the last {_LATEST} of {len(entries)}; -json has them all)" if len(entries) > _LATEST else ""
    return ["", f"{title}{cut}:" if entries else f"{title}: none."]


def _database(history: "SchemaHistory", database: str) -> tuple[Any, list[str]]:
    tables = {table: history.definition(database, table) for table in history.tables(database)}
    if not tables and database not in history.databases():
        raise ReplicatorError(f"The history has no database {database}. `replicator schema show` lists those it has.")
    rows = [
        (table, ", ".join(column["name"] for column in found["columns"]) if found else "(unknown)")
        for table, found in tables.items()
    ]
    return tables, _aligned([("TABLE", "COLUMNS"), *rows])


def _table(history: "SchemaHistory", database: str, table: str) -> tuple[Any, list[str]]:
    if not (timeline := history.timeline(database, table)):
        raise ReplicatorError(
            f"The history has never had a table {database}.{table}. Check the name, and that the source's account "
            "has SELECT on it."
        )
    lines = []
    for entry in timeline:
        since, definition = f"From seqno {entry['seqno']}", entry["definition"]
        if definition:
            lines += [f"{since}, {_ORIGINS[entry['origin']]}:", *_aligned(map(_column, definition["columns"]), "  ")]
        else:
            lines.append(f"{since}, unknown: {entry['reason']}." if entry["reason"] else f"{since}, no such table.")
    return timeline, lines


def _column(column: dict[str, Any]) -> tuple[str, ...]:
    required = "NOT NULL" if column["nullable"] is False else ""
    return column["name"], column["type"], column["charset"], required, column["key"]


def _aligned(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    return [(indent + line).rstrip() for line in aligned(rows)]
