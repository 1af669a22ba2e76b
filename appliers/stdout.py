"""JSON lines on standard output. The checkpoint is a local file, and never passes a line that was not written.

A pipe holds lines that its reader may never take, so there the file follows the reader and not the writer.
"""

import errno
import json
import os
import select
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from appliers.interface import Applier, Batch, Cause, Checkpoint
from appliers.pipe import Pipe
from appliers.settings import Caseless
from appliers.stream import Changes, encoded
from appliers.stream.changes import json_lines, printable
from appliers.stream.debezium.messages import Message, Messages
from appliers.stream.debezium.settings import DebeziumSettings
from thl.errors import ReplicatorError, RetryableError
from thl.events import Event
from thl.log.disk import explained, replacing, sync_directory, write_at

_SAVE_EVERY_S: Final = 1.0
_LAST_READ_WITHIN_S: Final = 5
_POLL_S: Final = 0.01
_writing = threading.Lock()  # several targets may share the output, but not a line


class StdoutSettings(DebeziumSettings):
    """The [targets.NAME] table of a stdout target."""

    format: Annotated[Literal["json", "debezium"], Caseless] = "json"


class StdoutApplier(Applier):
    """A stdout target. After a crash it repeats lines, and never leaves one out."""

    settings_type = StdoutSettings
    prints_changes = True
    _output: "_Output | None" = None  # only a target that is applied to touches it

    def takes_queries(self) -> bool:
        return bool(self.settings.queries)

    def needs_declarations(self) -> bool:
        return bool(self.settings.format == "debezium")

    @property
    def _path(self) -> Path:
        return self.target.state_dir / "checkpoint.json"

    def standby_obstacle(self) -> str | None:
        if self._path.exists():
            return None
        return (
            "keeps its checkpoint on the leader's disk, so a takeover would lose changes. "
            "Give that target a service of its own."
        )

    def open(self) -> None:
        self._encode: Callable[[Event], list[Any]] = Changes(with_queries=self.settings.queries).of
        self._lines: Callable[[list[Any]], bytes] = json_lines
        if self.settings.format == "debezium":
            self._encode, self._lines = Messages(self.target.service, self.settings).of, _value_lines
        self.checkpoint = self._written = self._read = self._saved = self._load()
        self._unread: deque[tuple[int, Checkpoint]] = deque()  # each with the count of bytes written up to it
        self._saved_at = time.monotonic()

    def apply(self, batch: Batch) -> None:
        self._output = self._output or _Output()
        try:
            for changes, checkpoint in encoded(batch, self._encode):
                self._output.write(self._lines(changes))
                self._written = checkpoint
                if self._unread and self._unread[-1][0] == self._output.written:
                    self._unread.pop()
                self._unread.append((self._output.written, checkpoint))
        except (ReplicatorError, BrokenPipeError):
            self.flush()
            raise
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if not self._output:
            return
        # Another target's lines may be among the unread ones. That only makes this count too low.
        taken = max(0, self._output.written - self._output.pipe.unread_bytes())
        while self._unread and self._unread[0][0] <= taken:
            _, self._read = self._unread.popleft()
        self._save(self._read)
        self.checkpoint, self._saved_at = self._written, time.monotonic()

    def close(self) -> None:
        """A reader that is only slow is trusted with the last lines, so that a clean stop repeats nothing."""
        if not (self._output and self._unread):
            return
        pipe, deadline = self._output.pipe, time.monotonic() + _LAST_READ_WITHIN_S
        while pipe.unread_bytes() and pipe.has_reader() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        if pipe.has_reader():
            self._read = self._written
            self._unread.clear()
        with suppress(ReplicatorError):  # the older checkpoint only repeats lines
            self.flush()

    def _save(self, checkpoint: Checkpoint | None) -> None:
        if not (self._output and checkpoint) or checkpoint == self._saved:
            return
        self._output.sync()
        with explained("write", self._path):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path) as descriptor:
                write_at(descriptor, json.dumps(checkpoint.as_dict()).encode() + b"\n", 0)
        self._saved = checkpoint

    def cause_of_wait(self) -> Cause | None:
        return Cause("reader", "standard output to be read") if _writing.locked() else None

    def reset(self) -> None:
        with explained("remove", self._path), suppress(FileNotFoundError):
            self._path.unlink()
            sync_directory(self._path.parent)
        self.checkpoint = self._written = self._read = self._saved = None
        self._unread.clear()

    def _load(self) -> Checkpoint | None:
        with explained("read", self._path):
            try:
                return Checkpoint.from_dict(json.loads(self._path.read_bytes()))
            except FileNotFoundError:
                return None
            except (ValueError, KeyError, TypeError, RecursionError):
                raise ReplicatorError(
                    f"The checkpoint {self._path} is damaged. Restore it, or remove it to print the whole THL again."
                ) from None


def _value_lines(messages: list[Message]) -> bytes:
    """A tombstone has no value, and so no line."""
    parts = [part for _, _, head, payload, tail, _ in messages if payload for part in (head, payload, tail, b"\n")]
    return printable(b"".join(parts))


class _Output:
    """Standard output, unbuffered, so that what `write` took is out of this process."""

    def __init__(self) -> None:
        if sys.stdout is None:
            raise ReplicatorError("Standard output is closed. Start the service with somewhere to write.")
        self._descriptor = sys.stdout.fileno()
        self.pipe, self.written = Pipe(self._descriptor), 0
        self._is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        if self._is_file and self._ends_in_a_cut_line():
            self.write(b"\n")

    def _ends_in_a_cut_line(self) -> bool:
        """As a crash or a full disk leaves it. The shell opened the file for writing only."""
        with _writing, suppress(OSError), open(f"/dev/fd/{self._descriptor}", "rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"
        return False

    def write(self, lines: bytes) -> None:
        rest = memoryview(lines)
        with _writing, _explained():
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # the parent made the pipe non-blocking
                    select.select([], [self._descriptor], [])
        self.written += len(lines)

    def sync(self) -> None:
        if self._is_file:
            try:
                os.fdatasync(self._descriptor)
            except OSError as error:
                raise ReplicatorError(f"Cannot sync standard output: {error.strerror}. Check its disk.") from error


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RetryableError(f"Cannot write to standard output: {error.strerror}. Free some disk space.") from error
        raise ReplicatorError(f"Cannot write to standard output: {error.strerror}. Check where it leads.") from error
