"""Crossed changes: the default stops, and a policy makes both servers end alike and keeps what lost."""

import re

import pytest

from tests.appliers.mysql.conflicts.sites import POLICIES, Sites
from tests.support.api import downstream, get, serve
from tests.support.product import log_position
from tests.support.running import flush, running, settle, skip_stop, status
from tests.support.waiting import wait_until

full = pytest.mark.full
ITEMS = (
    "CREATE TABLE item (id INT PRIMARY KEY, code INT UNIQUE, note VARCHAR(20), at INT)",
    "INSERT INTO item VALUES (1, 1, 'old', 0), (2, 2, 'old', 0), (3, 3, 'old', 0), (4, 4, 'old', 0), (5, 5, 'old', 0)",
)
FAMILIES = [
    ("8.4", "binlog"),
    *(pytest.param(*each, marks=full) for each in [("8.4", "sql"), ("5.7", "binlog"), ("mariadb", "binlog")]),
]


@pytest.fixture
def new_sites(servers, stack):
    def make(*statements, version="8.4", options=(), **keys):
        sites = Sites(
            stack, *(servers(version, *options, role=role) for role in ("source", "target")), *statements, **keys
        )
        for service in sites.services:
            service.catch_up()
        return sites

    return make


def refusal(service):
    done = service.attempt("replicator", "run", "--once")
    assert done.returncode == 1, done.stderr
    return done.stderr


def test_crossed_updates_stop_both_ways_until_a_policy_decides(new_sites):
    sites = new_sites(*ITEMS)
    sites.on(sites.a, "UPDATE item SET note = 'fine' WHERE id = 2", "UPDATE item SET note = 'Paris' WHERE id = 1")
    sites.on(sites.b, "UPDATE item SET note = 'Rome' WHERE id = 1")
    for service in (sites.west, sites.east):
        told = refusal(service)
        assert all(word in told for word in ("Conflict on a row", "note=old", "note=Paris", "note=Rome", "on_conflict"))
    assert sites.on(sites.b, "SELECT note FROM item WHERE id < 3") == (("Rome",), ("fine",))

    sites.set_policies("Source", "target")
    port = serve(sites.east)
    with running(sites.east), running(sites.west):
        sites.come_to_rest(settle)
        assert status(sites.east)["conflicts"] == status(sites.west)["conflicts"] == "1"
        assert re.search(r"^replicator_target_conflicts_total.* 1.0$", get(port, "/metrics")[1], re.MULTILINE)
    sites.assert_alike()
    lost = {"id": "1", "code": "1", "note": "Rome", "at": "0"}
    assert (sites.record(sites.east), sites.record(sites.west)) == (
        [("changed", "source", lost)],
        [("changed", "target", lost)],
    )


@pytest.mark.parametrize("policy", ["source", "newer"])
@pytest.mark.parametrize(("version", "mode"), FAMILIES)
def test_every_kind_of_conflict_converges(new_sites, version, mode, policy):
    sites = new_sites(*ITEMS, version=version, mode=mode, policies=POLICIES[policy])
    sites.on(
        sites.a,
        "UPDATE item SET note = 'a', at = 1 WHERE id = 1",
        "DELETE FROM item WHERE id = 2",
        "UPDATE item SET note = 'a', at = 1 WHERE id = 3",
        "INSERT INTO item VALUES (6, 6, 'a', 1), (7, 70, 'a', 1), (9, 9, 'a', 1), (10, 40, 'a', 1)",
        "DELETE FROM item WHERE id = 9",  # so that this server sees no conflict with the other's 9
        "UPDATE item SET id = 50, note = 'a', at = 1 WHERE id = 5",
    )
    sites.on(
        sites.b,
        "UPDATE item SET note = 'b', at = 2 WHERE id IN (1, 2, 5)",
        "DELETE FROM item WHERE id = 3",
        "INSERT INTO item VALUES (6, 6, 'b', 2), (8, 70, 'b', 2), (9, 9, 'b', 2)",
        "UPDATE item SET code = 40, note = 'b', at = 2 WHERE id = 4",
    )
    with running(sites.east), running(sites.west):
        sites.come_to_rest(settle)
    sites.assert_alike()
    notes = dict(sites.on(sites.a, "SELECT id, note FROM item"))
    nine = notes.pop(9, None)  # which depends on the order in which the services ran
    if policy == "source":
        assert notes == {1: "a", 3: "a", 4: "old", 6: "a", 7: "a", 10: "a", 50: "a"}
    else:
        assert (notes, nine) == ({1: "b", 2: "b", 3: "a", 4: "b", 5: "b", 6: "b", 8: "b"}, "b")
    kept = {(row["id"], row["note"]) for service in sites.services for _, _, row in sites.record(service) if row}
    losers = [1, 2, 4, 5, 6, 8] if policy == "source" else [1, 6, 7, 10, 50]
    assert kept >= {(str(id), "b" if policy == "source" else "a") for id in losers}


@pytest.mark.parametrize(("version", "mode"), FAMILIES)
def test_a_row_of_every_type_is_compared_and_restored_exactly(new_sites, version, mode):
    columns = (
        "id VARCHAR(9) CHARACTER SET latin1, part BIGINT UNSIGNED, f FLOAT, d DOUBLE, n DECIMAL(30, 10), bits BIT(64), "
        "e ENUM('x', 'y'), s SET('p', 'q'), y YEAR, t TIME(3), moment TIMESTAMP(6) NULL, c CHAR(5), fixed BINARY(4), "
        "body BLOB, j JSON, place POINT, z INT(5) ZEROFILL, twice DOUBLE AS (d * 2) STORED, PRIMARY KEY (id, part)"
    )
    row = (
        "INSERT INTO wide VALUES ('é''', 18446744073709551615, 0.1, 1e-300, 12345678901234567890.0123456789, ~0, 'y', "
        """'p,q', 0, '-01:02:03.5', '2020-01-01 00:00:00.25', 'a ', 'x', X'00FF5C', '{"k": [1.5, "ü"]}', """
        "POINT(1, 2), 7, DEFAULT)"
    )
    sites = new_sites(f"CREATE TABLE wide ({columns})", version=version, mode=mode, policies=POLICIES["source"])
    sites.on(sites.a, row, "DELETE FROM wide")
    sites.on(sites.b, row)
    sites.come_to_rest()
    sites.assert_alike()
    assert [kind for kind, _, _ in sites.record(sites.east)] == ["duplicate", "diverged"]

    sites.on(sites.b, "UPDATE wide SET c = 'b'")
    sites.west.catch_up()
    assert (sites.on(sites.a, "SELECT c FROM wide"), sites.record(sites.west)) == ((("b",),), [])


@full
def test_a_conflict_deep_in_a_large_transaction(new_sites):
    rows = [f"INSERT INTO big VALUES ({id}, REPEAT('x', 50000))" for id in range(60)]
    sites = new_sites("CREATE TABLE big (id INT PRIMARY KEY, body LONGTEXT)", *rows)
    sites.on(sites.a, "UPDATE big SET body = CONCAT(body, 'a')")
    sites.on(sites.b, "UPDATE big SET body = 'b' WHERE id = 30")
    assert "Conflict on a row" in refusal(sites.east)
    assert sites.on(sites.b, "SELECT id FROM big WHERE body LIKE '%a'") == ()
    sites.set_policies(*POLICIES["target"])
    sites.come_to_rest()
    sites.assert_alike()
    assert sites.on(sites.a, "SELECT id FROM big WHERE body NOT LIKE '%a'") == ((30,),)


@full
@pytest.mark.parametrize("policy", ["source", "target"])
def test_policies_that_disagree_stop_until_they_agree(new_sites, policy):
    sites = new_sites(*ITEMS, policies=(policy, policy))
    for server in (sites.a, sites.b):
        sites.on(server, f"UPDATE item SET at = {server.port} WHERE id = 1")
    told = (service.attempt("replicator", "run", "--once").stderr for service in sites.services * 4)
    assert any(f'"{policy}" in the other direction' in each for each in told)
    sites.set_policies(*POLICIES[policy])
    sites.come_to_rest()
    sites.assert_alike()


@full
def test_a_policy_never_deletes_through_a_cascade(new_sites):
    child = (
        "CREATE TABLE part (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE)"
    )
    sites = new_sites(*ITEMS, child, policies=POLICIES["source"])
    sites.on(sites.a, "INSERT INTO item VALUES (6, 60, 'a', 1)")
    sites.on(sites.b, "INSERT INTO item VALUES (7, 60, 'b', 1)", "INSERT INTO part VALUES (1, 7)")
    assert "would cascade" in refusal(sites.east)
    assert sites.on(sites.b, "SELECT * FROM part") == ((1, 7),)


@full
def test_an_update_that_lacks_only_generated_columns_is_compared(new_sites):
    """As MariaDB 11.8 logs it."""
    virtual = "ALTER TABLE item ADD twice INT AS (id * 2) VIRTUAL AFTER id, ADD thrice INT AS (id * 3) STORED"
    sites = new_sites(*ITEMS, virtual, version="mariadb-11.8", policies=POLICIES["source"])
    sites.on(sites.a, "UPDATE item SET note = 'a'", "UPDATE item SET id = 14 WHERE id = 4")
    sites.on(sites.a, "INSERT INTO item (id) VALUES (20)", "DELETE FROM item WHERE id = 20")
    sites.on(sites.b, "UPDATE item SET note = 'b' WHERE id IN (1, 4)", "DELETE FROM item WHERE id = 2")
    sites.come_to_rest()
    sites.assert_alike()
    assert sites.on(sites.b, "SELECT SUM(twice) FROM item WHERE note = 'a'") == ((50,),)


def test_a_target_stops_comparing_where_the_way_back_is_retired(new_sites):
    sites = new_sites(*ITEMS)
    as_statement = "SET binlog_format = STATEMENT", "UPDATE item SET at = at + 1"
    sites.on(sites.b, "UPDATE item SET note = 'b' WHERE id = 1")
    sites.west.catch_up()
    sites.on(sites.a, "CREATE DATABASE tungsten_another", "DROP DATABASE tungsten_another", *as_statement)
    sites.on(sites.a, f"DROP DATABASE tungsten_{sites.west.name}", *as_statement)
    sites.on(sites.b, "SET sql_log_bin = 0", as_statement[1])  # the first one, by hand
    with running(sites.east, state="OFFLINE:ERROR"):
        assert "would go unseen" in skip_stop(sites.east)
        settle(sites.east)
    sites.on(sites.a, *as_statement)
    sites.east.catch_up()
    sites.assert_alike()


@full
@pytest.mark.parametrize("setting", ["binlog_row_image = MINIMAL", "binlog_format = STATEMENT"])
def test_a_change_without_its_before_image_needs_a_read_only_target(new_sites, stack, setting):
    sites = new_sites(*ITEMS)
    sites.on(sites.a, f"SET {setting}", "UPDATE item SET note = 'a' WHERE id = 1")
    assert "would go unseen" in refusal(sites.east)
    stack.callback(sites.b.sql, "SET GLOBAL read_only = OFF")
    sites.b.sql("SET GLOBAL read_only = ON")
    sites.east.catch_up()
    sites.assert_alike()


@full
def test_sites_behind_relays_drop_echoes_and_converge(servers, stack):
    """Only the upstreams know their MariaDB servers' fingerprints."""
    sites = Sites(stack, servers("mariadb"), servers("mariadb", role="target"), *ITEMS, policies=POLICIES["newer"])
    pairs = {}
    for upstream in sites.services:
        target = upstream.sections.pop("targets.replica")
        relay = stack.enter_context(downstream(upstream.name, serve(upstream), **{"targets.replica": target}))
        stack.enter_context(running(upstream))
        pairs[upstream] = relay
    for relay in pairs.values():
        relay.catch_up()
    sites.on(sites.a, "UPDATE item SET note = 'a', at = 2 WHERE id = 1", "INSERT INTO item VALUES (6, 6, 'a', 0)")
    sites.on(sites.b, "UPDATE item SET note = 'b', at = 1 WHERE id IN (1, 2)")
    sites.come_to_rest(lambda upstream: (flush(upstream), pairs[upstream].catch_up()))
    sites.assert_alike()
    assert sites.on(sites.b, "SELECT note FROM item WHERE id IN (1, 2, 6) ORDER BY id") == (("a",), ("b",), ("a",))
    assert [len(sites.record(service)) for service in sites.services] == [1, 1]


@full
@pytest.mark.parametrize(("version", "mode"), [("8.4", "binlog"), ("mariadb", "sql")])
def test_a_copy_a_repair_and_a_rewind_do_not_reach_the_source(new_sites, version, mode):
    lasting = ("CREATE TABLE lasting (n INT) ENGINE = MyISAM", "INSERT INTO lasting VALUES (1)")
    sites = new_sites(*ITEMS, *lasting, version=version, mode=mode)
    with running(sites.east), running(sites.west):
        sites.on(sites.a, "UPDATE item SET note = 'a' WHERE id = 1")
        sites.come_to_rest(settle)
        file, offset = log_position(sites.a)
        sites.on(sites.b, "SET sql_log_bin = 0", "UPDATE item SET at = 9 WHERE id = 2", "DELETE FROM item WHERE id = 3")
        sites.east.output("trepctl", "repair", "-y")
        sites.assert_alike()
        sites.east.output("trepctl", "copy", "-y")
        sites.come_to_rest(settle)
        assert not [
            event
            for event in sites.a.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
            if "item" in event[-1] or "lasting" in event[-1]
        ]
        sites.assert_alike()

        seqno = settle(sites.east)
        sites.on(sites.a, "UPDATE item SET note = 'later' WHERE id = 1")
        sites.come_to_rest(settle)
        sites.east.output("trepctl", "rewind", "-target", "replica", "-to-seqno", str(seqno), "-y")
        settle(sites.west)
        assert [sites.on(each, "SELECT note FROM item WHERE id = 1") for each in (sites.a, sites.b)] == [
            (("later",),),
            (("a",),),
        ]


@pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=full)])
def test_a_value_that_is_taken_while_a_conflict_is_settled_is_one_more_conflict(new_sites, mode):
    table = "CREATE TABLE seat (id INT PRIMARY KEY, a INT UNIQUE, b INT UNIQUE)"
    sites = new_sites(table, "INSERT seat VALUES (1, 8, 8)", policies=POLICIES["source"], mode=mode)
    sites.come_to_rest()  # so that the change is a batch of its own, which is not tried again in halves
    sites.on(sites.a, "UPDATE seat SET a = 1, b = 1")
    sites.on(sites.b, "UPDATE seat SET a = 9", "INSERT seat VALUES (2, 2, 1)")
    looking_for_b = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT CAST%WHERE `b` = 1%'"
    with sites.b.connect(database=sites.schema) as application:
        application.begin()
        application.query("SELECT * FROM seat WHERE id = 2 FOR UPDATE")
        with running(sites.east, state=None):
            wait_until(lambda: sites.b.sql(looking_for_b))
            application.query("INSERT seat VALUES (3, 1, 3)")
            application.commit()
            settle(sites.east)
    sites.come_to_rest()
    sites.assert_alike()
    assert sites.on(sites.b, "SELECT * FROM seat") == ((1, 1, 1),)
    assert {row["id"] for _, _, row in sites.record(sites.east) if row} == {"1", "2", "3"}
