"""`replicator run`: the service as a process, with its signals, log and exit status."""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cli.app import config, report
from cli.replicator import systemd
from cli.replicator.logs import start_logging
from thl.errors import ConfigError, ReplicatorError

if TYPE_CHECKING:
    from replicator.service import Service

log = logging.getLogger(__name__)


def run(
    once: Annotated[bool, typer.Option("--once", help="Replicate what the source has now, then exit.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log debug lines too.")] = False,
) -> None:
    """Run the service in the foreground.

    SIGTERM or Ctrl-C ends it at a transaction boundary, and a second one ends it at once. Neither loses anything.
    SIGHUP reloads the config. With --once, the exit status is 0 if every target has everything, else 1. A bad
    config gives 78.

    Example:
        replicator run -conf alpha.toml
        replicator run --once
    """
    start_logging(verbose)
    try:
        errors = _serve(once)
    except ReplicatorError as error:
        errors = [error]
    for failure in errors:
        if once and not systemd.logs_to_journal():
            report(failure)
        else:
            log.error("%s", failure)  # without its detail, which a log must not hold
    with suppress(OSError):
        sys.stdout.flush()
    sys.stderr.flush()
    # A stage may still be blocked on a server that has gone silent. It must not hold the process.
    os._exit(os.EX_CONFIG if any(isinstance(error, ConfigError) for error in errors) else 1 if errors else 0)


def _serve(once: bool) -> list[ReplicatorError]:
    gc.disable()  # importing makes little garbage. The service turns it on again
    settings = config()
    settings.verify()

    from replicator.control.servers import answering
    from replicator.service import Service
    from replicator.tools.verify.scheduled import checking

    def on_ready() -> None:
        systemd.notify("READY=1")
        systemd.feed_watchdog(service.alive)

    service = Service(settings, answering, [checking], on_ready)
    _stop_on_signals(service, once)
    if not once:
        _reload_on_hangup(service)
        service.run()
        return []
    with ExitStack() as display:
        prints_changes = any(settings.unopened_applier(each).prints_changes for each in settings.targets.values())
        if sys.stderr.isatty() and not (prints_changes and os.isatty(1)):  # bars would draw over the changes
            from cli.replicator.progress import show_progress

            display.enter_context(show_progress(service))
        errors = service.run_once()
    now = service.progress()
    if not errors and all(seqno >= now.extracted for seqno in now.applied.values()):  # not so after a closed pipe
        log.info(f"Caught up at seqno {now.extracted}" if now.extracted >= 0 else "Caught up, with nothing to extract")
    return errors


def _reload_on_hangup(service: "Service") -> None:
    from replicator.stage import as_reportable

    def reload() -> None:
        try:
            service.reload()
        except Exception as error:
            log.error("The reload is refused: %s", as_reportable(error))

    signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reload, name="Reload", daemon=True).start())


def _stop_on_signals(service: "Service", once: bool) -> None:
    # A signal that we were started to ignore, as under nohup, stays ignored; but SIGINT is ignored in any `cmd &`.
    hangup = [signal.SIGHUP] if once and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    signals = [signal.SIGTERM, signal.SIGINT, *hangup]

    def stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        systemd.notify("STOPPING=1")
        service.stop()

    for number in signals:
        signal.signal(number, stop)
