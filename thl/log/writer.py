"""The one writer of a log. What it has returned from is durable, and only then can readers see it."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from thl.errors import ReplicatorError
from thl.events import Event
from thl.log.datafile import DataFile, create_file, file_numbers, file_path
from thl.log.disk import explained, sync, sync_directory, write_at
from thl.log.fresh import MAX_FRESH_BYTES, FreshFrame, may_hand_over
from thl.log.keys import Keyring
from thl.log.payload import VERSION, Frame
from thl.log.recovery import recover
from thl.log.retention import delete_files, expired_files
from thl.log.state import HEAD_FILE, Head, WriteLock, read_copy_id, remove_head, renew_copy_id, write_head
from thl.log.tail import last_event, position_at
from thl.position import Position


class LogWriter:
    """The log's only writer. `next_seqno`, `position` and `last` are as of the last whole transaction or mark."""

    _offset: int  # the newest file's size
    _boundary: int  # where its last whole transaction ends
    _fragno: int  # the next fragment's, so not 0 inside a transaction

    def __init__(
        self, directory: Path | str, *, file_size: int, compression: bool, keys: Keyring | None, encryption: bool = True
    ) -> None:
        """Without `encryption`, the keys only open what is there already."""
        self.directory = Path(directory)
        self._file_size, self._compression, self._keys = file_size, compression, keys
        self._sealing = keys if encryption else None
        self._file: DataFile | None = None
        self._usable = True
        self._forget_log()
        with explained("open", self.directory):
            if not self.directory.is_dir():
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                sync_directory(self.directory.parent)
            self._lock = WriteLock(self.directory)
            try:
                self._recover()
                self._lock.go_live()
            except BaseException:
                self.close()
                raise

    @property
    def started(self) -> bool:
        return self._file is not None

    def begin(self, log_id: str, next_seqno: int, position: Position) -> None:
        """Start a log that has no files yet."""
        if self.started or not self._usable:
            raise ReplicatorError(f"The THL in {self.directory} has begun already, or is closed.")
        self.log_id, self.next_seqno, self.position = log_id, next_seqno, position
        with explained("write", self.directory):
            self._start_file(1)

    def append(self, events: list[Event], offer: Callable[[FreshFrame], None] | None = None) -> None:
        """Store whole transactions, or the next fragment of one. Readers see a transaction once all of it is in.

        `offer` is given a frame of plain rows before it is written, so that a target can work on it meanwhile.
        """
        fragmented = self._check_order(events)
        fits = len(events) == 1 or self._file_size - self._offset > 2 * MAX_FRESH_BYTES  # so it need not be cut
        if offer and fits and not fragmented and may_hand_over(events):
            self._append_offered(events, offer)
            return
        done, take = 0, 1 if fragmented else len(events)
        with explained("write", self.directory):
            while done < len(events):
                file = self._file_with_room()
                frame, data = self._fit(file, events[done : done + take])
                self._write(file, frame, data)
                done += len(frame.events)
                if not fragmented:
                    room = self._file_size - self._offset
                    take = (room if room > 0 else self._file_size) * len(frame.events) // len(data) + 1

    def _append_offered(self, events: list[Event], offer: Callable[[FreshFrame], None]) -> None:
        with explained("write", self.directory):
            file, frame = self._file_with_room(), Frame(self.position, events, self.position.after(events))
            fresh, end = FreshFrame(frame, (self.copy_id, file.salt, self._offset)), None
            try:
                offer(fresh)
                self._write(file, frame, file.encode(frame, self.next_seqno, self._offset))
                end = self._offset
            finally:
                fresh.settle(end)

    def mark(self, position: Position) -> None:
        """Record that the source's position moved with no transaction."""
        if self._fragno:
            raise ReplicatorError(f"The THL cannot take a position inside seqno {self.next_seqno}.")
        with explained("write", self.directory):
            file, frame = self._file_with_room(), Frame(self.position, [], position)
            self._write(file, frame, file.encode(frame, self.next_seqno, self._offset))

    def abandon(self) -> None:
        """Cut the fragments of an unfinished transaction, if there are any."""
        if self._fragno:
            file = self._open_file()
            with explained("write", file.path):
                self._usable = False
                os.ftruncate(file.descriptor, self._boundary)
                sync(file.descriptor, file.path)
            self._offset, self._fragno, self._usable = self._boundary, 0, True

    def set_aside(self) -> Path:
        """Move every data file to a new subfolder, which is returned, so that the log can begin again."""
        with explained("write", self.directory):
            folder = Path(tempfile.mkdtemp(prefix=time.strftime("set-aside-%Y%m%d-%H%M%S-"), dir=self.directory))
            self.copy_id = renew_copy_id(self.directory)
            remove_head(self.directory)
            self._forget_log()
            for number in file_numbers(self.directory):  # oldest first, so that a crash leaves the same end
                file_path(self.directory, number).rename(file_path(folder, number))
            sync_directory(folder)
            sync_directory(self.directory)
        return folder

    def adopt(self, folder: Path) -> None:
        """Take over the files that another writer left there. They must be this log's first, or its next."""
        with explained("write", self.directory):
            for number in file_numbers(folder):  # oldest first, so that a crash leaves a log
                file_path(folder, number).rename(file_path(self.directory, number))
                sync_directory(self.directory)
            with suppress(FileNotFoundError):
                (folder / HEAD_FILE).rename(self.directory / HEAD_FILE)
            self._forget_log()
            self._recover()

    def retain(self, needed_seqno: int, max_age_s: float, max_bytes: int | None) -> int:
        """Delete expired files that nobody needs. Returns how many more would go but for `needed_seqno`."""
        keep = min([needed_seqno, *(prepared.seqno for prepared in self.position.prepared)])
        with explained("delete from", self.directory):
            expired = expired_files(self.directory, max_age_s, max_bytes)
            delete_files([path for path, next_seqno in expired if next_seqno <= keep])
        return sum(next_seqno > needed_seqno for _, next_seqno in expired)

    def close(self) -> None:
        self._usable = False
        if self._file:
            self._file.close()
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _forget_log(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self.log_id, self.next_seqno, self.position = "", 0, Position("", 0)
        self.last: Event | None = None
        self._offset = self._boundary = self._fragno = 0

    def _recover(self) -> None:
        if not (numbers := file_numbers(self.directory)):
            remove_head(self.directory)
            self.copy_id = renew_copy_id(self.directory)
            return
        file = self._file = DataFile(self.directory, numbers[-1], self._keys, writable=True)
        file.origin()  # with the wrong key, change nothing
        end = recover(file)
        self.log_id, self.next_seqno = file.log_id, end.next_seqno
        self.position, self.last = position_at(file, end.offset), last_event(file, end)
        self.copy_id = read_copy_id(self.directory) or renew_copy_id(self.directory)
        self._publish(file, end.offset)

    def _check_order(self, events: list[Event]) -> bool:
        """Returns whether any of them is a fragment."""
        seqno, fragno = self.next_seqno, self._fragno
        fragmented = fragno > 0
        for event in events:
            if event.seqno != seqno or event.fragno != fragno:
                raise ReplicatorError(
                    f"The THL needs seqno {seqno} fragment {fragno} next, and was given seqno {event.seqno} "
                    f"fragment {event.fragno}. Nothing was written; restart the service.",
                    seqno=seqno,
                )
            if event.last_frag:
                seqno, fragno = seqno + 1, 0
            else:
                fragno, fragmented = fragno + 1, True
        return fragmented

    def _open_file(self) -> DataFile:
        if not self._file or not self._usable:
            raise ReplicatorError(f"The THL in {self.directory} is not open for writing. Restart the service.")
        return self._file

    def _file_with_room(self) -> DataFile:
        """A transaction never spans files."""
        file = self._open_file()
        full = self._offset >= self._file_size and self._offset > file.start
        key_id = self._sealing.current_id if self._sealing else None
        changed = (file.version, file.compressed, file.key_id) != (VERSION, self._compression, key_id)
        outgrown = file.gtid_codec and not file.gtid_codec.suits(self.position.gtids)
        return self._start_file(file.number + 1) if (full or changed or outgrown) and not self._fragno else file

    def _start_file(self, number: int) -> DataFile:
        origin = Frame(self.position, [self.last] if self.last else [], self.position)
        self._usable = False  # once a newer file may exist, the old one must not grow
        create_file(
            file_path(self.directory, number), self.log_id, self.next_seqno, origin, self._compression, self._sealing
        )
        file = DataFile(self.directory, number, self._keys, writable=True)
        if self._file:
            self._file.close()
        self._file, self._usable = file, True
        self._publish(file, file.start)
        return file

    def _fit(self, file: DataFile, events: list[Event]) -> tuple[Frame, bytes]:
        """A frame of the first events, which passes the file's size by no more than about one of them."""
        room = self._file_size - self._offset
        while True:
            frame = Frame(self.position, events, self.position.after(events))
            data, count = file.encode(frame, self.next_seqno, self._offset), len(events)
            if count == 1 or len(data) - len(data) // count <= room:
                return frame, data
            events = events[: max(1, min(room * count // len(data), count * 7 // 8))]

    def _write(self, file: DataFile, frame: Frame, data: bytes) -> None:
        self._usable = False
        try:
            write_at(file.descriptor, data, self._offset)
            sync(file.descriptor, file.path)
        except (OSError, ReplicatorError):
            with suppress(OSError):  # after a failed fsync the cache may show a frame that the disk does not have
                os.ftruncate(file.descriptor, self._offset)
            raise
        self._usable = True
        self._offset += len(data)
        if frame.events:
            last = frame.events[-1]
            if not last.last_frag:
                self._fragno = last.fragno + 1
                return
            self.next_seqno, self._fragno, self.last = last.seqno + 1, 0, last._replace(changes=(), queries=())
        self.position = frame.after
        self._publish(file, self._offset)

    def _publish(self, file: DataFile, offset: int) -> None:
        self._offset = self._boundary = offset
        write_head(self.directory, Head(file.number, file.salt, offset, self.next_seqno))
