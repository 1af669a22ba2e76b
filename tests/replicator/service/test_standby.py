import signal
from contextlib import ExitStack

import pytest

from tests.replicator.service.ledger import LEADS, STANDS_BY, WAITING_ALTERS, await_log, checkpoint, running
from tests.support.proxy import Proxy
from tests.support.running import log_of
from tests.support.servers import Server
from tests.support.waiting import wait_until
from thl.log import Log


@pytest.fixture
def pair(new_service, ledger, target):
    """Starts a leader and a standby, and gives each service with its process."""
    with ExitStack() as stack:

        def start(leader=None):
            leader, standby = leader or new_service(), new_service()
            first = stack.enter_context(running(leader))
            ledger.transfer()
            ledger.await_equal(target)
            second = stack.enter_context(running(standby))
            await_log(standby, STANDS_BY)
            return leader, first, standby, second

        yield start


def gtids_by_seqno(service):
    log = Log(service.thl_dir, None)
    low, high = log.span()
    return {seqno: log.last_fragment(seqno).gtid for seqno in range(low, high + 1)}


def test_a_standby_takes_over_from_a_killed_leader(pair, ledger, target):
    _, first, standby, _ = pair()
    assert not list(standby.thl_dir.glob("thl.data.*"))
    with ledger.busy():
        ledger.await_progress(target)
        first.kill()
        await_log(standby, LEADS)
        ledger.await_progress(target)
    ledger.await_equal(target)
    assert checkpoint(target, standby) == (ledger.entries(target) + 3,)


@pytest.mark.full
def test_a_frozen_leader_wakes_as_a_standby_and_can_lead_again(pair, ledger, target):
    leader, first, standby, second = pair()
    with ledger.busy():
        ledger.await_progress(target)
        first.send_signal(signal.SIGSTOP)
        await_log(standby, LEADS)
        ledger.await_progress(target)
        first.send_signal(signal.SIGCONT)
        await_log(leader, STANDS_BY)
        ledger.await_progress(target)
        second.terminate()
        await_log(leader, LEADS)
        ledger.await_progress(target)
    ledger.await_equal(target)
    whole, middle = gtids_by_seqno(leader), gtids_by_seqno(standby)
    assert min(whole) == 0
    assert middle
    assert middle.items() <= whole.items()


def test_a_leader_that_is_cut_off_goes_on_extracting_until_it_finds_the_lock_taken(pair, service, ledger, target):
    with Proxy(target.port) as proxy:
        service.sections["targets.replica"]["port"] = proxy.port
        service.save()
        leader, _, standby, _ = pair(service)
        with ledger.busy():
            proxy.silent = True
            await_log(standby, LEADS)
            ledger.await_progress(target)
            [applied] = checkpoint(target, standby)
            wait_until(lambda: Log(leader.thl_dir, None).span()[1] > applied)
            proxy.silent = False
            await_log(leader, STANDS_BY)
        ledger.await_equal(target)


def test_the_new_leader_ends_a_transaction_that_the_old_one_left_open(pair, ledger, target, name):
    _, first, standby, _ = pair()
    with target.connect() as blocker:
        blocker.begin()
        blocker.cursor().execute(f"SELECT * FROM tungsten_{name}.trep_commit_seqno FOR UPDATE")
        ledger.transfer()
        wait_until(lambda: target.sql("SELECT 1 FROM performance_schema.data_lock_waits"))
        [(holder,)] = target.sql(f"SELECT IS_USED_LOCK('tungsten_{name}.apply')")
        first.send_signal(signal.SIGSTOP)
        await_log(standby, LEADS)
        wait_until(lambda: not target.sql(f"SELECT 1 FROM information_schema.processlist WHERE id = {holder}"), 30)
    ledger.await_equal(target)


def test_the_new_leader_lets_running_ddl_finish(pair, ledger, source, target, name):
    _, first, standby, _ = pair()
    with target.connect() as blocker:
        blocker.begin()
        blocker.cursor().execute(f"SELECT * FROM {name}.account")
        source.sql(f"ALTER TABLE {name}.account ADD note INT")
        connection = wait_until(lambda: target.sql(WAITING_ALTERS))
        first.send_signal(signal.SIGSTOP)
        await_log(standby, "Waiting for connection")
        assert target.sql(WAITING_ALTERS) == connection
    ledger.transfer()
    ledger.await_equal(target)


@pytest.mark.full
def test_a_single_run_does_not_displace_a_live_leader(new_service, ledger, target):
    leader, intruder = new_service(), new_service()
    with running(leader):
        ledger.transfer()
        ledger.await_equal(target)
        done = intruder.attempt("replicator", "run", "--once")
        assert done.returncode == 1
        assert "Another process is running service" in done.stderr
        assert STANDS_BY not in log_of(leader)


def test_a_single_run_gets_past_a_frozen_leader(new_service, ledger, target):
    with running(new_service()) as first:
        ledger.transfer()
        ledger.await_equal(target)
        first.send_signal(signal.SIGSTOP)
        ledger.transfer()
        new_service().catch_up()
        assert ledger.entries(target) == 2


class TestOwnSource:
    @pytest.fixture
    def source(self):
        with Server() as server:
            yield server

    def test_a_log_that_cannot_be_refilled_is_set_aside(self, pair, ledger, source, target):
        leader, first, standby, second = pair()
        first.send_signal(signal.SIGSTOP)
        await_log(standby, LEADS)
        first.send_signal(signal.SIGCONT)
        await_log(leader, STANDS_BY)
        ledger.transfer(3)
        source.sql("FLUSH BINARY LOGS")
        ledger.transfer(3)
        ledger.await_equal(target)
        source.sql("PURGE BINARY LOGS TO 'mysql-bin.000002'")
        second.kill()
        ledger.transfer(3)
        ledger.await_equal(target)
        assert list(leader.thl_dir.glob("set-aside-*/thl.data.0000000001"))
        assert min(gtids_by_seqno(leader)) == 11


@pytest.mark.full
def test_a_standby_reloads_and_leads_with_its_new_config(pair, ledger, target):
    _, first, standby, _ = pair()
    standby.sections["targets.replica"]["mode"] = "sql"
    standby.save()
    assert "Target replica is changed" in standby.output("trepctl", "reload")
    assert LEADS not in log_of(standby)
    with ledger.busy():
        ledger.await_progress(target)
        first.kill()
        await_log(standby, "uses sql mode")
        ledger.await_progress(target)
    ledger.await_equal(target)
