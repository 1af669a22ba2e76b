"""Each use of PyMySQL's private members, on a real server. With the login tests, it qualifies a PyMySQL version."""

import re
import struct
import threading
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import COMMAND

import thl.mysql.client.driver
from tests.support.product import login
from tests.support.waiting import wait_until
from thl.mysql.client import ER
from thl.mysql.client.errors import code_of, raise_if_passing
from thl.mysql.client.login import Login, connect
from thl.mysql.client.packets import PacketSplitter
from thl.mysql.client.server import query


@pytest.fixture(params=["off", "preferred", "required"])
def connection(request, servers):
    keys = Login(**login(servers()), tls=request.param)
    with connect(keys, client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS) as connection:
        [(_, cipher)] = query(connection, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        assert bool(cipher) == (request.param != "off")
        yield connection


def test_answers_are_read_apart_from_their_command(connection):
    connection.send_command(COMMAND.COM_QUERY, b"SELECT 'a'; BEGIN; SELECT nothing")
    with connection.as_bytes():
        assert (connection.read_result(), connection.result_rows) == (1, ((b"a",),))
    assert not connection.in_transaction
    assert (connection.read_result(), connection.result_rows, connection.in_transaction) == (0, (), True)
    with pytest.raises(pymysql.Error) as failure:
        connection.read_result()
    assert code_of(failure.value) == ER.BAD_FIELD_ERROR
    connection.run("SET @a = 'x'; SET @a = CONCAT(@a, 'y')")
    assert query(connection, "SELECT @a, CONNECTION_ID()") == [("xy", connection.id)]
    connection.send_command(COMMAND.COM_PING, b"")
    assert connection.read_packet().is_ok_packet()


@pytest.mark.parametrize("size", [0xFFFFFE, 0xFFFFFF, 2 * 0xFFFFFF - 1, 2 * 0xFFFFFF])
def test_a_command_of_several_packets_arrives_whole(connection, size):
    filling = size - len("SELECT LENGTH('')")
    connection.send_command(COMMAND.COM_QUERY, b"SELECT LENGTH('%b')" % (b"x" * filling))
    connection.read_result()
    assert connection.result_rows == ((filling,),)


def test_an_answer_is_received_unparsed_with_a_pulse(connection):
    pulses, splitter, packets = [], PacketSplitter(), []
    connection.send_command(COMMAND.COM_QUERY, "SELECT REPEAT('x', 17000000 + SLEEP(0.3))")
    while len(packets) < 5:  # the count of columns, the column, a mark, the row and a mark
        packets += splitter.feed(connection.receive(lambda: pulses.append(connection.waiting_since)))
    assert packets[3] == b"\xfe" + struct.pack("<Q", 17_000_000) + b"x" * 17_000_000
    assert len(pulses) > 1 and all(pulses)
    assert query(connection, "SELECT SLEEP(0.3)") == [(0,)]


def test_another_thread_sees_a_wait_and_cuts_it(connection):
    def cut():
        wait_until(lambda: connection.waiting_since)
        connection.cut()

    threading.Thread(target=cut).start()
    with pytest.raises(pymysql.OperationalError) as failure:
        query(connection, "DO SLEEP(20)")
    with pytest.raises(pymysql.OperationalError):
        raise_if_passing(failure.value)
    connection.abort()
    assert (connection.link, connection.open, connection.waiting_since) == (None, False, None)


def test_the_logins_timeout_ends_with_the_login(servers):
    keys = Login(**login(servers()))
    with connect(keys, connect_timeout=0.5) as patient, connect(keys, read_timeout=0.5) as hasty:
        assert query(patient, "SELECT SLEEP(0.7)") == [(0,)]
        with pytest.raises(pymysql.OperationalError, match="timed out"):
            query(hasty, "SELECT SLEEP(0.7)")


def test_no_other_file_touches_a_private_member():
    driver = Path(thl.mysql.client.driver.__file__)
    members = {*vars(pymysql.Connection), *vars(pymysql.Connection(defer_connect=True))}
    private = "|".join(name for name in members if re.match("_[a-z]", name))
    use = re.compile(rf"(?<!\bself)\.(?:{private})\b")
    assert use.search("connection._sock")
    files = [
        file for top in ("thl", "appliers", "replicator", "cli") for file in (driver.parents[3] / top).rglob("*.py")
    ]
    assert [file for file in files if file != driver and use.search(file.read_text())] == []
