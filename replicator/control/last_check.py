"""The verdict of a target's last whole check, kept in the THL's directory."""

import json
import time
from pathlib import Path
from typing import Final, Literal, NamedTuple

from pydantic import TypeAdapter

from replicator.config import Config
from thl.log.disk import explained, write_file

_VERSION: Final = 1
VERDICTS: Final = ("equal", "differs", "failed")


class LastCheck(NamedTuple):
    """`summary` names tables and causes, and holds no row values."""

    verdict: Literal["equal", "differs", "failed"]
    time: float  # when it ended
    summary: str

    @property
    def age_s(self) -> float:
        return max(0.0, time.time() - self.time)

    def save(self, config: Config, target: str) -> None:
        path = _path(config, target)
        with explained("write", path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(path, json.dumps({"version": _VERSION, **self._asdict()}).encode() + b"\n")


def last_check(config: Config, target: str) -> LastCheck | None:
    """None if the target has no `check_every`, or no verdict that can be read. It is then checked soon."""
    if target not in config.targets or not config.targets[target].check_every:
        return None
    try:
        stored = json.loads(_path(config, target).read_bytes())
        return TypeAdapter(LastCheck).validate_python(stored) if stored.pop("version") == _VERSION else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _path(config: Config, target: str) -> Path:
    return config.thl.dir / "targets" / target / "check.json"
