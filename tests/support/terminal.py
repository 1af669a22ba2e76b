"""A command on a pseudo-terminal, as a person at a keyboard meets it."""

import os
import subprocess
import termios
import time

from tests.support.readable import readable


class Terminal:
    def __init__(self, *command, rows=24, **environment):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (rows, 120))
        inherited = {name: value for name, value in os.environ.items() if name not in ("LINES", "COLUMNS", "PAGER")}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=inherited | {"TERM": "xterm"} | {name: str(value) for name, value in environment.items()},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self._unread = b""

    def type(self, text):
        os.write(self._master, text.encode())

    def until(self, text=None, timeout=90):
        """What is shown up to and including `text`, or until the command closes the terminal."""
        deadline = time.monotonic() + timeout
        while text is None or text.encode() not in self._unread:
            assert readable([self._master], max(deadline - time.monotonic(), 0)), self._unread[-2000:]
            try:
                self._unread += os.read(self._master, 1 << 16)
            except OSError:
                assert text is None, self._unread[-2000:]
                break
        end = len(self._unread) if text is None else self._unread.index(text.encode()) + len(text.encode())
        shown, self._unread = self._unread[:end], self._unread[end:]
        return shown.decode(errors="replace").replace("\r\n", "\n")

    def finish(self):
        """The exit status, and the rest of what is shown."""
        shown = self.until()
        return self.process.wait(), shown

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
