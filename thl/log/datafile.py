"""One `thl.data` file: its header, its frames, and finding a frame without walking to it."""

import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Final, NamedTuple, Self
from zlib import crc32

import zstandard

from thl.errors import ConfigError, ReplicatorError
from thl.log.disk import replacing, write_at
from thl.log.gtid_codec import GtidCodec
from thl.log.keys import Cipher, Keyring
from thl.log.payload import MAX_FRAME_BYTES, VERSION, Frame, pack_frame, pack_in_parts, unpack_frame

_MAGIC: Final = b"\x89THL\r\n\x1a\n"
_TUNGSTEN_MAGIC: Final = bytes.fromhex("c001cafe")
_COMPRESSED, _ENCRYPTED = 1, 2
_ZSTD_LEVEL: Final = 1
_PIECE_BYTES: Final = 1 << 20
_MAX_ORIGIN_BYTES: Final = 1 << 26

_NAME: Final = re.compile(r"thl\.data\.([0-9]{10})")
_FILE: Final = struct.Struct("<8sHH8s16sQHI")  # magic, version, flags, key id, salt, first seqno, two lengths
_PLACE: Final = struct.Struct("<QII?I")  # seqno, finished, fragno, unfinished, plain length
_FRAME: Final = struct.Struct(f"<8s{_PLACE.size}sII")  # marker, the above, stored length, the body's CRC
_CRC: Final = struct.Struct("<I")
FRAME_HEADER_BYTES: Final = _FRAME.size + _CRC.size


class DamageError(ReplicatorError):
    """Bytes that were once durable are not what was written."""


class FrameHeader(NamedTuple):
    """What a frame says of itself without being decrypted, and where it is."""

    offset: int
    seqno: int  # of its first event, or of the next event if it has none
    finished: int  # how many transactions end in it
    fragno: int
    unfinished: bool  # it is a fragment, and not the last
    plain_length: int
    stored_length: int
    crc: int

    @property
    def end(self) -> int:
        return self.offset + FRAME_HEADER_BYTES + self.stored_length

    @property
    def extent(self) -> tuple[int, int, bool]:
        return self.finished, self.fragno, self.unfinished

    @property
    def next_seqno(self) -> int:
        return self.seqno + self.finished

    @property
    def last_seqno(self) -> int:
        return self.next_seqno - 1 + self.unfinished


def file_path(directory: Path, number: int) -> Path:
    return directory / f"thl.data.{number:010d}"


def file_numbers(directory: Path) -> list[int]:
    try:
        return sorted(int(found[1]) for found in map(_NAME.fullmatch, os.listdir(directory)) if found)
    except FileNotFoundError:
        return []


def create_file(path: Path, log_id: str, first_seqno: int, origin: Frame, compress: bool, keys: Keyring | None) -> None:
    """`origin` is the position that the file starts at, with the header of the event before it, if there is one."""
    flags = (_COMPRESSED if compress else 0) | (_ENCRYPTED if keys else 0)
    key_id = keys.current_id if keys else bytes(8)
    salt, name, body = os.urandom(16), log_id.encode(), pack_frame(origin)
    header = _FILE.pack(_MAGIC, VERSION, flags, key_id, salt, first_seqno, len(name), 0)[:-4]
    if keys:
        body = keys.cipher(key_id, header + name, str(path)).seal(body, b"origin")
    header += struct.pack("<I", len(body)) + name + body
    with replacing(path) as descriptor:
        write_at(descriptor, header + _CRC.pack(crc32(header)), 0)


class DataFile:
    """One open data file, for one thread at a time. Only `origin`, `frame` and `encode` need the key."""

    def __init__(self, directory: Path, number: int, keys: Keyring | None = None, *, writable: bool = False) -> None:
        self.number, self.path, self._keys = number, file_path(directory, number), keys
        self._file = self.path.open("r+b" if writable else "rb", buffering=0)
        self.descriptor = self._file.fileno()
        try:
            self._read_header()
        except BaseException:
            self.close()
            raise

    def _read_header(self) -> None:
        fixed = os.pread(self.descriptor, _FILE.size, 0)
        if not _MAGIC.startswith(fixed[: len(_MAGIC)]):
            what = "Tungsten's, whose format is not read" if fixed.startswith(_TUNGSTEN_MAGIC) else "not a THL file"
            raise ReplicatorError(f"{self.path} is {what}. Move it away, or use another THL directory.")
        damaged = DamageError(f"{self.path} is damaged at offset 0, in its header. Restore it from a backup.")
        if len(fixed) < _FILE.size:
            raise damaged
        _, version, flags, key_id, salt, first_seqno, name_length, origin_length = _FILE.unpack(fixed)
        if version > VERSION:
            raise ReplicatorError(
                f"{self.path} has THL format version {version}, and this release reads up to {VERSION}. "
                "Upgrade thl-replicator."
            )
        self.start: int = _FILE.size + name_length + origin_length + _CRC.size  # of the first frame
        if origin_length > _MAX_ORIGIN_BYTES or self.start > self.size():
            raise damaged
        header = os.pread(self.descriptor, self.start, 0)
        if header[-4:] != _CRC.pack(crc32(header[:-4])) or flags > _COMPRESSED | _ENCRYPTED:
            raise damaged
        name = header[_FILE.size : _FILE.size + name_length]
        self.log_id = name.decode(errors="replace")
        self.version: int = version
        self.first_seqno: int = first_seqno
        self.compressed = bool(flags & _COMPRESSED)
        self.key_id: bytes | None = key_id if flags & _ENCRYPTED else None
        self.salt: bytes = salt
        self._marker = self.salt[:8]  # random, so that no row can pose as a frame
        self._identity = fixed[:-4] + name
        self._origin = header[_FILE.size + name_length : -4]

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _cipher(self) -> Cipher | None:
        """Its key is derived from the header, which binds every frame to this file."""
        if self.key_id is None:
            return None
        if self._keys is None:
            raise ConfigError(
                f"{self.path} is encrypted with key {self.key_id.hex()}, and no key file is given. "
                "Name it with key_file under [thl], or with -key-file."
            )
        return self._keys.cipher(self.key_id, self._identity, str(self.path))

    @cached_property
    def _compressor(self) -> zstandard.ZstdCompressor:
        return zstandard.ZstdCompressor(level=_ZSTD_LEVEL)

    @cached_property
    def _decompressor(self) -> zstandard.ZstdDecompressor:
        return zstandard.ZstdDecompressor()

    @cached_property
    def gtid_codec(self) -> GtidCodec | None:
        return GtidCodec(self.origin().after.gtids) if self.version > 1 else None

    def origin(self) -> Frame:
        plain = self._cipher.unseal(self._origin, b"origin") if self._cipher else self._origin
        if plain is None:
            raise DamageError(f"{self.path} is damaged at offset 0: its header was altered. Restore it from a backup.")
        return unpack_frame(plain)

    def encode(self, frame: Frame, seqno: int, offset: int) -> bytes:
        """The bytes of a frame, valid only at that offset of this file."""
        parts = pack_in_parts(frame, self.version, self.gtid_codec)
        if (size := sum(map(len, parts))) > MAX_FRAME_BYTES:
            raise ReplicatorError(
                f"Seqno {seqno} has a change of {size} bytes, and the THL holds at most {MAX_FRAME_BYTES} in one. "
                "Start a new log past it, from a fresh copy of the source.",
                seqno=seqno,
            )
        place, where = _PLACE.pack(seqno, *_extent(frame), size), offset.to_bytes(8, "little")
        stored, crc = BytesIO(), 0
        stored.seek(FRAME_HEADER_BYTES)
        for piece in self._stored_form(parts, size, where + place):
            stored.write(piece)
            crc = crc32(piece, crc)
        header = _FRAME.pack(self._marker, place, stored.tell() - FRAME_HEADER_BYTES, crc)
        stored.seek(0)
        stored.write(header + _CRC.pack(crc32(where + header)))
        return stored.getvalue()

    def _stored_form(self, parts: list[bytes], size: int, context: bytes) -> Iterable[bytes]:
        """Compressed, and then encrypted. Huge rows go piece by piece, so that they are in memory only once more."""
        if len(parts) == 1:
            body = self._compressor.compress(parts[0]) if self.compressed else parts[0]
            return [self._cipher.seal(body, context) if self._cipher else body]
        pieces: Iterable[bytes] = (
            part[at : at + _PIECE_BYTES] for part in parts for at in range(0, len(part), _PIECE_BYTES)
        )
        if self.compressed:
            pieces = self._compressed(pieces, size)
        return self._cipher.seal_pieces(pieces, context) if self._cipher else pieces

    def _compressed(self, pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
        stream = self._compressor.compressobj(size)
        yield from map(stream.compress, pieces)
        yield stream.flush()

    def header(self, offset: int) -> FrameHeader | None:
        """None unless a valid frame header is there."""
        raw = os.pread(self.descriptor, FRAME_HEADER_BYTES, offset)
        if len(raw) < FRAME_HEADER_BYTES or not raw.startswith(self._marker):
            return None
        if raw[-4:] != _CRC.pack(crc32(offset.to_bytes(8, "little") + raw[:-4])):
            return None
        _, place, stored_length, crc = _FRAME.unpack_from(raw)
        return FrameHeader._make((offset, *_PLACE.unpack(place), stored_length, crc))

    def body(self, header: FrameHeader) -> bytes | None:
        """The stored bytes, or None if they are cut short or fail their checksum."""
        if header.plain_length > MAX_FRAME_BYTES or header.stored_length > MAX_FRAME_BYTES * 1.01:
            raise self.damage(header.offset, f"a frame claims more than the limit of {MAX_FRAME_BYTES} bytes")
        if header.end > self.size():
            return None
        body = os.pread(self.descriptor, header.stored_length, header.offset + FRAME_HEADER_BYTES)
        return body if crc32(body) == header.crc else None

    def frame(self, header: FrameHeader) -> Frame:
        if (body := self.body(header)) is None:
            cause = "a frame is cut short" if header.end > self.size() else "a frame fails its checksum"
            raise self.damage(header.offset, cause)
        if self._cipher:
            context = header.offset.to_bytes(8, "little") + _PLACE.pack(
                header.seqno, *header.extent, header.plain_length
            )
            if (body := self._cipher.unseal(body, context)) is None:
                raise self.damage(header.offset, "a frame fails authentication")
        codec = self.gtid_codec
        try:
            if (zstandard.frame_content_size(body) if self.compressed else len(body)) != header.plain_length:
                raise self.damage(header.offset, "a frame expands to another size than it claims")
            if self.compressed:
                body = self._decompressor.decompress(body)
            frame = unpack_frame(body, codec)
        except DamageError:
            raise
        except (zstandard.ZstdError, ReplicatorError) as error:
            raise self.damage(header.offset, "a frame cannot be decoded") from error
        if _extent(frame) != header.extent or (frame.events and frame.events[0].seqno != header.seqno):
            raise self.damage(header.offset, "a frame holds other events than its header says")
        return frame

    def find_header(self, start: int, stop: int) -> FrameHeader | None:
        """The first valid header that begins in [start, stop)."""
        step = 4096
        while start < stop:
            step = min(step, stop - start)
            chunk, at = os.pread(self.descriptor, step + len(self._marker) - 1, start), -1
            while (at := chunk.find(self._marker, at + 1)) >= 0:
                if header := self.header(start + at):
                    return header
            start, step = start + step, min(step * 4, 1 << 20)
        return None

    def bisect(
        self, reached: Callable[[FrameHeader], bool], stop: int
    ) -> tuple[FrameHeader | None, FrameHeader | None]:
        """The last frame that is not `reached` and the first that is, among those that begin before `stop`."""
        low, before, first = self.start, None, None
        while low < stop:
            middle = (low + stop) // 2
            header = self.find_header(middle, stop)
            if header and not reached(header):
                before, low = header, header.end
            else:
                first, stop = header or first, middle
        return before, first

    def last_header(self, stop: int) -> FrameHeader | None:
        return self.bisect(lambda _: False, stop)[0]

    def damage(self, offset: int, cause: str = "a frame's header is missing or fails its checksum") -> DamageError:
        """The error for a bad frame, with the seqnos that it or its neighbours give."""
        high: int | None
        if header := self.header(offset):
            low, high = header.seqno, header.last_seqno
        else:
            before, after = self.last_header(offset), self.find_header(offset + 1, self.size())
            low = before.next_seqno if before else self.first_seqno
            high = after.seqno - (after.fragno == 0) if after else None
        seqnos = f"from seqno {low} on" if high is None else f"seqnos {low} to {high}" if high > low else f"seqno {low}"
        return DamageError(
            f"{self.path} is damaged at offset {offset} ({seqnos}): {cause}. "
            f"Restore the file from a backup, or run `thl purge -low {low}` to extract again from there.",
            seqno=low,
        )


def _extent(frame: Frame) -> tuple[int, int, bool]:
    """A frame header's finished, fragno and unfinished."""
    if not frame.events:
        return 0, 0, False
    unfinished = not frame.events[-1].last_frag
    return len(frame.events) - unfinished, frame.events[0].fragno, unfinished
