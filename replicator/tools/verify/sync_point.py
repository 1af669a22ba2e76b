"""Brings both servers to one position, and opens a transaction on each that sees it.

1. The service is told to hold the target where it is.
2. A consistent view starts on the source, and the hold moves on to the view's position.
3. The target's transaction begins once its checkpoint is there.
4. The checkpoint is read again, so that the two agree is seen and not assumed. Then the hold may end.

For a target that will be there much later, `view` and `visit` take the two servers apart: the view ends at once, and
the target is read while it is held at the view's position.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Final, NamedTuple

from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.control import socket
from replicator.copy.consistent_view import View, Viewer, pin
from replicator.copy.state import NOTHING, CopyState
from replicator.source.server import Source
from replicator.tools.verify.side import Side
from thl.errors import ReplicatorError, RetryableError
from thl.mysql.client.server import Connection, query
from thl.mysql.sql import Name
from thl.position import Position

_POLL_S: Final = 0.02
_SLOWEST_POLL_S: Final = 1
_RENEW_EVERY_S: Final = 1
_TELL_AFTER_S: Final = 3
_ATTEMPTS: Final = 5
_NOWHERE: Final = Position("", 0)  # before every transaction


class Readers(NamedTuple):
    """A transaction on each server, both at one position."""

    source: View
    target: Connection
    seqno: int


class SyncPoint:
    """Opens `Readers` for one target. `tell` hears what it is waiting for."""

    def __init__(
        self,
        config: Config,
        target: TargetConfig,
        source: Source,
        sides: tuple[Side, Side],
        tell: Callable[[str], None],
    ) -> None:
        self._config, self._target, self._source, self._tell = config, target, source, tell
        self._source_side, self._target_side = sides
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._renewer: threading.Thread | None = None
        self._unvisited: deque[Position] = deque()  # of each `view`. The target is held at the first
        self.viewer = self._source_side.stack.enter_context(closing(Viewer(source, tell)))
        self._source_side.stack.callback(self.release)

    @contextmanager
    def readers(self, names: Collection[Name], on_target: Collection[Name], *, pinned: bool) -> Iterator[Readers]:
        """The target stays at the position until `release`, or for seconds after this process dies.

        With `pinned`, those tables keep their definitions on both servers.
        """
        for attempts_left in reversed(range(_ATTEMPTS)):
            with ExitStack() as stack:
                view = self._open_view(stack, names)
                if not pinned:
                    view.allow_ddl()
                self._await(view.position)
                reader = self._target_side.reader
                query(reader, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
                for name in on_target if pinned else ():
                    pin(reader, name)
                try:
                    seqno = self.confirm(view.position)
                except RetryableError:
                    if attempts_left:
                        continue
                    raise
                self._refuse_unfinished(names)
                with self._source_side.killing(view.reader, view.holder), self._target_side.killing(reader):
                    yield Readers(view, reader, seqno)
                query(reader, "ROLLBACK")
                return

    @contextmanager
    def view(self, names: Collection[Name]) -> Iterator[View]:
        """The target will not pass its position before the matching `visit`, or `release`."""
        with self.viewer.open(names, lambda: None if self._unvisited else self._hold(_NOWHERE)) as view:
            if not self._unvisited:
                self._keep_at(view.position)
            self._unvisited.append(view.position)
            with self._source_side.killing(view.reader, view.holder):
                yield view

    def is_due(self) -> bool:
        """Whether `visit` need not wait."""
        reached, _ = self._reached()
        return bool(reached and self._source.is_quiet_between(reached, self._unvisited[0]))

    @contextmanager
    def visit(self, names: Collection[Name]) -> Iterator[int]:
        """Inside, the target stands at the position of the oldest `view` that has had no visit. Gives its seqno."""
        position = self._unvisited[0]
        self._await(position)
        seqno = self.confirm(position)
        self._refuse_unfinished(names)
        with self._target_side.killing(self._target_side.reader):
            yield seqno
        self.confirm(position)
        self._unvisited.popleft()
        if self._unvisited:
            self._keep_at(self._unvisited[0])
        else:
            self.release()

    def _refuse_unfinished(self, names: Collection[Name]) -> None:
        checkpoint = self._target_side.checkpoint(self._target, self._config.service)
        state = CopyState.loads(checkpoint.copies if checkpoint else "")
        missing = {name for name, table in state.tables.items() if table.is_absent or table.is_partial}
        if len(state.covered) > 1 or NOTHING in state.covered or missing & set(map(self._source.server.fold, names)):
            raise ReplicatorError(
                f"Target {self._target.name} is being copied or repaired. Wait with `trepctl wait -state ONLINE`."
            )

    def _open_view(self, stack: ExitStack, names: Collection[Name]) -> View:
        self._await(self._source.current_position())  # so that the source's transaction need not last through the lag
        stack.callback(self.release)
        view = stack.enter_context(self.viewer.open(names, lambda: self._hold(_NOWHERE)))
        self._keep_at(view.position)
        return view

    def _keep_at(self, position: Position) -> None:
        self._stop_renewing()
        self._hold(position)
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, args=(position, self._released), daemon=True)
        self._renewer.start()

    def _stop_renewing(self) -> None:
        self._released.set()
        if self._renewer:  # or it could put an old hold in the place of the next
            self._renewer.join()

    def confirm(self, position: Position) -> int:
        """That the target has not moved, so all that was read from it so far is of that position. Returns its seqno."""
        reached, seqno = self._reached()
        if not (reached and self._source.is_quiet_between(reached, position)):
            raise RetryableError(f"Target {self._target.name} did not stay at {position}. Is the service restarting?")
        return seqno

    def release(self) -> None:
        self._stop_renewing()
        self._unvisited.clear()
        with suppress(ReplicatorError):
            self._hold(None)

    def _hold(self, position: Position | None) -> None:
        with suppress(socket.NotRunning):  # then nothing here moves the target
            self._ask("hold", token=self._token, position=position[:2] if position else None)

    def _renew(self, position: Position, released: threading.Event) -> None:
        while not released.wait(_RENEW_EVERY_S):
            with suppress(ReplicatorError):
                self._hold(position)

    def _ask(self, verb: str, **arguments: object) -> dict[str, str]:
        answer: dict[str, str] = socket.ask(self._config.thl.dir, verb, {"target": self._target.name, **arguments}, 2)
        return answer

    def _reached(self) -> tuple[Position | None, int]:
        """No position while the checkpoint's does not say where in this source's binlog the target is."""
        if not (checkpoint := self._target_side.checkpoint(self._target, self._config.service)):
            return None, -1
        at = checkpoint.position
        known = at.server == self._source.server.identity and not at.by_gtid and not at.in_snapshot
        return at if known else None, checkpoint.seqno

    def _await(self, position: Position) -> None:
        began, before = time.monotonic(), None
        while True:
            self._source.pulse()
            obstacle = self._obstacle()  # first, so that the checkpoint is no older
            reached, seqno = self._reached()
            if reached and reached.order >= position.order:
                return
            if reached and (obstacle or reached == before) and self._source.is_quiet_between(reached, position):
                return
            if obstacle:
                raise ReplicatorError(
                    f"Target {self._target.name} is behind the source, at seqno {seqno}, so the two cannot be "
                    f"compared until it catches up. {obstacle}"
                )
            if (waited_s := time.monotonic() - began) > _TELL_AFTER_S:
                self._tell(f"target {self._target.name} to reach {position}")
            before = reached
            time.sleep(min(_SLOWEST_POLL_S, _POLL_S * (1 + waited_s)))

    def _obstacle(self) -> str:
        try:
            progress = self._ask("progress")
        except socket.NotRunning as error:
            return str(error)
        if progress["state"] == "STANDBY":
            raise ReplicatorError("This process is a standby. Run the command on the leader's host.")
        if progress["state"].startswith("OFFLINE"):
            return progress["error"] or "It is offline: run `trepctl online`."
        return ""
