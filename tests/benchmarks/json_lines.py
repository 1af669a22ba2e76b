"""Binlog to JSON lines, from process start to exit, beside a plain mysql-replication script."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.backlog import OPTIONS, Backlog, inserts, oltp
from tests.support.product import Service, login
from tests.support.servers import Server

PLAIN_SCRIPT = Path(__file__).with_name("plain_json_lines.py")


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _measured(*command):
    """Its seconds, its CPU seconds, and a hash of each change that it printed."""
    with tempfile.TemporaryFile() as output:
        began, cpu = time.perf_counter(), _cpu_seconds()
        subprocess.run(command, stdout=output, stderr=subprocess.DEVNULL, check=True)
        took = time.perf_counter() - began, _cpu_seconds() - cpu
        output.seek(0)
        fields = ("seqno", "index", "last", "op", "before", "after")
        return *took, [hash(str([change[name] for name in fields])) for change in map(json.loads, output)]


def _round(work):
    file, offset = work.start
    *plain, expected = _measured(sys.executable, PLAIN_SCRIPT, str(work.source.port), file, str(offset))
    source = {**login(work.source), "start": f"{file}:{offset}"}
    with Service("bench", {"source": source, "targets.lines": {"type": "stdout"}}) as service:
        *ours, printed = _measured("replicator", "run", "--once", "-c", service.config)
    if printed != expected:
        raise SystemExit("The two printed different changes.")
    print(f"    {len(printed):,} changes: script {plain[0]:.2f} s; replicator {ours[0]:.2f} s", flush=True)
    return plain[0] / ours[0], plain[1] / ours[1]


def run(scale):
    for workload in (oltp, inserts):
        with Server("8.4", *OPTIONS, "--binlog-row-metadata=FULL") as source:
            work = Backlog(source, workload, scale)
            speed, cpu = map(median, zip(*(_round(work) for _ in range(3)), strict=True))
        print(f"{workload.__name__}: {speed:.1f}x the plain script ({cpu:.1f}x by CPU time)", flush=True)
