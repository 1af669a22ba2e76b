"""A frame's contents as msgpack.

Events and row changes are stored by column. That keeps the work for each of them inside C loops, lets a whole
column's types be checked at once, and puts like next to like for the compressor.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from types import NoneType, UnionType
from typing import Any, Final, NamedTuple, TypeVar, Union, get_args, get_origin
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgpack

from thl.errors import ReplicatorError
from thl.events import ACTION_NAMES, Change, Event, FileBlock, Rows, Statement, UserVariable
from thl.position import Position, Prepared
from thl.tables import Column, Family, Table

MAX_FRAME_BYTES: Final = 3 << 29  # 1.5 GiB: the server's largest event is 1 GiB
_MAX_ITEMS: Final = 1 << 22  # in one array

_Types = tuple[set[Any], ...]
_STORED_AS: Final[dict[Any, set[Any]]] = {bool: {bool, int}, float: {float, int}, Mapping: {dict}, Family: {str}}


def _stored_types(hint: Any) -> set[Any]:
    """What msgpack may give for a field with this annotation."""
    if get_origin(hint) in (Union, UnionType):
        return set().union(*map(_stored_types, get_args(hint)))
    hint = get_origin(hint) or hint
    return _STORED_AS.get(hint, {hint})


def _fields(record: type, **stand_ins: type) -> _Types:
    return tuple(map(_stored_types, (record.__annotations__ | stand_ins).values()))


# All but Column are stored in the order of their fields, which is therefore part of the file format.
_EVENT: Final = _fields(Event, changes=int)  # how many
_ROWS: Final = _fields(Rows, table=int)  # its index in the frame
_STATEMENT, _VARIABLE, _BLOCK, _COLUMN = map(_fields, (Statement, UserVariable, FileBlock, Column))
_POSITION, _PREPARED = map(_fields, (Position, Prepared))
_TAGS: Final[dict[type, int]] = {Rows: 0, Statement: 1, FileBlock: 2}
_CHANGES: Final = Event._fields.index("changes")

_Record = TypeVar("_Record", bound=tuple[Any, ...])

_packed_tables: WeakKeyDictionary[Table, bytes] = WeakKeyDictionary()
_live_tables: WeakValueDictionary[bytes, Table] = WeakValueDictionary()
_live_tables_lock = threading.Lock()


class Frame(NamedTuple):
    """Whole transactions, or one fragment of a large one, or only a new position."""

    before: Position
    events: list[Event]
    after: Position


def pack_frame(frame: Frame) -> bytes:
    events = _by_column(frame.events, _EVENT)
    changes = list(chain.from_iterable(events[_CHANGES]))
    events[_CHANGES] = list(map(len, events[_CHANGES]))
    tags = bytes(map(_TAGS.__getitem__, map(type, changes)))
    kinds: list[list[Any]] = [changes, [], []]
    if tags.count(0) < len(tags):
        kinds = [[change for change in changes if type(change) is kind] for kind in _TAGS]
    rows = _by_column(kinds[0], _ROWS)
    indexes = {table: index for index, table in enumerate(dict.fromkeys(rows[0]))}
    rows[0] = list(map(indexes.__getitem__, rows[0]))
    tables = list(map(_pack_table, indexes))
    statements = [statement._replace(options=dict(statement.options)) for statement in kinds[1]]
    return _pack((frame.before, frame.after, tables, events, tags, rows, statements, kinds[2]))


def unpack_frame(data: bytes) -> Frame:
    """Equal tables come back as the same object, in whichever frame they are."""
    try:
        _require(len(data) <= MAX_FRAME_BYTES, "it is too large")
        before, after, tables, events, tags, rows, statements, blocks = _unpack(data)
        _check_columns(events, _EVENT)
        _check_sequence(*events[:3])
        changes = _unpack_changes(tags, _unpack_rows(rows, tables), statements, blocks)
        columns = list(events)
        columns[_CHANGES] = _deal(changes, events[_CHANGES])
        return Frame(_unpack_position(before), list(_records(Event, columns)), _unpack_position(after))
    except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
        cause = str(error) if isinstance(error, _Malformed) else "it has not the structure of one"
        raise ReplicatorError(f"A THL frame cannot be read: {cause}.") from error


class _Malformed(ValueError):
    """Its message holds no data, unlike those of other exceptions."""


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise _Malformed(otherwise)


def _pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def _unpack(data: bytes) -> Any:
    # msgpack allocates an array at the length that it claims, so first see that all it claims is there.
    walker = msgpack.Unpacker(max_buffer_size=len(data) + 1, read_size=len(data) + 1)
    walker.feed(data)
    walker.skip()
    del walker
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass", max_array_len=_MAX_ITEMS)


def _by_column(records: Iterable[Sequence[Any]], types: _Types) -> list[Sequence[Any]]:
    return list(zip(*records, strict=True)) or [()] * len(types)


def _records(kind: type[_Record], columns: Iterable[Iterable[Any]]) -> Iterator[_Record]:
    return map(tuple.__new__, repeat(kind), zip(*columns, strict=True))


def _check_columns(columns: Sequence[Sequence[Any]], types: _Types) -> None:
    for column, allowed in zip(columns, types, strict=True):
        _require(type(column) is tuple and allowed.issuperset(map(type, column)), "a field has the wrong type")


def _checked(records: Sequence[Sequence[Any]], types: _Types) -> Sequence[Sequence[Any]]:
    """They may lack their last fields, for which a constructor then has defaults or fails."""
    columns = _by_column(records, types)
    _check_columns(columns, types[: len(columns)])
    return records


def _check_sequence(seqnos: tuple[int, ...], fragnos: tuple[int, ...], last_frags: tuple[bool, ...]) -> None:
    if seqnos:
        _require(seqnos[0] >= 0 and fragnos[0] >= 0, "a seqno is negative")
        _require(seqnos == tuple(range(seqnos[0], seqnos[0] + len(seqnos))), "its seqnos have a gap")
        _require(len(seqnos) == 1 or (all(last_frags) and not any(fragnos)), "a fragment is not alone in it")


def _deal(changes: list[Change], counts: tuple[int, ...]) -> Iterator[tuple[Change, ...]]:
    """Give each event its changes."""
    _require(sum(counts) == len(changes), "its events and changes do not match")
    if counts.count(1) == len(counts):
        return zip(changes)
    return map(tuple, map(islice, repeat(iter(changes)), counts))


def _unpack_position(stored: Sequence[Any]) -> Position:
    position = Position(*_checked([stored], _POSITION)[0])
    return position._replace(prepared=tuple(Prepared(*entry) for entry in _checked(position.prepared, _PREPARED)))


def _unpack_rows(columns: Sequence[Sequence[Any]], packed_tables: Sequence[bytes]) -> list[Change]:
    _check_columns(columns, _ROWS)
    _require(set(columns[1]).issubset(range(len(ACTION_NAMES))), "a row action is unknown")
    tables = dict(enumerate(map(_intern_table, packed_tables)))
    return list(_records(Rows, [map(tables.__getitem__, columns[0]), *columns[1:]]))


def _unpack_changes(tags: bytes, rows: list[Change], statements: Sequence[Any], blocks: Sequence[Any]) -> list[Change]:
    kinds: list[Sequence[Change]] = [
        rows,
        [_unpack_statement(stored) for stored in _checked(statements, _STATEMENT)],
        [FileBlock(*stored) for stored in _checked(blocks, _BLOCK)],
    ]
    _require(type(tags) is bytes and len(tags) == sum(map(len, kinds)), "a change is of an unknown kind")
    _require(all(tags.count(tag) == len(kind) for tag, kind in enumerate(kinds)), "a change is of an unknown kind")
    if len(rows) == len(tags):
        return rows
    sources = list(map(iter, kinds))
    return [next(sources[tag]) for tag in tags]


def _unpack_statement(stored: Sequence[Any]) -> Statement:
    sql, schema, family, timestamp, options, variables, *rest = stored
    _check_columns([tuple(options), tuple(options.values())], ({str}, {int, bool, str}))
    variables = tuple(UserVariable(*variable) for variable in _checked(variables, _VARIABLE))
    statement = Statement(sql, schema, Family(family), timestamp, options, variables, *rest)
    if statement.load is not None:
        _check_columns([statement.load], ({int},))
        _require(len(statement.load) == 4, "a LOAD DATA is incomplete")
    return statement


def _pack_table(table: Table) -> bytes:
    if (packed := _packed_tables.get(table)) is None:
        packed = _packed_tables[table] = _pack(
            {
                "schema": table.schema,
                "name": table.name,
                "columns": dict(zip(Column._fields, _by_column(table.columns, _COLUMN), strict=True)),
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
    schema, name, fields, key, table_map = (
        stored[field] for field in ("schema", "name", "columns", "key", "table_map")
    )
    _checked([(schema, name, fields, key, table_map)], ({str}, {str}, {dict}, {tuple, NoneType}, {bytes}))
    count = len(fields["type"])
    fields = {field: (default,) * count for field, default in Column._field_defaults.items()} | fields
    columns = [fields[field] for field in Column._fields]
    _check_columns(columns, _COLUMN)
    _check_columns([tuple(chain.from_iterable(filter(None, fields["labels"]))), key or ()], ({str}, {int}))
    _require(all(0 <= index < count for index in key or ()), "a key names no column")
    return Table(schema, name, tuple(_records(Column, columns)), key, Family(stored["family"]), table_map)
