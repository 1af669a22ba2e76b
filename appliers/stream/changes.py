"""The `json` stream format. docs/streams.md describes it."""

import re
from typing import Any, Final

import orjson

from appliers.stream.cascades import cascades_of, may_cascade
from appliers.stream.columns import columns_of, images
from appliers.stream.statements import describe
from thl.events import INSERT, Event, Rows, Statement
from thl.mysql.rows import is_full

Envelope = dict[str, Any]

_OPS: Final = ("c", "u", "d", "u")  # by Rows.action
# Legal in JSON, but they steer a terminal or end a line for some readers: C1 controls, separators and bidi overrides.
_UNPRINTABLE: Final = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


class Changes:
    """Turns events into the objects of the `json` format. Give it every event in order.

    A fragment's final change comes with a later fragment, when `last` is known.
    """

    def __init__(self, *, with_queries: bool = False) -> None:
        self._with_queries = with_queries
        self._index = 0
        self._held: list[Envelope] = []

    def of(self, event: Event) -> list[Envelope]:
        if not event.fragno:
            self._index, self._held = 0, []
        found = self._held
        queries = dict(event.queries)
        for number, change in enumerate(event.changes):
            if isinstance(change, Rows):
                rows = self.rows(event, change)
                if self._with_queries:
                    query = queries.get(number, b"").decode(errors="replace") or None
                    for envelope in rows:
                        envelope["source"].update(thread=event.connection_id or None, query=query)
                found += rows
                self._index += len(rows)
            elif isinstance(change, Statement):
                found.append(self._statement(event, change))
                self._index += 1
        if event.metadata and "piece" in event.metadata:  # it repeats a seqno
            for envelope in found:
                envelope["copy"] = event.metadata["piece"]
        if not event.last_frag:
            self._held = found[-1:]
            return found[:-1]
        if found:
            found[-1]["last"] = True
        return found

    def rows(self, event: Event, rows: Rows) -> list[Envelope]:
        table, seqno = rows.table, event.seqno
        columns = columns_of(table)
        row = columns.full_row if is_full(rows) else columns.row
        op = "r" if is_snapshot(event, rows) else _OPS[rows.action]
        source = _source(event, table.schema, table.name, rows.timestamp)
        found: list[Envelope] = [
            {
                "seqno": seqno,
                "index": index,
                "last": False,
                "op": op,
                "before": before and row(before),
                "after": after and row(after),
                "source": source,
            }
            for index, (before, after) in enumerate(images(rows), self._index)
        ]
        for envelope in found if may_cascade(rows) else ():
            if cascades := cascades_of(rows, envelope["before"], envelope["after"]):
                envelope["cascades"] = cascades
        return found

    def _statement(self, event: Event, statement: Statement) -> Envelope:
        described = describe(statement)
        return {
            "seqno": event.seqno,
            "index": self._index,
            "last": False,
            "op": described.op,
            "before": None,
            "after": None,
            "source": _source(event, described.db, described.table, statement.timestamp),
            **described.fields(),
        }


def is_snapshot(event: Event, rows: Rows) -> bool:
    return event.metadata is not None and "snapshot" in event.metadata and rows.action == INSERT


def _source(event: Event, db: str, table: str, timestamp: int) -> dict[str, object]:
    """Of what is the same in every fragment, so that it does not matter where a transaction was cut."""
    return {
        "db": db or None,
        "table": table or None,
        "server_id": event.server_id,
        "gtid": event.gtid or None,
        "file": event.file,
        "pos": event.start,
        "ts_ms": timestamp * 1000,
    }


def json_lines(envelopes: list[Envelope]) -> bytes:
    text = bytearray()  # not a list to join: each result of orjson keeps a buffer of several KB
    for envelope in envelopes:
        text += orjson.dumps(envelope)
        text += b"\n"
    return printable(bytes(text))


def to_json(value: object) -> bytes:
    """For a result that is kept: it is a copy, without the several KB that orjson reserves."""
    return bytes(memoryview(orjson.dumps(value)))


def printable(text: bytes) -> bytes:
    """The same JSON, safe to show on a terminal and to split into lines."""
    if text.isascii():
        return text
    return _UNPRINTABLE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)
