import json
import re
import signal
import socket
import stat
import time
from datetime import UTC, datetime

import pytest

from tests.support.compare import difference
from tests.support.product import Service, log_position, login
from tests.support.running import flush, log_of, refusal, running, settle, status, trepctl
from tests.support.servers import free_port
from tests.support.waiting import wait_until

VERSIONS = ["8.4", *(pytest.param(version, marks=pytest.mark.full) for version in ("5.7", "mariadb"))]


def test_reports_have_the_shapes_that_tungsten_scripts_read(shop):
    service = shop.service
    with running(service) as process:
        shop.open()
        shop.insert(1, 2, 3)
        assert settle(service) == 4
        now = status(service)
        assert {type(value) for value in now.values()} == {str}
        file, offset = log_position(shop.source)
        expected = {
            **{"state": "ONLINE", "role": "direct", "serviceName": service.name, "appliedLastSeqno": "4"},
            **{"minimumStoredSeqNo": "0", "maximumStoredSeqNo": "4", "latestEpochNumber": "0"},
            **{"pendingError": "NONE", "pendingErrorSeqno": "-1", "appliedLastEventId": f"{file}:{offset:016d};-1"},
        }
        assert {key: now[key] for key in expected} == expected
        wait_until(lambda: status(service)["currentEventId"] == f"{file}:{offset:016d}")

        first, title, rule, *lines, last = trepctl(service, "status").splitlines()
        assert (first, last) == ("Processing status command...", "Finished status command...")
        assert (title.split(), rule.split()) == (["NAME", "VALUE"], ["----", "-----"])
        assert [line.split(":")[0].strip() for line in lines] == sorted(now)
        for pattern, values in [("state|serviceName", [service.name, "ONLINE"]), ("started|role", ["direct", "true"])]:
            found = [line for line in trepctl(service, "services").splitlines() if re.search(pattern, line)]
            assert [line.split(":")[1].strip() for line in found] == values

        tasks = status(service, "-name tasks")
        assert [(task["stage"], task["currentLastSeqno"], task["eventCount"]) for task in tasks] == [
            ("binlog-to-thl", "4", "5"),
            ("thl-to-replica", "4", "5"),
        ]
        assert int(status(service, "-name stores")[0]["logSize"]) > 0
        assert "Sequence: 4 last applied, 0 transactions behind (0-4 stored) estimate 0.00s" in trepctl(service, "qs")
        assert re.search(r"thl-to-replica +\| +4 \| +[\d.]+s \| +5 \|", trepctl(service, "perf"))
        assert trepctl(service, "version") == f"thl-replicator {now['version']}\n"
        assert f"PID:{process.pid}" in service.output("replicator", "status")
        assert "Its targets are: replica" in refusal(service, "-target nope status")
    stopped = service.attempt("replicator", "status")
    assert (stopped.returncode, "PID" in stopped.stdout + stopped.stderr) == (1, False)


def test_the_socket_is_private_and_outlasts_long_paths_garbage_and_dead_processes(shop):
    service = shop.service
    folder = service.home / ("deep" * 40)
    service.sections["thl"]["dir"] = str(folder)
    service.save()
    assert "no service is running" in refusal(service, "status")
    assert "Wait timed out! Connection failed" in refusal(service, "wait -state ONLINE -limit 0.1")
    with running(service):
        assert stat.S_IMODE((folder / "control.sock").stat().st_mode) == 0o600
        (service.home / "short").symlink_to(folder)
        for garbage in (b"\xff\n", b"[]\n", b"[" * 100_000 + b"\n", b'{"version":2,"verb":"offline","arguments":{}}\n'):
            with socket.socket(socket.AF_UNIX) as link:
                link.connect(str(service.home / "short" / "control.sock"))
                link.sendall(garbage)
                assert "does not understand" in json.loads(link.recv(1000))["error"]
    assert "no service is running" in refusal(service, "services")
    with running(service) as process:
        process.send_signal(signal.SIGSTOP)
        assert "may be frozen" in refusal(service, "wait -state ONLINE -limit 0.1")


def test_offline_keeps_the_position_and_frees_the_log(shop):
    service = shop.service
    with running(service):
        shop.open()
        settle(service)
        assert trepctl(service, "offline") == trepctl(service, "offline") == ""
        shop.insert(1, 2)
        now = status(service)
        assert (now["state"], now["appliedLastSeqno"], now["maximumStoredSeqNo"]) == ("OFFLINE:NORMAL", "1", "1")
        assert "Run `trepctl online` first" in refusal(service, "flush")
        assert "The state is OFFLINE:NORMAL, at seqno 1" in refusal(service, "wait -applied 3 -limit 0.1")
        service.output("thl", "purge", "-high", "0", "-y")
        trepctl(service, "online")
        assert settle(service) == 3
        assert status(service)["latestEpochNumber"] == "2"
    assert shop.ids() == [1, 2]


def test_a_failed_target_holds_up_nothing_else_and_a_skip_reaches_only_it(shop):
    service = shop.service
    service.sections["targets.stream"] = {"type": "stdout", "do": [shop.schema]}
    service.save()
    with running(service):
        shop.open()
        settle(service)
        shop.target.sql(f"INSERT INTO {shop.table} VALUES (2, 'drift'), (4, 'drift')")
        shop.insert(1, 2, 3, 4, 5)
        trepctl(service, "wait -state OFFLINE:ERROR -limit 90")
        trepctl(service, "wait -target stream -applied 6 -limit 90")
        now = status(service)
        assert (now["appliedLastSeqno"], now["pendingErrorSeqno"], now["maximumStoredSeqNo"]) == ("2", "3", "6")
        assert now["targets"] == "replica=OFFLINE:ERROR, stream=ONLINE"
        assert status(service, "-target stream")["state"] == "ONLINE"
        assert "Target stream is online" in refusal(service, "online -target stream -skip-seqno 3")

        trepctl(service, "offline")
        assert "Choose a target" in refusal(service, "online -skip-seqno 3")
        trepctl(service, "online -target replica -skip-seqno 3,5-5")
        trepctl(service, "wait -applied 6 -limit 90")
    assert shop.ids() == [1, 2, 3, 4, 5]
    assert re.findall(r"Target (\w+) skips seqno (\d+)", log_of(service)) == [("replica", "3"), ("replica", "5")]


def test_wait_gives_the_error_of_the_stage_that_stopped(shop):
    service = shop.service
    service.sections["targets.away"] = {"host": "127.0.0.1", "port": free_port(), "user": "root", "password": ""}
    service.sections["targets.replica"] = service.sections.pop("targets.replica")  # so that it comes second
    service.save()
    with running(service, state=None):
        trepctl(service, "wait -target replica -state ONLINE -limit 90")
        shop.open()
        trepctl(service, "wait -target replica -applied 1 -limit 90")
        shop.target.sql(f"INSERT INTO {shop.table} VALUES (1, 'drift')")
        shop.insert(1)
        trepctl(service, "wait -state OFFLINE:ERROR -limit 90")
        assert status(service, "-target away")["pendingError"] != "NONE"
        assert re.search("OFFLINE:ERROR.* Target replica stopped", refusal(service, "wait -state ONLINE -limit 0.1"))


@pytest.mark.full
def test_flush_waits_for_extraction_that_is_about_to_start(shop):
    service = shop.service
    shop.replica["auto_online"] = False
    for size in range(1, 4):
        service.save()
        with running(service, state=None) as process:
            trepctl(service, "wait -applied -1 -limit 90")
            flush(service)
            service.sections["thl"]["file_size"] = f"{size}MB"  # which restarts extraction
            service.save()
            process.send_signal(signal.SIGHUP)
            while log_of(service).count("Reloaded") < size:
                flush(service)
            for _ in range(3):
                flush(service)


def test_lag_is_true_when_idle_and_when_stuck_and_a_stuck_target_can_be_stopped(shop):
    service = shop.service
    with running(service), shop.target.connect() as blocker:
        shop.open()
        settle(service)
        wait_until(lambda: float(status(service, "-name tasks")[1]["lastCommitAge"]) > 3)
        wait_until(lambda: status(service)["appliedLatency"] == "0.0")

        blocker.query(f"LOCK TABLES {shop.table} READ")
        before = time.time()
        shop.insert(1)
        after = time.time()
        flush(service)
        asked, now = time.time(), status(service)
        assert asked - after - 0.01 <= float(now["appliedLatency"]) <= time.time() - before + 0.01
        assert (now["state"], now["appliedLastSeqno"]) == ("ONLINE", "1")

        trepctl(service, "offline -immediate")
        assert status(service)["state"] == "OFFLINE:NORMAL"
        blocker.query("UNLOCK TABLES")
        assert shop.ids() == []
        trepctl(service, "online")
        settle(service)
    assert shop.ids() == [1]


@pytest.mark.parametrize("shop", VERSIONS, indirect=True)
def test_each_kind_of_limit_stops_exactly(shop):
    service = shop.service

    def until(flags):
        trepctl(service, f"online {flags}")
        trepctl(service, "wait -state OFFLINE:NORMAL -limit 90")
        return shop.ids()

    with running(service):
        shop.open()
        settle(service)
        assert "offline-deferred" in refusal(service, "online -until-seqno 5")
        trepctl(service, "offline -target replica")
        shop.insert(1, 2)
        file, after_two = log_position(shop.source)
        shop.insert(3)
        after_three = log_position(shop.source)[1]
        shop.insert_large(100)
        between = int(time.time()) + 0.999999  # some servers log whole seconds
        wait_until(lambda: time.time() > between + 0.1)
        shop.insert(4)
        trepctl(service, "heartbeat")
        shop.insert(5)
        trepctl(service, "heartbeat -name other")
        shop.insert(6)
        trepctl(service, "heartbeat -name mine")
        shop.insert(7)
        large = list(range(100, 140))

        assert until("-until-seqno 2") == [1]
        assert until(f"-until-event {file}:{after_two:016d};-1") == [1, 2]
        assert until(f"-until-event {file[-6:]}:{after_three + 2_000_000}") == [1, 2, 3]
        assert until(f"-until-time {datetime.fromtimestamp(between, UTC):%F_%T.%f}Z") == [1, 2, 3, *large]
        assert until("-until-heartbeat") == [1, 2, 3, 4, *large]
        assert until("-until-heartbeat mine") == [1, 2, 3, 4, 5, 6, *large]
        assert "had reached seqno 2 already" in service.attempt("trepctl", "online", "-until-seqno", "2").stderr
        assert 7 in until(f"-until-time {datetime.now(UTC):%F_%T.%f}Z")  # no later transaction tells it to stop

        trepctl(service, "online")
        last = settle(service)
        trepctl(service, f"offline-deferred -at-seqno {last + 1}")
        assert f"at seqno {last + 1}" in status(service)["offlineRequests"]
        shop.insert(8, 9)
        trepctl(service, "wait -state OFFLINE:NORMAL -limit 90")
        assert flush(service) == last + 2
        assert shop.ids() == [*range(1, 9), *large]


@pytest.mark.full
def test_without_targets_the_limit_is_extraction_s_and_a_statement_is_a_heartbeat_too(servers):
    source = servers("8.4", "--binlog-format=STATEMENT")
    with Service("lone", {"source": login(source)}) as service, running(service):
        assert status(service)["role"] == "master"
        trepctl(service, "offline-deferred -at-heartbeat b")
        for name in "abc":
            trepctl(service, f"heartbeat -name {name}")
        trepctl(service, "wait -state OFFLINE -limit 90")
        assert status(service)["maximumStoredSeqNo"] == "3"  # after two that made the table
        trepctl(service, "online")
        assert flush(service) == 4
        source.sql("SET GLOBAL read_only = ON")
        try:
            assert "read-only" in refusal(service, "heartbeat")
            assert flush(service) == 4
        finally:
            source.sql("SET GLOBAL read_only = OFF")


@pytest.mark.full
def test_a_heartbeat_needs_three_privileges_and_passes_an_unfiltered_target(shop):
    service, user = shop.service, shop.schema
    unlogged = "SET sql_log_bin = 0"
    reading = f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    shop.source.sql(unlogged, f"CREATE USER {user}", reading)
    service.sections["source"]["user"] = user
    del shop.replica["do"]
    service.save()
    with running(service):
        [grant] = re.findall(r"GRANT .* TO", refusal(service, "heartbeat"))
        shop.source.sql(unlogged, f"{grant} {user}")
        trepctl(service, "heartbeat")
        assert settle(service) == 2


@pytest.mark.full
def test_a_delayed_target_rolls_forward_on_demand_and_can_stay_offline_at_start(shop):
    service = shop.service
    shop.replica |= {"delay": "1h", "auto_online": False}
    service.save()
    with running(service, "OFFLINE:NORMAL"):
        trepctl(service, "flush")
        shop.open()
        shop.insert(1, 2)
        trepctl(service, "online")
        assert (flush(service), status(service)["appliedLastSeqno"]) == (3, "-1")
        trepctl(service, "offline -target replica")
        trepctl(service, "online -until-seqno 2 -no-delay")
        trepctl(service, "wait -state OFFLINE -limit 90")
    once = service.attempt("replicator", "run", "--once")
    assert (once.returncode, "auto_online = false" in once.stderr, shop.ids()) == (1, True, [1])


def test_position_reset_and_from_event(shop):
    service = shop.service
    with running(service):
        shop.open()
        shop.insert(1, 2, 3)
        settle(service)
        assert json.loads(trepctl(service, "position -json"))["seqno"] == 4
        for words in ("position -set 2", "reset -y", "online -from-event 1:4"):
            assert "is online. Run `trepctl offline" in refusal(service, words)

        trepctl(service, "offline")
        assert "cannot go on after seqno 5" in refusal(service, "position -set 5")
        shop.target.sql(f"DELETE FROM {shop.table} WHERE id > 1")
        assert re.search(r"seqno +: 2\n", trepctl(service, "position -set 2"))
        shop.insert(4)
        file, offset = log_position(shop.source)
        shop.insert(5)
        trepctl(service, f"online -from-event {file[-6:]}:{offset}")
        assert (settle(service), shop.ids()) == (5, [1, 2, 3, 5])

        trepctl(service, "offline")
        assert "Nothing was reset" in service.attempt("trepctl", "reset").stderr
        shop.target.sql(f"DROP DATABASE {shop.schema}")
        trepctl(service, "reset -db -y")
        assert status(service)["appliedLastSeqno"] == "-1"
        trepctl(service, "online")
        assert (settle(service), shop.ids()) == (5, [1, 2, 3, 5])

        trepctl(service, "offline")
        trepctl(service, "reset -thl -y")
        shop.target.sql(f"INSERT INTO {shop.table} VALUES (4, 'new')")
        shop.insert(6)
        trepctl(service, "online")
        assert (settle(service), status(service)["minimumStoredSeqNo"]) == (6, "6")

        trepctl(service, "offline")
        trepctl(service, "reset -y")
        trepctl(service, "online")
        assert flush(service) == -1
        shop.insert(7)
        assert settle(service) == 0
    assert difference(shop.source, shop.target, shop.schema) is None


@pytest.mark.full
def test_a_standby_says_so_and_takes_no_orders(shop):
    sections = {**shop.service.sections, "thl": {}}
    with running(shop.service), Service(shop.service.name, sections) as second, running(second, "STANDBY"):
        assert "standby" in refusal(second, "online")
