"""The stage that copies another replicator's log, with its seqnos, epochs and positions."""

import hashlib
import logging
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final
from urllib.parse import quote

from replicator.config import Config, ThlSource
from replicator.extract.baseline import save_baseline
from replicator.extract.source_facts import as_facts
from replicator.extract.stage import ExtractionStage
from replicator.extract.startup import LogStart
from replicator.relay.client import START_OVER, Upstream
from thl.errors import ReplicatorError
from thl.events import Event, Rows, Statement
from thl.gtid import GtidSet
from thl.log import Frame
from thl.mysql.sql import Name
from thl.mysql.sql.stored_code import Code
from thl.position import Position
from thl.tables import Table

log = logging.getLogger(__name__)

_MAX_OBSERVED: Final = 10_000
_REPORT_EVERY_S: Final = 2
_LAST_REPORT_WITHIN_S: Final = 1


class Relay(ExtractionStage):
    """Extraction from another replicator. It stops if the two logs differ where ours ends."""

    def extract(self, start: LogStart | None) -> None:
        source, writer = self._config.source, self._writer
        assert isinstance(source, ThlSource)
        self.address = source.url
        seqno = writer.next_seqno if writer.started else self._first_seqno(source, start)
        with Upstream(source, self._pulse) as upstream:
            offer = upstream.follow(_own_name(self._config), seqno)
            upstream.require(offer, writer.log_id or (start.log_id if start else offer.log_id), seqno)
            self._note_source(as_facts(offer.source))
            parts = []
            definitions: defaultdict[Name, bytes] = defaultdict(bytes)
            place = upstream.read()
            while not isinstance(place, Frame):
                if "stored_code" in place:
                    parts.append(Code.load(place["stored_code"]))
                elif "definition" in place:
                    schema, table, part = place["definition"]
                    definitions[Name(schema, table)] += bytes.fromhex(part)
                place = upstream.read()
            if not writer.started:
                if not seqno:
                    self._copy_baseline(source, offer.log_id)
                self._begin(LogStart(offer.log_id, seqno, place.after))
            elif difference := _difference(writer.last, writer.position, place):
                raise ReplicatorError(
                    f"The history of {self.address} has diverged from ours by seqno {seqno - 1}: {difference}. "
                    f"Point source.url at the right upstream; or {START_OVER}."
                )
            self._mark(place.after)
            self._history.resume(seqno, writer.log_id, writer.position, None)
            if offer.folds_case is not None:
                self._history.note_upstream_folds_case(offer.folds_case)
            self._history.note_upstream_definitions(definitions)
            self._history.note_upstream_stored_code(Code.joined(parts))
            log.info("Following %s from seqno %d", self.address, seqno)
            with self._reporting(source, seqno):
                self._copy(upstream, offer.high)

    @contextmanager
    def _reporting(self, source: ThlSource, reported: int) -> Iterator[None]:
        """Tells the upstream how far our log goes: now and then, and at the end. A slow answer holds up no frame."""
        writer, ended = self._writer, threading.Event()

        def report() -> None:
            nonlocal reported
            last = False
            while not last:
                last = ended.wait(_REPORT_EVERY_S)
                if (stored := writer.next_seqno) > reported:
                    with suppress(ReplicatorError), Upstream(source) as upstream:
                        upstream.report(_own_name(self._config), stored)
                        reported = stored

        thread = threading.Thread(target=report, name="Report to upstream", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join(_LAST_REPORT_WITHIN_S)

    def _first_seqno(self, source: ThlSource, start: LogStart | None) -> int:
        """One before a checkpoint needs, if it is still there, so that the checkpoint can be checked against it."""
        with Upstream(source, self._pulse) as upstream:
            offer = upstream.offer()
        if not start:
            return offer.low
        upstream.require(offer, start.log_id, start.next_seqno)
        return max(offer.low, start.next_seqno - 1)

    def _copy_baseline(self, source: ThlSource, log_id: str) -> None:
        with Upstream(source, self._pulse) as upstream:
            if (baseline := upstream.baseline()) is not None:
                save_baseline(self._config.thl.dir, self._keys, log_id, baseline)

    def _copy(self, upstream: Upstream, goal: int) -> None:
        observed: set[Table] = set()
        while True:
            if not self._log_end.caught_up and self._writer.next_seqno > goal:
                self._log_end.caught_up = True
                self._log_end.announce()
                self._working()
            if self._once and self._log_end.caught_up:
                return
            self._between_reads()
            message = upstream.read()
            if not isinstance(message, Frame):
                if "lag" in message:
                    self._log_end.current_at = time.time() - message["lag"]
            elif message.events:
                self._learn(message.events, observed)
                self._store(message.events)
            else:
                self._mark(message.after)

    def _learn(self, events: list[Event], observed: set[Table]) -> None:
        """Keeps the schema history in step. `observed` has the tables that it has seen since the last statement."""
        for event in events:
            for change in event.changes:
                if type(change) is Rows and change.table not in observed:
                    if len(observed) > _MAX_OBSERVED:
                        observed.clear()
                    observed.add(change.table)
                    self._history.observe(change.table)
                elif type(change) is Statement:
                    self._history.follow(change, event.seqno)
                    if event.metadata and "keys_ignored" in event.metadata:
                        self._history.note_upstream_ignores_keys(change)
                    observed.clear()


def _own_name(config: Config) -> str:
    """The same after a restart, and different for two services of one name on one host."""
    directory = hashlib.sha256(os.fsencode(config.thl.dir.resolve())).hexdigest()[:6]
    return f"{config.service}@{quote(socket.gethostname())}/{directory}"


def _difference(last: Event | None, position: Position, theirs: Frame) -> str:
    """An upstream that extracted the same transactions again has other epochs, so only the source's names can tell."""
    if last and theirs.events:
        ours, other = _identity(last), _identity(theirs.events[0])
        if ours == other and not last.gtid and _binlog_was_reset(position, theirs.after):
            return f"its {last.file} is another file than ours of that name"
        return "" if ours == other else f"we have {ours} there, and it has {other}"
    place, our_gtids, their_gtids = theirs.after, GtidSet(position.gtids), GtidSet(theirs.after.gtids)
    if our_gtids and their_gtids:
        same = our_gtids.ends_like(their_gtids)
        return "" if same else f"we are at GTIDs {our_gtids}, and it is at {their_gtids}"
    moved_on = place.server == position.server and place.order >= position.order  # by a new, empty binlog
    return "" if moved_on else f"we are at {position}, and it is at {place}"


def _binlog_was_reset(ours: Position, theirs: Position) -> bool:
    return ours.file == theirs.file and 0 not in (ours.created, theirs.created) and ours.created != theirs.created


def _identity(event: Event) -> str:
    """Without its time, which two extractions from MySQL 5.7 or MariaDB may judge differently."""
    return event.gtid or f"{event.file}:{event.start}-{event.end} of server {event.server_id}"
