"""The DDL and copies that a target has yet to get. They explain why its objects may differ from the source's today."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from appliers.interface import Checkpoint
from replicator.apply.admission import needs_own_copy
from replicator.config import Config, MySQLSource, TargetConfig
from replicator.copy.inventory import is_among
from replicator.copy.scope import Scope
from replicator.copy.state import CopyState, as_patterns
from replicator.source.look_ahead import statements_between
from replicator.source.server import Source
from replicator.tools.preflight.findings import Level
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.log import Log
from thl.mysql.sql import Name, summarize

ACCOUNTS: Final = Name("mysql", "user")  # stands for every account

_READ_FOR_S: Final = 20


class Backlog:
    """What a target has yet to apply: the THL past its checkpoint, then the binlog. Read once, when first asked."""

    def __init__(
        self, config: Config, target: TargetConfig, thl: Log, checkpoint: Checkpoint | None, *, folds_case: bool
    ) -> None:
        assert isinstance(config.source, MySQLSource)
        self._source, self._thl, self._checkpoint = config.source, thl, checkpoint
        copies = config.source.start == "snapshot"
        # The target is to get a copy that has not been taken yet: the log's first, or one of its own.
        self.is_snapshot = copies and not checkpoint and (not thl.identity() or needs_own_copy(config, target, thl))
        state = CopyState.loads(checkpoint.copies if checkpoint and copies else "")
        self._later_copies = Scope(state, [as_patterns(target.do, target.ignore)], lambda: folds_case)
        self._is_read_whole = False
        self._deadline = 0.0

    def changes(self, name: Name) -> bool:
        return self.is_snapshot or self._later_copies.lacks(name) or is_among(name, self._changed)

    @property
    def certainty(self) -> Level:
        """The level of a difference that `changes` did not explain. The unread rest of a long backlog still may."""
        return Level.PROBLEM if self._is_read_whole else Level.WARNING

    @cached_property
    def _changed(self) -> set[Name]:
        changed: set[Name] = set()
        self._deadline = time.monotonic() + _READ_FOR_S
        try:
            for summary in map(summarize, self._statements()):
                if summary.kind in ("USER", "ROLE"):
                    changed.add(ACCOUNTS)
                elif summary.is_ddl and (summary.kind != "DATABASE" or summary.verb == "DROP"):
                    changed.update(map(Name.lower, summary.objects))
            self._is_read_whole = True
        except ReplicatorError:  # too long, or unreadable for a cause that other checks report
            pass
        return changed

    def _statements(self) -> Iterator[Statement]:
        position, seqno = (self._checkpoint.position, self._checkpoint.seqno) if self._checkpoint else (None, -1)
        if self._thl.identity() and seqno <= (high := self._thl.span()[1]):
            for event in self._thl.events(seqno + 1, high) if seqno < high else ():
                self._stop_if_late()
                yield from (change for change in event.changes if isinstance(change, Statement))
            with self._thl.cursor(high + 1) as cursor:
                position = cursor.position
        with Source(self._source, pulse=self._stop_if_late) as source:
            start = source.resume_from(position) if position else source.starting_position(self._source.start)
            yield from statements_between(source, start, source.current_position())

    def _stop_if_late(self) -> None:
        if time.monotonic() > self._deadline:
            raise ReplicatorError("The backlog is too long to read.")
