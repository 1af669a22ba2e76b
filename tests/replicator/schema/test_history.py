"""Names as of each event, under default metadata, through `replicator run`."""

import os
import random
import shutil
import signal
import threading

import pytest

from tests.support.product import log_position
from tests.support.waiting import wait_until
from thl.log import Log

CREATE = "CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, word VARCHAR(5), size ENUM('s', 'é'))"
LIFE = (
    "INSERT INTO t VALUES (4000000000, 'café', 'é')",
    "ALTER TABLE t CHANGE word term VARCHAR(5) CHARSET utf8, MODIFY size ENUM('é', 's') FIRST",
    "INSERT INTO t VALUES ('s', 2, 'жук')",
    "RENAME TABLE t TO u",
    "ALTER TABLE u MODIFY id BIGINT, DROP size",
    "INSERT INTO u VALUES (-1, 'ж')",
    "DROP TABLE u",
    "CREATE TABLE t (other INT)",
    "INSERT INTO t VALUES (-1)",
)
LIVED = [
    ("t", {"id": 4000000000, "word": "café", "size": "é"}),
    ("t", {"size": "s", "id": 2, "term": "жук"}),
    ("u", {"id": -1, "term": "ж"}),
    ("t", {"other": -1}),
]


def test_rows_extracted_after_their_table_is_gone(make_scene, version):
    scene = make_scene(version)
    scene.sql(CREATE)
    scene.purge()
    assert scene.stream() == ([], "")
    scene.sql(*LIFE, f"DROP DATABASE {scene.schema}")
    assert scene.stream() == (LIVED, "")


def test_a_first_run_recalls_a_dropped_table_from_the_older_binlog(make_scene, version):
    scene = make_scene(version)
    scene.sql(CREATE, "FLUSH BINARY LOGS")
    scene.start_here()
    scene.sql(*LIFE, f"DROP DATABASE {scene.schema}")
    assert scene.stream() == (LIVED, "")


def test_a_first_run_from_a_gtid_set_recalls_it_too(make_scene, version):
    scene = make_scene(version)
    scene.sql(CREATE)
    ((gtids,),) = scene.sql("SELECT @@gtid_binlog_pos" if version == "mariadb" else "SELECT @@global.gtid_executed")
    scene.configure("source", start=f"gtid:{gtids}")
    scene.sql(*LIFE)
    assert scene.stream() == (LIVED, "")


def test_a_first_run_undoes_swaps_and_added_columns(make_scene, version):
    scene = make_scene(version)
    scene.sql("CREATE TABLE a (x INT)", "CREATE TABLE b (y INT)")
    scene.purge()
    scene.start_here()
    scene.sql("INSERT INTO a VALUES (1)", "RENAME TABLE a TO c, b TO a, c TO b", "INSERT INTO a VALUES (2)")
    scene.sql("ALTER TABLE b ADD z INT FIRST", "INSERT INTO b VALUES (3, 4)")
    assert scene.stream() == ([("a", {"x": 1}), ("a", {"y": 2}), ("b", {"z": 3, "x": 4})], "")


def test_todays_name_is_not_given_to_an_older_row(make_scene, version):
    scene = make_scene(version)
    scene.sql("CREATE TABLE t (old INT)")
    scene.purge()
    scene.start_here()
    scene.sql("INSERT INTO t VALUES (1)", "ALTER TABLE t CHANGE old new INT", "INSERT INTO t VALUES (2)")
    scene.catch_up()
    assert scene.stored_names() == ["?", "new"]


def test_if_not_exists(make_scene, version):
    scene = make_scene(version)
    scene.sql("CREATE TABLE kept (old INT)")
    scene.purge()
    scene.start_here()
    for table in ("kept", "made"):
        scene.sql(f"CREATE TABLE IF NOT EXISTS {table} (new INT)", f"INSERT INTO {table} VALUES (1)")
    scene.sql("DROP TABLE kept, made")
    scene.catch_up()
    assert scene.stored_names() == ["?", "?" if version == "5.7" else "new"]  # 5.7 logs both alike


def test_ddl_that_races_the_first_run(scene):
    """Tables of one shape swap names throughout, and each row says which column it went into."""
    scene.sql("CREATE TABLE a (x CHAR)", "CREATE TABLE b (y CHAR)", "CREATE TABLE idle (z CHAR)")
    scene.purge()
    scene.start_here()
    done, written = threading.Event(), []

    def swap():
        while not done.is_set():
            written.append("xy"[len(written) % 2])
            scene.sql(f"INSERT INTO a ({written[-1]}) VALUES ('')", "RENAME TABLE a TO c, b TO a, c TO b")
            done.wait(0.02)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        scene.catch_up()
    finally:
        done.set()
        swapper.join()
    scene.sql("INSERT INTO idle VALUES ('')", "INSERT INTO a VALUES ('')")
    scene.catch_up()
    *raced, idle, last = scene.stored_names()
    assert all(name in (true, "?") for name, true in zip(raced, written, strict=True))
    assert (idle, last) == ("z", "xy"[len(written) % 2])


def test_kill_9_at_any_moment(scene):
    """Following a swap twice, or not at all, gives the wrong name to every later row."""
    scene.sql("CREATE TABLE a (x INT)", "CREATE TABLE b (y INT)")
    scene.purge()
    scene.blindfold_after_first_run()
    chance, written, log = random.Random(1), [], Log(scene.thl_dir)

    def swap():
        written.append("xy"[len(written) % 2])
        scene.sql(f"INSERT INTO a ({written[-1]}) VALUES (1)", "RENAME TABLE a TO c, b TO a, c TO b")

    for _ in range(6):
        before, process = log.span()[1], scene.start()
        try:
            swap()
            wait_until(lambda: log.span()[1] > before)  # noqa: B023
            threading.Timer(chance.uniform(0, 0.1), os.kill, (process.pid, signal.SIGKILL)).start()
            while process.poll() is None:
                swap()
        finally:
            process.kill()
            process.wait()
    scene.catch_up()
    assert scene.stored_names() == written


def test_a_history_that_is_ahead_of_the_thl_goes_back(scene):
    """As after a crash between the history's write and the THL's."""
    scene.sql("CREATE TABLE a (x INT)", "CREATE TABLE b (y INT)")
    scene.purge()
    scene.blindfold_after_first_run()
    earlier = shutil.copytree(scene.thl_dir, scene.home / "earlier", ignore=shutil.ignore_patterns("schema", "*.sock"))
    scene.sql("INSERT INTO a VALUES (1)", "RENAME TABLE a TO c, b TO a, c TO b", "INSERT INTO a VALUES (2)")
    scene.catch_up()
    shutil.move(scene.thl_dir / "schema", earlier)
    shutil.rmtree(scene.thl_dir)
    shutil.move(earlier, scene.thl_dir)
    scene.catch_up()
    assert scene.stored_names() == ["x", "y"]


def test_a_change_kept_out_of_the_binlog_is_noticed_each_time(scene):
    scene.sql("CREATE TABLE t (a INT)")
    scene.catch_up()
    process, log = scene.start(), Log(scene.thl_dir)
    try:
        for seqno, change in enumerate(("ALTER TABLE t ADD b INT", "ALTER TABLE t ADD c INT FIRST")):
            scene.unlogged(change)
            scene.sql("INSERT INTO t () VALUES ()")
            wait_until(lambda: log.span()[1] == seqno)  # noqa: B023
    finally:
        process.kill()
        process.wait()
    scene.unlogged(f"CREATE DATABASE {scene.schema}_b", f"CREATE TABLE {scene.schema}_b.t (d INT)")
    scene.sql(f"INSERT INTO {scene.schema}_b.t VALUES (1)")
    scene.catch_up()
    assert scene.stored_names() == ["a b", "c a b", "d"]


def test_ddl_that_cannot_be_followed_is_made_good_by_the_catalogue(make_scene, version):
    scene = make_scene(version)
    scene.sql("CREATE TABLE t (a ENUM('é'), b TEXT CHARSET utf8)")
    scene.catch_up()
    scene.sql("ALTER TABLE t CONVERT TO CHARACTER SET DEFAULT", "INSERT INTO t VALUES ('é', 'é')")
    assert scene.stream() == ([("t", {"a": "é", "b": "é"})], "")
    (failure,) = scene.show()["failures"]
    assert (failure["seqno"], failure["table"], failure["resolved"]) == (0, "t", True)


def test_what_the_catalogue_cannot_tell_is_asked_only_once(scene):
    scene.catch_up()
    scene.sql("CREATE TEMPORARY TABLE model (mood ENUM('😀') CHARSET utf8mb4)", "CREATE TABLE t LIKE model")
    scene.sql("INSERT INTO t VALUES (1)")
    scene.catch_up()
    assert [column.labels for table in scene.stored_tables() for column in table.columns] == [None]


def test_a_mysql_target_needs_no_names(scene, servers):
    target = servers(role="target")
    for server in (scene.server, target):
        server.sql(f"CREATE DATABASE IF NOT EXISTS {scene.schema} CHARSET latin1", f"USE {scene.schema}", CREATE)
    scene.purge()
    scene.start_here()
    scene.blindfold()
    scene.configure("targets.replica", type="mysql", host="127.0.0.1", port=target.port, user="root", mode="binlog")
    scene.sql(*LIFE[:6])
    scene.catch_up()
    assert scene.stored_names() == ["? ? ?", "? ? ?", "? ?"]
    assert target.sql(f"SELECT * FROM {scene.schema}.u ORDER BY id") == scene.sql("SELECT * FROM u ORDER BY id")


def test_a_temporary_table_does_not_change_its_namesake(make_scene, version):
    scene = make_scene(version) if version == "mariadb" else make_scene(version, gtid=False)
    scene.sql("CREATE TABLE t (real_one INT)")
    scene.blindfold_after_first_run()
    rename = "RENAME TABLE t TO u" if version == "mariadb" else "ALTER TABLE t RENAME u"
    scene.sql("SET binlog_format = STATEMENT", "CREATE TEMPORARY TABLE t (a INT)", "ALTER TABLE t CHANGE a b INT")
    scene.sql(rename, "DROP TABLE u", "SET binlog_format = ROW", "INSERT INTO t VALUES (1)")
    scene.catch_up()
    assert scene.stored_names() == ["real_one"]


def test_names_in_the_clients_character_set(make_scene, version):
    scene = make_scene(version)
    scene.blindfold_after_first_run()
    scene.sql("SET NAMES cp1251", "CREATE TABLE я (жук ENUM('да') CHARSET utf8mb4)".encode("cp1251"))
    scene.sql("INSERT INTO я VALUES (1)".encode("cp1251"), "SET NAMES utf8mb4")
    assert scene.stream() == ([("я", {"жук": "да"})], "")


@pytest.mark.full
@pytest.mark.parametrize("version", ["5.7", "mariadb"])  # 8.0 and later need a data directory made for it
def test_a_server_that_ignores_the_case_of_table_names(make_scene, version):
    scene = make_scene(version, "--lower-case-table-names=1")
    scene.sql("CREATE TABLE Mixed (a INT)")
    scene.blindfold_after_first_run()
    scene.sql(f"ALTER TABLE {scene.schema.upper()}.MIXED CHANGE a b INT", "INSERT INTO mixeD VALUES (1)")
    assert scene.stream() == ([("mixed", {"b": 1})], "")


@pytest.mark.parametrize(
    ("version", "statements", "names"),
    [
        ("8.4", ["SET sql_generate_invisible_primary_key = ON", "CREATE TABLE t (a INT)"], "my_row_id a"),
        ("8.4", ["SET binlog_transaction_compression = ON", "CREATE TABLE t SELECT REPEAT('x', 999) a"], "a"),
        *(
            pytest.param("mariadb", statements, names, marks=pytest.mark.full)
            for statements, names in [
                (["CREATE TABLE t (a TEXT UNIQUE) WITH SYSTEM VERSIONING"], "a row_start row_end DB_ROW_HASH_1"),
                (["CREATE TABLE t (a INT)", "SET binlog_alter_two_phase = ON", "ALTER TABLE t ADD b INT"], "a b"),
                (["CREATE TABLE t (a INT)", "SET STATEMENT lock_wait_timeout=9 FOR ALTER TABLE t ADD b INT"], "a b"),
                (["SET sql_mode = ORACLE", "CREATE TABLE t (a DATE, b NUMBER, c VARCHAR2(5), d BLOB)"], "a b c d"),
                (
                    [
                        "CREATE TABLE p (a INT) PARTITION BY LIST (a) (PARTITION x VALUES IN (1), PARTITION y DEFAULT)",
                        "ALTER TABLE p CONVERT PARTITION x TO TABLE t",
                    ],
                    "a",
                ),
            ]
        ),
    ],
)
def test_dialects(make_scene, version, statements, names):
    scene = make_scene(version)
    scene.blindfold_after_first_run()
    scene.sql(*statements, "INSERT INTO t () VALUES ()")
    scene.catch_up()
    assert set(scene.stored_names()) == {names}


@pytest.mark.full
def test_a_sequence(make_scene):
    scene = make_scene("mariadb")
    scene.blindfold_after_first_run()
    scene.sql("CREATE SEQUENCE s", "ALTER SEQUENCE s INCREMENT 2", "SELECT NEXTVAL(s)")
    scene.catch_up()
    assert scene.stored_names() == [" ".join(row[0] for row in scene.sql("SHOW FIELDS FROM s"))]


def test_ddl_is_found_among_many_rows_that_look_like_it(make_scene, version):
    """Enough rows for the look ahead to start skimming. Some hold a whole logged statement."""
    scene = make_scene(version)
    scene.sql("CREATE TABLE a (x BLOB)", "CREATE TABLE b (y BLOB)")
    scene.purge()
    scene.start_here()
    file, before = log_position(scene.server)
    scene.sql("RENAME TABLE a TO c, b TO a, c TO b")
    lure = (scene.server.datadir / file).read_bytes()[before:].hex()
    for name in "yxy":
        scene.sql(*(f"INSERT INTO a ({name}) VALUES (x'{lure * (n % 3)}')" for n in range(300)))
        scene.sql("RENAME TABLE a TO c, b TO a, c TO b")
    scene.catch_up()
    assert scene.stored_names() == [name for name in "yxy" for _ in range(300)]


def test_a_damaged_binlog_ahead_does_not_hold_back_what_precedes_it(scene):
    scene.sql("CREATE TABLE t (a INT)")
    scene.purge()
    scene.start_here()
    scene.sql("INSERT INTO t VALUES (1)")
    file, offset = log_position(scene.server)
    scene.sql("ALTER TABLE t CHANGE a b INT", "FLUSH BINARY LOGS")
    os.truncate(scene.server.datadir / file, offset + 30)
    assert scene.attempt("replicator", "run", "--once").returncode == 1
    assert scene.stored_names() == ["?"]


def test_skipped_binlog_may_hold_ddl(scene):
    scene.sql("CREATE TABLE t (old INT)")
    scene.catch_up()
    process = scene.start()
    try:
        scene.output("trepctl", "wait", "-state", "ONLINE", "-limit", "90")
        scene.output("trepctl", "offline")
        scene.sql("ALTER TABLE t RENAME COLUMN old TO new")
        file, offset = log_position(scene.server)
        scene.sql("INSERT INTO t VALUES (1)")
        scene.output("trepctl", "online", "-from-event", f"{file}:{offset}")
        assert wait_until(scene.stored_names) == ["new"]
    finally:
        process.kill()
        process.wait()
