"""Packed DECIMAL, as rows, JSON documents and user variables hold it.

Digits are stored in big-endian groups of nine, outwards from the point. The first bit is set unless the number is
negative, and then every bit is inverted.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

_GROUP_BYTES: Final = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)  # by the digits in the group


def _groups(precision: int, scale: int) -> list[int]:
    """How many digits each group has, from the left."""
    whole = precision - scale
    if whole < 0 or not precision:
        raise ValueError("a DECIMAL has an impossible size")
    return [digits for digits in (whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9) if digits]


def decimal_bytes(precision: int, scale: int) -> int:
    return sum(_GROUP_BYTES[digits] for digits in _groups(precision, scale))


@lru_cache(1024)
def decimal_reader(precision: int, scale: int) -> Callable[[bytes], str]:
    """A function from packed bytes to text. It raises ValueError on damage."""
    size = decimal_bytes(precision, scale)
    sign_bit, shift, groups = 1 << size * 8 - 1, size * 8, []
    for digits in _groups(precision, scale):
        shift -= _GROUP_BYTES[digits] * 8
        groups.append((shift, (1 << _GROUP_BYTES[digits] * 8) - 1, 10**digits))
    unit, form = 10**scale, f"%s%d.%0{scale}d"

    def read(data: bytes) -> str:
        if len(data) != size:
            raise ValueError("a DECIMAL is cut short")
        bits, number = int.from_bytes(data), 0
        sign, bits = ("", bits - sign_bit) if bits >= sign_bit else ("-", sign_bit - 1 - bits)
        for shift, mask, limit in groups:
            group = bits >> shift & mask
            if group >= limit:
                raise ValueError("a DECIMAL has impossible digits")
            number = number * limit + group
        return form % (sign, number // unit, number % unit) if scale else f"{sign}{number}"

    if not 0 < scale <= 9:
        return read
    fraction_bits = _GROUP_BYTES[scale] * 8
    fraction_mask, small, number_of = (1 << fraction_bits) - 1, 10 ** min(precision - scale, 9), int.from_bytes

    def read_common(data: bytes) -> str:
        """Most amounts are positive, and have one group on each side of the point."""
        bits = number_of(data) - sign_bit
        whole, fraction = bits >> fraction_bits, bits & fraction_mask
        if 0 <= whole < small and fraction < unit and len(data) == size:
            return f"{whole}.{str(fraction).zfill(scale)}"
        return read(data)

    return read_common


@lru_cache(1024)
def decimal_packer(precision: int, scale: int) -> Callable[[bytes], bytes]:
    """A function from text to packed bytes. It raises ValueError if the number does not fit."""
    size = decimal_bytes(precision, scale)
    groups = [(10**digits, _GROUP_BYTES[digits] * 8) for digits in reversed(_groups(precision, scale))]
    sign_bit = 1 << size * 8 - 1

    def pack(text: bytes) -> bytes:
        before, _, after = text.partition(b".")
        number = int(before + after.ljust(scale, b"0"))
        rest, bits, shift = abs(number), 0, 0
        for limit, width in groups:
            bits |= rest % limit << shift
            rest //= limit
            shift += width
        if rest or len(after) > scale:
            raise ValueError("a DECIMAL does not fit its column")
        return (sign_bit - 1 - bits if number < 0 else sign_bit + bits).to_bytes(size)

    return pack


def read_sized_decimal(data: bytes) -> str:
    """One that starts with its own precision and scale, as in a JSON document or a user variable."""
    if len(data) < 2:
        raise ValueError("a DECIMAL is cut short")
    return decimal_reader(data[0], data[1])(data[2:])
