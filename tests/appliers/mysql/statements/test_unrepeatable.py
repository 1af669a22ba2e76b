"""A logged statement gives on the target what it gave on the source, or stops it: also in the code that it runs."""

import pytest

from appliers.mysql.statements.defaults import may_take_default
from tests.support.accounts import new_account, unlogged
from tests.support.running import running, skip_stop
from thl.events import Statement
from thl.mysql.sql import Name
from thl.mysql.sql.editing import Words
from thl.mysql.sql.effects import Write
from thl.tables import Family

AS_STATEMENTS = "SET binlog_format = STATEMENT"
FUNCTION = "CREATE FUNCTION {}() RETURNS CHAR(99) DETERMINISTIC "
CODE = [
    "CREATE TABLE plain (v CHAR(99))",
    "CREATE TABLE stamped (v CHAR(99))",
    "CREATE TABLE outer_one (v CHAR(99))",
    "CREATE TABLE keyed (id CHAR(99) DEFAULT (UUID()), v CHAR(99))",
    r"CREATE TRIGGER stamp BEFORE UPDATE ON stamped FOR EACH ROW SET NEW.v = CONCAT('it\'s', UUID())",
    "CREATE TRIGGER own BEFORE INSERT ON stamped FOR EACH ROW SET NEW.v = CONCAT(CURRENT_USER(), 'UUID()', NOW())",
    "CREATE PROCEDURE restamp() UPDATE stamped SET v = ''",
    "CREATE TRIGGER passes AFTER INSERT ON outer_one FOR EACH ROW CALL restamp()",
    "CREATE TRIGGER keeps AFTER DELETE ON outer_one FOR EACH ROW INSERT INTO keyed (v) VALUES (OLD.v)",
    FUNCTION.format("steady") + "RETURN 'a'",
    FUNCTION.format("who") + "RETURN USER()",
    FUNCTION.format("notes") + "BEGIN INSERT INTO plain SELECT now FROM clock; RETURN ''; END",
    "CREATE VIEW clock AS SELECT SYSDATE(6) AS now",
    "CREATE VIEW shown AS SELECT v FROM stamped",
]
REPEATABLE = [
    "INSERT INTO stamped VALUES (steady())",
    "INSERT INTO shown VALUES ('b')",
    "INSERT INTO keyed VALUES ('a', 'b')",
    "INSERT INTO keyed (v, id) SELECT v, 'c' FROM stamped",
    "UPDATE keyed SET v = 'who()'",
]
UNREPEATABLE = {
    "UPDATE stamped SET v = 'c'": "UUID(), in trigger {}.stamp",
    "UPDATE shown SET v = 'd'": "UUID(), in trigger {}.stamp",
    "INSERT INTO outer_one VALUES ('')": "UUID(), in trigger {}.stamp",
    "DELETE FROM outer_one": "UUID(), in the default of {}.keyed.id",
    "INSERT INTO keyed (v) VALUES ('')": "UUID(), in the default of {}.keyed.id",
    "INSERT INTO plain VALUES (WHO())": "USER(), in function {}.who",
    "DO notes()": "SYSDATE(), in view {}.clock",
}


def stops_at(scene, statements):
    """The message with which the target stops at each. It then skips that one."""
    with running(scene.service):
        for statement in statements:
            scene.on_source(AS_STATEMENTS, statement)
            yield skip_stop(scene.service)


@pytest.mark.parametrize(
    "version", ["8.4", *(pytest.param(each, marks=pytest.mark.full) for each in ("mariadb", "mariadb-11.8"))]
)
def test_a_call_is_found_wherever_the_statement_reaches_it(new_scene, version):
    scene = new_scene(version)
    scene.on_source(AS_STATEMENTS, *CODE, *REPEATABLE)
    scene.assert_exact()
    for told, cause in zip(list(stops_at(scene, UNREPEATABLE)), UNREPEATABLE.values(), strict=True):
        assert cause.format(scene.schema) in told


@pytest.mark.full
@pytest.mark.parametrize(("version", "grant"), [("8.4", "SHOW_ROUTINE ON *.*"), ("mariadb", "SELECT ON mysql.proc")])
def test_a_function_that_the_account_cannot_read_stops_until_it_can(new_scene, version, grant):
    scene = new_scene(version)
    scene.on_source(*CODE)
    scene.service.catch_up()
    scene.service.sections["targets.replica"].update(new_account(scene.target, scene.schema), mode="sql")
    scene.service.save()
    sessions = "BINLOG REPLAY" if version == "mariadb" else "SESSION_VARIABLES_ADMIN"
    for rights in (f"ALL ON {scene.schema}.*", f"ALL ON {scene.state}.*", f"{sessions} ON *.*"):
        unlogged(scene.target, f"GRANT {rights} TO {scene.schema}")
    scene.on_source(AS_STATEMENTS, "INSERT INTO plain VALUES (steady())")
    assert grant in " ".join(scene.failure().split())
    unlogged(scene.target, f"GRANT {grant} TO {scene.schema}")
    scene.assert_exact()


@pytest.mark.full
def test_the_end_of_a_versioned_row_is_the_sources_or_stops(new_scene, servers):
    scene = new_scene(source=servers("mariadb"), target=servers("mariadb-11.8", role="target"))
    scene.on_source(
        "CREATE TABLE t (id INT PRIMARY KEY, began TIMESTAMP(6) AS ROW START, ends TIMESTAMP(6) AS ROW END,"
        " seen DATETIME(6), PERIOD FOR SYSTEM_TIME (began, ends)) WITH SYSTEM VERSIONING",
        "CREATE TABLE kept (id INT, began DATETIME(6), ends DATETIME(6), seen DATETIME(6))",
        "CREATE VIEW ending AS SELECT ends FROM t",
        "INSERT INTO t (id) VALUES (1), (2)",
        AS_STATEMENTS,
        "SET time_zone = '-07:00'",
        "UPDATE t SET seen = ends WHERE id = 1",
        "INSERT INTO kept (ends, seen) SELECT h.`ends`, seen FROM t FOR SYSTEM_TIME ALL AS h",
        "INSERT INTO kept (id) SELECT COUNT(*) FROM t WHERE YEAR(ends) = 2038",
    )
    scene.service.catch_up()
    kept = "SELECT * FROM kept ORDER BY id, ends, seen"
    assert scene.on_target(kept) == scene.on_source(kept)
    told = list(stops_at(scene, ["INSERT INTO kept SELECT * FROM t", "INSERT INTO kept (ends) SELECT * FROM ending"]))
    assert all("in 2038 before MariaDB 11.5" in each for each in told)


@pytest.mark.parametrize(
    ("sql", "takes"),
    [
        ("INSERT INTO t VALUES (1, 2)", False),
        ("INSERT INTO d.t (SELECT 1, 2)", False),
        ("REPLACE t PARTITION (p) (n, `ID`) VALUES (1, 2)", False),
        ("INSERT t SET n = 1, id = 2", False),
        ("LOAD DATA INFILE 'f' INTO TABLE `t` (`n`, @x) SET `id` = @x", False),
        ("BEGIN DECLARE x INT DEFAULT 0; INSERT INTO t (id) VALUES (x); END", False),
        ("INSERT INTO t VALUES ()", True),
        ("INSERT INTO t () VALUES ()", True),
        ("INSERT INTO t VALUES (1, DEFAULT)", True),
        ("INSERT INTO t (n) SELECT id FROM u", True),
        ("INSERT t SET n = id ON DUPLICATE KEY UPDATE n = 1, id = 2", True),
        ("LOAD DATA INFILE 'f' INTO TABLE `t` (`n`)", True),
        ("BEGIN INSERT INTO t (id) VALUES (1); INSERT INTO t (n) VALUES (1); END", True),
    ],
)
def test_which_inserts_take_a_default(sql, takes):
    words, write = Words(Statement(sql.encode(), "d", Family.MYSQL, 0, {})), Write(Name("d", "t"), "INSERT")
    assert may_take_default(words, write, "id", invisible=False) == takes
