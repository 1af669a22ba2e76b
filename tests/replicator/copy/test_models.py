"""Seeded comparisons with plain models: of JSON packing, of the frontier, and of the order of tables."""

import json
import random
import struct

from replicator.copy.frontier import within
from replicator.copy.inventory import definition_of
from replicator.copy.json_documents import pack_document, places_of
from replicator.copy.json_shapes import DocumentPacker
from replicator.copy.keys import KeyColumn
from replicator.copy.objects import generated
from replicator.copy.order import in_copy_order
from replicator.copy.pace import Pace
from replicator.copy.pieces import as_rows
from replicator.copy.row_images import rows_header, table_of
from replicator.rules.foreign_keys import ForeignKey
from thl.events import UPDATE
from thl.mysql.client.listing import Listed
from thl.mysql.rows import decode
from thl.mysql.sql import Name
from thl.tables import Family

SCALARS = {
    "C": lambda r: r.choice(["", "é😀", "x" * 127, "y" * 128, "z" * 70_000 if r.random() < 0.1 else '"']),
    "D": lambda r: r.choice([-1, 1]) * (2 ** r.choice([0, 15, 16, 31, 32, 62]) - r.randrange(2)),
    "E": lambda r: r.choice([0.1, -0.0, 1e300, 5e-324, 2.0]),
    "F": lambda r: r.random() < 0.5,
    "@": lambda r: None,
    "H": lambda r: 2 ** r.choice([0, 16, 32, 63]) - r.randrange(2),
}


def shape(chance, depth=0):
    if depth and (depth > 2 or chance.random() < 0.6):
        return chance.choice(list(SCALARS))
    members = [shape(chance, depth + 1) for _ in range(chance.randrange(4))]
    return members if chance.random() < 0.5 else dict(zip("abé", members, strict=False))


def filled(form, chance):
    if isinstance(form, dict):
        return {key.upper() if chance.random() < 0.01 else key: filled(each, chance) for key, each in form.items()}
    return [filled(each, chance) for each in form] if isinstance(form, list) else SCALARS[form](chance)


def test_generated_code_packs_a_document_as_the_plain_code_does():
    chance, packer = random.Random(1), DocumentPacker()
    for form in (shape(chance) for _ in range(40)):
        values = (container[key] for container, key in places_of([form]))
        kinds = "".join({dict: "A", list: "B"}.get(type(each), each) for each in values).encode()
        for _ in range(90):
            text = json.dumps(filled(form, chance), ensure_ascii=False).encode()
            assert packer.pack(text, kinds) == pack_document(text, kinds), text[:300]
    assert len(packer._packers) > 15


def test_the_rows_within_a_frontier_stay_those_of_the_source():
    name, chance = Name("shop", "item"), random.Random(1)
    create = generated(
        Family.MYSQL, "", b"CREATE TABLE `item` (\n  `id` int NOT NULL, n int NOT NULL, PRIMARY KEY (id))"
    )
    table = table_of(name, definition_of(name, create), Family.MYSQL)
    source = dict.fromkeys(range(-30, 30, 2), 0)
    target = {key: n for key, n in source.items() if key <= -4}
    for _ in range(300):
        data = rows_header(table, sides=2)
        for _ in range(chance.randint(1, 6)):
            old = chance.choice(list(source))
            n = source.pop(old)
            new = chance.choice([key for key in range(-30, 30) if key not in source])
            source[new] = n + 1
            data += struct.pack("<xiixii", old, n, new, n + 1)
        for rows in within(as_rows(table, UPDATE, data), (KeyColumn("id", "integer"),), ("-4",)):
            for before, after in decode(rows):
                assert not before or target.pop(before[0]) == before[1]
                assert not after or target.setdefault(*after) == after[1]
        assert target == {key: n for key, n in source.items() if key <= -4}


def test_a_parent_comes_before_its_child_or_shares_its_view():
    chance = random.Random(1)
    for _ in range(200):
        tables = [Listed(Name("shop", f"t{n}"), "BASE TABLE", "INNODB", chance.randrange(99)) for n in range(8)]
        blank = ForeignKey._make(() for _ in ForeignKey._fields)._replace(on_delete="CASCADE")
        keys = [blank._replace(child=chance.choice(tables).name, parent=chance.choice(tables).name) for _ in range(7)]
        last = [table.name for table in chance.sample(tables, chance.randrange(3))]
        groups = in_copy_order(tables, keys, last)
        assert not last or (groups[-1].whole and set(last) <= {table.name for table in groups[-1].tables})
        order = [table.name for group in groups for table in group.tables]
        assert sorted(order) == [table.name for table in tables]
        for key in keys:
            shared = any(group.whole and {key.child, key.parent} <= {t.name for t in group.tables} for group in groups)
            assert shared or order.index(key.parent) < order.index(key.child)


def test_a_piece_of_one_huge_row_is_one_part():
    pace, table = Pace(None, 32, lambda: None), Listed(Name("shop", "film"), "BASE TABLE", "INNODB", 10**6)
    pace.measured(table.name, 10, 10**9, 1)
    assert pace.parts_for(table.name, pace.rows_for(table)) == 1
