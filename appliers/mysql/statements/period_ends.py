"""Statements that use the end of a system-versioned row, between MariaDB versions.

A current row ends at the largest TIMESTAMP: in 2038 before MariaDB 11.5, and in 2106 since. The target keeps its own
end, so a statement that reads one would get another value than it got on the source.
"""

import re
from collections.abc import Iterator
from typing import Final

from appliers.mysql.statements.columns import definitions
from appliers.mysql.statements.reached_code import ReachedCode, Text
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.sql import Kind, Name, Summary
from thl.mysql.sql.editing import Edit, Words
from thl.mysql.sql.versions import Release
from thl.tables import Family

_END_IN_2038: Final = b"FROM_UNIXTIME(2147483647.999999)"
_BEFORE_A_STAR: Final = ("SELECT", "DISTINCT", "ALL", ",", ".")
_WRITTEN_END: Final = re.compile(rb"'(?:2038-01|2106-02)-\d\d \d\d:\d\d:\d\d\.999999'")


def period_end_edits(texts: list[Text], summary: Summary, code: ReachedCode, target: Release) -> Iterator[Edit]:
    """Makes a plain statement on one table read the source's end. Any other use of the end stops the target."""
    statement = texts[0].statement
    source = Release.of(statement)
    if not source or {source.family, target.family} != {Family.MARIADB}:
        return
    if source.ends_time_in_2106 == target.ends_time_in_2106:
        return
    if statement.options.get("system_versioning_insert_history") and _WRITTEN_END.search(statement.sql):
        raise _differs(summary.objects[0])
    for text in texts:
        for table in {*text.reads, *(write.table for write in text.writes)}:
            if not (found := _end_column(code.table(table))):
                continue
            column, visible = found
            words = Words(text.statement)
            uses = _uses(words, column)
            by_star = visible and any(words.keywords[at - 1] in _BEFORE_A_STAR for at in words.find("*"))
            if by_star or (uses and (text.title or source.ends_time_in_2106 or not _is_plain(words, summary, uses))):
                raise _differs(table)
            for use in uses:
                yield Edit.insert(words.tokens[use.start].start, "LEAST(")
                yield Edit(words.tokens[use[-1]].end, words.tokens[use[-1]].end, b", %b) " % _END_IN_2038)


def _end_column(create: Statement | None) -> tuple[str, bool] | None:
    """Its name, and whether SELECT * has it. None unless the table is versioned by time."""
    if not create or b" WITH SYSTEM VERSIONING" not in create.sql:
        return None
    words = Words(create)
    for span, _ in definitions(words, "CREATE"):
        if any(words.at(index, "AS", "ROW", "END") for index in span):
            visible = "INVISIBLE" not in words.keywords[span.start : span.stop]
            return (words.tokens[span.start].text.lower(), visible) if words.at(span.start + 1, "TIMESTAMP") else None
    return "row_end", False


def _uses(words: Words, column: str) -> list[range]:
    """Each mention of the column, with the names that qualify it. An INSERT's own list of columns reads nothing."""
    start = 0
    if words.keywords[0] in ("INSERT", "REPLACE"):
        start = min(words.find("SELECT") + words.find("DUPLICATE"), default=len(words.tokens))
    found = []
    for index, token in enumerate(words.tokens[start:], start):
        if token.kind in (Kind.WORD, Kind.QUOTED) and token.text.lower() == column:
            first = index
            while words.at(first - 1, "."):
                first -= 2
            found.append(range(first, index + 1))
    return found


def _is_plain(words: Words, summary: Summary, uses: list[range]) -> bool:
    """Whether each use can only mean that column, and names no column of a result."""
    if any(words.at(use.start - 1, "AS") for use in uses) or words.find("DUPLICATE"):
        return False
    if summary.verb in ("INSERT", "REPLACE"):
        return len(summary.reads) == len(words.find("SELECT")) == 1
    return summary.verb in ("UPDATE", "DELETE") and len(summary.objects) == 1 and not summary.reads


def _differs(table: Name) -> ReplicatorError:
    return ReplicatorError(
        f"A logged statement uses the end of the rows of {table}, which is in 2038 before MariaDB 11.5 and in 2106 "
        "since, and the log does not hold the values that it wrote. Set binlog_format to ROW on the source, and run "
        "`trepctl repair` for the tables that it writes."
    )
