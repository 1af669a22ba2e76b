"""What a statement, or the body of a trigger or routine, writes and calls."""

from itertools import pairwise
from typing import Final, NamedTuple

from thl.events import Statement
from thl.mysql.sql.editing import mentions
from thl.mysql.sql.lexer import Kind, Token, tokens
from thl.mysql.sql.reader import Name
from thl.mysql.sql.summary import Summary, summarize

_WRITES: Final = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD"})
NOT_BEFORE_A_VERB: Final = frozenset({"FOR", "KEY", "ON", "BEFORE", "AFTER", "OR", "."})


class Write(NamedTuple):
    """One kind of change to one table."""

    table: Name
    action: str  # "INSERT", "UPDATE" or "DELETE": which triggers it fires


def writes(statement: Statement, summary: Summary) -> list[Write]:
    """Those that one statement names. Where it may either insert or change a row, it counts as doing both."""
    if summary.verb not in _WRITES:
        return []
    actions = ["INSERT" if summary.verb in ("REPLACE", "LOAD") else summary.verb]
    if summary.verb == "REPLACE" or (summary.verb == "LOAD" and mentions(statement, "REPLACE")):
        actions.append("DELETE")
    if summary.verb == "INSERT" and mentions(statement, "DUPLICATE"):
        actions.append("UPDATE")
    return [Write(table, action) for table in summary.objects for action in actions]


def writes_in_body(body: Statement) -> list[Write]:
    """Of every statement in it, whichever branch it is in."""
    found: list[Write] = []
    words = list(tokens(body))
    start: int | None = None
    for index, token in enumerate(words):
        if start is None and _is_verb(words, index):
            start = token.start
        if start is not None and (token.keyword == ";" or token is words[-1]):
            part = body._replace(sql=body.sql[start : token.end])
            found += writes(part, summarize(part))
            start = None
    return list(dict.fromkeys(found))


def calls(statement: Statement) -> list[Name]:
    """Every name that stands as a routine's would. Many are of built-in functions or tables."""
    found: list[Name] = []
    words = [*tokens(statement), Token(Kind.SYMBOL, "", 0, 0)]
    for index, (token, following) in enumerate(pairwise(words)):
        if token.is_name and following.keyword != ".":
            qualified = index >= 2 and words[index - 1].keyword == "."
            before = words[index - 3] if qualified else words[index - 1]
            if following.keyword == "(" or before.keyword == "CALL":
                found.append(Name(words[index - 2].text if qualified else statement.schema, token.text))
    return list(dict.fromkeys(found))


def _is_verb(words: list[Token], index: int) -> bool:
    """INSERT() and REPLACE() are functions too, and UPDATE is part of several clauses."""
    keyword = words[index].keyword
    if keyword not in _WRITES or (index and words[index - 1].keyword in NOT_BEFORE_A_VERB):
        return False
    return index + 1 < len(words) and (keyword == "UPDATE" or words[index + 1].keyword != "(")
