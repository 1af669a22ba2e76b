"""The first copy against kills, lost disks, DDL and busy sources."""

import re
import shutil
import threading
import time
from contextlib import ExitStack, suppress

import pymysql
import pytest

from tests.replicator.service.ledger import Ledger
from tests.support.compare import difference
from tests.support.product import log_position
from tests.support.running import log_of, running, settle, status, trepctl
from tests.support.waiting import wait_until

PROVISIONING = "GOING-ONLINE:PROVISIONING"
INDEXED = "(id INT PRIMARY KEY, n INT, note VARCHAR(200), KEY (n))"


def purge_binlogs(server):
    server.sql("FLUSH BINARY LOGS")
    newest = log_position(server)[0]
    wait_until(lambda: server.sql(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")[0][0] == newest)


@pytest.mark.full
def test_a_kill_at_four_fifths_of_a_table_costs_less_than_a_third_of_it(copy):
    copy.fill("large", 100_000, INDEXED)
    copy.service.time_scales["thl.mysql.client.stalls:_SILENCE_S"] = 30  # the held link is not to be replaced
    with copy.held(copy.to_source, "`id` > 82000"):
        count = f"SELECT COUNT(*) FROM {copy.schema}.large"
        wait_until(lambda: copy.on_target() and copy.target.sql(count)[0][0] >= 70_000)  # it loads while it is read
        now = status(copy.service)
        assert now["state"] == PROVISIONING
        assert re.match(rf"reading {copy.schema}.large: [78].,000 of about .* left; loading", now["snapshotProgress"])
        assert f"{copy.schema}.large: loading, " in trepctl(copy.service, "qs")
        copy.sql("UPDATE large SET id = 200000 - id WHERE id < 9", "UPDATE large SET id = -id WHERE id > 99990")
    done = copy.service.attempt("replicator", "run", "--once")
    assert done.returncode == 0, done.stderr
    kept = int(re.search(r"The copy goes on after ([\d,]+) rows", done.stderr)[1].replace(",", ""))
    whole = int(re.search(r"The snapshot is whole: ([\d,]+) rows", done.stderr)[1].replace(",", ""))
    assert kept >= 70_000 and whole - kept <= 30_000
    assert copy.difference() is None
    copy.service.output("thl", "verify")


def test_a_busy_source_ends_equal_after_kills(copy):
    copy.fill("large", 30_000, INDEXED)
    copy.fill("plain", 20_000, "(id INT, n INT, note VARCHAR(200)) ENGINE=MyISAM")
    ledger = Ledger(copy.source, f"{copy.schema}_ledger")
    copy.replica["do"].append(ledger.schema)
    copy.service.sections["thl"]["file_size"] = "1MB"
    copy.service.sections["copy"] = {"rate": 10_000}
    copy.service.save()
    with ledger.busy():
        with copy.held(copy.to_target, "ADD KEY"):
            assert status(copy.service)["state"] == PROVISIONING
            copy.sql("UPDATE plain SET n = n + 1 WHERE id < 9", "DELETE FROM large WHERE id < 9")
        with running(copy.service):
            ledger.await_progress(copy.target)
            assert status(copy.service)["snapshotProgress"] == "NONE"
    copy.service.catch_up()
    assert difference(copy.source, copy.target, copy.schema, ledger.schema) is None


@pytest.mark.full
def test_the_source_may_purge_its_binlogs_and_restart_during_the_copy(copy):
    copy.fill("large", 20_000, INDEXED)
    copy.service.sections["copy"] = {"rate": 2000}
    copy.service.save()
    with running(copy.service, state=PROVISIONING):
        wait_until(lambda: "large" in copy.on_target())
        purge_binlogs(copy.source)
        copy.sql("DELETE FROM large WHERE id % 1000 = 1")
        copy.source.kill()
        copy.source.start()
        copy.sql("DELETE FROM large WHERE id % 1000 = 2")
        trepctl(copy.service, "wait -state ONLINE -limit 90")
        settle(copy.service)
    assert log_of(copy.service).count("Copying 1 tables") == 1
    assert copy.difference() is None


@pytest.mark.full
def test_a_link_that_stalls_in_the_middle_of_a_piece_costs_that_piece(copy):
    copy.fill("large", 100_000, "(id INT, n INT, note VARCHAR(200))")  # more than the sockets hold
    copy.sql("UPDATE large SET note = 'the link stalls here' WHERE id = 2000", "FLUSH BINARY LOGS")
    copy.to_source.stall_at = b"the link stalls here"
    with running(copy.service):
        settle(copy.service)
    assert "has stalled" in log_of(copy.service)
    assert copy.difference() is None


def test_rows_that_a_kill_left_in_a_table_without_transactions_are_not_doubled(copy):
    copy.fill("plain", 20_000, "(id INT, n INT, note VARCHAR(200)) ENGINE=MyISAM")
    with copy.held(copy.to_target, "DELETE FROM `" + copy.schema):
        copy.target.sql(f"INSERT {copy.schema}.plain VALUES (1, 0, 'of an earlier try')")
    copy.service.catch_up()
    assert copy.difference() is None


@pytest.mark.full
def test_a_lost_log_goes_on_after_a_whole_copy_and_never_after_part_of_one(copy):
    copy.fill("large", 30_000, INDEXED)
    with copy.held(copy.to_target, "ADD KEY"):
        pass
    shutil.rmtree(copy.service.thl_dir)
    assert "A snapshot was loaded only in part" in copy.refusal()
    assert copy.on_target() == {"large"}

    copy.target.sql(f"DROP TABLE {copy.schema}.large")
    with running(copy.service, state="OFFLINE:ERROR"):
        for words in ("offline", "reset -y", "online", "wait -state ONLINE -limit 90"):
            trepctl(copy.service, words)
    shutil.rmtree(copy.service.thl_dir)
    copy.sql("DELETE FROM large WHERE id < 5")
    done = copy.service.attempt("replicator", "run", "--once")
    assert done.returncode == 0 and "Copying" not in done.stderr, done.stderr
    assert copy.difference() is None


FULL = pytest.mark.full
DDL = {
    "swap": ["RENAME TABLE last TO spare, other TO last, spare TO other"],  # which no server notices by itself
    "key": ["ALTER TABLE last DROP PRIMARY KEY, ADD PRIMARY KEY (n, id)", "CREATE VIEW seen AS SELECT n FROM last"],
    "index": ["ALTER TABLE last DROP KEY n"],
    "values": ["ALTER TABLE last ADD serial_number INT AUTO_INCREMENT UNIQUE"],
    "truncate": ["TRUNCATE last", "INSERT last VALUES (1, 1, 'new'), (99999, 1, 'new')"],
    "drop": ["DROP TABLE last"],
    "child": ["CREATE TABLE c (id INT, FOREIGN KEY (id) REFERENCES last (id))", "INSERT c VALUES (11999)"],
    "minimal": ["SET binlog_row_image = MINIMAL", "UPDATE last SET id = -1 WHERE id = 11999"],
}


@pytest.mark.parametrize("case", [case if case == "key" else pytest.param(case, marks=FULL) for case in DDL])
def test_a_change_that_a_half_copied_table_cannot_take_as_it_is(copy, case):
    copy.fill("other", 50)
    copy.fill("last", 12_000, INDEXED)
    copy.service.sections["copy"] = {"rate": 3000}
    copy.service.save()
    with running(copy.service, state=PROVISIONING):
        wait_until(lambda: "last" in copy.on_target() and copy.target.sql(f"SELECT 1 FROM {copy.schema}.last LIMIT 1"))
        copy.sql(*DDL[case])
        trepctl(copy.service, "wait -state ONLINE -limit 90")
        settle(copy.service)
    assert copy.difference() is None


def test_other_ddl_follows_the_copy_with_the_names_of_its_time(copy):
    copy.fill("gate", 3)
    copy.service.sections["targets.events"] = {"type": "stdout", "do": [copy.schema]}
    copy.service.save()
    with copy.held_before_reading("gate"):
        copy.sql("CREATE TABLE late (a INT)", "INSERT late VALUES (1)", "ALTER TABLE late CHANGE a b INT")
        copy.sql("CREATE TABLE IF NOT EXISTS gate (id INT)", "UPDATE gate SET note = 'new' WHERE id = 1")
        copy.to_source.hold_at = None
        trepctl(copy.service, "wait -state ONLINE -limit 90")
        settle(copy.service)
    said = log_of(copy.service)
    assert "afresh" not in said
    assert '"after":{"a":1}' in said and '"after":{"id":1,"n":0,"note":"new"}' in said
    assert copy.difference() is None


def test_ddl_while_the_definitions_are_read_is_in_the_copy(copy):
    copy.fill("item", 3)
    with copy.held(copy.to_source, "information_schema.routines"):
        copy.sql("ALTER TABLE item DROP n", "CREATE TABLE late (a INT)", "CREATE VIEW seen AS SELECT a FROM late")
        copy.to_source.hold_at = None
        trepctl(copy.service, "wait -state ONLINE -limit 90")
    assert copy.difference() is None


def test_neither_a_long_query_nor_a_table_that_always_has_a_writer_holds_the_copy_up(copy):
    copy.fill("item", 3)
    copy.fill("hot", 3)
    stop = threading.Event()

    def overlap():
        with copy.source.connect(database=copy.schema) as one, copy.source.connect(database=copy.schema) as other:
            for connection in (one, other):
                connection.query("SET lock_wait_timeout = 1")
            while not stop.is_set():
                for row, (opening, closing) in enumerate([(one, other), (other, one)], 1):
                    timer = threading.Timer(0.1, closing.commit)
                    timer.start()
                    opening.begin()
                    with suppress(pymysql.OperationalError):
                        opening.query(f"UPDATE hot SET n = n + 1 WHERE id = {row}")
                    timer.join()

    def sleep(connection):
        with suppress(pymysql.OperationalError):  # it is killed
            connection.query("SELECT SLEEP(600) FROM item WHERE id = 1")

    with copy.source.connect(database=copy.schema) as slow:
        threads = [threading.Thread(target=overlap), threading.Thread(target=sleep, args=[slow])]
        for thread in threads:
            thread.start()
        try:
            copy.service.catch_up()
        finally:
            stop.set()
            copy.source.sql(f"KILL {slow.thread_id()}")
            for thread in threads:
                thread.join()
    copy.service.catch_up()
    assert copy.difference() is None


def test_a_prepared_xa_transaction_is_waited_for(copy):
    copy.fill("item", 3)
    copy.sql("XA START 'x'", "UPDATE item SET n = 7", "XA END 'x'", "XA PREPARE 'x'")
    with running(copy.service, state=None):
        try:
            wait_until(lambda: "XA RECOVER" in log_of(copy.service))
        finally:
            copy.sql("XA COMMIT 'x'")
        trepctl(copy.service, "wait -state ONLINE -limit 90")
        settle(copy.service)
    assert copy.difference() is None


def test_a_cut_connection_costs_the_piece_in_hand(copy):
    copy.fill("item", 3)
    with copy.held_before_reading("item"):
        for number, user, *_ in copy.source.sql("SHOW PROCESSLIST"):
            with suppress(pymysql.OperationalError):  # the one that listed them has gone
                copy.source.sql(f"KILL {number}" if user == "root" else "DO 0")
        copy.to_source.hold_at = None
        trepctl(copy.service, "wait -state ONLINE -limit 90")
    assert copy.difference() is None


@pytest.mark.full
def test_the_readers_back_off_while_the_source_is_busy(copy):
    copy.fill("large", 60_000)
    copy.service.sections["copy"] = {"busy_threads": 12}
    copy.service.time_scales["replicator.copy.pace:_REST_PER_SECOND"] = 10_000
    copy.service.save()
    with ExitStack() as busy:
        for connection in (busy.enter_context(copy.source.connect()) for _ in range(12)):
            connection._execute_command(pymysql.constants.COMMAND.COM_QUERY, "DO SLEEP(600)")
            busy.callback(copy.source.sql, f"KILL {connection.thread_id()}")
        with running(copy.service, state=PROVISIONING):
            wait_until(lambda: "waiting for a quieter source" in status(copy.service)["snapshotProgress"])
            time.sleep(3)
            assert copy.target.sql(f"SELECT COUNT(*) FROM {copy.schema}.large")[0][0] < 30_000
            busy.close()
            trepctl(copy.service, "wait -state ONLINE -limit 90")
    assert copy.difference() is None
