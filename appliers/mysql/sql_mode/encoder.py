"""Turns row changes into steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Final

from appliers.mysql.catalogue import TargetTable
from appliers.mysql.compatibility import visible_columns
from appliers.mysql.server import Server, quote
from appliers.mysql.steps import Step
from thl.events import NO_FOREIGN_KEY_CHECKS, Rows
from thl.rows import ABSENT, JsonDialect, decode, literal
from thl.tables import Family, Table

SESSION_DEFAULTS: Final = {
    "character_set_client": "'utf8mb4'",
    "collation_connection": "'utf8mb4_general_ci'",
    "time_zone": "'+00:00'",
    "sql_mode": "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'",
    "foreign_key_checks": "1",
    "unique_checks": "1",
}


class SqlEncoder:
    def __init__(self, lookup: Callable[[Table], TargetTable], server: Server, max_packet: int) -> None:
        self._lookup, self._max_packet = lookup, max_packet
        self._dialect = JsonDialect.TEXT if server.family is Family.MARIADB else JsonDialect.MYSQL
        self._tables: dict[Table, Table] = {}

    def forget(self) -> None:
        self._tables.clear()

    def encode(self, changes: Sequence[Rows], *, merged: bool) -> Iterator[Step]:
        for rows in changes:
            if rows.flags & NO_FOREIGN_KEY_CHECKS:
                yield Step(b"SET foreign_key_checks=0")
            yield from self._steps(rows)
            if rows.flags & NO_FOREIGN_KEY_CHECKS:
                yield Step(b"SET foreign_key_checks=1")

    def _steps(self, rows: Rows) -> Iterator[Step]:
        target = self._lookup(rows.table)
        pairs = dict(zip(visible_columns(rows.table, target), target.columns, strict=True))
        if rows.table not in self._tables:
            columns = list(rows.table.columns)
            for i, c in pairs.items():
                columns[i] = columns[i]._replace(name=c.name, unsigned=c.unsigned, charset=c.charset)
            self._tables[rows.table] = replace(rows.table, columns=tuple(columns))
        table, path = self._tables[rows.table], quote(target.schema, target.name).encode()
        key = [list(pairs)[n] for n in target.primary_key]
        for before, after in decode(rows._replace(table=table)):
            new, old = (
                [
                    (quote(pairs[i].name).encode(), literal(table.columns[i], image[i], self._dialect))
                    for i in indexes
                    if image and image[i] is not ABSENT and not pairs[i].generated
                ]
                for image, indexes in ((after, list(pairs)), (before, key or list(pairs)))
            )
            where, values = b" AND ".join(map(b"<=>".join, old)), b",".join(map(b"=".join, new))
            if before is None:
                yield Step(b"INSERT %b SET %b" % (path, values), 1)
            elif after is None:
                yield Step(b"DELETE FROM %b WHERE %b LIMIT 1" % (path, where), 1)
            else:
                yield Step(b"UPDATE %b SET %b WHERE %b LIMIT 1" % (path, values, where), 1)
