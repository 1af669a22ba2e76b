"""The SQL for rows of one table that had the same action, and in which the same columns changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Final, TypeAlias

from replicator.tools.undo.fields import Field
from replicator.tools.undo.script import Step
from replicator.tools.undo.tables import TableToday
from thl.declared import SET_NULL, Reference
from thl.events import DELETE, INSERT, UPDATE, Rows
from thl.mysql.binlog.writer import rows_statement
from thl.mysql.rows.filler import Filler, filler
from thl.mysql.rows.inverse import SameChange, inverted
from thl.mysql.rows.template import Hole, Scope, Template, joined
from thl.mysql.sql.quoting import quote

FEW_ROWS: Final = 8  # fewer get a statement each, which is easier to read
_STATEMENT_ROWS: Final = 200  # a CASE takes time by the square of its rows

# What is read of a row. One that the script must find is a tuple of texts: its key, the rest of its condition, and
# what the shape needs. One that the script inserts is a single text.
Found: TypeAlias = Any


class Shape(ABC):
    """Reads such rows, and writes the steps that undo them."""

    _spares_clocks = True  # a column with ON UPDATE CURRENT_TIMESTAMP is restored only if no later write has moved it

    def __init__(self, table: TableToday, action: int, bitmaps: bytes, changed: int, checks_keys: bool) -> None:
        self._table, self._action, self._bitmaps, self._changed = table, action, bitmaps, changed
        self._scope = Scope()
        self._written = [field for field in table.fields if changed >> field.index & 1]
        spared = self._spares_clocks and action == UPDATE and changed & table.field_bits & ~table.clock_bits
        self._clocks = [field for field in self._written if spared and table.clock_bits >> field.index & 1]
        self._guarded = [each for each in table.children if checks_keys and self._would_change_children(each)]
        # The name of a key that is one integer. A row's key is then only that number, and not a condition.
        self._number = table.key[0].quoted_name if len(table.key) == 1 and table.key[0].is_integer else b""

    @cached_property
    def shares(self) -> bool:
        """Whether rows with different keys may be given to `steps` together."""
        return self.commutes

    @cached_property
    def commutes(self) -> bool:
        """Whether rows with different keys may be undone in any order."""
        table = self._table
        if not (table.catalogue and table.key) or table.triggers or self._guarded or table.refers_to_itself:
            return False
        return self._action != UPDATE or not self._changed & table.order_bits

    def read(self, rows: Rows) -> list[Found]:
        """Newest first. Empty if a row of an update changed other columns than the shape's."""
        return self._reader(rows.data, len(self._bitmaps))[::-1]

    @abstractmethod
    def steps(self, rows: Rows, found: list[Found]) -> Iterator[Step]:
        """Undoes some of what `read` found in these rows."""

    def _parts(self) -> list[Template]:
        """What `read` gives for each row."""
        scope, key = self._scope, self._table.key
        matched = [field for field in self._written if field not in self._clocks] if key else self._table.fields
        terms = [field.match(scope, "new", is_key=field in key, for_index=not key) for field in matched]
        rest = joined(b" AND ", [*filter(None, terms), *map(self._childless, self._guarded)])
        if not key:
            return [rest, []]
        return [key[0].value(scope, "new") if self._number else self._key_match(), rest]

    @cached_property
    def _reader(self) -> Filler:
        return filler(self._table.logged, self._action, self._bitmaps, self._changed, self._parts(), self._scope)

    def _where(self, keys: Sequence[bytes], rests: Sequence[bytes]) -> bytes:
        """The condition that holds for just these rows."""
        if self._number and len(keys) > 1:
            among = b"%b IN (%b)" % (self._number, b", ".join(keys))
            return b"%b\n  AND %b" % (among, self._by_key(keys, rests)) if rests[0] else among
        start = self._number and self._number + b"="
        conditions = map(b" AND ".join, zip(keys, rests, strict=True)) if rests[0] else keys
        return start + b"\n  OR ".join(conditions)

    def _by_key(self, keys: Sequence[bytes], texts: Sequence[bytes]) -> bytes:
        """The expression that is each row's own text."""
        if texts.count(texts[0]) == len(texts):
            return texts[0]
        whens = b"\n  WHEN ".join(map(b" THEN ".join, zip(keys, texts, strict=True)))
        return b"CASE %b\n  WHEN %b\n  END" % (self._number, whens)

    def _counted(self, sql: bytes, keys: Sequence[bytes], rests: Sequence[bytes]) -> Step:
        limit = b" LIMIT 1" if len(keys) == 1 else b""
        return Step(b"%b WHERE %b%b" % (sql, self._where(keys, rests), limit), b"ROW_COUNT() = %d" % len(keys))

    def _key_match(self) -> Template:
        return joined(b" AND ", [field.key_match(self._scope, "new") for field in self._table.key])

    def _would_change_children(self, child: Reference) -> bool:
        if self._action == INSERT:
            return bool(child.on_delete)
        return child.on_update == SET_NULL and bool(self._changed & self._table.bits(child.parent_columns))

    def _childless(self, child: Reference) -> Template:
        """A row that has got children since would take them along. The derived table lets it be its own child table."""
        fields = {field.name.lower(): field for field in self._table.fields}
        if not all(name.lower() in fields for name in child.parent_columns):
            return [b"TRUE"]
        parent = [fields[name.lower()] for name in child.parent_columns]
        pairs = zip(child.columns, parent, strict=True)
        terms = [[quote(name).encode(), b"=", *field.value(self._scope, "new")] for name, field in pairs]
        if child.child == child.parent and self._table.key:
            terms.append([b"NOT (", *self._key_match(), b")"])
        opening = b"NOT EXISTS (SELECT 1 FROM (SELECT 1 FROM %b WHERE " % quote(*child.child).encode()
        return [opening, *joined(b" AND ", terms), b" LIMIT 1 FOR UPDATE) child)"]


class Inserts(Shape):
    """Puts deleted rows back. An INSERT keeps the order of its rows, so all may share one."""

    def steps(self, rows: Rows, found: list[Found]) -> Iterator[Step]:
        names = b", ".join(field.quoted_name for field in self._written)
        sql = b"INSERT INTO %b (%b) VALUES\n  (%b)" % (self._table.path, names, b"),\n  (".join(found))
        yield Step(sql, b"ROW_COUNT() = %d" % len(found))

    def _parts(self) -> list[Template]:
        return [joined(b", ", [field.value(self._scope, "old") for field in self._written])]


class Deletes(Shape):
    """Removes inserted rows."""

    def steps(self, rows: Rows, found: list[Found]) -> Iterator[Step]:
        for keys, rests in _statements(found):
            yield self._counted(b"DELETE FROM " + self._table.path, keys, rests)


class Updates(Shape):
    """Sets the changed columns back."""

    def steps(self, rows: Rows, found: list[Found]) -> Iterator[Step]:
        for keys, rests, *columns in _statements(found, alone=not self._survives_case):
            pairs = zip(self._written, columns, strict=True)
            sets = [b"%b = %b" % (field.quoted_name, self._by_key(keys, values)) for field, values in pairs]
            yield self._counted(b"UPDATE %b SET %b" % (self._table.path, b", ".join(sets + self._kept)), keys, rests)

    @cached_property
    def _survives_case(self) -> bool:
        return all(field.survives_case for field in self._written)

    @cached_property
    def _kept(self) -> list[bytes]:
        """Assigning a column to itself keeps the server's clock out of it."""
        written = {field.name.lower() for field in self._written}
        names = [quote(name).encode() for name in self._table.self_updating if name.lower() not in written]
        return [b"%b = %b" % (name, name) for name in names]

    def _parts(self) -> list[Template]:
        return [*super()._parts(), *map(self._old_value, self._written)]

    def _old_value(self, field: Field) -> Template:
        old = field.value(self._scope, "old")
        if field not in self._clocks:
            return old
        return [b"IF(", *field.match(self._scope, "new"), b", ", *old, b", ", field.quoted_name, b")"]


class Events(Shape):
    """Undoes any action by BINLOG statements.

    A server finds a row event's rows by their keys alone, so a SELECT first matches them and locks them.
    """

    _spares_clocks = False

    def __init__(
        self, table: TableToday, action: int, bitmaps: bytes, changed: int, checks_keys: bool, server_id: int
    ) -> None:
        super().__init__(table, action, bitmaps, changed, checks_keys)
        self._server_id, self._opposite_bitmaps = server_id, bitmaps
        self._image: Template = [Hole("d[row:p]", shows="new")]
        if action == UPDATE:
            change = SameChange(table.logged, bitmaps, changed)
            self._opposite_bitmaps, self._image = change.opposite(whole=not table.key)

    @cached_property
    def shares(self) -> bool:
        """An event keeps the order of its rows. But the SELECT sees them all before any is undone."""
        changes_key = self._action == UPDATE and self._changed & self._table.key_bits
        return bool(self._table.key and not self._guarded and not changes_key)

    def read(self, rows: Rows) -> list[Found]:
        """Deleted rows need no match, so they stay together as one event."""
        return [inverted(rows)] if self._action == DELETE else super().read(rows)

    def steps(self, rows: Rows, found: list[Found]) -> Iterator[Step]:
        if self._action == DELETE:
            yield from map(self._as_event, found)
            return
        action, images = UPDATE if self._action == UPDATE else DELETE, [self._opposite_bitmaps]
        for keys, rests, some in _statements(found):
            count = b"SELECT COUNT(*) FROM %b WHERE %b FOR UPDATE" % (self._table.path, self._where(keys, rests))
            yield Step(b"", b"(%b) >= %d" % (count, len(keys)))
            images += some
        yield self._as_event(rows._replace(action=action, data=b"".join(images)))

    def _parts(self) -> list[Template]:
        return [*super()._parts(), self._image]

    def _as_event(self, rows: Rows) -> Step:
        return Step(rows_statement([rows], {rows.table: 1}, rows.table.family, self._server_id), b"ROW_COUNT() >= 0")


def _statements(found: list[Found], *, alone: bool = False) -> Iterator[Iterator[tuple[bytes, ...]]]:
    """For each statement, the first parts of its rows, then their second parts, and so on."""
    size = 1 if alone or len(found) < FEW_ROWS else _STATEMENT_ROWS
    return (zip(*found[at : at + size], strict=True) for at in range(0, len(found), size))
