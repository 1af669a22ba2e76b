"""The client protocol's framing, for the answers that are too many to read through PyMySQL one by one."""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import Final

ERROR: Final = 0xFF  # the first byte of an error packet

_HEADER: Final = struct.Struct("<I").unpack_from  # three bytes of length, and a counter
_FULL: Final = 0xFFFFFF  # a packet of this length goes on in the next


class PacketSplitter:
    """Cuts the bytes of a link into payloads. One of 16 MB or more comes in several packets, which are joined."""

    def __init__(self) -> None:
        self._received: list[bytes] = []  # the start of a packet
        self._missing = 0  # how many more bytes that packet needs
        self._long: BytesIO | None = None  # a payload of several packets. It grows in place, as it may be huge
        self._owed = 0  # bytes of its current packet that are yet to come
        self._is_last = False  # that packet ends it

    @property
    def pending_bytes(self) -> int:
        """How much has come of a payload of several packets."""
        return self._long.tell() if self._long else 0

    def feed(self, data: bytes, skip: Callable[[bytes, int], int] | None = None) -> list[bytes]:
        """The payloads that `data` completes. Given the offset of a packet, `skip` returns that of the next to keep."""
        self._received.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return []
        data, self._received = b"".join(self._received), []
        payloads: list[bytes] = []
        at, size, end = self._add_to_long(data, 0, payloads), len(data), 0
        if size < _FULL and not (skip or self._long):  # the loop below, without what cannot happen here
            add, last_header = payloads.append, size - 4
            while at <= last_header and (end := at + 4 + (_HEADER(data, at)[0] & _FULL)) <= size:
                add(data[at + 4 : end])
                at = end
        while at + 4 <= size:
            if skip and not self._long:
                at = skip(data, at)
                if at + 4 > size:
                    break
            length = _HEADER(data, at)[0] & _FULL
            if length == _FULL or self._long:
                self._long, self._owed, self._is_last = self._long or BytesIO(), length, length < _FULL
                at = end = self._add_to_long(data, at + 4, payloads)
                continue
            end = at + 4 + length
            if end > size:
                break
            payloads.append(data[at + 4 : end])
            at = end
        self._received, self._missing = [data[at:]] if at < size else [], end - size
        return payloads

    def _add_to_long(self, data: bytes, at: int, payloads: list[bytes]) -> int:
        """Takes what `data` has of the current packet, from `at` on. Returns the offset after that."""
        if not self._long:
            return at
        taken = self._long.write(data[at : at + self._owed])
        self._owed -= taken
        if self._is_last and not self._owed:
            payloads.append(self._long.getvalue())
            self._long = None
        return at + taken
