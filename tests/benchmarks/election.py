"""The time from losing the leader, under load, until its standby leads and until the target moves again."""

import signal
import time
from statistics import median

from tests.replicator.service.ledger import LEADS, STANDS_BY, Ledger, await_log, running
from tests.support.product import mysql_service
from tests.support.proxy import Proxy
from tests.support.servers import Server

FAULTS = {
    "killed": lambda process, link: process.kill(),
    "frozen": lambda process, link: process.send_signal(signal.SIGSTOP),
    "cut off": lambda process, link: setattr(link, "silent", True),
}


def _take_over(fault):
    with (
        Server() as source,
        Server() as target,
        Proxy(target.port) as link,
        mysql_service("bench", source, target) as leader,
        mysql_service("bench", source, target) as standby,
    ):
        leader.sections["targets.replica"]["port"] = link.port
        leader.save()
        ledger = Ledger(source, "bench")
        with running(leader) as process:
            ledger.await_equal(target)
            with running(standby):
                await_log(standby, STANDS_BY)
                with ledger.busy():
                    ledger.await_progress(target)
                    began = time.monotonic()
                    fault(process, link)
                    await_log(standby, LEADS)
                    elected = time.monotonic()
                    ledger.await_progress(target)
                    applying = time.monotonic()
                ledger.await_equal(target)
    return elected - began, applying - began


def run(_scale):
    for name, fault in FAULTS.items():
        elected, applying = zip(*(_take_over(fault) for _ in range(3)), strict=True)
        print(
            f"leader {name}: elected after {median(elected):.1f} s (at most {max(elected):.1f} s), "
            f"applying after {median(applying):.1f} s",
            flush=True,
        )
