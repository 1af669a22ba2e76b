"""The service's log on stderr: with times for a terminal or a file, with priorities for the journal."""

import logging
import sys

from cli.replicator.systemd import logs_to_journal
from cli.terminal import printable

_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.journal = logs_to_journal()
        layout = "%(message)s" if self.journal else "%(asctime)s %(levelname)-7s %(message)s"
        self.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S%z"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            prefix = f"<{_PRIORITIES.get(record.levelno, 7)}>" if self.journal else ""
            # Later lines are indented, so a name with a newline in it cannot pass for an entry.
            text = prefix + printable(self.format(record)).replace("\n", f"\n{prefix}  ")
            sys.stderr.write(text + "\n")  # looked up each time: a progress display replaces it
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def start_logging(verbose: bool) -> None:
    """Libraries log only warnings: their debug lines may hold SQL."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Handler()], force=True)
    for package in ("appliers", "cli", "replicator", "thl"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
