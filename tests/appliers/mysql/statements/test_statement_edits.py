"""How a statement is read and edited for a target, without a server."""

import random
from types import SimpleNamespace

import pytest

from appliers.mysql.settings import MySQLSettings
from appliers.mysql.statements import reached_code
from appliers.mysql.statements.account_lists import Account
from appliers.mysql.statements.columns import after_fill, fill_edits, reference_edits
from appliers.mysql.statements.comments import comment_edits
from appliers.mysql.statements.own_account import Identity, OwnAccount
from appliers.mysql.statements.unrepeatable import Repeatability
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.binlog.query import SourceTraits, _parse_status
from thl.mysql.charsets import collation_name
from thl.mysql.client.collations import Collations, rules_of
from thl.mysql.client.server import Server
from thl.mysql.sql import summarize, tokens
from thl.mysql.sql.editing import Words, edited
from thl.mysql.sql.versions import Release
from thl.tables import Family

MYSQL_57, MYSQL_84, MYSQL_97 = (Server(Family.MYSQL, v, "", 1, "") for v in ((5, 7, 20), (8, 4, 2), (9, 7, 0)))
MARIADB, MARIADB_118 = (Server(Family.MARIADB, v, "", 1, "") for v in ((10, 11, 9), (11, 8, 2)))


def logged(sql, source=MYSQL_84, **options):
    major, minor, patch = source.version
    statement = Statement(sql.encode(), "d", source.family, 0, options)
    return SourceTraits(major * 10_000 + minor * 100 + patch).stamp(statement)


def spelled(sql):
    """Without its spacing."""
    statement = logged(sql if isinstance(sql, str) else sql.decode())
    return [statement.sql[token.start : token.end] for token in tokens(statement)]


def session(target, has_rows=True):
    return SimpleNamespace(
        connection=None,
        server=target,
        release=Release(target.family, target.version),
        has_rows=lambda _: has_rows,
        collations=SimpleNamespace(stand_ins={}),
    )


def test_new_status_variables():
    mariadb = bytes([131, 2, 33, 0, 0, 8, 45, 0, 46, 0, 128, 1, 0, 0, 255, 9, 9])
    assert _parse_status(mariadb, Family.MARIADB) == {
        "character_set_collations": "utf8mb3=utf8mb3_uca1400_ai_ci,utf8mb4=utf8mb4_bin",
        "##microseconds": 1,
    }
    options = _parse_status(bytes([21, 1, 128, 1]), Family.MYSQL)
    assert logged("DO 1", MYSQL_97, **options).options == {"enable_cascade_triggers": 1, "##version": 90700}
    assert logged("DO 1", MYSQL_84, **options).options == {"##version": 80402}  # Percona's use of the same codes


@pytest.mark.parametrize(
    ("source", "target", "sql", "expected"),
    [
        (MARIADB, MYSQL_84, "a /*M!100200 b */ /*M! c */ /*M 999999 d */", "a /*!  b */ /*!  c */ /*M 999999 d */"),
        (MARIADB, MYSQL_97, "a /*!100200 b */ /*!50600 c */", "a /*!  b */ /*!50600 c */"),
        (MYSQL_84, MARIADB, "a /*!50700 b */ /*M! c */ '/*M! d */'", "a /*!  b */ /*M  c */ '/*M! d */'"),
        (MYSQL_84, MYSQL_57, "a /*!800001*/ -- /*!80000 b */", "a /*! 1*/ -- /*!80000 b */"),
        (MYSQL_84, MYSQL_97, "a /*!80000 b */ /*M! c */", None),
        (MYSQL_84, MARIADB, "a /*!80016 DEFAULT ENCRYPTION='N' */ /*!80003 SRID 0 */ /*!80000 INVISIBLE */", None),
        (MARIADB, MYSQL_84, "a /*M!100301 COMPRESSED*/", None),
    ],
)
def test_version_comments(source, target, sql, expected):
    assert edited(sql.encode(), comment_edits(logged(sql, source), target)).decode() == (expected or sql)


def test_the_target_reads_the_words_that_the_source_read():
    chance = random.Random(1)
    pieces = ["a", "'/*M! b */'", "/*M! c */", "/*!50000 d */", "/*!50700 e*/", "/* f */", "# /*M! g\n", "2*/*h*/3"]
    for _ in range(300):
        source, target = chance.sample([MYSQL_84, MARIADB], 2)
        statement = logged(" ".join(chance.choices(pieces, k=6)), source)
        sent = statement._replace(sql=edited(statement.sql, comment_edits(statement, target)), family=target.family)
        assert [token.text for token in tokens(sent)] == [token.text for token in tokens(statement)]


@pytest.mark.parametrize(
    ("source", "target", "sql", "expected"),
    [
        (
            MYSQL_84,
            MYSQL_97,
            "CREATE TABLE t (a INT REFERENCES p (id) ON DELETE CASCADE, FOREIGN KEY (a) REFERENCES q (id))",
            "CREATE TABLE t (a INT, FOREIGN KEY (a) REFERENCES q (id))",
        ),
        (MYSQL_57, MARIADB, "ALTER TABLE t ADD a INT REFERENCES p (id) FIRST", "ALTER TABLE t ADD a INT FIRST"),
        (MYSQL_57, MARIADB, "ALTER TABLE t ADD a INT REFERENCES first", "ALTER TABLE t ADD a INT"),
        (
            MARIADB,
            MYSQL_84,
            "ALTER TABLE t ADD COLUMN `a b` INT CONSTRAINT c REFERENCES e.p ON DELETE SET NULL AFTER x, ADD y INT",
            "ALTER TABLE t ADD COLUMN `a b` INT AFTER x,"
            " ADD CONSTRAINT c FOREIGN KEY (`a b`) REFERENCES e.p (`a b`) ON DELETE SET NULL, ADD y INT",
        ),
        (
            MYSQL_97,
            MYSQL_84,
            "ALTER TABLE t ADD (a DECIMAL(4, 2) REFERENCES p (id), b INT)",
            "ALTER TABLE t ADD (a DECIMAL(4, 2), FOREIGN KEY (a) REFERENCES p (id), b INT)",
        ),
        (MYSQL_84, MYSQL_57, "CREATE TABLE t (a INT REFERENCES p (id))", None),
        (MARIADB, MARIADB, "CREATE TABLE t (a INT REFERENCES p)", None),
    ],
)
def test_a_columns_own_references(source, target, sql, expected):
    statement = logged(sql, source)
    edits = reference_edits(Words(statement), statement, summarize(statement), session(target))
    assert spelled(edited(statement.sql, edits)) == spelled(expected or sql)


def test_a_new_json_column_is_filled_as_on_the_source():
    sql = "ALTER TABLE t ADD a JSON NOT NULL, ADD b JSON, ADD c JSON NOT NULL DEFAULT ('1'), RENAME TO u"
    for source, target, first in (
        (MYSQL_84, MARIADB, "JSON DEFAULT 'null'"),
        (MARIADB, MYSQL_84, "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
        (MYSQL_84, MYSQL_97, "JSON"),
    ):
        arguments = (statement := logged(sql, source)), summarize(statement), session(target)
        assert spelled(edited(statement.sql, fill_edits(*arguments))) == spelled(sql.replace("JSON", first, 1))
        assert after_fill(*arguments) == ["ALTER TABLE `d`.`u` ALTER COLUMN `a` DROP DEFAULT"] * (target is MARIADB)


@pytest.mark.parametrize(
    ("sql", "has_rows", "cause"),
    [
        (
            "ALTER TABLE t ADD a INT, ADD b BINARY(16) DEFAULT (UNHEX(sys_guid()))",
            True,
            "column b of d.t from SYS_GUID",
        ),
        ("ALTER TABLE t ADD (a DATETIME DEFAULT SYSDATE(6))", True, "SYSDATE"),
        ("ALTER TABLE t ADD a INT DEFAULT NEXT VALUE FOR s", True, "a sequence"),
        ("ALTER TABLE t ADD a DOUBLE DEFAULT RAND()", True, "RAND"),
        ("ALTER TABLE t ADD a TEXT DEFAULT CURRENT_USER", True, "CURRENT_USER"),
        ("INSERT INTO t VALUES (UUID())", False, "UUID"),
        ("UPDATE t SET a = @@global.server_id", False, "@@global.server_id"),
        ("CREATE TABLE t SELECT USER()", False, "USER"),
        ("CREATE TABLE t (a UUID DEFAULT UUID()) SELECT 1 AS b", False, "UUID"),
        ("UPDATE t SET a = ENCRYPT(CONCAT(a, b))", False, "ENCRYPT"),
        ("UPDATE t SET a = ENCRYPT(a, 'xy'), b = JSON_KEYS(b), c = COERCIBILITY(c)", False, None),
        ("CREATE TABLE t (a UUID DEFAULT UUID()) SELECT a FROM u", False, None),
        ("ALTER TABLE t ADD a UUID DEFAULT UUID()", False, None),
        ("ALTER TABLE t MODIFY a UUID DEFAULT UUID(), ADD uuid UUID, ADD b TEXT DEFAULT 'UUID()'", True, None),
        ("CREATE TABLE t (a UUID DEFAULT UUID())", True, None),
        ("INSERT INTO user () VALUES ()", True, None),
        ("INSERT INTO t VALUES ('UUID()', NOW(), RAND(), @@time_zone)", True, None),
    ],
)
def test_values_that_cannot_be_made_again(repeat, sql, has_rows, cause):
    if cause:
        with pytest.raises(ReplicatorError, match=cause):
            repeat(sql, MARIADB, has_rows)
    else:
        assert repeat(sql, MARIADB, has_rows) == []


@pytest.mark.parametrize(("name", "version"), [("JSON_KEYS", MYSQL_84), ("COERCIBILITY", MARIADB_118)])
def test_a_function_that_differs_on_the_target_stops_it(repeat, name, version):
    with pytest.raises(ReplicatorError, match=rf"{name}\(\), which differs"):
        repeat(f"UPDATE t SET a = {name.lower()} (a)", version)


@pytest.fixture
def repeat(monkeypatch):
    """Checks a statement of MariaDB 10.11 for a target that has no stored code and no defaults."""
    monkeypatch.setattr(reached_code, "query_text", lambda *_: [])
    monkeypatch.setattr(reached_code, "definition", lambda *_: (b"t", b"CREATE TABLE t (a INT)"))

    def edits_for(sql, target, has_rows=True):
        statement = logged(sql, MARIADB)
        return Repeatability(session(target, has_rows), keeps_definers=True).edits_for(statement, summarize(statement))

    return edits_for


def collations_of(target, stand_ins=None):
    ids = {MYSQL_57: range(251), MYSQL_84: range(400), MARIADB: [*range(251), *range(576, 4000)]}[target]
    names = {collation_name(number, target.family) for number in ids}
    collations = Collations(None, stand_ins or {})
    collations._exists = names.__contains__
    return collations


@pytest.mark.parametrize(
    ("target", "name", "stand_in"),
    [
        (MARIADB, "utf8mb4_0900_ai_ci", "utf8mb4_uca1400_nopad_ai_ci"),
        (MARIADB, "utf8mb4_es_0900_ai_ci", "utf8mb4_uca1400_spanish_nopad_ai_ci"),
        (MARIADB, "utf8mb4_de_pb_0900_as_cs", "utf8mb4_uca1400_german2_nopad_as_cs"),
        (MARIADB, "utf8mb4_0900_bin", "utf8mb4_nopad_bin"),
        (MYSQL_84, "utf8mb4_uca1400_ai_ci", "utf8mb4_unicode_520_ci"),
        (MYSQL_84, "utf8mb4_uca1400_nopad_as_ci", "utf8mb4_0900_as_ci"),
        (MYSQL_84, "utf8mb4_uca1400_turkish_nopad_ai_ci", "utf8mb4_tr_0900_ai_ci"),
    ],
)
def test_stand_ins_that_agree(target, name, stand_in):
    assert collations_of(target).by_name(name) == stand_in


@pytest.mark.parametrize(
    ("target", "name", "closest"),
    [
        (MYSQL_57, "utf8mb4_es_0900_ai_ci", "utf8mb4_spanish_ci"),
        (MYSQL_57, "utf8mb4_0900_ai_ci", "utf8mb4_unicode_520_ci"),
        (MYSQL_57, "utf8mb4_0900_as_cs", "utf8mb4_bin"),
        (MYSQL_84, "utf8mb4_uca1400_as_cs", "utf8mb4_0900_as_cs"),
        (MYSQL_84, "latin1_swedish_nopad_ci", "latin1_swedish_ci"),
        (MARIADB, "utf8mb4_ja_0900_as_cs", "utf8mb4_uca1400_nopad_as_cs"),
    ],
)
def test_any_other_stand_in_needs_its_line(target, name, closest):
    assert rules_of(name) != rules_of(closest)
    with pytest.raises(ReplicatorError, match=f'collations = {{ {name} = "{closest}" }}$'):
        collations_of(target).by_name(name)
    assert collations_of(target, {name: closest}).by_name(name) == closest


def test_the_collations_key():
    def read(**collations):
        return MySQLSettings(host="h", user="u", collations=collations).collations

    assert read(UTF8_uca1400_ai_ci=" utf8_BIN") == {"utf8mb3_uca1400_ai_ci": "utf8mb3_bin"}
    for wrong in ("latin1_bin", "utf8mb4_bin; DO 1"):
        with pytest.raises(ValueError, match="collations"):
            read(utf8mb4_0900_bin=wrong)


def spared(sql):
    own = OwnAccount(None, MYSQL_84)
    own._identity = Identity(Account("us", "10.%"), "10.0.0.7", frozenset([Account("ours", "%")]))
    statement = logged(sql, **{"##invoker_user": "us", "##invoker_host": "10.%"})
    left = own.spare_statement(statement, summarize(statement))
    return left and spelled(left.sql)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("ALTER USER 'us'@'10.%' IDENTIFIED WITH 'p' AS 'h'", None),
        ("ALTER USER USER() IDENTIFIED BY 'x'", None),
        ("ALTER USER us@'10.%' DEFAULT ROLE a, b", None),
        (
            "ALTER USER a IDENTIFIED BY 'x', us@'10.%' IDENTIFIED WITH p AS 'h' ACCOUNT LOCK",
            "ALTER USER a IDENTIFIED BY 'x' ACCOUNT LOCK",
        ),
        ("ALTER USER a, us@'10.%' IDENTIFIED BY PASSWORD 'h' PASSWORD EXPIRE", "ALTER USER a PASSWORD EXPIRE"),
        (
            "CREATE USER IF NOT EXISTS us@10.0.0.7, a, ''@'10.0.%', b DEFAULT ROLE c, ours",
            "CREATE USER IF NOT EXISTS a, b DEFAULT ROLE c, ours",
        ),
        ("CREATE OR REPLACE USER us@'10.0.0.0/255.0.0.0'", None),
        ("DROP USER us, us@'10.%', US@'10.%', us@'11.0.0.1'", "DROP USER us, US@'10.%', us@'11.0.0.1'"),
        ("RENAME USER a TO us@'10.%', b TO c, us@'10.%' TO d", "RENAME USER b TO c"),
        ("SET PASSWORD FOR 'us'@'10.%'='h'", None),
        ("SET STATEMENT max_statement_time=1 FOR SET PASSWORD FOR us@'10.%' = 'h'", None),
        ("SET DEFAULT ROLE a, b TO c, CURRENT_USER", "SET DEFAULT ROLE a, b TO c"),
        (
            "REVOKE ALL, GRANT OPTION FROM `us`@`10.%`, a IGNORE UNKNOWN USER",
            "REVOKE ALL, GRANT OPTION FROM a IGNORE UNKNOWN USER",
        ),
        ("REVOKE SELECT (a, b) ON d.from FROM ours", None),
        ("DROP ROLE ours, theirs", "DROP ROLE theirs"),
        ("GRANT ours TO a, us@'10.%' WITH ADMIN OPTION", "GRANT ours TO a WITH ADMIN OPTION"),
        ("GRANT USAGE ON *.* TO us@'10.%' IDENTIFIED BY 'x' REQUIRE SSL", None),
    ],
)
def test_our_account_is_left_out(sql, expected):
    assert spared(sql) == (expected and spelled(expected))


@pytest.mark.parametrize(
    "sql", ["TRUNCATE mysql.db", "REPLACE mysql.db (user) VALUES ('us')", "DELETE u FROM mysql.user u JOIN t"]
)
def test_a_write_that_cannot_spare_our_account_stops(sql):
    with pytest.raises(ReplicatorError, match="could change the account"):
        spared(sql)
