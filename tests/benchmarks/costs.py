"""What one run costs: its time, and the CPU, memory and page reads behind that time."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.product import Service

# A child's peak memory starts from its parent's, so a small parent measures it.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_s: float = 0  # of our process
    peak_mb: float = 0
    server_cpu_s: float = 0
    pages_read: int = 0

    def __str__(self):
        ours = f" and {self.cpu_s:.1f} s in our process, which peaked at {self.peak_mb:.0f} MB" if self.cpu_s else ""
        return f"{self.seconds:.2f} s; {self.pages_read} pages read; CPU {self.server_cpu_s:.1f} s in the server{ours}"


def cost_of_command(service, *command):
    """In a process of its own, start-up included."""
    done = subprocess.run([sys.executable, "-c", _MEASURE, *command], cwd=service.home, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def cost_of(work, server):
    """`work` is a service, to run once, or a function."""
    cpu_s, pages, began = server_cpu_s(server), _pages_read(server), time.perf_counter()
    if isinstance(work, Service):
        cost = cost_of_command(work, "replicator", "run", "--once")
    else:
        work()
        cost = Cost(time.perf_counter() - began)
    return cost._replace(server_cpu_s=server_cpu_s(server) - cpu_s, pages_read=_pages_read(server) - pages)


def server_cpu_s(server):
    return process_cpu_s(server.process.pid)


def process_cpu_s(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _pages_read(server):
    return int(server.sql("SHOW GLOBAL STATUS LIKE 'Innodb_pages_read'")[0][1])
