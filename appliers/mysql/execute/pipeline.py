"""Sends many steps in one packet, and lets the server work on them while we prepare the next."""

from collections.abc import Iterable
from typing import Any

import pymysql
from pymysql.constants import COMMAND

from appliers.mysql.encode.steps import Step
from thl.errors import ReplicatorError
from thl.mysql.client.server import Connection

END_OF_PACKET = Step(b"")  # no statement: it has the steps before it sent now
PACKET_BYTES = 8 << 20  # unless one statement is larger
_MARGIN = 128
_MAX_STEPS = 2000  # a server copies or scans the rest of the packet for each statement in it
# A server reads base64 faster if it need not look for characters of several bytes.
_AS_BYTES = Step(b"SET character_set_client = binary")
_AS_TEXT = Step(b"SET character_set_client = utf8mb4")
_MUCH_BASE64_BYTES = 64 << 10


class RowCountError(ReplicatorError):
    """A step changed another number of rows than it had to."""


class Pipeline:
    """A connection with one packet of steps in flight. It has no other use between `send` and `wait`."""

    def __init__(self, connection: Connection, max_packet: int) -> None:
        self._connection = connection
        self._room = min(PACKET_BYTES, max_packet - _MARGIN)
        self._expected: list[tuple[int | None, str]] = []  # of each step in flight
        self._results: list[tuple[Any, ...]] | None = None  # while `fetch` gathers them
        self._held: list[Step] = []
        self._as_bytes = False  # the packet in flight is between _AS_BYTES and _AS_TEXT

    def send(self, steps: Iterable[Step], *, hold_last: bool = False) -> None:
        """Returns once the last packet is on its way. The server stops at the first step that fails.

        With `hold_last`, the end of much work is held until `release` or `wait`. So the caller can see what comes next
        while the server is busy, and may still `pause` to ask about it.
        """
        packet: list[Step] = []
        size, follows_full = 0, False
        for step in steps:
            if packet and (size + len(step.sql) > self._room or len(packet) == _MAX_STEPS or step is END_OF_PACKET):
                self._send_packet(packet)
                packet, size, follows_full = [], 0, step is not END_OF_PACKET
            if step is not END_OF_PACKET:
                packet.append(step)
                size += len(step.sql) + 1
        if hold_last and not follows_full and size > self._room // 4 and (half := len(packet) // 2):
            self._send_packet(packet[:half])
            packet, follows_full = packet[half:], True
        if packet and hold_last and follows_full:
            self._held = packet
        elif packet:
            self._send_packet(packet)

    @property
    def holds_packet(self) -> bool:
        return bool(self._held)

    def release(self) -> None:
        if self._held:
            packet, self._held = self._held, []
            self._send_packet(packet)

    def pause(self) -> None:
        """Frees the connection without sending the held packet. A failure drops that packet."""
        packet, self._held = self._held, []
        self.wait()
        self._held = packet

    def _send_packet(self, steps: list[Step]) -> None:
        self.wait()
        base64_bytes = sum([len(step.sql) for step in steps if step.sql.startswith(b"BINLOG ")])
        is_worth_it = _MUCH_BASE64_BYTES < base64_bytes <= PACKET_BYTES  # a huge row goes alone, to spare a copy
        self._as_bytes = is_worth_it and all(step.sql.isascii() for step in steps)
        if self._as_bytes:
            steps = [_AS_BYTES, *steps, _AS_TEXT]
        self._connection.send_command(COMMAND.COM_QUERY, b";".join([step.sql for step in steps]))
        self._expected = [(step.rows, step.fault) for step in steps]

    def wait(self) -> None:
        """Read every answer, so that a failure leaves none behind to spoil the next command."""
        self.release()
        expected, self._expected = self._expected, []
        wrong: ReplicatorError | None = None
        for rows, fault in expected:
            changed = self._read_result()
            if self._results is not None:
                self._results += self._connection.result_rows
            if rows is not None and changed != rows:
                miscount = RowCountError(f"A statement changed {changed} rows, and should have changed {rows}.")
                wrong = wrong or (ReplicatorError(fault) if fault else miscount)
        if wrong:
            raise wrong

    def _read_result(self) -> int:
        try:
            return self._connection.read_result()
        except pymysql.Error:
            if self._as_bytes and self._connection.open:  # the server has dropped the rest of the packet
                self._connection.run(_AS_TEXT.sql)
            raise

    def run(self, steps: Iterable[Step]) -> None:
        self.send(steps)
        self.wait()

    def fetch(self, steps: Iterable[Step]) -> list[tuple[Any, ...]]:
        """Runs the steps, and returns the rows of all their results. Text comes as bytes."""
        self._results = []
        try:
            with self._connection.as_bytes():
                self.run(steps)
            return self._results
        finally:
            self._results = None
