"""Applies a table's plan to its row events, without decoding the values that it leaves alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Final, NamedTuple

from replicator.rules.masks import can_hash, hidden_key, unhashable
from replicator.rules.plans import Plans, TablePlan
from replicator.rules.selection import selected
from replicator.rules.settings import LONGEST_CONSTANT
from thl.errors import ReplicatorError
from thl.events import DELETE, INSERT, PARTIAL_UPDATE, UPDATE, Rows
from thl.mysql.charsets.text import SINGLE_BYTE, UNICODE
from thl.mysql.client.catalogue import TargetColumn
from thl.mysql.comparison import is_hidden_name
from thl.mysql.lengths import pack_length
from thl.mysql.rows import images_start, sides, table_map_writer
from thl.mysql.rows import types as t
from thl.mysql.rows.layout import Span, image_loop, walk, walk_partial_header
from thl.tables import Column, Table

_STRINGS: Final = {"char": t.STRING, "binary": t.STRING, "varchar": t.VARCHAR, "varbinary": t.VARCHAR}
_PERIOD: Final = ("row_start", "row_end")  # MariaDB's implicit columns, which come last
_CACHED_HEADERS: Final = 256  # MINIMAL images have one for each set of columns that is changed

Rewrite = Callable[[Rows], Sequence[Rows]]


class _Output(NamedTuple):
    """A column of the target's rows."""

    column: Column
    source: int | None  # its index in the logged table, unless it is added
    constant: bytes = b""  # as stored, with its length


class RowRewriter:
    """Turns the row events of one logged table into the target's. `table` describes those.

    `theirs` are the columns that the target's table has now. They decide the type and place of added columns.
    """

    def __init__(self, logged: Table, plan: TablePlan, plans: Plans, theirs: Sequence[TargetColumn] = ()) -> None:
        self._logged, self._plan, self._plans = logged, plan, plans
        self._rewrites: dict[tuple[int, bytes], Rewrite] = {}
        self._masks = {i: plan.masks.get(column.name.lower()) for i, column in enumerate(logged.columns)}
        self._where = {i: selected(c, plan) for i, c in enumerate(logged.columns) if c.name.lower() in plan.where}
        if plan.reshapes:
            _refuse_misfit(logged, plan)
        self._outputs = _outputs(logged, plan, theirs)
        sources = [output.source for output in self._outputs]
        cuts = sources != list(range(len(logged.columns))) or any(self._masks.values())
        self.keeps_images = not (cuts or self._where or "delete" in plan.skip)  # only `table` changes
        self._cuts = cuts
        columns = tuple(output.column for output in self._outputs)
        key = logged.key and (*map(sources.index, logged.key), *(n for n, i in enumerate(sources) if i is None))
        if cuts:
            table_map = table_map_writer.table_map(*plan.target, columns, logged.table_map[:2])
        else:
            table_map = table_map_writer.renamed(logged.table_map, *plan.target)
        changed = replace(logged, schema=plan.target.schema, name=plan.target.name, columns=columns, key=key)
        self.table = logged if plan.is_whole and plan.source == plan.target else replace(changed, table_map=table_map)

    def __call__(self, rows: Rows) -> Sequence[Rows]:
        shape = rows.action, rows.data[: images_start(rows)]
        if (rewrite := self._rewrites.get(shape)) is None:
            if len(self._rewrites) > _CACHED_HEADERS:
                self._rewrites.clear()
            rewrite = self._rewrites[shape] = self._rewrite(*shape)
        return rewrite(rows)

    def _rewrite(self, action: int, bitmaps: bytes) -> Rewrite:
        """For the events that have this action and these columns."""
        table, start, skips_deletes = self.table, len(bitmaps), "delete" in self._plan.skip
        if action == DELETE and skips_deletes:
            return lambda _: ()
        if not self._cuts and not self._where:
            return lambda rows: (rows._replace(table=table),)
        logged = sides(self._logged, action, bitmaps)
        self._refuse_partial(action, logged)
        written = {side: self._among(indexes) for side, indexes in logged.items()}
        if len(logged) == 2 and all(self._outputs[n].source is None for n in written["new"]):
            return lambda _: ()  # it changes only ignored columns
        maps = {side: table_map_writer.bitmap(n in written[side] for n in range(len(table.columns))) for side in logged}
        count = pack_length(len(table.columns))
        headers = {action: count + b"".join(maps.values())}
        read = self._reader(action, logged, written)

        def event(rows: Rows, action: int, images: list[bytes]) -> Rows:
            return Rows(table, action, rows.flags, rows.timestamp, headers[action] + b"".join(images), rows.size)

        def alike(rows: Rows) -> Sequence[Rows]:
            images = read(rows.data, start)
            return (event(rows, action, images),) if images else ()

        def mixed(rows: Rows) -> Sequence[Rows]:
            runs = groupby(read(rows.data, start), itemgetter(0))
            return [event(rows, kind, [image for _, image in run]) for kind, run in runs]

        if action != UPDATE or not self._where:
            return alike
        headers |= {INSERT: count + maps["new"], DELETE: count + maps["old"]}
        return mixed

    def _among(self, logged: Sequence[int]) -> list[int]:
        """The places of the target's columns that an image with these columns has."""
        return [n for n, output in enumerate(self._outputs) if output.source is None or output.source in logged]

    def _refuse_partial(self, action: int, logged: dict[str, tuple[int, ...]]) -> None:
        named = {i for i, column in enumerate(self._logged.columns) if not _is_hidden(column)}
        hashed = {i for i, mask in self._masks.items() if mask == "hash"}
        if self._where and (action == PARTIAL_UPDATE or not all(map(named.issubset, logged.values()))):
            rule = "`where` needs every column of a row, before and after a change"
        elif action == INSERT and not hashed.issubset(logged["new"]):
            rule = '"hash" mask needs its column in every new row'
        else:
            return
        raise ReplicatorError(
            f"The source logged only part of a row of {self._logged}, and the table's {rule}. Set binlog_row_image = "
            "FULL and binlog_row_value_options = '' there, and copy the table again with `trepctl copy`."
        )

    def _reader(
        self, action: int, logged: dict[str, tuple[int, ...]], written: dict[str, list[int]]
    ) -> Callable[[bytes, int], list[Any]]:
        """A function from an event's data to its new images. For an update under `where`, each is with its action.

        Its code is generated, from our own templates and integers only. `old3` is column 3 of the before image as the
        target is to get it, `old_nulls` that image's null bits, and `old_in` whether `where` selects it.
        """
        names: dict[str, object] = {f"selected{i}": values for i, values in self._where.items()}
        names |= {f"constant{n}": output.constant for n, output in enumerate(self._outputs)}
        for i, mask in self._masks.items():
            if mask == "hash":
                column = self._logged.columns[i]
                names[f"hash{i}"] = _with_length(column, self._plans.hasher.of_column(column))
        body: list[str] = []
        images = {}
        for side, indexes in logged.items():
            bits = {self._outputs[n].source: 1 << place for place, n in enumerate(written[side])}
            nulled = sum(bit for i, bit in bits.items() if i is not None and self._masks[i] == "null")
            values = [f"{side}_nulls.to_bytes({(len(written[side]) + 7) // 8}, 'little')"]
            values += filter(None, (self._value(side, n) for n in written[side]))
            if side == "new" and action == PARTIAL_UPDATE:
                body += walk_partial_header(self._logged)
                values.insert(0, self._diff_bits())
            body.append(f"{side}_nulls = {nulled}; {side}_in = True")
            body += walk(self._logged, indexes, partial(self._take, side, bits), partial(self._take_null, side, bits))
            images[side] = ", ".join(values)
        whole = f"b''.join(({', '.join(images.values())},))"
        if action == UPDATE and self._where:
            body.append(f"if old_in and new_in: add(({UPDATE}, {whole}))")
            body.append(f"elif new_in: add(({INSERT}, b''.join(({images['new']},))))")
            if "delete" not in self._plan.skip:
                body.append(f"elif old_in: add(({DELETE}, b''.join(({images['old']},))))")
        else:
            body.append(f"if {next(iter(logged))}_in: add({whole})")
        return image_loop(self._logged, body, names)

    def _take(self, side: str, bits: dict[int | None, int], i: int, span: Span) -> str:
        lines = []
        if i in self._where:
            lines.append(f"{side}_in = {side}_in and d[{span.start}:{span.end}] in selected{i}")
        if i in bits and self._masks[i] != "null":
            lines.append(f"{side}{i} = d[{span.start if self._masks[i] else span.prefix}:{span.end}]")
        return "; ".join(lines)

    def _take_null(self, side: str, bits: dict[int | None, int], i: int) -> str:
        lines = [f"{side}_in = False"] if i in self._where else []
        if i in bits:
            blank = None if self._masks[i] else b""
            lines.append(f"{side}{i} = {blank!r}; {side}_nulls |= {bits[i]}")
        return "; ".join(lines)

    def _value(self, side: str, place: int) -> str:
        """An expression for the bytes of one of the target's columns. Blank if it is always NULL."""
        i = self._outputs[place].source
        if i is None:
            return f"constant{place}"
        return {None: f"{side}{i}", "hash": f"hash{i}({side}{i})", "null": ""}[self._masks[i]]

    def _diff_bits(self) -> str:
        """An expression for what precedes a partial update's after image: a bit for each JSON column that is left."""
        documents = [i for i, column in enumerate(self._logged.columns) if column.type == t.JSON]
        kept = [output.source for output in self._outputs if output.source in documents]
        moves = [
            f"(diffs >> {n} & 1) << {kept.index(i)}"
            for n, i in enumerate(documents)
            if i in kept and not self._masks[i]
        ]
        bits = f"({' | '.join(moves) or 0})"
        return f"(b'\\1' + {bits}.to_bytes({(len(kept) + 7) // 8}, 'little') if {bits} else b'\\0')"


def _refuse_misfit(logged: Table, plan: TablePlan) -> None:
    for place, column in enumerate(logged.columns):
        name = column.name.lower()
        needs_facts = plan.masks.get(name) == "hash" or name in plan.where
        lacks_sign = column.type in t.INTEGER_BYTES and column.unsigned is None
        lacks_charset = column.type in t.STRINGS and not column.charset
        if plan.masks.get(name) == "hash" and not can_hash(column):
            raise unhashable(column.name, logged)
        if not name or (needs_facts and (lacks_sign or lacks_charset)):
            raise ReplicatorError(
                f"The columns of {logged} at this point of the log are unknown, and its rules go by their names. See "
                "why with `replicator schema show`, and supply the table's definition with `replicator schema set`."
            )
        if place in (logged.key or ()) and (name in plan.ignored or plan.masks.get(name) == "null"):
            raise hidden_key(column.name, logged)


def _outputs(logged: Table, plan: TablePlan, theirs: Sequence[TargetColumn]) -> list[_Output]:
    """The hidden columns of indexes are left out where they could hold a hidden value. A target computes its own."""
    outputs = []
    for i, column in enumerate(logged.columns):
        name = plan.column(column.name)
        if name is not None and not (_is_hidden(column) and (plan.hidden or plan.added)):
            nullable = column.nullable or plan.masks.get(column.name.lower()) == "null"
            outputs.append(_Output(column._replace(name=name, nullable=nullable), i))
    order = [column.name.lower() for column in theirs]
    for name, value in plan.added.items():
        if name.lower() in order:
            at = order.index(name.lower())
            place = sum(output.column.name.lower() in order[:at] for output in outputs)
            outputs.insert(place, _constant(name, value, theirs[at], plan))
        else:
            place = sum(output.column.name not in _PERIOD for output in outputs)
            outputs.insert(place, _constant(name, value, None, plan))
    names = Counter(output.column.name.lower() for output in outputs if plan.changes_columns)
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise ReplicatorError(
            f"Two columns of {logged} would be named {twice} on the target. Choose another name in the table's "
            "rename_columns or add_columns."
        )
    return outputs


def added_type(value: int | str) -> str:
    """The SQL type of an added column that we create."""
    return "bigint" if isinstance(value, int) else f"varchar({LONGEST_CONSTANT})"


def _constant(name: str, value: int | str, theirs: TargetColumn | None, plan: TablePlan) -> _Output:
    """In the type that the target's column has, or that we would create."""
    own = ("bigint", None, 0) if isinstance(value, int) else ("varchar", "utf8mb4", LONGEST_CONSTANT * 4)
    kind, charset, size = (theirs.data_type, theirs.charset, theirs.octet_length or 0) if theirs else own
    unsigned, sql_type = (theirs.unsigned, theirs.sql_type) if theirs else (False, added_type(value))
    try:
        if kind in t.INTEGERS:
            column = Column(t.INTEGERS[kind], 0, False, name, unsigned, sql_type=sql_type)
            stored = int(value).to_bytes(t.INTEGER_BYTES[column.type], "little", signed=not unsigned)
            return _Output(column, None, stored)
        if theirs and theirs.labels and kind == "enum":
            size = t.labelled_bytes(t.ENUM, len(theirs.labels))
            column = Column(t.ENUM, size, False, name, None, charset, theirs.labels, sql_type)
            return _Output(column, None, (theirs.labels.index(str(value)) + 1).to_bytes(size, "little"))
        if kind in _STRINGS and charset:
            column = Column(_STRINGS[kind], size, False, name, None, charset, sql_type=sql_type)
            codec, widest = UNICODE.get(charset) or (SINGLE_BYTE.get(charset, "ascii"), 1)
            stored = str(value).encode(codec)
            if len(stored) <= size and len(str(value)) * widest <= size:
                return _Output(column, None, _with_length(column, bytes)(stored))
    except (ValueError, OverflowError):
        pass
    raise ReplicatorError(
        f"Column {name} of {plan.target} is {sql_type} on the target, which cannot hold its value in add_columns. "
        "Make it a VARCHAR, CHAR, ENUM or integer that can."
    )


def _with_length(column: Column, convert: Callable[[bytes], bytes]) -> Callable[[bytes | None], bytes]:
    """`convert`, with its result as an image holds it. NULL takes no bytes."""
    size = 0 if column.type in t.INTEGER_BYTES else column.meta if column.type == t.BLOB else 1 + (column.meta > 255)

    def stored(raw: bytes | None) -> bytes:
        if raw is None:
            return b""
        value = convert(raw)
        return len(value).to_bytes(size, "little") + value if size else value

    return stored


def _is_hidden(column: Column) -> bool:
    return column.hidden or column.type == t.TYPED_ARRAY or is_hidden_name(column.name)
