"""`thl undo` on what a real server logged, with its script run by that server's client."""

import random
import re
from itertools import count

import pytest

from tests.support.product import log_position, mysql_service
from tests.support.running import thl
from tests.support.undo import run_script, undo
from thl.log import Log

pytestmark = pytest.mark.parametrize(
    "scene", ["8.4", *(pytest.param(each, marks=pytest.mark.full) for each in ("5.7", "9.6", "mariadb"))], indirect=True
)
FORMS = pytest.mark.parametrize("form", [[], ["-no-triggers"]], ids=["sql", "binlog"])


class Scene:
    """A schema on a shared source, and a service that extracts only when the test needs the log."""

    def __init__(self, source, schema, service):
        self.source, self.schema, self.service = source, schema, service

    def sql(self, *statements):
        return self.source.sql(f"USE {self.schema}", *statements)

    def mark(self):
        """The next transaction's seqno, to be looked up once the log is extracted."""
        return log_position(self.source)

    def seqno(self, mark):
        log = Log(self.service.thl_dir)
        return next(event.seqno for event in log.events(*log.span()) if (event.file, event.end) > mark)

    def undo(self, mark, *flags, selector="-seqno"):
        self.service.catch_up()
        return undo(self.service, selector, self.seqno(mark), *flags)

    def run(self, done, *options):
        assert done.returncode == 0, done.stderr
        return run_script(self.source, done.stdout, *options)

    def rows(self, table="item"):
        return sorted(self.sql(f"SELECT * FROM {table}"), key=repr)


@pytest.fixture
def scene(request, servers, name, stack):
    source = servers(request.param)
    service = stack.enter_context(mysql_service(name, source, source, "{}:{}".format(*log_position(source))))
    del service.sections["targets.replica"]
    service.save()
    source.sql(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    scene = Scene(source, name, service)
    scene.sql(
        "CREATE TABLE item (id INT PRIMARY KEY, price DECIMAL(8,2), note VARCHAR(20))",
        "INSERT INTO item VALUES " + ", ".join(f"({n}, {n}.5, 'n{n}')" for n in range(1, 21)),
    )
    return scene


@FORMS
def test_later_writes_to_other_columns_survive_and_a_second_run_fails(scene, form):
    before, mark = scene.rows(), scene.mark()
    scene.sql("UPDATE item SET price = 0", "UPDATE item SET note = 'later' WHERE id = 1")
    done = scene.undo(mark, *form)
    assert (done.stderr, scene.run(done)) == ("", "")
    wanted = [(id, price, "later" if id == 1 else note) for id, price, note in before]
    assert scene.rows() == wanted
    assert f"item is not as seqno {scene.seqno(mark)} left it" in scene.run(done)
    assert scene.rows() == wanted

    service = scene.service  # what the script wrote replicates, with whole images
    service.catch_up()
    assert "CHANGED(2: price) = 0.00 -> 20.50" in thl(service, "list", "-last")
    assert "COL(3: note) = later" in thl(service, "list", "-last")


@FORMS
def test_a_conflict_is_named_fails_the_whole_script_and_can_be_left_out(scene, form):
    mark = scene.mark()
    scene.sql("BEGIN", "UPDATE item SET price = 0", "UPDATE item SET id = 103 WHERE id = 3", "COMMIT")
    later = scene.mark()
    scene.sql("UPDATE item SET price = 7 WHERE id = 103", "UPDATE item SET note = 'x'", "DELETE FROM item WHERE id = 2")
    left, done = scene.rows(), scene.undo(mark, *form)
    first = scene.seqno(later)
    assert f"the same values: seqno {first}, {first + 1}, {first + 2}." in done.stderr  # a new key counts as all values
    for options in ([], ["--force"]):
        assert "Nothing was undone" in scene.run(done, *options)
        assert scene.rows() == left
    assert scene.run(scene.undo(mark, "-skip-conflicts", *form)) == ""
    prices = {id: float(price) for id, price, _ in scene.rows()}
    assert prices == {id: id + 0.5 for id in range(1, 21) if id not in (2, 3)} | {103: 7}


@FORMS
@pytest.mark.parametrize("key", ["id", "kind, id"])
def test_rows_that_share_statements_keep_every_order_that_matters(scene, form, key):
    """Seeded changes, most of them to few rows, in runs of one action. The unique `place` needs an order."""
    scene.sql(
        "CREATE TABLE t (id INT, kind CHAR(1), a INT, b VARCHAR(9), e ENUM('2', '1'), f DOUBLE, place INT UNIQUE, "
        f"PRIMARY KEY ({key}))",
        "INSERT INTO t SELECT id, 'k', id % 3, note, 1 + id % 2, price, id FROM item",
    )
    chance, fresh = random.Random(key), count(100)
    sets = ["a = 1", "a = NULL", "a = id, b = 'it''s'", "a = 1, b = NULL", "e = '1'", "e = '2', a = 0", "f = id / 7"]

    def update():
        rows = chance.choice([f"id = {chance.randint(1, 20)}"] * 4 + [f"id % 3 != {chance.randrange(3)}"])
        moves = [f"{name} = {name} + 1 ORDER BY {name} DESC" for name in ("place", "id")]
        return f"UPDATE t SET {chance.choice([f'{chance.choice(sets)} WHERE {rows}'] * 20 + moves)}"

    before, mark = scene.rows("t"), scene.mark()
    for _ in range(4):
        scene.sql(*(update() for _ in range(40)))
        scene.sql(*(f"INSERT INTO t (id, kind, a) VALUES ({next(fresh) * 50}, 'n', {n % 2})" for n in range(12)))
        scene.sql(*["DELETE FROM t ORDER BY id DESC LIMIT 1"] * 9)
    done = scene.undo(mark, *form, selector="-low")
    assert re.search(r"SEQ# = \d+ to \d+", done.stdout)
    assert (done.stderr, scene.run(done), scene.rows("t")) == ("", "", before)
    assert "Nothing was undone" in scene.run(done)


@FORMS
def test_one_changed_row_among_many_fails_their_statement(scene, form):
    doubling = scene.mark()
    scene.sql("UPDATE item SET price = price * 2")
    insertion = scene.mark()
    scene.sql("INSERT INTO item SELECT id + 100, price, note FROM item")
    scene.sql("UPDATE item SET price = 11 WHERE id = 4", "UPDATE item SET note = 'N4' WHERE id = 104")
    left = scene.rows()
    for mark in (doubling, insertion):
        assert "is not as seqno" in scene.run(scene.undo(mark, *form))
        assert scene.rows() == left


def test_leaving_every_row_out_is_no_success(scene):
    mark = scene.mark()
    scene.sql("UPDATE item SET price = 0", "UPDATE item SET price = 1")
    done = scene.undo(mark, "-skip-conflicts")
    assert (done.returncode, done.stdout, "left every row out" in done.stderr) == (1, "", True)


def test_a_script_that_is_cut_short_changes_nothing(scene):
    mark = scene.mark()
    scene.sql("DELETE FROM item")
    done = scene.undo(mark)
    run_script(scene.source, done.stdout.partition("SET @thl_end")[0])
    assert scene.rows() == []


@pytest.mark.parametrize(
    "mistake",
    [
        ["DELETE FROM bag LIMIT 1"],
        ["INSERT INTO bag VALUES (1)"],
        [f"UPDATE item SET id = {new} WHERE id = {old}" for old, new in ((1, 0), (2, 1), (0, 2))],
    ],
)
def test_what_would_match_twice_runs_once(scene, mistake):
    scene.sql("CREATE TABLE bag (n INT)", "INSERT INTO bag VALUES (1), (1)")
    before, mark = (scene.rows("bag"), scene.rows()), scene.mark()
    scene.sql("BEGIN", *mistake, "COMMIT")
    done = scene.undo(mark)
    assert scene.run(done) == ""
    assert "has run before" in scene.run(done, "--force")
    assert (scene.rows("bag"), scene.rows()) == before


def test_it_follows_alters_and_renames(scene):
    scene.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, gone INT, e ENUM('x', 'y'), s VARCHAR(9) CHARSET latin1)",
        "INSERT INTO t VALUES (1, 10, 20, 30, 'x', 'é'), (2, 11, 21, 31, 'y', 'ü')",
    )
    mark = scene.mark()
    scene.sql(
        "BEGIN", "UPDATE t SET a = 0, gone = 0, e = 'y', s = 'ñ' WHERE id = 1", "DELETE FROM t WHERE id = 2", "COMMIT"
    )
    scene.sql(
        "ALTER TABLE t CHANGE a b BIGINT, CHANGE b a INT, DROP gone, ADD fresh INT DEFAULT 5 FIRST",
        "ALTER TABLE t MODIFY e ENUM('w', 'y', 'x'), MODIFY s TEXT CHARSET utf8mb4",
        "RENAME TABLE t TO u",
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE TABLE _u_new LIKE u",
        "INSERT INTO _u_new SELECT * FROM u",
        "RENAME TABLE u TO _u_old, _u_new TO u",
        "DROP TABLE _u_old",
    )
    assert "altered or renamed since" in scene.undo(mark, "-no-triggers").stderr
    assert scene.run(scene.undo(mark)) == ""
    assert scene.sql("SELECT id, a, b, fresh, e, s FROM u") == ((1, 20, 10, 5, "x", "é"), (2, 21, 11, 5, "y", "ü"))


def test_a_clock_column_goes_back_unless_a_later_write_moved_it(scene):
    scene.sql(
        "SET time_zone = '+00:00'",
        "ALTER TABLE item ADD at TIMESTAMP(6) NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP(6)",
    )
    before, mark = scene.rows(), scene.mark()
    scene.sql("UPDATE item SET price = 0", "UPDATE item SET note = 'later' WHERE id = 1")
    moved, done = scene.rows()[0][3], scene.undo(mark)
    assert (done.stderr, scene.run(done)) == ("", "")
    assert scene.rows() == [(*before[0][:2], "later", moved), *before[1:]]


def test_it_refuses_by_seqno_what_the_log_cannot_undo(scene):
    scene.sql("CREATE TABLE plain (id INT) ENGINE=MyISAM", "CREATE TABLE doomed (id INT)")
    mistakes = {
        "is DDL (TRUNCATE TABLE": ["TRUNCATE doomed"],
        "logged as a statement (UPDATE": ["SET binlog_format = STATEMENT", "UPDATE item SET price = 1"],
        "partial image": ["SET binlog_row_image = MINIMAL", "UPDATE item SET price = 2"],
        "cannot roll back": ["INSERT INTO plain VALUES (1)"],
        "dropped it": ["INSERT INTO doomed VALUES (1)", "DROP TABLE doomed"],
    }
    marks = {}
    for words, statements in mistakes.items():
        marks[words] = scene.mark()
        scene.sql(*statements)
    scene.service.catch_up()
    for words, mark in marks.items():
        done = undo(scene.service, "-seqno", scene.seqno(mark))
        assert (done.returncode, done.stdout) == (1, "")
        assert re.search(f"seqno {scene.seqno(mark)} .*{re.escape(words)}", done.stderr), done.stderr
    assert undo(scene.service).returncode == 2


def test_triggers_are_named_and_do_not_fire_unless_asked(scene):
    scene.sql(
        "CREATE TABLE audit (id INT)",
        "CREATE TRIGGER noted AFTER INSERT ON item FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
    )
    before, mark = scene.rows(), scene.mark()
    scene.sql("DELETE FROM item WHERE id = 1", "DELETE FROM item WHERE id = 2")
    done = scene.undo(mark)
    assert f"triggers {scene.schema}.noted" in done.stderr
    assert "has triggers" in scene.run(done, "--force")
    assert scene.run(scene.undo(mark, "-no-triggers")) == ""
    assert scene.run(undo(scene.service, "-seqno", scene.seqno(mark) + 1, "-fire-triggers")) == ""
    assert (scene.rows(), scene.rows("audit")) == (before, [(2,)])


@FORMS
def test_cascades_are_named_and_never_started(scene, form):
    scene.sql(
        "CREATE TABLE line (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE)",
        "INSERT INTO line VALUES (1, 1)",
    )
    deletion = scene.mark()
    scene.sql("DELETE FROM item WHERE id = 1")
    insertion = scene.mark()
    scene.sql("INSERT INTO item VALUES (50, 1, '')", "INSERT INTO line VALUES (2, 50)")
    done, is_logged = scene.undo(deletion, *form), scene.source.version == "9.6"
    assert (f"lacks the rows of {scene.schema}.line" in done.stderr) != is_logged
    assert scene.run(done) == ""
    assert "Nothing was undone" in scene.run(scene.undo(insertion, *form))
    assert scene.rows("line") == [(1, 1), (2, 50)][not is_logged :]


def test_a_key_that_cascaded_goes_back_and_leaves_no_orphan(scene):
    scene.sql(
        "CREATE TABLE line (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON UPDATE CASCADE)",
        "INSERT INTO line VALUES (1, 1)",
    )
    mark = scene.mark()
    scene.sql("UPDATE item SET id = 50 WHERE id = 1", "INSERT INTO line VALUES (2, 50)")
    done = scene.undo(mark)
    if scene.source.version == "9.6":  # the script has the first child's change, so no cascade may run
        assert "would lose its parent" in scene.run(done)
        done = scene.undo(mark, "-table", "item")
    assert (scene.run(done), scene.rows("line")) == ("", [(1, 1), (2, 1)])


def test_xa_counts_at_its_commit(scene):
    def xa(name, sql, ending):
        scene.sql(f"XA START '{name}'", sql, f"XA END '{name}'", f"XA PREPARE '{name}'", f"XA {ending} '{name}'")

    before, mark = scene.rows(), scene.mark()
    xa(f"{scene.schema}a", "DELETE FROM item WHERE id = 1", "ROLLBACK")
    xa(f"{scene.schema}b", "DELETE FROM item WHERE id = 2", "COMMIT")
    assert "nothing to undo" in scene.undo(mark).stderr
    listed = thl(scene.service, "list", "-low", scene.seqno(mark), "-sql").splitlines()
    assert [line[:22] for line in listed if "DELETE FROM `" in line] == [
        "-- rolled back: DELETE",
        f"DELETE FROM `{scene.schema}"[:22],
    ]
    by_prepare, by_commit = (undo(scene.service, "-seqno", scene.seqno(mark) + n, "-table", "item") for n in (2, 3))
    assert by_prepare.stdout.partition("\n")[2] == by_commit.stdout.partition("\n")[2]
    assert (scene.run(by_commit), scene.rows()) == ("", before)


def test_rows_before_a_logged_rollback_are_neither_listed_nor_undone(scene):
    """MariaDB logs a transaction that it rolls back, if that made a temporary table."""
    if scene.source.version == "5.7":
        pytest.skip("With GTIDs, it refuses a temporary table inside a transaction.")
    mark = scene.mark()
    scene.sql("BEGIN", "DELETE FROM item WHERE id = 1", "CREATE TEMPORARY TABLE scratch (n INT)", "ROLLBACK")
    scene.sql("DELETE FROM item WHERE id = 2")
    assert (scene.run(scene.undo(mark, selector="-low")), len(scene.rows())) == ("", 20)
    listed = thl(scene.service, "list", "-low", scene.seqno(mark), "-sql")
    assert re.findall(r"(?m)^DELETE .* = (\d);", listed) == ["2"]
    assert ("-- rolled back: DELETE" in listed) == (scene.source.version == "mariadb")


def test_one_row_from_a_log_alone(scene):
    scene.sql(
        "CREATE TABLE `a\nb` (`c``;` VARCHAR(9) PRIMARY KEY, at DATETIME DEFAULT '2020-01-01' ON UPDATE NOW(), n INT)"
    )
    scene.sql("INSERT INTO `a\nb` (`c``;`, n) VALUES ('x''\\\\', 1), ('y', 2)")
    before, mark = scene.rows("`a\nb`"), scene.mark()
    scene.sql("UPDATE `a\nb` SET n = 0, at = at")
    scene.service.catch_up()
    flags = ["-dir", scene.service.thl_dir, "-low", scene.seqno(mark), "-table", "a?b", "-where", "n=1"]
    done = undo(scene.service, *flags)
    assert "could not be asked" in done.stderr
    assert scene.run(done) == ""
    assert scene.rows("`a\nb`") == [before[0], (*before[1][:2], 0)]
