"""The SQL that makes the target equal. A row that has changed there since is left alone."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Final

from replicator.rules.plans import Plans, constant_sql
from replicator.tools.verify.objects import StoredObject
from replicator.tools.verify.rows import RowDifference
from replicator.tools.verify.shape import Row, Shape
from replicator.tools.verify.side import Side
from replicator.tools.verify.wording import event_status
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets import charset_of, statement_text
from thl.mysql.client.collations import Collations
from thl.mysql.client.dialect import target_sql_mode
from thl.mysql.client.server import quote
from thl.mysql.sql import Kind, Name, tokens
from thl.mysql.sql.editing import Words, edited
from thl.mysql.sql.quoting import quoted
from thl.tables import Family

_PREAMBLE: Final = (
    "SET NAMES utf8mb4;",
    "SET time_zone = '+00:00', foreign_key_checks = 0, sql_safe_updates = 0, @thl_rows = 1,"
    " sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';",
)
_ESCAPES: Final = {ord("\0"): r"\0", ord("\r"): r"\r", ord("\x1a"): r"\Z", ord("\b"): r"\b"}


class Script:
    """Lines for the `mysql` client. None of them holds a character that `printable` would change.

    `remark` makes the comment that tells the user what is left to do by hand.
    """

    def __init__(
        self,
        sides: tuple[Side, Side],
        plans: Plans,
        stand_ins: Mapping[str, str],
        printable: Callable[[str], str],
        remark: Callable[[str], str],
    ) -> None:
        self._source, self._target = sides
        self._plans = plans
        self._printable, self._remark = printable, remark
        self._collations = Collations(self._target.catalogue, stand_ins)

    def preamble(self) -> Iterable[str]:
        return _PREAMBLE

    def table(self, name: Name, create: Statement) -> Iterator[str]:
        """`name` is the source's, and `create` its text as the target's rules have left it."""
        name = self._plans.of(name).target
        words = Words(create)
        named = [index + 1 + words.at(index + 1, "=") for index in words.find("COLLATE")]
        edits = [words.replace(at, 1, self._collations.by_name(words.tokens[at].text).encode()) for at in named]
        text = edited(create.sql, edits).decode(errors="surrogateescape")
        yield from self._schema(name.schema)
        yield "SET explicit_defaults_for_timestamp = ON;"
        yield self._statement(
            text if quote(*name) in text.partition("(")[0] else text.replace(quote(name.name), quote(*name), 1)
        )

    def _schema(self, schema: str) -> Iterator[str]:
        if not self._target.schema_collation(schema):
            yield self._statement(f"CREATE DATABASE IF NOT EXISTS {quote(schema)} COLLATE {self._collation_of(schema)}")

    def _collation_of(self, schema: str) -> str:
        """Its default on the target, once it exists there."""
        if collation := self._target.schema_collation(schema):
            return collation
        moved = [plan.source for plan in self._plans.moved_tables() if plan.target.schema == schema]
        origins = (name.schema for name in [*self._plans.sources(Name(schema, "")), *moved, Name(schema, "")])
        return self._collations.by_name(next(filter(None, map(self._source.schema_collation, origins)), "binary"))

    def rows(self, shape: Shape, differences: Iterable[RowDifference]) -> Iterator[str]:
        """One transaction. Inserts come last, when the unique values that they need are free."""
        yield "START TRANSACTION;"
        with tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8", newline="") as inserts:
            sizes = []
            for source, target in differences:
                try:
                    if source and target and not (shape.table.unique_keys or shape.seem_equal(source, target)):
                        yield self._statement(_update(shape, source, target))
                        continue
                    if source:
                        sizes.append(inserts.write(self._statement(_insert(shape, source))))
                    if target:
                        yield self._statement(_delete(shape, target))
                except ReplicatorError as error:
                    yield self._remark(f"A row of {shape.table} is left as it is: {error}.")
            inserts.seek(0)
            yield from map(inserts.read, sizes)
        yield "COMMIT;"

    def replace(self, stored: StoredObject) -> list[str]:
        """Creates it as the source has it, in place of the target's."""
        try:
            return [*self._replacing(stored), *_PREAMBLE]
        except ReplicatorError as error:
            return [self._remark(f"Create {stored.kind.lower()} {stored.name} by hand. {error}")]

    def _replacing(self, stored: StoredObject) -> Iterator[str]:
        if not (statement := stored.statement):
            raise ReplicatorError("The source's account may not read it.")
        schema = stored.name.schema
        yield from self._schema(schema)
        if stored.kind == "VIEW":
            yield self._session(statement, "utf8mb4")
            yield self._statement(statement_text(statement).replace("CREATE ", "CREATE OR REPLACE ", 1))
            return
        text = self._program(self._disabled(statement) if stored.kind == "EVENT" else statement)
        opening = f"USE {quote(schema)};\nDROP {stored.kind} IF EXISTS {quote(stored.name.name)};"
        if not self._is_safe(opening + text):  # and MySQL does not PREPARE stored code
            raise ReplicatorError("It holds characters that could drive a terminal, or bytes that are not text.")
        client = charset_of(int(statement.options["character_set_client"]), statement.family) or "utf8mb4"
        today, then = self._collation_of(schema), self._collations.by_name(stored.schema_collation)
        yield opening
        if then != today:
            yield f"ALTER DATABASE COLLATE {then};"
        yield self._session(statement, client if text.isascii() or client.startswith("utf8") else "utf8mb4")
        yield f"DELIMITER ;;\n{text}\n;;\nDELIMITER ;"
        if then != today:
            yield f"ALTER DATABASE COLLATE {today};"

    def _session(self, statement: Statement, client_charset: str) -> str:
        """What the source's session was, as far as the server stores it with an object."""
        settings = {
            "character_set_client": client_charset,
            "collation_connection": self._collations.by_id(
                int(statement.options["collation_connection"]), statement.family
            ),
            "sql_mode": target_sql_mode(statement, self._target.server),
            "time_zone": str(statement.options["time_zone"]),
        }
        return f"SET {', '.join(f'{name} = {quoted(value.encode()).decode()}' for name, value in settings.items())};"

    def _disabled(self, event: Statement) -> Statement:
        words, server = Words(event), self._target.server
        replica = b"REPLICA" if server.family is Family.MYSQL and server.version >= (8, 2) else b"SLAVE"
        index, count = event_status(words)
        return event._replace(sql=edited(event.sql, [words.replace(index, count, b"DISABLE ON " + replica)]))

    def _program(self, statement: Statement) -> str:
        """Its text, without control characters where that keeps the meaning: in comments, and as escapes in strings."""
        text = statement_text(statement)
        if text.encode(errors="surrogateescape") != statement.sql and _has_introduced_text(statement):
            raise ReplicatorError("It holds a string that cannot be written in UTF-8.")
        if self._is_safe(text):
            return text
        options = {"sql_mode": statement.options["sql_mode"]}  # and no character set, which means UTF-8
        original = statement._replace(sql=text.encode(errors="surrogateescape"), options=options)
        parts, end = [], 0
        for token in tokens(original):
            gap = original.sql[end : token.start].decode(errors="replace").replace("\r\n", "\n")
            parts += [each if self._is_safe(each) else " " for each in gap]
            written = original.sql[token.start : token.end].decode(errors="surrogateescape")
            parts.append(written.translate(_ESCAPES) if token.kind is Kind.STRING else written)
            end = token.end
        escaped = original._replace(sql="".join(parts).encode(errors="surrogateescape"))
        same = [token.text for token in tokens(escaped)] == [token.text for token in tokens(original)]
        return "".join(parts) if same else text

    def _statement(self, sql: str) -> str:
        """In hexadecimal, if it cannot be printed as it is."""
        if self._is_safe(sql):
            return f"{sql};"
        digits = sql.encode(errors="surrogateescape").hex()
        shown = self._printable(sql[:200].encode(errors="replace").decode()).replace("\n", " ")
        return f"-- {shown}\nSET @statement = X'{digits}';\nPREPARE statement FROM @statement;\nEXECUTE statement;"

    def _is_safe(self, text: str) -> bool:
        """Some clients take a backslash at the end of a quoted name for an escape, and lose their place."""
        is_text = text.encode(errors="replace").decode() == text
        return is_text and self._printable(text) == text and "\\`" not in text


def _has_introduced_text(statement: Statement) -> bool:
    """As in _latin1'é', whose bytes count as they are, whatever the client's character set."""
    pairs = pairwise(tokens(statement))
    return any(one.keyword.startswith("_") and two.kind is Kind.STRING and not two.text.isascii() for one, two in pairs)


def _insert(shape: Shape, row: Row) -> str:
    written = [index for index, column in enumerate(shape.columns) if not column.generated]
    values = {shape.columns[index].name: shape.literal(index, row[index]) for index in written}
    values |= {name: constant_sql(value) for name, value in shape.planned.plan.added.items()}
    return f"INSERT INTO {shape.name} ({', '.join(map(quote, values))}) VALUES ({', '.join(values.values())})"


def _delete(shape: Shape, row: Row) -> str:
    return f"DELETE FROM {shape.name} WHERE {_finding(shape, row, range(len(row)))} LIMIT 1"


def _update(shape: Shape, source: Row, target: Row) -> str:
    changed = shape.changed(source, target)
    written = [
        i for i, column in enumerate(shape.columns) if not column.generated and (i in changed or column.on_update)
    ]
    values = ", ".join(f"{quote(shape.columns[i].name)} = {shape.literal(i, source[i])}" for i in written or shape.key)
    return f"UPDATE {shape.name} SET {values} WHERE {_finding(shape, target, {*changed, *written})}"


def _finding(shape: Shape, row: Row, unchanged: Iterable[int]) -> str:
    key = [f"{quote(shape.columns[index].name)} = {shape.literal(index, row[index])}" for index in shape.key]
    key += filter(None, [shape.planned.plan.own_rows_sql])
    return " AND ".join(key + [shape.matches_sql(i, row[i]) for i in sorted(unchanged) if i not in shape.key])
