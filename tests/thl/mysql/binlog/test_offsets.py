"""Binlog files past 4 GiB, without writing one: a small file's events, with the offsets that they would have there."""

import struct
import uuid
import zlib
from unittest.mock import Mock

import pytest

from replicator.source import dump
from replicator.source.server import Source
from tests.support.product import log_position, login
from thl.errors import ReplicatorError
from thl.mysql.binlog import codes
from thl.mysql.binlog.offsets import WRAP, FastForward, end_of
from thl.mysql.binlog.transactions import Assembler
from thl.mysql.client.login import Login
from thl.position import Position


def dumped(source, start, end):
    events = []
    with source.dump(start) as stream:
        while not events or codes.HEADER.unpack_from(events[-1])[4] != end:
            events += [raw for raw in stream.read() if raw[4] != codes.HEARTBEAT]
    return events


def assembled(events):
    sink = Mock(describe=lambda table: table)
    assembler = Assembler(sink, 0, 0, "source")
    assembler.feed(list(events))
    assembler.flush()
    return [(event.start, event.end) for call in sink.append.call_args_list for event in call.args[0]]


@pytest.fixture(
    scope="module", params=["8.4", *(pytest.param(v, marks=pytest.mark.full) for v in ("mariadb", "mariadb-11.8"))]
)
def stretch(request, servers):
    """A source, and where a few transactions start and end in its binlog. The second has several fragments."""
    server, schema = servers(request.param), f"o{uuid.uuid4().hex[:10]}"
    server.sql(f"CREATE DATABASE {schema}", f"CREATE TABLE {schema}.t (v LONGTEXT)")
    start = Position(*log_position(server))
    small, large = (f"INSERT INTO {schema}.t VALUES (REPEAT('x', {size}))" for size in (1, 600_000))
    server.sql(small, "BEGIN", *[large] * 5, "COMMIT", small, small, f"DROP DATABASE {schema}")
    with Source(Login(**login(server))) as source:
        yield source, start, log_position(server)[1]


def shifted(events, by):
    rotate, description, *rest = events
    offset = int.from_bytes(rotate[19:27], "little") + by
    yield rotate[:19] + offset.to_bytes(8, "little") + rotate[27:]
    yield description
    for raw in rest:
        end = codes.HEADER.unpack_from(raw)[4]
        body = raw[:13] + struct.pack("<I", end and (end + by) % WRAP) + raw[17:-4]
        yield body + struct.pack("<I", zlib.crc32(body))


def test_offsets_go_on_rising_wherever_the_file_passes_4_gib(stretch):
    source, start, end = stretch
    events = dumped(source, start, end)
    plain = assembled(events)
    for crossing in [start.offset - 1, *(offset - 3 for pair in plain for offset in pair)]:
        for by in (WRAP - crossing, 2 * WRAP - crossing):
            assert assembled(shifted(events, by)) == [(first + by, last + by) for first, last in plain]


def test_a_dump_from_an_offset_too_large_to_ask_for_gives_the_same_transactions(stretch, monkeypatch):
    source, start, end = stretch
    plain = assembled(dumped(source, start, end))
    monkeypatch.setattr(dump, "WRAP", start.offset)
    assert assembled(dumped(source, start, end)) == plain
    assert assembled(dumped(source, start._replace(offset=plain[-2][1]), end)) == plain[-1:]
    with pytest.raises(ReplicatorError, match="No event of the source's binlog ends at"):
        dumped(source, start._replace(offset=start.offset + 1), end)


def test_a_fast_forward_tells_an_offset_from_the_one_4_gib_before_it():
    size = 1 << 29
    ends = [codes.FIRST_OFFSET + size * number for number in range(1, 20)]
    headers = [codes.HEADER.pack(0, codes.QUERY, 1, size, end % WRAP, 0) for end in ends]
    assert FastForward(Position("bin.000001", ends[10])).trim(headers) == [headers[0], *headers[11:]]
    assert end_of(codes.HEADER.pack(0, codes.HEARTBEAT, 1, 30, 7, 0), WRAP + 9) == WRAP + 9
