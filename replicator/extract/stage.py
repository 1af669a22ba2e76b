"""The stage that writes the log, whatever its source, and deletes its old files."""

import logging
import time
from abc import abstractmethod
from contextlib import suppress
from typing import Final

from appliers.interface import SourceFacts
from replicator.config import Config
from replicator.extract.log_end import LogEnd
from replicator.extract.source_facts import store_facts, stored_facts
from replicator.extract.startup import LogStart, Startup, Targets
from replicator.schema import SchemaHistory
from replicator.stage import Stage, Stopped
from thl.errors import ReplicatorError, RetryableError
from thl.events import Event
from thl.log import Keyring, LogWriter
from thl.position import Position

log = logging.getLogger(__name__)

_RETAIN_EVERY_S: Final = 2
_REPEAT_WARNING_S: Final = 600


class Reconnect(Exception):
    """Drops what is not in the log yet, and starts again from the log's end."""


def open_writer(config: Config, keys: Keyring | None) -> LogWriter:
    return LogWriter(config.thl.dir, file_size=config.thl.file_size, compression=config.thl.compression, keys=keys)


class ExtractionStage(Stage):
    """The stage that writes the log. It holds the writer's lock only while online, so `thl purge` can run otherwise."""

    _writer: LogWriter
    address = ""  # of the server that it reads
    resync_wanted = False  # asks it to learn anew where the source ends; `LogEnd.caught_up` then tells when it is there

    def __init__(
        self,
        config: Config,
        keys: Keyring | None,
        history: SchemaHistory,
        log_end: LogEnd,
        targets: Targets,
        *,
        once: bool,
    ) -> None:
        super().__init__("Extraction", once=once)
        self.pulsed_at = time.monotonic()
        self.startup = Startup(config, targets, self._pulse)
        self._config, self._keys, self._history, self._log_end, self._targets = config, keys, history, log_end, targets
        self._retained_at = self._warned_held_at = -float(_REPEAT_WARNING_S)
        log_end.source = stored_facts(config.thl.dir)

    def reconfigure(self, config: Config) -> None:
        super().reconfigure(config)
        self.startup.config = config

    @abstractmethod
    def extract(self, start: LogStart | None) -> None:
        """Begin the log if it has not begun, at `start` if there is one. Then store what the source has."""

    def work(self) -> None:
        while True:
            self._pulse()
            self._log_end.caught_up = self.resync_wanted = False
            with open_writer(self._config, self._keys) as self._writer:
                try:
                    self.startup.set_aside_if_superseded(self._writer)
                    self._announce()
                    self._retain()  # first, because a full disk may be why we are here
                    self.extract(None if self._writer.started else self.startup.log_start())
                    return
                except Reconnect:
                    continue
                except ReplicatorError as error:  # such as binlogs that were purged while we stood by
                    if isinstance(error, RetryableError) or not self.startup.set_aside_if_superseded(self._writer, 0):
                        raise
                    log.warning("%s", error)
                finally:
                    with suppress(ReplicatorError):  # else the next writer cuts it
                        self._writer.abandon()

    def _begin(self, start: LogStart) -> None:
        self._log_end.taken_over = self.startup.follows_other_leader
        self._writer.begin(*start)
        log.info("The THL begins with seqno %d, at %s", start.next_seqno, start.position)
        self._announce()

    def _note_source(self, facts: SourceFacts) -> None:
        if facts != self._log_end.source:
            store_facts(self._config.thl.dir, facts)
            self._log_end.source = facts

    def _store(self, events: list[Event]) -> None:
        count = self.limit.cut(events) if self.limit else None
        if count != 0:
            self._append(events[:count])
        if count is not None:
            raise self._at_limit()

    def _append(self, events: list[Event]) -> None:
        self.current, before = (events[-1].seqno, events[-1].fragno), self._writer.next_seqno
        with self._timing("apply"):
            self._history.save()
            self._writer.append(events, self._log_end.offer)
        self.transactions += self._writer.next_seqno - before
        if events[-1].last_frag:
            self.startup.follows_other_leader = False
            self._log_end.current_at = max(self._log_end.current_at, min(events[-1].time, time.time()))
            self._announce()
            self._working()

    def _mark(self, position: Position) -> None:
        if position != self._writer.position:
            self._writer.mark(position)
            self._announce()

    def _announce(self) -> None:
        self._log_end.seqno, self._log_end.last = self._writer.next_seqno - 1, self._writer.last
        self._log_end.announce()

    def _pulse(self) -> None:
        """Call it often, in every wait."""
        self.pulsed_at = time.monotonic()
        if self._stopping.is_set():
            raise Stopped

    def _between_reads(self) -> None:
        """Call it between reads from the source."""
        self._pulse()
        if (limit := self.limit) and limit.is_met(self._log_end.seqno, self._writer.position, self._log_end.current_at):
            raise self._at_limit()
        if self.resync_wanted:
            raise Reconnect
        if self.pulsed_at - self._retained_at > _RETAIN_EVERY_S:
            if self.startup.is_disowned(self._writer) or self._history.reload_requested:
                raise Reconnect
            self._retain()

    def _needed(self) -> dict[str, int]:
        return self._targets.needed()

    def _retain(self) -> None:
        self._retained_at, thl = time.monotonic(), self._config.thl
        if not self._writer.started:
            return
        needs = self._needed().items()
        name, needed = min(needs, key=lambda need: need[1], default=("", self._writer.next_seqno))
        held = self._writer.retain(needed, thl.retention, thl.max_size)
        if held and self._retained_at - self._warned_held_at > _REPEAT_WARNING_S and self.seconds_online() > 1:
            self._warned_held_at = self._retained_at
            log.warning(
                "Retention is holding back %d THL files, because %s still needs seqno %d. "
                "The disk will fill unless it catches up or is removed.",
                *(held, name, needed),
            )
