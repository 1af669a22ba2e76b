"""MariaDB sends a FLOAT of -0 as 0. A target that got 0 would not find that row of a table without a key."""

import pytest

from tests.support.product import mysql_service
from tests.support.servers import Server


@pytest.mark.full
def test_a_copy_keeps_every_bit_of_a_float():
    with (
        Server("mariadb") as source,
        Server("mariadb") as target,
        mysql_service("alpha", source, target, "snapshot") as service,
    ):
        values = ("-1e-300", "0", "NULL", "0.1", "-1.4e-45", "3.4028234e38", "-1234.567")
        source.sql(
            "CREATE DATABASE d",
            "CREATE TABLE d.t (a FLOAT, b FLOAT(7, 2), c FLOAT UNSIGNED ZEROFILL)",
            *(f"INSERT IGNORE INTO d.t VALUES ({value}, {value}, {value})" for value in values),
        )
        service.catch_up()
        assert target.sql("SELECT SUM(a = 0 AND ATAN2(a, -1) < 0) FROM d.t") == ((1,),)
        assert target.sql("CHECKSUM TABLE d.t") == source.sql("CHECKSUM TABLE d.t")
        source.sql("DELETE FROM d.t")
        service.catch_up()
