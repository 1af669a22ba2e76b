"""The compiled filler gives the bytes of its twin in Python, or the same refusal."""

import random
import struct

import pytest

from replicator.tools.undo.fields import Field
from replicator.tools.undo.lineage import FollowedColumn
from thl.errors import ReplicatorError
from thl.events import DELETE, INSERT, UPDATE
from thl.mysql.rows import JsonDialect, filler
from thl.mysql.rows import types as t
from thl.mysql.rows.decimals import decimal_packer
from thl.mysql.rows.inverse import SameChange
from thl.mysql.rows.layout import fixed_bytes, prefix_bytes
from thl.mysql.rows.template import Hole, Scope
from thl.tables import Column, Family, Table

pytestmark = pytest.mark.skipif(not filler.IS_COMPILED, reason="run `python .ci/compile.py`")


def random_column(chance):
    precision = chance.randint(1, 65)
    code, meta = chance.choice(
        [
            *((code, 0) for code in (*t.INTEGER_BYTES, t.DATE, t.YEAR)),
            *((code, chance.randint(0, 6)) for code in (t.DATETIME2, t.TIMESTAMP2, t.TIME2)),
            *[(t.NEWDECIMAL, precision << 8 | chance.choice([0, chance.randint(0, precision), precision]))] * 3,
            *((t.ENUM, 2), (t.SET, 8), (t.BIT, 12), (t.DOUBLE, 8), (t.VARCHAR, 20), (t.STRING, 300), (t.BLOB, 3)),
        ]
    )
    charset = chance.choice(["utf8mb4", "utf8mb4", "latin1", "binary"]) if code in t.STRINGS else None
    return Column(code, meta, chance.random() < 0.5, unsigned=chance.random() < 0.5, charset=charset)


def random_value(chance, table, index):
    """As it is stored. NULL has no bytes."""
    column = table.columns[index]
    if column.nullable and chance.random() < 0.2:
        return b""
    if prefix := prefix_bytes(column):
        text = "".join(chance.choices("aZ ~" * 6 + "'\\\0\x1f\x7fé%", k=chance.randint(0, 5))).encode()
        return len(text).to_bytes(prefix, "little") + text
    if column.type == t.DOUBLE:
        return struct.pack("<d", chance.random())
    if column.type == t.NEWDECIMAL:
        precision, scale = divmod(column.meta, 256)
        whole, fraction = ("".join(chance.choices("0009", k=chance.randint(0, n))) for n in (precision - scale, scale))
        return decimal_packer(precision, scale)(f"{chance.choice('+-')}0{whole}.{fraction}".encode())
    size = fixed_bytes(table, index)
    return chance.choice([chance.randbytes(size)] * 3 + [bytes(size), b"\xff" * size, bytes(size - 1) + b"\x80"])


def outcome(read, data):
    try:
        return read(data, 0)
    except ReplicatorError:
        return "refused"


@pytest.mark.parametrize("rounds", [15, pytest.param(200, marks=pytest.mark.full)])
@pytest.mark.parametrize("action", [INSERT, UPDATE, DELETE])
def test_both_fillers_agree(action, rounds):
    chance = random.Random(action)
    for _ in range(rounds):
        width = chance.randint(1, 20)
        table = Table("s", "t", tuple(random_column(chance) for _ in range(width)), None, Family.MYSQL, b"")
        changed = chance.randrange(1, 1 << width) if action == UPDATE else -1
        sides = {INSERT: ["new"], UPDATE: ["old", "new"], DELETE: ["old"]}[action]
        size, data = (width + 7) // 8, b""
        bitmaps = bytes([width]) + b"\xff" * size * len(sides)
        for _ in range(5):
            values = [random_value(chance, table, i) for i in range(width)]
            for _ in sides:
                data += sum((not value) << n for n, value in enumerate(values)).to_bytes(size, "little")
                data += b"".join(values)
                for i, old in enumerate(values):
                    while changed >> i & 1 and values[i] == old:
                        values[i] = random_value(chance, table, i)

        scope = Scope()
        fields = [
            Field(i, each, FollowedColumn("c%"), None, JsonDialect.MYSQL_8) for i, each in enumerate(table.columns)
        ]
        templates = [part for f in fields for side in sides for part in (f.value(scope, side), f.match(scope, side))]
        if action == UPDATE:
            templates += [SameChange(table, bitmaps, changed).opposite(whole=whole)[1] for whole in (True, False)]
        else:
            templates += [[Hole("d[row:p]", shows=sides[0])], []]
        for some in (templates, templates[:1]):
            arguments = table, action, bitmaps, changed, some, scope
            plain, compiled = filler.python_filler(*arguments), filler.compiled_filler(*arguments)
            assert compiled(data, 0) == plain(data, 0)
            assert len(plain(data, 0)) == 5
            for _ in range(6):
                at = chance.randrange(len(data))
                for damaged in (data[:at], data[:at] + chance.randbytes(1) + data[at + 1 :]):
                    # Either sends an update to `changed_columns`, which refuses one that is damaged.
                    assert (outcome(compiled, damaged) or "refused") == (outcome(plain, damaged) or "refused")
