"""`check_every`: the service checks a target by itself, at a gentle rate."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Final

from replicator.config import Config, TargetConfig
from replicator.control.last_check import LastCheck, last_check
from replicator.service import Service
from replicator.service.background import repeating
from replicator.stage import State, Stopped, as_reportable
from thl.errors import some
from thl.mysql.client.errors import explained

log = logging.getLogger(__name__)

_LOOK_EVERY_S: Final = 1
_RETRY_AFTER_S: Final = 600  # a check that failed


@contextmanager
def checking(service: Service, once: bool) -> Iterator[None]:
    """Checks one target at a time, on the leader, while that target is online."""
    config, ended = service.config, threading.Event()
    targets = [] if once else [target for target in config.targets.values() if target.check_every]

    def check_due() -> float:
        for target in targets:
            stage = service.stages.targets.get(target.name) if service.stages else None
            if stage and stage.shown_state is State.ONLINE and not service.standby and _is_due(config, target):
                _check(config, target, ended)
        return _LOOK_EVERY_S

    with ExitStack() as stack:
        stack.callback(ended.set)
        if targets:
            stack.enter_context(repeating("Check", _LOOK_EVERY_S, check_due))
        yield


def _is_due(config: Config, target: TargetConfig) -> bool:
    last = last_check(config, target.name)
    if not last:
        return True
    return last.age_s >= (min(target.check_every, _RETRY_AFTER_S) if last.verdict == "failed" else target.check_every)


def verdict_of(differing: Sequence[str], seqno: int) -> LastCheck:
    if not differing:
        return LastCheck("equal", time.time(), f"at seqno {seqno}")
    return LastCheck("differs", time.time(), f"in {some(differing)}, at seqno {seqno}")


def _check(config: Config, target: TargetConfig, ended: threading.Event) -> None:
    from replicator.tools.verify.opening import check_type, open_servers

    def pulse(*_: object) -> None:
        if ended.is_set():
            raise Stopped

    try:
        with ExitStack() as stack, explained("comparing the source with the target"):
            source, sides = open_servers(stack, config, config, target, [])
            source.pulse = pulse
            check = check_type(target)(config, target, source, sides, [], target.check_rate, pulse, pulse)
            suspects = stack.enter_context(closing(check.suspects()))
            differing = [str(each.name) for each in suspects if each.definition or any(each.rows)]
            differing += (f"{finding.key[0].lower()} {finding.name}" for finding in check.findings())
        last = verdict_of(differing, check.seqno)
    except Stopped:
        return
    except Exception as error:
        if ended.is_set():
            return
        last = LastCheck("failed", time.time(), str(as_reportable(error)))
    last.save(config, target.name)
    if last.verdict == "equal":
        log.info("Target %s equals the source %s", target.name, last.summary)
    elif last.verdict == "differs":
        advice = f"`trepctl check -target {target.name}` shows how, and `trepctl repair` corrects rows"
        log.error("Target %s differs from the source %r. %s.", target.name, last.summary, advice)
    else:
        log.warning("Target %s could not be checked. %s", target.name, last.summary)
