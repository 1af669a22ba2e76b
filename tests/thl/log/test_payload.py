import random
import tracemalloc

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.paths import SAMPLES
from tests.thl.log.building import ITEM, ORIGIN, event, events, insert, many_servers, plain, table
from thl.errors import ReplicatorError
from thl.events import FileBlock, Rows, Statement, UserVariable
from thl.gtid import GtidSet, with_gtids
from thl.log import Frame
from thl.log.datafile import DataFile, create_file, file_path
from thl.log.disk import write_at
from thl.log.keys import Keyring, generate_key
from thl.log.payload import HUGE_BYTES, pack_frame, unpack_frame
from thl.position import Position, Prepared
from thl.tables import Column, Family, Table

number = st.integers(0, 2**64 - 1)
text = st.text(st.characters(), max_size=5)
data = st.binary(max_size=9)
family = st.sampled_from(Family)


def tuples(items):
    return st.lists(items, max_size=3).map(tuple)


columns = st.builds(
    Column,
    *(number, number, st.booleans(), text, st.none() | st.booleans(), st.none() | text),
    *(st.none() | tuples(text), text, st.booleans()),
)
tables = st.builds(Table, text, text, tuples(columns), st.sampled_from([None, ()]), family, data)
variables = st.builds(UserVariable, text, number, number, st.none() | data, st.booleans())
changes = (
    st.builds(Rows, tables, st.integers(0, 3), number, number, data, number)
    | st.builds(FileBlock, number, data)
    | st.builds(
        Statement,
        *(data, text, family, number, st.dictionaries(text, number | text, max_size=3), tuples(variables)),
        *(number, st.booleans(), number, st.none() | st.tuples(number, number, number, number), number),
    )
)
prepared = tuples(st.builds(Prepared, text, number, text, number, text))
positions = st.builds(Position, text, number, text, text, prepared, number, st.booleans())


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(positions, st.lists(tuples(changes), max_size=4), positions)
def test_any_frame_comes_back_equal(before, change_lists, after):
    listed = [event(n, metadata={"undone": ((0, n),)})._replace(changes=c) for n, c in enumerate(change_lists)]
    frame = Frame(before, listed, after)
    assert plain(unpack_frame(pack_frame(frame))) == plain(frame)


def test_a_frame_of_version_1_has_the_bytes_that_the_release_wrote():
    with DataFile(SAMPLES / "thl-v1", 1) as file:
        header = file.header(file.start)
        assert pack_frame(file.frame(header), version=1) == file.body(header)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["", ":a", ":a1"]), st.integers(1, 5)), max_size=9))
def test_adding_to_part_of_a_long_gtid_set_equals_adding_to_all_of_it(added):
    uuids = [part[:36] for part in many_servers(13).split(",")]
    whole = GtidSet(",".join(f"{uuid}:1-2:a:3" for uuid in uuids[::2]))
    text, gtids = str(whole), [f"{uuids[server]}{tag}:{number}" for server, tag, number in added]
    for gtid in gtids:
        whole.add(gtid)
    assert with_gtids(text, gtids) == str(whole)


@pytest.mark.parametrize("known", ["1", "1-9", "1-19", "2-9", "1-3:5-9", "1-9:11", "1-9:a:1-9"])
def test_extending_a_gtid_set_equals_adding_each_id(known):
    uuids = [part[:36] for part in many_servers(3).split(",")]
    text = str(GtidSet(",".join(f"{uuid}:{known}" for uuid in uuids)))
    for origin in [*uuids, f"{uuids[1]}:a"]:
        for numbers in ([2], [4], [10], [10, 11, 12], [10, 12, 11], [10, 12], [11], [20, 21]):
            for other in ([], [f"{uuids[0]}:11"]):
                whole, gtids = GtidSet(text), [f"{origin}:{number}" for number in numbers] + other
                for gtid in gtids:
                    whole.add(gtid)
                assert with_gtids(text, gtids) == str(whole)


def first_table(data):
    return unpack_frame(data).events[0].changes[0].table


def frame_on(into):
    return pack_frame(Frame(ORIGIN, [event(0, insert(1, into=into))], ORIGIN))


def test_a_table_that_is_held_stays_one_object_however_many_others_pass():
    held = first_table(frame_on(table()))
    for n in range(2500):
        assert first_table(frame_on(table(name=f"t{n}"))) is not held
    assert first_table(frame_on(table())) is held


def test_tables_may_gain_and_lack_fields():
    stored = msgpack.unpackb(frame_on(ITEM))
    fields = msgpack.unpackb(stored[2][0])
    fields["engine"] = "later"
    fields["columns"]["comment"] = ["a", "b"]
    del fields["columns"]["hidden"]
    stored[2][0] = msgpack.packb(fields)
    assert plain(first_table(msgpack.packb(stored))) == plain(ITEM)


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ([event(0), event(2)], "gap"),
        ([event(0), event(1, last=False)], "not alone"),
        ([event(0)._replace(file=7)], "wrong type"),
        ([event(0, insert(1)._replace(action=9))], "action"),
    ],
)
def test_a_frame_that_breaks_the_rules_is_refused(listed, cause):
    with pytest.raises(ReplicatorError, match=cause):
        unpack_frame(pack_frame(Frame(ORIGIN, listed, ORIGIN)))


def test_mangled_bytes_give_only_our_error():
    statement = Statement(b"DO 1", "s", Family.MYSQL, 1, {"a": 1}, (UserVariable("v", 0, 8, b"x", False),))
    good = pack_frame(Frame(ORIGIN, [*events(0, 2), event(2, statement, FileBlock(1, b"x"))], ORIGIN))
    chance, refused = random.Random(1), 0
    for _ in range(5000):
        bad = bytearray(good)
        for _ in range(chance.randint(1, 3)):
            bad[chance.randrange(len(bad))] = chance.randrange(256)
        try:
            unpack_frame(bytes(bad))
        except ReplicatorError:
            refused += 1
    assert refused > 2000
    for length in range(len(good)):
        with pytest.raises(ReplicatorError):
            unpack_frame(good[:length])


def test_arrays_that_only_claim_to_be_long_cost_no_memory():
    claims = (b"\xdd" + (100_000).to_bytes(4, "big")) * 500 + bytes(100_000)
    tracemalloc.start()
    try:
        with pytest.raises(ReplicatorError):
            unpack_frame(claims)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("compression", "encryption"), [(False, False), (False, True), (True, False), (True, True)])
def test_huge_rows_are_stored_with_one_more_copy_and_come_back_equal(tmp_path, compression, encryption):
    generate_key(tmp_path / "key")
    keys, chance = Keyring.load(tmp_path / "key") if encryption else None, random.Random(1)
    huge = [insert(n)._replace(data=chance.randbytes(2 * HUGE_BYTES + n)) for n in range(2)]
    frame = Frame(ORIGIN, [event(0, huge[0], insert(5)), event(1, huge[1])], ORIGIN)
    create_file(file_path(tmp_path, 1), "log", 0, Frame(ORIGIN, [], ORIGIN), compression, keys)
    with DataFile(tmp_path, 1, keys, writable=True) as file:
        tracemalloc.start()
        stored = file.encode(frame, 0, file.start)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        write_at(file.descriptor, stored, file.start)
        assert plain(file.frame(file.header(file.start))) == plain(frame)
    assert peak < 1.6 * len(stored)
