"""Peak resident memory of `replicator run --once`, on a small backlog and on two very large ones."""

import subprocess
import sys

from tests.benchmarks.backlog import backlog, oltp

# A child's peak starts from its parent's, so a small parent measures it.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def one_transaction(server, scale):
    """1 GB of rows that do not compress."""
    server.sql("CREATE TABLE bench.big (id INT AUTO_INCREMENT PRIMARY KEY, data VARBINARY(1000))")
    yield
    thousand = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 1000)"
    insert = f"INSERT bench.big (data) {thousand} SELECT RANDOM_BYTES(1000) FROM s"
    server.sql("BEGIN", *[insert] * int(1074 * scale), "COMMIT")


def _checksums(server):
    return server.sql("CHECKSUM TABLE " + ",".join(f"bench.{n}" for [n] in server.sql("SHOW TABLES FROM bench")))


def peak_of(service):
    """Of one run, in MB."""
    command = [sys.executable, "-c", _MEASURE, "replicator", "run", "--once"]
    return int(subprocess.run(command, cwd=service.home, capture_output=True, check=True).stdout) / 1024


def peak_mb(workload, scale):
    with backlog(workload, scale) as work, work.target() as target, work.service(target) as service:
        peak = peak_of(service)
        assert _checksums(target) == _checksums(work.source)
        return peak


def run(scale):
    base = peak_mb(oltp, scale)
    print(f"oltp: {base:.0f} MB", flush=True)
    for name, workload, size in [
        ("ten times oltp", oltp, 10 * scale),
        ("one 1 GB transaction", one_transaction, scale),
    ]:
        peak = peak_mb(workload, size)
        print(f"{name}: {peak:.0f} MB, {peak / base:.2f}x that", flush=True)
