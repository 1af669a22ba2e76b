"""A write load in which a lost or repeated transaction shows, and services to carry it."""

import random
import signal
import threading
from contextlib import contextmanager, suppress

import pymysql

from tests.support.compare import difference
from tests.support.running import log_of
from tests.support.waiting import wait_until

STANDS_BY, LEADS = "Waiting as a standby", "now leads"
WAITING_ALTERS = "SELECT id FROM information_schema.processlist WHERE info LIKE 'ALTER%' AND state LIKE 'Waiting%'"


class Ledger:
    """Each transfer changes two accounts and adds a row to a table that has no key."""

    def __init__(self, server, schema):
        self.server, self.schema = server, schema
        self._random = random.Random(schema)
        server.sql(
            f"CREATE DATABASE {schema}",
            f"CREATE TABLE {schema}.account (id INT PRIMARY KEY, balance INT)",
            f"CREATE TABLE {schema}.entry (amount INT, note TEXT)",
            f"INSERT INTO {schema}.account VALUES " + ",".join(f"({n}, 0)" for n in range(20)),
        )

    def transfer(self, count=1, note_bytes=20):
        with self.server.connect(database=self.schema) as connection, connection.cursor() as cursor:
            for _ in range(count):
                amount, (payer, payee) = self._random.randrange(1, 99), self._random.sample(range(20), 2)
                connection.begin()
                cursor.execute("UPDATE account SET balance = balance - %s WHERE id = %s", (amount, payer))
                cursor.execute("UPDATE account SET balance = balance + %s WHERE id = %s", (amount, payee))
                cursor.execute("INSERT entry VALUES (%s, %s)", (amount, self._random.randbytes(note_bytes // 2).hex()))
                connection.commit()

    @contextmanager
    def busy(self, note_bytes=20):
        done = threading.Event()

        def write():
            while not done.wait(0.02):
                with suppress(pymysql.OperationalError):  # its server may be down
                    self.transfer(3, note_bytes)

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
        finally:
            done.set()
            writer.join()

    def entries(self, server):
        with suppress(pymysql.ProgrammingError, pymysql.OperationalError):
            return server.sql(f"SELECT COUNT(*) FROM {self.schema}.entry")[0][0]
        return -1

    def await_progress(self, target):
        """Until the target has something that the source has not written yet."""
        written = self.entries(self.server)
        wait_until(lambda: self.entries(target) > written)

    def await_equal(self, target):
        wait_until(lambda: self.entries(target) >= self.entries(self.server))
        assert not difference(self.server, target, self.schema)


@contextmanager
def running(service):
    process = service.start()
    try:
        yield process
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
        print(log_of(service))


def await_log(service, text, times=1):
    wait_until(lambda: log_of(service).count(text) >= times)


def checkpoint(target, service, columns="seqno"):
    return target.sql(f"SELECT {columns} FROM tungsten_{service.name}.trep_commit_seqno")[0]
