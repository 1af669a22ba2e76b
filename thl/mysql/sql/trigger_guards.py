"""The guard that makes a trigger fire for an application, and not for the rows that we write as SQL.

The log already has what the source's triggers did. Whoever writes those rows sets @thl_rows, and a guarded trigger
does nothing while it is set. It is NULL while a logged statement is replayed, since then the triggers must fire.
"""

from typing import Final

from thl.events import Statement
from thl.mysql.sql.editing import Edit, Words, rewritten

GUARD: Final = "IF @thl_rows IS NULL THEN"
# A condition on information_schema.triggers. A body that the account may not read counts as unguarded.
IS_UNGUARDED: Final = f"NOT (UPPER(LEFT(action_statement, {len(GUARD)})) <=> '{GUARD.upper()}')"


def guarded(create_trigger: Statement) -> Statement:
    """With its body inside the guard, unless it is already. A body is one statement, so an IF can hold any."""
    words = Words(create_trigger)
    if not (body := _body(words)) or is_guarded(create_trigger):
        return create_trigger
    # Before any comment, which MySQL would keep as the body's start.
    start, end = words.tokens[body.start - 1].end, words.tokens[body[-1]].end
    return rewritten(create_trigger, [Edit.insert(start, GUARD), Edit(end, end, b"; END IF")])


def is_guarded(create_trigger: Statement) -> bool:
    words = Words(create_trigger)
    text = words.sql[words.tokens[body.start - 1].end :] if (body := _body(words)) else b""
    return text.lstrip().upper().startswith(GUARD.upper().encode())


def _body(words: Words) -> range:
    """The indexes of its tokens."""
    start = min(words.find("FOR", "EACH", "ROW"), default=len(words.tokens)) + 3
    is_ordered = words.at(start, "FOLLOWS") or words.at(start, "PRECEDES")
    if is_ordered and not words.at(start + 1, ":"):  # else it is a label
        start += 2
    end = len(words.tokens)
    while words.at(end - 1, ";"):
        end -= 1
    return range(start, end)
