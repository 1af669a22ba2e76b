"""The downstream replicators for which retention keeps files."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, NamedTuple

from thl.errors import ReplicatorError
from thl.log.disk import explained, write_file

log = logging.getLogger(__name__)

FILE: Final = "downstreams.json"
_VERSION: Final = 1
_SAVE_EVERY_S: Final = 30
_RECONNECT_WITHIN_S: Final = 10  # after our own start, however long we were down


class Downstream(NamedTuple):
    """What is remembered of one downstream."""

    next_seqno: int  # the first that it has not stored
    seen_at: float


class KnownDownstreams:
    """Each downstream that has followed this log, until it has been away for `retention_s` or is forgotten.

    The file may lag behind. That only keeps more of the log, because a seqno that goes back is saved at once.
    """

    def __init__(self, directory: Path, retention_s: float, clock: Callable[[], float] = time.time) -> None:
        self._path, self.retention_s, self._clock = directory / FILE, retention_s, clock
        self._started_at = self._saved_at = clock()
        self._links: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._known = self._load()

    @contextmanager
    def connected(self, name: str, next_seqno: int) -> Iterator[None]:
        with self._lock:
            self._links[name] += 1
            self._known[name] = Downstream(next_seqno, self._clock())
            self._save()
        try:
            yield
        finally:
            with self._lock:
                self._links -= Counter([name])
                self._known[name] = self._known[name]._replace(seen_at=self._clock())
                self._save()

    def advance(self, name: str, next_seqno: int) -> None:
        """A report never adds a downstream, so a late one cannot undo `forget`."""
        with self._lock:
            if name in self._known and next_seqno > self._known[name].next_seqno:
                self._known[name] = Downstream(next_seqno, self._clock())
                if name not in self._links:
                    self._save()

    def forget(self, name: str) -> None:
        with self._lock:
            if name not in self._known:
                raise ReplicatorError(f"No downstream is named {name}. `trepctl downstreams` lists them.")
            if name in self._links:
                raise ReplicatorError(f"Downstream {name} is connected. Stop it first.")
            self._write({other: known for other, known in self._known.items() if other != name})
            del self._known[name]
        log.warning("Downstream %s is forgotten, as the operator asked", name)

    def needed(self) -> dict[str, int]:
        """The oldest seqno that each may still ask for. Call it regularly: it also drops those that stayed away."""
        with self._lock:
            now = self._clock()
            for name in self._links:
                self._known[name] = self._known[name]._replace(seen_at=now)
            expired = [name for name, known in self._known.items() if now > self._expiry(known)]
            for name in expired:
                log.warning("Downstream %s has been away for longer than thl.retention, and is forgotten", name)
                del self._known[name]
            if expired or (self._links and now - self._saved_at > _SAVE_EVERY_S):
                self._save()
            return {name: known.next_seqno for name, known in self._known.items()}

    def listing(self) -> list[dict[str, str]]:
        with self._lock:
            now = self._clock()
            return [
                {
                    "name": name,
                    "state": "CONNECTED" if name in self._links else "AWAY",
                    "nextSeqno": str(known.next_seqno),
                    "awaySeconds": "0" if name in self._links else str(int(now - known.seen_at)),
                }
                for name, known in sorted(self._known.items())
            ]

    def _expiry(self, known: Downstream) -> float:
        return max(known.seen_at + self.retention_s, self._started_at + _RECONNECT_WITHIN_S)

    def _load(self) -> dict[str, Downstream]:
        with explained("read", self._path):
            try:
                stored = json.loads(self._path.read_bytes())
                if stored["version"] > _VERSION:
                    raise ReplicatorError(
                        f"{self._path} has format version {stored['version']}. Upgrade thl-replicator to read it."
                    )
                return {
                    name: Downstream(int(fields["next_seqno"]), float(fields["seen_at"]))
                    for name, fields in stored["downstreams"].items()
                }
            except FileNotFoundError:
                return {}
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ReplicatorError(
                    f"{self._path} is damaged. Remove it: retention then keeps files for a downstream only once it "
                    "has connected again."
                ) from None

    def _save(self) -> None:
        """A full disk must not stop retention, nor the downstreams whose progress frees it."""
        self._saved_at = self._clock()
        try:
            self._write(self._known)
        except ReplicatorError as error:
            log.warning("%s", error)

    def _write(self, known: dict[str, Downstream]) -> None:
        stored = {"version": _VERSION, "downstreams": {name: each._asdict() for name, each in known.items()}}
        write_file(self._path, json.dumps(stored).encode() + b"\n")
