"""Peak resident memory of `replicator run --once`, on a small backlog and on several hard ones."""

import os
from contextlib import ExitStack

from tests.benchmarks.backlog import backlog, checksums, oltp
from tests.benchmarks.costs import cost_of_command
from tests.support.product import login

LARGEST_PACKET = "max_allowed_packet = 1073741824"


def one_transaction(server, scale):
    """1 GB of rows that do not compress."""
    server.sql("CREATE TABLE bench.big (id INT AUTO_INCREMENT PRIMARY KEY, data VARBINARY(1000))")
    yield
    thousand = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 1000)"
    insert = f"INSERT bench.big (data) {thousand} SELECT RANDOM_BYTES(1000) FROM s"
    server.sql("BEGIN", *[insert] * int(1074 * scale), "COMMIT")


def narrow_rows(server, scale):
    """A million rows of 6 bytes, inserted and then updated, 10,000 to a transaction."""
    server.sql("CREATE TABLE bench.narrow (id INT PRIMARY KEY, n TINYINT)")
    yield
    numbers = "WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 99)"
    starts = range(0, int(1_000_000 * scale), 10_000)
    server.sql(*(f"INSERT bench.narrow {numbers} SELECT {at} + a.n * 100 + b.n, 0 FROM s a, s b" for at in starts))
    server.sql(*(f"UPDATE bench.narrow SET n = 1 WHERE id BETWEEN {at} AND {at + 9999}" for at in starts))


def one_row(server, scale):
    """100 MB that do not compress."""
    server.sql("CREATE TABLE bench.big (id INT PRIMARY KEY, data LONGBLOB)", f"SET GLOBAL {LARGEST_PACKET}")
    yield
    with server.connect(max_allowed_packet=1 << 30) as connection:
        connection.query(b"INSERT bench.big VALUES (1, X'%b')" % os.urandom(int(100e6 * scale)).hex().encode())


def peak_of(service):
    """Of one run, in MB."""
    return cost_of_command(service, "replicator", "run", "--once").peak_mb


def peak_mb(work, mode, count):
    """With `count` MySQL targets."""
    with ExitStack() as stack:
        first, *others = targets = [stack.enter_context(work.target()) for _ in range(count)]
        service = stack.enter_context(work.service(first, mode))
        for target in others:
            service.sections[f"targets.on{target.port}"] = {"type": "mysql", **login(target), "mode": mode}
        service.save()
        for target in targets:
            target.sql(f"SET GLOBAL {LARGEST_PACKET}")
        peak = peak_of(service)
        assert all(checksums(target) == checksums(work.source) for target in targets)
        return peak


def measure(workload, scale, *setups):
    with backlog(workload, scale) as work:
        for mode, count in setups:
            print(f"{workload.__name__}, {mode} mode, {count} targets: {peak_mb(work, mode, count):.0f} MB", flush=True)


def run(scale):
    measure(oltp, 3 * scale, ("binlog", 1), ("sql", 1), ("binlog", 3))
    measure(narrow_rows, scale, ("binlog", 1), ("sql", 1), ("binlog", 3))
    measure(one_transaction, scale, ("binlog", 1))
    measure(one_row, scale, ("binlog", 1), ("sql", 1))
