"""Copies to a target that has joined the log: of tables that it lacks, and of those that an operator names.

They are not in the log, since a standby could not give them the same seqnos. A piece goes to the applier between two
transactions, under the seqno of the first, and the copy's state travels in the checkpoint.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from appliers.interface import Applier, Batch, Checkpoint
from replicator.apply.copy_requests import Request, Requests, connect_to, is_copied, repair_file_name
from replicator.apply.target_catalogue import TargetCatalogue
from replicator.apply.transforms.chain import Chain
from replicator.config import Config, MySQLSource, TargetConfig
from replicator.copy.copier import Copier
from replicator.copy.loader import Destination
from replicator.copy.order import reachable
from replicator.copy.pieces import Part, Piece
from replicator.copy.reader import Reading
from replicator.copy.repair import Repairer
from replicator.copy.scope import Scope
from replicator.copy.state import NOTHING, CopyState, Patterns, Phase, TableCopy, as_patterns
from replicator.extract.log_end import LogEnd
from replicator.progress import Progress
from replicator.rules.foreign_keys import ForeignKey, as_on_source
from replicator.schema import SchemaHistory
from replicator.source.server import Source
from thl.errors import ReplicatorError, RetryableError, some
from thl.events import Change, Event, Metadata, Rows, Statement
from thl.log import Log
from thl.mysql.bookkeeping import IDEMPOTENT
from thl.mysql.client.errors import explained
from thl.mysql.client.server import Connection
from thl.mysql.client.session import open_session
from thl.mysql.sql import Name, summarize
from thl.mysql.sql.editing import mentions
from thl.position import Position

log = logging.getLogger(__name__)


def copies_by_itself(config: Config) -> bool:
    return isinstance(config.source, MySQLSource) and config.source.start == "snapshot"


def lacking_everything(start: Checkpoint) -> Checkpoint:
    """For a target that joins the log there, and is to get a copy of its own."""
    return start._replace(copies=CopyState(covered=[NOTHING]).dumps())


def moved(stored: Checkpoint | None, checkpoint: Checkpoint) -> Checkpoint:
    """For a checkpoint that an operator sets. No frontier holds there, so unfinished tables start over."""
    with suppress(ReplicatorError):
        state = CopyState.loads(stored.copies if stored else "")
        for name, table in state.tables.items():
            if table.is_partial or table.indexes:
                state.tables[name] = TableCopy(Phase.REPAIRING if table.phase is Phase.REPAIRING else Phase.STALE)
        state.covered = [] if NOTHING in state.covered else state.covered
        return checkpoint._replace(copies=state.dumps() if state != CopyState() else "")
    return checkpoint


class TargetCopies(Destination):
    """Stands between one target's stage and its applier, for as long as the applier is open.

    `apply` gives the applier a batch as it is. `pulse` raises if the stage is to stop at once.
    """

    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        applier: Applier,
        chain: Chain,
        logs: tuple[Log, LogEnd, SchemaHistory],
        start: Checkpoint,
        requests: Requests,
        apply: Callable[[Batch], None],
        pulse: Callable[[], None],
    ) -> None:
        self._config, self._target, self._applier, self._chain = config, target, applier, chain
        self._thl, self._log_end, history = logs
        self._requests, self._apply, self._pulse = requests, apply, pulse
        self._catalogue = TargetCatalogue(target.replica.login) if target.replica else None
        self.repairs = self._catalogue is not None
        stored = applier.checkpoint or start
        self._state = state = CopyState.loads(stored.copies)
        self._scope = Scope(state, [as_patterns(target.do, target.ignore)], lambda: bool(history.folds_case()))
        self._adopts = copies_by_itself(config)
        self._take_up(is_new=not applier.checkpoint and start.position.in_snapshot)
        self.start = self._applied = start._replace(copies=self._text())
        reading = Reading(
            self._connect,
            *(config.thl.dir, self._thl.keys, config.copy),
            with_accounts=self.repairs,
            delayed=bool(target.delay),
            takes=lambda name: is_copied(name, config.service),
            hides=lambda table, column: column.lower() in chain.plans.of(table).hidden,
            announce=self._log_end.announce,
        )
        self._copier = Copier(self._scope, self, reading, history.stored_code_at, pulse, adopts=self._adopts)
        self._fragno, self._in_transaction = 0, False
        self._piece = 0  # grows from one transaction to the next, across restarts too
        self._loading: Piece | None = None
        self._session: Connection | None = None
        self._repairer: Repairer | None = None
        chain.ignores_unknown_xa = bool(state.began)

    def _take_up(self, *, is_new: bool) -> None:
        """Brings the stored state in line with the config."""
        state, [wanted] = self._state, self._scope.patterns
        state.began = state.began or int(is_new)
        if not self._adopts:
            state.covered = []
        elif all(_is_within(wanted, each) for each in state.covered):
            state.covered = [wanted]
        elif wanted not in state.covered:
            state.covered.append(wanted)
        for name, table in list(state.tables.items()):
            if not self._scope.wants(name):
                del state.tables[name]
            elif table.phase is Phase.LOADING and not self._applier.commits_exactly:  # it may have more than we know
                state.tables[name] = TableCopy(Phase.STALE)
        state.touch()

    def _text(self) -> str:
        return self._state.dumps() if self._state.covered or self._state.tables or self._state.began else ""

    def _connect(self, pulse: Callable[[], None]) -> Source:
        source = connect_to(self._config, self._applied.position.server)
        source.pulse = pulse
        return source

    def close(self) -> None:
        self._copier.close()
        if self._session:
            self._session.abort()

    @property
    def is_busy(self) -> bool:
        return bool(self._requests.pending) or self._scope.is_busy or bool(self._loading)

    @property
    def in_snapshot(self) -> bool:
        """The target is still loading the log's own copy, which comes first."""
        return (self._applier.checkpoint or self._applied).position.in_snapshot

    def progress(self) -> Progress | None:
        return self._copier.progress()

    # The log

    def portions(self, batch: Batch) -> Iterator[Batch]:
        """The batch in parts, each to be applied before the next is asked for. Between them it loads pieces.

        A transaction with a statement is a part of its own, since the state may change with it.
        """
        while True:
            piece = None if self._in_transaction else self._prepared()
            watching = self._scope.is_busy or (self._adopts and bool(self._chain.plans.wanted))
            self._chain.frontier = self._step if watching else None
            count = _count_before(piece, batch.events) if piece else len(batch.events)
            if piece and not count and (batch.events or _passes(batch.after.position, piece)):
                self._load(piece)
                continue
            if watching:
                first = next((n for n, event in enumerate(batch.events[:count]) if self._has_say(event)), count)
                count = min(count, first or 1)
            if count == len(batch.events):
                yield batch
                return
            now, batch = batch.split(count)
            yield now

    def _has_say(self, event: Event) -> bool:
        statements = (change for change in event.changes if type(change) is Statement and not change.is_savepoint)
        return any(self._scope.is_busy or mentions(statement, "RENAME", "EXCHANGE") for statement in statements)

    def _step(self, event: Event, _ending: Event) -> Event:
        if not self._scope.is_busy and not self._has_say(event):
            return event
        kept = tuple(each for change in event.changes for each in self._copier.changes(change, event.seqno))
        return event._replace(changes=kept)

    def stamped(self, batch: Batch) -> Batch:
        """With the state in its checkpoints. Rows can only make a table start over, which is safe to store early."""
        before, text = self._applied.copies, self._text()
        self._in_transaction = bool(batch.events) and not batch.events[-1].last_frag
        if not (text or before):
            self._applied = batch.after
            return batch
        self._applied = batch.after._replace(copies=before if self._in_transaction else text)
        return Batch(
            batch.before._replace(copies=text if len(batch.events) > 1 else before), batch.events, self._applied
        )

    def idle(self, read_to: Position) -> bool:
        """The target has all of the log, which has all of the binlog before `read_to`. Whether it loaded a piece."""
        piece = self._prepared()
        if piece and read_to.server == piece.position.server and read_to.order >= piece.position.order:
            self._load(piece)
            return True
        return False

    def _prepared(self) -> Piece | None:
        """Takes up new requests, and gives the next piece."""
        position = self._applied.position
        if position.in_snapshot or not (self.is_busy or self._state.unchecked):
            return None
        accepted = len(self._requests.pending)
        for request in self._requests.pending[:accepted]:
            self._accept(request)
        self._copier.settle()
        piece = None if position.by_gtid else self._copier.next_piece(position)
        if self._text() != self._applied.copies:
            self.write([])
        if accepted:
            self._applier.flush()
            del self._requests.pending[:accepted]
        return piece

    def _accept(self, request: Request) -> None:
        state, plans = self._state, self._chain.plans
        self._applier.flush()
        if request.kind in ("copy", "repair"):
            state.rate, state.rows = request.rate, state.rows if state.tables else 0
            state.saved_to = state.saved_to if state.tables else ""
        present = self._catalogue.present([plans.of(name).target for name in request.tables]) if self._catalogue else ()
        for name, is_view in request.tables.items():
            table = state.tables.get(name)
            is_ours = table and table.phase in (Phase.STALE, Phase.LOADING, Phase.INDEXING)
            if request.kind == "copy":
                state.put(name, TableCopy(Phase.STALE, is_view=is_view))
            elif request.kind == "suspend":
                self._copier.changes.start_over(name)
            elif request.kind == "whole":
                state.put(name, TableCopy(Phase.STALE if is_ours else Phase.REPAIRING, whole=True))
            elif not is_ours and plans.of(name).target not in present:
                state.put(name, TableCopy(Phase.NEW))
            elif not is_ours:
                state.put(name, TableCopy(Phase.REPAIRING if table and table.is_partial else Phase.QUEUED))
        self._copier.upset()

    def after_failure(self, error: ReplicatorError) -> ReplicatorError:
        """The error to raise. It is one to retry, if a repair can take another way round it.

        A queued table that has drifted takes its turn at once. Stale rows beyond a frontier may be in the way of a
        unique or foreign key; then the table and all that its foreign keys link it with are repaired in one piece.
        """
        stored = self._applier.checkpoint
        tables = CopyState.loads(stored.copies).tables if stored and self.repairs else {}
        if not tables or isinstance(error, RetryableError) or not (touched := self._touched(error, set(tables))):
            return error
        if queued := [name for name in touched if name in tables and tables[name].phase is Phase.QUEUED]:
            self._requests.pending.append(Request("suspend", dict.fromkeys(queued, False)))
            return RetryableError(f"{queued[0]} has drifted, and is repaired next.")
        edges = [(self._scope.fold(key.child), self._scope.fold(key.parent)) for key in self.foreign_keys(flush=False)]
        linked = reachable(touched, [*edges, *((parent, child) for child, parent in edges)])
        linked = {name for name in linked if self._scope.wants(name)}
        unfinished = [tables[name] for name in linked if name in tables]
        is_in_way = any(
            t.phase is Phase.REPAIRING or (len(linked) > 1 and t.phase is not Phase.QUEUED) for t in unfinished
        )
        if not is_in_way or sum(table.whole for table in unfinished) == len(linked):
            return error
        self._requests.pending.append(Request("whole", dict.fromkeys(linked, False)))
        return RetryableError(f"{min(linked)} cannot be repaired in pieces, and is read in one. {error}")

    def _touched(self, error: ReplicatorError, unfinished: set[Name]) -> set[Name]:
        if self._loading:
            return {part.listed.name for part in self._loading.parts}
        names: set[Name] = set()
        for event in () if error.seqno is None else self._thl.events(error.seqno, error.seqno):
            if "xa" in (event.metadata or ()):
                return unfinished
            for change in event.changes:
                if isinstance(change, Rows):
                    names.add(Name(change.table.schema, change.table.name))
                elif isinstance(change, Statement):
                    names.update(summarize(change).objects)
        return set(map(self._scope.fold, names))

    # Pieces

    def _load(self, piece: Piece) -> None:
        self._applier.flush()
        self._loading = piece
        self._copier.load(piece)
        self._applier.flush()
        while self._repairer and self._repairer.found:
            name, counts = self._repairer.found.popitem()
            self._requests.repaired.setdefault(name, Counter()).update(counts)
        self._loading = None
        if not self._scope.is_busy:
            log.info("Target %s has all that was to be copied or repaired", self._target.name)

    def _event(self, changes: Sequence[Change], last: bool = True, *, whole_table: bool = False) -> Event:
        at, metadata = self._applied, Metadata(snapshot=self._state.rows, piece=self._piece)
        if whole_table:
            metadata["whole_table"] = True
        place = (at.seqno, self._fragno, last, at.epoch, time.time(), at.source_id, self._server_id())
        file, offset, *_ = at.position
        return Event(*place, file, offset, offset, 0, -1, "", tuple(changes), metadata)

    def _server_id(self) -> int:
        return self._log_end.last.server_id if self._log_end.last else 0

    def write(self, changes: Sequence[Change], *, last: bool = True, whole_table: bool = False) -> None:
        self._pulse()
        if not self._fragno:
            self._piece = max(self._piece + 1, time.time_ns() // 1000)
        if is_ddl := bool(changes) and isinstance(changes[0], Statement):
            self._applier.flush()  # a step may ask the target about what came before
            changes = self._chain.transform(self._event(changes)).changes
            changes = [each._replace(options={**each.options, IDEMPOTENT: 1}) for each in changes]  # type: ignore[union-attr, call-arg]
        event = self._event(changes, last, whole_table=whole_table and not is_ddl)
        before = self._applied
        self._applied = before._replace(copies=self._text()) if last else before
        self._apply(Batch(before, [event] if changes or self._fragno else [], self._applied))
        self._fragno = 0 if last else self._fragno + 1

    def rows_of(self, part: Part, phase: Phase) -> Iterable[Rows]:
        def wanted() -> Iterator[Rows]:
            for rows in part.events():
                yield from self._chain.transform(self._event([rows])._replace(fragno=0)).changes  # type: ignore[misc]

        if phase is not Phase.REPAIRING:
            return wanted()
        assert self._target.replica
        login = self._target.replica.login
        self._state.saved_to = self._state.saved_to or repair_file_name()
        saved = self._applier.target.state_dir / self._state.saved_to
        if not self._repairer or self._requests.saved_to != str(saved):
            with explained(f"reading the tables of {login.address}"):
                self._session = self._session or open_session(login)
                self._repairer = Repairer(self._session, saved, self._pulse)
            self._requests.saved_to = str(saved)
        return self._repairer.changes(part, self._chain.plans.of(part.listed.name), wanted)

    def foreign_keys(self, *, flush: bool = True) -> list[ForeignKey]:
        if not self._catalogue:
            return []
        if flush:
            self._applier.flush()
        return as_on_source(self._catalogue.foreign_keys(), self._chain.plans)

    def refuse_taken(self, objects: Sequence[tuple[str, Name]]) -> None:
        plans = self._chain.plans
        if not self._catalogue or plans.rules.shared:
            return
        tables = {plans.of(name).target: name for kind, name in objects if kind in ("TABLE", "VIEW")}
        programs = [
            (kind, Name(plans.schema(n.schema), n.name)) for kind, n in objects if kind not in ("TABLE", "VIEW")
        ]
        if taken := [str(tables[name]) for name in sorted(self._catalogue.present(list(tables)))]:
            raise ReplicatorError(
                f"It already has {some(taken)}, and a copy replaces nothing unasked. Keep the "
                f"table and correct its rows with `trepctl repair {taken[0]}`, replace it with `trepctl copy "
                f"{taken[0]}`, or leave it out with the target's `ignore`."
            )
        for kind, name in self._catalogue.programs(programs):
            raise ReplicatorError(
                f"It already has {kind.lower()} {name}, and a copy replaces nothing unasked. Drop it there, and run "
                "`trepctl online`."
            )


def _is_within(inner: Patterns, outer: Patterns) -> bool:
    """Whether one filter plainly passes nothing that the other does not."""
    (do, ignore), (outer_do, outer_ignore) = inner, outer
    return set(ignore) >= set(outer_ignore) and (not outer_do or (bool(do) and set(do) <= set(outer_do)))


def _count_before(piece: Piece, events: Sequence[Event]) -> int:
    later = (n for n, event in enumerate(events) if Position(event.file, event.end).order > piece.position.order)
    return next(later, len(events))


def _passes(position: Position, piece: Piece) -> bool:
    return position.server == piece.position.server and position.order > piece.position.order
