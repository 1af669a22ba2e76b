"""Copies from a source whose binlog_format is MIXED, as MariaDB's is by default."""

import random

import pytest

from tests.replicator.copy.test_under_load import SEED, finish_with_kills
from tests.replicator.copy.workload import Workload
from tests.support.running import log_of, settle, trepctl
from tests.support.waiting import wait_until

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def mixed(pair):
    pair[0].sql("SET GLOBAL binlog_format = MIXED")
    yield
    pair[0].sql("SET GLOBAL binlog_format = ROW")


def finish(copy):
    copy.to_source.hold_at = None
    trepctl(copy.service, "wait -state ONLINE -limit 90")
    settle(copy.service)
    assert copy.difference() is None


def test_each_table_has_a_transaction_of_its_own_and_follows_its_statements_at_once(copy):
    copy.fill("first", 20)
    copy.fill("second", 30_000)
    copy.service.time_scales["thl.mysql.client.stalls:_SILENCE_S"] = 30
    with copy.held_before_reading("second"):
        wait_until(lambda: copy.on_target() and copy.target.sql(f"SELECT 1 FROM {copy.schema}.first"))
        copy.sql("SET lock_wait_timeout = 5", "ALTER TABLE first ADD late INT", "UPDATE first SET n = n + 1")
        copy.sql("UPDATE second SET n = n + 1 WHERE id % 1000 = 0")
        finish(copy)
    assert log_of(copy.service).count("Copying ") == 1


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE first JOIN third USING (id) SET first.n = third.n + 5",
        "DELETE IGNORE FROM first WHERE id < 9",  # the rows that have children stay
    ],
)
def test_a_finished_table_starts_over_after_a_statement_that_depends_on_an_unfinished_one(copy, statement):
    copy.fill("first", 20)
    copy.fill("second", 30_000)
    copy.sql(
        "CREATE TABLE third (id INT PRIMARY KEY, n INT, FOREIGN KEY (id) REFERENCES first (id))",
        "INSERT third SELECT id, n FROM first WHERE id % 2",
    )
    copy.service.sections["copy"] = {"readers": 1}
    copy.service.time_scales["thl.mysql.client.stalls:_SILENCE_S"] = 30
    copy.service.save()
    with copy.held_before_reading("second"):
        copy.sql(statement)
        finish(copy)
    assert log_of(copy.service).count("Copying ") == 2


def test_it_ends_exact_under_load(copy):
    load = Workload(copy, SEED)
    copy.sql(
        "CREATE TABLE audit (n INT)",
        "CREATE TRIGGER noted AFTER DELETE ON item FOR EACH ROW INSERT audit VALUES (OLD.id)",
    )
    copy.service.sections["copy"] = {"rate": 1500}
    copy.service.time_scales["replicator.copy.reader:FIRST_ROWS"] = 0.01  # so that these tables share no view
    copy.service.save()
    with load.busy():
        finish_with_kills(copy, load, random.Random(SEED), ["service"])
    copy.service.catch_up()
    assert copy.difference() is None
