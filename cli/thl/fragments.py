"""A fragment as it is shown: its chosen changes, with all that is known of their tables."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import cached_property, lru_cache
from logging import getLogger
from typing import TYPE_CHECKING, Any

from cli.app import printable
from thl.charsets import charset_of, collation_name
from thl.errors import ReplicatorError
from thl.events import Change, Event, Rows, Statement
from thl.log import Log
from thl.rows import types
from thl.tables import Table

if TYPE_CHECKING:
    from replicator.schema import SchemaHistory

log = getLogger(__name__)


class Describer:
    """`charset` is for text columns whose own is unknown."""

    def __init__(
        self, thl: Log, service: str | None, zone: tzinfo, charset: str | None, shows: Callable[[Change], bool]
    ) -> None:
        self._thl, self._service, self._zone, self._charset, self._shows = thl, service, zone, charset, shows

    def time(self, event: Event) -> str:
        text = f"{datetime.fromtimestamp(event.time, self._zone):%Y-%m-%d %H:%M:%S.%f}"
        return text[:21] + text[21:].rstrip("0")

    def metadata(self, event: Event) -> dict[str, Any]:
        schemas = {schema for change in event.changes if (schema := _schema(change))}
        known = {
            "mysql_server_id": event.server_id,
            "dbms_type": "mysql",
            "tz_aware": True,
            "service": self._service,
            "shard": schemas.pop() if len(schemas) == 1 else "#UNKNOWN",
            "gtid": event.gtid or None,
        }
        return {key: value for key, value in known.items() if value is not None} | dict(event.metadata or {})

    def changes(self, event: Event) -> Iterator[tuple[int, Change]]:
        """Each with its index in the fragment."""
        for index, change in enumerate(event.changes):
            if self._shows(change):
                yield index, self._completed(change, event.seqno) if isinstance(change, Rows) else change

    def _completed(self, rows: Rows, seqno: int) -> Rows:
        table = rows.table
        if _has_blanks(table) and self._history:
            table = self._history.describe_at(table, seqno)
        return rows._replace(table=_with_charset(table, self._charset) if self._charset else table)

    @cached_property
    def _history(self) -> "SchemaHistory | None":
        from replicator.schema import SchemaHistory

        try:
            return SchemaHistory(self._thl.directory, self._thl.keys)
        except ReplicatorError as error:
            log.warning("Some column names stay blank. %s", error)
            return None


def one_line(text: str) -> str:
    """Text that can neither steer a terminal nor pose as another line or field of the output."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def session(statement: Statement) -> dict[str, int | str]:
    """Its options, with names for the ids of character sets and collations."""
    options = dict(statement.options)
    for name, value in options.items():
        if isinstance(value, int) and ("collation" in name or "character_set" in name):
            options[name] = (collation_name if "collation" in name else charset_of)(value, statement.family) or value
    return options


def _schema(change: Change) -> str:
    return change.table.schema if isinstance(change, Rows) else getattr(change, "schema", "")


@lru_cache(1024)
def _has_blanks(table: Table) -> bool:
    return any(
        not column.name
        or (column.type in types.INTEGER_BYTES and column.unsigned is None)
        or (column.type in types.STRINGS and column.charset is None)
        or (column.type in (types.ENUM, types.SET) and column.labels is None)
        for column in table.columns
    )


@lru_cache(1024)
def _with_charset(table: Table, charset: str) -> Table:
    unknown = [column.type in types.STRINGS and column.charset is None for column in table.columns]
    columns = zip(table.columns, unknown, strict=True)
    return replace(table, columns=tuple(each._replace(charset=charset) if blank else each for each, blank in columns))
