"""What undoing needs of a row event: its opposite, and the columns that it changed."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any, Final

from thl.events import DELETE, INSERT, UPDATE, Rows
from thl.mysql.rows.decoder import assignments, value_loop
from thl.mysql.rows.images import split
from thl.mysql.rows.layout import CACHED_SHAPES, header, image_loop, images_start, walk, walk_values
from thl.mysql.rows.template import Hole, Template
from thl.tables import Table

_OPPOSITE: Final = {INSERT: DELETE, UPDATE: UPDATE, DELETE: INSERT}


def inverted(rows: Rows) -> Rows:
    """The event that undoes one with full images. Read backwards, its images are those of the opposite change."""
    images = split(rows)
    images.append(rows.data[: images_start(rows)])
    return rows._replace(action=_OPPOSITE[rows.action], data=b"".join(reversed(images)))


def row_images(rows: Rows) -> list[bytes]:
    """The bytes of each row: one image, or both for an update."""
    images = split(rows)
    if rows.action in (INSERT, DELETE):
        return images
    return list(map(bytes.__add__, images[::2], images[1::2]))


def with_rows(rows: Rows, images: Iterable[bytes]) -> Rows:
    """The event with only these of its `row_images`."""
    return rows._replace(data=b"".join([rows.data[: images_start(rows)], *images]))


def has_alike_images(rows: Rows) -> bool:
    """Whether it is an update whose two images have the same columns, so that they can be compared."""
    return rows.action == UPDATE and len(set(header(rows.table, UPDATE, rows.data[: images_start(rows)]).logged)) == 1


def changed_columns(rows: Rows) -> list[int]:
    """For each row of an update that `has_alike_images`, a bit for each column whose stored bytes changed."""
    start = images_start(rows)
    return _comparer(rows.table, rows.data[:start])(rows.data, start)


@lru_cache(CACHED_SHAPES)
def _comparer(table: Table, bitmaps: bytes) -> Callable[[bytes, int], list[int]]:
    logged = header(table, UPDATE, bitmaps).logged[0]
    before = walk(table, logged, lambda i, span: f"old{i} = d[{span.prefix}:{span.end}]", lambda i: f"old{i} = None")
    after = walk(
        table,
        logged,
        lambda i, span: f"bits += 0 if old{i} == d[{span.prefix}:{span.end}] else {1 << i}",
        lambda i: f"bits += 0 if old{i} is None else {1 << i}",
    )
    return image_loop(table, ["bits = 0", *before, *after, "add(bits)"], {})


class SameChange:
    """Updates whose rows all changed the same columns, as one statement's usually do. `changed` has their bits.

    Each row is read and compared in one pass. The unchanged columns between two changed ones form a run, which is
    compared as a whole, so the after image is walked only where it differs.
    """

    def __init__(self, table: Table, bitmaps: bytes, changed: int) -> None:
        self._table, self._bitmaps, self._changed = table, bitmaps, changed
        self._logged = header(table, UPDATE, bitmaps).logged[0]
        self._runs: list[list[tuple[int, int]]] = []  # as `walk_values` takes them. A changed column is alone
        for is_changed, run in groupby(enumerate(self._logged), lambda column: changed >> column[1] & 1):
            columns = list(run)
            self._runs += [[column] for column in columns] if is_changed else [columns]

    def reader(self, result: str, names: Mapping[str, object]) -> Callable[[bytes, int], list[Any]]:
        """Like `row_reader`, but the function returns an empty list if any row changed other columns than these."""
        result = re.sub(
            r"\bnew(\d+)\b", lambda new: new[0] if self._is_changed(int(new[1])) else f"old{new[1]}", result
        )
        table, bitmap_bytes = self._table, (len(self._logged) + 7) >> 3
        old, new = (assignments(table, side, result) for side in ("old", "new"))
        body = ["nulls = p", f"p += {bitmap_bytes}"]
        for n, run in enumerate(self._runs):
            body += [f"at{n} = p", *walk_values(table, run, 0, *old)]
        body += [f"nulls = at{len(self._runs)} = p", f"p += {bitmap_bytes}"]
        kept = [n for n, i in enumerate(self._logged) if table.columns[i].nullable and not self._is_changed(i)]
        for at, bits in enumerate(sum(1 << n for n in kept).to_bytes(bitmap_bytes, "little")):
            if bits:
                body.append(f"if (d[row + {at}] ^ d[nulls + {at}]) & {bits}: return []")
        for n, run in enumerate(self._runs):
            before = f"d[at{n}:at{n + 1}]"  # a NULL has no bytes, and any other value has some
            if self._is_changed(run[0][1]):
                body += ["start = p", *walk_values(table, run, 0, *new), f"if d[start:p] == {before}: return []"]
            else:
                body += ["start = p", f"p += at{n + 1} - at{n}", f"if d[start:p] != {before}: return []"]
        return value_loop(table, [*body, f"add({result})"], names)

    def opposite(self, *, whole: bool) -> tuple[bytes, Template]:
        """The bitmaps of the opposite event, and the template of each of its rows.

        Unless `whole`, that event sets only the changed columns.
        """
        before = Hole("d[nulls:p]", shows="new")
        if whole:
            return self._bitmaps, [before, Hole("d[row:nulls]", shows="old")]
        places = [n for n, run in enumerate(self._runs) if self._is_changed(run[0][1])]
        nulls = "".join(f"{1 << bit} if at{n} == at{n + 1} else 0, " for bit, n in enumerate(places))
        parts = [f"sum(({nulls})).to_bytes({(len(places) + 7) >> 3}, 'little')"]
        parts += [f"d[at{n}:at{n + 1}]" for n in places]
        width = (len(self._table.columns) + 7) >> 3
        bitmaps = self._bitmaps[:-width] + self._changed.to_bytes(width, "little")
        return bitmaps, [before, Hole(f"b''.join(({', '.join(parts)}))", shows="changed")]

    def _is_changed(self, index: int) -> bool:
        return bool(self._changed >> index & 1)
