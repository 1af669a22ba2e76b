"""Decides whether the target is cold, and keeps the lookups at the right distance ahead of the writer.

1. Between batches, compare the pages that the server has read with the rows that we have written. A target that reads
   few is warm: it gets its batch in one piece, and has no spare connection.
2. For a cold target, cut the batch into windows of rows, each of which needs a small share of the buffer pool.
3. While the writer sends one window, the readers look up the next two. InnoDB keeps a page that was read once only in
   the old 3/8 of its pool, so pages that are fetched much earlier are gone again before their use.

The writer never waits for a lookup, and the windows of a batch still commit together. So prefetch changes no result.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Final, NamedTuple

from appliers.interface import PrefetchCounts
from appliers.mysql.encode.encoder import Encoder
from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.pipeline import END_OF_PACKET, PACKET_BYTES, Pipeline
from appliers.mysql.plan.planner import Run
from appliers.mysql.plan.table_plan import TablePlan
from appliers.mysql.prefetch.lookups import TableLookups
from appliers.mysql.prefetch.readers import Job, Readers
from appliers.mysql.settings import MySQLSettings
from thl.events import PARTIAL_UPDATE, STATEMENT_END, UPDATE, Rows
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.errors import unless_it_fails
from thl.mysql.client.server import Server
from thl.mysql.rows import images_start, split
from thl.tables import Table

log = logging.getLogger(__name__)

_COLD_READS_PER_ROW: Final = 1 / 32
_MIN_ROWS: Final = 32  # in a batch that is worth prefetching for
_PROBE_ROWS: Final = (25, 175)  # written without lookups, to measure by. A very cold target shows after the first part
_MEASURE_EVERY_ROWS: Final = 1000
_ROW_BYTES: Final = 256  # to guess how many rows a large event holds, without parsing it
_HUGE_ROW_BYTES: Final = 16 << 20  # its batch goes as it is, since merging and lookups would copy it
_WINDOWS_AHEAD: Final = 2
_POOL_SHARE: Final = 1 / 20  # that one window may take
_WINDOW_LOOKUPS: Final = (32, 2000)
_JOB_LOOKUPS: Final = (8, 64)
_STEP_OVERHEAD: Final = 150  # bytes in memory
_CACHED_TABLES: Final = 4096
_STATUS: Final = [
    Step(
        b"SHOW GLOBAL STATUS WHERE variable_name IN"
        b" ('Innodb_buffer_pool_reads', 'Innodb_buffer_pool_pages_total', 'Threads_connected')"
    ),
    Step(b"SELECT 'max_connections', @@max_connections"),
    Step(b"SELECT 'max_of_account', @@max_user_connections"),
]


class _Window(NamedTuple):
    runs: list[Run]
    conditions: dict[bytes, list[bytes]]  # by head


class Prefetcher:
    """Makes the fast steps of one target's batches, and has their pages read ahead if the target is cold."""

    def __init__(
        self,
        settings: MySQLSettings,
        server: Server,
        pipeline: Pipeline,
        plans: Mapping[Table, TablePlan],
        encoder: Encoder,
        counts: PrefetchCounts,
    ) -> None:
        self._pipeline, self._plans, self._encoder, self._counts = pipeline, plans, encoder, counts
        self._most_connections, self._readers = settings.prefetch, Readers(settings, counts)
        self._table_lookups = lru_cache(_CACHED_TABLES)(partial(TableLookups, server=server))
        self._cold: bool | None = None if settings.prefetch else False  # None until it is measured
        self._reads: int | None = None  # the server's count at the last measurement
        self._rows = self._lookups = 0  # since then
        self._window_lookups = _WINDOW_LOOKUPS[0]
        self._window = 0  # how many there have been

    def close(self) -> None:
        self._readers.close()

    def steps(self, changes: Sequence[Rows]) -> Iterator[Step]:
        """Plans at once, without I/O. Iterating may use the connection, so only `Pipeline.send` may do that."""
        sizes = [len(each.data) for each in changes]
        if max(sizes, default=0) > _HUGE_ROW_BYTES:
            return self._encoder.fast_steps([Run(changes)])
        rows = max(len(changes), sum(sizes) // _ROW_BYTES)
        if rows < _MIN_ROWS or not self._most_connections:
            self._rows += rows
            return _begun(self._encoder.fast_steps(self._encoder.rearrange(changes)))
        runs = self._encoder.rearrange(changes, cold=self._cold is not False)
        return self._paced(runs, rows, _begun(self._encoder.fast_steps(runs)) if self._cold is False else None)

    def _paced(self, runs: list[Run], rows: int, ready: Iterator[Step] | None) -> Iterator[Step]:
        if self._cold is None:
            self._measure()
            for most in _PROBE_ROWS:
                if not self._cold:
                    first, runs = self._take(runs, most)
                    self._rows = sum(_PROBE_ROWS)  # so the first part must read as many pages as the whole might
                    yield from self._encoder.fast_steps(first)
                    yield END_OF_PACKET
                    self._measure()
        elif self._rows >= _MEASURE_EVERY_ROWS:
            self._measure()
        self._rows += rows
        if self._cold and self._readers.may_run:
            yield from self._in_windows(runs)
        else:
            yield from self._encoder.fast_steps(runs) if ready is None else ready

    def _in_windows(self, runs: list[Run]) -> Iterator[Step]:
        coming = map(self._looked_up, self._windows(runs))
        ahead = deque(islice(coming, _WINDOWS_AHEAD))
        while ahead:
            number, window = ahead.popleft()
            yield from self._encoder.fast_steps(window.runs)
            yield END_OF_PACKET  # it goes once the server has done the window before
            self._readers.written = number - 1
            ahead += islice(coming, 1)

    def _looked_up(self, window: _Window) -> tuple[int, _Window]:
        self._window += 1
        size = _clamp(self._window_lookups // max(1, self._readers.limit), _JOB_LOOKUPS)
        parts = [
            (at / len(conditions), Job(self._window, head, conditions[at : at + size]))
            for head, conditions in window.conditions.items()
            for at in range(0, len(conditions), size)
        ]
        self._readers.submit([job for _, job in sorted(parts, key=lambda part: part[0])])  # in the writer's order
        return self._window, window

    def _windows(self, runs: list[Run]) -> Iterator[_Window]:
        window, count = _Window([], defaultdict(list)), 0
        for changes, merged in runs:
            for rows in changes:
                if not (target := self._indexed(rows)):
                    window.runs.append(Run([rows], merged))
                    continue
                start = images_start(rows)
                heads, read = self._table_lookups(rows.table, target).lookups(rows.action, rows.data[:start])
                found, taken, parts = read(rows.data, start), 0, _Parts(rows)
                for place, conditions in enumerate(found):
                    if count >= self._window_lookups:
                        if place > taken:
                            window.runs.append(Run([parts.between(taken, place)], merged))
                        yield window
                        window, count, taken = _Window([], defaultdict(list)), 0, place
                    for head, condition in zip(heads, conditions, strict=True):
                        if condition:
                            window.conditions[head].append(condition)
                            count += 1
                            self._lookups += 1
                window.runs.append(Run([parts.between(taken, len(found)) if taken else rows], merged))
        yield window

    def _indexed(self, rows: Rows) -> TargetTable | None:
        """Their table, if lookups can read its pages."""
        target = self._plans[rows.table].target
        return target if target.engine == "InnoDB" and target.indexes else None

    def _take(self, runs: list[Run], room: int) -> tuple[list[Run], list[Run]]:
        """The first rows, and the rest. Only indexed rows count: to cut the others would cost another scan."""
        first: list[Run] = []
        for number, (changes, merged) in enumerate(runs):
            for place, rows in enumerate(changes):
                parts = _Parts(rows)
                count = len(parts) if self._indexed(rows) else 0
                if count > room:
                    first += [Run([parts.between(0, room)], merged)] if room else []
                    return first, [
                        Run([parts.between(room, count), *changes[place + 1 :]], merged),
                        *runs[number + 1 :],
                    ]
                first.append(Run([rows], merged))
                room -= count
        return first, []

    def _measure(self) -> None:
        """The count of reads is the whole server's, so other clients' reads can make a target look cold."""
        self._pipeline.wait()
        status: dict[bytes, int] = {}
        with unless_it_fails():
            status = {name.lower(): int(value) for name, value in self._pipeline.fetch(_STATUS)}
        if len(status) < 5:  # a proxy, or a server without InnoDB
            self._cold, self._most_connections = False, 0
            return
        reads, before = status[b"innodb_buffer_pool_reads"], self._reads
        pages_per_lookup = 1.0
        if before is not None and self._rows:
            self._cold = self._counts.cold = reads - before > self._rows * _COLD_READS_PER_ROW
            log.debug(
                "The target read %d pages for about %d rows, with %d lookups", reads - before, self._rows, self._lookups
            )
            self._counts.pages_read += max(0, reads - before)
            pages_per_lookup = min(1.0, max(0.25, (reads - before) / self._lookups)) if self._lookups else 1.0
        self._reads, self._rows, self._lookups = reads, 0, 0
        pages = status[b"innodb_buffer_pool_pages_total"] * _POOL_SHARE
        self._window_lookups = _clamp(int(pages / pages_per_lookup), _WINDOW_LOOKUPS)
        others = status[b"threads_connected"] - self._counts.connections
        self._readers.limit = min(
            self._most_connections, spare_connections(status[b"max_connections"], others, status[b"max_of_account"])
        )


def _begun(steps: Iterator[Step]) -> Iterator[Step]:
    """The same steps, of which a packet's worth is made now, while the server still works on the batch before."""
    first, size = [], 0
    for step in steps:
        first.append(step)
        size += len(step.sql) + _STEP_OVERHEAD
        if size > PACKET_BYTES:
            break
    return chain(first, steps)


def spare_connections(most: int, in_use: int, most_of_account: int) -> int:
    """A quarter of those that are free beyond ten, and half of the account's beyond six, if it has a limit."""
    spare = (most - in_use - 10) // 4
    return max(0, min(spare, (most_of_account - 6) // 2) if most_of_account else spare)


class _Parts:
    """Cuts one row event between its rows. It is parsed at the first cut."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._images: list[bytes] = []
        self._step = 2 if rows.action in (UPDATE, PARTIAL_UPDATE) else 1

    def __len__(self) -> int:
        self._images = self._images or split(self._rows)
        return len(self._images) // self._step

    def between(self, first: int, end: int) -> Rows:
        rows, flags = self._rows, self._rows.flags if end >= len(self) else self._rows.flags & ~STATEMENT_END
        images = self._images[first * self._step : end * self._step]
        return rows._replace(flags=flags, data=b"".join([rows.data[: images_start(rows)], *images]))


def _clamp(value: int, limits: tuple[int, int]) -> int:
    return min(max(value, limits[0]), limits[1])
