"""Frames that are handed over in memory are those that the file has, and are known to be durable or not."""

import os
import random

import pytest

from tests.thl.log.building import ITEM, event, insert, open_writer, plain
from thl.errors import ReplicatorError, RetryableError
from thl.events import FileBlock
from thl.log import Log, as_stored
from thl.log.purge import Purger


def handed(seqno, **fields):
    return event(seqno, insert(seqno, into=as_stored(ITEM)))._replace(**fields)


@pytest.mark.parametrize("file_size", [1500, 1 << 30])
def test_a_reader_gets_the_same_frames_whichever_it_takes(directory, keys, no_sync, file_size):
    chance, offered, mixed, taken = random.Random(1), [], [], 0
    with open_writer(directory, keys, file_size=file_size) as writer, Log(directory, keys).cursor(0) as cursor:
        for _ in range(120):
            first = writer.next_seqno
            fields = chance.choice([{}, {}, {"queries": ((0, b"INSERT"),)}, {"metadata": {"undone": [(0, 1)]}}])
            writer.append([handed(first + n, **fields) for n in range(chance.choice([1, 1, 3]))], offered.append)
            while chance.random() < 0.8:
                frame = cursor.take(offered[-chance.randrange(1, 4) :])
                taken += bool(frame)
                mixed += filter(None, [frame or cursor.read()])
        mixed += iter(cursor.read, None)
        assert (cursor.seqno, cursor.position) == (writer.next_seqno, writer.position)
    with Log(directory, keys).cursor(0) as cursor:
        assert mixed == list(iter(cursor.read, None))  # tables compare by identity
    assert taken > 10


@pytest.mark.parametrize(
    "unfit",
    [
        event(0),  # its table is a copy of the one that readers get
        handed(0, metadata={"restart": True}),
        handed(0, changes=(FileBlock(1, b"data"),)),
        handed(0, last_frag=False),
        handed(0, queries=((0, bytes(3_000_000)),)),
    ],
    ids=["table", "metadata", "no rows", "fragment", "large"],
)
def test_only_plain_rows_are_offered(directory, unfit):
    with open_writer(directory) as writer:
        writer.append([unfit], lambda fresh: pytest.fail("offered"))


def test_a_frame_whose_sync_fails_is_never_vouched_for(directory, monkeypatch):
    offered = []

    def take(fresh):
        offered.append(fresh)
        assert plain(cursor.take([fresh]).events) == plain([handed(0)])
        assert cursor.read() is None

    def fail(descriptor):
        raise OSError(5, "Input/output error")

    with open_writer(directory) as writer, Log(directory).cursor(0) as cursor, Log(directory).cursor(0) as later:
        monkeypatch.setattr(os, "fdatasync", fail)
        with pytest.raises(ReplicatorError, match="Cannot sync"):
            writer.append([handed(0)], take)
        for call in (cursor.await_synced, cursor.read, lambda: cursor.take(offered)):
            with pytest.raises(RetryableError, match="Seqno 0 could not be stored"):
                call()
        assert later.take(offered) is None


def test_a_frame_that_was_purged_is_not_taken(directory):
    offered = []
    with open_writer(directory) as writer:
        writer.append([handed(0)], offered.append)
    with Purger(directory, None) as purger:
        purger.starting_at(0)
    with Log(directory).cursor(0) as cursor:
        assert cursor.take(offered) is None
