"""A load in which a lost, repeated or torn transaction shows, in a sum that any reader can take."""

import threading
from contextlib import contextmanager

import pymysql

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
    return column_swap(chance) if chance.random() < 0.2 else table_swap(chance)


def column_swap(chance):
    insert = f"INSERT INTO pair VALUES ({chance.randrange(10**6)}, 0)"
    return [insert, "ALTER TABLE pair CHANGE a b INT AFTER a, CHANGE b a INT FIRST"]


def table_swap(chance):
    insert = f"INSERT INTO front VALUES ({chance.randrange(10**6)})"
    return [insert, "RENAME TABLE front TO spare, back TO front, spare TO back"]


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
