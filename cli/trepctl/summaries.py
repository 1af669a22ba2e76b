"""`qs` and `perf`: the service in a few lines, once or again and again."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

import typer

from cli.terminal import aligned, one_line, printable
from cli.trepctl.live import StageTable
from cli.trepctl.service import Fields, Target, ask

Refresh = Annotated[int, typer.Option("-r", "--refresh", metavar="SECONDS", min=0, help="Repeat at this interval.")]

_PHASES = {"Extraction": "extractTime", "Filtering": "filterTime", "Applying": "applyTime", "Other": "otherTime"}
_REMARKS = {"waitTimes": "waited", "costliestTables": "tables that cost most", "prefetch": "prefetch"}
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def qs(target: Target = None, refresh: Refresh = 0) -> None:
    """Show a quick summary.

    Example:
        trepctl qs -r 2
    """

    stages = StageTable()

    def show() -> list[str]:
        service, tasks = ask("status", target=target), ask("tasks", target=target)
        state = "Online" if service["state"] == "ONLINE" else service["state"]
        ages = f"for {service['timeInStateSeconds']}s, running for {service['uptimeSeconds']}s"
        lines = [f"State: {service['serviceName']} {state} {ages}"]
        targets = [task for task in tasks if task["stage"].startswith("thl-to-")]
        for task in targets or tasks:
            if len(targets) > 1:
                lines.append(f"Target: {task['target']} {task['state']}")
            lines += _quick_lines(service, task, "target database" if targets else "THL")
            lines += _order_lines(task)
            if task["waiting"] != "NONE":
                lines.append(f"Waiting: {task['waiting']}")
        if targets and tasks[0] not in targets and tasks[0]["heldBy"] != "NONE":
            lines.append(f"Extraction: {_held(tasks[0])}")
        if service["snapshotProgress"] != "NONE":
            lines.append(f"Snapshot: {service['snapshotProgress']}")
            lines += [f"  {table}" for table in service["snapshotTables"].split("; ") if table != "NONE"]
        if service["lastCheck"] != "NONE":
            lines.append(f"Last check: {service['lastCheck']}")
        errors = (task["pendingExceptionMessage"] for task in tasks)
        lines += [f"Error: {error}" for error in errors if error != "NONE"]
        return [*lines, "", *stages.lines(service, tasks)] if refresh else lines

    _repeat(show, refresh)


def _quick_lines(service: Fields, task: Fields, into: str) -> list[str]:
    seqno, low, high = task["appliedLastSeqno"], service["minimumStoredSeqNo"], service["maximumStoredSeqNo"]
    behind, events = max(0, int(high) - int(seqno)), int(task["eventCount"])
    busy_s = sum(float(task[key]) for key in ("extractTime", "filterTime", "applyTime"))
    delay_s = float(task["delaySeconds"])
    known = not behind or (events and task["state"] == "ONLINE" and not delay_s and task["waiting"] == "NONE")
    estimate = f" estimate {behind * busy_s / (events or 1):.2f}s before synchronization" if known else ""
    if _is_known(task["appliedLatency"]):
        way = f"on {service['pipelineSource']} into {into}"
        lines = [f"Latency: {task['appliedLatency']}s from source DB commit time {way}"]
    else:
        lines = ["Latency: unknown, until the target's position has been read"]
    if _is_known(task["lastCommitAge"]):
        lines.append(f"         {task['lastCommitAge']}s since last source commit")
    if delay_s:
        lines.append(f"Delay: each transaction waits until {timedelta(seconds=delay_s)} after its commit (`delay`)")
    return [*lines, f"Sequence: {seqno} last applied, {behind} transactions behind ({low}-{high} stored){estimate}"]


def _order_lines(task: Fields) -> list[str]:
    lines = [f"Held: {_held(task)}"] if task["heldBy"] != "NONE" else []
    return lines if task["skipSeqnos"] == "NONE" else [*lines, f"Skips: seqno {task['skipSeqnos']}"]


def _held(task: Fields) -> str:
    what = "offline" if task["offlineAt"] == "NONE" else f"to go offline at {task['offlineAt']}"
    return f"{what}, by {task['heldBy']} since {task['heldSince']}"


def _is_known(seconds: str) -> bool:
    return seconds != "-1.0"


def perf(target: Target = None, refresh: Refresh = 0) -> None:
    """Show where each stage spends its time.

    Example:
        trepctl perf -r 5
    """

    def show() -> list[str]:
        tasks = ask("tasks", target=target)
        rows = [["Stage", "Seqno", "Latency", "Events", *_PHASES, "Total", "Waiting", "Idle"]]
        for task in tasks:
            spent = [float(task[key]) for key in _PHASES.values()]
            spent.append(sum(spent))
            events = int(task["eventCount"])
            latency = f"{task['appliedLatency']}s" if _is_known(task["appliedLatency"]) else "unknown"
            place = [task["stage"], task["appliedLastSeqno"], latency, str(events)]
            split = [f"{float(task[key]):.3f}s" if _is_known(task[key]) else "" for key in ("waitTime", "idleTime")]
            averages = [f"{seconds / events if events else 0:.6f}s" for seconds in spent]
            rows.append([*place, *(f"{seconds:.3f}s" for seconds in spent), *split])
            rows.append(["  Avg time per Event", "", "", "", *averages, "", ""])
        online_s = min(float(task["timeSinceOnline"]) for task in tasks)
        table = aligned(rows, right=range(1, len(rows[0])), gap=" | ")
        remarks = [
            f"{task['stage']} {label}: {task[key]}"
            for task in tasks
            for key, label in _REMARKS.items()
            if task[key] != "NONE"
        ]
        return [f"Statistics since last put online {online_s:.3f}s ago", *table, *map(one_line, remarks)]

    _repeat(show, refresh)


def _repeat(show: Callable[[], list[str]], interval_s: int) -> None:
    """On a terminal, each round takes the place of the last."""
    while True:
        text = printable("\n".join(show()))
        if not interval_s:
            print(text)
            return
        print(_CLEAR_SCREEN + text if sys.stdout.isatty() else f"{text}\n", flush=True)
        time.sleep(interval_s)
