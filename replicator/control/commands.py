"""What an operator can do to the running service. Each action is logged, and returns notes for the operator."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

import pymysql

from appliers.interface import Checkpoint
from replicator.apply.rewind.rewind import Refusal
from replicator.apply.stage import TargetStage
from replicator.config import MySQLSource
from replicator.control import copies
from replicator.control.monitor import Monitor
from replicator.control.rewind import RewindCommand
from replicator.extract.extractor import Extractor
from replicator.orders import Order, Skips
from replicator.orders.limits import AnyLimit, Limit, limit_from
from replicator.source import heartbeat
from replicator.source.server import Source
from replicator.stage import Stage, State
from thl.errors import ReplicatorError
from thl.log.purge import Purger
from thl.mysql.client.login import Login

log = logging.getLogger(__name__)

_ONLINE_WITHIN_S: Final = 5
_OFFLINE_WITHIN_S: Final = 60
_STORED_WITHIN_S: Final = 5
_SOURCE_ANSWERS_WITHIN_S: Final = 1


class Commands:
    """The commands of `trepctl` that change something. They run one at a time, and only on the leader."""

    def __init__(self, monitor: Monitor, *, once: bool) -> None:
        self._monitor, self._stages, self._once = monitor, monitor.stages, once

    def online(
        self,
        target: str | None = None,
        skip: Sequence[Sequence[int]] = (),
        limit: Sequence[Any] | None = None,
        no_delay: bool = False,
        from_event: Sequence[Any] | None = None,
        by: str = "",
    ) -> list[str]:
        """Replaces the orders of the stages that it starts. One that is online already keeps its own."""
        with self._acting():
            manual = self._manual(target)
            stages = [stage for stage in self._monitor.chosen(target) if stage not in manual]
            limited = [stage for stage in self._limited(target) if limit and stage not in manual]
            _wait(lambda: not any(stage.shown_state is State.STOPPING for stage in stages), _ONLINE_WITHIN_S)
            if busy := [stage for stage in stages if stage.shown_state is State.STOPPING]:
                raise ReplicatorError(f"{busy[0].name} is still going offline. Try `trepctl offline -immediate`.")
            skipping = self._skipping(target) if skip else None
            jump = self._jump(target, *from_event) if from_event else None
            self._require_offline(limited, "To stop it later instead, use `trepctl offline-deferred`.")
            starting = [stage for stage in stages if not stage.running]
            until = limit_from(*limit) if limit else None
            for stage in reversed(starting):  # targets first: an empty log asks them where to begin
                order = Order(
                    limit=until if stage in limited else None,
                    skip=Skips(tuple((first, last) for first, last in skip) if stage is skipping else ()),
                    no_delay=no_delay,
                    given_by=by,
                    given_at=time.time(),
                )
                stage.change_order(
                    partial(_replaced, order, stage.checkpoint if isinstance(stage, TargetStage) else None)
                )
                if isinstance(stage, Extractor):
                    stage.from_event = jump
                skips = f", skipping seqno {order.skip}" if order.skip else ""
                log.info("%s is put online by %s%s%s", stage.name, by, skips, f", until {until}" if order.limit else "")
                stage.start()
        _wait(lambda: all(stage.state is not State.CONNECTING or stage.error for stage in starting), _ONLINE_WITHIN_S)
        notes = _overtaken(
            until, {stage.name: stage.started_from for stage in limited if isinstance(stage, TargetStage)}
        )
        notes += [f"{stage.name} has auto_online = false. Name it with -target to start it." for stage in manual]
        if skipping and (had := skipping.started_from) and _is_past(had, skipping.order.skip):
            notes.append(f"{skipping.name} was at seqno {had.seqno} already, so nothing is skipped.")
        # A target that has not connected yet stores its order when it does, before it applies anything.
        notes += _store([stage for stage in stages if stage.state is State.ONLINE or stage.order.offline])
        return notes + [str(stage.error) for stage in starting if stage.error]

    def offline(self, target: str | None = None, immediate: bool = False, by: str = "") -> list[str]:
        def stopped(order: Order) -> Order:
            if order.offline:
                return order
            return replace(order, offline=True, limit=None, given_by=by, given_at=time.time())

        with self._acting():
            stages = self._monitor.chosen(target)
            for stage in stages:
                log.info("%s is put offline by %s%s", stage.name, by, ", at once" if immediate else "")
                stage.change_order(stopped)
                (stage.abort if immediate else stage.stop)()
            self._stages.log_end.announce()
        notes = _store(stages)
        if not _wait(lambda: not any(stage.shown_state is State.STOPPING for stage in stages), _OFFLINE_WITHIN_S):
            slow = next((stage for stage in stages if stage.running), stages[0])
            raise ReplicatorError(
                f"{slow.name} is still finishing after {_OFFLINE_WITHIN_S} s, and goes offline when it has. "
                "Use `trepctl wait -state OFFLINE`, or `trepctl offline -immediate` to roll its transaction back."
            )
        with self._stages.steering:
            for stage in stages:
                stage.dismiss_error()
        return notes

    def offline_deferred(self, limit: Sequence[Any], target: str | None = None, by: str = "") -> list[str]:
        with self._acting():
            until, stages = limit_from(*limit), self._limited(target)
            if not (running := [stage for stage in stages if stage.running]):
                raise ReplicatorError(f"{stages[0].name} is offline. Use `trepctl online` with an -until flag.")
            notes = _overtaken(
                until, {stage.name: stage.checkpoint for stage in running if isinstance(stage, TargetStage)}
            )
            for stage in running:
                log.info("%s is to go offline at %s, as %s orders", stage.name, until, by)
                stage.change_order(partial(_limited_to, until, by))
            self._stages.log_end.announce()
        return notes + _store(running)

    def copy(
        self,
        target: str | None,
        patterns: list[str],
        rate: int | None,
        repair: bool,
        dry_run: bool = False,
        by: str = "",
    ) -> dict[str, Any]:
        """Starts a copy or a repair, and puts the target online for it."""
        self._require_control()
        stage = self._only_target(target)
        request = copies.prepare(self._monitor.config, stage, patterns, rate, repair=repair)
        if not self._stages.extraction.running:
            raise ReplicatorError(
                "A copy needs the log to flow, and extraction is offline. Run `trepctl online` first."
            )
        if not dry_run:
            copies.submit(stage, request, by)
            self._stages.log_end.announce()
            if not stage.running:
                self.online(stage.target.name, by=by)
        tables = [str(name) for name in request.tables]
        return {"target": stage.target.name, "tables": tables, "replaces": bool(stage.target.replica)}

    def heartbeat(self, name: str) -> list[str]:
        self._require_control()
        heartbeat.send(self._source_login(), self._monitor.config.service, name)
        log.info("Sent heartbeat %s", name)
        return []

    def flush(self, limit_s: float | None) -> int:
        """The log's last seqno, once it has all that the source had committed when this was called."""
        self._require_control()
        self._source_login()
        extraction, log_end = self._stages.extraction, self._stages.log_end

        def is_offline() -> bool:
            """Not while a reload or a takeover is about to start it. Asked in this order, no moment lies between."""
            is_due = self._monitor.awaits_start(extraction) and not self._monitor.is_standby()
            return not (is_due or extraction.running)

        def has_all() -> bool:
            return not extraction.resync_wanted and log_end.caught_up

        extraction.resync_wanted = True
        done = _wait(lambda: is_offline() or has_all(), limit_s)
        if is_offline():
            raise ReplicatorError(f"{extraction.error or 'Extraction is offline.'} Run `trepctl online` first.")
        if not done:
            raise ReplicatorError(
                f"Wait timed out! The THL has reached seqno {log_end.seqno}. {extraction.error or ''}"
            )
        return log_end.seqno

    def position(self, target: str | None = None, seqno: int | None = None) -> dict[str, Any] | None:
        """The target's checkpoint, after moving it if `seqno` is given."""
        stage = self._only_target(target)
        if seqno is not None or not stage.running:
            with self._acting():
                self._require_offline([stage])
                if seqno is None:
                    stage.read_checkpoint()
                else:
                    stage.move_checkpoint(seqno)
        elif not stage.answered:
            raise ReplicatorError(f"{stage.name} has not been reached yet. {stage.error or 'Try again.'}")
        return stage.checkpoint.as_dict() if stage.checkpoint else None

    def rewind(self, seqno: int, target: str | None = None, by: str = "") -> dict[str, Any]:
        with self._acting():
            command = RewindCommand(self._stages, self._only_target(target), seqno, by)
            command.start()
        try:
            return command.wait()
        except Refusal:
            with self._acting():
                command.restore()
            raise

    def reset(self, thl: bool, db: bool, target: str | None = None) -> list[str]:
        with self._acting():
            targets = self._monitor.target_stages(target)
            self._require_offline(self._stages.all if thl else targets)
            for stage in targets if db else ():
                stage.reset_checkpoint()
            if thl:
                with Purger(self._monitor.config.thl.dir, self._stages.log.keys) as purger:
                    purger.everything()
                self._stages.log_end.forget()
                log.warning("The THL was deleted, as the operator asked")
        return []

    def source_position(self) -> str:
        """Where the source's binlog ends now, or NONE if it does not say so at once."""
        found = ["NONE"]

        def look() -> None:
            with suppress(ReplicatorError, pymysql.Error), Source(self._source_login()) as source:
                position = source.current_position()
                found[0] = f"{position.file}:{position.offset:016d}"

        if self._stages.extraction.state is State.ONLINE:
            looking = threading.Thread(target=look, name="Source position", daemon=True)
            looking.start()
            looking.join(_SOURCE_ANSWERS_WITHIN_S)
        return found[0]

    @contextmanager
    def _acting(self) -> Iterator[None]:
        with self._stages.steering:
            self._require_control()
            yield

    def _require_control(self) -> None:
        if self._once:
            raise ReplicatorError("This is a `replicator run --once`, which takes no orders. Stop it with Ctrl-C.")
        stages, monitor = self._stages.all, self._monitor
        if not _wait(lambda: monitor.is_standby() or not any(map(_is_starting, stages)), _ONLINE_WITHIN_S):
            raise ReplicatorError("The service is still starting. Try again in a moment.")
        if monitor.is_standby():
            raise ReplicatorError("This process is a standby. Run the command on the leader's host.")

    def _require_offline(self, stages: Sequence[Stage], otherwise: str = "") -> None:
        if online := [stage for stage in stages if stage.running]:
            first = online[0]
            alone = f" -target {first.target.name}" if isinstance(first, TargetStage) else ""
            raise ReplicatorError(f"{first.name} is online. Run `trepctl offline{alone}` first. {otherwise}".strip())

    def _manual(self, target: str | None) -> list[TargetStage]:
        """The stopped targets that start only when named, so that no `online` for others moves a recovery target."""
        targets = self._monitor.target_stages(target)
        return [each for each in targets if len(targets) > 1 and not (each.target.auto_online or each.running)]

    def _limited(self, target: str | None) -> list[Stage]:
        """Extraction has a limit only where there are no targets: the log may become the only copy of a change."""
        return [*self._monitor.target_stages(target)] or [self._stages.extraction]

    def _only_target(self, target: str | None) -> TargetStage:
        targets = self._monitor.target_stages(target)
        if not targets:
            raise ReplicatorError(
                f"Service {self._monitor.config.service} has no targets. Run this where the target's is."
            )
        if len(targets) > 1:
            raise ReplicatorError(f"Choose a target with -target: {', '.join(self._stages.targets)}.")
        return targets[0]

    def _skipping(self, target: str | None) -> TargetStage:
        """A skip loses a transaction, so it never spreads to a second target."""
        manual = self._manual(target)
        stopped = [stage for stage in self._monitor.target_stages(target) if not stage.running and stage not in manual]
        stage = stopped[0] if len(stopped) == 1 else self._only_target(target)
        self._require_offline([stage])
        return stage

    def _jump(self, target: str | None, file: str, offset: int) -> tuple[str, int]:
        """The file and offset that -from-event means. `file` may be a number alone."""
        self._source_login()
        if target:
            raise ReplicatorError("-from-event moves extraction, not a target. Leave -target out.")
        self._require_offline([self._stages.extraction])
        if not file.isdecimal():
            return file, offset
        if not (last := self._stages.log_end.last):
            raise ReplicatorError(f"Give the binlog's whole name, as in mysql-bin.{int(file):06d}:{offset}.")
        return f"{last.file.rpartition('.')[0]}.{int(file):06d}", offset

    def _source_login(self) -> Login:
        """The login of the server that extraction last read."""
        source = self._monitor.config.source
        if not isinstance(source, MySQLSource):
            raise ReplicatorError(f"This service follows {source.url}. Run the command where the binlog is read.")
        return next((login for login in source.logins() if login.address == self._stages.extraction.address), source)


def _is_starting(stage: Stage) -> bool:
    """A stage is CONNECTING a moment before its thread runs."""
    return stage.state is State.START or (stage.state is State.CONNECTING and not stage.running)


def _replaced(new: Order, applied: Checkpoint | None, old: Order) -> Order:
    skipped = old.skipped.up_to(applied.seqno) if applied else old.skipped
    return replace(new, skipped_xa=old.skipped_xa, earlier_skips=skipped)


def _limited_to(limit: AnyLimit, by: str, order: Order) -> Order:
    return order if order.offline else replace(order, limit=limit, given_by=by, given_at=time.time())


def _store(stages: Sequence[Stage]) -> list[str]:
    """Warnings about the orders that are not stored in time. The service goes on trying to store those."""
    warnings = {
        stage: f"{stage.name} has not stored the order yet, so a standby would not know of it." for stage in stages
    }

    def store(stage: Stage) -> None:
        warnings[stage] = stage.store_order()

    threads = [threading.Thread(target=store, args=(stage,), name="Storing an order", daemon=True) for stage in stages]
    for thread in threads:
        thread.start()
    _wait(lambda: not any(thread.is_alive() for thread in threads), _STORED_WITHIN_S)
    return list(dict.fromkeys(filter(None, warnings.values())))


def _is_past(checkpoint: Checkpoint, skip: Skips) -> bool:
    """An XA transaction can be skipped by its prepare's seqno until the target has its commit."""
    undecided = any(prepared.seqno in skip for prepared in checkpoint.position.prepared)
    return not undecided and all(last <= checkpoint.seqno for _, last in skip.ranges)


def _overtaken(limit: Limit | None, checkpoints: dict[str, Checkpoint | None]) -> list[str]:
    return [
        f"{name} had reached {limit} already: it is at seqno {last.seqno}."
        for name, last in checkpoints.items()
        if limit and last and limit.is_met(last.seqno, last.position, last.time)
    ]


def _wait(condition: Callable[[], object], limit_s: float | None) -> bool:
    deadline = time.monotonic() + (limit_s or float("inf"))
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
