"""The seqnos that an operator has told a target to pass over."""

from collections.abc import Iterable, Sequence


class Skips:
    def __init__(self, ranges: Iterable[Sequence[int]] = ()) -> None:
        self._ranges = [(first, last) for first, last in ranges]

    def __contains__(self, seqno: object) -> bool:
        return bool(self._ranges) and isinstance(seqno, int) and any(a <= seqno <= b for a, b in self._ranges)

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in self._ranges)
