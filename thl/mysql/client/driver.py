"""PyMySQL's connection, with what we need of its packet layer. No other file touches PyMySQL's private members."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.connections import MAX_PACKET_LEN
from pymysql.constants import CLIENT, CR, SERVER_STATUS
from pymysql.protocol import MysqlPacket

from thl.mysql.client.authentication import answer_dialog, check_plugin

if TYPE_CHECKING:

    class _Driver(pymysql.Connection[Any]):
        """The members that we use and PyMySQL's stubs lack. tests/thl/mysql/client/test_driver.py tries each."""

        server_status: int
        server_thread_id: tuple[int]
        _sock: Any
        _result: Any
        _next_seq_id: int
        _read_timeout: float | None
        _execute_command: Callable[[int, bytes | str], None]
        _read_query_result: Callable[[], int]
        _force_close: Callable[[], None]

else:
    _Driver = pymysql.Connection

_PULSE_EVERY_S = 0.2
_RECEIVE_BYTES = 1 << 18


class Connection(_Driver):
    """One connection to a MySQL or MariaDB server. One thread uses it; another may call only `cut`."""

    waiting_since: float | None = None  # by time.monotonic, while a read or a write is under way

    def log_in(self, link: socket.socket, *, tls_is_optional: bool) -> None:
        """Over an open link, whose timeout holds for the login: a server that says nothing must not hang it."""
        if tls_is_optional:  # PyMySQL takes any TLS context to mean "required"
            self._ssl_required = False
            self.client_flag &= ~CLIENT.SSL
        self._secure = link.family == socket.AF_UNIX  # there MySQL takes no password that is encrypted with RSA
        with self.timing_out(link.gettimeout()):
            self.connect(link)

    @contextmanager
    def timing_out(self, seconds: float | None) -> Iterator[None]:
        """Inside, each read has this timeout in place of the connection's own."""
        usual, self._read_timeout = self._read_timeout, seconds
        try:
            yield
        finally:
            self._read_timeout = self._current_timeout = usual
            if self._sock:
                self._sock.settimeout(usual)

    @property
    def id(self) -> int:
        """As in the server's process list."""
        return self.server_thread_id[0]

    @property
    def in_transaction(self) -> bool:
        return bool(self.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    @property
    def link(self) -> socket.socket | None:
        """None once the connection is closed."""
        link: socket.socket | None = self._sock
        return link

    def send_command(self, command: int, payload: bytes | str) -> None:
        """Returns without the answer. `command` is one of pymysql.constants.COMMAND."""
        if isinstance(payload, str) or len(payload) < MAX_PACKET_LEN:
            self._execute_command(command, payload)
            return
        if not self.open:
            raise pymysql.InterfaceError(0, "")
        # As PyMySQL cuts it into packets, but without a copy of each. Every earlier answer must have been read.
        self._result, self._next_seq_id = None, 0
        lead, rest, size = bytes([command]), memoryview(payload), MAX_PACKET_LEN
        while size == MAX_PACKET_LEN:
            size = min(MAX_PACKET_LEN, len(lead) + len(rest))
            self._write_bytes(size.to_bytes(3, "little") + bytes([self._next_seq_id]) + lead)
            self._write_bytes(rest[: size - len(lead)])
            lead, rest, self._next_seq_id = b"", rest[size - len(lead) :], self._next_seq_id + 1

    def read_packet(self) -> MysqlPacket:
        """The next packet of an answer. An error packet is raised."""
        packet: MysqlPacket = self._read_packet()  # type: ignore[no-untyped-call]
        return packet

    def read_result(self) -> int:
        """Reads the answer to the next statement that was sent, and returns its count of affected rows."""
        return self._read_query_result()

    @property
    def result_rows(self) -> tuple[tuple[Any, ...], ...]:
        """Of the answer that was read last."""
        return self._result.rows or ()

    def run(self, sql: bytes | str) -> None:
        """Runs one statement or several, and reads every answer."""
        self.query(sql)
        while self._result.has_next:
            self.next_result()

    @contextmanager
    def as_bytes(self) -> Iterator[None]:
        """Inside, text comes as bytes."""
        decoding, self.use_unicode = self.use_unicode, False
        try:
            yield
        finally:
            self.use_unicode = decoding

    def receive(self, pulse: Callable[[], None]) -> bytes:
        """The next bytes of an answer, unparsed. `pulse` is called while it waits, and may raise to end the wait.

        It reads beneath PyMySQL's buffer, which is empty between commands and cannot outlive a timeout.
        """
        link = self._sock
        usual = link.gettimeout()
        link.settimeout(_PULSE_EVERY_S)
        self.waiting_since = time.monotonic()
        try:
            while True:
                pulse()
                with suppress(TimeoutError):
                    if data := link.recv(_RECEIVE_BYTES):
                        return bytes(data)
                    raise pymysql.OperationalError(CR.CR_SERVER_LOST, "The server closed the connection")
        finally:
            self.waiting_since = None
            link.settimeout(usual)

    def abort(self) -> None:
        """Closes it without a word to the server, even in the middle of an answer, or if it is closed already."""
        self._force_close()

    def cut(self) -> None:
        """From another thread: makes the read or write under way fail, as on a lost connection."""
        if link := self.link:
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath TLS, which the other thread is using

    def _read_bytes(self, count: int) -> Any:
        self.waiting_since = time.monotonic()
        try:
            return super()._read_bytes(count)  # type: ignore[misc]
        finally:
            self.waiting_since = None

    def _write_bytes(self, data: bytes | memoryview) -> None:
        self.waiting_since = time.monotonic()
        try:
            super()._write_bytes(data)  # type: ignore[misc]
        finally:
            self.waiting_since = None

    def _process_auth(self, plugin_name: bytes, auth_packet: Any, handler: Any = None) -> Any:
        """Checks each plug-in that the server asks for, before PyMySQL sends the password to it."""
        while True:
            check_plugin(plugin_name, has_tls=isinstance(self._sock, ssl.SSLSocket))
            if plugin_name == b"dialog":
                auth_packet = answer_dialog(auth_packet, self._send_password)
            else:
                auth_packet = super()._process_auth(plugin_name, auth_packet)  # type: ignore[misc]
            if not auth_packet.is_auth_switch_request():
                return auth_packet
            # A MariaDB account can have several plug-ins, and the server asks for each in turn.
            auth_packet.read_uint8()
            plugin_name = auth_packet.read_string() or b""

    def _send_password(self) -> MysqlPacket:
        self.write_packet(self.password + b"\0")
        return self.read_packet()
