"""Makes one step out of the transforms that only change statements."""

from collections.abc import Callable, Sequence

from thl.events import Change, Event, Statement
from thl.mysql.sql import Summary, summarize

# From a statement, its summary and its event, to the statements that take its place.
StatementStep = Callable[[Statement, Summary, Event], Sequence[Statement]]


class Statements:
    """The step that passes each statement through these, in order. An event with only rows costs it one test."""

    def __init__(self, *steps: StatementStep) -> None:
        self._steps = steps

    def __call__(self, event: Event, _ending: Event) -> Event:
        if Statement not in map(type, event.changes):
            return event
        return event._replace(changes=tuple(each for change in event.changes for each in self._all(change, event)))

    def _all(self, change: Change, event: Event) -> Sequence[Change]:
        if not isinstance(change, Statement) or change.is_savepoint:
            return [change]
        statements, summary = [change], summarize(change)
        for step in self._steps:
            summaries = [summary if each is change else summarize(each) for each in statements]
            statements = [result for pair in zip(statements, summaries, strict=True) for result in step(*pair, event)]
        return statements
