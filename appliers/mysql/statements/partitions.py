"""Stops at a statement that takes rows by their partition, where the target may have put them in another."""

import re
from typing import Final

from appliers.mysql.statements.session import Session
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.server import query
from thl.mysql.sql import Name, Summary
from thl.mysql.sql.editing import Words, mentions

_HASHED_ALIKE: Final = frozenset({"tinyint", "smallint", "mediumint", "int", "bigint", "binary", "varbinary"})
_PARTITIONING: Final = """
    SELECT partition_method, partition_expression, subpartition_method, subpartition_expression, subpartition_name
    FROM information_schema.partitions WHERE table_schema = %s AND table_name = %s AND partition_method IS NOT NULL
"""
_COLUMNS: Final = """
    SELECT column_name, data_type, collation_name, column_key
    FROM information_schema.columns WHERE table_schema = %s AND table_name = %s
"""


def check_partitions(statement: Statement, summary: Summary, session: Session) -> None:
    may_place_otherwise = statement.family != session.server.family or session.collations.stand_ins
    if not may_place_otherwise or not mentions(statement, "PARTITION"):
        return
    words = Words(statement)
    if summary.verb == "ALTER":
        verbs = ("TRUNCATE", "DROP", "EXCHANGE", "CONVERT")
        takes_rows = any(not words.at(at + 2, "ALL") for verb in verbs for at in words.find(verb, "PARTITION"))
        tables = summary.objects[:1] if takes_rows else ()
    else:
        selects = summary.verb != "CREATE" or words.find("SELECT")
        tables = (*summary.objects, *summary.reads) if selects and words.find("PARTITION", "(") else ()
    named = {token.text.lower() for token in words.tokens}
    for table in tables:
        if (column := _column_placed_otherwise(table, named, statement, session)) and session.has_rows(table):
            raise ReplicatorError(
                f"A statement takes the rows of a partition of {table}, but the target can hash or sort its column "
                f"{column} differently, and so hold other rows there. Make the same change to those rows on the target "
                "by hand, or run `trepctl repair` for the table, which takes its rows from the source."
            )


def _column_placed_otherwise(table: Name, named: set[str], statement: Statement, session: Session) -> str:
    """A partitioning column of the table by which the target may place a row elsewhere than the source, or ""."""
    schemes = set()
    for method, expression, *sub, sub_name in query(session.connection, _PARTITIONING, *table):
        schemes.add((method, expression))
        if sub_name and sub_name.lower() in named:
            schemes.add(tuple(sub))
    across = statement.family != session.server.family
    for name, data_type, collation, key in query(session.connection, _COLUMNS, *table):
        mapped = re.sub("^utf8_", "utf8mb3_", collation or "") in session.collations.stand_ins.values()
        for method, expression in schemes:
            listed = [part.strip(' `"').lower() for part in (expression or "").split(",")]
            used = name.lower() in listed if expression else key in ("PRI", "UNI")  # KEY () means the table's key
            if used and (mapped or (across and method.endswith("KEY") and data_type not in _HASHED_ALIKE)):
                return str(name)
    return ""
