"""What a statement-format event writes, as far as its text shows."""

import re
from typing import Final

from thl.charsets import statement_text
from thl.events import DELETE, INSERT, UPDATE, Statement
from thl.sql import Name, summarize

_ACTIONS: Final = {"INSERT": INSERT, "REPLACE": INSERT, "LOAD": INSERT, "UPDATE": UPDATE, "DELETE": DELETE}
_EXCERPT_CHARACTERS: Final = 200
_EXCERPT_BYTES: Final = 4 * _EXCERPT_CHARACTERS + 4
_MAX_CACHED: Final = 4096

# The start of a plain one-table statement. Nothing after it can name another written table.
_TABLE: Final = rb"(?:\w+|`[\w $-]+`)(?:\.(?:\w+|`[\w $-]+`))?"
_HEAD: Final = re.compile(
    rb"(?:INSERT|REPLACE) (?:IGNORE )?INTO %b\s*(?:\(|\sVALUES\b)|UPDATE %b\s+SET\s|DELETE FROM %b\s+WHERE\s"
    % (_TABLE, _TABLE, _TABLE),
    re.IGNORECASE,
)
_by_head: dict[tuple[str, bytes], tuple[int, tuple[Name, ...]]] = {}


def writes(statement: Statement) -> tuple[int, tuple[Name, ...]]:
    """The action, and the tables. There are none unless it inserts, updates or deletes."""
    if not (head := _HEAD.match(statement.sql)):
        return _read(statement)
    if (key := (statement.schema, head[0])) not in _by_head:
        if len(_by_head) >= _MAX_CACHED:
            _by_head.clear()
        _by_head[key] = _read(statement)
    return _by_head[key]


def _read(statement: Statement) -> tuple[int, tuple[Name, ...]]:
    summary = summarize(statement)
    return (_ACTIONS[summary.verb], summary.objects) if summary.verb in _ACTIONS else (INSERT, ())


def excerpt(sql: Statement | bytes) -> str:
    """Its start, on one line. The text that annotates rows comes as bytes, with no character set."""
    if isinstance(sql, bytes):
        text = sql[:_EXCERPT_BYTES].decode(errors="replace")
    else:
        text = statement_text(sql._replace(sql=sql.sql[:_EXCERPT_BYTES]))
    return " ".join(text[:_EXCERPT_CHARACTERS].split()) + ("..." if len(text) > _EXCERPT_CHARACTERS else "")
