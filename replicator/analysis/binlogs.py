"""Analyses binlog files: checks and counts their events, and hands each to the follower of transactions."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from zlib import crc32

from replicator.analysis.follower import Follower
from replicator.analysis.names import TYPE_NAMES, type_name
from replicator.analysis.report import Limits, ListedEvent, Report, Usage, Watcher
from replicator.binlog import codes
from replicator.binlog.compression import payload_events
from replicator.binlog.file import BinlogFile
from replicator.binlog.format import CRC_OF_INTACT, parse_format
from thl.errors import ReplicatorError


def analyze_binlogs(paths: Sequence[Path], limits: Limits, watcher: Watcher) -> Report:
    files = [BinlogFile(path) for path in paths]
    total = sum(file.size for file in files)
    report = Report([str(path) for path in paths], total, limits)
    scanner = _Scanner(report, watcher, total)
    for file in files:
        scanner.scan(file)
    scanner.finish()
    return report


class _Scanner:
    _file: BinlogFile

    def __init__(self, report: Report, watcher: Watcher, total_bytes: int) -> None:
        self._report, self._watcher, self._total_bytes = report, watcher, total_bytes
        self._follower = Follower(report)
        self._counts, self._sizes, self._largest = [0] * 256, [0] * 256, 0
        own = {
            codes.FORMAT_DESCRIPTION: self._format,
            codes.TRANSACTION_PAYLOAD: self._payload,
            codes.INCIDENT: self._incident,
        }
        handlers = dict.fromkeys(TYPE_NAMES, self._follower.other) | self._follower.handlers() | own
        self._handlers = [handlers.get(kind, self._unknown) for kind in range(256)]

    def scan(self, file: BinlogFile) -> None:
        self._file, follower = file, self._follower
        follower.open(file)
        for batch in file.batches():
            try:
                self._read(batch)
            except (ValueError, LookupError, struct.error, ReplicatorError) as error:
                worded = isinstance(error, ValueError | ReplicatorError) and not isinstance(error, UnicodeError)
                cause = str(error).partition(". ")[0] if worded else "it is malformed"
                raise file.damaged(follower.start, cause) from error
            if self._counts[codes.START_ENCRYPTION]:
                raise file.encrypted()
            self._watcher.progress(follower.bytes_read / self._total_bytes)
        if file.in_use:
            self._report.note(f"{file.path.name} is still being written, or its server crashed.")
        if rest := file.size - follower.end:
            self._report.note(f"{file.path.name} ends inside an event: its last {rest:,} bytes are left out.")

    def finish(self) -> None:
        self._follower.finish()
        for kind in sorted(range(256), key=lambda kind: -self._sizes[kind]):
            if self._counts[kind]:
                usage = self._report.event_types.setdefault(type_name(kind), Usage())
                usage.events += self._counts[kind]
                usage.bytes += self._sizes[kind]

    def _read(self, events: Iterable[bytes]) -> None:
        follower, handlers, counts, sizes = self._follower, self._handlers, self._counts, self._sizes
        listing, end = self._watcher.event, follower.end
        for raw in events:
            kind, size = raw[4], len(raw)
            follower.start = end
            follower.end = end = end + size
            if follower.checksum_bytes and crc32(raw) != CRC_OF_INTACT and kind != codes.FORMAT_DESCRIPTION:
                raise ValueError("its checksum is wrong")
            counts[kind] += 1
            sizes[kind] += size
            if size > self._largest:
                self._largest, self._report.largest_event = size, self._listed(raw)
            if listing:
                listing(self._listed(raw)._replace(info=follower.describe(raw)))
            handlers[kind](raw)
            if kind == codes.START_ENCRYPTION:
                return

    def _listed(self, raw: bytes) -> ListedEvent:
        start, end, time = self._follower.start, self._follower.end, codes.HEADER.unpack_from(raw)[0]
        return ListedEvent(self._file.path.name, start, end, len(raw), time, type_name(raw[4]))

    def _payload(self, raw: bytes) -> None:
        self._report.note("Some transactions are compressed. Tables and event types count their uncompressed bytes.")
        follower = self._follower
        checksum_bytes, follower.checksum_bytes = follower.checksum_bytes, 0
        for inner in payload_events(raw[codes.HEADER_BYTES : len(raw) - checksum_bytes]):
            self._counts[inner[4]] += 1
            self._sizes[inner[4]] += len(inner)
            if self._watcher.event:
                self._watcher.event(self._listed(inner)._replace(info=follower.describe(inner)))
            self._handlers[inner[4]](inner)
        follower.checksum_bytes = checksum_bytes

    def _format(self, raw: bytes) -> None:
        """A relay log has its source's as well as its own."""
        self._follower.family, self._follower.checksum_bytes, _, _ = parse_format(raw)
        self._follower.other(raw)

    def _incident(self, raw: bytes) -> None:
        where = f"{self._file.path.name}:{self._follower.start}"
        self._report.note(f"There is an INCIDENT at {where}: the server made changes that are missing from its binlog.")
        self._follower.other(raw)

    def _unknown(self, raw: bytes) -> None:
        if not codes.HEADER.unpack_from(raw)[5] & codes.MAY_BE_IGNORED:
            raise ValueError(f"its type, {raw[4]}, is unknown to this version")
        self._follower.other(raw)
