"""GTIDs and GTID sets as the binlog and the dump request encode them."""

import re
import struct
from functools import lru_cache
from typing import Final

from thl.gtid import GtidSet
from thl.mysql.binlog import codes

_MYSQL: Final = struct.Struct("<x16sQ")
_MARIADB: Final = struct.Struct("<QIB")
_MYSQL_8: Final = struct.Struct("<x16sQ17xQ")  # with the commit time
_MYSQL_8_BYTES: Final = codes.HEADER_BYTES + _MYSQL_8.size
_TIME_BITS: Final = (1 << 55) - 1
_TAGGED_SET: Final = 1
_STANDALONE: Final = 0x01
_IMPOSSIBLE: Final = "its GTID is impossible"  # stored, it would make the position unreadable


@lru_cache(maxsize=1024)
def _uuid(raw: bytes) -> str:
    text = raw.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def parse_mysql_gtid(raw: bytes) -> tuple[str, int]:
    """The GTID, "" if anonymous, and the commit time in microseconds, 0 before MySQL 8.0."""
    if raw[4] == codes.TAGGED_GTID:
        return _parse_tagged(raw)
    if len(raw) < _MYSQL_8_BYTES:
        (uuid, number), time_us = _MYSQL.unpack_from(raw, codes.HEADER_BYTES), 0
    else:
        uuid, number, time_us = _MYSQL_8.unpack_from(raw, codes.HEADER_BYTES)
    if number >> 63:
        raise ValueError(_IMPOSSIBLE)
    return f"{_uuid(uuid)}:{number}" if number else "", time_us & _TIME_BITS


def commit_time_us(raw: bytes) -> int:
    """From a GTID event of any server. Only MySQL 8.0 and later log it: the others give 0."""
    if len(raw) < _MYSQL_8_BYTES or raw[4] == codes.MARIADB_GTID:
        return 0
    if raw[4] == codes.TAGGED_GTID:
        return _parse_tagged(raw)[1]
    return int(_MYSQL_8.unpack_from(raw, codes.HEADER_BYTES)[2] & _TIME_BITS)


def _parse_tagged(raw: bytes) -> tuple[str, int]:
    """A message of numbered fields. Every integer, and each byte of the UUID, has a variable length."""
    at = codes.HEADER_BYTES

    def integer() -> int:
        nonlocal at
        size = (raw[at] ^ (raw[at] + 1)).bit_length()  # one more than the trailing one bits
        at += size
        return int.from_bytes(raw[at - size : at], "little") >> min(size, 8)

    def field(number: int) -> int:
        if integer() != number:
            raise ValueError(f"its field {number} is missing")
        return integer()

    for _ in ("version", "size", "last required field"):
        integer()
    field(0)
    uuid = bytes([field(1), *(integer() for _ in range(15))])
    number = field(2) >> 1
    tag_bytes = field(3)
    tag = raw[at : at + tag_bytes].decode("ascii")
    at += tag_bytes
    if not 0 < number < 1 << 63 or not re.fullmatch("([a-z_][a-z0-9_]{0,31})?", tag):
        raise ValueError(_IMPOSSIBLE)
    field(4)
    field(5)
    return ":".join(filter(None, [_uuid(uuid), tag, str(number)])), field(6)


def parse_mariadb_gtid(raw: bytes) -> tuple[str, bool]:
    """The GTID, and whether it stands for a BEGIN too."""
    sequence, domain, flags = _MARIADB.unpack_from(raw, codes.HEADER_BYTES)
    return f"{domain}-{int.from_bytes(raw[5:9], 'little')}-{sequence}", not flags & _STANDALONE


def unpack_set(data: bytes) -> GtidSet:
    gtids, at = GtidSet(), 8
    tagged = data[7] == _TAGGED_SET
    for _ in range(int.from_bytes(data[1:7] if tagged else data[:8], "little")):
        origin = _uuid(data[at : at + 16])
        at += 16
        if tagged:
            tag = data[at + 1 : at + 1 + (data[at] >> 1)]
            origin += f":{tag.decode('ascii')}" if tag else ""
            at += 1 + len(tag)
        (count,) = struct.unpack_from("<Q", data, at)
        for low, past in struct.iter_unpack("<QQ", data[at + 8 : at + 8 + 16 * count]):
            gtids.add_interval(origin, low, past - 1)
        at += 8 + 16 * count
    return gtids


def pack_set(gtids: GtidSet) -> bytes:
    count = len(gtids.intervals)
    tagged = any(":" in origin for origin in gtids.intervals)
    parts = [struct.pack("<Q", _TAGGED_SET << 56 | count << 8 | _TAGGED_SET if tagged else count)]
    for origin, intervals in sorted(gtids.intervals.items()):
        uuid, _, tag = origin.partition(":")
        parts.append(bytes.fromhex(uuid.replace("-", "")))
        if tagged:
            parts.append(bytes([len(tag) << 1]) + tag.encode())
        parts.append(struct.pack("<Q", len(intervals)))
        parts += (struct.pack("<QQ", low, high + 1) for low, high in intervals)
    return b"".join(parts)
