"""Analyses binlog files: checks and counts their events, and hands each to the follower of transactions."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Final
from zlib import crc32

from replicator.tools.analyze.follower import Follower
from replicator.tools.analyze.names import TYPE_NAMES, type_name
from replicator.tools.analyze.plain import having, plain_runs
from replicator.tools.analyze.report import Limits, ListedEvent, Progress, Report
from thl.errors import ReplicatorError
from thl.mysql.binlog import codes
from thl.mysql.binlog.codes import FORMAT_DESCRIPTION, TRANSACTION_PAYLOAD
from thl.mysql.binlog.compression import payload_events
from thl.mysql.binlog.file import BinlogFile
from thl.mysql.binlog.format import CRC_OF_INTACT, parse_format

_BESIDE_BINLOGS: Final = (".index", ".idx", ".state")  # what else `mysql-bin.*` matches

_kind_of = itemgetter(4)


class BinlogAnalysis:
    """The analysis of binlog or relay log files, which are given oldest first."""

    _file: BinlogFile

    def __init__(self, paths: Sequence[Path], limits: Limits) -> None:
        paths = [path for path in paths if path.suffix not in _BESIDE_BINLOGS] or paths
        self._files = [BinlogFile(path) for path in paths]
        self.report = Report([str(path) for path in paths], limits)
        self._follower = Follower(self.report)
        self._counts, self._sizes, self._largest = [0] * 256, [0] * 256, 0
        own = {FORMAT_DESCRIPTION: self._format, codes.INCIDENT: self._incident}
        handlers = dict.fromkeys(TYPE_NAMES, self._follower.other) | self._follower.handlers() | own
        self._handlers = [handlers.get(kind, self._unknown) for kind in range(256)]

    def read(self, progress: Progress, *, listing: bool) -> Iterator[ListedEvent]:
        report, follower, total = self.report, self._follower, sum(file.size for file in self._files)
        report.timeline.expect(total)
        for file in self._files:
            self._file = file
            follower.open(file)
            for batch in file.batches():
                try:
                    if listing or not self._read_at_once(batch):
                        yield from self._read(batch, listing)
                except (ValueError, LookupError, struct.error, ReplicatorError) as error:
                    raise file.damaged(follower.start, _cause(error)) from error
                progress(follower.bytes_read / total)
            if file.in_use:
                report.note(f"{file.path.name} is still being written, or its server crashed.")
            if rest := file.size - follower.end:
                report.note(f"{file.path.name} ends inside an event: its last {rest:,} bytes are left out.")
        follower.finish()
        for kind in range(256):
            if self._counts[kind]:
                report.count_events(type_name(kind), self._counts[kind], self._sizes[kind])

    def _read_at_once(self, events: list[bytes]) -> bool:
        """Does what `_read` would, with its checks and counts in C loops. False if it must be `_read`."""
        follower, kinds, sizes = self._follower, bytes(map(_kind_of, events)), list(map(len, events))
        if FORMAT_DESCRIPTION in kinds or TRANSACTION_PAYLOAD in kinds or max(sizes) > self._largest:
            return False
        if follower.checksum_bytes and set(map(crc32, events)) != {CRC_OF_INTACT}:
            return False
        for kind in set(kinds):
            self._counts[kind] += kinds.count(kind)
            self._sizes[kind] += sum(having(sizes, kinds, kind))
        offsets, done = list(accumulate(sizes, initial=follower.end)), 0
        for run in plain_runs(events, kinds, follower.checksum_bytes):
            past = run.first + len(run.events)
            self._follow(events[done : run.first])
            done = past if follower.take_plain(run, offsets[run.first : past + 1]) else run.first
        self._follow(events[done:])
        return True

    def _follow(self, events: list[bytes]) -> None:
        follower, handlers, end = self._follower, self._handlers, self._follower.end
        for raw in events:
            follower.start = end
            follower.end = end = end + len(raw)
            handlers[raw[4]](raw)

    def _read(self, events: Iterable[bytes], listing: bool) -> Iterator[ListedEvent]:
        follower, handlers, counts, sizes = self._follower, self._handlers, self._counts, self._sizes
        end = follower.end
        for raw in events:
            kind, size = raw[4], len(raw)
            follower.start = end
            follower.end = end = end + size
            if follower.checksum_bytes and crc32(raw) != CRC_OF_INTACT and kind != FORMAT_DESCRIPTION:
                raise ValueError("its checksum is wrong")
            counts[kind] += 1
            sizes[kind] += size
            if size > self._largest:
                self._largest, self.report.largest_event = size, self._listed(raw)
            if listing:
                yield self._listed(raw, follower.describe(raw))
            if kind == TRANSACTION_PAYLOAD:
                yield from self._read_payload(raw, listing)
            else:
                handlers[kind](raw)

    def _read_payload(self, raw: bytes, listing: bool) -> Iterator[ListedEvent]:
        self.report.note("Some transactions are compressed. Tables and event types count their uncompressed bytes.")
        follower = self._follower
        checksum_bytes, follower.checksum_bytes = follower.checksum_bytes, 0
        for inner in payload_events(raw[codes.HEADER_BYTES : len(raw) - checksum_bytes]):
            self._counts[inner[4]] += 1
            self._sizes[inner[4]] += len(inner)
            if listing:
                yield self._listed(inner, follower.describe(inner))
            self._handlers[inner[4]](inner)
        follower.checksum_bytes = checksum_bytes

    def _listed(self, raw: bytes, info: str = "") -> ListedEvent:
        start, end, time = self._follower.start, self._follower.end, codes.HEADER.unpack_from(raw)[0]
        return ListedEvent(self._file.path.name, start, end, len(raw), time, type_name(raw[4]), info=info)

    def _format(self, raw: bytes) -> None:
        """A relay log has its source's as well as its own."""
        description = parse_format(raw)
        self._follower.family, self._follower.checksum_bytes = description.family, description.checksum_bytes
        self._follower.other(raw)

    def _incident(self, raw: bytes) -> None:
        where = f"{self._file.path.name}:{self._follower.start}"
        self.report.note(f"There is an INCIDENT at {where}: the server made changes that are missing from its binlog.")
        self._follower.other(raw)

    def _unknown(self, raw: bytes) -> None:
        if not codes.HEADER.unpack_from(raw)[5] & codes.MAY_BE_IGNORED:
            raise ValueError(f"its type, {raw[4]}, is unknown to this version")
        self._follower.other(raw)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeError | LookupError | struct.error):  # which Python worded
        return "it is malformed"
    return str(error).rpartition("cannot be read: ")[2].partition(". ")[0]
