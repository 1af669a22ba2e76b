"""Shapes whose cost could grow faster than their size. Each runs at a size, and at ten times that size.

The figure is the CPU seconds of our process and of the servers that it works on, start-up included. Linear growth
gives at most 10x.
"""

import time
from contextlib import contextmanager

from tests.benchmarks.backlog import NO_SYNC, OPTIONS, checksums
from tests.benchmarks.costs import cost_of, cost_of_command, process_cpu_s, server_cpu_s
from tests.support.product import log_position, mysql_service
from tests.support.running import running, trepctl
from tests.support.servers import Server
from tests.thl.log.building import many_servers

QUICK = (*OPTIONS, "--innodb-file-per-table=OFF")


@contextmanager
def _pair(mode="auto", start=None, purged=""):
    with Server("8.4", *QUICK) as source, Server("8.4", *QUICK) as target:
        for server in (source, target):
            server.sql(f"SET GLOBAL {NO_SYNC}")
        if purged:
            source.sql(f"SET GLOBAL gtid_purged = '+{purged}'", "FLUSH BINARY LOGS")
        with mysql_service("bench", source, target, start or "{}:{}".format(*log_position(source)), mode) as service:
            source.sql("CREATE DATABASE bench")
            yield source, target, service
            if checksums(source) != checksums(target):
                raise SystemExit("The target differs from the source.")


def _run_cpu_s(service, source, target):
    before, cost = server_cpu_s(source), cost_of(service, target)
    return cost.cpu_s + cost.server_cpu_s + server_cpu_s(source) - before


def keyless_deletes(count):
    with _pair("sql") as (source, target, service):
        rows = ",".join(f"({n}, 'row {n}')" for n in range(count))
        source.sql("CREATE TABLE bench.t (a INT, b VARCHAR(20))", f"INSERT bench.t VALUES {rows}")
        service.catch_up()
        source.sql("DELETE FROM bench.t ORDER BY a DESC")
        return {"apply": _run_cpu_s(service, source, target)}


def prepared_xa(count):
    with _pair() as (source, target, service):
        source.sql("CREATE TABLE bench.t (n INT PRIMARY KEY)")
        steps = ("XA START '{0}'", "INSERT bench.t VALUES ({0})", "XA END '{0}'", "XA PREPARE '{0}'")
        source.sql(*(step.format(n) for n in range(count) for step in steps))
        prepare = _run_cpu_s(service, source, target)
        source.sql(*(f"XA COMMIT '{n}'" for n in range(count)))
        return {"prepare": prepare, "commit": _run_cpu_s(service, source, target)}


def savepoints(count):
    """Each has a name of its own, and every other one is rolled back to. A MyISAM row makes the source log that."""
    with _pair() as (source, target, service):
        statements = ["CREATE TABLE bench.t (n INT PRIMARY KEY)", "CREATE TABLE bench.m (n INT) ENGINE=MyISAM"]
        statements += "BEGIN", "INSERT bench.m VALUES (0)", "INSERT bench.t VALUES (-1)"
        for n in range(count):
            statements += f"SAVEPOINT s{n}", f"INSERT bench.t VALUES ({n})", f"RELEASE SAVEPOINT s{n}"
            if n % 2:
                statements.insert(-1, f"ROLLBACK TO s{n}")
        source.sql(*statements, "COMMIT")
        return {"apply": _run_cpu_s(service, source, target)}


def tables(count):
    with _pair(start="snapshot") as (source, target, service):
        names = [f"bench.t{n}" for n in range(count)]
        source.sql(*(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in names))
        source.sql(*(f"INSERT {name} VALUES (1)" for name in names))
        found = {"copy": _run_cpu_s(service, source, target)}
        source.sql(*(f"INSERT {name} VALUES (2)" for name in names))
        found["start, and a row for each"] = _run_cpu_s(service, source, target)
        with running(service):
            trepctl(service, "flush -limit 600")
            before = server_cpu_s(source) + server_cpu_s(target)
            ours = cost_of_command(service, "trepctl", "check").cpu_s
            return found | {"check": ours + server_cpu_s(source) + server_cpu_s(target) - before}


def server_uuids(count):
    """A hundred lone transactions, from a source whose GTID set has that many servers."""
    with _pair(purged=many_servers(count)) as (source, target, service):
        source.sql("CREATE TABLE bench.t (n INT PRIMARY KEY)")
        with running(service) as process:
            trepctl(service, "flush")
            servers, stored, ours = (source, target), _thl_bytes(service), process_cpu_s(process.pid)
            before = ours + sum(map(server_cpu_s, servers))
            for n in range(100):
                source.sql(f"INSERT bench.t VALUES ({n})")
                while target.sql("SELECT COUNT(*) FROM bench.t")[0][0] <= n:
                    time.sleep(0.01)
            print(f"    {count} servers: {(_thl_bytes(service) - stored) // 100} bytes of THL for each transaction")
            return {"apply": process_cpu_s(process.pid) + sum(map(server_cpu_s, servers)) - before}


def _thl_bytes(service):
    return sum(path.stat().st_size for path in service.thl_dir.glob("thl.data.*"))


SIZES = {keyless_deletes: 2000, prepared_xa: 200, savepoints: 2000, server_uuids: 100, tables: 500}


def compare(shape, size):
    small, large = shape(size), shape(10 * size)
    for step, cpu_s in small.items():
        figures = f"{cpu_s:.1f} s for {size}, {large[step]:.1f} s for {10 * size}, {large[step] / cpu_s:.1f}x"
        print(f"{shape.__name__}, {step}: {figures}", flush=True)


def run(scale):
    for shape, size in SIZES.items():
        compare(shape, max(1, int(size * scale)))
