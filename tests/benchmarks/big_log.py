"""Looking into a log of 10 million events, and starting the service on it, beside a log of 1,000."""

import os
import random
import re
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.product import Service, login
from tests.support.servers import Server
from tests.thl.log.building import event, insert
from thl.events import Event
from thl.log import Keyring, Log, LogWriter, generate_key

SMALL, LARGE = 1_000, 10_000_000
EVENTS_PER_FRAME = 2_000
COMMANDS = ("thl index", "thl list -last 10", "thl list -seqno {middle}", "replicator run --once")


def run(scale: float) -> None:
    counts = SMALL, max(SMALL, int(LARGE * scale))
    with Server(gtid=False) as source, ExitStack() as stack:
        sections = {"source": login(source), "thl": {"key_file": "key"}}
        services = [stack.enter_context(Service("big", sections)) for _ in counts]
        for service, count in zip(services, counts, strict=True):
            _fill(service, count)
        large = Log(services[1].thl_dir)
        print(f"{counts[1]:,} events ({large.size() / 1e6:,.0f} MB, {len(large.files())} files) beside {SMALL:,}")
        for command in COMMANDS:
            words = [command.format(middle=count * 5 // 9).split() for count in counts]
            rounds = [list(map(_measure, services, words)) for _ in range(3)]
            (small_s, small_bytes), (large_s, large_bytes) = (
                map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
            )
            print(
                f"{command.format(middle='N'):<24}{large_s / small_s:5.2f}x the time "
                f"({large_s:.2f} s against {small_s:.2f} s), {(large_bytes - small_bytes) / 1e3:,.0f} KB more read"
            )


def _fill(service, count):
    """Made-up inserts, compressed and encrypted. All end where the real source stands, so the service can resume."""
    generate_key(service.home / "key")
    service.catch_up()
    keys, chance = Keyring.load(service.home / "key"), random.Random(1)
    with LogWriter(service.thl_dir, file_size=100 << 20, compression=True, keys=keys) as writer:
        at = writer.position
        *header, _, metadata = event(0)._replace(file=at.file, start=4, end=at.offset, gtid="")
        for start in range(0, count, EVENTS_PER_FRAME):
            seqnos = range(start, min(start + EVENTS_PER_FRAME, count))
            rows = (insert(seqno, chance.randbytes(20).hex()) for seqno in seqnos)
            writer.append([Event(n, *header[1:], (row,), metadata) for n, row in zip(seqnos, rows, strict=True)])


def _measure(service, words):
    """Seconds taken, and bytes read from anywhere."""
    started = time.perf_counter()
    with subprocess.Popen(
        [*words, "-conf", service.config], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as child:
        errors = child.stderr.read()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # its counters last until it is reaped
        seconds = time.perf_counter() - started
        read = int(re.search(r"rchar: (\d+)", Path(f"/proc/{child.pid}/io").read_text())[1])
    if child.returncode:
        raise RuntimeError(errors.decode())
    return seconds, read
