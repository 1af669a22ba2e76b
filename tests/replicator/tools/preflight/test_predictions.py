"""`replicator check` finds a problem before a run that must fail, and none before a run that will succeed."""

import re

import pytest

from replicator.tools.preflight.instance import Instance
from tests.support.accounts import new_account, paste_fixes, statements_by_part, unlogged
from tests.support.product import log_position, mysql_service
from tests.support.servers import Server
from thl.mysql.client.login import Login, connect

PLAIN = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, TRIGGER, REFERENCES"


@pytest.fixture(scope="module")
def source(servers):
    return servers()


@pytest.fixture(scope="module")
def target(servers):
    return servers(role="target")


@pytest.fixture
def service(name, source, target):
    with mysql_service(name, source, target, "{}:{}".format(*log_position(source))) as service:
        change(service, do=[name])
        source.sql(f"CREATE DATABASE {name}", f"CREATE TABLE {name}.t (id INT PRIMARY KEY)")
        yield service


def change(service, **keys):
    service.sections["targets.replica"].update(keys)
    service.save()


def problems(service):
    done = service.attempt("replicator", "check")
    found = re.findall(r"^  problem +(.*)", done.stdout, re.MULTILINE)
    assert done.returncode == bool(found) and not done.stderr, done.stdout + done.stderr
    return "\n".join(found)


def test_programs_that_the_account_could_not_create(service, source, target, name):
    change(service, **new_account(target, name))
    unlogged(target, f"GRANT {PLAIN} ON *.* TO {name}")
    source.sql(f"USE {name}", "CREATE PROCEDURE p() DO 1", "CREATE VIEW v AS SELECT id FROM t")
    report = service.attempt("replicator", "check").stdout
    assert f"problem  The account needs CREATE ROUTINE on {name} to create procedure {name}.p." in report
    assert f"problem  The account needs CREATE VIEW on {name} to create view {name}.v." in report
    assert "problem  The account needs SET_ANY_DEFINER, SYSTEM_USER to keep the definers of" in report
    grants = [re.match("GRANT (.*) ON ", line)[1] for line in statements_by_part(report)["Target"] if "GRANT" in line]
    privileges = ", ".join(grants).split(", ")
    assert len(privileges) == len(set(privileges))
    unlogged(target, *(line for line in statements_by_part(report)["Target"] if "GRANT" in line))
    assert not problems(service)
    service.catch_up()


def test_a_difference_is_a_problem_unless_ddl_on_its_way_explains_it(service, source, target, name):
    source.sql(f"CREATE TABLE {name}.added (n INT)", f"CREATE TABLE {name}.hollow SELECT 1 n")
    change(service, do=[f"{name}.t", f"{name}.l*"])
    service.catch_up()
    source.sql(f"ALTER TABLE {name}.t ADD note TEXT", f"CREATE TABLE {name}.later (n INT)")
    assert not problems(service)
    service.catch_up()

    target.sql(f"ALTER TABLE {name}.t ADD extra INT NOT NULL", f"CREATE TABLE {name}.hollow (n INT NOT NULL)")
    change(service, do=[name, f"{name}.typo"])
    report = service.attempt("replicator", "check").stdout
    assert f"problem  It lacks {name}.added, and nothing" in report
    assert f"problem  Table {name}.t differs on the target: column `extra` is only on the target." in report
    assert f"warning  It has none of the source's rows in {name}.hollow." in report
    assert f'warning  "{name}.typo" in its `do` matches nothing' in report


def test_a_cascade_from_a_parent_that_is_filtered_out(service, source, name):
    key = "CONSTRAINT to_t FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE"
    source.sql(f"CREATE TABLE {name}.child (t INT, {key})")
    change(service, ignore=[f"{name}.t"])
    assert f"Foreign key to_t of {name}.child has ON DELETE CASCADE" in problems(service)
    service.sections["source"]["start"] = "snapshot"
    service.save()
    assert "Target replica: Foreign key to_t" in service.attempt("replicator", "run", "--once").stderr


def test_a_server_newer_than_any_tested_is_named(source):
    login = Login(host="127.0.0.1", port=source.port, user="root")
    with connect(login) as connection:
        instance = Instance(login, connection)
        for version, named in (((9, 7, 40), False), ((9, 8, 0), True), ((26, 7, 0), True)):
            instance.server = instance.server._replace(version=version)
            assert any("is newer than 9.7" in finding.text for finding in instance.introduce()) == named


@pytest.mark.full
def test_what_a_newer_target_cannot_create_is_named(name):
    with Server("5.7") as source, Server("8.4") as target, mysql_service(name, source, target, "snapshot") as service:
        source.sql(
            *("CREATE DATABASE shop", "USE shop", "CREATE TABLE t (id INT PRIMARY KEY, at POINT)"),
            *("CREATE PROCEDURE ranked() SELECT 1 AS rank", "CREATE PROCEDURE fine() SELECT 1 AS `rank`"),
            "CREATE VIEW hidden AS SELECT ENCODE(id, 'x') AS a FROM t",
            "CREATE VIEW plain AS SELECT CAST(id AS DATETIME(3)) a, CONCAT(id, 1) b FROM t WHERE id IN (1, 2)",
            *("CREATE FUNCTION unsure() RETURNS INT NO SQL RETURN 1", "CREATE USER old IDENTIFIED BY 'x'"),
        )
        account, *objects = problems(service).splitlines()
        assert objects == [
            'It cannot create procedure shop.ranked: it does not parse there, near "rank". '
            "Rewrite that on the source, or leave it out.",
            "It cannot create view shop.hidden: it lacks the function ENCODE. "
            "Rewrite that on the source, or leave it out.",
        ]
        assert "`old`@`%`: the target has not loaded the plug-in mysql_native_password" in account
        source.sql("DROP PROCEDURE shop.ranked", "DROP VIEW shop.hidden", "DROP USER old")
        assert not problems(service)
        service.catch_up()


@pytest.mark.full
def test_a_missing_collation_and_a_targets_settings(name):
    with (
        Server("8.4", "--log-bin-trust-function-creators") as source,
        Server("mariadb", "--innodb-force-primary-key") as target,
        mysql_service(name, source, target, "snapshot") as service,
    ):
        source.sql("CREATE DATABASE shop", "CREATE TABLE shop.t (word VARCHAR(9) COLLATE utf8mb4_ja_0900_as_cs)")
        report = service.attempt("replicator", "check").stdout
        assert "problem  innodb_force_primary_key is on, so it would refuse shop.t" in report
        paste_fixes(report, source, target)
        line = re.search("collations = .*", problems(service))[0]
        service.config.write_text(service.config.read_text().replace("[targets.replica]", f"[targets.replica]\n{line}"))
        assert not problems(service)
        service.catch_up()


def test_a_table_or_a_target_that_a_later_copy_will_fill_is_no_problem(name, source, target, stack):
    source.sql(f"CREATE DATABASE {name}", *(f"CREATE TABLE {name}.{t} (id INT KEY) SELECT 1 id" for t in "ab"))
    service = stack.enter_context(mysql_service(name, source, target, "snapshot"))
    change(service, do=[f"{name}.a"])
    service.catch_up()
    change(service, do=[name])
    assert not problems(service)
    service.catch_up()
    assert target.sql(f"SELECT * FROM {name}.b") == ((1,),)

    target.sql(f"DROP DATABASE tungsten_{name}")
    assert "It already has" in problems(service)
    target.sql(f"DROP DATABASE {name}")
    assert not problems(service)
    service.catch_up()
    assert target.sql(f"SELECT * FROM {name}.b") == ((1,),)
