"""`trepctl rewind` on a running service."""

import pytest

from tests.support import commands
from tests.support.compare import contents, difference
from tests.support.running import refusal, running, settle, status, thl, thl_attempt, trepctl
from tests.support.shop import Shop
from tests.support.undo import run_script, undo
from tests.support.waiting import wait_until

PROVISIONING = "GOING-ONLINE:PROVISIONING"
MODES = pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=pytest.mark.full)])


def stored_seqno(shop):
    return shop.target.sql(f"SELECT seqno FROM tungsten_{shop.schema}.trep_commit_seqno")[0][0]


@MODES
def test_a_kill_leaves_a_state_that_the_source_had(shop, mode):
    """A lock on one row stops the rewind at a known place, inside a large transaction."""
    shop.replica["mode"] = mode
    shop.service.save()
    shop.service.time_scales["replicator.apply.rewind.rewind:_BATCH_BYTES"] = 0.05
    with running(shop.service) as process, shop.target.connect() as reader:
        shop.open()
        shop.insert(1)
        first, then = settle(shop.service), contents(shop.target, shop.schema)
        shop.source.sql(f"UPDATE {shop.table} SET note = 'mistake'")
        shop.insert_large(100)
        middle = settle(shop.service)
        shop.insert_large(200)
        shop.insert(2)
        last = settle(shop.service)

        reader.begin()
        reader.cursor().execute(f"SELECT 1 FROM {shop.table} WHERE id = 105 FOR UPDATE")
        words = ["trepctl", "-conf", shop.service.config, "rewind", "-to-seqno", first, "-y"]
        command = commands.start(words, "/dev/null", "/dev/null")
        wait_until(lambda: "row lock" in status(shop.service)["waiting"])
        process.kill()
        assert command.wait(30) == 1
    assert (stored_seqno(shop), shop.ids()) == (middle, [1, *range(100, 140)])

    with running(shop.service, "OFFLINE:NORMAL"):
        assert f"from seqno {middle} to {first}" in trepctl(shop.service, f"rewind -to-seqno {first} -y")
        assert (stored_seqno(shop), contents(shop.target, shop.schema)) == (first, then)
        assert status(shop.service, "-target replica")["state"] == "OFFLINE:NORMAL"
        trepctl(shop.service, "online")
        assert (settle(shop.service), difference(shop.source, shop.target, shop.schema)) == (last, None)


def test_a_refusal_names_the_newest_obstacle_and_changes_nothing(shop):
    source, service, child = shop.source, shop.service, f"{shop.schema}.line"
    obstacles = {
        "is DDL (CREATE TABLE": [
            f"CREATE TABLE {child} (item INT, FOREIGN KEY (item) REFERENCES {shop.table} (id) ON DELETE CASCADE)"
        ],
        "as a statement": ["SET binlog_format = STATEMENT", f"UPDATE {shop.table} SET note = 'a'"],
        "partial image": ["SET binlog_row_image = MINIMAL", f"UPDATE {shop.table} SET note = 'b'"],
        f"may have done to {child}": [f"DELETE FROM {shop.table} WHERE id = 1"],
    }
    with running(service):
        shop.open()
        shop.insert(1)
        for number, (words, statements) in enumerate(obstacles.items()):
            source.sql(*statements)
            shop.insert(10 + number)
            last = settle(service)
            said = refusal(service, "rewind -to-seqno 2 -y")
            assert words in said and f"as far as seqno {last - 1}." in said
            trepctl(service, "wait -state ONLINE -limit 30")
            assert (stored_seqno(shop), difference(source, shop.target, shop.schema)) == (last, None)
        assert "the THL holds 0 to" in refusal(service, "rewind -to-seqno 999 -y")
        assert "Nothing was rewound" in service.attempt("trepctl", "rewind", "-to-seqno", str(last - 1)).stderr

        trepctl(service, f"rewind -to-seqno {last - 1} -y")
        assert "only at" in refusal(service, f"rewind -to-seqno {last} -y")
        trepctl(service, f"online -skip-seqno {last}")
        settle(service)
        trepctl(service, "offline")
        trepctl(service, "online")
        assert f"seqno {last} was skipped" in refusal(service, f"rewind -to-seqno {last - 1} -y")


@pytest.mark.full
def test_neither_a_rewind_nor_an_undo_takes_back_part_of_a_copy(servers, stack):
    shop = Shop(servers("mariadb", role="copied"), servers("mariadb", role="target"))
    service = stack.enter_context(shop.service)
    shop.open()
    shop.source.sql(f"INSERT INTO {shop.table} SELECT seq, '' FROM {shop.schema}.seq_1_to_3000")
    service.sections["source"]["start"] = "snapshot"
    service.sections["copy"] = {"rate": 100}
    service.save()
    with running(service, PROVISIONING):
        wait_until(lambda: " INSERT " in thl_attempt(service, "list", "-summary").stdout)
        shop.source.sql(f"UPDATE {shop.table} SET note = 'while copying'")
        wait_until(lambda: thl(service, "list", "-grep", "while copying", "-summary"))
        during = int(thl(service, "list", "-grep", "while copying", "-first", "-summary").split()[0])
        assert "first copy" in undo(service, "-seqno", during).stderr
        assert "part of a copy" in refusal(service, f"rewind -to-seqno {during - 1} -y")

    del service.sections["copy"]
    service.save()
    with running(service):
        copied, then = settle(service), contents(shop.source, shop.schema)
        for seqno in (during - 1, during, copied):
            assert "first copy" in undo(service, "-seqno", seqno).stderr
        for seqno in (-1, 0, during - 1, during, copied - 1):
            assert "part of a copy" in refusal(service, f"rewind -to-seqno {seqno} -y")

        trepctl(service, "wait -state ONLINE -limit 30")
        shop.source.sql(f"DELETE FROM {shop.table} WHERE id % 7 = 0")
        settle(service)
        trepctl(service, f"copy -rate 600 -no-wait -y {shop.table}")
        wait_until(lambda: status(service)["snapshotTables"] != "NONE")
        assert "copy or repair of the target is unfinished" in refusal(service, f"rewind -to-seqno {copied} -y")
        trepctl(service, "wait -state ONLINE -limit 90")
        trepctl(service, f"rewind -to-seqno {copied} -y")  # a finished copy holds what the log would have brought
        assert contents(shop.target, shop.schema) == then


@pytest.mark.full
@MODES
def test_images_may_lack_generated_columns(servers, stack, mode):
    """As MariaDB 11.8 logs an update or a delete, even with binlog_row_image=FULL."""
    shop = Shop(servers("mariadb-11.8"), servers("mariadb-11.8", role="target"))
    service = stack.enter_context(shop.service)
    shop.replica["mode"] = mode
    service.save()
    with running(service):
        shop.source.sql(
            f"CREATE DATABASE {shop.schema}",
            f"CREATE TABLE {shop.table} (n INT, twice BIGINT AS (id * 2) VIRTUAL, id INT PRIMARY KEY, m INT,"
            " thrice INT AS (id * 3) STORED, total INT AS (n + m) STORED, KEY (total))",
            f"INSERT INTO {shop.table} (id, n, m) VALUES (1, 1, NULL), (2, NULL, 2), (3, 3, 3), (4, 4, 4)",
        )
        first, then = settle(service), contents(shop.source, shop.schema)
        changes = f"UPDATE {shop.table} SET n = 7, m = 8 WHERE id < 4", f"DELETE FROM {shop.table} WHERE id = 4"
        shop.source.sql("BEGIN", *changes, "COMMIT")
        last = settle(service)
        assert "twice" not in thl(service, "list", "-seqno", last)
        trepctl(service, f"rewind -to-seqno {first} -y")
        assert contents(shop.target, shop.schema) == then
        script = undo(service, "-seqno", last, *(["-no-triggers"] if mode == "binlog" else []))
        assert (script.stderr, run_script(shop.source, script.stdout)) == ("", "")
        assert contents(shop.source, shop.schema) == then

        shop.source.sql("SET binlog_row_image = MINIMAL", f"DELETE FROM {shop.table}")
        trepctl(service, "online")
        last = settle(service)
        assert f"seqno {last} has a partial image" in undo(service, "-seqno", last).stderr
        assert f"seqno {last} has a partial image" in refusal(service, f"rewind -to-seqno {first} -y")


@pytest.mark.full
def test_it_undoes_what_the_target_was_sent(servers, stack):
    """What the target never got is no obstacle, and rules and savepoints count on the way back too."""
    shop = Shop(servers("mariadb"), servers("mariadb", role="target"))  # which logs the rows that a savepoint undid
    stack.enter_context(shop.service)
    other = f"{shop.schema}_other"
    shop.service.sections[f'targets.replica.tables."{shop.table}"'] = {"skip": ["delete"]}
    shop.service.sections["targets.replica.rename"] = {shop.schema: f"{shop.schema}_copy"}
    shop.service.save()
    with running(shop.service):
        shop.open()
        shop.insert(1, 2)
        first, then = settle(shop.service), contents(shop.target, f"{shop.schema}_copy")
        shop.source.sql(f"DELETE FROM {shop.table} WHERE id = 1", f"UPDATE {shop.table} SET note = ''")
        shop.source.sql(f"CREATE DATABASE {other}")
        shop.source.sql(f"CREATE TABLE {other}.t (n INT)", f"CREATE TABLE {other}.lasting (n INT) ENGINE=MyISAM")
        shop.source.sql(f"INSERT INTO {other}.lasting VALUES (0)")
        shop.source.sql(
            *("BEGIN", f"INSERT INTO {other}.t VALUES (1)", f"INSERT INTO {other}.t VALUES (2)"),
            *(f"INSERT INTO {shop.table} VALUES (3, '')", "SAVEPOINT a", f"INSERT INTO {shop.table} VALUES (4, '')"),
            *(f"UPDATE {other}.t a, {other}.lasting b SET a.n = 9, b.n = 9", "ROLLBACK TO a", "COMMIT"),
        )
        trepctl(shop.service, "heartbeat")
        settle(shop.service)
        assert contents(shop.target, f"{shop.schema}_copy") != then
        trepctl(shop.service, f"rewind -to-seqno {first} -y")
        assert contents(shop.target, f"{shop.schema}_copy") == then
