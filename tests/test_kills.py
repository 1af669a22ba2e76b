"""kill -9 of the service and of each server, under a load in which a lost, repeated or torn transaction shows."""

import random
import threading
import time
from contextlib import contextmanager, suppress

import pymysql
import pytest

from tests.support.compare import difference
from tests.support.product import log_position, mysql_service
from tests.support.servers import Server
from tests.support.waiting import wait_until

SCHEMA = [
    "CREATE DATABASE bank",
    "CREATE TABLE bank.account (id INT PRIMARY KEY, balance INT, moves INT)",
    "INSERT INTO bank.account VALUES " + ",".join(f"({n}, 0, 0)" for n in range(20)),
    "CREATE TABLE bank.entry (amount INT)",
    "CREATE TABLE bank.scan (id INT PRIMARY KEY, image LONGBLOB)",
    "INSERT INTO bank.scan VALUES (0, ''), (1, ''), (2, ''), (3, '')",
    "CREATE TABLE bank.front (n INT)",
    "CREATE TABLE bank.back (n INT)",
    "CREATE TABLE bank.pair (a INT, b INT)",
]
WHOLE = """
    SELECT SUM(balance), SUM(moves) - 2 * (SELECT COUNT(*) FROM bank.entry),
        (SELECT COUNT(DISTINCT LEFT(image, 8)) FROM bank.scan) > 1
    FROM bank.account
"""


def transfer(chance):
    amount, (payer, payee) = chance.randrange(1, 4), chance.sample(range(20), 2)
    return [
        f"UPDATE account SET balance = balance - {amount}, moves = moves + 1 WHERE id = {payer}",
        f"INSERT INTO entry VALUES ({amount})",
        f"UPDATE account SET balance = balance + {amount}, moves = moves + 1 WHERE id = {payee}",
    ]


def payments(chance, xa):
    if (kind := chance.random()) < 0.01:  # several fragments
        rescan = f"UPDATE scan SET image = REPEAT('{chance.randrange(10**8):08}', 60000)"
        return ["BEGIN", *transfer(chance), rescan, *transfer(chance), "COMMIT"]
    if kind < 0.1:
        return ["SET binlog_format = STATEMENT", "BEGIN", *transfer(chance), "COMMIT", "SET binlog_format = ROW"]
    if kind < 0.2 and xa:
        decision = chance.choice(["COMMIT", "ROLLBACK"])
        return ["XA START 'x'", *transfer(chance), "XA END 'x'", "XA PREPARE 'x'", f"XA {decision} 'x'"]
    return ["BEGIN", *transfer(chance), "COMMIT"]


def swaps(chance):
    """Each succeeds a second time, and leaves every definition as it was."""
    n = chance.randrange(10**6)
    if chance.random() < 0.2:
        return [f"INSERT INTO pair VALUES ({n}, 0)", "ALTER TABLE pair CHANGE a b INT AFTER a, CHANGE b a INT FIRST"]
    return [f"INSERT INTO front VALUES ({n})", "RENAME TABLE front TO spare, back TO front, spare TO back"]


@contextmanager
def repeatedly(server, action, pause_s):
    """Runs `action` on a cursor in a thread, through the server's deaths. Any other failure is raised at the end."""
    done, failures, runs = threading.Event(), [], []

    def work():
        while not done.wait(pause_s):
            try:
                with server.connect(database="bank") as connection, connection.cursor() as cursor:
                    while not done.wait(pause_s):
                        runs.append(action(cursor))
            except pymysql.Error as error:
                if error.args[0] not in (0, 1053, 2003, 2006, 2013):
                    failures.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield runs
    finally:
        done.set()
        thread.join()
    assert runs
    assert not failures


def look(cursor):
    cursor.execute(WHOLE)
    return cursor.fetchone()


def applied(target):
    with suppress(pymysql.Error):
        return target.sql("SELECT seqno FROM tungsten_kills.trep_commit_seqno")[0][0]
    return -1


@pytest.mark.parametrize(
    ("version", "gtid", "mode", "service_kills", "server_kills"),
    [
        ("8.4", True, "binlog", 5, 1),
        pytest.param("8.4", True, "binlog", 30, 4, marks=pytest.mark.full),
        pytest.param("8.4", False, "binlog", 30, 4, marks=pytest.mark.full),
        pytest.param("mariadb", True, "binlog", 30, 4, marks=pytest.mark.full),
        pytest.param("8.4", True, "sql", 30, 4, marks=pytest.mark.full),
    ],
)
def test_nothing_is_lost_repeated_or_torn(version, gtid, mode, service_kills, server_kills):
    seed = random.randrange(10**9)
    print("seed", seed)
    chance, paying, swapping = (random.Random(seed + n) for n in range(3))

    def pay(cursor):
        # MariaDB's XA PREPARE and its binlog can disagree after a crash of the source.
        if (xa := version != "mariadb") and cursor.execute("XA RECOVER"):
            cursor.execute("XA COMMIT 'x'")
        for statement in payments(paying, xa):
            cursor.execute(statement)

    def swap(cursor):
        for statement in swaps(swapping):
            cursor.execute(statement)

    with Server(version, "--sync-binlog=1", gtid=gtid) as source, Server(version, gtid=gtid) as target:
        start = "{}:{}".format(*log_position(source))
        source.sql(*SCHEMA)
        victims = [None] * service_kills + [source, target] * server_kills
        chance.shuffle(victims)
        with mysql_service("kills", source, target, start, mode, file_size="1MB") as service:
            service.catch_up()
            process = service.start()

            def await_progress():
                seqno = applied(target)
                wait_until(lambda: applied(target) > seqno or "stopped" in log.read_text())
                assert "stopped" not in log.read_text()

            log = service.home / "service.log"
            try:
                with (
                    repeatedly(source, pay, 0.01),
                    repeatedly(source, swap, 0.1),
                    repeatedly(target, look, 0.02) as sights,
                ):
                    for victim in victims:
                        if chance.random() < 0.8:  # else it may still be starting, or recovering
                            await_progress()
                        time.sleep(chance.random())
                        (victim or process).kill()
                        if victim:
                            victim.start()
                        else:
                            process.wait()
                            process = service.start()
                    await_progress()
            finally:
                process.kill()
                process.wait()
                print(log.read_text())
            if source.sql("XA RECOVER"):
                source.sql("XA COMMIT 'x'")
            service.catch_up(timeout=900)
            service.output("thl", "verify")
        assert set(sights) == {(0, 0, 0)}
        assert difference(source, target, "bank") is None
