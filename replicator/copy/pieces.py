"""A piece between its reading and its loading."""

import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import zstandard

from replicator.copy.inventory import Contents
from replicator.copy.keys import Bound, Key
from replicator.copy.row_images import Run, rows_header
from thl.events import FRAGMENT_BYTES, INSERT, NO_FOREIGN_KEY_CHECKS, STATEMENT_END, Rows
from thl.log import Keyring
from thl.log.disk import explained
from thl.mysql.client.listing import Listed
from thl.mysql.sql import Name
from thl.position import Position
from thl.tables import Family, Table

_NO_CHECK_CONSTRAINTS: Final = 0x80  # MariaDB's, where a row may break one
_ROWS_BYTES: Final = FRAGMENT_BYTES // 4
_SEALED_AS: Final = b"piece"


def as_rows(table: Table, action: int, data: bytes) -> Rows:
    """A row event that no constraint is to refuse."""
    flags = STATEMENT_END | NO_FOREIGN_KEY_CHECKS
    if table.family is Family.MARIADB:
        flags |= _NO_CHECK_CONSTRAINTS
    return Rows(table, action, flags, int(time.time()), data, len(data))


def joined(runs: Iterable[Run], header: bytes = b"") -> Iterator[Run]:
    """The images in runs that each fill a row event, and start with `header`."""
    parts, size, rows = [header], 0, 0
    for images, count in runs:
        parts.append(images)
        size, rows = size + len(images), rows + count
        if size >= _ROWS_BYTES:
            yield b"".join(parts), rows
            parts, size, rows = [header], 0, 0
    if rows:
        yield b"".join(parts), rows


class Spool:
    """Holds a piece's rows, so that the source's transaction need not wait for the destination.

    Past `memory` bytes they go to a nameless file in the THL's directory, compressed, and encrypted if the THL is.
    """

    def __init__(self, directory: Path, keys: Keyring | None, memory: int) -> None:
        self._directory, self._keys, self._room = directory, keys, memory
        self._entries: list[bytes | tuple[int, int]] = []  # the bytes, or their size and offset in the file
        self._descriptor: int | None = None
        self._end = 0

    def add(self, data: bytes) -> int:
        """Returns its number."""
        self._room -= len(data)
        if self._room >= 0:
            self._entries.append(data)
        else:
            data = zstandard.compress(data, 1)
            data = self._keys.seal(data, _SEALED_AS) if self._keys else data
            with explained("write", self._directory):
                if self._descriptor is None:
                    self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                    self._descriptor = self._file.fileno()
                self._file.write(data)
                self._file.flush()
            self._entries.append((len(data), self._end))
            self._end += len(data)
        return len(self._entries) - 1

    def get(self, number: int) -> bytes:
        if isinstance(entry := self._entries[number], bytes):
            return entry
        assert self._descriptor is not None
        with explained("read", self._directory):
            data = os.pread(self._descriptor, *entry)
        return zstandard.decompress(self._keys.unseal(data, _SEALED_AS) if self._keys else data)

    def close(self) -> None:
        self._entries.clear()
        if self._descriptor is not None:
            self._file.close()


@dataclass
class Part:
    """The rows of one table whose keys lie above `after`, up to and including `through`. None is no bound."""

    listed: Listed
    table: Table
    key: Key
    after: Bound | None
    through: Bound | None
    spool: Spool
    rows: int = 0
    size: int = 0
    _entries: list[int] = field(default_factory=list)

    def fill(self, runs: Iterable[Run]) -> None:
        for data, count in joined(runs, rows_header(self.table)):
            self._entries.append(self.spool.add(data))
            self.rows += count
            self.size += len(data)

    def events(self) -> Iterator[Rows]:
        return (as_rows(self.table, INSERT, self.spool.get(number)) for number in self._entries)


@dataclass
class Piece:
    """What the source had at one position: definitions, or rows. It is announced before it is read."""

    position: Position
    spool: Spool
    contents: Contents | None = None
    parts: list[Part] = field(default_factory=list)
    redefined: list[Name] = field(default_factory=list)  # tables that are gone, or no longer fit their frontier
    done: threading.Event = field(default_factory=threading.Event)
