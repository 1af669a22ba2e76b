"""Packets of steps, on a real connection."""

import pymysql
import pytest
from pymysql.constants import CLIENT

from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.pipeline import Pipeline, RowCountError
from tests.support.product import login
from thl.mysql.binlog.writer import opening_statements
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import identify, query

CHARSET = Step(b"SELECT @@character_set_client")


@pytest.mark.parametrize("version", ["8.4", *(pytest.param(v, marks=pytest.mark.full) for v in ("5.7", "mariadb"))])
def test_only_ascii_is_sent_as_bytes_and_the_session_is_text_again_even_after_a_failure(servers, version):
    settings = Login(**login(servers(version, role="target")))
    with connect(settings, client_flag=CLIENT.MULTI_STATEMENTS) as connection:
        pipeline, server = Pipeline(connection, 1 << 20), identify(connection)
        opening, *rest = opening_statements(server.family, server.version, server.server_id)
        large = [Step(opening + b" " * 100_000), *map(Step, rest)]

        assert pipeline.fetch([*large, CHARSET]) == [(b"binary",)]
        assert pipeline.fetch([*large, Step("DO 'é'".encode()), CHARSET]) == [(b"utf8mb4",)]
        with pytest.raises(pymysql.Error, match="no_such_schema"):
            pipeline.run([*large, Step(b"DELETE FROM no_such_schema.t")])
        assert query(connection, CHARSET.sql.decode()) == [("utf8mb4",)]


@pytest.mark.parametrize("max_packet", [200, 400], ids=["two packets", "the halves of one"])
def test_a_held_packet_goes_in_its_turn_and_never_after_a_failure(servers, max_packet):
    with connect(Login(**login(servers(role="target"))), client_flag=CLIENT.MULTI_STATEMENTS) as connection:
        pipeline = Pipeline(connection, max_packet)
        first, last = (Step(b"SET @done = '%b'" % (letter * 40)) for letter in (b"a", b"b"))

        pipeline.send([first, last], hold_last=True)
        pipeline.pause()
        assert query(connection, "SELECT LEFT(@done, 1)") == [("a",)]
        assert pipeline.fetch([Step(b"SELECT LEFT(@done, 1)")]) == [(b"b",)]

        for step_on in (pipeline.pause, pipeline.release, pipeline.wait):
            pipeline.send([first._replace(rows=1), last], hold_last=True)
            with pytest.raises(RowCountError):
                step_on()
            assert pipeline.fetch([Step(b"SELECT LEFT(@done, 1)")]) == [(b"a",)]


@pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=pytest.mark.full)])
def test_batches_of_several_packets_meet_new_tables_and_drift(new_scene, mode):
    """Each transaction fills a frame and a batch, and has a table of its own."""
    scene = new_scene(mode=mode)
    scene.on_source(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, s LONGTEXT)" for n in range(5)))
    scene.service.catch_up()
    scene.service.time_scales = {
        "appliers.mysql.execute.pipeline:_MAX_STEPS": 1 / 1000,
        "replicator.batches:BATCH_BYTES": 1 / 8,
        "replicator.batches:_BATCH_S": 0,
    }
    before = scene.applied()
    scene.on_target("INSERT t2 VALUES (1, 'drift')")
    scene.on_source(*(f"INSERT t{n} VALUES (1, REPEAT('x', 999900))" for n in range(5)))

    assert "duplicates the key" in scene.failure()
    assert scene.applied() == before + 2
    assert scene.on_target("SELECT COUNT(*) FROM t3")[0][0] == 0
    scene.on_target("DELETE FROM t2")
    scene.assert_exact()
