"""Damaged events, as the extractor and `thl analyze` meet them. Each gives a worded error, or is harmless."""

import random
import struct
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import pytest
import zstandard

from cli.thl.analyze import document, page, terminal
from replicator.schema import SchemaHistory
from replicator.tools.analyze import BinlogAnalysis, Limits
from tests.support.binlogs import analyzed, peak_memory, record, refusal
from tests.support.product import Service, log_position, login
from tests.support.servers import VERSIONS, Server
from thl.errors import ReplicatorError
from thl.log import Log, LogWriter
from thl.mysql.binlog import codes
from thl.mysql.binlog.compression import payload_events
from thl.mysql.binlog.file import BinlogFile
from thl.mysql.binlog.transactions import Assembler
from thl.position import Position

SCRIPT = """
CREATE DATABASE s; USE s;
CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, e ENUM('a', 'b'), d DECIMAL(9, 2), s TEXT, j JSON, w DATETIME(3));
INSERT INTO t VALUES (1, 'a', 1.5, 'text', '{"a": [1, 2]}', NOW(3)), (2, NULL, NULL, NULL, NULL, NULL);
BEGIN; UPDATE t SET e = 'b'; SAVEPOINT p; DELETE FROM t WHERE id = 2; COMMIT;
XA START 'x'; INSERT INTO t () VALUES (); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
SET binlog_format = STATEMENT, @v = 'v'; INSERT INTO t (s, d) VALUES (@v, RAND()); SET binlog_format = ROW;
/*!80020 SET binlog_row_value_options = PARTIAL_JSON */; UPDATE t SET j = JSON_SET(j, '$.a', 0);
/*!80300 SET gtid_next = 'AUTOMATIC:tag' */; ALTER TABLE t ADD n INT, ADD KEY (d);
/*!80020 SET binlog_transaction_compression = ON */;
/*M! SET GLOBAL log_bin_compress = 1, GLOBAL log_bin_compress_min_len = 10 */;
UPDATE t SET s = REPEAT('x', 300); DROP TABLE t;
"""
BOMB_BYTES = 3 << 30
LITTLE_MEMORY = 16 << 20


@pytest.fixture(scope="module", params=[pytest.param(v, marks=[pytest.mark.full] * (v != "8.4")) for v in VERSIONS])
def server(request):
    options = ["--loose-binlog-row-metadata=FULL", "--loose-binlog-rows-query-log-events"]
    with Server(request.param, *options) as server:
        yield server


@pytest.fixture(scope="module")
def events(server):
    """Of a real file that has most kinds."""
    return [raw for batch in BinlogFile(record(server, SCRIPT)).batches() for raw in batch]


class Extraction:
    """What the extractor does with an assembler, without a connection."""

    def __init__(self, directory):
        self.writer = LogWriter(directory, file_size=1 << 30, compression=False, keys=None)
        self.writer.begin("0" * 32, 0, Position("mysql-bin.000001", 4))
        self.history = SchemaHistory(directory, None)
        self.history.resume(0, self.writer.log_id, self.writer.position, None)
        self.describe, self.follow = self.history.describe, self.history.follow
        self.append, self.abandon = self.writer.append, self.writer.abandon

    def file_began(self, file, offset, description):
        pass

    def run(self, events):
        self.writer.abandon()
        assembler = Assembler(self, self.writer.next_seqno, 0, "source", "mysql-bin.000001")
        assembler.feed(events)
        assembler.flush()
        assert Position(assembler.file, assembler.offset).order


@pytest.fixture
def extraction(tmp_path):
    sink = Extraction(tmp_path / "thl")
    with sink.writer:
        yield sink


@pytest.fixture
def analysis(tmp_path):
    def run(events):
        (tmp_path / "log").write_bytes(b"".join([b"\xfebin", *events]))
        reading = BinlogAnalysis([tmp_path / "log"], Limits(pieces=3, big_bytes=0, long_s=0, top=100))
        list(terminal.lines(reading.report, reading.read(lambda done: None, listing=True)))
        list(document.lines(reading.report, None))
        page.render(reading.report)
        return reading.report

    return run


def sealed(raw):
    """With a true length, and a checksum that hides the damage."""
    raw = raw[:9] + struct.pack("<I", len(raw) + 4) + raw[13:]
    return raw + struct.pack("<I", zlib.crc32(raw))


def header(kind, size=0, flags=0):
    return codes.HEADER.pack(1, kind, 1, size, 0, flags)


def payload(compressed, claimed):
    fields = b"\x02\x01\x00" + b"\x03\x09\xfe" + struct.pack("<Q", claimed) + b"\x00"
    return sealed(header(codes.TRANSACTION_PAYLOAD) + fields + compressed)


def mutated(raw, rng):
    data = bytearray(raw)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data))
        match rng.randrange(6):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at] = rng.choice([0, 1, 127, 128, 251, 252, 253, 254, 255])
            case 2:
                data[at : at + 4] = b"\xff" * len(data[at : at + 4])
            case 3:
                del data[max(at, codes.HEADER_BYTES) :]
            case 4:
                data[at:at] = rng.randbytes(rng.randrange(1, 9))
            case 5:
                data[4] = rng.choice([*range(1, 44), *range(160, 172)])
    return bytes(data)


def disguised(events, rng):
    """One event changed under a good checksum, or events lost, repeated or moved."""
    events, at = list(events), rng.randrange(len(events))
    if rng.random() < 0.15:
        events[at : at + rng.randrange(2)] = rng.sample(events, rng.randrange(3))
    elif events[at][4] == codes.TRANSACTION_PAYLOAD and rng.random() < 0.8:
        plain = mutated(b"".join(payload_events(events[at][codes.HEADER_BYTES : -4])), rng)
        events[at] = payload(zstandard.compress(plain), len(plain))
    else:
        events[at] = sealed(mutated(events[at][:-4], rng))
    return events


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < LITTLE_MEMORY
    finally:
        tracemalloc.stop()


def assert_both_refuse(extraction, analysis, events, cause):
    for run in (extraction.run, analysis):
        with in_little_memory(), pytest.raises(ReplicatorError, match=f"cannot be read: {cause}.*mysqlbinlog"):
            run(events)


def test_the_undamaged_file_is_read(events, extraction, analysis):
    extraction.run(events)
    assert extraction.writer.next_seqno == analysis(events).transactions == 11


@pytest.mark.full
@pytest.mark.parametrize("trials", [400, 2000])
def test_damage_under_a_good_checksum_is_worded_or_harmless(events, extraction, analysis, trials):
    refused = 0
    for seed in range(trials):
        damaged = disguised(events, random.Random(seed))
        for run in (extraction.run, analysis):
            try:
                run(damaged)
            except ReplicatorError as error:
                refused += 1
                assert "\n" not in str(error) and len(str(error)) < 500, seed
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
        extraction.writer.position.after([])  # what was stored can be gone on from
    assert refused > trials // 3
    log = Log(extraction.writer.directory)
    assert sum(event.last_frag for event in log.events(*log.span())) == extraction.writer.next_seqno


def test_every_flipped_bit_is_noticed_and_nothing_after_it_is_stored(events, extraction, analysis):
    rng = random.Random(0)
    places = [(0, len(events[0]) - 5, 1)]  # which would turn checksums off
    places += [
        (n, at, 1 << rng.randrange(8)) for n, raw in enumerate(events) for at in (4, 10, rng.randrange(19, len(raw)))
    ]
    for n, at, bit in places:
        damaged = [*events[:n], events[n][:at] + bytes([events[n][at] ^ bit]) + events[n][at + 1 :], *events[n + 1 :]]
        before = extraction.writer.next_seqno
        for run in (extraction.run, analysis):
            with pytest.raises(ReplicatorError):
                run(damaged)
        assert extraction.writer.next_seqno - before == (analysis(events[:n]).transactions if n else 0)


def test_a_file_cut_anywhere_is_analyzed_up_to_its_last_whole_event(events, analysis):
    rng = random.Random(0)
    for n, raw in enumerate(events):
        report = analysis([*events[:n], raw[: rng.choice([1, 18, 19, len(raw) - 1])]])
        assert report.timeline.bytes == 4 + sum(map(len, events[:n]))
        assert any("ends inside an event" in note for note in report.notes)


@pytest.mark.parametrize("size", [0, 18, 500_000_000, 0xFFFFFFFF])
def test_a_false_length_costs_no_memory(events, tmp_path, size):
    with (tmp_path / "log").open("wb") as file:
        file.writelines([b"\xfebin", events[0], events[1][:9] + struct.pack("<I", size) + events[1][13:]])
        file.truncate(1 << 30)
    status, memory, errors = peak_memory(tmp_path / "log")
    assert status == 1 and memory < 150 << 20
    assert f"log:{4 + len(events[0])} cannot be read: its length, {size}, is false" in errors


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (header(codes.GTID) + bytes(17) + b"\xff" * 8, "its GTID is impossible"),
        (header(codes.ROTATE) + bytes(8) + b"mysql-bin", "it does not name a binlog file"),
    ],
    ids=["gtid", "rotate"],
)
def test_an_impossible_position_is_never_stored(events, extraction, event, cause):
    with pytest.raises(ReplicatorError, match=cause):
        extraction.run([events[0], sealed(event)])


def test_without_checksums_a_short_event_is_noticed(extraction):
    with pytest.raises(ReplicatorError, match="its length is false"):
        extraction.run([header(codes.XID, size=27) + b"\0"])


@pytest.mark.parametrize(
    ("start", "claimed", "cause"),
    [
        (b"", BOMB_BYTES, "it holds an impossible event"),
        (header(codes.WRITE_ROWS, 2 << 30), BOMB_BYTES, "it holds an impossible event"),
        (header(codes.WRITE_ROWS, 1 << 30), 1000, "it does not decompress to the size"),
        (header(codes.TRANSACTION_PAYLOAD, 1 << 30), BOMB_BYTES, "it holds an impossible event"),
        (header(codes.USER_VAR, 1 << 30), BOMB_BYTES, "it holds an impossible event"),
        (header(codes.XID, 27), BOMB_BYTES, "it does not decompress to the size"),
        (header(codes.XID, 27), 27, "it does not decompress to the size"),
    ],
    ids=["zeros", "too large", "small claim", "nested", "variables", "after its commit", "past its claim"],
)
def test_zstd_bombs(events, extraction, analysis, start, claimed, cause):
    bomb = zstandard.compress(start + bytes(64)) + zstandard.compress(bytes(1 << 24)) * (BOMB_BYTES >> 24)
    assert_both_refuse(extraction, analysis, [events[0], payload(bomb, claimed)], cause)


def test_a_payload_that_claims_more_than_it_has(events, extraction, analysis):
    short = payload(zstandard.compress(header(codes.WRITE_ROWS, 1 << 30)), 1 << 30)
    assert_both_refuse(extraction, analysis, [events[0], short], "it does not decompress to the size")


@pytest.mark.parametrize(
    ("claimed", "plain_bytes", "cause"),
    [
        (10, 64 << 20, "it does not decompress to the size"),
        (1 << 30, 10, "it does not decompress to the size"),
        (0xFFFFFFFF, 64 << 20, "its compression header is impossible"),
    ],
)
def test_zlib_bombs(events, extraction, analysis, claimed, plain_bytes, cause):
    text = b"\x84" + struct.pack(">I", claimed) + zlib.compress(bytes(plain_bytes), 1)
    assert_both_refuse(
        extraction, analysis, [events[0], sealed(header(codes.QUERY_COMPRESSED) + bytes(14) + text)], cause
    )


def test_an_unknown_type_stops_both_unless_its_server_says_to_ignore_it(events, extraction, analysis):
    assert_both_refuse(extraction, analysis, [events[0], sealed(header(99))], "its type, 99, is unknown")
    ignorable = [events[0], sealed(header(99, flags=codes.MAY_BE_IGNORED)), *events[1:]]
    extraction.run(ignorable)
    assert extraction.writer.next_seqno == 11 and analysis(ignorable).event_types["Unknown_99"].events == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda raw: raw[:-6] + b"??" + raw[-4:], "its checksum is wrong"),
        (lambda raw: sealed(raw[:4] + b"\x63" + raw[5:-4]), "its type, 99, is unknown"),
    ],
    ids=["checksum", "type"],
)
def test_the_commands_stop_at_damage_in_a_servers_file(server, damage, cause):
    server.sql("CREATE DATABASE IF NOT EXISTS d", "CREATE TABLE IF NOT EXISTS d.t (id INT)")
    path = record(server, "INSERT INTO d.t VALUES (1); INSERT INTO d.t VALUES (2); INSERT INTO d.t VALUES (3)")
    rows = [event for event in analyzed(path, "-events")["event_list"] if event["type"].startswith("Write_rows")][1]
    data, start, end = path.read_bytes(), rows["start"], rows["end"]
    path.write_bytes(data[:start] + damage(data[start:end]) + data[end:])

    assert f"{path}:{start} cannot be read: {cause}" in refusal(path)
    with Service("damage", {"source": {**login(server), "start": f"{path.name}:4"}}) as service:
        stopped = service.attempt("replicator", "run", "--once")
        assert stopped.returncode == 1 and "Traceback" not in stopped.stderr
        assert "seqno 1" in stopped.stderr and cause in stopped.stderr
        assert Log(service.thl_dir).span() == (0, 0)


def test_an_incident_stops_extraction_and_is_pointed_out(server):
    server.sql("CREATE DATABASE i", "CREATE TABLE i.m (data BLOB) ENGINE=MyISAM", "FLUSH BINARY LOGS")
    file = log_position(server)[0]
    server.sql("SET GLOBAL binlog_stmt_cache_size = 4096, GLOBAL max_binlog_stmt_cache_size = 4096")
    with suppress(RuntimeError):  # the row stays, and cannot be logged
        server.script("INSERT INTO i.m VALUES " + ", ".join(["(RANDOM_BYTES(1000))"] * 99))
    server.sql("SET GLOBAL max_binlog_stmt_cache_size = DEFAULT")

    assert any(f"INCIDENT at {file}:" in note for note in analyzed(server.datadir / file)["notes"])
    with Service("incident", {"source": {**login(server), "start": f"{file}:4"}}) as service:
        stopped = service.attempt("replicator", "run", "--once")
    assert stopped.returncode == 1 and "INCIDENT" in stopped.stderr and "trepctl online -from-event" in stopped.stderr
