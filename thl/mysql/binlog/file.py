"""A binlog or relay log on disk, which its server may still be writing."""

import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from thl.errors import ReplicatorError
from thl.mysql.binlog import codes
from thl.mysql.binlog.fastest import whole_events

_MAGIC: Final = b"\xfebin"
_ENCRYPTED_MAGIC: Final = b"\xfdbin"
_READ_BYTES: Final = 1 << 18


class BinlogFile:
    """The file as far as it went when this was made. Events are cut apart by their lengths, and not looked into."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ReplicatorError(f"{path} is not a file. Name binlog files, or a THL's directory with -dir.")
        self.path, self.size = path, status.st_size
        with path.open("rb") as file:
            magic, header = file.read(codes.FIRST_OFFSET), file.read(codes.HEADER_BYTES)
            _, kind, _, size, _, flags = _unpack(header)
            file.seek(codes.FIRST_OFFSET + size)
            _, next_kind, _, _, _, next_flags = _unpack(file.read(codes.HEADER_BYTES))
        # MariaDB marks the event as one to ignore where it has decrypted what follows.
        starts_encryption = next_kind == codes.START_ENCRYPTION and not next_flags & codes.MAY_BE_IGNORED
        if magic == _ENCRYPTED_MAGIC or (magic == _MAGIC and starts_encryption):
            raise ReplicatorError(
                f"{path} is encrypted by its server. "
                "Fetch a plain copy with `mysqlbinlog --read-from-remote-server --raw`, or analyze the THL."
            )
        if magic != _MAGIC or (len(header) == codes.HEADER_BYTES and kind != codes.FORMAT_DESCRIPTION):
            raise ReplicatorError(
                f"{path} is not a binlog{'' if self.size else ': it is empty'}. "
                "Name a file such as mysql-bin.000005, uncompressed, or a THL's directory with -dir."
            )
        self.in_use, self.is_relay_log = bool(flags & codes.FILE_IN_USE), bool(flags & codes.RELAY_LOG)

    def batches(self) -> Iterator[list[bytes]]:
        """Every whole event, in order and without gaps. A last one that is cut short is left out."""
        offset, logged_offset, wanted = codes.FIRST_OFFSET, codes.FIRST_OFFSET, _READ_BYTES
        with self.path.open("rb") as file:
            while self.size - offset >= codes.HEADER_BYTES:
                file.seek(offset)
                data = file.read(min(wanted, self.size - offset))
                events, used = whole_events(data)
                if events:
                    yield events
                    offset, logged_offset, wanted = offset + used, codes.HEADER.unpack_from(events[-1])[4], _READ_BYTES
                elif len(data) < min(wanted, self.size - offset):
                    raise ReplicatorError(f"{self.path} shrank while it was being read. Try again.")
                elif (wanted := self._checked_size(data, offset, logged_offset)) > self.size - offset:
                    return

    def _checked_size(self, header: bytes, offset: int, logged_offset: int) -> int:
        """A header's end offset tells a false length from a large event, or from a file that is cut short.

        A copy that starts midway has the offsets of its original. A relay log has its source's, with gaps.
        """
        _, _, _, size, end, _ = _unpack(header)
        agrees = not end or (end - size) % (1 << 32) in (offset % (1 << 32), logged_offset)
        if not codes.HEADER_BYTES <= size <= codes.MAX_EVENT_BYTES or not (agrees or self.is_relay_log):
            raise self.damaged(offset, f"its length, {size}, is false")
        return size

    def damaged(self, offset: int, cause: str) -> ReplicatorError:
        return ReplicatorError(
            f"The event at {self.path}:{offset} cannot be read: {cause}. "
            f"Look at it with mysqlbinlog, or analyze a copy of what precedes it (head -c {offset})."
        )


def _unpack(header: bytes) -> tuple[int, ...]:
    return codes.HEADER.unpack_from(header.ljust(codes.HEADER_BYTES, b"\0"))
