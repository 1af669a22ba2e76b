"""Reads a foreign key's REFERENCES clause and a column's DEFAULT or expression."""

import re
from typing import Final

from replicator.schema.definition import ForeignKey
from thl.declared import CASCADE, CURRENT_TIME, SET_NULL
from thl.mysql.sql import Kind, Token, TokenReader
from thl.mysql.sql.expressions import may_be_column

_NOT_TEXT: Final = re.compile("[\\ud800-\\udfff]")  # the lexer's stand-ins for stray bytes
_WORDS: Final = {"TRUE": "1", "FALSE": "0"} | dict.fromkeys(
    ("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"), CURRENT_TIME
)


def read_reference(reader: TokenReader, name: str, columns: tuple[str, ...]) -> ForeignKey:
    """From just after REFERENCES. A parent without a schema is in its child's, whatever the session's is."""
    parent, actions = reader.name(""), {}
    parent_columns: list[str] = []
    if reader.take("("):
        while not parent_columns or reader.take(","):
            parent_columns.append(reader.identifier().lower())
            reader.skip_to({",", ")"})
        reader.expect(")")
    if reader.take("MATCH"):
        reader.next()
    while reader.at("ON") and reader.peek(2).keyword in ("CASCADE", "RESTRICT", "SET", "NO"):
        _, event, action = (reader.next().keyword for _ in range(3))
        if action in ("SET", "NO"):
            action += " " + reader.next().keyword
        actions[event] = action if action in (CASCADE, SET_NULL) else ""
    on_delete, on_update = actions.get("DELETE", ""), actions.get("UPDATE", "")
    return ForeignKey(name, columns, parent.schema, parent.name, tuple(parent_columns), on_delete, on_update)


def inputs_ahead(reader: TokenReader) -> set[str]:
    """The names that may be columns in the value, call or parentheses that come next. It passes nothing."""
    tokens: list[Token] = []
    depth = 0
    while (token := reader.peek(len(tokens))).start < len(reader.statement.sql):
        tokens.append(token)
        depth += (token.keyword == "(") - (token.keyword == ")")
        if depth <= 0 and token.keyword not in ("-", "+") and reader.peek(len(tokens)).keyword != "(":
            break
    return {token.text.lower() for index, token in enumerate(tokens) if may_be_column(tokens, index)}


def read_default(reader: TokenReader) -> str | None:
    """From just after DEFAULT. Gives a string, a number or CURRENT_TIME as text, and None for anything else."""
    sign = reader.take_any("-", "+")
    token = reader.peek()
    reader.skip()
    if token.kind is Kind.STRING:
        return None if reader.peek().kind is Kind.STRING or _NOT_TEXT.search(token.text) else token.text
    if token.kind is not Kind.NUMBER:
        return _WORDS.get(token.keyword)
    text = token.text.lower()
    if text.startswith(("b'", "0b")):
        return str(int(text[2:].rstrip("'") or "0", 2))
    return None if "x" in text else sign.strip("+") + text
