"""A frame's contents as msgpack.

Events and row changes are stored by column. That keeps the work for each of them inside C loops, lets a whole
column's types be checked at once, and puts like next to like for the compressor.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from types import NoneType
from typing import Any, Final, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgpack

from thl.errors import ReplicatorError
from thl.events import ACTION_NAMES, Change, Event, FileBlock, Rows, Statement
from thl.log.fields import (
    COLUMN,
    EVENT,
    EVENT_FIELDS_SINCE_2,
    FILE_BLOCK,
    POSITION,
    PREPARED,
    ROWS,
    STATEMENT,
    VARIABLE,
    MalformedError,
    require,
    require_types,
)
from thl.log.gtid_codec import GtidCodec
from thl.position import Position
from thl.tables import Family, Table

VERSION: Final = 2
MAX_FRAME_BYTES: Final = 3 << 29  # 1.5 GiB: the server's largest event is 1 GiB
HUGE_BYTES: Final = 4 << 20
_BIN_32: Final = b"\xc6"
_MAX_ITEMS: Final = 1 << 22  # in one array

_TAGS: Final[dict[type, int]] = {Rows: 0, Statement: 1, FileBlock: 2}

_packed_tables: WeakKeyDictionary[Table, bytes] = WeakKeyDictionary()
_live_tables: WeakValueDictionary[bytes, Table] = WeakValueDictionary()
_live_tables_lock = threading.Lock()


class Frame(NamedTuple):
    """Whole transactions, or one fragment of a large one, or only a new position."""

    before: Position
    events: list[Event]
    after: Position


def pack_frame(frame: Frame, version: int = VERSION, codec: GtidCodec | None = None) -> bytes:
    """Version 1 is for older readers, and leaves out what they do not know."""
    return b"".join(pack_in_parts(frame, version, codec))


def pack_in_parts(frame: Frame, version: int, codec: GtidCodec | None) -> list[bytes]:
    """One part, unless it has huge rows. msgpack would copy those twice, so it gets a random stand-in for them."""
    events = EVENT.columns(frame.events)
    if version == 1:
        events = {name: column for name, column in events.items() if name not in EVENT_FIELDS_SINCE_2}
    changes = list(chain.from_iterable(events["changes"]))
    events["changes"] = list(map(len, events["changes"]))
    tags = bytes(map(_TAGS.__getitem__, map(type, changes)))
    kinds: list[list[Any]] = [changes, [], []]
    if tags.count(0) < len(tags):
        kinds = [[change for change in changes if type(change) is kind] for kind in _TAGS]
    rows = ROWS.columns(kinds[0])
    indexes = {table: index for index, table in enumerate(dict.fromkeys(rows["table"]))}
    rows["table"] = list(map(indexes.__getitem__, rows["table"]))
    huge, stand_in = [], b""
    if max(map(len, rows["data"]), default=0) > HUGE_BYTES:
        huge, stand_in = [data for data in rows["data"] if len(data) > HUGE_BYTES], os.urandom(32)
        rows["data"] = [stand_in if len(data) > HUGE_BYTES else data for data in rows["data"]]
    packed = _pack(
        (
            _pack_position(frame.before, codec),
            _pack_position(frame.after, codec),
            list(map(_pack_table, indexes)),
            list(events.values()),
            tags,
            list(rows.values()),
            list(map(_pack_statement, kinds[1])),
            list(map(FILE_BLOCK.values, kinds[2])),
        )
    )
    if not huge:
        return [packed]
    *before_each, end = packed.split(_pack(stand_in))
    parts: list[bytes] = []
    for before, data in zip(before_each, huge, strict=True):
        parts += before + _BIN_32 + len(data).to_bytes(4, "big"), data
    return [*parts, end]


def unpack_frame(data: bytes, codec: GtidCodec | None = None) -> Frame:
    """Of any version. Equal tables come back as the same object, in whichever frame they are."""
    try:
        require(len(data) <= MAX_FRAME_BYTES, "it is too large")
        before, after, tables, events, tags, rows, statements, blocks = _unpack(data)
        changes = _unpack_changes(tags, _unpack_rows(rows, tables), statements, blocks)
        return Frame(_unpack_position(before, codec), _unpack_events(events, changes), _unpack_position(after, codec))
    except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
        cause = str(error) if isinstance(error, MalformedError) else "it has not the structure of one"
        raise ReplicatorError(f"A THL frame cannot be read: {cause}.") from error


def as_stored(table: Table) -> Table:
    """The one object that every frame with this table unpacks it to."""
    return _intern_table(_pack_table(table))


def _pack(value: object) -> bytes:
    packed: bytes
    try:
        packed = msgpack.packb(value)  # naming an error handler makes each string cost several times as much
    except UnicodeEncodeError:
        packed = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def _unpack(data: bytes) -> Any:
    # msgpack allocates an array at the length that it claims, so first see that all it claims is there.
    walker = msgpack.Unpacker(max_buffer_size=len(data) + 1, read_size=len(data) + 1)
    walker.feed(data)
    walker.skip()
    del walker
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass", max_array_len=_MAX_ITEMS)


def _unpack_events(stored: Sequence[Any], changes: list[Change]) -> list[Event]:
    columns = EVENT.named(stored)
    _check_sequence(columns["seqno"], columns["fragno"], columns["last_frag"])
    for metadata in filter(None, columns["metadata"]):
        _check_metadata(metadata)
    if any(columns.get("queries", ())):
        for index, text in chain.from_iterable(columns["queries"]):
            require(type(index) is int and type(text) is bytes, "a field has the wrong type")
    columns["changes"] = _deal(changes, columns["changes"])
    return list(EVENT.records(columns))


def _check_metadata(metadata: dict[str, Any]) -> None:
    """The keys on which positions and rollbacks depend."""
    if "xa" in metadata:
        require_types((metadata["xa"], metadata["xid"]), {str})
    for start, end in metadata.get("undone", ()):
        require_types((start, end), {int})


def _check_sequence(seqnos: tuple[int, ...], fragnos: tuple[int, ...], last_frags: tuple[bool, ...]) -> None:
    if seqnos:
        require(seqnos[0] >= 0 and fragnos[0] >= 0, "a seqno is negative")
        require(seqnos == tuple(range(seqnos[0], seqnos[0] + len(seqnos))), "its seqnos have a gap")
        require(len(seqnos) == 1 or (all(last_frags) and not any(fragnos)), "a fragment is not alone in it")


def _deal(changes: list[Change], counts: tuple[int, ...]) -> Iterator[tuple[Change, ...]]:
    """Give each event its changes."""
    require(sum(counts) == len(changes), "its events and changes do not match")
    if counts.count(1) == len(counts):
        return zip(changes)
    return map(tuple, map(islice, repeat(iter(changes)), counts))


def _pack_position(position: Position, codec: GtidCodec | None) -> Any:
    def packed(place: Any) -> Any:
        return place._replace(gtids=codec.pack(place.gtids)) if codec else place

    if position.prepared:
        prepared: Any = tuple(PREPARED.values(packed(entry)) for entry in position.prepared)
        position = position._replace(prepared=prepared)
    return POSITION.values(packed(position))


def _unpack_position(stored: Sequence[Any], codec: GtidCodec | None) -> Position:
    def text(gtids: str | bytes) -> str:
        if isinstance(gtids, str):
            return gtids
        if codec is None:
            raise MalformedError("a field has the wrong type")
        return codec.unpack(gtids)

    position = POSITION.from_arrays([stored])
    position["gtids"] = map(text, position["gtids"])
    if entries := position.get("prepared", [()])[0]:
        prepared = PREPARED.from_arrays(entries)
        prepared["gtids"] = map(text, prepared["gtids"])
        position["prepared"] = [tuple(PREPARED.records(prepared))]
    return next(POSITION.records(position))


def _unpack_rows(stored: Sequence[Any], packed_tables: Sequence[bytes]) -> list[Change]:
    columns = ROWS.named(stored)
    require(set(columns["action"]).issubset(range(len(ACTION_NAMES))), "a row action is unknown")
    tables = dict(enumerate(map(_intern_table, packed_tables)))
    columns["table"] = map(tables.__getitem__, columns["table"])
    return list(ROWS.records(columns))


def _unpack_changes(tags: bytes, rows: list[Change], statements: Sequence[Any], blocks: Sequence[Any]) -> list[Change]:
    kinds: list[Sequence[Change]] = [
        rows,
        _unpack_statements(statements) if statements else (),
        list(FILE_BLOCK.records(FILE_BLOCK.from_arrays(blocks))) if blocks else (),
    ]
    require(type(tags) is bytes and len(tags) == sum(map(len, kinds)), "a change is of an unknown kind")
    require(all(tags.count(tag) == len(kind) for tag, kind in enumerate(kinds)), "a change is of an unknown kind")
    if len(rows) == len(tags):
        return rows
    sources = list(map(iter, kinds))
    return [next(sources[tag]) for tag in tags]


def _pack_statement(statement: Statement) -> Any:
    variables: Any = tuple(map(VARIABLE.values, statement.variables))
    return STATEMENT.values(statement._replace(options=dict(statement.options), variables=variables))


def _unpack_statements(stored: Sequence[Any]) -> list[Statement]:
    columns = STATEMENT.from_arrays(stored)
    require_types(tuple(chain.from_iterable(columns["options"])), {str})
    require_types(tuple(chain.from_iterable(map(dict.values, columns["options"]))), {int, bool, str})
    for load in columns.get("load", ()):
        if load is not None:
            require_types(load, {int})
            require(len(load) == 4, "a LOAD DATA is incomplete")
    columns["family"] = map(Family, columns["family"])
    columns["variables"] = [
        tuple(VARIABLE.records(VARIABLE.from_arrays(arrays))) if arrays else () for arrays in columns["variables"]
    ]
    return list(STATEMENT.records(columns))


def _pack_table(table: Table) -> bytes:
    if (packed := _packed_tables.get(table)) is None:
        packed = _packed_tables[table] = _pack(
            {
                "schema": table.schema,
                "name": table.name,
                "columns": COLUMN.columns(table.columns),
                "key": table.key,
                "family": table.family,
                "table_map": table.table_map,
            }
        )
    return packed


@lru_cache(maxsize=2048)
def _intern_table(packed: bytes) -> Table:
    """The cache keeps recent tables alive. The weak map finds older ones that somebody still holds."""
    with _live_tables_lock:
        if (table := _live_tables.get(packed)) is None:
            table = _live_tables[packed] = _unpack_table(_unpack(packed))
        return table


def _unpack_table(stored: dict[str, Any]) -> Table:
    """Fields that a later version adds are ignored, and those that an earlier one lacked get their defaults."""
    schema, name, key, table_map = stored["schema"], stored["name"], stored["key"], stored["table_map"]
    for value, allowed in ((schema, {str}), (name, {str}), (key, {tuple, NoneType}), (table_map, {bytes})):
        require_types((value,), set(allowed))
    fields = {field: stored["columns"][field] for field in COLUMN.types if field in stored["columns"]}
    for field, column in fields.items():
        require_types(column, COLUMN.types[field])
        require(len(column) == len(fields["type"]), "its columns differ in length")
    columns = tuple(COLUMN.records(fields))
    require_types(tuple(label for column in columns for label in column.labels or ()), {str})
    require_types(key or (), {int})
    require(all(0 <= index < len(columns) for index in key or ()), "a key names no column")
    return Table(schema, name, columns, key, Family(stored["family"]), table_map)
