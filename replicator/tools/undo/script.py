"""The script around the steps: one transaction that commits only if every step did what it should.

1. After each step, a SET checks its proof and counts it. If the proof fails, the SET fails with our message, since
   it gives that to sql_mode. Outside a stored program, SQL has no other way to raise an error on a condition.
2. The client stops at the error, and the server rolls back. A client that goes on, as `mysql --force` does, ends
   with a count that is too low, because a SET that fails changes no variable.
3. The COMMIT is prepared from a text that depends on that count. A script that was cut short never reaches it.
4. With autocommit off, a deadlock that ends the transaction cannot make the later steps commit one by one.
"""

from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from thl.declared import Reference
from thl.mysql.sql import Name
from thl.mysql.sql.quoting import quote, quoted

_LENIENT: Final = b"NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"
_OPENING: Final = b"""\
SET NAMES utf8mb4;
SET @thl_done = 0, autocommit = 0, time_zone = '+00:00', sql_mode = '%b', sql_safe_updates = 0,
  sql_auto_is_null = 0, sql_big_selects = 1, unique_checks = 1;
"""
_CLOSING: Final = b"""\
SET @thl_end = IF(@thl_done = %d, 'COMMIT', 'DO 0');
PREPARE thl_end FROM @thl_end;
EXECUTE thl_end;
ROLLBACK;
SET autocommit = 1, foreign_key_checks = 1, timestamp = DEFAULT;
SET sql_mode = IF(@thl_end = 'COMMIT', @@sql_mode, 'Nothing was undone');
"""
_MARKER_COLUMNS: Final = "(id CHAR(64) CHARACTER SET ascii PRIMARY KEY) ENGINE=InnoDB"
_MESSAGE_CHARACTERS: Final = 190  # that a server quotes of a wrong value


class Step(NamedTuple):
    """A statement, and the condition that shows that it did what it should."""

    sql: bytes  # empty if the condition stands alone
    proof: bytes


class Script:
    """Each method returns the next piece of the script's text."""

    def __init__(self) -> None:
        self._steps = 0
        self._session: tuple[bool, bool] | None = None

    def opening(self, preparations: Iterable[bytes]) -> bytes:
        """`preparations` are statements that cannot run inside the transaction."""
        return b"".join([_OPENING % _LENIENT, *(sql + b";\n" for sql in preparations), b"START TRANSACTION;\n"])

    def session(self, *, checks_keys: bool, lenient: bool) -> bytes:
        if self._session == (checks_keys, lenient):
            return b""
        self._session = checks_keys, lenient
        mode = _LENIENT if lenient else _LENIENT + b",STRICT_ALL_TABLES"
        return b"SET foreign_key_checks = %d, sql_mode = '%b';\n" % (checks_keys, mode)

    def steps(self, steps: Iterable[Step], failure: str) -> Iterator[bytes]:
        """The server cuts `failure` at a comma."""
        message = quoted(f"Nothing was undone: {failure}".replace(",", " ")[:_MESSAGE_CHARACTERS].encode())
        for sql, proof in steps:
            self._steps += 1
            check = b"SET @thl_done = @thl_done + 1, sql_mode = IF(%b, @@sql_mode, %b);\n" % (proof, message)
            yield b"%b;\n%b" % (sql, check) if sql else check

    def closing(self) -> bytes:
        return _CLOSING % self._steps


def comment(text: str) -> bytes:
    """One line, whatever a name in it holds."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return f"-- {line}\n".encode()


def is_transactional(table: Name) -> Step:
    listing = b"information_schema.tables JOIN information_schema.engines USING (engine)"
    where = b"table_schema = %b AND table_name = %b AND transactions = 'YES'" % _strings(table)
    return Step(b"", b"EXISTS (SELECT 1 FROM %b WHERE %b AND table_type = 'BASE TABLE')" % (listing, where))


def has_no_trigger(table: Name, actions: Iterable[str]) -> Step:
    where = b"event_object_schema = %b AND event_object_table = %b" % _strings(table)
    listed = b", ".join(quoted(action.encode()) for action in sorted(actions))
    found = b"SELECT 1 FROM information_schema.triggers WHERE %b AND event_manipulation IN (%b)" % (where, listed)
    return Step(b"", b"NOT EXISTS (%b)" % found)


def count_orphans(number: int, key: Reference) -> bytes:
    """For a foreign key that is not checked while its parents' keys and their children's are put back."""
    return b"SET @thl_orphans_%d = %b;\n" % (number, _orphans(key))


def has_no_more_orphans(number: int, key: Reference) -> Step:
    return Step(b"", b"%b <= @thl_orphans_%d" % (_orphans(key), number))


def _orphans(key: Reference) -> bytes:
    pairs = zip(key.columns, key.parent_columns, strict=True)
    joined = " AND ".join(f"parent.{quote(theirs)} = child.{quote(ours)}" for ours, theirs in pairs)
    refers = " AND ".join(f"child.{quote(name)} IS NOT NULL" for name in key.columns)
    parents = f"SELECT 1 FROM {quote(*key.parent)} parent WHERE {joined}"
    children = f"{quote(*key.child)} child WHERE {refers}"
    return f"(SELECT COUNT(*) FROM {children} AND NOT EXISTS ({parents}) FOR UPDATE)".encode()


def marker_table(schema: str) -> list[bytes]:
    """Where a script notes that it has run, if its rows could match a second time."""
    return [
        f"CREATE DATABASE IF NOT EXISTS {quote(schema)}".encode(),
        f"CREATE TABLE IF NOT EXISTS {quote(schema, 'trep_undo')} {_MARKER_COLUMNS}".encode(),
    ]


def first_run(schema: str, script_id: str) -> Step:
    return Step(f"INSERT IGNORE INTO {quote(schema, 'trep_undo')} VALUES ('{script_id}')".encode(), b"ROW_COUNT() = 1")


def _strings(table: Name) -> tuple[bytes, bytes]:
    return quoted(table.schema.encode()), quoted(table.name.encode())
