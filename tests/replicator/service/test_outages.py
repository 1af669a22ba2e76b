"""Links that fail in mid-packet, and a disk that fills."""

import os
import resource
import subprocess
import time

import pytest

from tests.replicator.service.ledger import WAITING_ALTERS, await_log, checkpoint, running
from tests.support.proxy import Proxy
from tests.support.running import log_of
from tests.support.waiting import wait_until

QUICK_STALLS = {"thl.mysql.client.stalls:_SILENCE_S": 0.2, "thl.mysql.client.stalls:_IN_FLIGHT_S": 0.2}


def through(service, to_source, to_target, tls):
    service.sections["source"].update(port=to_source.port, tls=tls)
    service.sections["targets.replica"].update(port=to_target.port, tls=tls)
    service.save()


@pytest.mark.parametrize(
    ("tls", "stall_share", "failures"),
    [
        ("off", 0, 4),
        pytest.param("required", 0, 30, marks=pytest.mark.full),
        pytest.param("off", 0.3, 8, marks=pytest.mark.full),
    ],
)
def test_links_fail_at_random_bytes(service, ledger, source, target, tls, stall_share, failures):
    proxies = [Proxy(server.port, fail_within=60_000, stall_share=stall_share, seed=7) for server in (source, target)]
    with proxies[0], proxies[1]:
        service.catch_up()
        through(service, *proxies, tls)
        with running(service):
            with ledger.busy(note_bytes=400):
                wait_until(lambda: all(proxy.cuts + proxy.stalls >= failures for proxy in proxies), 900)
            assert all(proxy.cuts and bool(proxy.stalls) == bool(stall_share) for proxy in proxies)
            for proxy in proxies:
                proxy.fail_within = None
            wait_until(lambda: ledger.entries(target) >= ledger.entries(source), 300)
    ledger.await_equal(target)
    assert checkpoint(target, service) == (ledger.entries(target) + 3,)


@pytest.mark.parametrize("tls", ["off", pytest.param("required", marks=pytest.mark.full)])
def test_a_stalled_link_to_the_target_is_replaced(service, ledger, source, target, tls):
    service.time_scales = QUICK_STALLS
    with Proxy(source.port) as to_source, Proxy(target.port) as to_target:
        through(service, to_source, to_target, tls)
        with running(service):
            with ledger.busy():
                ledger.await_progress(target)
                to_target.stall_open_links()
                await_log(service, "has stalled")
                ledger.await_progress(target)
            ledger.await_equal(target)


@pytest.mark.parametrize(
    "query", [pytest.param(b"information_schema.processlist", marks=pytest.mark.full), b"SHOW BINARY LOGS"]
)
def test_a_link_to_the_source_that_stalls_while_connecting_is_replaced(service, ledger, source, target, query):
    service.time_scales = {**QUICK_STALLS, "thl.mysql.client.login:CONNECT_SECONDS": 0.3}
    with Proxy(source.port) as to_source, Proxy(target.port) as to_target:
        service.catch_up()
        through(service, to_source, to_target, "off")
        to_source.stall_at = query
        ledger.transfer()
        service.output("replicator", "run", "--once", timeout=60)  # half of a query's own timeout
        assert to_source.stall_at is None
    ledger.await_equal(target)


def test_a_slow_statement_is_not_taken_for_a_stall(service, ledger, source, target, name):
    service.time_scales = QUICK_STALLS
    with running(service), target.connect() as blocker:
        ledger.transfer()
        ledger.await_equal(target)
        blocker.begin()
        blocker.cursor().execute(f"SELECT * FROM {name}.account")
        source.sql(f"ALTER TABLE {name}.account ADD note INT")
        connection = wait_until(lambda: target.sql(WAITING_ALTERS))
        time.sleep(3.6)  # a stall is ended within 2.8 s
        assert target.sql(WAITING_ALTERS) == connection
        blocker.commit()
        ledger.transfer()
        ledger.await_equal(target)
    assert [line for line in log_of(service).splitlines() if "WARNING" in line and "metadata lock" not in line] == []


def test_a_file_size_limit_pauses_extraction(service, ledger, target):
    """A write is cut short and then refused, as on a full disk, and no mount is needed."""
    with running(service) as process, ledger.busy(note_bytes=2000):
        ledger.await_progress(target)
        size = (service.thl_dir / "thl.data.0000000001").stat().st_size
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size + 50_000, resource.RLIM_INFINITY))
        await_log(service, "Trying again")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        ledger.await_progress(target)
    service.catch_up()
    ledger.await_equal(target)


@pytest.mark.full
def test_a_full_disk_pauses_extraction_until_it_is_freed(service, ledger, target):
    service.thl_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", service.thl_dir]).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        with running(service):
            with ledger.busy(note_bytes=2000):
                ledger.await_progress(target)
                filler, disk = service.thl_dir / "filler", os.statvfs(service.thl_dir)
                filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - 200_000))
                await_log(service, "No space left on device")
                filler.unlink()
                ledger.await_progress(target)
            ledger.await_equal(target)
        service.output("thl", "verify")
    finally:
        subprocess.run(["umount", "--lazy", service.thl_dir], check=True)
