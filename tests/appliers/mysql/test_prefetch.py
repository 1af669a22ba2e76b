"""A target whose data exceeds its buffer pool has its pages read ahead, and ends the same as without."""

import random
import re

import pytest

from appliers.mysql.prefetch.prefetcher import spare_connections
from tests.support.compare import difference
from tests.support.running import running, settle, trepctl

ROWS = 3000
SMALL_POOL = (
    *("--innodb-buffer-pool-size=6M", "--loose-innodb-change-buffering=none", "--performance-schema=ON"),
    "--innodb-stats-auto-recalc=OFF",  # so that the statistics stay those of empty tables
)
DIGESTS = "performance_schema.events_statements_summary_by_digest"
PAD = "pad VARCHAR(2000) CHARSET latin1, n INT"
TABLES = {  # each with the values of row `i`, before its padding
    "plain": (f"(id INT PRIMARY KEY, state INT, {PAD}, KEY (state))", "i, i % 2"),
    "text": (f"(id VARCHAR(40) PRIMARY KEY, state INT UNIQUE, {PAD})", "HEX(CRC32(i)), i"),
    "pair": (f"(id INT, state DATETIME, {PAD}, PRIMARY KEY (state, id), KEY (n))", "i, '2020-01-01' + INTERVAL i DAY"),
    "parts": (f"(id INT PRIMARY KEY, state INT, {PAD}, KEY (state)) PARTITION BY HASH (id) PARTITIONS 3", "i, NULL"),
    "child": (f"(id INT PRIMARY KEY, state INT, {PAD}, FOREIGN KEY (state) REFERENCES plain (id))", "i, i"),
}


def fill(scene):
    digits = "(" + " UNION ".join(f"SELECT {n} d" for n in range(60)) + ")"
    numbers = f"(SELECT a.d * 60 + b.d i FROM {digits} a, {digits} b) numbers WHERE i < {ROWS}"
    for name, (definition, values) in TABLES.items():
        scene.on_source(
            f"CREATE TABLE {name} {definition}", f"INSERT {name} SELECT {values}, REPEAT('p', 2000), i FROM {numbers}"
        )
    scene.service.catch_up()


def write_backlog(scene, image="FULL"):
    chance, statements = random.Random(image), [f"SET binlog_row_image = {image}"]
    for turn in range(120):
        i, new = chance.randrange(ROWS), chance.randrange(10**6, 10**9)
        statements += [
            "BEGIN",
            f"UPDATE plain SET state = 1 - state WHERE id = {i}",
            f"UPDATE text SET n = {new} WHERE id = HEX(CRC32({i}))",
            f"INSERT text VALUES (HEX(CRC32({new})), {new}, '', 0)",
            f"UPDATE pair SET n = {new} WHERE state = '2020-01-01' + INTERVAL {i} DAY",
            f"UPDATE parts SET state = {turn} WHERE id = {i}",
            f"DELETE FROM child WHERE id = {i}",
            f"INSERT child VALUES ({new}, {chance.randrange(ROWS)}, '', 0)",
            "COMMIT",
        ]
    scene.on_source(*statements)


def prefetch_of(scene):
    """Applies the backlog, and gives the lookups and errors that `trepctl perf` then shows."""
    with running(scene.service):
        settle(scene.service)
        found = re.search(r"(\d+) lookups, \d+ pages read, (\d+) errors", trepctl(scene.service, "perf"))
    return (int(found[1]), int(found[2])) if found else None


def examined(scene):
    """How many rows the lookups have read, by the start of their text."""
    lookups = f"digest_text LIKE 'SELECT % FROM `{scene.schema}`%`t`%WHERE `t`%'"
    totals = f"SELECT LEFT(digest_text, 110), SUM(sum_rows_examined) FROM {DIGESTS} WHERE {lookups} GROUP BY 1"
    return dict(scene.target.sql(totals))


@pytest.fixture
def cold_scene(new_scene, servers):
    def new(version="8.4", mode="auto"):
        scene = new_scene(version, mode, target=servers(version, *SMALL_POOL, role="target"))
        fill(scene)
        return scene

    return new


@pytest.mark.parametrize(
    ("version", "mode"),
    [
        ("8.4", "binlog"),
        *(
            pytest.param(*each, marks=pytest.mark.full)
            for each in [("mariadb", "sql"), ("5.7", "binlog"), ("9.6", "sql")]
        ),
    ],
)
def test_each_kind_of_key_is_looked_up_without_a_scan(cold_scene, version, mode):
    scene, scans = cold_scene(version, mode), []
    for image in ("FULL", "MINIMAL"):
        write_backlog(scene, image)
        scene.target.sql(f"TRUNCATE {DIGESTS}")
        lookups, errors = prefetch_of(scene)
        assert (lookups > 100, errors) == (True, 0)
        assert sum(examined(scene).values()) > 0
        scans += [text for text, rows in examined(scene).items() if rows > 5 * lookups]
    assert difference(scene.source, scene.target, scene.schema) is None
    assert not scans


@pytest.mark.full
def test_it_gives_way_and_its_failures_stop_nothing(cold_scene):
    scene = cold_scene()
    write_backlog(scene)
    scene.target.sql("SET GLOBAL max_connections = 12")
    try:
        assert prefetch_of(scene) == (0, 0)
    finally:
        scene.target.sql("SET GLOBAL max_connections = DEFAULT")
    scene.on_target("ALTER TABLE plain ALTER INDEX state INVISIBLE")  # so that a lookup in it is an error
    write_backlog(scene, "NOBLOB")
    lookups, errors = prefetch_of(scene)
    assert (lookups > 100, errors > 0) == (True, True)
    scene.on_target("ALTER TABLE plain ALTER INDEX state VISIBLE")
    assert difference(scene.source, scene.target, scene.schema) is None


def test_a_warm_target_gets_no_lookup(scene):
    scene.on_source("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT t VALUES (0)")
    scene.service.catch_up()
    scene.on_source("BEGIN", *(f"INSERT t VALUES ({n})" for n in range(1, 500)), "COMMIT")
    assert prefetch_of(scene) is None


@pytest.mark.parametrize(
    ("most", "in_use", "most_of_account", "spare"), [(151, 5, 0, 34), (151, 140, 0, 0), (151, 5, 10, 2), (151, 5, 4, 0)]
)
def test_spare_connections(most, in_use, most_of_account, spare):
    assert spare_connections(most, in_use, most_of_account) == spare
