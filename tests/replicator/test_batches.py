"""Batches grow with a backlog, and hand out the same changes whatever their size."""

import pytest

from replicator import batches
from replicator.batches import BatchReader
from replicator.continuity import checkpoint_at
from tests.thl.log.building import event, insert, open_writer
from thl.log import Log


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Seqnos 2, 3, 4 and 6 have three fragments each: 3 is beyond any limit, and 4 has metadata."""
    monkeypatch.setattr(batches, "BATCH_BYTES", 500)
    with open_writer(tmp_path / "thl") as writer:
        for seqno in range(7):
            count = 3 if seqno in (2, 3, 4, 6) else 1
            for fragno in range(count):
                changes = [insert(fragno * 1000 + n) for n in range(400 if seqno == 3 else 2)]
                metadata = {"thread": 1} if seqno == 4 else None
                writer.append([event(seqno, *changes, fragno=fragno, last=fragno == count - 1, metadata=metadata)])
    return Log(tmp_path / "thl")


def read_all(log, most_bytes):
    with BatchReader(log, checkpoint_at(log, -1), most_bytes) as reader:
        return list(iter(reader.read, None))


def test_only_a_large_transaction_that_fits_and_has_company_is_joined(log, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_S", 10**6)
    small, grown = read_all(log, 0), read_all(log, 50_000)
    assert [len(batch.events) for batch in small] == [1] * 15
    assert [[each.seqno for each in batch.events] for batch in grown] == [[0], [1, 2], *[[3]] * 3, *[[4]] * 3, [5, 6]]
    changes = [[c.data for batch in run for each in batch.events for c in each.changes] for run in (small, grown)]
    assert changes[0] == changes[1]
    assert grown[-1].after == small[-1].after
    assert [batch.before for batch in grown[1:]] == [batch.after for batch in grown[:-1]]


def test_a_large_transaction_that_did_not_fit_beside_others_is_joined_in_the_next_batch(log, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_S", 10**6)
    _, second, third, *_ = read_all(log, 1800)
    assert [(each.seqno, len(each.changes)) for each in (*second.events, *third.events)] == [(1, 2), (2, 6)]


def test_batches_stay_small_for_a_slow_target(log, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_S", 0)
    assert len(read_all(log, 50_000)) == 15
