"""`trepctl check`, beside a running service."""

import json
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from tests.replicator.service.ledger import Ledger, running
from tests.support.compare import difference
from tests.support.product import log_position, mysql_service
from tests.support.servers import free_port
from tests.support.waiting import wait_until

FULL = pytest.mark.full
VERSIONS = ["8.4", *(pytest.param(version, marks=FULL) for version in ("5.7", "9.6", "mariadb"))]


class Pair:
    def __init__(self, source, target, service):
        self.source, self.target, self.service, self.schema = source, target, service, service.name

    def write(self, *statements):
        self.source.sql(f"USE {self.schema}", *statements)
        seqno = self.service.output("trepctl", "flush").split()[-1]
        self.service.output("trepctl", "wait", "-applied", seqno, "-limit", "100")

    def drift(self, *statements):
        self.target.sql(f"USE {self.schema}", *statements)

    def check(self, *flags):
        return self.service.attempt("trepctl", "check", *flags, timeout=300)

    def passes(self, *flags):
        done = self.check(*flags)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def found(self, *flags):
        done = self.check("-json", *flags)
        assert (done.returncode, done.stdout[:1]) == (1, "{"), done.stdout + done.stderr
        return {table["table"]: table for table in json.loads(done.stdout)["differences"]}

    def repair(self):
        done = self.check("-repair")
        assert done.returncode == 1
        self.target.script(done.stdout)
        return done.stdout


@pytest.fixture
def pair(servers):
    with ExitStack() as stack:

        def start(version="8.4", to=None, target_options=(), **target_keys):
            source, target = servers(version), servers(to or version, *target_options, role="target")
            name = f"c{uuid.uuid4().hex[:8]}"
            service = stack.enter_context(mysql_service(name, source, target, "{}:{}".format(*log_position(source))))
            target_keys["ignore"] = [f"{name}.{table}" for table in target_keys.get("ignore", [])]
            service.sections["targets.replica"].update(do=[name], **target_keys)
            service.save()
            it = Pair(source, target, service)
            it.ledger, it.process = Ledger(source, name), stack.enter_context(running(service))
            service.output("trepctl", "wait", "-state", "ONLINE", "-limit", "100")
            return it

        yield start


@pytest.mark.parametrize(
    ("version", "times"), [("8.4", 3), *(pytest.param(version, 20, marks=FULL) for version in ("8.4", "mariadb"))]
)
def test_under_load_it_passes_then_finds_subtle_drift_and_repairs_it(pair, version, times):
    it = pair(version)
    it.write(
        "CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(20), price INT)",
        "INSERT item VALUES (1, 'ant', 1), (2, 'bee', 2), (3, NULL, 3), (4, 'dog', 4), (5, 'eel', 5)",
        "CREATE TABLE bag (name VARCHAR(20))",
        "INSERT bag VALUES ('x'), ('x'), ('x'), ('y')",
    )
    with it.ledger.busy():
        seqnos = [json.loads(it.passes("-json"))["seqno"] for _ in range(times)]
        assert seqnos == sorted(set(seqnos))
        it.drift(
            "UPDATE item SET price = 9 WHERE id = 1",
            "UPDATE item SET name = 'Bee' WHERE id = 2",
            "UPDATE item SET name = '' WHERE id = 3",
            "UPDATE item SET id = 10 WHERE id = 4",
            "DELETE FROM bag WHERE name = 'x' LIMIT 2",
        )
        found = it.found()
        assert found.keys() == {"item", "bag"}
        assert found["bag"]["rows"] == [{"kind": "missing", "key": {"name": "x"}}] * 2
        assert found["item"]["rows"] == [
            {"kind": "different", "key": {"id": "1"}, "columns": {"price": ["1", "9"]}},
            {"kind": "different", "key": {"id": "2"}, "columns": {"name": ["bee", "Bee"]}},
            {"kind": "different", "key": {"id": "3"}, "columns": {"name": [None, ""]}},
            {"kind": "missing", "key": {"id": "4"}},
            {"kind": "extra", "key": {"id": "10"}},
        ]
        text = it.check(f"{it.schema}.item", "-max-rows", "3").stdout
        assert f"{it.schema}.item: 1 missing, 1 extra, 3 different\n" in text
        assert "  different  id=3\n    name: NULL on the source, '' on the target\n  and 2 more" in text
        assert "bag" not in text
        it.repair()
        it.passes()
    it.ledger.await_equal(it.target)


COLUMNS = {
    "f FLOAT": ("1.2345678", "1.2345679"),
    "d DOUBLE": ("0.1e0 + 0.2e0", "0.3"),
    "n DECIMAL(30,10) ZEROFILL": ("12345678901234567890.0000000001", "12345678901234567890"),
    "b BIT(64)": ("18446744073709551615", "39"),
    "y YEAR": ("0", "2000"),
    "ts TIMESTAMP(6) NULL ON UPDATE NOW(6)": ("'2020-01-01 00:00:00.000001'", "'2020-01-01'"),
    "tm TIME(3)": ("'-838:00:00.5'", "'838:00:00.5'"),
    "e ENUM('2', '1', 'é')": ("'1'", "'é'"),
    "s SET('', 'a')": ("1", "0"),
    "l VARCHAR(9) CHARSET latin1": ("'é''\\\\'", "'e'"),
    "pad VARCHAR(9)": ("'a '", "'a'"),
    "w VARCHAR(9) CHARSET utf16": ("'䅂'", "'AB'"),
    "bin VARBINARY(9)": ("X'00FF0D0A'", "X'00FF'"),
    "esc TEXT": ("CONCAT(CHAR(27), '[2J')", "'NULL'"),
    "j JSON": ("""'{"b":1,  "a": "é"}'""", """'{"b": 2, "a": "é"}'"""),
    "g POINT": ("POINT(1, 2)", "POINT(2, 1)"),
}


@pytest.mark.parametrize(
    "route",
    [
        ("8.4", "8.4"),
        *(
            pytest.param(route, marks=FULL)
            for route in [
                ("5.7", "8.4"),
                ("9.6", "9.6"),
                ("mariadb", "mariadb"),
                ("mariadb", "8.4"),
                ("8.4", "mariadb"),
            ]
        ),
    ],
    ids="-".join,
)
def test_the_least_change_in_every_type_is_found_and_repaired(pair, route):
    it = pair(*route)
    names, values = [column.split()[0] for column in COLUMNS], ", ".join(ours for ours, _ in COLUMNS.values())
    keys = {"keyed": "id INT PRIMARY KEY", "`un``ique`": "id INT NOT NULL UNIQUE", "keyless": "id INT"}
    for table, key in keys.items():
        it.write(
            f"CREATE TABLE {table} ({key}, {', '.join(COLUMNS)}, twice INT AS (id * 2) STORED) CHARSET utf8mb4",
            *(f"INSERT {table} VALUES ({n}, {values}, DEFAULT)" for n in range(len(names))),
        )
    it.passes()
    for table in keys:
        for n, (name, (_, theirs)) in enumerate(zip(names, COLUMNS.values(), strict=True)):
            it.drift(f"UPDATE {table} SET {'' if name == 'ts' else 'ts = ts,'} {name} = {theirs} WHERE id = {n}")
    found = it.found()
    for table in ("keyed", "un`ique"):
        assert [list(row["columns"]) for row in found[table]["rows"]] == [[name] for name in names]
    assert (found["keyless"]["missing"], found["keyless"]["extra"]) == (len(names), len(names))
    assert "\x1b" not in it.check().stdout + it.repair()
    it.passes()
    assert route[0] != route[1] or not difference(it.source, it.target, it.schema)


def test_definitions_filters_and_tables_without_transactions(pair):
    it = pair(ignore=["cache"])
    it.write(
        *(f"CREATE TABLE {name} (id INT PRIMARY KEY, n INT)" for name in ("cache", "wider", "indexed", "lost")),
        "CREATE TABLE old (id INT) ENGINE=MyISAM",
        *(f"INSERT {name} (id) VALUES (1)" for name in ("cache", "lost", "old")),
    )
    assert "6 tables, 22 rows" in it.passes()
    it.drift(
        *("ALTER TABLE wider MODIFY n BIGINT", "ALTER TABLE indexed ADD KEY k (n)"),
        *("DROP TABLE lost", "CREATE TABLE stray (id INT)", "DELETE FROM old"),
    )
    assert {name: (table["definition"], table["missing"]) for name, table in it.found().items()} == {
        "wider": (["column `n` is int on the source and bigint on the target"], 0),
        "lost": (["the table is missing on the target"], 1),
        "stray": (["the table is only on the target"], 0),
        "old": ([], 1),
    }
    assert "DROP" not in it.repair()
    assert it.found().keys() == {"wider", "stray"}
    assert "indexed has an extra index on the target: KEY `k` (`n`)" in it.passes(f"{it.schema}.indexed")
    assert "No replicated table matches" in it.check(f"{it.schema}.wider", f"{it.schema}.cache").stderr


def test_a_repair_leaves_a_row_that_has_changed_since(pair):
    it = pair()
    it.write()
    it.drift("UPDATE account SET balance = 5 WHERE id = 1")
    script = it.check("-repair").stdout
    it.write("UPDATE account SET balance = 7 WHERE id = 1")
    it.target.script(script)
    it.passes()


@pytest.mark.parametrize("version", VERSIONS)
def test_it_writes_nothing_and_needs_no_service_for_a_target_that_has_everything(pair, version):
    it = pair(version)
    it.write("FLUSH BINARY LOGS")
    it.process.terminate()
    it.process.wait()
    it.source.sql("FLUSH BINARY LOGS")
    changes = "SELECT @@gtid_binlog_pos" if version == "mariadb" else "SELECT @@global.gtid_executed"
    before = it.source.sql(changes), it.target.sql(changes)
    it.passes()
    assert (it.source.sql(changes), it.target.sql(changes)) == before
    it.ledger.transfer()
    done = it.check()
    assert (done.returncode, done.stdout) == (1, "")
    assert "is behind the source" in done.stderr


@pytest.mark.full
def test_a_lagging_target_and_ddl_in_mid_check_raise_no_alarm(pair):
    it = pair(delay="2s")
    it.write("CREATE TABLE y (id INT)", "CREATE TABLE z (id INT)", "INSERT y VALUES (1)")
    napping = f"SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep' AND info LIKE '%{it.schema}%'"
    command = ["trepctl", "check", "-rate", "20", "-conf", it.service.config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as check:
        wait_until(lambda: it.source.sql(napping))
        it.source.sql(f"USE {it.schema}", "RENAME TABLE y TO swap, z TO y, swap TO z", "ALTER TABLE entry ADD n INT")
        assert "equals the source" in check.communicate()[0]


def test_a_killed_check_lets_the_target_go_on(pair):
    it = pair()
    it.write("CREATE TABLE old (id INT) ENGINE=MyISAM", "INSERT old SELECT id FROM account")
    with subprocess.Popen(["trepctl", "check", "-rate", "1", "-conf", it.service.config]) as check:
        wait_until(lambda: it.target.sql("SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"))
        it.ledger.transfer()
        check.kill()
    it.ledger.await_equal(it.target)


def test_an_account_that_cannot_see_every_table_is_told_what_to_grant(pair):
    it = pair()
    it.source.sql(
        "SET sql_log_bin = 0",
        f"CREATE USER {it.schema}",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {it.schema}",
    )
    it.service.sections["source"]["user"] = it.schema
    it.service.save()
    done = it.check()
    assert done.returncode == 1
    it.source.sql("SET sql_log_bin = 0", *(line for line in done.stderr.splitlines() if line.startswith("GRANT")))
    it.passes()


def routes(*others):
    return pytest.mark.parametrize(
        "route", [("8.4", "8.4"), *(pytest.param(route, marks=FULL) for route in others)], ids="-".join
    )


QUERIES = [
    "SELECT id, n FROM t WHERE n > 1",
    "SELECT LOWER(c) l, 'é' e, CAST(n AS CHAR) k, n % 2, IFNULL(c, 'it''s \"x\"') q FROM t WHERE c NOT LIKE 'a%'",
    "SELECT COUNT(*), GROUP_CONCAT(DISTINCT c ORDER BY c) g FROM t GROUP BY n HAVING SUM(id) > 1 ORDER BY 1 LIMIT 5",
    "SELECT a.id, (SELECT MAX(n) FROM t) m FROM t a LEFT JOIN t b USING (n) WHERE a.n IN (SELECT id FROM t)",
    "SELECT id FROM t WHERE NOT n OR (id AND c IS NOT NULL) UNION ALL SELECT id FROM (SELECT * FROM t) d",
    "SELECT CASE WHEN n BETWEEN 1 AND 2 THEN NOW() + INTERVAL 1 DAY END w, TRUE y, SUBSTRING(c, 2) s, -n m FROM t",
    "SELECT f(n) called, c REGEXP 'a' r, CONVERT(c USING latin1) l FROM t WHERE NOT EXISTS (SELECT 1 FROM v0)",
    "SELECT a.id FROM t a, t b JOIN t c ON b.id = c.n WHERE a.id != b.id",
    "SELECT id, n FROM v0 WHERE id < 9 WITH CHECK OPTION",
]


@routes(("5.7", "8.4"), ("8.4", "9.6"), ("mariadb", "mariadb"), ("mariadb", "8.4"), ("8.4", "mariadb"))
def test_views_and_stored_code_are_compared_and_repaired(pair, route):
    it = pair(*route, guarded_triggers=True)
    it.write(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, c VARCHAR(9), KEY (c(3), n), FOREIGN KEY (n) REFERENCES t (id))",
        "CREATE FUNCTION f(a INT) RETURNS INT DETERMINISTIC RETURN a + 1",
        "CREATE FUNCTION g() RETURNS VARCHAR(9) DETERMINISTIC RETURN 'é😀'",
        "CREATE PROCEDURE p() BEGIN\r\n  /* \x1b[2J */ SELECT 'a\r\nb';\r\nEND",
        *(f"CREATE VIEW v{n} AS {select}" for n, select in enumerate(QUERIES)),
        "CREATE VIEW named (a, b) AS SELECT id, '\x1b[2J' FROM t",
        *(f"CREATE TRIGGER {it.schema}.{name} BEFORE INSERT ON t FOR EACH ROW SET NEW.c = '{name}'" for name in "ab"),
        "CREATE EVENT e ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM t",
        "CREATE EVENT ran ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM t",
    )
    said = it.passes()
    assert "17 views, routines, triggers and events" in said
    assert "Note" not in said or "mariadb" in route
    it.drift(
        *("DROP PROCEDURE p", "DROP TRIGGER a", "DROP VIEW named", "ALTER EVENT ran ENABLE", "DROP FUNCTION g"),
        "ALTER EVENT e ON SCHEDULE EVERY 2 DAY STARTS '2037-01-01'",
        "CREATE OR REPLACE VIEW v0 AS SELECT id, n FROM t WHERE n >= 1",
        "ALTER FUNCTION f SQL SECURITY INVOKER",
        "CREATE VIEW stray AS SELECT 1",
    )
    found = it.found()
    assert {name: entry["kind"] for name, entry in found.items()} == {
        **{"p": "procedure", "a": "trigger", "e": "event", "ran": "event", "f": "function", "g": "function"},
        **{"v0": "view", "named": "view", "stray": "view"},
    }
    assert found["v0"]["definition"] == ["its text differs"]
    assert not {"\x1b", "\r"} & set(it.repair())
    it.drift("DROP VIEW stray")
    it.passes()
    assert it.target.sql(f"CALL {it.schema}.p()") == (("a\r\nb",),)
    statuses = it.target.sql(f"SELECT status FROM information_schema.events WHERE event_schema = '{it.schema}'")
    assert [status.endswith("SIDE_DISABLED") for (status,) in statuses] == [True, True]


def test_a_missing_definer_is_named_and_code_that_cannot_be_printed_is_withheld(pair):
    it = pair()
    it.source.sql("SET sql_log_bin = 0", f"CREATE USER {it.schema}@localhost")
    it.write(
        f"CREATE DEFINER = {it.schema}@localhost PROCEDURE owned() DO 1",
        "CREATE DEFINER = nobody@anywhere PROCEDURE orphan() DO 1",
        "CREATE PROCEDURE red() SELECT '\x1b[31m'",
    )
    it.drift("DROP PROCEDURE red")
    script = it.repair()
    assert f"owned: its definer {it.schema}@localhost has no account on the target" in script
    assert f"Create procedure {it.schema}.red by hand" in script
    assert "orphan" not in script
    assert "\x1b" not in script


@routes(("5.7", "5.7"), ("5.7", "8.4"), ("8.4", "9.6"))
def test_the_types_inside_json_are_compared_and_repaired(pair, route):
    it = pair(*route)
    pairs = [
        ("19.90", "19.9e0"),
        ("1.5", "1.5e0"),
        ("DATE'2020-01-02'", "'2020-01-02'"),
        ("CAST(7 AS UNSIGNED)", "7"),
        ("1e0", "1"),
    ]
    rows = [
        ", ".join(f"({n}, JSON_OBJECT('k', JSON_ARRAY({pair[side]}, NULL, 'é')))" for n, pair in enumerate(pairs))
        for side in (0, 1)
    ]
    large = f"(8, JSON_ARRAY(1e0, {', '.join(map(str, range(300)))})), (9, NULL)"
    for table, key in (("keyed", "PRIMARY KEY"), ("keyless", "")):
        it.write(f"CREATE TABLE {table} (id INT {key}, v JSON)", f"INSERT {table} VALUES {rows[0]}, {large}")
    it.passes()
    it.drift(f"REPLACE keyed VALUES {rows[1]}", f"INSERT keyless VALUES {rows[1]}")
    found = it.found()
    assert (found["keyed"]["different"], found["keyless"]["extra"], found["keyless"]["missing"]) == (5, 5, 0)
    it.repair()
    it.passes()
    types = "SELECT JSON_TYPE(v->'$.k[0]') FROM {}.{} WHERE id < 8 ORDER BY id"
    for table in ("keyed", "keyless"):
        got = [kind for (kind,) in it.target.sql(types.format(it.schema, table))]
        assert got == ["DECIMAL", "DECIMAL", "DATE", "UNSIGNED INTEGER", "DOUBLE"]


@FULL
def test_a_missing_table_is_created_exactly_from_a_script_without_control_characters(pair):
    it = pair()
    it.write(
        "CREATE TABLE `a\x1b\\` (mood ENUM('no', '😀') COMMENT '\x1b[31m', doc JSON) CHARSET utf8mb4",
        "INSERT `a\x1b\\` VALUES ('😀', JSON_ARRAY(1.10, '\x1b\x9b'))",
    )
    it.drift("DROP TABLE `a\x1b\\`")
    assert not {"\x1b", "\x9b"} & set(it.repair())
    it.passes()
    assert it.target.sql(f"SELECT mood FROM {it.schema}.`a\x1b\\`") == (("😀",),)


@FULL
def test_names_fold_as_the_target_folds_them(pair):
    it = pair("5.7", target_options=["--lower-case-table-names=1"])
    it.write(
        "CREATE TABLE Basket (Id INT PRIMARY KEY, Up INT, Doc JSON, FOREIGN KEY (Up) REFERENCES Basket (Id))",
        "INSERT Basket VALUES (1, 1, '1')",
        "CREATE VIEW Full_Baskets AS SELECT B.Id FROM Basket B",
        "CREATE TRIGGER Stamp BEFORE UPDATE ON Basket FOR EACH ROW SET @n = 1",
    )
    it.passes()
    it.drift("SET foreign_key_checks = 0", "DELETE FROM basket")
    assert it.found(f"{it.schema}.Basket")["Basket"]["missing"] == 1
    it.repair()
    it.passes()


def test_every_target_is_checked_and_only_the_services_own_schemas_are_left_out(pair):
    it = pair()
    state, ordinary = f"tungsten_{it.schema}_other", f"tungsten_{it.schema}_prices"
    it.write()
    it.source.sql(
        *("SET sql_log_bin = 0", f"CREATE DATABASE {state}", f"CREATE DATABASE {ordinary}"),
        *(f"CREATE TABLE {state}.trep_commit_seqno (id INT)", f"CREATE TABLE {ordinary}.ore (id INT)"),
    )
    replica = it.service.sections["targets.replica"]
    replica["do"] += [state, ordinary]
    it.service.sections = {"targets.away": {**replica, "port": free_port()}, **it.service.sections}
    it.service.save()
    done = it.check("-json")
    it.source.sql("SET sql_log_bin = 0", f"DROP DATABASE {state}", f"DROP DATABASE {ordinary}")
    away, checked = json.loads(done.stdout)["targets"]
    assert (done.returncode, away["target"], away["equal"]) == (1, "away", False)
    assert "Target away was not compared" in done.stderr
    assert [(entry["schema"], entry["table"]) for entry in checked["differences"]] == [(ordinary, "ore")]
    assert "Choose a MySQL target" in it.check("-repair").stderr


@FULL
@pytest.mark.parametrize("version", ["8.4", "mariadb"])
def test_no_transaction_waits_for_a_targets_delay(pair, version):
    it = pair(version, delay="8s")
    it.write(
        "CREATE TABLE item (id INT PRIMARY KEY, doc JSON)",
        "INSERT item VALUES " + ", ".join(f"({n}, '[{n}]')" for n in range(300)),
        *("CREATE TABLE old (id INT) ENGINE=MyISAM", "INSERT old SELECT id FROM item"),
        *("CREATE TABLE lost (id INT)", "INSERT lost VALUES (1), (2), (3)"),
        "ANALYZE TABLE item",
    )
    it.drift("UPDATE item SET doc = '[]' WHERE id = 250", "DELETE FROM old WHERE id = 1", "DROP TABLE lost")
    command = ["trepctl", "check", "-json", "-rate", "200", "-conf", it.service.config]
    oldest = "SELECT IFNULL(MAX(TIMESTAMPDIFF(SECOND, trx_started, NOW())), 0) FROM information_schema.innodb_trx"
    ages = []
    with it.ledger.busy(), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as check:
        while check.poll() is None:
            ages.append(it.source.sql("DO SLEEP(0.3)", oldest)[0][0])
        found = {each["table"]: each for each in json.loads(check.stdout.read())["differences"]}
    counts = {name: (each["missing"], each["extra"], each["different"]) for name, each in found.items()}
    assert counts == {"item": (0, 0, 1), "old": (1, 0, 0), "lost": (3, 0, 0)}
    assert max(ages) < 8
    it.repair()
    it.passes()
