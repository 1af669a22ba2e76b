"""Checks of what the service keeps on this machine, as the user who runs them."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from replicator.config import Config
from replicator.tools.preflight.findings import Finding, ok, problem, warning
from thl.log import Log
from thl.position import Position


def check_secrets(config: Config) -> Iterator[Finding]:
    secrets: dict[Path | None, str] = {}
    for login in config.logins():
        resolved = login.resolved()
        if login.password_file or resolved.password:
            secrets[login.password_file or (config.path if login.password else login.option_file)] = "password"
        secrets[resolved.key_file or resolved.cert_file] = "private key"
    for path, secret in secrets.items():
        if path and _is_public(path):
            yield warning(f"Every user can read the {secret} in {path}.", f"chmod o-r {shlex.quote(str(path))}")


def _is_public(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IROTH) and all(up.stat().st_mode & stat.S_IXOTH for up in path.parents)


class LogCheck:
    """The checks of the THL directory."""

    reached: Position | None = None  # where the log ends, once `findings` has found that
    log: Log | None = None  # once `findings` has found that it can be read, begun or not

    def __init__(self, config: Config) -> None:
        self._settings = config.thl

    def findings(self) -> Iterator[Finding]:
        directory = self._settings.dir
        existing = next(path for path in (directory, *directory.parents) if os.path.exists(path))
        if not existing.is_dir():
            yield problem(f"{existing} is a file. Set thl.dir to a directory.")
            return
        if not os.access(existing, os.R_OK | os.W_OK | os.X_OK):
            yield problem(f"This user cannot write in {existing}. Run as the service's user, or change thl.dir.")
            return
        log = Log(directory, self._settings.keyring())
        disk = os.statvfs(existing)
        free = disk.f_bavail * disk.f_frsize
        if free < 2 * self._settings.file_size:
            yield warning(f"Only {free:,} bytes are free in {existing}. Extraction waits while the disk is full.")
        if not log.identity():
            self.log = log
            yield ok("It has not begun. The first run creates it.")
            return
        low, high = log.span()
        with log.cursor(high + 1) as cursor:
            self.log, self.reached = log, cursor.position
        yield ok(f"It holds seqnos {low} to {high}." if low <= high else f"It is empty, and goes on at seqno {low}.")
