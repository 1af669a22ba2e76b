"""A large table that the server takes for an empty one is still read in ranges, and each of them once."""

from tests.support.running import running, trepctl

ROWS = 100_000


def rows_read(server):
    return int(server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_next'")[0][1])


def test_a_copy_reads_each_range_once_and_a_check_goes_by_ranges(copy):
    copy.sql("CREATE TABLE t (id INT PRIMARY KEY, body TEXT, n INT) STATS_AUTO_RECALC=0", "INSERT t VALUES (1, '', 1)")
    copy.sql(*(f"INSERT t SELECT id + {2**n}, body, n FROM t WHERE id + {2**n} <= {ROWS}" for n in range(17)))
    copy.sql("FLUSH TABLE t")
    before = rows_read(copy.source)
    copy.service.catch_up()
    assert rows_read(copy.source) - before < 3 * ROWS

    with running(copy.service):
        copy.source.sql("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")
        try:
            trepctl(copy.service, f"check -rate {ROWS // 2 - 1}")  # a range holds no more than a second's rows
        finally:
            copy.source.sql("SET GLOBAL general_log = OFF")
    assert copy.source.sql("SELECT 1 FROM mysql.general_log WHERE argument LIKE '%`id` > 49999 AND `id` <= 99998%'")
    assert copy.difference() is None
