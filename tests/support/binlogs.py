"""Binlog files that a server wrote, and what `thl analyze` makes of them."""

import json
import subprocess
import sys

from tests.support.product import log_position

# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss << 10)
"""


def record(server, script):
    """The closed file that holds what `script` logged, and nothing else. It is SQL text, or a function."""
    server.sql("FLUSH BINARY LOGS")
    path = server.datadir / log_position(server)[0]
    script() if callable(script) else server.script(script)
    server.sql("FLUSH BINARY LOGS")
    return path


def attempt(*arguments):
    return subprocess.run(["thl", "analyze", *map(str, arguments)], capture_output=True, text=True, timeout=300)


def output(*arguments):
    done = attempt(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def analyzed(*arguments):
    return json.loads(output("-json", *arguments))


def refusal(*arguments, status=1):
    done = attempt(*arguments)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") <= 2, done.stderr
    return done.stderr


def peak_memory(*arguments):
    """The exit status, the most bytes that it held, and its errors."""
    command = [sys.executable, "-c", _MEASURE, "thl", "analyze", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return *map(int, done.stdout.split()), done.stderr
