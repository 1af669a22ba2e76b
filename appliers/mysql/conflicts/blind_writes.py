"""Blind writes: changes that replace rows without saying what they were, so that no conflict with them can be seen."""

from collections.abc import Sequence

from appliers.mysql.conflicts.rows import key_of
from appliers.mysql.plan.compatibility import visible_columns
from appliers.mysql.tables import Tables
from thl.errors import ReplicatorError
from thl.events import INSERT, PARTIAL_UPDATE, Change, Event, Rows, Statement
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.server import Connection, query
from thl.mysql.rows import images_start, is_full, sides
from thl.mysql.sql import summarize
from thl.mysql.sql.effects import writes
from thl.tables import Table


class BlindWrites:
    """Finds and refuses them.

    An image that lacks only generated columns outside the key is whole, as MariaDB 11.8 logs them. Only the target's
    definition tells which those are, so the first such change of a table is a suspect until all before it is applied.
    """

    def __init__(self, connection: Connection, tables: Tables) -> None:
        self._connection, self._tables = connection, tables
        self._cleared: set[tuple[Table, bytes]] = set()  # with the bitmaps of their images

    def first_suspect(self, events: Sequence[Event]) -> Event | None:
        logged = (event for event in events if "snapshot" not in (event.metadata or ()))
        return next((event for event in logged if any(map(self._is_suspect, event.changes))), None)

    def are_harmless(self) -> bool:
        """No conflict can arise on a target that takes no writes of its own."""
        return query(self._connection, "SELECT @@global.read_only IN ('0', 'OFF')") != [(1,)]

    def clear(self, suspect: Event) -> None:
        """Raises if it has one. Every earlier transaction must be applied."""
        for change in filter(self._is_suspect, suspect.changes):
            if not isinstance(change, Rows) or not _has_needed(change, "old", self._tables.target(change.table)):
                raise ReplicatorError(
                    "The source logged this change without the whole row as it was, so a conflict with the target's "
                    "own writes would go unseen. On the source, set binlog_format = ROW and binlog_row_image = FULL. "
                    "To apply what is logged already, turn read_only on on the target, and run `trepctl online`. If "
                    "the other direction is retired, drop its schema tungsten_<service> on the source too.",
                    seqno=suspect.seqno,
                )
            self._cleared.add((change.table, _bitmaps(change)))

    def _is_suspect(self, change: Change) -> bool:
        if isinstance(change, Rows):
            if change.action == INSERT or is_full(change) or (change.table, _bitmaps(change)) in self._cleared:
                return False
            return len(_logged(change)["old"]) < len(change.table.columns)
        if not isinstance(change, Statement) or change.is_savepoint:
            return False
        summary = summarize(change)
        return not summary.is_ddl and any(write.action != "INSERT" for write in writes(change, summary))


def has_whole_rows(rows: Rows, target: TargetTable) -> bool:
    """Whether its images all have the same columns, and with them the key and all that are not generated."""
    if is_full(rows):
        return True
    logged = _logged(rows)
    alike = rows.action != PARTIAL_UPDATE and len(set(logged.values())) == 1
    return alike and _has_needed(rows, next(iter(logged)), target)


def _has_needed(rows: Rows, side: str, target: TargetTable) -> bool:
    pairs = zip(visible_columns(rows.table, target), target.columns, strict=True)
    key = key_of(target)
    needed = {index for place, (index, column) in enumerate(pairs) if not column.generated or place in key}
    return needed.issubset(_logged(rows)[side])


def _logged(rows: Rows) -> dict[str, tuple[int, ...]]:
    return sides(rows.table, rows.action, _bitmaps(rows))


def _bitmaps(rows: Rows) -> bytes:
    return rows.data[: images_start(rows)]
