"""A target may work on a transaction while the THL syncs it. Nothing of it lasts before that sync is done."""

import os
import time
from functools import partial

import pytest

from tests.support import commands
from tests.support.running import log_of, settle, trepctl
from tests.support.waiting import wait_until


def _hold_syncs(order):
    """While the file `order` exists, a sync of the log waits. It then fails if the file was renamed to "fail"."""
    sync = os.fdatasync

    def held(descriptor):
        if order.exists() and "thl.data" in os.readlink(f"/proc/self/fd/{descriptor}"):
            order.write_text("holding")
            while order.exists():
                time.sleep(0.01)
            if order.with_name("fail").exists():
                raise OSError(5, "Input/output error")
        sync(descriptor)

    os.fdatasync = held


@pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=pytest.mark.full)])
def test_nothing_lasts_before_the_log_is_synced(new_scene, mode):
    scene = new_scene(mode=mode)
    service, order = scene.service, scene.service.home / "hold"
    scene.on_source("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE m (id INT PRIMARY KEY)")
    service.catch_up()
    scene.on_target("ALTER TABLE m ENGINE = MyISAM")
    log = service.home / "service.log"
    process = commands.start(["replicator", "run"], log, log, **service._setting(), prelude=partial(_hold_syncs, order))

    def rows(table, isolation="READ COMMITTED"):
        return scene.on_target(f"SET TRANSACTION ISOLATION LEVEL {isolation}", f"SELECT COUNT(*) FROM {table}")[0][0]

    def insert_and_hold(table, key):
        order.touch()
        scene.on_source(f"INSERT {table} VALUES ({key})")
        wait_until(order.read_text)

    try:
        trepctl(service, "wait -state ONLINE -limit 90")
        scene.on_source("INSERT t VALUES (0)", "INSERT m VALUES (0)")
        settle(service)

        insert_and_hold("m", 1)
        time.sleep(0.5)
        assert rows("m") == 1
        order.unlink()
        seqno = settle(service)
        assert rows("m") == 2

        insert_and_hold("t", 1)
        wait_until(lambda: rows("t", "READ UNCOMMITTED") == 2)
        time.sleep(0.5)
        assert (rows("t"), scene.applied()) == (1, seqno)
        order.rename(order.with_name("fail"))
        wait_until(lambda: "could not be stored in the THL" in log_of(service))
        wait_until(lambda: rows("t", "READ UNCOMMITTED") == 1)
        assert scene.applied() == seqno
    finally:
        process.kill()
        process.wait()
    scene.on_target("ALTER TABLE m ENGINE = InnoDB")
    scene.assert_exact()
