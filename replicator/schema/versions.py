"""Every value that each key has had, by seqno. The whole history is one of these, so one rewind undoes all of it."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, Final, NamedTuple

import msgpack

NOTHING: Final[bytes] = msgpack.packb(None)
BEFORE_ALL: Final = -2  # as a seqno; -1 is the state before a log's first transaction


class Version(NamedTuple):
    """One value of a key. It holds from the transaction `seqno` on."""

    seqno: int
    group: str
    name: str
    by_ddl: bool  # if not, the thing itself did not change: only what we know of it
    packed: bytes

    @property
    def value(self) -> Any:
        return msgpack.unpackb(self.packed, use_list=False)


def count_until(versions: Sequence[Version], seqno: int) -> int:
    """How many of them were made at or before a seqno."""
    return bisect_right(versions, seqno, key=lambda version: version.seqno)


def between_ddl(versions: Sequence[Version], seqno: int) -> list[bytes]:
    """The packed value after that seqno, if there is one, and all that was learned of it before its next DDL."""
    count = count_until(versions, seqno)
    later = takewhile(lambda version: not version.by_ddl, map(versions.__getitem__, range(count, len(versions))))
    return [version.packed for version in (*versions[count - 1 : count], *later)]


class Versions:
    """The values of all keys, in the order made. Seqnos never go down, except through `rewind`."""

    def __init__(self, stored: Iterable[Sequence[Any]] = ()) -> None:
        self.all: list[Version] = []  # in the order made
        self.superseded = 0  # how many of them are no key's value now
        self._by_key: dict[tuple[str, str], list[Version]] = {}
        self._live: dict[str, set[str]] = {}  # by group, the names that have a value now
        for version in stored:
            self.add(Version(*version))

    def add(self, version: Version) -> None:
        self.all.append(version)
        self.superseded += 1
        self._by_key.setdefault((version.group, version.name), []).append(version)
        self._note(version.group, version.name)

    def rewind(self, next_seqno: int) -> None:
        while self.all and self.all[-1].seqno >= next_seqno:
            _, group, name, _, _ = self.all.pop()
            self.superseded -= 1
            self._by_key[group, name].pop()
            self._note(group, name)

    def _note(self, group: str, name: str) -> None:
        live, versions = self._live.setdefault(group, set()), self.of(group, name)
        self.superseded += len(live)
        if versions and versions[-1].packed != NOTHING:
            live.add(name)
        else:
            live.discard(name)
        self.superseded -= len(live)

    def of(self, group: str, name: str) -> list[Version]:
        return self._by_key.get((group, name), [])

    def get(self, group: str, name: str) -> Any:
        versions = self.of(group, name)
        return versions[-1].value if versions else None

    def names(self, group: str) -> list[str]:
        """Those that have a value now."""
        return sorted(self._live.get(group, ()))

    def groups(self) -> list[str]:
        """Those that have a name with a value now."""
        return [group for group, live in self._live.items() if live]

    def folded(self, seqno: int) -> "Versions":
        """A copy that starts at `seqno`, with the values of that moment."""
        cut = count_until(self.all, seqno)
        latest = {(version.group, version.name): version.packed for version in self.all[:cut]}
        start = [Version(seqno, *key, False, packed) for key, packed in latest.items() if packed != NOTHING]
        return Versions(start + self.all[cut:])
