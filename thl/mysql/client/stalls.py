"""Tells a stalled link from a slow statement, on a connection that can have no short timeout.

TCP's keepalive finds a dead peer, but a proxy or a tunnel answers it even after it has stopped carrying data. So
when a wait has been silent for long, a second connection asks the server whether it is working on ours.
"""

import logging
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

import pymysql

from thl.errors import ReplicatorError
from thl.mysql.client.server import Connection, query

log = logging.getLogger(__name__)

_SILENCE_S: Final = 10
_IN_FLIGHT_S: Final = 2  # for an answer that the server sent just before it was asked
_SINCE_DATA_MS: Final = struct.Struct("=44xI4xI")  # tcpi_last_data_sent and tcpi_last_data_recv, in Linux's tcp_info
_CLIENT: Final = "CRC32(CONCAT(user, '@', host))"  # with its port
_ON_THE_LINK: Final = "'Sending to client', 'Receiving from client', 'Writing to net', 'Reading from net'"
_IS_WORKING: Final = f"command <> 'Sleep' AND IFNULL(state, '') NOT IN ({_ON_THE_LINK})"
_IS_OURS: Final = f"id = %s AND {_CLIENT} = %s"  # an id alone is another's after a restart, or on another server


class LinkWatch(threading.Thread):
    """Watches one connection until it is closed. A stalled wait then fails as it would on a lost connection."""

    def __init__(self, connection: Connection, connect_again: Callable[[], Connection]) -> None:
        super().__init__(name="Link watch", daemon=True)
        self._connection, self._connect_again = connection, connect_again
        [row] = _process(connection, f"id, {_CLIENT}", "id = CONNECTION_ID()")
        self._session = tuple(map(int, row))

    def run(self) -> None:
        while self._connection.open:
            time.sleep(_IN_FLIGHT_S)
            with suppress(pymysql.Error, ReplicatorError, OSError):  # with no answer, nothing is known
                if self._silent_s() >= _SILENCE_S:
                    with self._connect_again() as other:
                        self._end_if_stalled(other)
                    time.sleep(_SILENCE_S)

    def _end_if_stalled(self, other: Connection) -> None:
        found = _process(other, _IS_WORKING, _IS_OURS, *self._session)
        if found == [(1,)]:
            return
        time.sleep(_IN_FLIGHT_S)
        if (silent_s := self._silent_s()) >= _SILENCE_S:
            log.warning(
                "The link to %s:%d has stalled for %d s: the server is not working on it. Ending it.",
                *(self._connection.host, self._connection.port, silent_s),
            )
            self._connection.cut()
            if found:  # the server has not heard of the end, and would keep the session's locks
                query(other, "KILL %s", self._session[0])

    def _silent_s(self) -> float:
        link, since = self._connection.link, self._connection.waiting_since
        if not link or since is None:
            return 0
        info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SINCE_DATA_MS.size)
        return min(time.monotonic() - since, int(min(_SINCE_DATA_MS.unpack(info))) / 1000)


def _process(connection: Connection, items: str, where: str, *arguments: int) -> list[tuple[Any, ...]]:
    return query(connection, f"SELECT {items} FROM information_schema.processlist WHERE {where} LIMIT 1", *arguments)
