"""A service in the background, and what `trepctl` says of it."""

import io
import json
import subprocess
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import pytest

import cli.thl
import cli.trepctl


@contextmanager
def running(service, state="ONLINE"):
    process = service.start()
    try:
        if state:
            trepctl(service, f"wait -state {state} -limit 90")
        yield process
    finally:
        process.kill()
        process.wait()


def log_of(service):
    return (service.home / "service.log").read_text()


def _run(service, words, main=cli.trepctl.main):
    """In this process, which saves starting Python for each command."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as end:
        main(["-conf", str(service.config), *(words.split() if isinstance(words, str) else map(str, words))])
    return end.value.code, out.getvalue(), err.getvalue()


def trepctl(service, words):
    code, out, err = _run(service, words)
    assert code == 0, err + log_of(service)[-2000:]
    return out


def trepctl_attempt(service, words):
    return subprocess.CompletedProcess(words, *_run(service, words))


def thl(service, *words):
    """What `thl` prints. It must succeed."""
    done = thl_attempt(service, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def thl_attempt(service, *words):
    return subprocess.CompletedProcess(words, *_run(service, words, cli.thl.main))


def refusal(service, words, status=1):
    code, out, err = _run(service, words)
    assert (code, out) == (status, ""), err
    return err


def status(service, words=""):
    return json.loads(trepctl(service, f"status -json {words}"))


def flush(service):
    """The seqno of the source's last transaction, once it is extracted."""
    return int(trepctl(service, "flush -limit 90").split()[-1])


def settle(service):
    """The same, once every target has it."""
    seqno = flush(service)
    trepctl(service, f"wait -applied {seqno} -limit 90")
    return seqno


def skip_stop(service):
    """Waits for the target to stop, skips that transaction, and gives the message."""
    trepctl(service, "wait -state OFFLINE:ERROR -limit 20")
    stopped = status(service)
    trepctl(service, f"online -skip-seqno {stopped['pendingErrorSeqno']}")
    trepctl(service, f"wait -applied {stopped['pendingErrorSeqno']} -limit 20")
    return stopped["pendingError"]
