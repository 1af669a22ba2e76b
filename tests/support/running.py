"""A service in the background, and what `trepctl` says of it."""

import json
from contextlib import contextmanager


@contextmanager
def running(service, state="ONLINE"):
    process = service.start()
    try:
        if state:
            waited = service.attempt("trepctl", "wait", "-state", state, "-limit", "90")
            assert waited.returncode == 0, waited.stderr + log_of(service)
        yield process
    finally:
        process.kill()
        process.wait()


def log_of(service):
    return (service.home / "service.log").read_text()


def trepctl(service, words):
    return service.output("trepctl", *words.split())


def refusal(service, words, status=1):
    done = service.attempt("trepctl", *words.split())
    assert (done.returncode, done.stdout) == (status, ""), done
    return done.stderr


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
