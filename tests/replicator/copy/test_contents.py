"""What is copied, who may take it, and with which privileges."""

import json

import pytest

from tests.support.accounts import new_account, paste_fixes, unlogged
from tests.support.api import downstream, serve
from tests.support.product import Service
from tests.support.running import flush, running
from tests.support.terminal import Terminal

OBJECTS = """
CREATE TABLE child (id INT PRIMARY KEY, parent INT, twice INT AS (parent * 2) STORED, half INT AS (parent / 2));
CREATE TABLE parent (id INT AUTO_INCREMENT PRIMARY KEY, favourite INT, FOREIGN KEY (favourite) REFERENCES child (id));
ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent (id);
CREATE TABLE audit (what TEXT);
CREATE TRIGGER z_first AFTER INSERT ON child FOR EACH ROW INSERT audit VALUES ('first');
CREATE TRIGGER a_second AFTER INSERT ON child FOR EACH ROW INSERT audit VALUES ('second');
INSERT parent VALUES (1, NULL), (90, NULL); DELETE FROM parent WHERE id = 90;
INSERT child (id, parent) VALUES (5, 1); UPDATE parent SET favourite = 5;
SET sql_mode = 'ANSI_QUOTES';
CREATE FUNCTION "double it"(n INT) RETURNS INT DETERMINISTIC RETURN "n" * 2;
CREATE PROCEDURE tidy() DELETE FROM "audit";
CREATE VIEW z AS SELECT "double it"(id) AS id FROM child;
CREATE VIEW m AS SELECT id FROM z; CREATE VIEW a AS SELECT m.id FROM m JOIN z USING (id);
SET time_zone = '+03:00';
CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO CALL tidy();
CREATE TABLE moods (
    e ENUM('a😀', '?', 'b') DEFAULT 'a😀', s SET('😀', 'x', '😎') COLLATE utf8mb4_bin,
    d VARCHAR(9) DEFAULT 'it''s 😀', b BINARY(2) DEFAULT 0xFF00
);
INSERT moods (e, s) VALUES ('a😀', '😀,x,😎'), ('?', '');
CREATE TABLE `odd % ``name` (`a
b` INT, `%s` JSON) ENGINE=MyISAM; INSERT `odd % ``name` VALUES (1, '[1]');
"""


def test_every_kind_of_object_is_copied_by_accounts_with_only_the_printed_grants(copy):
    source, target, schema = copy.source, copy.target, copy.schema
    source.script(f"USE {schema}; {OBJECTS}")
    sections = {
        "source": {**new_account(source, schema), "start": "snapshot"},
        "targets.replica": {**new_account(target, schema), "do": [schema]},
    }
    with Service(schema, sections) as service:
        refused = service.attempt("replicator", "run", "--once")
        assert "A copy needs more privileges on the source. Run: GRANT SELECT, " in refused.stderr
        paste_fixes(service.attempt("replicator", "check").stdout, source, target)
        service.output("replicator", "check")
        done = service.attempt("replicator", "run", "--once")
        assert done.returncode == 0, done.stderr
        assert "The system schemas" in done.stderr and "is not copied" not in done.stderr
        unlogged(source, f"REVOKE PROCESS, LOCK TABLES ON *.* FROM {schema}")
        service.output("replicator", "check")
    assert copy.difference() is None
    for sql in (
        "SELECT id FROM a",
        "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() ORDER BY action_order",
        "SELECT sql_mode, definer FROM information_schema.routines WHERE routine_schema = DATABASE()",
        "SELECT time_zone, starts FROM information_schema.events WHERE event_schema = DATABASE()",
        "SELECT DEFAULT(e), DEFAULT(d), DEFAULT(b) FROM moods",
    ):
        assert target.sql(f"USE {schema}", sql) == copy.sql(sql)
    assert "AUTO_INCREMENT=91" in target.sql(f"SHOW CREATE TABLE {schema}.parent")[0][1]


@pytest.mark.full
def test_indexes_that_wait_for_the_rows_end_as_they_were(copy):
    copy.fill("parent", 15_000, "(id INT AUTO_INCREMENT, n INT, note VARCHAR(150), KEY (id), UNIQUE (id, n), KEY (n))")
    copy.sql("CREATE TABLE unwanted (n INT PRIMARY KEY)", "INSERT unwanted SELECT DISTINCT n FROM parent")
    keys = (
        "UNIQUE (note), KEY `odd, (name` (note(9), n) COMMENT 'a, b', CONSTRAINT positive CHECK (id > 0),"
        " CONSTRAINT `a,\nb` FOREIGN KEY (id, n) REFERENCES parent (id, n) ON DELETE CASCADE ON UPDATE RESTRICT,"
        " FOREIGN KEY (n) REFERENCES unwanted (n) ON DELETE RESTRICT ON UPDATE NO ACTION, KEY last (note, id)"
    )
    copy.fill("large", 15_000, f"(id INT PRIMARY KEY, n INT, note VARCHAR(150), {keys})")
    copy.replica["ignore"] = [f"{copy.schema}.unwanted"]
    copy.service.save()
    copy.service.catch_up()
    copy.sql("DELETE FROM parent WHERE id = 1", "SET foreign_key_checks = 0", "DROP TABLE unwanted")
    copy.service.catch_up()
    assert copy.difference() is None
    assert "`large` ADD KEY `last`" in copy.service.output("thl", "list", "-sql")


def test_values_in_a_document_keep_their_types(copy):
    values = [
        "1e0",
        "1",
        "CAST(1 AS UNSIGNED)",
        "CAST(1.5 AS DECIMAL(8,2))",
        "1.5e0",
        "DATE'2020-01-02'",
        "'2020-01-02'",
    ]
    copy.sql(
        "CREATE TABLE item (doc JSON)",
        *(f"INSERT item VALUES (JSON_ARRAY(JSON_OBJECT('a', JSON_ARRAY({each}, 1), 'b', 1), 1))" for each in values),
        "INSERT item VALUES (CONCAT('[', REPEAT('{\"n\": 0.5}, ', 9000), '-1]'))",
        "INSERT item VALUES (JSON_ARRAY(JSON_OBJECT('a', JSON_ARRAY(DATE'2020-01-02'))" + ", 0" * 300 + "))",
    )
    copy.service.catch_up()
    assert copy.difference() is None
    kinds = f"SELECT JSON_TYPE(JSON_EXTRACT(doc, '$[0].a[0]')) FROM {copy.schema}.item"
    assert copy.target.sql(kinds) == copy.source.sql(kinds)


def test_a_view_that_is_broken_on_the_source_is_left_out_with_a_warning(copy):
    copy.sql("CREATE TABLE gone (n INT)", "CREATE VIEW broken AS SELECT n FROM gone", "DROP TABLE gone")
    done = copy.service.attempt("replicator", "run", "--once")
    assert done.returncode == 0 and f"View '{copy.schema}.broken' is not copied" in done.stderr, done.stderr


def test_a_target_that_has_a_table_is_refused_untouched(copy):
    copy.fill("item", 3)
    copy.fill("theirs", 3)
    own = f"{copy.schema}.theirs"
    copy.target.sql(f"CREATE DATABASE {copy.schema} CHARSET latin1", f"CREATE TABLE {own} (what TEXT)")
    copy.target.sql(f"INSERT {own} VALUES ('precious')")
    assert f"It already has {own}," in copy.service.attempt("replicator", "check").stdout
    assert f"It already has {own}," in copy.refusal()
    assert copy.on_target() == {"theirs"} and not copy.target.sql(f"SHOW DATABASES LIKE 'tungsten_{copy.schema}'")

    copy.replica["ignore"] = [own]
    copy.service.save()
    copy.sql("CREATE TABLE later (note TEXT)")
    copy.service.catch_up()
    assert copy.on_target() == {"item", "theirs", "later"}
    assert copy.target.sql(f"SELECT * FROM {own}") == (("precious",),)
    assert "utf8mb4" in copy.target.sql(f"SHOW CREATE TABLE {copy.schema}.later")[0][1]


def test_a_stream_reads_the_copy_and_a_later_target_gets_what_was_left_out(copy):
    copy.sql(
        "CREATE TABLE item (id INT UNSIGNED PRIMARY KEY, size ENUM('s', 'm'), price DECIMAL(5,2), at DATETIME(1))",
        "INSERT item VALUES (4294967295, 'm', -1.5, '2020-01-02 03:04:05.6')",
        "CREATE TABLE cache (n INT)",
    )
    events = {"type": "stdout", "do": [copy.schema], "ignore": [f"{copy.schema}.cache"]}
    del copy.service.sections["targets.replica"]
    copy.service.sections["targets.events"] = events
    copy.service.save()
    [row] = [each for each in map(json.loads, copy.service.catch_up().splitlines()) if each["op"] != "ddl"]
    assert row["op"] == "r"
    assert row["after"] == {"id": 4294967295, "size": "m", "price": "-1.50", "at": "2020-01-02 03:04:05.6"}
    assert "4294967295" in copy.service.output("thl", "list")

    copy.service.sections["targets.replica"] = copy.replica
    copy.service.save()
    copy.service.catch_up()
    assert copy.difference() is None


def test_a_downstream_gets_the_copy_from_an_encrypted_log(copy):
    copy.fill("large", 12_000, "(id INT PRIMARY KEY, n INT, note VARCHAR(200), KEY (n))")
    upstream = copy.service
    upstream.output("thl", "keygen", "thl.key")
    upstream.sections["thl"]["key_file"] = "thl.key"
    del upstream.sections["targets.replica"]
    with downstream(copy.schema, serve(upstream), **{"targets.replica": copy.replica}) as second, running(upstream):
        copy.sql("DELETE FROM large WHERE id < 5")
        flush(upstream)
        second.catch_up()
    assert copy.difference() is None


def test_a_terminal_shows_the_rate_and_the_time_left(copy):
    copy.fill("a", 10)
    copy.fill("b", 30_000)  # too large to share a piece with the first
    copy.to_source.hold_at = f"` FROM `{copy.schema}`.`b`".encode()
    with Terminal("replicator", "run", "--once", "-c", copy.service.config) as terminal:
        terminal.until(f"reading {copy.schema}.b: 10 of about ")
        assert " rows/s, 0:" in terminal.until(" left")
        copy.to_source.hold_at = None
        assert terminal.finish()[0] == 0
    assert copy.difference() is None


def test_documents_that_look_like_the_first_ones_keep_their_own_types(copy):
    if copy.source.version == "mariadb":
        pytest.skip("Its JSON is text.")
    usual = {"n": "1", "x": "2.5e0", "at": "'2020-01-01'", "list": "JSON_ARRAY('a')", "é b": "JSON_OBJECT('in', NULL)"}
    others = [
        {"n": "CAST(1 AS UNSIGNED)"},
        {"x": "2.5"},
        {"at": "DATE'2020-01-01'"},
        {"at": "X'00'"},
        {"list": "'a'"},
        {"list": "JSON_ARRAY('a', 1.0)"},
        {"é b": "JSON_OBJECT('in', 1.0)"},
        {"é b": "JSON_OBJECT('out', 1.0)"},
        {"é b": "JSON_ARRAY(NULL)"},
        {"more": "1.0"},
    ]
    members = (", ".join(f"'{key}', {value}" for key, value in (usual | each).items()) for each in [{}] * 60 + others)
    copy.sql(
        "CREATE TABLE document (id INT AUTO_INCREMENT PRIMARY KEY, body JSON)",
        "INSERT document (body) VALUES (NULL), " + ", ".join(f"(JSON_OBJECT({each}))" for each in members),
    )
    with copy.held(copy.to_source, "CASE WHEN JSON_LENGTH("):
        pass
    copy.service.catch_up()
    assert "equals the source" in copy.service.output("trepctl", "check")
