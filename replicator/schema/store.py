"""Values by key and seqno, in memory, and their journal in a SQLite file."""

import os
import sqlite3
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgpack

from thl.errors import ConfigError, ReplicatorError, RetryableError
from thl.log import Keyring
from thl.log.disk import explained, open_private, sync_directory

FORMAT_VERSION: Final = 1
_NOTHING: Final = msgpack.packb(None)


class Version(NamedTuple):
    """Holds from the transaction `seqno` on."""

    seqno: int
    by_ddl: bool  # if not, the thing itself did not change: only what we know of it
    packed: bytes

    @property
    def value(self) -> Any:
        return msgpack.unpackb(self.packed, use_list=False)


Entry = tuple[str, str, Version]  # group, name and version


class Versions:
    """Every value that each key has had. Seqnos never go down, except through `rewind`."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []  # in the order made
        self._groups: defaultdict[str, dict[str, list[Version]]] = defaultdict(dict)

    def add(self, group: str, name: str, version: Version) -> None:
        self.entries.append((group, name, version))
        self._groups[group].setdefault(name, []).append(version)

    def of(self, group: str, name: str) -> list[Version]:
        return self._groups[group].get(name, []) if group in self._groups else []

    def get(self, group: str, name: str) -> Any:
        versions = self.of(group, name)
        return versions[-1].value if versions else None

    def names(self, group: str) -> list[str]:
        """Those that have a value now."""
        return [name for name, versions in self._groups.get(group, {}).items() if versions[-1].packed != _NOTHING]

    def groups(self) -> list[str]:
        return list(self._groups)

    def rewind(self, next_seqno: int) -> None:
        while self.entries and self.entries[-1][2].seqno >= next_seqno:
            group, name, _ = self.entries.pop()
            self._groups[group][name].pop()
            if not self._groups[group][name]:
                del self._groups[group][name]

    def superseded(self) -> int:
        return len(self.entries) - sum(len(self.names(group)) for group in self._groups)

    def folded(self, seqno: int) -> "Versions":
        """A copy that starts at `seqno`, with the values of that moment."""
        cut = bisect_right(self.entries, seqno, key=lambda entry: entry[2].seqno)
        latest = {(group, name): version.packed for group, name, version in self.entries[:cut]}
        copy = Versions()
        for (group, name), packed in latest.items():
            if packed != _NOTHING:
                copy.add(group, name, Version(seqno, False, packed))
        for entry in self.entries[cut:]:
            copy.add(*entry)
        return copy


class Journal:
    """Rows of sealed msgpack: `history` holds the extractor's versions, and `supplied` a DBA's definitions.

    Each call has a connection of its own, so any thread or process may make it.
    """

    def __init__(self, folder: Path, keys: Keyring | None) -> None:
        self.path = folder / "history.db"
        self._keys = keys
        self._key_id = keys.current_id if keys else b""

    def read(self, table: str) -> list[tuple[int, Any]]:
        with explained("read", self.path):
            if not self.path.exists():
                return []
        with self._transaction() as database:
            rows = database.execute(f"SELECT seqno, key_id, data FROM {table} ORDER BY rowid").fetchall()
        return [(seqno, self._open(table, seqno, key_id, data)) for seqno, key_id, data in rows]

    def write(self, table: str, rows: list[tuple[int, Any]], drop_from: int | None = None) -> None:
        """Drops the rows from a seqno on and adds others, as one durable step."""
        self.create()
        with self._transaction() as database:
            if drop_from is not None:
                database.execute(f"DELETE FROM {table} WHERE seqno >= ?", (drop_from,))
            sealed = ((seqno, self._key_id, self._seal(table, seqno, value)) for seqno, value in rows)
            database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", sealed)

    def reseal(self) -> None:
        """Moves everything under the current key, so that an old key can be retired with its THL files."""
        self.create()
        with self._transaction() as database:
            for table in ("history", "supplied"):
                query = f"SELECT rowid, seqno, key_id, data FROM {table} WHERE key_id != ?"
                for rowid, seqno, key_id, data in database.execute(query, (self._key_id,)).fetchall():
                    sealed = self._seal(table, seqno, self._open(table, seqno, key_id, data))
                    update = f"UPDATE {table} SET key_id = ?, data = ? WHERE rowid = ?"
                    database.execute(update, (self._key_id, sealed, rowid))

    def create(self) -> None:
        folder = self.path.parent
        with explained("write", self.path):
            if not self.path.exists():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if os.geteuid() == 0:
                    owner = folder.parent.stat()
                    os.chown(folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
                os.close(open_private(self.path, 0))
                sync_directory(folder)
                sync_directory(folder.parent)

    def _seal(self, table: str, seqno: int, value: Any) -> bytes:
        data: bytes = msgpack.packb(value)
        if self._keys:
            return self._keys.seal(data, f"schema {table} {seqno}".encode())
        return zlib.crc32(data).to_bytes(4) + data

    def _open(self, table: str, seqno: int, key_id: bytes, data: bytes) -> Any:
        if key_id and not self._keys:
            raise ConfigError(f"{self.path} is encrypted. Set key_file under [thl].")
        try:
            if key_id and self._keys:
                return msgpack.unpackb(self._keys.unseal(data, f"schema {table} {seqno}".encode()), use_list=False)
            if data[:4] == zlib.crc32(data[4:]).to_bytes(4):
                return msgpack.unpackb(data[4:], use_list=False)
        except ConfigError as error:
            raise ConfigError(f"Cannot open {self.path}. {error}") from None
        except (ReplicatorError, TypeError):
            pass
        raise self._damaged("a record fails its check")

    def _damaged(self, cause: str) -> ReplicatorError:
        return ReplicatorError(
            f"The schema history {self.path} cannot be used: {cause}. Check the disk. "
            "If the file is damaged, delete it: the next start reads the source's catalogue again."
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as database, database:
                database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
                self._check_format(database)
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY):
                raise RetryableError(f"Cannot use {self.path}: {error}. Check the disk's free space.") from error
            raise self._damaged(str(error)) from error

    def _check_format(self, database: sqlite3.Connection) -> None:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise ReplicatorError(f"{self.path} has format version {version}. Upgrade thl-replicator to read it.")
        if not version:
            for table in ("history", "supplied"):
                database.execute(f"CREATE TABLE {table} (seqno INTEGER, key_id BLOB, data BLOB)")
            database.execute("CREATE INDEX by_seqno ON history (seqno)")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
