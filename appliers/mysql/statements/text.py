"""Finds words in a statement, and edits it without decoding it."""

from collections.abc import Iterable
from typing import NamedTuple

from thl.events import Statement
from thl.sql import tokens


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes

    @classmethod
    def insert(cls, offset: int, text: str) -> "Edit":
        return cls(offset, offset, f" {text} ".encode())


def edited(sql: bytes, edits: Iterable[Edit]) -> bytes:
    pieces, offset = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [sql[offset:start], text]
        offset = end
    return b"".join([*pieces, sql[offset:]])


def mentions(statement: Statement, *keywords: str) -> bool:
    """Whether one of them stands outside quotes and comments. Quick when a long statement has none."""
    capitals = statement.sql.upper()
    if not any(keyword.encode() in capitals for keyword in keywords):
        return False
    return any(token.keyword in keywords for token in tokens(statement))
