"""Reading frames in order, from any seqno, while the log grows."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from thl.errors import ReplicatorError, RetryableError
from thl.events import Event
from thl.log.datafile import DamageError, DataFile, file_path
from thl.log.disk import explained
from thl.log.fresh import FreshFrame
from thl.log.keys import Keyring
from thl.log.payload import Frame
from thl.log.state import Head, read_copy_id
from thl.log.tail import DurableEnd, position_at
from thl.position import Position


class Cursor:
    """A reader's place in the log, for one thread at a time. `position` and `seqno` precede the next event."""

    position: Position

    def __init__(self, directory: Path, keys: Keyring | None, number: int, seqno: int) -> None:
        self._directory, self._keys = directory, keys
        self._copy_id = read_copy_id(directory)
        self._end = DurableEnd(directory)
        self.seqno, self._fragno = seqno, 0
        self._first: Frame | None = None
        self._taken: FreshFrame | None = None  # until the cursor's offset is past it
        self._file = DataFile(directory, number, keys)
        try:
            self._seek()
        except BaseException:
            self.close()
            raise

    def read(self) -> Frame | None:
        """The next frame, or None if there is none yet."""
        if not self._pass_taken():
            return None
        with explained("read", self._file.path):
            try:
                frame, self._first = self._first or self._next_frame(), None
            finally:
                self._check_copy()  # afterwards, because the id changes before a cut does
        if frame:
            self.position = frame.after
            if frame.events:
                last = frame.events[-1]
                self.seqno, self._fragno = (last.seqno + 1, 0) if last.last_frag else (last.seqno, last.fragno + 1)
        return frame

    def take(self, offered: Iterable[FreshFrame]) -> Frame | None:
        """The next frame, if it is among these. It may not be durable yet: see `await_synced`."""
        if self._first or not self._pass_taken():
            return None
        place = self._copy_id, self._file.salt, self._offset
        for fresh in offered:
            if fresh.place == place and (fresh.is_pending or fresh.end is not None):
                frame = fresh.frame
                self._taken, self.position, self.seqno = fresh, frame.after, frame.events[-1].seqno + 1
                return frame
        return None

    def await_synced(self) -> None:
        """Returns once every frame that it has given is durable. Raises if one never will be."""
        if self._taken:
            self._offset, self._taken = self._taken.await_synced(), None

    def _pass_taken(self) -> bool:
        """False while the frame that was taken last is pending, since no other can follow it yet."""
        if self._taken and self._taken.is_pending:
            return False
        self.await_synced()
        return True

    def last_fragment(self) -> Event:
        """Of the transaction at which the cursor was opened."""
        if self._first and self._first.events[0].last_frag:
            return self._first.events[0]
        with explained("read", self._file.path):
            _, header = self._file.bisect(lambda header: header.next_seqno > self.seqno, self._limit)
            if not header:
                raise self._file.damage(self._offset)
            return self._file.frame(header).events[0]

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _seek(self) -> None:
        file, seqno = self._file, self.seqno
        self._find_limit()
        before, header = file.bisect(lambda header: header.last_seqno >= seqno, self._limit)
        if header and header.seqno <= seqno and header.fragno == 0:
            frame, skipped = file.frame(header), seqno - header.seqno
            self.position = frame.before.after(frame.events[:skipped]) if skipped else frame.before
            self._first, self._offset = Frame(self.position, frame.events[skipped:], frame.after), header.end
            return
        self._offset = before.end if before else file.start
        if self._offset != self._limit:
            raise file.damage(self._offset)
        if (before.next_seqno if before else file.first_seqno) != seqno:
            raise DamageError(
                f"Seqno {seqno} is missing: {file.path} ends before it, and no file goes on from there. "
                "Run `thl verify`, and restore the missing part from a backup.",
                seqno=seqno,
            )
        self.position = position_at(file, self._offset)

    def _next_frame(self) -> Frame | None:
        while self._offset >= self._limit:
            end = self._find_limit()
            if self._offset > self._limit:
                raise self._replaced()
            if self._offset == self._limit:
                if end.number == self._file.number:
                    return None
                self._open_next_file()
        if not (header := self._file.header(self._offset)):
            raise self._file.damage(self._offset)
        if (header.seqno, header.fragno) != (self.seqno, self._fragno):
            raise self._file.damage(self._offset, f"seqno {self.seqno} should come next")
        frame = self._file.frame(header)
        self._offset = header.end
        return frame

    def _find_limit(self) -> Head:
        """Learn how far the open file may be read."""
        end, file = self._end.find(), self._file
        if not end or end.number < file.number or (end.number == file.number and end.salt != file.salt):
            raise self._replaced()
        self._limit = end.offset if end.number == file.number else file.size()
        return end

    def _open_next_file(self) -> None:
        number = self._file.number + 1
        try:
            following = DataFile(self._directory, number, self._keys)
        except FileNotFoundError:
            raise ReplicatorError(
                f"{file_path(self._directory, number)}, which should hold seqno {self.seqno}, has been deleted. "
                "Restore it from a backup, or see `thl index` for what is left.",
                seqno=self.seqno,
            ) from None
        if problem := discontinuity(self._file, self.seqno, following):
            following.close()
            raise problem
        self._file.close()
        self._file, self._offset, self._limit = following, following.start, following.start

    def _check_copy(self) -> None:
        if read_copy_id(self._directory) != self._copy_id:
            raise self._replaced()

    def _replaced(self) -> RetryableError:
        return RetryableError(
            f"The THL in {self._directory} was cut or replaced while seqno {self.seqno} was awaited. Read it again.",
            seqno=self.seqno,
        )


def discontinuity(file: DataFile, next_seqno: int, following: DataFile) -> DamageError | None:
    """Why `following` cannot come after a file that ends before `next_seqno`."""
    if following.log_id != file.log_id:
        return DamageError(f"{following.path} belongs to another log than {file.path.name}. Move the stray file away.")
    if following.first_seqno != next_seqno:
        return DamageError(
            f"{file.path} ends with seqno {next_seqno - 1}, but {following.path.name} "
            f"starts at seqno {following.first_seqno}. Restore what is missing from a backup, or run "
            f"`thl purge -low {next_seqno}` to extract again from there.",
            seqno=next_seqno,
        )
    return None
