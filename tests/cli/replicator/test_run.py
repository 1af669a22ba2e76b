"""`replicator run` as a process: signals, systemd's socket and journal, and a terminal."""

import os
import pty
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from cli.replicator import systemd
from tests.support.compare import difference
from tests.support.product import log_position, mysql_service

PATIENCE_S = 90


@pytest.fixture
def pair(servers):
    return servers(), servers(role="target")


@pytest.fixture
def service(name, pair):
    with mysql_service(name, *pair, "{}:{}".format(*log_position(pair[0]))) as service:
        pair[0].sql(f"CREATE DATABASE {name}", f"CREATE TABLE {name}.t (n INT)", f"INSERT INTO {name}.t VALUES (0)")
        yield service


@contextmanager
def running(service):
    with service.start() as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def notify_socket(monkeypatch, address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        monkeypatch.setenv("WATCHDOG_USEC", "200000")
        yield listener


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("abstract", [False, True])
def test_tells_systemd_that_it_is_ready_alive_and_stopping(service, monkeypatch, abstract):
    address = f"@{service.name}" if abstract else str(service.home / "notify")
    with notify_socket(monkeypatch, address) as listener, running(service) as process:
        assert listener.recv(100) == b"READY=1"
        assert (service.thl_dir / "thl.data.0000000001").exists()  # from here on, no change is missed
        assert [listener.recv(100) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        process.terminate()
        assert set(iter(lambda: listener.recv(100), b"STOPPING=1")) <= {b"WATCHDOG=1"}
        assert process.wait(PATIENCE_S) == 0


def test_the_watchdog_goes_hungry_while_the_service_is_not_alive(monkeypatch, name):
    asked = threading.Semaphore(0)
    answers = iter([True, False, False, True])

    def alive():
        if (answer := next(answers, None)) is None:
            asked.release()
            threading.Event().wait()
        return answer

    with notify_socket(monkeypatch, f"@{name}") as listener:
        systemd.feed_watchdog(alive)
        assert asked.acquire(timeout=PATIENCE_S)
        systemd.notify("END")
        assert list(iter(lambda: listener.recv(100), b"END")) == [b"WATCHDOG=1"] * 2


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_between_transactions(service, pair, name, ending):
    source, target = pair
    service.catch_up()
    done = threading.Event()

    def write():
        with source.connect() as connection, connection.cursor() as cursor:
            while not done.is_set():
                cursor.execute("BEGIN")
                for n in (1, 2, -3):
                    cursor.execute(f"INSERT INTO {name}.t VALUES ({n})")
                cursor.execute("COMMIT")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        with running(service) as process:
            wait_until(lambda: target.sql(f"SELECT COUNT(*) FROM {name}.t")[0][0] > 100)
            process.send_signal(ending)
            assert process.wait(PATIENCE_S) == 0
    finally:
        done.set()
        writer.join()
    [(seqno,)] = target.sql(f"SELECT seqno FROM tungsten_{name}.trep_commit_seqno")
    assert target.sql(f"SELECT COUNT(*), SUM(n) FROM {name}.t") == ((1 + 3 * (seqno - 2), 0),)
    assert "ERROR" not in (service.home / "service.log").read_text()
    service.catch_up()
    assert difference(source, target, name) is None


def once(service, stderr, **environment):
    command = ["replicator", "run", "--once", "-conf", service.config]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr, env={**os.environ, **environment})


def test_once_shows_progress_on_a_terminal(service):
    ours, theirs = pty.openpty()
    with once(service, theirs, TERM="xterm", COLUMNS="120") as process, open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while data := terminal.read(4096):
                shown += data
    assert process.returncode == 0
    last_bar = shown.decode().rpartition("apply to replica")[2]
    assert "━" in last_bar and "seqno 2" in last_bar


def test_once_keeps_a_log_file_plain_and_says_where_it_got_to(service):
    done = service.attempt("replicator", "run", "--once")
    assert (done.returncode, done.stdout) == (0, "")
    assert "\x1b" not in done.stderr
    assert done.stderr.endswith("Caught up at seqno 2\n")


def test_the_journal_gets_priorities_and_no_times(service):
    service.sections["targets.replica"]["password"] = "wrong"
    service.save()
    with (service.home / "journal").open("w+") as journal:
        status = os.fstat(journal.fileno())
        assert once(service, journal, JOURNAL_STREAM=f"{status.st_dev}:{status.st_ino}").wait(PATIENCE_S) == 1
    lines = (service.home / "journal").read_text().splitlines()
    assert any(line.startswith("<6>Extracting seqno 0") for line in lines)
    assert lines[-1].startswith("<3>Target replica stopped: Cannot log in")
