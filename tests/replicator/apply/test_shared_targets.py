"""Several sources into one target, and targets with columns of their own."""

import re

import pytest

from replicator.config import load
from tests.support.product import Service
from tests.support.rules import Ruled, with_rules
from tests.support.running import log_of, running, settle
from tests.support.waiting import wait_until

MODES = ["binlog", pytest.param("sql", marks=pytest.mark.full)]
VERSIONS = ["8.4", pytest.param("mariadb", marks=pytest.mark.full)]
ITEM = "CREATE TABLE item (id INT AUTO_INCREMENT PRIMARY KEY, code VARCHAR(9) UNIQUE, n INT, old INT)"


def shards(servers, stack, version="8.4", **keys):
    """Two schemas of one server stand for two servers. Each has a service of its own."""
    source, target = servers(version), servers(version, role="target")
    eu = stack.enter_context(Ruled(source, target, shared=True, **keys))
    us = stack.enter_context(Ruled(source, target, eu.out, shared=True, **keys))
    for service, name in ((eu, "eu"), (us, "us")):
        service.rules(**{"*": {"add_columns": {"shard": name}}})
    return eu, us


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", VERSIONS)
def test_each_alter_runs_once_and_a_shard_that_lags_is_fitted(servers, stack, version, mode):
    eu, us = shards(servers, stack, version, mode=mode)
    alters = [
        "ALTER TABLE item ADD price INT NOT NULL AFTER id, DROP old, CHANGE n stock BIGINT, MODIFY code VARCHAR(99)",
        "ALTER TABLE item ADD INDEX (price)",
        *("ALTER TABLE item ADD x INT", "ALTER TABLE item DROP x", "ALTER TABLE item ADD x INT"),
    ]
    for service in (eu, us):
        service.sql(
            ITEM, "INSERT INTO item VALUES (1, 'a', 1, 1), (2, 'b', 2, 2)", "UPDATE item SET n = 5 WHERE id = 2"
        )
        service.sql(*(alter.replace("item", "{db}.`item`") if service is us else alter for alter in alters))
        service.sql("INSERT INTO item VALUES (3, 30, 'c', 3, 3)")
        service.catch_up()
    own = [(1, 0, "a", 1, None), (2, 0, "b", 5, None), (3, 30, "c", 3, 3)]
    listing = "SELECT shard, id, price, code, stock, x FROM item ORDER BY 1, 2"
    assert list(eu.there(listing)) == [(shard, *row) for shard in ("eu", "us") for row in own]
    assert {row[2] for row in eu.there("SHOW INDEX FROM item")} == {"PRIMARY", "code", "price"}
    eu.sql("TRUNCATE item", "INSERT INTO item VALUES (9, 9, 'z', 9, 9)")
    eu.catch_up()
    assert eu.there("SELECT shard, COUNT(*) FROM item GROUP BY 1 ORDER BY 1") == (("eu", 1), ("us", 3))
    eu.sql("DROP DATABASE {db}")
    eu.catch_up()
    assert list(eu.there(listing)) == [("us", *row) for row in own]


@pytest.mark.full
def test_a_shard_that_lags_writes_a_column_that_another_has_widened(servers, stack):
    eu, us = shards(servers, stack)
    for service in (eu, us):
        service.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT, d DECIMAL(4, 1))", "INSERT t VALUES (1, 1, 1), (2, 2, 2)"
        )
        service.catch_up()
    eu.sql("ALTER TABLE t MODIFY n BIGINT, MODIFY d DECIMAL(9, 2)")
    eu.catch_up()
    us.sql("UPDATE t SET n = -n, d = 0.5", "UPDATE t SET n = n * 10", "DELETE FROM t WHERE id = 2")
    us.catch_up()
    assert us.there("SELECT id, n, CONCAT(d) FROM t WHERE shard = 'us'") == ((1, -10, "0.50"),)


def test_only_a_shared_init_holds_its_name_on_the_target(servers, stack):
    target = servers(role="target")
    one, other, plain = (stack.enter_context(Service("unused", {})) for _ in range(3))  # as on three machines
    there, before = ("--target", f"root@127.0.0.1:{target.port}"), target.sql("SHOW DATABASES")

    def init(machine, file, *words):
        said = machine.output("replicator", "init", "-conf", file, *words)
        config, shared = load(machine.home / file), "--shared" in words
        assert (f"Created the empty schema tungsten_{config.service} " in said) == shared
        assert any(each.rules.shared for each in config.targets.values()) == shared
        return config.service

    init(plain, "a.toml", *there)
    assert target.sql("SHOW DATABASES") == before
    assert "needs --target" in plain.attempt("replicator", "init", "-conf", "b.toml", "--shared").stderr
    names = [init(machine, "a.toml", *there, "--shared") for machine in (one, other)]
    target.sql(*(f"DROP DATABASE tungsten_{name}" for name in names))
    assert names[0] != names[1]
    assert len({names[0], init(one, "b.toml"), init(one, "c.toml")}) == 3


TWICE = [
    "ALTER TABLE t ADD x INT DEFAULT 1, MODIFY d DECIMAL(6, 1)",
    "ALTER TABLE t CHANGE x y INT DEFAULT 2, MODIFY d DECIMAL(9, 2)",
]
PRICED = ["CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(4, 1))", "INSERT t VALUES (1, 1.4)"]


def test_a_second_change_of_a_column_waits_for_a_shard_that_lags(servers, stack):
    eu, us = shards(servers, stack)
    us.sql(*PRICED)
    us.catch_up()
    us.sql("INSERT t VALUES (2, 2.4)", *TWICE)
    eu.sql(*PRICED, *TWICE)
    stack.enter_context(running(eu, state=None))
    wait_until(lambda: (eu.home / "service.log").exists() and "has not reached the change before it" in log_of(eu))
    us.catch_up()
    listing = "SELECT id, CONCAT(d), y FROM t {} ORDER BY 1"
    assert us.there(listing.format("WHERE shard = 'us'")) == ((1, "1.40", 1), (2, "2.40", 1))
    settle(eu)


@pytest.mark.full
def test_a_shard_that_was_not_waited_for_stops_at_rows_from_before_two_changes(servers, stack):
    eu, us = shards(servers, stack)
    for service in (eu, us):
        service.sql(*PRICED, *TWICE)
    eu.catch_up()
    assert "has been changed twice" in us.refusal()
    assert us.there("SELECT shard FROM t") == (("eu",),)


def test_a_new_shard_stops_at_a_column_that_was_dropped_and_added_again(servers, stack):
    eu, us = shards(servers, stack)
    create = "CREATE TABLE t (id INT PRIMARY KEY, x INT)"
    eu.sql(create, "ALTER TABLE t DROP x", "ALTER TABLE t ADD x INT", "INSERT t VALUES (1, 1)")
    eu.catch_up()
    us.sql(create, "INSERT t VALUES (1, 7)")
    refusal = us.refusal()
    assert "two columns named x" in refusal
    assert us.there("SELECT shard, x FROM t") == (("eu", 1),)
    us.target.sql(re.search(r"INSERT INTO .*?\);", refusal)[0])
    us.catch_up()
    assert us.there("SELECT shard, x FROM t ORDER BY 1") == (("eu", 1), ("us", 7))


@pytest.mark.full
def test_a_repair_touches_only_its_own_rows_in_a_table_made_by_hand(servers, stack):
    eu, us = shards(servers, stack)
    eu.target.sql(f"CREATE DATABASE {eu.out} CHARACTER SET utf8mb4")
    eu.there("CREATE TABLE t (shard ENUM('us', 'eu') NOT NULL, id INT, n INT, PRIMARY KEY (shard, id))")
    for service in (us, eu):
        service.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    us.sql("INSERT INTO t VALUES (4, 4)")
    us.catch_up()
    with running(eu):
        settle(eu)
        assert "equals the source" in eu.output("trepctl", "check")
        right = eu.there("SELECT * FROM t ORDER BY 1, 2")
        for command in (["check", "-repair"], ["repair", "-y"], ["copy", "-y"]):
            eu.there("DELETE FROM t WHERE (shard, id) = ('eu', 1)", "INSERT INTO t VALUES ('eu', 4, 4)")
            eu.there("UPDATE t SET n = 3 WHERE (shard, id) = ('eu', 2)")
            if command[0] == "check":
                eu.target.script(eu.attempt("trepctl", *command).stdout)
            else:
                eu.output("trepctl", *command)
            assert (len(right), eu.there("SELECT * FROM t ORDER BY 1, 2")) == (7, right), command


@pytest.mark.full
def test_two_running_services_meet_the_same_alters_under_load(servers, stack):
    both = shards(servers, stack)
    for service in both:
        service.sql(ITEM)
        stack.enter_context(running(service))
    for n in range(12):
        for service in both[:: 1 if n % 3 else -1]:
            rows = [f"INSERT INTO item (code) VALUES ('{n}.{row}')" for row in range(20)]
            service.sql(
                *rows[:10], f"ALTER TABLE item ADD c{n} INT DEFAULT {n}{f', DROP c{n - 1}' if n else ''}", *rows[10:]
            )
    for service in both:
        settle(service)
    for service in both:
        assert "240 rows" in service.output("trepctl", "check")


@pytest.mark.full
def test_each_shard_copies_a_large_table_whose_indexes_come_after_its_rows(servers, stack):
    both = shards(servers, stack, start="snapshot")
    for service in both:
        service.sql(
            "CREATE TABLE parent (id INT PRIMARY KEY) SELECT 1 id",
            "CREATE TABLE big (id INT KEY, p INT, n INT, UNIQUE (n), FOREIGN KEY (p) REFERENCES parent (id))",
            "CREATE VIEW counted AS SELECT COUNT(big.id) n FROM big",
            "SET cte_max_recursion_depth = 20000",
            "INSERT big WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 15000)"
            " SELECT n, 1, n FROM c",
            "ANALYZE TABLE big",
        )
    for service in both:
        service.catch_up()
    assert both[0].there("SELECT n FROM counted") == ((30000,),)
    for service in both:
        with running(service):
            assert "15,001 rows" in service.output("trepctl", "check")


@pytest.mark.full
def test_a_truncate_stops_a_shared_target_that_cannot_tell_whose_rows_are_whose(servers, stack):
    eu, _ = shards(servers, stack)
    eu.rules()
    eu.sql(ITEM, "INSERT INTO item (n) VALUES (1)", "TRUNCATE item")
    assert "nothing tells its rows" in eu.refusal()
    assert eu.there("SELECT n FROM item") == ((1,),)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [*VERSIONS, pytest.param("5.7", marks=pytest.mark.full)])
def test_extra_columns_fill_themselves_anywhere_in_the_table(servers, stack, version, mode):
    service = stack.enter_context(Ruled(servers(version), servers(version, role="target"), mode=mode))
    extras = {
        "first": ("ADD x INT DEFAULT 7 FIRST, ADD KEY (x, n)", "x = 7"),
        "last": ("ADD x VARCHAR(9) NOT NULL DEFAULT 'x', ADD y INT", "x = 'x' AND y IS NULL"),
        "timed": ("ADD x DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP", "YEAR(x) > 2020"),
        "computed": ("ADD x INT AS (n * 2) STORED AFTER id", "x = n * 2"),
        "numbered": ("ADD x INT AUTO_INCREMENT PRIMARY KEY", "x > 0"),
    }
    service.sql(*(f"CREATE TABLE {t} (id INT {'' if t == 'numbered' else 'KEY'}, n INT)" for t in extras))
    service.catch_up()
    for table, (alteration, _) in extras.items():
        service.there(f"ALTER TABLE {table} {alteration}")
        service.sql(f"INSERT INTO {table} VALUES (1, 1), (2, 2), (3, 3)", f"UPDATE {table} SET n = 9 WHERE id = 2")
        service.sql(f"DELETE FROM {table} WHERE id = 3")
    with running(service):
        settle(service)
        for table, (_, filled) in extras.items():
            assert service.there(f"SELECT id, n FROM {table} WHERE {filled} ORDER BY 1") == ((1, 1), (2, 9)), table
        assert "equals the source" in service.output("trepctl", "check")


@pytest.mark.full
def test_a_column_is_not_added_again_while_a_new_shards_rows_may_have_lost_it(servers, stack):
    eu, us = shards(servers, stack)
    create = "CREATE TABLE t (id INT PRIMARY KEY, x INT)"
    eu.sql(create, "ALTER TABLE t DROP x")
    eu.catch_up()
    us.sql(create, "INSERT t VALUES (1, 7)")
    us.catch_up()
    eu.sql("ALTER TABLE t ADD x INT")
    stack.enter_context(running(eu, state=None))
    wait_until(lambda: (eu.home / "service.log").exists() and "has not reached the change before it" in log_of(eu))
    us.target.sql(re.search(r"INSERT INTO .*?\);", log_of(eu))[0])
    settle(eu)
    with running(us):
        us.output("trepctl", "repair", "-y")
    assert us.there("SELECT shard, id, x FROM t") == (("us", 1, 7),)


@pytest.mark.full
@pytest.mark.parametrize("lags", [False, True])
def test_a_column_is_not_added_again_over_rows_of_a_new_schema_of_the_same_service(servers, stack, lags):
    service = stack.enter_context(Ruled(servers(), servers(role="target"), shared=True))
    old, new = service.db, f"{service.db}_new"
    service.sections["targets.replica"]["do"] = [old, new]
    rules = {f"{schema}.*": {"add_columns": {"shard": shard}} for schema, shard in ((old, "old"), (new, "new"))}
    with_rules(service, "replica", {old: service.out, new: service.out}, rules)
    create, drop, add = "CREATE TABLE t (id INT PRIMARY KEY, x INT)", "ALTER TABLE t DROP x", "ALTER TABLE t ADD x INT"
    service.sql(create, drop, f"CREATE DATABASE {new}", f"USE {new}", create, "INSERT t VALUES (1, 7)")
    service.sql(add, f"USE {new}", *([drop, add] if lags else []))
    said = service.refusal()
    assert f"rows of {new}.t were written without theirs" in said
    service.target.sql(re.search(r"DELETE FROM .*?;" if lags else r"INSERT INTO .*?\);", said)[0])
    service.catch_up()
    if not lags:
        with running(service):
            service.output("trepctl", "repair", "-y")
    assert service.there("SELECT shard, id, x FROM t") == (("new", 1, None if lags else 7),)


@pytest.mark.parametrize("mode", MODES)
def test_a_running_shard_that_lags_notices_that_a_name_has_passed_to_another_column(servers, stack, mode):
    eu, us = shards(servers, stack, mode=mode)
    alter = "ALTER TABLE t DROP x, ADD x INT AFTER id"
    for service in (eu, us):
        service.sql("CREATE TABLE t (id INT PRIMARY KEY, x INT)", "ALTER TABLE t ADD KEY (id)")
    eu.sql(alter)
    us.sql("INSERT t VALUES (1, 3)")
    with running(us):
        settle(us)
        eu.catch_up()
        us.sql("INSERT t VALUES (2, 3)", alter)
        settle(us)
    listing = "SELECT id, x FROM t ORDER BY 1"
    assert us.there(listing) == us.sql(listing) == ((1, None), (2, None))
