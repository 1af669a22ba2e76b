"""What the faults strike: a busy bank, its replica for failover, a service, its target, and the links between them."""

import random
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql

from tests.soak.processes import PATIENCE_S, Running
from tests.support import bank
from tests.support.compare import difference
from tests.support.native import NativeReplica
from tests.support.product import Service, log_position, login
from tests.support.proxy import Proxy
from tests.support.running import thl
from tests.support.servers import Server

TIME_SCALES = {
    "replicator.source.dump:DEAD_AFTER_S": 0.3,
    "replicator.source.server:_QUERY_TIMEOUT_S": 0.05,
    "replicator.stage:_LONGEST_PAUSE_S": 0.2,
    "thl.mysql.client.stalls:_SILENCE_S": 0.2,
}


class Rig:
    def __init__(self, stack, version, seed):
        self._stack = stack
        options = "--log-slave-updates", "--skip-slave-start"
        self.source, self.heir, self.target = (stack.enter_context(Server(version, *options)) for _ in range(3))
        self.links = {
            server: stack.enter_context(Proxy(server.port)) for server in (self.source, self.heir, self.target)
        }
        self.heir_has = log_position(self.source)  # how much of the source's binlog
        start, failover = "{}:{}".format(*self.heir_has), [f"127.0.0.1:{self.links[self.heir].port}"]
        self.sections = {
            "source": {**self._login(self.source), "start": start, "failover": failover},
            "thl": {"file_size": "64KB", "max_size": "4MB"},
            "targets.replica": {**self._login(self.target), "do": ["bank"]},
        }
        self.source.sql(*bank.SCHEMA)
        self.leader, self.spare = self._service(), self._service()
        self._chance, self._quiet = random.Random(seed), threading.Lock()
        self._has_xa = self.source.version != "mariadb"  # whose XA PREPARE and binlog can disagree after a crash
        self.sights = []

    def _login(self, server):
        return {**login(server), "port": self.links[server].port}

    def _service(self):
        service = self._stack.enter_context(Service("alpha", self.sections))
        service.time_scales = TIME_SCALES
        running = Running(service)
        self._stack.callback(running.kill)
        return running

    def connect(self, **options):
        """To the server that is the source now."""
        return self.source.connect(**options)

    @contextmanager
    def busy(self):
        """Payments and DDL go on, and the target's sum is taken all the while."""
        self.leader.start()
        self.catch_up()
        with bank.repeatedly(self, self._write, 0.08), bank.repeatedly(self.target, bank.look, 0.1) as self.sights:
            yield

    def _write(self, cursor):
        with self._quiet:
            if cursor.connection.port != self.source.port:
                raise pymysql.OperationalError(2013, "The source has changed")
            if self._has_xa and cursor.execute("XA RECOVER"):
                cursor.execute("XA COMMIT 'x'")
            is_ddl = self._chance.random() < 0.05
            for statement in bank.swaps(self._chance) if is_ddl else bank.payments(self._chance, self._has_xa):
                cursor.execute(statement)

    @contextmanager
    def quiet(self):
        with self._quiet:
            if self.source.sql("XA RECOVER"):
                self.source.sql("XA COMMIT 'x'")
            yield

    def catch_up(self):
        seqno = self.leader.flush()
        self.leader.wait_applied(seqno)
        return seqno

    def await_progress(self):
        """Until the target has a payment that the source has not made yet."""
        made, deadline = _moves(self.source), time.monotonic() + PATIENCE_S
        while _moves(self.target) <= made:
            now = self.leader.progress()
            assert time.monotonic() < deadline, f"The target is stuck: {now}"
            time.sleep(0.1)
        assert set(self.sights) <= {(0, 0, 0)}, (
            f"The target showed a state that the source never had: {set(self.sights)}"
        )

    def promote_heir(self):
        """The old source is dead. The caller starts it again, as the next heir."""
        with self.quiet():
            replica = NativeReplica(self.source, self.heir, self.heir_has)
            replica.catch_up(log_position(self.source))
            replica.stop()
            self.source.kill()
            self.source, self.heir, self.heir_has = self.heir, self.source, log_position(self.heir)

    def check_equal(self):
        with self.quiet():
            self.catch_up()
            differs = difference(self.source, self.target, "bank")
            assert not differs, f"The target differs: {differs}"
            thl(self.leader.service, "verify")

    def logs(self):
        """The end of the service's, and of each server that has died."""
        dead = [server for server in (self.source, self.heir, self.target) if server.process.poll() is not None]
        ends = [
            f"A server ended with {each.process.returncode}:\n{(each.home / 'error.log').read_text()[-4000:]}"
            for each in dead
        ]
        return "\n".join([self.leader.log.read_text()[-3000:], *ends])

    def read_only(self):
        """Of the source and the target."""
        return tuple(server.sql("SELECT @@read_only + 0")[0][0] for server in (self.source, self.target))

    def usage(self):
        """The leader's megabytes, descriptors and threads."""
        process = Path(f"/proc/{self.leader.process.pid}")
        pages = int((process / "statm").read_text().split()[1])
        return pages >> 8, len(list((process / "fd").iterdir())), len(list((process / "task").iterdir()))


def _moves(server):
    with suppress(pymysql.OperationalError):
        return server.sql("SELECT SUM(moves) FROM bank.account")[0][0]
    return -1
