"""`thl analyze` beside `mysqlbinlog -v`, on files of 50 MB that MySQL 8.4 wrote, and its memory at ten times that."""

import os
import statistics
import subprocess
import time

from tests.support.binlogs import peak_memory, record
from tests.support.servers import Server, binary

FILE_BYTES = 50 << 20
SCHEMA = """
CREATE DATABASE bench; USE bench;
CREATE TABLE wide (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL);
CREATE TABLE narrow (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(20));
INSERT INTO wide WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
    SELECT i, i, SHA2(i, 384), SHA2(i, 224) FROM n;
INSERT INTO narrow (name) SELECT 'name' FROM wide;
"""
OLTP = """
START TRANSACTION; UPDATE wide SET k = k + 1 WHERE id = i; UPDATE wide SET c = SHA2(k, 384) WHERE id = 999 - i;
DELETE FROM wide WHERE id = i; INSERT INTO wide VALUES (i, i + @round, SHA2(i, 384), SHA2(i, 224)); COMMIT;
"""
LOADS = {  # the binlog format, how many times a round runs it, and the SQL
    "OLTP writes": ("ROW", 1000, OLTP),
    "large transactions": ("ROW", 50, "UPDATE narrow SET name = CONCAT(@round, '-', i) WHERE id <= 1000;"),
    "single-row inserts": ("ROW", 1000, "INSERT INTO narrow (name) VALUES ('name');"),
    "statement format": ("STATEMENT", 1000, OLTP),
}


def run(scale: float) -> None:
    with Server("8.4", "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0") as server:
        server.script(SCHEMA)
        for name, load in LOADS.items():
            path = _write(server, FILE_BYTES * scale, *load)
            commands = ["thl", "analyze", path], [binary("8.4", "mysqlbinlog"), "--no-defaults", "-v", path]
            rounds = [[_timed(command) for command in commands] for _ in range(3)]
            (ours, our_cpu), (theirs, their_cpu) = (
                map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
            )
            memory = [_memory(file) >> 20 for file in (path, _tenfold(server, path))]
            print(
                f"{name:<20}{theirs / ours:5.2f}x mysqlbinlog -v ({ours:.2f} s against {theirs:.2f} s; "
                f"{their_cpu / our_cpu:.2f}x by CPU time) on {path.stat().st_size >> 20} MB, "
                f"in {memory[0]} MB of memory, and {memory[1]} MB at ten times the size"
            )


def _write(server, size, binlog_format, repeats, sql):
    loop = f"BEGIN DECLARE i INT DEFAULT 0; WHILE i < {repeats} DO {sql} SET i = i + 1; END WHILE; END"
    server.sql("USE bench", "DROP PROCEDURE IF EXISTS work", f"CREATE PROCEDURE work() {loop}")

    def fill():
        while (written := server.sql("SHOW BINARY LOG STATUS")[0][1]) < size:
            server.sql(f"SET binlog_format = {binlog_format}, @round = {written}", "CALL bench.work()")

    return record(server, fill)


def _tenfold(server, path):
    """The same transactions ten times over."""
    data, larger = path.read_bytes(), server.home / "tenfold"
    start = server.sql(f"SHOW BINLOG EVENTS IN '{path.name}' LIMIT 2, 1")[0][1]
    with larger.open("wb") as file:
        file.writelines([data[:start], *[data[start:]] * 10])
    return larger


def _memory(path):
    status, memory, errors = peak_memory(path)
    assert status == 0, errors
    return memory


def _timed(command):
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime
