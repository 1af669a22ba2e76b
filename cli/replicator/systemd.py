"""Talking to systemd: readiness, the watchdog, and whether our log goes to the journal."""

import logging
import os
import socket
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


def notify(state: str) -> None:
    """Send a message of sd_notify(3). Outside systemd, do nothing."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.settimeout(1)
            link.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        log.warning("Cannot notify systemd at %s: %s", address, error)


def feed_watchdog(alive: Callable[[], bool]) -> None:
    """From now on, feed the unit's watchdog whenever `alive` says so, four times in each of its periods."""
    period, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if not period.isdecimal() or not int(period) or os.environ.get("WATCHDOG_PID", pid) != pid:
        return

    def feed() -> None:
        never = threading.Event()
        while not never.wait(int(period) / 4e6):
            if alive():
                notify("WATCHDOG=1")

    threading.Thread(target=feed, name="watchdog", daemon=True).start()


def logs_to_journal() -> bool:
    """The variable is inherited, so it counts only while it still describes our stderr."""
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
