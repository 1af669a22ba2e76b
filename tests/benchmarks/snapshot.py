"""A snapshot beside `mysqldump | mysql` and mydumper, into fresh targets; and its peak memory at ten times the size."""

import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager

from tests.benchmarks.backlog import NO_SYNC, OPTIONS
from tests.benchmarks.memory import peak_of
from tests.support.product import mysql_service
from tests.support.servers import Server, binary

_DIGITS = "WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)"


def _fill(server, table, values, rows):
    """`n` counts from 1."""
    numbers = "SELECT a.n * 1000 + b.n + 1 + {} AS n FROM d a, d b WHERE a.n < 50 ORDER BY 1"
    for done in range(0, rows, 50_000):
        server.sql(f"INSERT bench.{table} {_DIGITS} SELECT {values} FROM ({numbers.format(done)}) s WHERE n <= {rows}")


def oltp(server, scale):
    """As sysbench's tables: a million rows of 190 bytes."""
    for table in ("sbtest1", "sbtest2"):
        columns = "id INT AUTO_INCREMENT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL"
        server.sql(f"CREATE TABLE bench.{table} ({columns}, KEY (k))")
        _fill(
            server, table, "n, CRC32(n) % 500000, LEFT(SHA2(n, 512), 119), LEFT(SHA2(n, 256), 59)", int(500_000 * scale)
        )


def shop(server, scale):
    """Indexes that cannot wait for the rows, and values that must be packed one by one."""
    customers = int(100_000 * scale)
    server.sql(
        "USE bench",
        "CREATE TABLE customer (id INT PRIMARY KEY, email VARCHAR(80) UNIQUE, balance DECIMAL(12,2), born DATE)",
        "CREATE TABLE purchase (id BIGINT PRIMARY KEY, customer INT, total DECIMAL(12,2), at DATETIME(6),"
        " state ENUM('open', 'paid'), note TEXT, FOREIGN KEY (customer) REFERENCES customer (id))",
    )
    _fill(
        server, "customer", "n, CONCAT(MD5(n), '@example.com'), n / 7, '1970-01-01' + INTERVAL n % 9999 DAY", customers
    )
    values = f"n, 1 + CRC32(n) % {customers}, n / 3, '2020-01-01' + INTERVAL n * 1.7 SECOND, 1 + n % 2, SHA2(n, 256)"
    _fill(server, "purchase", values, 6 * customers)


def documents(server, scale):
    server.sql("CREATE TABLE bench.document (id INT PRIMARY KEY, body JSON)")
    body = "JSON_OBJECT('name', MD5(n), 'n', n - 1, 'tags', JSON_ARRAY('a', 'b'), 'size', JSON_OBJECT('w', n / 4e0))"
    _fill(server, "document", f"n, {body}", int(200_000 * scale))


@contextmanager
def _source(workload, scale):
    with Server("8.4", *OPTIONS) as source:
        source.sql(f"SET GLOBAL {NO_SYNC}", "CREATE DATABASE bench")
        workload(source, scale)
        source.sql("FLUSH BINARY LOGS", "FLUSH TABLES")
        yield source


def _by_dump(source, target):
    def client(name, server):
        return [binary("8.4", name), "--no-defaults", "-h127.0.0.1", f"-P{server.port}", "-uroot"]

    options = ["--single-transaction", "--set-gtid-purged=OFF", "--routines", "--events", "--databases", "bench"]
    with subprocess.Popen([*client("mysqldump", source), *options], stdout=subprocess.PIPE) as dump:
        subprocess.run(client("mysql", target), stdin=dump.stdout, check=True)
    assert dump.returncode == 0


def _by_mydumper(source, target):
    """Four threads dump to files, and then four load them."""

    def run(program, server, *options):
        login = ["--defaults-file=/dev/null", "--host=127.0.0.1", f"--port={server.port}", "--user=root"]
        subprocess.run([program, *login, "--threads=4", *options], check=True)

    with tempfile.TemporaryDirectory() as folder:
        run("mydumper", source, "--database=bench", "--rows=50000", "--trx-consistency-only", f"--outputdir={folder}")
        run("myloader", target, "--enable-binlog", f"--directory={folder}")


def _by_snapshot(source, target):
    """Returns its peak memory."""
    with mysql_service("bench", source, target, "snapshot") as service:
        return peak_of(service)


def _digests(server):
    """CHECKSUM TABLE is not reliable for JSON."""
    listing = "SELECT table_name, GROUP_CONCAT(column_name ORDER BY ordinal_position) FROM information_schema.columns"
    tables = server.sql(f"{listing} WHERE table_schema = 'bench' GROUP BY 1")
    return {name: server.sql(f"SELECT SUM(CRC32(CONCAT_WS(',', {all}))) FROM bench.{name}") for name, all in tables}


def _measure(copy, source):
    with Server("8.4", *OPTIONS) as target:
        began = time.monotonic()
        peak_mb = copy(source, target)
        seconds = time.monotonic() - began
        assert _digests(target) == _digests(source)
        return seconds, peak_mb


def run(scale):
    peers = {"mysqldump | mysql": _by_dump} | ({"mydumper": _by_mydumper} if shutil.which("mydumper") else {})
    for workload in (oltp, shop, documents):
        with _source(workload, scale) as source:
            runs = [[_measure(copy, source)[0] for copy in (_by_snapshot, *peers.values())] for _ in range(3)]
        ours, *others = map(statistics.median, zip(*runs, strict=True))
        beside = (f"{name} {theirs:.1f} s, {theirs / ours:.2f}x" for name, theirs in zip(peers, others, strict=True))
        print(f"{workload.__name__}: {ours:.1f} s; {'; '.join(beside)}", flush=True)
    with _source(oltp, 10 * scale) as source:
        print(f"ten times oltp: peak {_measure(_by_snapshot, source)[1]:.0f} MB", flush=True)
