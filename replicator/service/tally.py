"""How many rows and statements a target has committed. Counting rows takes a walk over their images."""

from collections import deque
from collections.abc import Sequence

from thl.errors import ReplicatorError
from thl.events import ACTION_NAMES, Event, Rows, Statement
from thl.rows import count
from thl.sql import summarize


class Tally:
    def __init__(self) -> None:
        self.totals = dict.fromkeys([*ACTION_NAMES, "DDL"], 0)
        self._pending: deque[tuple[int, str, int]] = deque()  # seqno, kind, how many

    def sent(self, events: Sequence[Event]) -> None:
        add = self._pending.append
        for event in events:
            for change in event.changes:
                if type(change) is Rows:
                    try:
                        add((event.seqno, ACTION_NAMES[change.action], count(change)))
                    except ReplicatorError:  # images that only a server can walk
                        add((event.seqno, ACTION_NAMES[change.action], 1))
                elif type(change) is Statement and summarize(change).is_ddl:
                    add((event.seqno, "DDL", 1))

    def committed(self, seqno: int) -> None:
        pending, totals = self._pending, self.totals
        while pending and pending[0][0] <= seqno:
            _, kind, number = pending.popleft()
            totals[kind] += number

    def rolled_back(self) -> None:
        self._pending.clear()
