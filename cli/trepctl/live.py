"""The table of `trepctl qs -r`: every stage, with its rate since the last look."""

import time
from collections.abc import Sequence

from cli.terminal import aligned
from cli.trepctl.service import Fields


class StageTable:
    """Remembers each stage's seqno from one look to the next."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[float, int]] = {}

    def lines(self, service: Fields, tasks: Sequence[Fields]) -> list[str]:
        rows = [["Stage", "State", "Seqno", "Behind", "Latency", "Seqnos/s", "Doing"]]
        for task in tasks:
            seqno, latency = int(task["appliedLastSeqno"]), task["appliedLatency"]
            is_target = task["stage"].startswith("thl-to-")
            behind = str(max(0, int(service["maximumStoredSeqNo"]) - seqno)) if is_target else ""
            shown_latency = "unknown" if latency == "-1.0" else f"{float(latency):.1f}s"
            rate = self._rate(task["stage"], seqno)
            rows.append([task["stage"], task["state"], str(seqno), behind, shown_latency, rate, _doing(task, behind)])
        return [line.rstrip() for line in aligned(rows, right=range(2, 6))]

    def _rate(self, stage: str, seqno: int) -> str:
        now, before = time.monotonic(), self._seen.get(stage)
        self._seen[stage] = now, seqno
        return f"{(seqno - before[1]) / (now - before[0]):.0f}" if before else ""


def _doing(task: Fields, behind: str) -> str:
    if task["pendingError"] != "NONE":
        return "see the error above"
    if task["waiting"] != "NONE":
        return task["waiting"]
    if task["state"] != "ONLINE" or not behind:
        return ""
    return "idle" if behind == "0" else "applying"
