"""Inverting and comparing row events, against what their decoded values say."""

import random

import pytest

from thl.events import DELETE, INSERT, UPDATE, Rows
from thl.mysql.rows import ABSENT, decode, images_start
from thl.mysql.rows import types as t
from thl.mysql.rows.inverse import SameChange, changed_columns, inverted, row_images, with_rows
from thl.mysql.rows.template import Scope
from thl.tables import Column, Family, Table


def random_event(chance, action):
    columns = [
        Column(*chance.choice([(t.LONG, 0), (t.VARCHAR, 20)]), chance.random() < 0.5)
        for _ in range(chance.randint(1, 20))
    ]

    def image():
        nulls = [column.nullable and chance.random() < 0.3 for column in columns]
        values = [
            chance.choice([b"\0\0\0\0", b"\1\0\0\0"] if column.type == t.LONG else [b"\0", b"\1a", b"\2a "])
            for column, is_null in zip(columns, nulls, strict=True)
            if not is_null
        ]
        return sum(is_null << n for n, is_null in enumerate(nulls)).to_bytes(width, "little") + b"".join(values)

    width, sides = (len(columns) + 7) // 8, 2 if action == UPDATE else 1
    images = [image() for _ in range(sides * chance.randint(1, 6))]
    data = b"".join([bytes([len(columns)]), b"\xff" * width * sides, *images])
    return Rows(Table("s", "t", tuple(columns), None, Family.MYSQL, b""), action, 0, 0, data, 0)


@pytest.mark.parametrize("action", [INSERT, UPDATE, DELETE])
def test_the_inverse_has_the_opposite_changes_in_the_opposite_order(action):
    chance = random.Random(action)
    for _ in range(40):
        rows = random_event(chance, action)
        pairs = list(decode(rows))
        assert list(decode(inverted(rows))) == [(after, before) for before, after in reversed(pairs)]
        assert list(decode(with_rows(rows, row_images(rows)[::2]))) == pairs[::2]


def test_an_update_is_compared_and_narrowed_by_column():
    chance, scope = random.Random(3), Scope()
    for _ in range(60):
        rows = random_event(chance, UPDATE)
        pairs, start, width = list(decode(rows)), images_start(rows), len(rows.table.columns)
        wanted = [sum((old != new) << i for i, (old, new) in enumerate(zip(*pair, strict=True))) for pair in pairs]
        assert changed_columns(rows) == wanted

        (old, new), changed, one = pairs[0], wanted[0], with_rows(rows, row_images(rows)[:1] * 2).data
        values = ", ".join(f"{side}{i}" for side in ("old", "new") for i in range(width))
        same, other = (
            SameChange(rows.table, one[:start], bits) for bits in (changed, changed ^ 1 << chance.randrange(width))
        )
        assert same.reader(f"({values})", {})(one, start) == [(*old, *new)] * 2
        assert other.reader("1", {})(one, start) == []
        assert bool(same.reader("1", {})(rows.data, start)) == (len(set(wanted)) == 1)
        for whole in (True, False) if changed else ():
            bitmaps, image = same.opposite(whole=whole)
            opposite = rows._replace(data=bitmaps + same.reader(scope.expression(image), scope.names)(one, start)[0])
            restored = tuple(value if whole or changed >> i & 1 else ABSENT for i, value in enumerate(old))
            assert list(decode(opposite)) == [(new, restored)]
