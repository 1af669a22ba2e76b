import secrets
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.compare import difference
from tests.support.product import mysql_service
from tests.support.proxy import Proxy
from tests.support.running import log_of, running, trepctl_attempt
from tests.support.servers import VERSIONS, Server
from tests.support.waiting import wait_until


class Copy:
    """A service that copies one schema, and reaches both servers through proxies that can hold a statement back."""

    def __init__(self, stack, source, target):
        self.source, self.target, self.schema = source, target, f"copy_{secrets.token_hex(4)}"
        self.service = stack.enter_context(mysql_service(self.schema, source, target, "snapshot"))
        self.replica = self.service.sections["targets.replica"]
        self.to_source, self.to_target = (stack.enter_context(Proxy(server.port)) for server in (source, target))
        self.service.sections["source"].update(port=self.to_source.port, tls="off")
        self.replica.update(port=self.to_target.port, tls="off", do=[self.schema])
        self.service.save()
        source.sql(f"CREATE DATABASE {self.schema} CHARACTER SET utf8mb4")

    def sql(self, *statements):
        return self.source.sql(f"USE {self.schema}", *statements)

    def fill(self, table, rows, definition="(id INT PRIMARY KEY, n INT, note VARCHAR(200))"):
        """About 150 bytes a row."""
        digits = "(" + " UNION ".join(f"SELECT {n} n" for n in range(10)) + ")"
        places = range(len(str(rows - 1)))
        number = " + ".join(f"d{place}.n * {10**place}" for place in places)
        numbers = f"SELECT {number} id FROM " + ", ".join(f"{digits} d{place}" for place in places)
        self.sql(
            f"CREATE TABLE {table} {definition}",
            f"INSERT {table} SELECT id + 1, id % 97, SHA2(id, 512) FROM ({numbers}) n WHERE id < {rows} ORDER BY id",
        )
        self.sql(f"ANALYZE TABLE {table}")

    def use_loaders(self):
        """With parts of 40 kB, as if the tables were large."""
        self.service.time_scales["replicator.copy.pace:_PART_BYTES"] = 0.02
        self.service.time_scales["appliers.mysql.execute.loaders:_LEAST_BYTES"] = 0.02

    @contextmanager
    def held(self, proxy, text):
        """The running service, stopped short of sending that text."""
        proxy.hold_at, proxy.holding = text.encode(), False
        with running(self.service, state=None) as process:
            with suppress(AssertionError):
                wait_until(lambda: proxy.holding or process.poll() is not None or "ERROR" in log_of(self.service))
            assert proxy.holding, log_of(self.service) + trepctl_attempt(self.service, "qs").stdout
            yield process
        proxy.hold_at = None

    def held_before_reading(self, table):
        return self.held(self.to_source, f"` FROM `{self.schema}`.`{table}`")

    def refusal(self):
        done = self.service.attempt("replicator", "run", "--once")
        assert done.returncode == 1, done.stderr
        return done.stderr

    def difference(self):
        return difference(self.source, self.target, self.schema)

    def on_target(self):
        listing = "SELECT table_name FROM information_schema.tables WHERE table_schema"
        return {name for (name,) in self.target.sql(f"{listing} = '{self.schema}'")}


@pytest.fixture(scope="module", params=[v if v == "8.4" else pytest.param(v, marks=pytest.mark.full) for v in VERSIONS])
def pair(request):
    """Not the shared servers: a snapshot locks its source, and waits for other tests' statements."""
    options = ("--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0")
    with Server(request.param, *options) as source, Server(request.param, *options) as target:
        yield source, target


@pytest.fixture
def copy(pair):
    with ExitStack() as stack:
        made = Copy(stack, *pair)
        yield made
    for server in pair:
        server.sql(f"DROP DATABASE IF EXISTS {made.schema}", f"DROP DATABASE IF EXISTS tungsten_{made.schema}")
