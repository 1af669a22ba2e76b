"""What shows, after a crash, whether a DDL statement ran."""

from collections import Counter
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import pymysql

from thl.events import Statement
from thl.mysql.client import ER
from thl.mysql.client.catalogue import HIDDEN, definition, describe, fingerprint
from thl.mysql.client.server import Connection, query, quote
from thl.mysql.sql import Kind, Name, Summary, tokens

_SHOWN_AS = {
    **dict.fromkeys(("TABLE", "INDEX", "VIEW", "SEQUENCE"), "TABLE"),
    **{kind: kind for kind in ("DATABASE", "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT")},
}
# Running these twice in a row leaves what running them once does.
REPEATABLE = frozenset({"TRUNCATE", "ANALYZE", "OPTIMIZE", "REPAIR", "FLUSH", "GRANT", "SET"})


class Probe(NamedTuple):
    """One thing to ask the server about an object, before a statement and again after a crash."""

    what: str  # a word for SHOW CREATE, or "TEXT", "ID" or "DATA" of a table
    schema: str
    name: str


Evidence = dict[Probe, str | None]  # None where the object does not exist


class Verdict(Enum):
    """What the fingerprints say of an interrupted statement."""

    NOT_RUN = auto()
    DONE = auto()
    TORN = auto()
    CHANGED = auto()  # a table's definition has changed, and only a trial can tell whether the statement did that
    UNKNOWN = auto()


def gather(connection: Connection, statement: Statement, summary: Summary) -> Evidence:
    what = _SHOWN_AS.get(summary.kind)
    if what is None or summary.verb in REPEATABLE:
        return {}
    objects = summary.objects[:1] if what == "TRIGGER" else summary.objects
    evidence = {probe: look(connection, probe) for probe in (Probe(what, *name) for name in objects)}
    if (summary.verb, summary.kind) == ("ALTER", "TABLE") and objects:
        evidence |= _beyond_definitions(connection, statement, objects)
    if alters_table(summary) and objects and evidence[Probe(what, *objects[0])] not in (None, "hidden"):
        evidence[Probe("TEXT", *objects[0])] = definition(connection, what, *objects[0])[1].decode("latin-1")
    return evidence


def alters_table(summary: Summary) -> bool:
    return summary.kind == "INDEX" or (summary.verb, summary.kind) == ("ALTER", "TABLE")


def _beyond_definitions(connection: Connection, statement: Statement, objects: tuple[Name, ...]) -> Evidence:
    """Two kinds of ALTER move data and may leave every definition as it was."""
    words = list(tokens(statement))
    keywords = [word.keyword for word in words]
    if ("EXCHANGE", "PARTITION") in pairwise(keywords):
        by_id = Probe("ID", *objects[-1])
        if table_id := look(connection, by_id):
            return {by_id: table_id}
        probe = Probe("DATA", *objects[-1])
        return {probe: look(connection, probe)}
    names = Counter(word.text.lower() for word in words if word.kind in (Kind.WORD, Kind.QUOTED))
    for index, keyword in enumerate(keywords):
        if keyword == "CHANGE" or keywords[index : index + 2] == ["RENAME", "COLUMN"]:
            clause = (
                word for word in words[index + 1 : index + 7] if word.keyword not in ("COLUMN", "TO", "IF", "EXISTS")
            )
            old, new, *_ = [word.text.lower() for word in clause] + ["", ""]
            if old != new and names[old] > 1:  # another column may take the old name
                probe = Probe("DATA", *objects[0])
                return {probe: look(connection, probe)}
    return {}


def look(connection: Connection, probe: Probe) -> str | None:
    what, schema, name = probe
    if what == "ID":
        return _innodb_id(connection, schema, name)
    if what == "DATA":
        return _checksum(connection, schema, name)
    return fingerprint(connection, what, schema, name) if name else fingerprint(connection, what, schema)


def _innodb_id(connection: Connection, schema: str, name: str) -> str | None:
    """None without PROCESS, in another engine, or for a name that InnoDB spells in its own way."""
    return _of_innodb(connection, "table_id", "CAST(name AS BINARY) = %s", f"{schema}/{name}")


def _is_partition(connection: Connection, table_id: str) -> bool:
    return "#p#" in (_of_innodb(connection, "name", "table_id = %s", int(table_id)) or "").lower()


def _of_innodb(connection: Connection, column: str, condition: str, value: object) -> str | None:
    for view in ("innodb_tables", "innodb_sys_tables"):
        try:
            sql = f"SELECT {column} FROM information_schema.{view} WHERE {condition}"
            return next((str(found) for (found,) in query(connection, sql, value)), None)
        except pymysql.Error as error:
            if error.args[0] not in (ER.UNKNOWN_TABLE, *HIDDEN):
                raise
    return None


def _checksum(connection: Connection, schema: str, name: str) -> str | None:
    """CHECKSUM TABLE will not do: it can differ between two runs on JSON and virtual columns."""
    table = describe(connection, schema, name)
    if table is None:
        return None
    stored = (quote(column.name) for column in table.columns if not column.virtual)
    values = ", ".join(f"COALESCE(SHA2(CAST({column} AS BINARY), 224), '')" for column in stored)
    row_hash = f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {values}), 224), 15), 16, 10) AS UNSIGNED)"
    [(count, total)] = query(connection, f"SELECT COUNT(*), SUM({row_hash}) FROM {quote(schema, name)}")
    return f"{count}:{total}"


def judge(connection: Connection, statement: Statement, summary: Summary, before: Evidence, now: Evidence) -> Verdict:
    """For every statement but RENAME TABLE. One that is safe to run twice is NOT_RUN, whatever has changed."""
    changed = {probe.what for probe in now if now[probe] != before[probe]}
    if not changed:
        return Verdict.NOT_RUN
    objects = [probe for probe in now if probe.what not in ("ID", "DATA")]
    existed, exist = ([evidence[probe] is not None for probe in objects] for evidence in (before, now))
    if summary.verb == "DROP" and summary.kind != "INDEX":
        if not any(exist):
            return Verdict.DONE
        return Verdict.NOT_RUN if exist == existed else Verdict.TORN
    if summary.verb == "CREATE" and summary.kind != "INDEX":
        if any(existed) or not any(exist):  # it says OR REPLACE or IF NOT EXISTS, or it has left nothing
            return Verdict.NOT_RUN
        return Verdict.CHANGED if summary.kind == "TABLE" else Verdict.DONE
    if exist != existed:
        renamed = existed == [True, False] and exist == [False, True]
        converted = _converts_partition(statement) and exist[0] and all(now[each] != before[each] for each in objects)
        return Verdict.DONE if renamed or converted else Verdict.TORN
    if not alters_table(summary) or existed == [True, False]:
        return Verdict.NOT_RUN
    if old_id := next((before[probe] for probe in now if probe.what == "ID"), None):  # of EXCHANGE PARTITION
        return Verdict.DONE if _is_partition(connection, old_id) else Verdict.NOT_RUN
    if changed == {"DATA"}:
        return Verdict.DONE
    return Verdict.CHANGED if len(objects) == 1 else Verdict.UNKNOWN


def _converts_partition(statement: Statement) -> bool:
    """MariaDB turns a partition into a table, or a table into a partition, in one atomic step."""
    pairs = set(pairwise(word.keyword for word in tokens(statement)))
    return bool(pairs & {("CONVERT", "PARTITION"), ("CONVERT", "TABLE")})
