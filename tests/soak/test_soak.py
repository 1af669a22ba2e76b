"""A few seeds of what `make soak` runs, and checks that its own parts can fail."""

import math
import multiprocessing
import random
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from replicator.schema.journal import Journal
from tests.soak import trial
from tests.soak.crossing import cross, shrink
from tests.soak.disk import Disk
from tests.soak.faults import inject
from tests.soak.setups import draw
from thl.errors import ReplicatorError


@pytest.mark.full
@pytest.mark.ci
def test_a_few_setups():
    assert cross([2, 3, 10, 11], math.inf, most_tries=0)


@pytest.mark.full
@pytest.mark.ci
def test_a_few_faults():
    assert inject(1, 25, math.inf, "mariadb", in_a_row=15)


@pytest.mark.full
def test_a_target_that_differs_is_found(monkeypatch):
    def drift(self):
        self.settle()
        self._target.sql("INSERT INTO shop.visit (n) VALUES (77)")

    monkeypatch.setattr(trial.Trial, "drift", drift, raising=False)
    with closing(trial.Pool()) as pool, pytest.raises(AssertionError, match="rows of visit"):
        trial.run(replace(draw(10, without=["rules", "two_way", "switch"]), steps=("drift",)), pool)


def test_a_failure_shrinks_to_what_causes_it():
    setup = next(each for each in map(draw, range(99)) if each.relay and "kill" in each.steps)
    small = shrink(setup, lambda each: "it broke" if each.relay and "kill" in each.steps else "", most_tries=200)
    assert (small.features(), small.steps, small.earlier_steps) == ({"relay": True}, ("kill",), ())


def test_a_loss_of_power_keeps_what_was_synced_and_may_drop_the_rest(tmp_path):
    found = set()
    for seed in range(40):
        (root := tmp_path / str(seed)).mkdir()
        disk = Disk(root, tmp_path / f"notes{seed}")
        (root / "log").write_bytes(b"a" * 512)
        disk.note_synced(root / "log")
        disk.note_synced(root)
        (root / "log").write_bytes(b"a" * 512 + b"b" * 1024)
        (root / "new").write_bytes(b"c")
        disk.lose_power(random.Random(seed))
        log = (root / "log").read_bytes()
        assert log.startswith(b"a" * 512)
        found |= {log[512:513] + log[1024:1025], (root / "new").exists()}
    assert found >= {b"", b"bb", b"\0b", True, False}


OLD, NEW = "o" * 9000, "n" * 9000


def _replace_record(disk, last_sync, syncs):
    class Careless(sqlite3.Connection):
        def executescript(self, script):
            return super().executescript(script.replace("EXTRA", "OFF"))

    disk.watch()
    journal = Journal(disk.root / "schema" / "history.db", None)
    journal.write([(0, OLD)])
    if not syncs:
        sqlite3.connect = Careless
    disk.die_at_sync(last_sync)
    journal.write([(0, NEW)], drop_from=0)


def _after_power_loss(folder, last_sync, syncs=True):
    """Whether the write had returned, and the records that are left. None if they are damaged."""
    (root := folder / "thl").mkdir(parents=True)
    disk = Disk(root, folder / "notes")
    process = multiprocessing.get_context("fork").Process(target=_replace_record, args=(disk, last_sync, syncs))
    process.start()
    process.join()
    disk.lose_power(random.Random(last_sync))
    with suppress(ReplicatorError):
        return process.exitcode == 0, Journal(root / "schema" / "history.db", None).read()
    return process.exitcode == 0, None


def test_a_loss_of_power_at_any_sync_of_the_schema_history_leaves_it_whole(tmp_path):
    *interrupted, finished = (_after_power_loss(tmp_path / str(nth), nth) for nth in range(1, 7))
    assert all(ending in ((False, [OLD]), (False, [NEW])) for ending in interrupted)
    assert finished == (True, [NEW])
    assert _after_power_loss(tmp_path / "careless", 1, syncs=False) == (True, None)
