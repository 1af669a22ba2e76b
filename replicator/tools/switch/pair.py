"""The source and the target of a switch, and the service between them."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from appliers.interface import Checkpoint
from replicator.config import Config, TargetConfig, load
from replicator.source.server import Source
from replicator.tools.switch.journal import Journal
from replicator.tools.switch.site import Site
from thl.errors import ReplicatorError
from thl.mysql.client.listing import SYSTEM_SCHEMAS
from thl.mysql.client.login import Login
from thl.mysql.client.programs import Program
from thl.mysql.peers import Peer, is_same_server
from thl.mysql.sql import Name
from thl.position import Position

Ask = Callable[..., Any]  # a verb of the control socket, with its arguments

_POLL_S: Final = 0.002
_QUIET_AFTER_S: Final = 0.05


def choose_target(config: Config, name: str | None, journal: Journal | None) -> TargetConfig:
    target = config.replica_named(name)
    if journal and journal.target != target.name:
        raise ReplicatorError(f"A switch was cut short. Finish it first: `trepctl switch -target {journal.target}`.")
    if target.rules:
        raise ReplicatorError(
            f"Target {target.name} has rules that change its tables, so it cannot take the source's place."
        )
    return target


def choose_source(config: Config, upstream: Path | None, journal: Journal | None, ask: Ask) -> Login:
    """After a failover, the server that extraction reads. A switch that was cut short must not need the service."""
    source = (load(upstream) if upstream else config).mysql_source()
    address = journal.source if journal else ask("status")["pipelineSource"]
    return next((login for login in source.logins() if login.address == address), source)


class Pair:
    """Connections to both servers. `limit_s` bounds each wait, for a lock or for the target."""

    def __init__(
        self, stack: ExitStack, config: Config, entry: TargetConfig, source: Login, ask: Ask, limit_s: float
    ) -> None:
        assert entry.replica
        self.stack, self.config, self.entry, self.ask, self.limit_s = stack, config, entry, ask, limit_s
        self.source = Site(source, stack, limit_s)
        self.target = Site(entry.replica.login, stack, limit_s)
        self.wanted = entry.plans(self.source.server.folds_case).wanted

    @cached_property
    def binlog(self) -> Source:
        return self.stack.enter_context(Source(self.source.login))

    @cached_property
    def way_back(self) -> Peer | None:
        """The service from the target to the source. Of several, one that is running."""
        leading_back = [peer for peer in self.source.peers if is_same_server(peer.origins[-1], self.target.name)]
        return max(leading_back, key=lambda peer: bool(self.source.applier_of(peer)), default=None)

    @cached_property
    def schemas(self) -> list[str]:
        """The source's, as far as they are replicated."""
        names = [name for (name,) in self.source.rows("SHOW DATABASES")]
        return [name for name in names if name not in SYSTEM_SCHEMAS and self.wanted.wants_schema(name)]

    @property
    def triggers(self) -> list[Program]:
        """The source's, on replicated tables."""
        return [each for each in self.source.programs if each.kind == "TRIGGER" and self.wanted.wants(*each.follows)]

    def enabled_events(self) -> list[Name]:
        return [event for event in self.source.enabled_events() if event.schema in self.schemas]

    def lagging_counters(self, on_source: dict[Name, int]) -> dict[Name, int]:
        """Of the source's counters, those that the target has not reached. It would hand out an old value again."""
        fold = self.target.server.fold
        theirs = {fold(table): value for table, value in self.target.counters(self.schemas).items()}
        wanted = {table: value for table, value in on_source.items() if self.wanted.wants(*table)}
        return {table: value for table, value in wanted.items() if theirs.get(fold(table), value) < value}

    def catch_up(self, deadline: float) -> Position:
        """Waits until the target has committed all that the source has now. Returns where that is."""
        goal, began = self.binlog.current_position(), time.monotonic()
        while True:
            stored = self.ask("position", target=self.entry.name)
            reached = Checkpoint.from_dict(stored).position if stored else Position("", 0)
            if reached.server == goal.server and not reached.in_snapshot:
                is_slow = time.monotonic() - began > _QUIET_AFTER_S  # perhaps only a new binlog file lies between
                if reached.order >= goal.order or (is_slow and self.binlog.is_quiet_between(reached, goal)):
                    return goal
            progress = self.ask("progress", target=self.entry.name)
            if progress["state"].startswith("OFFLINE"):
                raise ReplicatorError(
                    progress["error"] or f"Target {self.entry.name} is offline. Run `trepctl online`."
                )
            if time.monotonic() > deadline:
                raise ReplicatorError(
                    f"Target {self.entry.name} did not catch up within {self.limit_s:g} s: it is at {reached}, and "
                    f"the source at {goal}. See `trepctl status`, or allow more with -limit."
                )
            time.sleep(_POLL_S)
