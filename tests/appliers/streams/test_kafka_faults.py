"""Every change once and in order, whatever happens to the service and the brokers."""

import itertools
import json
import random
import shutil
import signal
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import KafkaError

from appliers.kafka.dolphinbeat.schema import Kind
from tests.support.kafka import END_TXN, FETCH, PRODUCE, dolphinbeat_operations
from tests.support.product import login
from tests.support.streams import Stream, parse, started
from tests.support.waiting import wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, pad TEXT)"
FORMATS = pytest.mark.parametrize("format", ["json", "dolphinbeat"])


@contextmanager
def writing(stream, pad, pause_s):
    """Inserts ids from 0 up, three to a transaction, until the block ends."""
    done = threading.Event()

    def write():
        with stream.source.connect(database=stream.schema) as connection, connection.cursor() as cursor:
            for first in itertools.count(0, 3):
                cursor.execute(
                    f"INSERT INTO t VALUES ({first}, ''), ({first + 1}, REPEAT('x', {pad})), ({first + 2}, '')"
                )
                if done.wait(pause_s):
                    return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def await_commits(kafka, stream, count):
    topic = stream.target["topic"] + "-checkpoint"
    goal = len(kafka.messages(topic)) + count
    log = stream.home / "service.log"
    wait_until(lambda: " ERROR " in log.read_text() or len(kafka.messages(topic)) >= goal, 240)
    assert " ERROR " not in log.read_text()


def assert_whole(kafka, stream, changes):
    [(count,)] = stream.sql("SELECT COUNT(*) FROM t")
    assert [change["after"]["id"] for change in changes] == list(range(count))
    assert [(each["index"], each["last"]) for each in changes] == [(n % 3, n % 3 == 2) for n in range(count)]
    if stream.target["format"] == "dolphinbeat":
        operations = dolphinbeat_operations(kafka.messages(stream.target["topic"], "read_uncommitted"))
        inserts = [each for each in operations if each.header.type == Kind.INSERT]
        assert [int(row.after[0].value) for each in inserts for row in each.rows] == list(range(count))


@FORMATS
def test_kills_and_broker_errors(servers, mock_kafka, format):
    kafka, passing = mock_kafka, [KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.NOT_LEADER_FOR_PARTITION]
    target = kafka.target(format, max_message_size="4KB", **{"client.compression.type": "zstd"})
    with started(Stream(servers(), target), TABLE) as stream:
        with writing(stream, 3000 if format == "json" else 9000, 0.05):
            for request, errors in [
                (PRODUCE, [0, *passing, 0, 0, KafkaError.UNKNOWN, KafkaError._TRANSPORT]),
                (END_TXN, [KafkaError.COORDINATOR_NOT_AVAILABLE, KafkaError.PRODUCER_FENCED]),
                (PRODUCE, [0, 0, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER]),
            ]:
                with stream.running():
                    await_commits(kafka, stream, 2)
                    kafka.fail(request, *errors)
                    await_commits(kafka, stream, 6)
        stream.catch_up()
        kafka.fail(FETCH, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._TRANSPORT)
        assert_whole(kafka, stream, stream.consume())
        assert "Trying again" in (stream.home / "service.log").read_text()


@pytest.mark.full
@FORMATS
def test_kills_of_the_service_and_of_a_real_broker(servers, own_kafka, format):
    kafka, chance = own_kafka, random.Random(1)
    with started(Stream(servers(), kafka.target(format, max_message_size="16KB")), TABLE) as stream:
        with stream.following() as followed:
            with writing(stream, 9000 if format == "json" else 50000, 0.03):
                for turn in range(10):
                    with stream.running():
                        await_commits(kafka, stream, chance.randint(2, 6))
                        if turn % 5 == 2:
                            kafka.kill()
                            kafka.start()
                            await_commits(kafka, stream, 3)
            changes = stream.news()
            assert_whole(kafka, stream, changes)
            wait_until(lambda: followed.read_bytes().count(b"\n") >= len(changes))
        assert parse(followed.read_text()) == changes


@pytest.mark.full
@FORMATS
def test_an_old_leader_that_wakes_adds_no_repeats_and_moves_no_checkpoint_back(servers, real_kafka, format):
    kafka, target = real_kafka, real_kafka.target(format)
    with started(Stream(servers(), target), TABLE) as old, Stream(servers(), target) as new:
        with writing(old, 100, 0.005), old.running() as leader:
            for _ in range(3):
                await_commits(kafka, old, 3)
                leader.send_signal(signal.SIGSTOP)
                shutil.rmtree(new.thl_dir, ignore_errors=True)
                new.catch_up()
                leader.send_signal(signal.SIGCONT)
            await_commits(kafka, old, 3)
        assert "Another replicator took the topic over" in (old.home / "service.log").read_text()
        assert_whole(kafka, old, old.news())
    seqnos = [
        json.loads(each.value())["checkpoint"]["seqno"] for each in kafka.messages(target["topic"] + "-checkpoint")
    ]
    assert seqnos == sorted(seqnos)
    stamps = [dict(each.headers())["thl-seq"] for each in kafka.messages(target["topic"])]
    assert len(stamps) == len(set(stamps))


@pytest.mark.parametrize("cluster", ["mock_kafka", pytest.param("own_kafka", marks=pytest.mark.full)])
def test_a_stopped_kafka_holds_up_no_mysql_target(servers, request, cluster):
    kafka, replica = request.getfixturevalue(cluster), servers(role="target")
    stream = Stream(servers(), kafka.target())
    stream.sections["targets.replica"] = {"type": "mysql", **login(replica)}
    stream.save()
    replica.sql(f"CREATE DATABASE {stream.schema}", f"USE {stream.schema}", TABLE)

    def replicate(row):
        stream.sql(f"INSERT INTO t (id) VALUES ({row})")
        wait_until(lambda: replica.sql(f"SELECT 1 FROM {stream.schema}.t WHERE id = {row}"))

    with started(stream, TABLE):
        try:
            with stream.running():
                replicate(1)
                kafka.kill()
                replicate(2)
                replicate(3)
            with stream.running():  # nor from a start without Kafka
                replicate(4)
        finally:
            kafka.start()
        assert [change["after"]["id"] for change in stream.news()] == [1, 2, 3, 4]
