"""Row events written in the log's order and read back newest first, in bounded memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Final

import msgpack
import zstandard

from thl.errors import ReplicatorError
from thl.events import Rows
from thl.log.disk import explained
from thl.log.keys import Cipher
from thl.tables import Table

CHUNK_BYTES: Final = 1 << 20
_OVERHEAD: Final = 200  # of a row event in memory

_Record = tuple[int, int, int, int, int, bytes]


class SealedFile:
    """A temporary file of chunks, without a name. Its key is only in memory, since the log itself may be encrypted."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory or Path(tempfile.gettempdir())
        with explained("write", self._directory):
            self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115 - closed by `close`
        self._cipher = Cipher(os.urandom(32))
        self._chunks: list[tuple[int, int]] = []  # offsets and sizes

    def append(self, chunk: bytes) -> None:
        sealed = self._cipher.seal(chunk, b"")
        with explained("write", self._directory):
            self._chunks.append((self._file.tell(), len(sealed)))
            self._file.write(sealed)
            self._file.flush()

    def chunks(self, *, backwards: bool = False) -> Iterator[bytes]:
        for offset, size in reversed(self._chunks) if backwards else self._chunks:
            with explained("read", self._directory):
                chunk = self._cipher.unseal(os.pread(self._file.fileno(), size, offset), b"")
            if chunk is None:
                raise ReplicatorError(f"A temporary file in {self._directory} was damaged. Check that disk.")
            yield chunk

    def close(self) -> None:
        with suppress(OSError):  # on a full disk it would try to write again, and hide the first error
            self._file.close()


class Spool:
    """Row events with their seqnos, compressed in a `SealedFile`."""

    def __init__(self, directory: Path | None = None) -> None:
        self._file, self._compressor = SealedFile(directory), zstandard.ZstdCompressor(level=-1)
        self._tables: dict[Table, int] = {}
        self._held: list[_Record] = []
        self._held_bytes = self.count = 0

    def add(self, seqno: int, rows: Rows) -> None:
        table = self._tables.setdefault(rows.table, len(self._tables))
        self._held.append((seqno, table, rows.action, rows.flags, rows.timestamp, rows.data))
        self._held_bytes += len(rows.data) + _OVERHEAD
        self.count += 1
        if self._held_bytes >= CHUNK_BYTES:
            self._file.append(self._compressor.compress(msgpack.packb(self._held)))
            self._held, self._held_bytes = [], 0

    def newest_first(self) -> Iterator[tuple[int, int, Rows]]:
        """Each event's place in the spool, its seqno, and the event. The rows inside an event keep their order."""
        tables, place = list(self._tables), self.count
        stored = (msgpack.unpackb(zstandard.decompress(chunk)) for chunk in self._file.chunks(backwards=True))
        for records in chain([self._held], stored):
            for seqno, table, action, flags, timestamp, data in reversed(records):
                place -= 1
                yield place, seqno, Rows(tables[table], action, flags, timestamp, data, len(data))

    def close(self) -> None:
        self._file.close()
