"""What an upstream replicator streams to a downstream. docs/http-api.md describes it."""

import json
import re
import struct
from collections.abc import Callable
from typing import Any, Final

import zstandard

from thl.errors import ReplicatorError, RetryableError
from thl.log import Frame, payload
from thl.log.payload import MAX_FRAME_BYTES, pack_frame, unpack_frame

VERSION: Final = 1
PULSE_S: Final = 1  # the longest that an upstream stays silent
NAME_HEADER: Final = "Downstream-Name"
SEQNO_HEADER: Final = "Downstream-Next-Seqno"  # the first that it has not stored
PAYLOAD_HEADER: Final = "Downstream-THL-Version"  # the latest frames that it reads; without this, version 1
DAMAGED: Final = "A message from the upstream was damaged on its way."

_HEADER: Final = struct.Struct(">cI")  # kind, length
_FRAME, _NOTE = b"F", b"N"
_MAX_NOTE_BYTES: Final = 1 << 16

Note = dict[str, Any]


def encode(message: Frame | Note, version: int = payload.VERSION) -> bytes:
    if isinstance(message, Frame):
        kind, body = _FRAME, zstandard.ZstdCompressor(1, write_checksum=True).compress(pack_frame(message, version))
    else:
        kind, body = _NOTE, json.dumps(message).encode()
    return _HEADER.pack(kind, len(body)) + body


def payload_version(header: str) -> int:
    """The latest version of frames that both we and a downstream with this PAYLOAD_HEADER know."""
    return min(int(header), payload.VERSION) if re.fullmatch("[1-9][0-9]{0,3}", header) else 1


def decode(read: Callable[[int], bytes]) -> Frame | Note:
    """`read` gives exactly so many bytes, or raises."""
    kind, length = _HEADER.unpack(read(_HEADER.size))
    try:
        if kind == _NOTE and length <= _MAX_NOTE_BYTES and isinstance(note := json.loads(read(length)), dict):
            return note
        if kind == _FRAME and length <= MAX_FRAME_BYTES:
            body = read(length)
            if zstandard.frame_content_size(body) > MAX_FRAME_BYTES:
                raise ReplicatorError(
                    "The upstream sent a frame that is larger than any can be. Run `thl verify` there."
                )
            return unpack_frame(zstandard.ZstdDecompressor().decompress(body))
    except (ValueError, RecursionError, zstandard.ZstdError):
        pass
    raise RetryableError(DAMAGED)
