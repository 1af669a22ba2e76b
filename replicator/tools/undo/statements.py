"""The statements that undo a row event, newest row first. Each matches only what that event left."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Final

from replicator.tools.undo.script import Step
from replicator.tools.undo.shapes import Deletes, Events, Found, Inserts, Shape, Updates
from replicator.tools.undo.tables import TableToday
from thl.events import DELETE, INSERT, NO_FOREIGN_KEY_CHECKS, UPDATE, Rows
from thl.mysql.rows import images_start
from thl.mysql.rows import types as t
from thl.mysql.rows.inverse import changed_columns, row_images, with_rows

_EVERY_COLUMN: Final = -1


class TableStatements:
    """Writes one table's steps. `as_events` makes them BINLOG statements, which fire no trigger.

    Rows share a statement where their order cannot matter: their shape must allow it, and their keys must differ.
    """

    def __init__(self, table: TableToday, server_id: int, *, as_events: bool) -> None:
        self._table, self._server_id, self._as_events = table, server_id, as_events
        self._shape = lru_cache(256)(self._build)
        self._expected = 0  # the columns that all rows of the last update changed, if they were the same
        self.changed = 0  # the columns that any update has changed so far

    @cached_property
    def needs_lenient_mode(self) -> bool:
        """Strict mode stops a value from being cut to fit, but also refuses a few things that a table can hold."""
        table = self._table
        computes = len(table.fields) < len(table.logged.columns) or (table.catalogue and table.catalogue.index_columns)
        odd = any(field.is_rounded or field.column.type == t.ENUM for field in table.fields)
        return table.altered_at is None and bool(computes or odd)

    def steps(self, rows: Rows) -> Iterator[Step]:
        changed = self._expected if rows.action == UPDATE else _EVERY_COLUMN
        shape = self._shape_of(rows, changed)
        if not (shape and (found := shape.read(rows))):
            return self._in_groups(rows, self._read_mixed(rows) if rows.action == UPDATE else ())
        self.changed |= changed if rows.action == UPDATE else 0
        if rows.action == DELETE or (shape.shares and len(set(map(itemgetter(0), found))) == len(found)):
            return shape.steps(rows, found)
        return self._in_groups(rows, ((shape, row) for row in found))

    def _read_mixed(self, rows: Rows) -> Iterator[tuple[Shape, Found]]:
        """The rows of an update that did not change the expected columns, newest first."""
        changes, images = changed_columns(rows), defaultdict(list)
        for changed, image in zip(changes, row_images(rows), strict=True):
            images[changed].append(image)
        self._expected = changes[0] if len(images) == 1 else 0
        parts = {}
        for changed, some in images.items():
            self.changed |= changed
            if shape := self._shape_of(rows, changed):
                parts[changed] = iter([(shape, row) for row in shape.read(with_rows(rows, some))])
        return (next(parts[changed]) for changed in reversed(changes) if changed in parts)

    def _in_groups(self, rows: Rows, found: Iterable[tuple[Shape, Found]]) -> Iterator[Step]:
        """A row waits for others of its shape, until one comes that must not overtake those that wait."""
        waiting: defaultdict[Shape, list[Found]] = defaultdict(list)
        keys: set[bytes] = set()
        may_reorder = True
        for shape, row in found:
            if row[0] in keys or not shape.shares or not (shape in waiting or (may_reorder and shape.commutes)):
                for each, some in waiting.items():
                    yield from each.steps(rows, some)
                waiting.clear()
                keys.clear()
            waiting[shape].append(row)
            keys.add(row[0])
            may_reorder = shape.commutes
        for each, some in waiting.items():
            yield from each.steps(rows, some)

    def _shape_of(self, rows: Rows, changed: int) -> Shape | None:
        """None if none of these columns can be set today."""
        if not changed & self._table.field_bits:
            return None
        checks_keys = not rows.flags & NO_FOREIGN_KEY_CHECKS
        return self._shape(rows.action, rows.data[: images_start(rows)], changed, checks_keys)

    def _build(self, action: int, bitmaps: bytes, changed: int, checks_keys: bool) -> Shape:
        if self._as_events:
            return Events(self._table, action, bitmaps, changed, checks_keys, self._server_id)
        kind = Updates if action == UPDATE else Deletes if action == INSERT else Inserts
        return kind(self._table, action, bitmaps, changed, checks_keys)
