"""Deleting the oldest files."""

import logging
import time
from pathlib import Path

from thl.log.datafile import DataFile, file_numbers, file_path
from thl.log.disk import sync_directory

log = logging.getLogger(__name__)


def expired_files(directory: Path, max_age_s: float, max_bytes: int | None) -> list[tuple[Path, int]]:
    """The run of oldest files that are past either limit, each with the seqno that follows it. Never the newest."""
    numbers = file_numbers(directory)
    statuses = [file_path(directory, number).stat() for number in numbers]
    total, now = sum(status.st_size for status in statuses), time.time()
    expired = []
    for number, status, following in zip(numbers, statuses, numbers[1:], strict=False):
        if now - status.st_mtime < max_age_s and (max_bytes is None or total <= max_bytes):
            break
        with DataFile(directory, following) as file:
            expired.append((file_path(directory, number), file.first_seqno))
        total -= status.st_size
    return expired


def delete_files(paths: list[Path]) -> None:
    """In the order given, each durably, so that no crash leaves a gap."""
    for path in paths:
        path.unlink()
        sync_directory(path.parent)
        log.info("Deleted %s.", path)
