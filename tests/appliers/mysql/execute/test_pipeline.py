"""Packets of steps, on a real connection."""

import pymysql
import pytest
from pymysql.constants import CLIENT

from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.pipeline import Pipeline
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
