"""Several connections load a copy, and commit it in order."""

import signal

import pytest

from appliers.mysql.origin_mark import read_mark
from tests.support.product import log_position, mysql_service
from tests.support.running import log_of, running, settle, status, trepctl
from tests.support.waiting import wait_until
from thl.log import Log

FULL = pytest.mark.full
ROWS = 12_000
LOADERS = "SELECT " + " + ".join(f"(IS_USED_LOCK('tungsten_{{0}}.load{n}') IS NOT NULL)" for n in range(1, 5))


@pytest.fixture
def large(copy):
    copy.fill("item", ROWS)
    copy.use_loaders()
    return copy


def loaders(copy):
    return copy.target.sql(LOADERS.format(copy.schema))[0][0]


@pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=FULL)])
def test_each_part_commits_once_and_in_key_order(large, mode):
    large.replica["mode"] = mode
    large.service.time_scales["appliers.mysql.execute.loaders:_IDLE_S"] = 100
    large.service.save()
    rows = f"SELECT COUNT(*), IFNULL(MAX(id), 0) FROM {large.schema}.item"

    def is_whole():
        [(count, highest)] = large.target.sql(rows) if large.on_target() else [(0, 0)]
        assert count == highest
        return count == ROWS

    with running(large.service, state=None):
        wait_until(is_whole)
        assert loaders(large) > 1
    assert large.target.sql(f"SELECT task_id FROM tungsten_{large.schema}.trep_commit_seqno") == ((0,),)
    assert large.difference() is None


@FULL
def test_a_row_or_a_lock_in_a_loaders_way_is_left_to_the_writer(large):
    with large.held_before_reading("item"), large.target.connect() as other:
        wait_until(large.on_target)
        other.begin()
        other.query(f"INSERT {large.schema}.item VALUES (7000, 0, 'in the way')")
        large.to_source.hold_at = None
        waiting = "SELECT 1 FROM information_schema.innodb_trx WHERE trx_mysql_thread_id = IS_USED_LOCK"
        waiting += f"('tungsten_{large.schema}.apply') AND trx_state = 'LOCK WAIT'"
        wait_until(lambda: large.target.sql("DO SLEEP(0.2)", waiting))  # that table is not read afresh any sooner
        other.commit()
        trepctl(large.service, "wait -state OFFLINE:ERROR -limit 90")
        assert "7000" in str(status(large.service))
        assert large.target.sql(f"SELECT id FROM {large.schema}.item WHERE id >= 7000") == ((7000,),)
        large.target.sql(f"DELETE FROM {large.schema}.item WHERE id = 7000")
        trepctl(large.service, "online")
        trepctl(large.service, "wait -state ONLINE -limit 90")
    assert large.difference() is None


@FULL
def test_the_next_process_ends_the_loaders_of_one_that_has_vanished(large):
    """Its links stay open, as after a power cut."""
    large.service.time_scales["appliers.mysql.execute.loaders:_IDLE_S"] = 100
    with running(large.service, state=None) as process:
        wait_until(lambda: loaders(large) > 1)
        process.send_signal(signal.SIGSTOP)
        large.to_target.stall_open_links()
    assert loaders(large) > 1
    del large.service.time_scales["appliers.mysql.execute.loaders:_IDLE_S"]
    large.replica["loaders"] = 1
    large.service.save()
    with running(large.service):
        settle(large.service)
        assert loaders(large) == 0
    assert large.difference() is None


@FULL
def test_a_service_that_reads_the_target_knows_whose_rows_they_are(large):
    start = "{}:{}".format(*log_position(large.target))
    large.service.catch_up()
    with mysql_service("back", large.target, large.source, start) as back:
        del back.sections["targets.replica"]
        back.save()
        back.catch_up()
        thl = Log(back.thl_dir, None)
        loads = [each for each in thl.events(*thl.span()) if sum(c.size for c in each.changes) > 10_000]
    assert len(loads) > 10
    assert all(read_mark(event.changes[0]) for event in loads)


@FULL
def test_a_target_with_few_connections_gets_fewer_loaders(large):
    name = large.schema
    large.target.sql(f"CREATE USER {name} WITH MAX_USER_CONNECTIONS 4", f"GRANT ALL ON *.* TO {name}")
    large.target.sql("DELETE FROM mysql.user WHERE user = ''", "FLUSH PRIVILEGES")
    large.replica.update(user=name, loaders=8, tls="preferred")
    large.service.save()
    with running(large.service):
        settle(large.service)
    assert "gets no more than" in log_of(large.service)
    assert large.difference() is None
