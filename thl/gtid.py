"""Sets of global transaction ids, for both families."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import itemgetter

from thl.errors import ReplicatorError

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TAG = re.compile(r"[a-z_][a-z0-9_]{0,31}")
_INTERVAL = re.compile(r"([0-9]{1,19})(?:-([0-9]{1,19}))?")
_MARIADB = re.compile(r"([0-9]{1,10})-([0-9]{1,10})-([0-9]{1,20})")
_LONG_SET = 200  # characters
_uuid_of = itemgetter(slice(36))


class GtidSet:
    """MySQL's `uuid[:tag]:1-5:7`, or MariaDB's `domain-server-sequence`, which stands for all before it."""

    def __init__(self, text: str = "") -> None:
        self.intervals: dict[str, list[list[int]]] = {}  # by "uuid" or "uuid:tag"; sorted, inclusive, apart
        self.domains: dict[int, tuple[int, int]] = {}  # the last (server, sequence) of each
        for part in filter(None, "".join(text.lower().split()).split(",")):
            if _MARIADB.fullmatch(part):
                self.add(part)
            else:
                self._parse_mysql(part)

    def _parse_mysql(self, part: str) -> None:
        uuid, *items = part.split(":")
        origin, valid = uuid, bool(_UUID.fullmatch(uuid) and items and _INTERVAL.fullmatch(items[-1]))
        for item in items:
            if _TAG.fullmatch(item):
                origin = f"{uuid}:{item}"
            elif (found := _INTERVAL.fullmatch(item)) and 0 < int(found[1]) <= int(found[2] or found[1]) < 2**63:
                self.add_interval(origin, int(found[1]), int(found[2] or found[1]))
            else:
                valid = False
        if not valid:
            raise ReplicatorError(f"{part[:80]!r} is not a GTID set. Write UUID:1-5 for MySQL, or 0-1-5 for MariaDB.")

    def add(self, gtid: str) -> None:
        """Add one id, as the extractor writes it."""
        origin, _, number = gtid.rpartition(":")
        if not origin:
            domain, server, sequence = map(int, gtid.split("-"))
            self.domains[domain] = server, sequence
        elif (known := self.intervals.get(origin)) and known[-1][1] + 1 == int(number):
            known[-1][1] += 1
        else:
            self.add_interval(origin, int(number), int(number))

    def add_interval(self, origin: str, low: int, high: int) -> None:
        known = self.intervals.setdefault(origin, [])
        first = last = bisect_left(known, low - 1, key=lambda interval: interval[1])
        while last < len(known) and known[last][0] <= high + 1:
            low, high = min(low, known[last][0]), max(high, known[last][1])
            last += 1
        known[first:last] = [[low, high]]

    def update(self, other: "GtidSet") -> None:
        for origin, intervals in other.intervals.items():
            for low, high in intervals:
                self.add_interval(origin, low, high)
        self.domains.update((other - self).domains)

    def __sub__(self, other: "GtidSet") -> "GtidSet":
        rest = GtidSet()
        for origin, intervals in self.intervals.items():
            for low, high in intervals:
                for gap in _gaps(low, high, other.intervals.get(origin, [])):
                    rest.add_interval(origin, *gap)
        for domain, last in self.domains.items():
            theirs = other.domains.get(domain, (0, 0))
            if last != theirs and last[1] >= theirs[1]:
                rest.domains[domain] = last
        return rest

    def __le__(self, other: "GtidSet") -> bool:
        return not self - other

    def ends_like(self, other: "GtidSet") -> bool:
        """Whether both can stand for one place in one history.

        One may have whole origins, or the first numbers of one, that the other lacks: GTIDs that a dump brought are in
        no binlog, and a position gains them only when it asks the server.
        """
        common = self.intervals.keys() & other.intervals.keys()
        same_ends = all(self.intervals[origin][-1][1] == other.intervals[origin][-1][1] for origin in common)
        return same_ends and self.domains == other.domains and (self <= other or other <= self)

    def __bool__(self) -> bool:
        return bool(self.intervals or self.domains)

    def __str__(self) -> str:
        parts = [f"{domain}-{server}-{sequence}" for domain, (server, sequence) in sorted(self.domains.items())]
        for origin, intervals in sorted(self.intervals.items()):
            parts.append(":".join([origin, *(f"{a}-{b}" if a < b else str(a) for a, b in intervals)]))
        return ",".join(parts)


def with_gtids(text: str, gtids: Sequence[str]) -> str:
    """The set `text`, as GtidSet prints one, with these ids added. Only their part of a long set is parsed."""
    if not gtids:
        return text
    if extended := _extended(text, gtids):
        return extended
    kept: list[str] = []
    if len(text) > _LONG_SET and ":" in text:
        uuids, parts = set(map(_uuid_of, gtids)), text.split(",")
        kept = [part for part in parts if _uuid_of(part) not in uuids]
        text = ",".join([part for part in parts if _uuid_of(part) in uuids])
    changed = GtidSet(text)
    for gtid in gtids:
        changed.add(gtid)
    if not kept:
        return str(changed)
    return ",".join(sorted([*kept, *str(changed).split(",")], key=_uuid_of))


def _extended(text: str, gtids: Sequence[str]) -> str | None:
    """The usual case, with nothing parsed: the ids go on in order from an origin that has 1 to N. Else None."""
    origin, _, number = gtids[0].rpartition(":")
    if not origin:
        return None
    first = int(number)
    before, found, after = f"{text},".partition(f"{origin}:1-{first - 1},")
    if not found or gtids != [f"{origin}:{each}" for each in range(first, first + len(gtids))]:
        return None
    return f"{before}{origin}:1-{first + len(gtids) - 1},{after}"[:-1]


def _gaps(low: int, high: int, covered: list[list[int]]) -> Iterator[tuple[int, int]]:
    at = bisect_left(covered, low, key=lambda interval: interval[1])
    while at < len(covered) and covered[at][0] <= high:
        if covered[at][0] > low:
            yield low, covered[at][0] - 1
        low = covered[at][1] + 1
        at += 1
    if low <= high:
        yield low, high
