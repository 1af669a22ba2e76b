"""Durable, owner-only files, and what the system's errors mean to a user."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thl.errors import ReplicatorError, RetryableError


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Turn an OSError into a cause and a next step."""
    try:
        yield
    except OSError as error:
        cause = f"Cannot {action} {error.filename or path}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RetryableError(f"{cause} Free some disk space, or lower the THL's retention.") from error
        if isinstance(error, PermissionError):
            raise ReplicatorError(f"{cause} Run this as the user that owns it.") from error
        raise ReplicatorError(f"{cause} Check the path and the disk.") from error


def open_private(path: Path, flags: int) -> int:
    """Open or create a file for writing. What root creates goes to the folder's owner, so the service can use it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    if os.geteuid() == 0 and os.fstat(descriptor).st_uid == 0 and (folder := path.parent.stat()).st_uid != 0:
        os.fchown(descriptor, folder.st_uid, folder.st_gid)
    return descriptor


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


def copy_range(source: int, target: int, start: int, stop: int) -> None:
    """Copy bytes of one file to the start of another."""
    for offset in range(start, stop, 1 << 20):
        write_at(target, os.pread(source, min(1 << 20, stop - offset), offset), offset - start)


def sync(descriptor: int, path: Path) -> None:
    """Never retried: after a failure the kernel may have dropped the pages, and a second fsync would succeed."""
    try:
        os.fdatasync(descriptor)
    except OSError as error:
        raise ReplicatorError(
            f"Cannot sync {path}: {error.strerror}. Check the disk, run `thl verify`, then start again."
        ) from error


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[int]:
    """A new file that gets its name only once it is whole and durable."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    descriptor = open_private(draft, os.O_EXCL)
    try:
        yield descriptor
        sync(descriptor, path)
        draft.replace(path)
        sync_directory(path.parent)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def write_file(path: Path, data: bytes) -> None:
    """Durably replaces a small file."""
    with explained("write", path), replacing(path) as descriptor:
        write_at(descriptor, data, 0)
