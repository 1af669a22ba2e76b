"""Cuts a row event into its images, without decoding a value."""

from collections.abc import Callable
from functools import lru_cache

from thl.events import PARTIAL_UPDATE, UPDATE, Rows
from thl.rows.layout import CACHED_SHAPES, Span, header, image_loop, images_start, walk, walk_partial_header
from thl.tables import Table


def split(rows: Rows) -> list[bytes]:
    """The images in order, each with its null bitmap: before, after, before, after and so on for an update.

    A partial update's after image starts with its value options, so the images always join up to the event again.
    """
    start = images_start(rows)
    return _splitter(rows.table, rows.action, rows.data[:start])(rows.data, start)


def count(rows: Rows) -> int:
    """How many rows it changes."""
    return len(split(rows)) // (2 if rows.action in (UPDATE, PARTIAL_UPDATE) else 1)


@lru_cache(CACHED_SHAPES)
def _splitter(table: Table, action: int, bitmaps: bytes) -> Callable[[bytes, int], list[bytes]]:
    body = []
    for side, logged in enumerate(header(table, action, bitmaps).logged):
        body.append("image = p")
        if side and action == PARTIAL_UPDATE:
            body += walk_partial_header(table)
        body += [*walk(table, logged, lambda i, span: ""), "add(d[image:p])"]
    return image_loop(table, body, {})


@lru_cache(CACHED_SHAPES)
def keyed_splitter(table: Table, key: tuple[int, ...]) -> Callable[[bytes, int], list[tuple[bytes, bytes]]]:
    """A function from the data of an event with full images, and its `images_start`, to (key, image) pairs.

    A key is the raw values of the `key` columns, which ascend: after a zero null bitmap, it is an image of them.
    """

    def keep(i: int, span: Span) -> str:
        return f"k{i} = d[{span.prefix}:{span.end}]" if i in key else ""

    def refuse_null(i: int) -> str:
        return "raise ValueError('a key is NULL')" if i in key else ""

    joined = " + ".join(f"k{i:d}" for i in key) or "b''"
    body = [*walk(table, tuple(range(len(table.columns))), keep, refuse_null), f"add(({joined}, d[row:p]))"]
    return image_loop(table, body, {})
