"""`thl undo` beside `mariadb-binlog --flashback`, on the same changes: making the script, and then running it."""

import os
import subprocess
import sys
from typing import NamedTuple

from tests.benchmarks.costs import server_cpu_s
from tests.support.product import Service, log_position, login
from tests.support.servers import Server, binary
from tests.support.waiting import wait_until

ROWS = 1_000_000
TABLE = "CREATE TABLE item (id INT PRIMARY KEY, stock INT NOT NULL, price DECIMAL(8,2), name VARCHAR(60), at DATETIME)"
FILL = """INSERT INTO item
    SELECT seq, seq % 1000 + 1, seq % 99991 / 7, SHA1(seq), '2026-01-01' + INTERVAL seq * 7 SECOND FROM seq_{}_to_{}"""
# A child's peak includes that of the process that forked it, so a small one does.
MEASURE = """import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[3:], stdin=open(sys.argv[1], 'rb'), stdout=open(sys.argv[2], 'wb'))
_, status, usage = os.wait4(child.pid, 0)
print(status, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10)"""


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    megabytes: float


def run(scale: float) -> None:
    rows = int(ROWS * scale)
    one_by_one = f"FOR n IN 1..{rows // 50} DO UPDATE item SET stock = 0 WHERE id = n * 50; END FOR"
    with Server("mariadb", "--innodb-buffer-pool-size=512M") as server:
        server.sql("CREATE DATABASE bench", "USE bench", TABLE)
        server.sql("SET GLOBAL max_allowed_packet = 1073741824")  # flashback puts all of a statement's rows in one
        _compare(server, f"INSERT of {rows:,} rows", FILL.format(1, rows))
        server.sql("USE bench", FILL.format(1, rows))
        _compare(server, "UPDATE of one column", "UPDATE item SET stock = 0")
        _compare(
            server, "The same, and 1% more rows since", "UPDATE item SET stock = 0", later=(rows + 1, rows * 101 // 100)
        )
        _compare(server, "DELETE", "DELETE FROM item")
        _compare(server, f"{rows // 50:,} transactions of one UPDATE", one_by_one)


def _compare(server, title, mistake, later=None):
    """Each script starts from the same mistake, is logged as it runs, and must restore the table's checksum."""
    checksum = server.sql("FLUSH LOGS", "CHECKSUM TABLE bench.item")
    file, offset = log_position(server)
    server.sql("USE bench", mistake, "FLUSH LOGS")
    binlog = server.sql("SELECT @@log_bin_basename")[0][0] + file[file.rindex(".") :]
    if later:  # `thl undo` searches them for conflicts
        server.sql("USE bench", FILL.format(*later), "SET sql_log_bin = 0", f"DELETE FROM item WHERE id >= {later[0]}")
    client = [binary("mariadb", "mysql"), "--no-defaults", "-h127.0.0.1", f"-P{server.port}", "-uroot"]
    client += ["--binary-mode", "--max-allowed-packet=1G"]
    with Service("bench", {"source": {**login(server), "start": f"{file}:{offset}"}}) as service:
        service.catch_up()
        ours = ["thl", "undo", "-conf", service.config, "-high" if later else "-low", "0"]
        commands = {
            "flashback": [binary("mariadb", "mariadb-binlog"), "--no-defaults", "--flashback", binlog],
            "thl undo": ours,
            "thl undo -no-triggers": [*ours, "-no-triggers"],
        }
        print(title)
        script, totals = service.home / "undo.sql", {}
        for label, command in commands.items():
            if totals:
                server.sql("USE bench", "SET sql_log_bin = 0", mistake)
            wait_until(lambda: int(server.sql("SHOW STATUS LIKE 'Innodb_history_list_length'")[0][1]) == 0, 300)
            made, server_s = _measure(command, os.devnull, script), server_cpu_s(server)
            ran = _measure(client, script, os.devnull)
            ran_cpu_s = ran.cpu_s + server_cpu_s(server) - server_s
            assert server.sql("CHECKSUM TABLE bench.item") == checksum, label
            totals[label] = made.seconds, made.seconds + ran.seconds
            made_speed, speed = (theirs / own for theirs, own in zip(totals["flashback"], totals[label], strict=True))
            print(
                f"  {label:<22}made in {made.seconds:5.2f} s ({made_speed:.2f}x; CPU {made.cpu_s:5.2f} s, "
                f"{made.megabytes:3.0f} MB), restored in {totals[label][1]:5.2f} s ({speed:.2f}x; "
                f"CPU {made.cpu_s + ran_cpu_s:5.2f} s), a script of {script.stat().st_size >> 20} MB",
                flush=True,
            )


def _measure(command, stdin, stdout):
    said = subprocess.run([sys.executable, "-c", MEASURE, stdin, stdout, *command], stdout=subprocess.PIPE, check=True)
    status, *cost = said.stdout.split()
    assert status == b"0", command
    return Cost(*map(float, cost))
