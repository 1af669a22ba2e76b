"""Stops at a statement that would succeed on the target, but with other values or rows than on the source."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Final, NamedTuple

from appliers.mysql.statements.calls import Calls
from appliers.mysql.statements.columns import definitions, filled_columns
from appliers.mysql.statements.defaults import may_take_default
from appliers.mysql.statements.partitions import check_partitions
from appliers.mysql.statements.period_ends import period_end_edits
from appliers.mysql.statements.reached_code import ReachedCode, Text
from appliers.mysql.statements.session import Session
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.sql import Summary
from thl.mysql.sql.editing import Edit, Words, mentions
from thl.tables import Family

_COPY_AGAIN: Final = "run `trepctl repair` for the table, which takes its rows from the source"


class Repeatability:
    """Checks each logged statement just before it runs, with the stored code and the defaults that it would use."""

    def __init__(self, session: Session, *, keeps_definers: bool) -> None:
        self._session, self._keeps_definers = session, keeps_definers
        self._code = ReachedCode(session.connection, session.server)

    def note_run(self, summary: Summary) -> None:
        """Call it after every statement, checked or not."""
        if summary.is_ddl:
            self._code = ReachedCode(self._session.connection, self._session.server)
        elif summary.temporary:
            self._code.forget_temporary_tables()

    def edits_for(self, statement: Statement, summary: Summary) -> list[Edit]:
        """Those with which it gives what it gave on the source. Raises if there are none that do."""
        if not summary.objects:
            return []
        calls = Calls(statement, self._session.release)
        if summary.kind == "TABLE":
            check_partitions(statement, summary, self._session)
        if summary[:2] == ("ALTER", "TABLE"):
            _check_new_columns(statement, summary, calls, self._session)
        if not _writes_rows(statement, summary):
            return []
        texts = self._code.texts(statement, summary)
        for text in texts:
            for call, place in self._unrepeatable(text, summary, calls):
                raise ReplicatorError(
                    f"The source logged a change to {summary.objects[0]} as a statement that uses {call}"
                    f"{f', in {place}' if place else ''}, and the log does not hold its value. Set binlog_format to "
                    "ROW on the source, and run `trepctl repair` for the tables that the statement writes."
                )
        return list({*period_end_edits(texts, summary, self._code, self._session.release)})

    def _unrepeatable(self, text: Text, summary: Summary, calls: Calls) -> Iterator[tuple[str, str]]:
        """Each such call, with where it stands if that is not in the logged statement."""
        if calls.may_be_in(text.statement):
            words = Words(text.statement)
            as_definer = bool(text.title) and self._keeps_definers and not words.find("SECURITY", "INVOKER")
            if call := calls.first_in_values(words, _run_words(words, text, summary), same_user=as_definer):
                yield call, text.title
        for write in text.writes:
            if (create := self._code.table(write.table)) and calls.may_be_in(create):
                words, defaults = _defaults(create.sql, create.family)
                for column in defaults:
                    call = calls.first_in_values(words, column.default)
                    if call and may_take_default(Words(text.statement), write, column.name, invisible=column.invisible):
                        yield call, f"the default of {write.table}.{column.name}"


class _Default(NamedTuple):
    """A column that has one."""

    name: str
    default: range  # its words, from DEFAULT on
    invisible: bool


def _defaults_in(words: Words, verb: str) -> Iterator[_Default]:
    for span, _ in definitions(words, verb):
        keywords = words.keywords[span.start : span.stop]
        if "DEFAULT" in keywords:
            yield _Default(words.tokens[span.start].text, span[keywords.index("DEFAULT") :], "INVISIBLE" in keywords)


@lru_cache(256)
def _defaults(create: bytes, family: Family) -> tuple[Words, list[_Default]]:
    words = Words(Statement(create, "", family, 0, {}))
    return words, list(_defaults_in(words, "CREATE"))


def _writes_rows(statement: Statement, summary: Summary) -> bool:
    if summary[:2] == ("CREATE", "TABLE"):
        return mentions(statement, "SELECT")
    return summary.kind in ("TABLE", "FUNCTION") and not summary.is_ddl and not summary.temporary


def _run_words(words: Words, text: Text, summary: Summary) -> Iterator[int]:
    """All, but of a CREATE ... SELECT only the query, and the defaults of the columns that it does not name."""
    if text.title or summary.verb != "CREATE":
        yield from range(len(words.tokens))
        return
    query = range(words.find("SELECT")[0], len(words.tokens))
    named = {words.tokens[index].text.lower() for index in query}
    for column in _defaults_in(words, "CREATE"):
        yield from () if column.name.lower() in named else column.default
    yield from query


def _check_new_columns(statement: Statement, summary: Summary, calls: Calls, session: Session) -> None:
    words, table = Words(statement), summary.objects[0]
    for column in _defaults_in(words, summary.verb):
        if (call := calls.first(words, column.default)) and session.has_rows(table):
            raise ReplicatorError(
                f"The source filled the new column {column.name} of {table} from {call}, and the log does not hold "
                f"those values. To go on, {_COPY_AGAIN}."
            )
    for words, type_at in filled_columns(statement, summary, session, "VECTOR"):
        raise ReplicatorError(
            f"MySQL and MariaDB fill a new NOT NULL vector differently, as in {words.tokens[type_at - 1].text} of "
            f"{table}. To go on, {_COPY_AGAIN}."
        )
