"""The fast path of assembly, in Python and compiled, against the handlers that define what a binlog means."""

import random
import tracemalloc
import zipfile
from functools import partial
from itertools import pairwise

import pytest

from tests.support.binlogs import record
from tests.support.servers import VERSIONS
from tests.support.wheel import build_wheel
from tests.thl.log.building import plain
from tests.thl.mysql.binlog.test_damage import disguised
from tests.thl.mysql.client.test_packets import framed
from thl.errors import ReplicatorError
from thl.mysql.binlog import ordinary, transactions
from thl.mysql.binlog.commit_time import CommitClock
from thl.mysql.binlog.file import BinlogFile
from thl.mysql.binlog.transactions import Assembler
from thl.mysql.client.packets import PacketSplitter

ORDINARY_TRANSACTIONS = 12
SCRIPT = """
USE o; INSERT a VALUES (1, 'x'); INSERT b VALUES (1, 'y'), (2, NULL);
BEGIN; UPDATE a, b SET a.n = a.n + 1, b.n = b.n + 1; DELETE FROM b; INSERT a VALUES (3, REPEAT('z', 300)); COMMIT;
SET timestamp = 1000; DELETE FROM a; SET timestamp = DEFAULT; TRUNCATE b;
/*!80300 SET gtid_next = 'AUTOMATIC:tag' */; INSERT b VALUES (5, ''); /*!80300 SET gtid_next = 'AUTOMATIC' */;
BEGIN; INSERT a VALUES (4, ''); SAVEPOINT p; INSERT b VALUES (4, ''); COMMIT; DELETE FROM b;
/*!50700 SET binlog_rows_query_log_events = ON */; /*M! SET binlog_annotate_row_events = OFF */;
"""


@pytest.fixture(params=["python", "compiled"])
def loops(request):
    if request.param == "python":
        return ordinary
    return pytest.importorskip("thl.mysql.binlog._compiled", reason="run `python .ci/compile.py`")


@pytest.fixture(scope="module", params=[pytest.param(v, marks=[pytest.mark.full] * (v != "8.4")) for v in VERSIONS])
def events(request, servers):
    server = servers(request.param)
    server.sql(
        "CREATE DATABASE o", "CREATE TABLE o.a (n INT, s TEXT)", "CREATE TABLE o.b (n INT, s TEXT) PARTITION BY KEY (n)"
    )
    return [raw for batch in BinlogFile(record(server, SCRIPT * 2)).batches() for raw in batch]


class Recording:
    """A sink that notes all that it is told."""

    def __init__(self):
        self.calls = []

    def describe(self, table):
        self.calls.append(plain(table))
        return table

    def append(self, *arguments):
        self.calls.append(plain(arguments))

    abandon = file_began = follow = append


def outcome(feed, pieces):
    """As text, so that 1 is not taken for True or 1.0."""
    assembler = Assembler(sink := Recording(), 1, 0, "source", "mysql-bin.000001")
    assembler.clock = CommitClock(now=lambda: 2e9)
    try:
        for piece in pieces:
            feed(assembler, piece)
            sink.calls.append((assembler.seqno, assembler.file, assembler.offset))
        assembler.flush()
    except ReplicatorError as error:
        sink.calls.append(str(error))
    return list(map(repr, sink.calls))


@pytest.mark.parametrize("fragment_bytes", [1_000_000, 500])
@pytest.mark.parametrize("trials", [40, pytest.param(600, marks=pytest.mark.full)])
def test_it_gives_what_the_handlers_give(events, loops, monkeypatch, fragment_bytes, trials):
    taken = []

    def counting(*arguments):
        found = loops.read_ordinary(*arguments)
        taken.extend(found[0])
        return found

    monkeypatch.setattr(transactions, "read_ordinary", counting)
    monkeypatch.setattr(transactions, "FRAGMENT_BYTES", fragment_bytes)
    assert outcome(Assembler.feed, [events]) == outcome(Assembler.feed_plainly, [events])
    assert len(taken) == ORDINARY_TRANSACTIONS - (2 if fragment_bytes < 1000 else 0)
    for seed in range(trials):
        rng = random.Random(seed)
        damaged = disguised(events, rng) if seed % 4 else events
        cuts = [0, *sorted(rng.sample(range(len(damaged)), seed % 5)), len(damaged)]
        pieces = [damaged[start:end] for start, end in pairwise(cuts)]
        assert outcome(Assembler.feed, pieces) == outcome(Assembler.feed_plainly, pieces), seed


def test_it_keeps_no_memory(events, loops):
    place, clock = ordinary.Place(10**6, 0, "source", "file", 4, 10**6, 10**6), CommitClock()

    def read_from_everywhere():
        for first in range(len(events)):
            loops.read_ordinary(events, first, place, bytearray, clock)
        loops.take_first_events([], b"".join(framed(b"\0" + raw) for raw in events), 0)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = [read_from_everywhere() for _ in range(12)]
    finally:
        tracemalloc.stop()
    assert held[-1] - held[5] < 2000


@pytest.mark.parametrize("seed", range(10))
def test_events_are_taken_from_packets_as_the_splitter_gives_them(loops, seed):
    rng = random.Random(seed)
    sizes = [0, 18, 19, *[80] * 20, 65_534, 65_535]
    payloads = [bytes([rng.random() < 0.03]) + rng.randbytes(rng.choice(sizes)) for _ in range(100)]
    data, splitter, found, at, taken = b"".join(map(framed, payloads)), PacketSplitter(), [], 0, 0
    while at < len(data):
        size, events = rng.choice([1, 3, 85, 700, 70_000]), []
        rest = splitter.feed(data[at : at + size], partial(loops.take_first_events, events))
        assert all(len(raw) >= 19 for raw in events)
        found += [*(b"\0" + raw for raw in events), *rest]
        at, taken = at + size, taken + len(events)
    assert found == payloads
    assert taken


@pytest.mark.full
@pytest.mark.parametrize(("compiler", "tag"), [("cc", "cp311-abi3-linux"), ("no-such-compiler", "py3-none-any")])
def test_the_package_builds_with_a_compiler_or_without(tmp_path, monkeypatch, compiler, tag):
    monkeypatch.setenv("CC", compiler)
    wheel = build_wheel(tmp_path)
    assert tag in wheel.name
    modules = {"thl/mysql/binlog/_compiled.abi3.so", "thl/mysql/rows/_filler.abi3.so"}
    assert modules.intersection(zipfile.ZipFile(wheel).namelist()) == (modules if compiler == "cc" else set())


def test_a_file_is_cut_into_events_up_to_the_first_that_is_not_whole(loops):
    def sized(size, claimed):
        return (bytes(9) + claimed.to_bytes(4, "little")).ljust(size, b"x")

    whole = [sized(size, size) for size in (19, 70_000, 20)]
    data = b"".join(whole)
    for rest in (b"", bytes(12), sized(18, 18), sized(40, 18), sized(40, 0), sized(40, 41), sized(40, 2**32 - 1)):
        assert loops.whole_events(data + rest) == (whole, len(data))
        assert loops.whole_events(rest) == ([], 0)
