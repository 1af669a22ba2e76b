"""The binlog as a replica receives it."""

import select
import socket
import struct
import time
from contextlib import suppress
from functools import partial
from typing import Final, Self

import pymysql
from pymysql.constants import COMMAND
from pymysqlreplication.binlogstream import ReportSlave

from replicator.source.skimmer import Skimmer
from thl.errors import ReplicatorError, RetryableError
from thl.gtid import GtidSet
from thl.mysql.binlog import codes
from thl.mysql.binlog.fastest import take_first_events
from thl.mysql.binlog.gtids import pack_set
from thl.mysql.binlog.offsets import WRAP, FastForward
from thl.mysql.client import ER
from thl.mysql.client.login import Login, connect
from thl.mysql.client.packets import ERROR, PacketSplitter
from thl.mysql.client.server import query
from thl.position import Position
from thl.tables import Family

HEARTBEAT_S: Final = 1
DEAD_AFTER_S: Final = 10
_WAIT_S: Final = 0.2  # the longest that a read keeps its caller from noticing a stop
_RECEIVE_BYTES: Final = 1 << 18
_LARGE_PIECE_BYTES: Final = 4096  # after which more is likely to follow
_WITH_ANNOTATIONS: Final = 2  # MariaDB sends the statements behind rows only if asked
_BY_GTID: Final = 0x04


class Dump:
    """One replica connection, which streams the binlog from a position on."""

    def __init__(self, login: Login, server_id: int, start: Position, *, with_queries: bool = False) -> None:
        self._address, self._start, self._with_queries = login.address, start, with_queries
        self._fast_forward = FastForward(start) if start.offset >= WRAP and not start.by_gtid else None
        if self._fast_forward:
            start = start._replace(offset=codes.FIRST_OFFSET)
        connection = connect(login, read_timeout=DEAD_AFTER_S)
        self._connection = connection
        try:
            self._request(server_id, start)
        except BaseException:
            self.close()
            raise
        assert connection.link
        self._socket = connection.link
        self._socket.settimeout(_WAIT_S)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._heard = time.monotonic()
        self._packets = PacketSplitter()
        self._ending: bytes | None = None

    def _request(self, server_id: int, start: Position) -> None:
        connection, period_ns = self._connection, HEARTBEAT_S * 10**9
        # 'NONE' says that we understand checksums, and that the first, made-up event should have none.
        query(
            connection,
            "SET @master_binlog_checksum='NONE', @source_binlog_checksum='NONE', @mariadb_slave_capability=4, "
            f"@master_heartbeat_period={period_ns}, @source_heartbeat_period={period_ns}, net_write_timeout=3600",
        )
        registration = ReportSlave(socket.gethostname()[:60]).encoded(server_id)
        connection.send_command(COMMAND.COM_REGISTER_SLAVE, registration[5:])
        connection.read_packet()
        if start.by_gtid and start.family is Family.MYSQL:
            gtids = pack_set(GtidSet(start.gtids))
            request = struct.pack("<HIIQI", _BY_GTID, server_id, 0, codes.FIRST_OFFSET, len(gtids)) + gtids
            connection.send_command(COMMAND.COM_BINLOG_DUMP_GTID, request)
            return
        if start.by_gtid:
            query(connection, "SET @slave_connect_state=%s", start.gtids)
            start = Position("", codes.FIRST_OFFSET)
        is_mariadb = Family.of(connection.get_server_info()) is Family.MARIADB
        flags = _WITH_ANNOTATIONS if self._with_queries and is_mariadb else 0
        request = struct.pack("<IHI", start.offset, flags, server_id) + start.file.encode()
        connection.send_command(COMMAND.COM_BINLOG_DUMP, request)

    def has_more(self) -> bool:
        return self._ending is None and bool(self._poller.poll(0))

    def read(self, skimmer: Skimmer | None = None) -> list[bytes]:
        """The events that have arrived, each from header to checksum. Waits a moment at most, and may give none."""
        if self._ending is not None:
            raise self._explain(self._ending)
        try:
            data = self._receive()
        except TimeoutError:
            if time.monotonic() - self._heard > DEAD_AFTER_S:
                raise RetryableError(f"The source {self._address} sent no heartbeat for {DEAD_AFTER_S} s.") from None
            return []
        if not data:
            raise RetryableError(f"The source {self._address} closed the connection.")
        self._heard = time.monotonic()
        if self._fast_forward and not self._fast_forward.done:
            return self._fast_forward.trim(self._events(data, None))
        return self._events(data, skimmer)

    def _receive(self) -> bytes:
        """TLS gives 16 KB at a time. A failure after the first piece shows again at the next call."""
        pieces = [self._socket.recv(_RECEIVE_BYTES)]
        size = len(pieces[0])
        with suppress(OSError):
            while len(pieces[-1]) >= _LARGE_PIECE_BYTES and size < _RECEIVE_BYTES and self.has_more():
                pieces.append(self._socket.recv(_RECEIVE_BYTES))
                size += len(pieces[-1])
        return b"".join(pieces)

    def _events(self, data: bytes, skimmer: Skimmer | None) -> list[bytes]:
        """An event's packet starts with a zero. Any other packet ends the stream."""
        events: list[bytes] = []
        for packet in self._packets.feed(data, skimmer.skip if skimmer else partial(take_first_events, events)):
            if len(packet) <= codes.HEADER_BYTES or packet[0]:
                self._ending = packet
                break
            events.append(packet[1:])
        if self._packets.pending_bytes > codes.MAX_EVENT_BYTES:
            raise ReplicatorError(f"The source {self._address} sent an event of over 1 GB. Check its binlog.")
        return events

    def _explain(self, packet: bytes) -> Exception:
        if not packet.startswith(bytes([ERROR])):
            return RetryableError(f"The source {self._address} ended the binlog stream, as it does at shutdown.")
        code, text = int.from_bytes(packet[1:3], "little"), packet[9:].decode(errors="replace")
        if code == ER.SLAVE_SAME_ID or "same server_uuid/server_id" in text:
            return RetryableError(f"Another replica of {self._address} uses our server id. Set source.server_id.")
        if code != ER.MASTER_FATAL_ERROR_READING_BINLOG:
            return pymysql.OperationalError(code, text)
        start = f"GTID set '{self._start.gtids}'" if self._start.by_gtid else self._start
        return ReplicatorError(
            f"The source {self._address} cannot send its binlog from {start}: {text.rstrip('. ')}. If those binlogs "
            'were purged, restore them, or copy the data again with start = "snapshot" and an empty THL directory.'
        )

    def close(self) -> None:
        self._connection.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
