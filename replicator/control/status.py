"""Status under Tungsten's keys, every value a string. Only `details` lets row values or SQL into it."""

import os
import socket
import time
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any, Final

from appliers.interface import PrefetchCounts
from replicator.apply.stage import TargetStage
from replicator.config import MySQLSource
from replicator.control.last_check import last_check
from replicator.control.monitor import Monitor, StageStatus, most_failed
from replicator.orders.order import utc
from replicator.progress import TableProgress
from replicator.stage import Stage

_TABLES_SHOWN: Final = 20
_COSTLIEST: Final = 5

Fields = dict[str, str]


@cache
def version() -> str:
    return metadata.version("thl-replicator")


def role(monitor: Monitor) -> str:
    config = monitor.config
    if isinstance(config.source, MySQLSource):
        return "direct" if config.targets else "master"
    if config.api and config.api.token_file:
        return "relay"
    return "slave" if config.targets else "archive"


def summary(monitor: Monitor, target: str | None = None, *, details: bool = False) -> Fields:
    """Of the target, or of the service. Position, lag and error are all of one target: a failed one, or the slowest."""
    config, now = monitor.config, time.time()
    extraction, targets = monitor.extraction(), monitor.targets(target)
    stages = targets if target else [extraction, *targets]
    worst = most_failed(each.stage for each in [*targets, extraction])
    failed = next((each for each in targets if each.stage is worst), extraction)
    shown = failed if failed.target else min(targets, key=lambda each: each.seqno, default=extraction)
    lag = _seconds(shown.lag_s)
    requests = [f"{each.stage.name} goes offline at {each.stage.limit}" for each in stages if each.stage.limit]
    return _fields(
        {
            **_position(shown),
            **_holders([each.stage for each in stages]),
            **_error(monitor, failed, details),
            **_stored(monitor),
            "appliedLatency": lag,
            "appliedTarget": shown.target,
            "channels": 1,
            "conflicts": sum(stage.conflicts for stage in monitor.target_stages(target)),
            "currentTimeMillis": int(now * 1000),
            "host": socket.gethostname(),
            "lastCheck": "; ".join(filter(None, (_last_check(monitor, each.target) for each in targets))),
            "masterConnectUri": "" if isinstance(config.source, MySQLSource) else config.source.url,
            "masterListenUri": config.api.url if config.api else "",
            "offlineRequests": "; ".join(requests),
            "pid": os.getpid(),
            "pipelineSource": monitor.stages.extraction.address or "UNKNOWN",
            "relativeLatency": lag,
            "role": role(monitor),
            "serviceName": config.service,
            "serviceType": "local",
            "simpleServiceName": config.service,
            "snapshotProgress": monitor.stages.snapshot_progress(target),
            "snapshotTables": "; ".join(map(str, _unfinished(monitor, target)[:_TABLES_SHOWN])),
            "sourceId": shown.last.source_id if shown.last else "",
            "state": monitor.state(each.stage for each in stages),
            "targets": ", ".join(f"{each.target}={each.state}" for each in targets),
            "timeInStateSeconds": _seconds(now - max(each.stage.state_since for each in stages)),
            "timezone": "UTC",
            "uptimeSeconds": _seconds(now - monitor.started_at),
            "version": version(),
            "waiting": "; ".join(f"{each.stage.name}: {wait}" for each in targets if (wait := _waiting(each))),
        }
    )


def tasks(monitor: Monitor, target: str | None = None, *, details: bool = False) -> list[Fields]:
    """One for each stage."""
    reports = monitor.targets(target) if target else [monitor.extraction(), *monitor.targets(None)]
    return [_task(monitor, report, details) for report in reports]


def stores(monitor: Monitor) -> list[Fields]:
    thl = monitor.config.thl
    about = {"name": "thl", "logDir": thl.dir, "logFileSize": thl.file_size, "logSize": monitor.stages.log.size()}
    return [_fields({**about, **_stored(monitor)})]


def _task(monitor: Monitor, report: StageStatus, details: bool) -> Fields:
    stage, now = report.stage, time.time()
    spent = dict(stage.spent_s)
    rest_s = max(0.0, stage.seconds_run() - sum(spent.values()))
    is_target = isinstance(stage, TargetStage)
    source = "binlog" if isinstance(monitor.config.source, MySQLSource) else "remote"
    return _fields(
        {
            **_position(report),
            **_holders([stage]),
            **_error(monitor, report, details),
            **_time_split(stage, rest_s),
            "appliedLatency": _seconds(report.lag_s),
            "applyTime": _seconds(spent["apply"]),
            "conflicts": stage.conflicts if isinstance(stage, TargetStage) else 0,
            "currentLastFragno": stage.current[1],
            "currentLastSeqno": max(stage.current[0], report.seqno),
            "delaySeconds": _seconds(stage.delay_s if isinstance(stage, TargetStage) else 0),
            "eventCount": stage.transactions - stage.transactions_at_start,
            "extractTime": _seconds(spent["extract"] if is_target else rest_s),
            "filterTime": _seconds(spent["filter"]),
            "lastCommitAge": _seconds(now - report.last.time if report.last and report.last.time else None),
            "offlineAt": stage.limit or "",
            "otherTime": _seconds(rest_s if is_target else 0),
            "prefetch": _prefetch(stage.prefetch) if isinstance(stage, TargetStage) else "",
            "skipSeqnos": stage.order.skip,
            "stage": f"thl-to-{report.target}" if is_target else f"{source}-to-thl",
            "state": report.state,
            "target": report.target,
            "taskId": 0,
            "timeInStateSeconds": _seconds(now - stage.state_since),
            "timeSinceOnline": _seconds(now - stage.started_at),
            "waiting": _waiting(report),
        }
    )


def _last_check(monitor: Monitor, target: str) -> str:
    last = last_check(monitor.config, target)
    return f"{target}: {last.verdict} {last.summary} ({last.age_s:.0f} s ago)" if last else ""


def _unfinished(monitor: Monitor, target: str | None) -> list[TableProgress]:
    """The tables that are being copied or repaired, those under way first."""
    stages = [monitor.stages.extraction, *monitor.target_stages(target)]
    progresses = [progress for stage in stages if stage.running and (progress := stage.snapshot_progress)]
    return sorted(
        (table for each in progresses for table in each.tables), key=lambda table: (-table.rows, -table.total)
    )


def _prefetch(counts: PrefetchCounts) -> str:
    if not (counts.cold or counts.lookups or counts.errors):
        return ""
    return (
        f"{'cold' if counts.cold else 'warm'}, {counts.connections} connections, {counts.lookups} lookups, "
        f"{counts.pages_read} pages read, {counts.errors} errors"
    )


def _position(report: StageStatus) -> dict[str, Any]:
    last = report.last
    return {
        "appliedLastEventId": last.event_id if last else "",
        "appliedLastSeqno": report.seqno,
        "latestEpochNumber": last.epoch if last else -1,
    }


def _waiting(report: StageStatus) -> str:
    """What keeps a running target from advancing: a wait, or a rewind."""
    stage = report.stage
    if not isinstance(stage, TargetStage) or not stage.running:
        return ""
    if (rewinding := stage.rewinding) and not stage.waits.current:
        return f"Rewinding to seqno {rewinding.to.seqno}"
    return str(stage.waits.current or "")


def _time_split(stage: Stage, rest_s: float) -> dict[str, str]:
    """Of a target. `rest_s` is its time outside finished calls: holds, the call in progress, and idling."""
    if not isinstance(stage, TargetStage):
        return {"costliestTables": "", "idleTime": _seconds(None), "waitTime": _seconds(None), "waitTimes": ""}
    totals = stage.waits.totals()
    held_s = sum(totals.values()) - stage.waits.blocked_s()
    costs = (
        f"{cost.table} {cost.seconds:.1f}s" + (" (no key)" if cost.scans else "")
        for cost in stage.table_costs.highest(_COSTLIEST)
    )
    return {
        "costliestTables": ", ".join(costs),
        "idleTime": _seconds(max(0.0, rest_s - held_s - stage.waits.call_s)),
        "waitTime": _seconds(sum(totals.values())),
        "waitTimes": ", ".join(f"{kind} {seconds:.1f}s" for kind, seconds in sorted(totals.items())),
    }


def _holders(stages: list[Stage]) -> dict[str, str]:
    """Who keeps each stage offline, or has given it a limit, and since when. Among several, each is named."""
    held = [stage for stage in stages if stage.order.offline or stage.order.limit]
    names = [f"{stage.name}: " if len(stages) > 1 else "" for stage in held]
    return {
        "heldBy": "; ".join(name + stage.order.given_by for name, stage in zip(names, held, strict=True)),
        "heldSince": "; ".join(name + utc(stage.order.given_at) for name, stage in zip(names, held, strict=True)),
    }


def _error(monitor: Monitor, report: StageStatus, details: bool) -> dict[str, Any]:
    error = report.stage.error
    seqno = -1 if not error or error.seqno is None else error.seqno
    event = monitor.event(seqno) if seqno >= 0 else None
    return {
        "pendingError": error or "",
        "pendingErrorCode": "",
        "pendingErrorEventId": event.event_id if event else "",
        "pendingErrorSeqno": seqno,
        "pendingExceptionMessage": f"{error} {error.detail if details else ''}".strip() if error else "",
    }


def _stored(monitor: Monitor) -> dict[str, int]:
    low, high = monitor.stored()
    return {"minimumStoredSeqNo": low, "maximumStoredSeqNo": high}


def _seconds(seconds: float | None) -> str:
    return "-1.0" if seconds is None else str(round(float(seconds), 3))


def _fields(values: Mapping[str, Any]) -> Fields:
    return {key: str(value) or "NONE" for key, value in sorted(values.items())}
