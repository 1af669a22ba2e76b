"""In sql mode, a table without any index is scanned once for many rows, and ends as it would row by row."""

import pytest

COLUMNS = (
    "i INT(5) ZEROFILL, d DECIMAL(6,2), t DATETIME(3), s TIMESTAMP NULL, c CHAR(5) CHARSET latin1, b BINARY(4),"
    " e ENUM('x','y'), bits BIT(9), y YEAR, f DOUBLE, text TEXT"
)
VERSIONS = ["8.4", *(pytest.param(each, marks=pytest.mark.full) for each in ("5.7", "9.6", "mariadb"))]


def row(n):
    when = f"'2020-01-01' + INTERVAL {n} SECOND"
    return f"({n}, {n} / -8, {when}, {when}, '{'éE'[n % 2]} ', 'a', 'y', {n % 500}, 2020, {n} / 3, NULLIF({n % 3}, 0))"


def scanned(scene):
    return int(scene.target.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])


@pytest.mark.parametrize("version", VERSIONS)
def test_one_scan_takes_just_the_copies_that_the_source_changed(new_scene, version):
    scene = new_scene(version, "sql")
    scene.on_source(f"CREATE TABLE t ({COLUMNS})", "INSERT t VALUES " + ",".join(row(n % 400) for n in range(1200)))
    scene.service.catch_up()
    scene.on_source(
        "DELETE FROM t ORDER BY i DESC LIMIT 301",
        "DELETE FROM t WHERE i = 7 LIMIT 2",
        "UPDATE t SET text = 'changed' WHERE i > 100 LIMIT 250",
        "DELETE FROM t WHERE text = 'changed' AND i < 150",
    )
    before = scanned(scene)
    scene.service.catch_up()
    assert scanned(scene) - before < 15_000  # a scan for each row would read 300,000
    scene.assert_exact()


@pytest.mark.parametrize("version", VERSIONS)
def test_counters_of_several_digits_stop_at_zero(new_scene, version):
    scene = new_scene(version, "sql")
    scene.on_source("CREATE TABLE t (n INT)", "INSERT t VALUES " + ",".join(f"({n % 4})" for n in range(4400)))
    scene.service.catch_up()
    scene.on_source("BEGIN", *(f"DELETE FROM t WHERE n = {n} LIMIT {10**n}" for n in (3, 1, 0)), "COMMIT")
    before = scanned(scene)
    scene.service.catch_up()
    assert scanned(scene) - before < 10_000
    scene.assert_exact()


def test_a_spare_copy_does_not_make_up_for_a_missing_row(new_scene):
    scene = new_scene(mode="sql")
    scene.on_source("CREATE TABLE t (n INT)", "INSERT t VALUES " + ",".join(f"({n})" for n in range(20)))
    scene.service.catch_up()
    scene.on_target("UPDATE t SET n = 4 WHERE n = 5")
    scene.on_source("DELETE FROM t")
    assert f"{scene.schema}.t" in scene.failure()
    assert scene.on_target("SELECT COUNT(*) FROM t") == ((20,),)


@pytest.mark.parametrize("version", VERSIONS)
def test_many_rows_take_one_scan(new_scene, version):
    scene, count = new_scene(version, "sql"), 20_000
    rows = ",".join(f"({n}, 'row {n}')" for n in range(count))
    scene.on_source("CREATE TABLE t (a INT, b VARCHAR(20))", f"INSERT t VALUES {rows}")
    scene.service.catch_up()
    scene.on_source("DELETE FROM t ORDER BY a DESC")
    before = scanned(scene)
    scene.service.catch_up()
    assert scanned(scene) - before < 1.5 * count
    assert scene.on_target("SELECT COUNT(*) FROM t") == ((0,),)
