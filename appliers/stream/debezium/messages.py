"""Events as Debezium's messages."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

import orjson

from appliers.stream.cascades import cascades_of, may_cascade
from appliers.stream.changes import is_snapshot, to_json
from appliers.stream.columns import Row, images
from appliers.stream.debezium import schemas
from appliers.stream.debezium.keys import java_json
from appliers.stream.debezium.origin import Origin, is_later_copy
from appliers.stream.debezium.schema_changes import table_changes
from appliers.stream.debezium.settings import DebeziumSettings
from appliers.stream.debezium.tables import TableFormats, wrapper
from appliers.stream.statements import describe
from thl.errors import ReplicatorError
from thl.events import Event, Rows, Statement
from thl.mysql.rows import ABSENT, JsonDiffs, is_full
from thl.mysql.rows.layout import CACHED_SHAPES
from thl.mysql.sql import Name, Summary, summarize
from thl.tables import Table

log = logging.getLogger(__name__)

CASCADES_HEADER: Final = "thl-cascades"
_NEW_KEY_HEADER: Final = "__debezium.newkey"
_OLD_KEY_HEADER: Final = "__debezium.oldkey"
_OPS: Final = (b"c", b"u", b"d", b"u")  # by Rows.action
_MAY_WRITE_ROWS: Final = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "SELECT", "DO", "CALL", "WITH"})
_dumps: Final = orjson.dumps
_new: Final = tuple.__new__  # half the cost of calling the class

Headers = tuple[tuple[str, bytes], ...]


class Message(NamedTuple):
    """One Kafka message. Its value is in three parts, so that a table's messages share one copy of its schema."""

    topic: str
    key: bytes | None
    head: bytes
    payload: bytes | None  # None in a tombstone
    tail: bytes
    headers: Headers = ()


class Messages:
    """Turns events into messages. Give it every event in order, and the `state` of the run before."""

    def __init__(self, prefix: str, settings: DebeziumSettings, state: Mapping[str, Any] | None = None) -> None:
        self.transaction_topic = f"{prefix}.transaction"
        self._tables = TableFormats(prefix, settings, state or {})
        self.state = self._tables.state
        self._prefix, self._settings = prefix, settings
        self._format_of = lru_cache(CACHED_SHAPES)(self._tables.of)
        self._schema_topic = _FixedTopic(prefix, schemas.SCHEMA_CHANGE_KEY, schemas.SCHEMA_CHANGE_VALUE, settings)
        self._transaction_topic = _FixedTopic(
            self.transaction_topic, schemas.TRANSACTION_KEY, schemas.TRANSACTION_VALUE, settings
        )
        self._counts: Counter[str] = Counter()  # of the transaction's changes by table, if `transactions` is on
        self._row = 0  # counts the transaction's rows

    def of(self, event: Event) -> list[Message]:
        if not event.fragno:
            self._row = 0
            self._counts.clear()
        found: list[Message] = []
        origin = Origin(self._prefix, event)
        queries = dict(event.queries)
        for number, change in enumerate(event.changes):
            if isinstance(change, Rows):
                self._add_rows(found, event, origin, change, queries.get(number))
            elif isinstance(change, Statement):
                self._add_statement(found, event, origin, change)
        if event.last_frag and self._counts:
            found.append(self._boundary(event, "END"))
        return found

    # Rows

    def _add_rows(self, found: list[Message], event: Event, origin: Origin, rows: Rows, query: bytes | None) -> None:
        table, pairs = rows.table, images(rows)
        form, cascades = self._format_of(table), may_cascade(rows)
        if not is_full(rows):
            _require_every_column(table, pairs)
        op = b"r" if event.metadata and is_snapshot(event, rows) else _OPS[rows.action]
        counted = str(table) if self._settings.transactions and op != b"r" else None
        source, topic, row = origin.before_row(table.schema, table.name), form.topic, form.row
        after_row = origin.after_row_with(query) if query else origin.after_row
        for old, new in pairs:
            before, after = row(old) if old else None, row(new) if new else None
            effects = cascades_of(rows, before, after) if cascades else None
            headers: Headers = ((CASCADES_HEADER, orjson.dumps(effects)),) if effects else ()
            changes: tuple[tuple[bytes, Row | None, Row | None, Headers], ...] = ((op, before, after, headers),)
            if before and after and form.key_values(before) != form.key_values(after):
                changes = (
                    (b"d", before, None, ((_NEW_KEY_HEADER, form.bare_key(after)),)),
                    (b"c", None, after, ((_OLD_KEY_HEADER, form.bare_key(before)), *headers)),
                )
            for kind, before, after, headers in changes:
                key = form.key(after or before or {})
                block = self._count(found, event, counted) if counted else b"null"
                payload = b'{"before":%b,"after":%b,"source":%b%d%b,"transaction":%b,"op":"%b",%b}' % (
                    _dumps(before) if before else b"null", _dumps(after) if after else b"null",
                    source, self._row, after_row, block, kind, origin.sent,
                )  # fmt: skip
                found.append(_new(Message, (topic, key, form.head, payload, form.tail, headers)))
                if not after:  # its tombstone has no cascades, or a consumer would repeat them
                    found.append(_new(Message, (topic, key, b"", None, b"", headers if len(changes) > 1 else ())))
            self._row += 1

    # Transactions

    def _count(self, found: list[Message], event: Event, table: str) -> bytes:
        """The `transaction` block of the next change. Before the first, it adds BEGIN."""
        if not self._counts:
            found.append(self._boundary(event, "BEGIN"))
        self._counts[table] += 1
        order = {"total_order": self._counts.total(), "data_collection_order": self._counts[table]}
        return orjson.dumps({"id": _transaction_id(event), **order})

    def _boundary(self, event: Event, status: str) -> Message:
        tables = [{"data_collection": table, "event_count": count} for table, count in self._counts.items()]
        key = {"id": _transaction_id(event)}
        value = {
            "status": status,
            **key,
            "event_count": self._counts.total() or None,
            "data_collections": tables or None,
            "ts_ms": int(event.time * 1000),
        }
        return self._transaction_topic.message(key, value)

    # Statements

    def _add_statement(self, found: list[Message], event: Event, origin: Origin, statement: Statement) -> None:
        summary = summarize(statement)
        if summary.verb in _MAY_WRITE_ROWS:
            raise ReplicatorError(
                f"The source logged a statement ({summary.verb}) in place of its rows, and Debezium's format has only "
                "rows. Set binlog_format=ROW on the source. Then leave its tables out with `ignore`, or copy them "
                f"again after: trepctl online -skip-seqno {event.seqno}"
            )
        if summary.verb == "TRUNCATE" and summary.objects:
            if self._settings.truncates:
                found.append(self._truncate(event, origin, *summary.objects[0]))
                return
            log.warning(
                "%r was truncated at seqno %d, and its topic is not told. `truncates = true` would tell it.",
                str(summary.objects[0]),
                event.seqno,
            )
        if (summary.verb, summary.kind) == ("DROP", "TABLE") and self._settings.truncates and is_later_copy(event):
            found += (self._truncate(event, origin, *name) for name in summary.objects)
        if summary.is_ddl and self._settings.schema_changes:
            found.append(self._schema_change(event, origin, statement, summary))

    def _truncate(self, event: Event, origin: Origin, db: str, name: str) -> Message:
        topic, now = self._tables.topic(db, name), time.time_ns()
        if defined := _defined(event, [Name(db, name)]):
            form = self._format_of(defined[0])
            head, tail = form.head, form.tail
        else:
            head, tail = wrapper(schemas.envelope(topic, {}), self._settings)
        value = {"before": None, "after": None, "source": origin.of_statement(db, name), "transaction": None}
        times = {"ts_ms": now // 1_000_000, "ts_us": now // 1000, "ts_ns": now}
        return Message(topic, None, head, to_json({**value, "op": "t", **times}), tail)

    def _schema_change(self, event: Event, origin: Origin, statement: Statement, summary: Summary) -> Message:
        said, defined = describe(statement), _defined(event, summary.objects)
        table = defined[0].name if defined else said.table or None
        key = {"databaseName": said.db}
        value = {
            "source": origin.of_statement(said.db, table),
            "ts_ms": time.time_ns() // 1_000_000,
            **key,
            "schemaName": None,
            "ddl": said.sql,
            "tableChanges": table_changes(summary, defined),
        }
        return self._schema_topic.message(key, value)


class _FixedTopic:
    """A topic whose keys and values always have the same schemas."""

    def __init__(self, name: str, key: schemas.Schema, value: schemas.Schema, settings: DebeziumSettings) -> None:
        self._name, self._key, self._value = name, wrapper(key, settings), wrapper(value, settings)

    def message(self, key: dict[str, Any], value: dict[str, Any]) -> Message:
        head, tail = self._value
        return Message(self._name, java_json(key).join(self._key), head, to_json(value), tail)


def _defined(event: Event, names: Sequence[Name]) -> list[Table]:
    tables = event.metadata.get("defined", ()) if event.metadata else ()
    wanted = {str(name).lower() for name in names}
    return list({str(table): table for table in tables if str(table).lower() in wanted}.values())


def _transaction_id(event: Event) -> str:
    return event.gtid or f"file={event.file},pos={event.start}"


def _require_every_column(table: Table, pairs: Iterable[tuple[Any, Any]]) -> None:
    for image in (image for pair in pairs for image in pair if image):
        for column, value in zip(table.columns, image, strict=True):
            if not column.hidden and (value is ABSENT or isinstance(value, JsonDiffs)):
                raise ReplicatorError(
                    f"The binlog lacks column {column.name} in a change to {table}, and Debezium's format would show "
                    "it as NULL. Set binlog_row_image=FULL on the source. Then skip this transaction with `trepctl "
                    "online -skip-seqno`, and copy its tables again. If the column is generated, which MariaDB may "
                    "leave out in any case, name it in a rule's `ignore_columns` instead."
                )
