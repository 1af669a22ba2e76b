import signal
from contextlib import ExitStack

import pytest

from tests.replicator.service.ledger import Ledger, await_log, checkpoint, running
from tests.support.native import NativeReplica
from tests.support.product import log_position, mysql_service
from tests.support.servers import Server
from tests.support.waiting import wait_until
from thl.log import Log


class Cluster:
    """A source, its native replica as the failover server, and a service from them to a target."""

    def __init__(self, stack, version, target, name, gtid=True):
        self.source, self.heir = (
            stack.enter_context(Server(version, "--log-slave-updates", gtid=gtid)) for _ in range(2)
        )
        self.target, start = target, log_position(self.source)
        self.native = NativeReplica(self.source, self.heir, start)
        self.ledger = Ledger(self.source, name)
        self.feed_heir()
        self.service = stack.enter_context(mysql_service(name, self.source, target, "{}:{}".format(*start)))
        self.service.sections["source"]["failover"] = [f"127.0.0.1:{self.heir.port}"]
        self.service.save()

    def feed_heir(self):
        self.native.catch_up(log_position(self.source))
        self.native.stop()

    def promote(self):
        self.source.kill()
        self.ledger.server = self.heir


@pytest.fixture
def cluster(servers, name):
    with ExitStack() as stack:
        yield lambda version="8.4", **options: Cluster(stack, version, servers(version, role="target"), name, **options)


@pytest.mark.parametrize("version", ["8.4", *(pytest.param(v, marks=pytest.mark.full) for v in ("5.7", "mariadb"))])
def test_extraction_goes_on_from_the_promoted_replica(cluster, version):
    it = cluster(version)
    ledger, target, service = it.ledger, it.target, it.service
    with running(service) as process:
        with ledger.busy():
            ledger.await_progress(target)
        ledger.await_equal(target)
        [last_of_old_source] = checkpoint(target, service)
        process.send_signal(signal.SIGSTOP)  # so that the heir has transactions that the THL lacks
        it.source.sql(f"KILL {wait_until(lambda: dump_thread(it.source))}")
        ledger.transfer(5)
        it.feed_heir()
        it.promote()
        process.send_signal(signal.SIGCONT)
        with ledger.busy():
            await_log(service, "Failing over")
            ledger.await_progress(target)
        ledger.await_equal(target)
    assert checkpoint(target, service, "seqno, epoch_number") == (ledger.entries(target) + 3, last_of_old_source + 1)

    ledger.transfer(2)  # a restart stays with the new source
    service.catch_up()
    ledger.await_equal(target)


def dump_thread(server):
    threads = server.sql("SELECT MAX(id) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'")
    return threads[0][0]


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.full)])
def test_a_server_that_lacks_or_has_purged_transactions_is_refused(cluster, version):
    it = cluster(version)
    it.ledger.transfer(2)
    it.service.catch_up()
    log = Log(it.service.thl_dir, None)
    newest = log.last_fragment(5).gtid
    it.source.kill()
    with running(it.service):
        lacking = newest if version == "mariadb" else newest.replace(":6", ":5-6")
        await_log(it.service, f"lacks transactions that the THL already has: {lacking}.")

    it.source.start()
    it.ledger.transfer(1)
    it.feed_heir()
    it.promote()
    it.heir.sql("FLUSH BINARY LOGS")
    wait_until(lambda: len(it.heir.sql(f"PURGE BINARY LOGS TO '{log_position(it.heir)[0]}'", "SHOW BINARY LOGS")) == 1)
    with running(it.service):
        await_log(it.service, "has purged transactions that the THL still needs")
    assert log.span() == (0, 5)


@pytest.mark.full
def test_without_gtids_another_server_is_refused(cluster):
    it = cluster(gtid=False)
    it.service.catch_up()
    it.promote()
    it.ledger.transfer()
    it.service.sections["source"].update(port=it.heir.port, failover=[])
    it.service.save()
    done = it.service.attempt("replicator", "run", "--once")
    assert done.returncode == 1
    assert "without common GTIDs" in done.stderr
    assert it.ledger.entries(it.target) == 0


@pytest.mark.full
def test_an_empty_log_goes_on_from_a_checkpoint_of_the_old_source(cluster):
    it = cluster()
    it.service.catch_up()
    it.ledger.transfer(3)
    it.feed_heir()
    it.promote()
    it.ledger.transfer(3)
    it.service.thl_dir.rename(it.service.home / "lost")
    it.service.catch_up()
    it.ledger.await_equal(it.target)
    assert checkpoint(it.target, it.service) == (9,)
