"""Compressed events: MySQL wraps a whole transaction, MariaDB the text or rows of one event."""

import io
import zlib
from collections.abc import Iterator
from typing import IO, Final

import zstandard

from thl.mysql.binlog import codes
from thl.mysql.lengths import read_length

_END_OF_FIELDS: Final = 0
_METHOD_FIELD: Final = 2
_PLAIN_SIZE_FIELD: Final = 3
_ZSTD: Final = 0
_UNCOMPRESSED: Final = 255
_PIECE_BYTES: Final = 1 << 20
_COMMITS: Final = (codes.XID, codes.XA_PREPARE)
# A payload is one transaction in row format, without its GTID.
_NEVER_COMPRESSED: Final = {
    *(codes.TRANSACTION_PAYLOAD, codes.FORMAT_DESCRIPTION, codes.ROTATE, codes.INCIDENT, codes.USER_VAR),
    *codes.GTIDS,
}
_FALSE_SIZE: Final = "it does not decompress to the size that it claims"


def payload_events(body: bytes) -> Iterator[bytes]:
    """The events inside a transaction payload, one at a time. They have no checksums and no offsets."""
    fields, at = {}, 0
    while body[at] != _END_OF_FIELDS:
        name, at = read_length(body, at)
        size, at = read_length(body, at)
        fields[name] = read_length(body, at)[0]
        at += size
    stream: IO[bytes] = io.BytesIO(body)
    stream.seek(at + 1)
    if fields[_METHOD_FIELD] == _ZSTD:
        stream = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    elif fields[_METHOD_FIELD] != _UNCOMPRESSED:
        raise ValueError(f"its compression method, {fields[_METHOD_FIELD]}, is unknown")
    left = fields[_PLAIN_SIZE_FIELD] if fields[_METHOD_FIELD] == _ZSTD else len(body) - at - 1
    try:
        while True:
            header = _extended(b"", stream, codes.HEADER_BYTES)
            _, kind, _, size, _, _ = codes.HEADER.unpack(header)
            if kind in _NEVER_COMPRESSED or not codes.HEADER_BYTES <= size <= codes.MAX_EVENT_BYTES:
                raise ValueError("it holds an impossible event")
            if (left := left - size) < 0 or (left and kind in _COMMITS):
                raise ValueError(_FALSE_SIZE)
            event = _extended(header, stream, size - codes.HEADER_BYTES)
            if not left and stream.read(1):  # found before the last event commits anything
                raise ValueError(_FALSE_SIZE)
            yield event
            if not left:
                return
    except zstandard.ZstdError as error:
        raise ValueError("it does not decompress") from error


def _extended(start: bytes, stream: IO[bytes], size: int) -> bytes:
    """`start` and the next `size` bytes. They are read in pieces, so that a false size costs no memory."""
    whole = io.BytesIO()
    whole.write(start)
    while size:
        if not (piece := stream.read(min(size, _PIECE_BYTES))):
            raise ValueError(_FALSE_SIZE)
        size -= whole.write(piece)
    return whole.getvalue()


def inflate(data: bytes) -> bytes:
    """MariaDB's form: a byte that counts the bytes of the plain size, that size, then zlib."""
    start = 1 + (data[0] & 0x07)
    size = int.from_bytes(data[1:start], "big")
    if data[0] & 0xF0 != 0x80 or size > codes.MAX_EVENT_BYTES:
        raise ValueError("its compression header is impossible")
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(data[start:], size + 1)
    except zlib.error as error:
        raise ValueError("it does not decompress") from error
    if len(plain) != size or not inflater.eof:
        raise ValueError(_FALSE_SIZE)
    return plain
