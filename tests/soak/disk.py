"""A simulated disk under a service's THL directory, which can fill up, fail, and lose power.

The service's process notes what each fsync has made durable: a file's bytes, or a directory's names. A loss of power
then keeps or drops each later change by itself, in any order: every name, and every 512 bytes of a file.
"""

import errno
import json
import os
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

from tests.soak.sqlite_syncs import watch_sqlite

_SECTOR = 512


class Disk:
    """`notes` is a folder for what was synced: by inode a file's bytes, and by path a directory's names."""

    def __init__(self, root, notes):
        self.root, self._notes = root, notes
        self._failure, self._failed = notes / "failure", notes / "failed"
        self._last_sync, self._syncs = notes / "last-sync", 0
        notes.mkdir(exist_ok=True)

    # In the service's process

    def watch(self):
        pwrite = os.pwrite

        def failing_pwrite(descriptor, data, offset):
            if code := self._failure_of("write", descriptor):
                pwrite(descriptor, data[: len(data) // 2], offset)
                raise OSError(code, os.strerror(code))
            return pwrite(descriptor, data, offset)

        def noting_sync(file):
            descriptor = file if isinstance(file, int) else file.fileno()
            if code := self._failure_of("sync", descriptor):
                raise OSError(code, os.strerror(code))
            if path := self._path_of(descriptor):
                self._die_if_due(path)
                self.note_synced(path, descriptor if path.suffix == ".db" else None)

        os.pwrite, os.fsync, os.fdatasync = failing_pwrite, noting_sync, noting_sync
        watch_sqlite(noting_sync)

    def _die_if_due(self, path):
        with suppress(FileNotFoundError):
            nth, part = json.loads(self._last_sync.read_text())
            self._syncs += part in str(path.relative_to(self.root))
            if self._syncs >= nth:
                os.kill(os.getpid(), signal.SIGKILL)

    def _path_of(self, descriptor):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        return path if path.is_relative_to(self.root) else None

    def _failure_of(self, call, descriptor):
        with suppress(FileNotFoundError):
            failing, code = json.loads(self._failure.read_text())
            if failing == call and self._path_of(descriptor):
                self._failed.touch()
                return code
        return None

    def note_synced(self, path, descriptor=None):
        """SQLite's files are read by its own descriptor, since closing another would release its locks."""
        if path.is_dir():
            self._put(self._names_path(path), json.dumps(self._names(path)).encode())
        elif path.exists():
            data = path.read_bytes() if descriptor is None else os.pread(descriptor, path.stat().st_size, 0)
            self._put(self._notes / f"bytes-{self._pin(path)}", data)

    def _names(self, folder):
        """Each file's inode, or 0 for a directory."""
        found = {}
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                if path.is_dir() or path.is_file():
                    found[path.name] = 0 if path.is_dir() else self._pin(path)
        return found

    def _pin(self, path):
        """A second link keeps a deleted file's bytes, and its inode from being used again."""
        inode = path.stat().st_ino
        with suppress(FileExistsError):
            os.link(path, self._notes / f"file-{inode}")
        return inode

    def _names_path(self, folder):
        return self._notes / "-".join(["names", *folder.relative_to(self.root).parts])

    def _put(self, path, data):
        draft = self._notes / f"draft-{threading.get_ident()}"
        draft.write_bytes(data)
        draft.replace(path)

    # In the test's process

    def fill_up(self):
        self.fail("write", errno.ENOSPC)

    def fail(self, call, code=errno.EIO):
        """Until `mend`, each "write" or each "sync"."""
        self._failed.unlink(missing_ok=True)
        self._put(self._failure, json.dumps([call, code]).encode())

    def die_at_sync(self, nth, part=""):
        """The process is killed just before its nth sync from now of a path that has `part`. Then call `lose_power`."""
        self._put(self._last_sync, json.dumps([nth, part]).encode())

    @property
    def has_failed(self):
        return self._failed.exists()

    def mend(self):
        self._failure.unlink()

    def wipe(self):
        """The service must be dead, as for `lose_power`."""
        shutil.rmtree(self.root)
        self._forget()

    def lose_power(self, chance):
        if self.root.exists():
            self._revert(self.root, chance)
            self._forget()
            for folder in (self.root, *filter(Path.is_dir, self.root.rglob("*"))):
                self.note_synced(folder)
                for name in (name for name, inode in self._names(folder).items() if inode):
                    self.note_synced(folder / name)

    def _forget(self):
        shutil.rmtree(self._notes)
        self._notes.mkdir()

    def _revert(self, folder, chance):
        durable, present = json.loads(_read(self._names_path(folder)) or "{}"), self._names(folder)
        for name in sorted(durable | present):
            path, inode = folder / name, chance.choice([durable.get(name), present.get(name)])
            if path.is_dir():
                self._revert(path, chance) if inode == 0 else shutil.rmtree(path)
                continue
            path.unlink(missing_ok=True)
            if inode:
                path.touch(0o600)
                synced, latest = (_read(self._notes / f"{kind}-{inode}") for kind in ("bytes", "file"))
                path.write_bytes(_mixed(synced, latest, chance))


def _read(path):
    return path.read_bytes() if path.exists() else b""


def _mixed(synced, latest, chance):
    if synced == latest:
        return synced
    low, high = sorted([len(synced), len(latest)])
    versions = synced.ljust(high, b"\0"), latest + synced[len(latest) :]
    sectors = (chance.choice(versions)[at : at + _SECTOR] for at in range(0, high, _SECTOR))
    return b"".join(sectors)[: chance.choice([low, high, chance.randint(low, high)])]
