"""A write load that moves keys, swaps unique values, cascades and runs DDL."""

import random
import threading
import time
from contextlib import contextmanager, nullcontext

import pymysql

ROWS = 3000
_SERVER_GONE = (2003, 2006, 2013)
_MAY_FAIL = (1062, 1451, 1452, 1213)  # a key that is taken, a parent that is gone, and a deadlock


class Workload:
    def __init__(self, copy, seed):
        self._copy, self._random = copy, random.Random(seed)
        self.transactions = 0
        self._in_ddl, self._was_killed = threading.Lock(), False
        copy.fill("item", ROWS, "(id INT PRIMARY KEY, n INT, note VARCHAR(200), KEY (n))")
        copy.sql(
            "ALTER TABLE item ADD code INT UNIQUE",
            "UPDATE item SET code = id",
            "CREATE TABLE tag (name VARCHAR(20), at DATE, n INT, PRIMARY KEY (name, at))",
            "INSERT tag SELECT IF(id % 2, UPPER(LEFT(note, 3)), LEFT(note, 3)), FROM_DAYS(730000 + id), n FROM item",
            "CREATE TABLE parent (id INT PRIMARY KEY, n INT)",
            "INSERT parent SELECT id, n FROM item",
            "CREATE TABLE child (id INT PRIMARY KEY, parent INT,"
            " FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
            "INSERT child SELECT id, 1 + id * 7 % 1000 FROM item",
            "CREATE TABLE remark (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id))",
            "INSERT remark SELECT id, 2000 + id % 50 FROM item WHERE id < 200",
            "CREATE TABLE bag (n INT)",
            "INSERT bag SELECT n FROM item WHERE id < 200",
            "ANALYZE TABLE item, tag, parent, child",
        )

    def _transaction(self):
        one, other = (self._random.randint(1, ROWS + 200) for _ in range(2))
        name, new_name = (f"{self._random.randrange(4096):03x}" for _ in range(2))
        return self._random.choice(
            [
                [f"UPDATE item SET id = {other} WHERE id = {one}"],
                [f"UPDATE item SET n = n + 1 WHERE id BETWEEN {one} AND {one + 300}"],
                [f"DELETE FROM item WHERE id = {one}", f"INSERT item (id, n) VALUES ({other}, 1)"],
                [
                    f"SELECT @a := MAX(IF(id = {one}, code, NULL)), @b := MAX(IF(id = {other}, code, NULL))"
                    f" FROM item WHERE id IN ({one}, {other})",
                    f"UPDATE item SET code = NULL WHERE id = {one}",
                    f"UPDATE item SET code = @a WHERE id = {other}",
                    f"UPDATE item SET code = @b WHERE id = {one}",
                ],
                [f"UPDATE tag SET name = '{new_name.upper()}', n = n + 1 WHERE name = '{name}'"],
                [f"DELETE FROM parent WHERE id = {one}", f"INSERT parent (id) VALUES ({other})"],
                [f"UPDATE parent SET id = {other} WHERE id = {one}"],
                [f"REPLACE child VALUES ({one}, {other})"],
                [f"REPLACE remark VALUES ({one % 300}, {other})"],
                [f"INSERT bag VALUES ({one % 97})", f"DELETE FROM bag WHERE n = {other % 97} LIMIT 1"],
                ["SAVEPOINT s", f"DELETE FROM item WHERE id = {one}", "ROLLBACK TO s", "INSERT bag VALUES (1)"],
            ]
        )

    def _ddl(self):
        return self._random.choice(
            [
                ["ALTER TABLE item ADD extra INT DEFAULT 4 FIRST", "ALTER TABLE item DROP extra"],
                ["CREATE INDEX by_n ON tag (n)", "DROP INDEX by_n ON tag"],
                ["RENAME TABLE tag TO label", "RENAME TABLE label TO tag"],
                ["CREATE TABLE twin LIKE item", "INSERT twin SELECT * FROM item LIMIT 5", "DROP TABLE twin"],
                ["ALTER TABLE parent COMMENT 'altered'"],
            ]
        )

    def _write(self, stop, failures):
        while not stop.is_set():
            try:
                with self._copy.source.connect(database=self._copy.schema) as connection:
                    while not stop.wait(0.01):
                        self._write_once(connection)
            except Exception as error:
                if not (self._was_killed and error.args and error.args[0] in _SERVER_GONE):
                    failures.append(error)
                    return
                time.sleep(0.2)

    def _write_once(self, connection):
        is_ddl = self._random.random() < 0.01
        try:
            with self._in_ddl if is_ddl else nullcontext():
                for sql in self._ddl() if is_ddl else ["BEGIN", *self._transaction(), "COMMIT"]:
                    connection.query(sql)
        except pymysql.DatabaseError as error:
            if error.args[0] not in _MAY_FAIL:
                raise
            connection.query("ROLLBACK")
        self.transactions += 1

    def restart_source(self):
        """By kill -9, at any moment but in a series of DDL, whose later steps the load relies on."""
        with self._in_ddl:
            self._was_killed = True
            self._copy.source.kill()
        self._copy.source.start()

    @contextmanager
    def busy(self):
        stop, failures = threading.Event(), []
        (thread := threading.Thread(target=self._write, args=(stop, failures))).start()
        try:
            time.sleep(0.1)
            yield
        finally:
            stop.set()
            thread.join()
        assert not failures
