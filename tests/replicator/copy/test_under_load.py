"""Every kind of copy ends exact under a write load, with kills at random moments."""

import json
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from appliers.kafka.consumer import Reader
from tests.replicator.copy.workload import Workload
from tests.support.kafka import MockKafka
from tests.support.running import log_of, running, settle, status, trepctl
from tests.support.waiting import wait_until

SEED = int(os.environ.get("SEED", "1"))
HAS_ROWS = re.compile(r": [1-9][\d,]* (of|rows)")


def is_online(service):
    now = status(service)
    assert now["state"] != "OFFLINE:ERROR", log_of(service)[-3000:]
    return now["state"] == "ONLINE"


def restart(server):
    """MySQL 5.7 is not killed in mid-DDL, which it may leave half done. The target then rightly stops."""
    with closing(server.connect()) as connection:
        if server.version == "5.7":
            connection.query("FLUSH TABLES WITH READ LOCK")
        server.kill()
    server.start()


def finish_with_kills(copy, load, chance, victims=("service", "source", "target")):
    """Kills each of them once, in any order, while the copy is under way. Then lets it finish."""
    service = copy.service
    with ExitStack() as stack:

        def start():
            starts = log_of(service).count("Extracting seqno") if (service.home / "service.log").exists() else 0
            stack.enter_context(running(service, state=None))
            trepctl(service, "wait -state GOING-ONLINE -limit 90")
            wait_until(lambda: log_of(service).count("Extracting seqno") > starts)

        start()
        for victim in chance.sample(victims, len(victims)):
            wait_until(lambda: HAS_ROWS.search(status(service)["snapshotProgress"]) or is_online(service))
            time.sleep(chance.uniform(0.1, 0.6))
            print(f"The {victim} is killed at: {status(service)['snapshotProgress']}")
            if victim == "service":
                stack.close()
                start()
            elif victim == "source":
                load.restart_source()
            else:
                restart(copy.target)
        wait_until(lambda: is_online(service), 150)
        settle(service)


def paced(copy):
    copy.service.sections["copy"] = {"rate": 1000}
    copy.use_loaders()
    copy.service.save()
    return Workload(copy, SEED), random.Random(SEED)


@pytest.mark.full
def test_the_first_copy_and_then_added_tables(copy):
    load, chance = paced(copy)
    copy.replica["ignore"] = [f"{copy.schema}.{name}" for name in ("tag", "label", "child")]
    copy.service.save()
    with load.busy():
        finish_with_kills(copy, load, chance)
        assert not copy.on_target() & {"tag", "child"}
        del copy.replica["ignore"]
        copy.service.save()
        finish_with_kills(copy, load, chance)
    copy.service.catch_up()
    assert copy.difference() is None


@pytest.mark.full
def test_a_late_target_and_then_a_repair_of_drift_that_stopped_it(copy):
    load, chance = paced(copy)
    sections = copy.service.sections
    del sections["targets.replica"]
    sections["targets.events"] = {"type": "stdout", "do": [f"{copy.schema}.bag"]}
    copy.service.save()
    copy.service.catch_up()
    del sections["targets.events"]
    sections["targets.replica"] = copy.replica
    copy.service.save()
    with load.busy():
        finish_with_kills(copy, load, chance)
    copy.service.catch_up()
    assert copy.difference() is None

    copy.target.sql(
        *(f"USE {copy.schema}", "SET foreign_key_checks = 0", "DELETE FROM item WHERE id % 100 = 0"),
        *("UPDATE tag SET n = -1 WHERE n = 5", "DELETE FROM parent WHERE id < 9", "INSERT bag VALUES (-1), (-1)"),
    )
    with load.busy():
        with running(copy.service, state="OFFLINE:ERROR"):
            assert "trepctl repair" in status(copy.service)["pendingExceptionMessage"]
            trepctl(copy.service, "repair -y -no-wait")
            wait_until(lambda: "repairing" in status(copy.service)["snapshotProgress"])
        finish_with_kills(copy, load, chance)
    copy.service.catch_up()
    assert copy.difference() is None
    assert "skips seqno" not in log_of(copy.service)


def replayed(lines, table):
    """The rows that a consumer of the stream ends with. It passes over what a restart repeats."""
    rows, seen = Counter(), set()
    for change in map(json.loads, lines):
        identity = change["seqno"], change.get("copy"), change["index"]
        if change["source"]["table"] != table or identity in seen:
            continue
        seen.add(identity)
        if change["op"] == "ddl" and change["sql"].startswith("DROP TABLE"):
            rows.clear()
        if change["before"]:
            rows[change["before"]["id"], change["before"]["n"], change["before"]["code"]] -= 1
        if change["after"]:
            rows[change["after"]["id"], change["after"]["n"], change["after"]["code"]] += 1
        assert change["op"] != "d" or not -rows, (change, -rows)
    return {row: count for row, count in rows.items() if count}


def test_a_streams_copies_and_changes_replay_to_the_sources_rows(copy):
    load, _ = paced(copy)
    del copy.service.sections["targets.replica"]
    copy.service.sections["targets.events"] = {"type": "stdout", "do": [f"{copy.schema}.item", f"{copy.schema}.twin"]}
    copy.service.save()
    with running(copy.service, state=None):
        with load.busy():
            trepctl(copy.service, "wait -state ONLINE -limit 120")
            trepctl(copy.service, f"copy {copy.schema}.item")
        settle(copy.service)
    lines = [line for line in log_of(copy.service).splitlines() if line.startswith("{")]
    assert sum('"op":"r"' in line for line in lines) > 5000
    assert replayed(lines, "item") == dict.fromkeys(copy.sql("SELECT id, n, code FROM item"), 1)


@contextmanager
def followed(service):
    """All changes of its Kafka target, once the block has ended. They are read all along: the mock keeps only 5 MB."""
    target, lines, stop = service.sections["targets.events"], [], threading.Event()

    def read(position):
        with Reader(target["brokers"], target["topic"], position=position) as reader:
            lines.extend(map(json.dumps, reader.changes()))
            return reader.position

    def follow(position):
        while not stop.wait(1):
            position = read(position)
        return position

    with ThreadPoolExecutor() as pool:
        following = pool.submit(follow, read(None))
        try:
            yield lines
            service.catch_up()
        finally:
            stop.set()
        read(following.result())


@pytest.mark.full
def test_a_later_copy_to_kafka_goes_on_after_a_kill_at_four_fifths_and_replays_to_the_sources_rows(copy):
    load, rows = Workload(copy, SEED), 10_000
    copy.fill("large", rows, "(id INT PRIMARY KEY, n INT, note VARCHAR(200))")
    copy.sql("ALTER TABLE large DROP note, ADD code INT")
    service = copy.service
    del service.sections["targets.replica"]
    service.sections["copy"] = {"rate": 1000}
    service.time_scales["thl.mysql.client.stalls:_SILENCE_S"] = 30  # the held link is not to be replaced
    with MockKafka() as kafka:
        events = service.sections["targets.events"] = kafka.target(do=[f"{copy.schema}.bag"])
        service.save()
        service.catch_up()
        events["do"] += [f"{copy.schema}.{table}" for table in ("item", "twin", "large")]
        service.save()
        with followed(service) as lines, load.busy():
            with copy.held(copy.to_source, "`id` > 8000"):
                wait_until(lambda: "large: loading, 8,000" in trepctl(service, "qs"))
                copy.sql("UPDATE large SET id = 50000 - id WHERE id < 9", "UPDATE large SET id = -id WHERE id = 9999")
            with running(service):
                settle(service)
    read = [each for each in map(json.loads, lines) if each["op"] == "r" and each["source"]["table"] == "large"]
    assert len(read) == rows + 7  # each once. Eight moved beyond the frontier, and one within it
    for table in ("item", "large"):
        assert replayed(lines, table) == dict.fromkeys(copy.sql(f"SELECT id, n, code FROM {table}"), 1)
