"""Fewer, larger changes that end in the same tables, and fail whenever the changes they stand for would."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, Final, NamedTuple

from thl.events import ALL_COLUMNS, DELETE, INSERT, STATEMENT_END, UPDATE, Rows
from thl.mysql.lengths import pack_length
from thl.mysql.rows import count, images_start, is_full, keyed_splitter, row_reader
from thl.mysql.rows.layout import CACHED_SHAPES, image_loop, walk
from thl.tables import Table

_EVENT_BYTES: Final = 256 << 10
_KEY_RANGE_ROWS: Final = 1000  # whose inserts, updates and deletes go together, while their pages are in memory
_MAX_ROWS: Final = 80_000  # that are followed at once, which bounds memory however narrow they are
_MIN_SCAN_ROWS: Final = 8  # fewer are found faster one by one
_INCIDENTAL_FLAGS: Final = STATEMENT_END | ALL_COLUMNS

# Following _MAX_ROWS rows takes some 30 MB. Targets share one interpreter, so taking turns costs them no time in all.
_one_at_a_time: Final = threading.Lock()

# Of one row: whether it existed before, its first image, and its last image, or b"" if it is gone.
NetChange = tuple[bool, bytes, bytes]


class MergeRule(NamedTuple):
    """What limits the merging of one table's changes. Columns are given by their indexes."""

    key: tuple[int, ...]  # the primary key, in its own order; () for a table without any index
    constrained: tuple[int, ...] = ()  # the other columns that unique and foreign keys are made of
    may_collide: bool = False  # rows whose keys differ in their bytes may yet be duplicates of each other
    is_parent: bool = False  # rows of other tables refer to its rows


def join_inserts(changes: Sequence[Rows]) -> list[Rows]:
    """The same changes in the same order, with each run of whole-row inserts into one table made one."""
    joined: list[Rows] = []
    images: list[bytes] = []
    table, flags, header, size = None, 0, b"", 0  # of the insert that ends `joined`, while more may join it

    def close() -> None:
        if images:
            joined[-1] = joined[-1]._replace(data=b"".join([joined[-1].data, *images]))
            images.clear()

    for rows in changes:
        data = rows.data
        size += len(data)
        alike = rows.table is table and rows.action == INSERT and rows.flags | _INCIDENTAL_FLAGS == flags
        if alike and size < _EVENT_BYTES and data.startswith(header):
            images.append(data[len(header) :])
            continue
        close()
        joined.append(rows)
        table = rows.table if rows.action == INSERT and is_full(rows) else None
        if table:
            flags, header, size = rows.flags | _INCIDENTAL_FLAGS, data[: images_start(rows)], len(data)
    close()
    return joined


def merge(changes: Sequence[Rows], rule: MergeRule, *, keys_only: bool) -> list[Rows] | None:
    """One change for each row of one table, in key order, or None if these cannot be merged.

    1. Follow each row by the bytes of its key, from its first image to its last.
    2. Give up if a row takes a second value in a constrained column, or if a parent loses a key. So each row holds the
       same place in each constraint for as long as it exists, and nothing cascades.
    3. A row that came and went is still inserted and deleted: only that shows that the target did not have it.
    4. Where rows may collide, deletes go first. The table then only grows towards the source's last state, which has
       no duplicates. A row that came and went has no safe place in that order, so give up.

    With `keys_only`, the before images are cut down to the key.
    """
    if (starts := _images_starts(changes)) is None:
        return None
    if not rule.key and len(changes) < _MIN_SCAN_ROWS and sum(map(count, changes)) < _MIN_SCAN_ROWS:
        return None
    merged: list[Rows] = []
    rest, is_large = deque(changes), sum([len(rows.data) for rows in changes]) > _EVENT_BYTES
    while rest:
        with _one_at_a_time if is_large else nullcontext():
            part = _merge_some(rest, starts, rule, keys_only) if rule.key else _merge_keyless(rest, starts)
        if part is None:
            return None
        merged += part
    return merged


def _merge_some(rest: deque[Rows], starts: dict[int, int], rule: MergeRule, keys_only: bool) -> list[Rows] | None:
    """Merges as many changes as it takes off `rest`."""
    like, key = rest[-1], tuple(sorted(rule.key))
    if (net := _net_changes(rest, starts, rule, keys_only)) is None:
        return None
    no_nulls = bytes((len(key) + 7) // 8)
    whole = _bitmap(like.table, range(len(like.table.columns)))
    found_by = _bitmap(like.table, key) if keys_only else whole
    leading: list[Rows] = []
    events: list[Rows] = []
    keys = _in_key_order(like.table, rule.key, list(net))
    for at in range(0, len(keys), _KEY_RANGE_ROWS):
        inserts, updates, deletes = [], [], []
        for row in keys[at : at + _KEY_RANGE_ROWS]:
            existed, first, last = net[row]
            before = no_nulls + row if keys_only else first
            if not existed:
                if rule.may_collide and not last:
                    return None
                inserts.append(last or first)
            elif last:
                updates.append(before + last)
            if not last:
                deletes.append(before)
        events += _events(like, INSERT, whole, inserts)
        events += _events(like, UPDATE, found_by + whole, updates)
        (leading if rule.may_collide else events).extend(_events(like, DELETE, found_by, deletes))
    return leading + events


def _images_starts(changes: Sequence[Rows]) -> dict[int, int] | None:
    """The offset of the first image, by action. None for partial images, and for events that are not alike."""
    table, flags = changes[0].table, changes[0].flags | _INCIDENTAL_FLAGS
    headers: dict[int, bytes] = {}
    for rows in changes:
        its_table, action, its_flags, _, data, _ = rows
        if its_table is not table or its_flags | _INCIDENTAL_FLAGS != flags:
            return None
        if action not in headers or not data.startswith(headers[action]):
            if not is_full(rows):
                return None
            headers[action] = data[: images_start(rows)]
    return {action: len(header) for action, header in headers.items()}


def _net_changes(
    rest: deque[Rows], starts: dict[int, int], rule: MergeRule, keys_only: bool
) -> dict[bytes, NetChange] | None:
    """None for a row that is inserted twice or changed after it is gone, and for what step 2 of `merge` refuses."""
    table, key, is_parent = rest[0].table, tuple(sorted(rule.key)), rule.is_parent
    split = keyed_splitter(table, key)
    read_constrained = _raw_values(table, key + rule.constrained) if rule.constrained else None
    constrained: set[object] = set()
    net: dict[bytes, NetChange] = {}
    while rest and len(net) < _MAX_ROWS:
        _, action, _, _, data, _ = rest.popleft()
        images = split(data, starts[action])
        if read_constrained:
            constrained.update(read_constrained(data, starts[action]))
        if is_parent and action != INSERT:
            keys = [row for row, _ in images]
            if action == DELETE or keys[::2] != keys[1::2]:
                return None
        # An update counts as a delete and an insert, which also covers a change of key.
        arrives = action == INSERT
        for row, image in images:
            if (known := net.get(row)) is None:
                net[row] = (False, image, image) if arrives else (True, b"" if keys_only else image, b"")
            elif arrives is bool(known[2]):
                return None
            else:
                net[row] = known[0], known[1], image if arrives else b""
            if action == UPDATE:
                arrives = not arrives
    return net if len(constrained) <= len(net) else None


def _merge_keyless(rest: deque[Rows], starts: dict[int, int]) -> list[Rows]:
    """Deletes, and then inserts. Each image is deleted as often as the changes need the target to have had it."""
    like = rest[-1]
    split = keyed_splitter(like.table, ())
    taken: list[bytes] = []
    added: Counter[bytes] = Counter()
    while rest and len(taken) + len(added) < _MAX_ROWS:
        _, action, _, _, data, _ = rest.popleft()
        for place, (_, image) in enumerate(split(data, starts[action])):
            if action == INSERT or (action == UPDATE and place % 2):
                added[image] += 1
            elif added[image]:
                added[image] -= 1
            else:
                taken.append(image)
    whole = _bitmap(like.table, range(len(like.table.columns)))
    return [*_events(like, DELETE, whole, taken), *_events(like, INSERT, whole, list(added.elements()))]


def _in_key_order(table: Table, key: tuple[int, ...], keys: list[bytes]) -> list[bytes]:
    """Near enough to an index's order to bring the rows of one page together: text is ordered by its bytes."""
    no_nulls = bytes((len(key) + 7) // 8)
    values = _key_reader(table, key)(no_nulls + no_nulls.join(keys), 0)
    return [keys[place] for place in sorted(range(len(keys)), key=values.__getitem__)]


@lru_cache(CACHED_SHAPES)
def _key_reader(table: Table, key: tuple[int, ...]) -> Callable[[bytes, int], list[Any]]:
    header = pack_length(len(table.columns)) + _bitmap(table, key)
    return row_reader(table, DELETE, header, f"({', '.join(f'old{column}' for column in key)})", {})


@lru_cache(CACHED_SHAPES)
def _raw_values(table: Table, columns: tuple[int, ...]) -> Callable[[bytes, int], list[tuple[bytes | None, ...]]]:
    """A function from data with full images, and the offset of the first, to the stored values of each image."""
    lines = walk(
        table,
        tuple(range(len(table.columns))),
        lambda i, span: f"v{i} = d[{span.start}:{span.end}]" if i in columns else "",
        lambda i: f"v{i} = None" if i in columns else "",
    )
    return image_loop(table, [*lines, f"add(({', '.join(f'v{i}' for i in columns)},))"], {})


def _bitmap(table: Table, columns: Iterable[int]) -> bytes:
    return sum(1 << column for column in columns).to_bytes((len(table.columns) + 7) // 8, "little")


def _events(like: Rows, action: int, bitmaps: bytes, images: list[bytes]) -> Iterator[Rows]:
    header = pack_length(len(like.table.columns)) + bitmaps
    step = max(1, _EVENT_BYTES // max(map(len, images), default=1))
    for at in range(0, len(images), step):
        data = b"".join([header, *images[at : at + step]])
        yield Rows(like.table, action, like.flags & ~_INCIDENTAL_FLAGS, like.timestamp, data, len(data))
