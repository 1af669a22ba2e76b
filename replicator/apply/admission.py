"""Whether a target may start from a log. The service and `replicator check` both ask here. Nothing waits or writes."""

from contextlib import suppress
from typing import Final

from appliers.interface import Checkpoint, Replica
from appliers.registry import applier_type
from replicator import continuity
from replicator.apply import copy_progress
from replicator.config import Config, MySQLSource, TargetConfig, ThlSource
from replicator.extract.baseline import Baseline, Contents, contents, limit_lock_waits, read_baseline, stored_baseline
from replicator.extract.failover import require_source_of
from replicator.extract.startup import PROVISIONAL_FILE, LogStart
from replicator.source.server import Source
from thl.errors import ReplicatorError, RetryableError, some
from thl.log import Log
from thl.mysql.client.errors import explained
from thl.mysql.client.listing import list_tables
from thl.mysql.client.login import connect

_ANSWER_WITHIN_S: Final = 60
_LOAD_A_COPY: Final = (
    "Load it from a copy of another target, checkpoint included, or say which seqno it has with "
    "`trepctl position -set SEQNO`."
)


def admit(config: Config, target: TargetConfig, thl: Log, stored: Checkpoint | None) -> None:
    """Raises unless a target with that checkpoint, or with none, would miss nothing. The log need not have begun."""
    if stored:
        _admit_checkpoint(config, thl, stored)
    elif needs_own_copy(config, target, thl) or applier_type(target.type).may_join_mid_log:
        return
    elif thl.identity():
        _admit_to_log(config, target, thl)
    elif isinstance(config.source, ThlSource):
        _admit_to_upstream(config.source, target)
    elif config.source.start == "current":
        with explained(f"listing the tables of {config.source.address}"), Source(config.source) as source:
            admit_first_run(target, read_baseline(source.connection, source.pulse))


def needs_own_copy(config: Config, target: TargetConfig, thl: Log) -> bool:
    """Whether a target without a checkpoint is to be filled from the source, since the log cannot fill it."""
    wanted = isinstance(config.source, MySQLSource) and config.source.start == "snapshot"
    return wanted and bool(thl.identity()) and not copy_progress.serves(thl, target)


def admit_first_run(target: TargetConfig, baseline: Baseline) -> None:
    """For a target without a checkpoint, and a log that is about to begin at the source's current position."""
    if lack := _lack(target, baseline):
        raise ReplicatorError(
            f'Target {target.name} {lack}, and start = "current" copies nothing. Use start = "snapshot" with a target '
            "that has none of the tables, or load a copy and set `start` to its position. If the target should not "
            "have that data, leave the tables out with its `ignore`, or set `start` to a file and offset."
        )


def admit_standby(config: Config, thl: Log) -> bool:
    """Raises unless this process could take over every target without a gap. False if it cannot tell yet."""
    if not (config.targets or thl.identity() or isinstance(config.source, ThlSource)):
        raise ReplicatorError("It has no target, so no checkpoint would tell it where the leader's THL ended.")
    for target in config.targets.values():
        if obstacle := config.unopened_applier(target).standby_obstacle():
            raise ReplicatorError(f"Target {target.name} {obstacle}")
    answers = [_admit_to_standby(config, config.targets[name], each, thl) for name, each in config.replicas.items()]
    return all(answers)


def _admit_to_standby(config: Config, target: TargetConfig, replica: Replica, thl: Log) -> bool:
    with suppress(RetryableError), explained(f"reading the checkpoint on {replica.login.address}"):
        with connect(replica.login, read_timeout=_ANSWER_WITHIN_S) as connection:
            stored = replica.read_checkpoint(connection, config.service)
        if not stored or stored.position.in_snapshot:
            return False
        try:
            admit(config, target, thl, stored)
        except RetryableError:
            raise
        except ReplicatorError as error:
            raise ReplicatorError(f"Target {target.name}: {error}") from error
        return True
    return False


def _admit_checkpoint(config: Config, thl: Log, stored: Checkpoint) -> None:
    log_id, _ = thl.identity() or ("", "")
    begins_again = log_id != stored.log_id and (thl.directory / PROVISIONAL_FILE).exists()
    if log_id and not begins_again:
        continuity.check_log_id(thl, stored)
        if stored.seqno <= thl.span()[1]:
            continuity.verified(thl, stored)
            return
    start = LogStart.after(stored)
    if isinstance(config.source, MySQLSource):
        require_source_of(start.position, config.source, lambda: None)
        return
    from replicator.relay.client import Upstream

    with Upstream(config.source) as upstream:
        upstream.require(upstream.offer(), start.log_id, start.next_seqno)


def _admit_to_log(config: Config, target: TargetConfig, thl: Log) -> None:
    low, high = thl.span()
    _require_start(low, "the THL")
    if continuity.checkpoint_at(thl, -1).position.in_snapshot:
        if high >= 0:
            copy_progress.admit(thl, config.service, target)
    else:
        _require_baseline(target, stored_baseline(thl))


def _admit_to_upstream(source: ThlSource, target: TargetConfig) -> None:
    from replicator.relay.client import Upstream

    with Upstream(source) as upstream:
        _require_start(upstream.offer().low, f"the THL of {source.url}")
    with Upstream(source) as upstream:
        _require_baseline(target, upstream.baseline())


def _require_start(low: int, what: str) -> None:
    if low:
        raise ReplicatorError(
            f"It has no checkpoint, and {what} no longer starts at seqno 0 but at {low}. {_LOAD_A_COPY}"
        )


def _require_baseline(target: TargetConfig, baseline: Baseline | None) -> None:
    if baseline and (lack := _lack(target, baseline)):
        raise ReplicatorError(
            f'It has no checkpoint and {lack}. The THL began with start = "current", so it does not hold that data. '
            f"{_LOAD_A_COPY}"
        )


def _lack(target: TargetConfig, baseline: Baseline) -> str:
    """What the target plainly lacks of the tables that it wants, or "" if nothing."""
    if not target.replica:
        return ""
    login = target.replica.login
    plans = target.plans(baseline.folds_case)
    wanted = [plans.of(table) for table in sorted(baseline.tables) if plans.wanted.wants(*table)]
    filled = {plan.target for plan in wanted if baseline.tables[plan.source] and not plan.where}
    with (
        explained(f"looking at the tables of {login.address}"),
        connect(login, read_timeout=_ANSWER_WITHIN_S) as connection,
    ):
        limit_lock_waits(connection)
        found = {plan.target: contents(connection, plan.target) for plan in wanted}
        emptied = [table for table in found if found[table] is Contents.EMPTY and table in filled]
        discarding = {each.name for each in list_tables(connection) if each.engine == "BLACKHOLE"} if emptied else set()
    lacks = []
    if missing := [table for table in found if found[table] is Contents.MISSING]:
        lacks.append(f"lacks {some(missing)}")
    if empty := [table for table in emptied if table not in discarding]:
        lacks.append(f"has none of the source's rows in {some(empty)}")
    return " and ".join(lacks)
