"""The small files beside the data: the writer's lock, the durable end, and the id of this copy of the log."""

import fcntl
import os
import struct
from pathlib import Path
from typing import Final, NamedTuple
from zlib import crc32

from thl.errors import ReplicatorError
from thl.log.disk import open_private, replacing, sync_directory, write_at

LOCK_FILE: Final = "disklog.lck"
HEAD_FILE: Final = "thl.head"
COPY_FILE: Final = "thl.copy"

_VERSION: Final = 1
_HEAD: Final = struct.Struct("<Q16sQQ")
_FLOCK: Final = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_OWNED, _LIVE = 0, 1  # the bytes of the lock file that are locked


class Head(NamedTuple):
    """The durable end of the log, which is always between transactions."""

    number: int
    salt: bytes  # tells the file from another that had its number
    offset: int
    next_seqno: int


class WriteLock:
    """The lock that keeps out a second writer, even in the same process. It dies with its process."""

    def __init__(self, directory: Path) -> None:
        self._file = os.fdopen(open_private(directory / LOCK_FILE, 0), "r+b", buffering=0)
        try:
            self._lock(_OWNED)
        except (BlockingIOError, PermissionError):
            holder = self._file.read(20).strip()
            self.close()
            raise ReplicatorError(
                f"Another writer{f' (process {int(holder)})' if holder.isdigit() else ''} holds "
                f"{directory / LOCK_FILE}. Stop that service first, or use another THL directory."
            ) from None
        self._file.write(b"%-19d\n" % os.getpid())

    def go_live(self) -> None:
        """Tell readers that recovery is over, and the head can be trusted."""
        self._lock(_LIVE)

    def _lock(self, byte: int) -> None:
        fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))

    def close(self) -> None:
        self._file.close()


def writer_is_live(directory: Path) -> bool:
    try:
        with open(os.path.join(directory, LOCK_FILE), "rb", buffering=0) as file:
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, _LIVE, 1, 0))
    except FileNotFoundError:
        return False
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def read_head(directory: Path) -> Head | None:
    """None if it is missing, damaged, or being written this instant."""
    record = _read_record(directory, HEAD_FILE, _HEAD.size)
    return Head._make(_HEAD.unpack(record)) if record else None


def write_head(directory: Path, head: Head) -> None:
    """Not synced: after a crash it may be behind the data, but never ahead of it."""
    try:
        descriptor = os.open(os.path.join(directory, HEAD_FILE), os.O_WRONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = open_private(directory / HEAD_FILE, 0)
    try:
        write_at(descriptor, _record(_HEAD.pack(*head)), 0)
    finally:
        os.close(descriptor)


def remove_head(directory: Path) -> None:
    """Durably, because a head from before a cut could point into the middle of a frame written after it."""
    (directory / HEAD_FILE).unlink(missing_ok=True)
    sync_directory(directory)


def read_copy_id(directory: Path) -> str:
    """Blank if there is none, as when only the data files were copied here."""
    return _read_record(directory, COPY_FILE, 16).hex()


def renew_copy_id(directory: Path) -> str:
    """Must come before any cut that lets a seqno mean another transaction than it did."""
    copy_id = os.urandom(16)
    with replacing(directory / COPY_FILE) as descriptor:
        write_at(descriptor, _record(copy_id), 0)
    return copy_id.hex()


def _record(content: bytes) -> bytes:
    content = bytes([_VERSION]) + content
    return content + crc32(content).to_bytes(4, "little")


def _read_record(directory: Path, name: str, length: int) -> bytes:
    path = os.path.join(directory, name)  # pathlib costs more than the read, and each transaction waits for it
    try:
        with open(path, "rb", buffering=0) as file:
            raw = file.read(4096)
    except FileNotFoundError:
        return b""
    if len(raw) < 5 or raw[-4:] != crc32(raw[:-4]).to_bytes(4, "little"):
        return b""
    if raw[0] > _VERSION:
        raise ReplicatorError(f"{path} has format version {raw[0]}. Upgrade thl-replicator to read it.")
    return raw[1:-4] if len(raw) == length + 5 else b""
