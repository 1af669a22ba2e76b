"""A transaction that commits by itself: a large one, or one with statements or non-transactional tables."""

from functools import partial
from itertools import groupby
from typing import Final, cast

from appliers.interface import Batch, Checkpoint
from appliers.mysql.failures import FAILURES, blaming, raise_if_passing, unless_it_fails
from appliers.mysql.server import quote
from appliers.mysql.statements import StatementReplayer
from appliers.mysql.steps import Step
from appliers.mysql.writer import BEGIN, ROLLBACK, Writer
from thl.events import Change, Event, Rows, Statement
from thl.sql import summarize

_SAVEPOINT: Final = Step(b"SAVEPOINT thl_fragment")
_BACK_TO_SAVEPOINT: Final = Step(b"ROLLBACK TO thl_fragment")


class Solo:
    """Takes one fragment at a time."""

    def __init__(self, writer: Writer, statements: StatementReplayer) -> None:
        self._writer, self._statements = writer, statements
        self._ordinal = 0  # changes so far in the transaction

    def apply(self, batch: Batch) -> None:
        [event] = batch.events
        metadata = event.metadata or {}
        if not event.last_frag and not metadata.keys() - {"snapshot"} and self._send_fast(event):
            return
        self._writer.settle()
        with blaming(event):
            if not event.fragno:
                self._writer.run([BEGIN])
            if "whole_table" in metadata and not event.fragno:  # an earlier try may have left rows
                for rows in self._writer.rows([event])[:1]:
                    self._writer.run([Step(f"DELETE FROM {quote(rows.table.schema, rows.table.name)}".encode())])
            if "restart" in metadata and not event.fragno:
                self._statements.source_restarted()
            for is_rows, changes in groupby(event.changes, lambda change: type(change) is Rows):
                if is_rows:
                    self._apply_rows(event._replace(changes=tuple(changes)))
                else:
                    for change in changes:
                        self._replay(change, event)
            if event.last_frag:
                self._finish(event, batch.after)

    def _send_fast(self, event: Event) -> bool:
        """If the fragment allows it, under a savepoint from which to redo it plainly."""
        writer = self._writer
        rows = writer.rows([event])
        if len(rows) < len(event.changes) or not all(map(writer.can_undo, rows)):
            return False
        if (steps := writer.fast_steps(rows)) is None:
            return False
        writer.settle()
        self._ordinal += len(rows)
        writer.send([*([] if event.fragno else [BEGIN]), _SAVEPOINT, *steps], otherwise=partial(self._redo, event))
        return True

    def _redo(self, event: Event) -> None:
        with blaming(event):
            self._writer.run([_BACK_TO_SAVEPOINT])
            self._run_rows(self._writer.rows([event]), undoable=True)

    def _apply_rows(self, event: Event) -> None:
        rows = self._writer.rows([event])
        self._ordinal += len(event.changes)
        self._run_rows(rows, undoable=all(self._writer.planner.target(r.table).transactional for r in rows))

    def _run_rows(self, rows: list[Rows], *, undoable: bool) -> None:
        writer = self._writer
        try:
            writer.run([*([_SAVEPOINT] if undoable else []), *writer.planner.plain_steps(rows)])
        except FAILURES as error:
            raise_if_passing(error)
            failure: Exception = error
            with unless_it_fails():
                if undoable:
                    writer.run([_BACK_TO_SAVEPOINT])
                    failure = writer.diagnose(rows, error)
                else:
                    failure = writer.diagnose_lasting(rows, error)
            raise failure from None

    def _replay(self, change: Change, event: Event) -> None:
        self._ordinal += 1
        if isinstance(change, Statement):
            objects = summarize(change).objects
            if objects and all(name.schema == self._writer.own_schema for name in objects):
                return
        if self._statements.replay(cast(Statement, change), event, self._ordinal - 1):
            self._writer.planner.forget()

    def _finish(self, event: Event, checkpoint: Checkpoint) -> None:
        if event.metadata and "rollback" in event.metadata:
            self._writer.run([ROLLBACK, BEGIN])
        self._statements.finish(event)
        self._writer.run([self._writer.checkpoint_step(checkpoint)])
        self._writer.commit(checkpoint)
        self._ordinal = 0
