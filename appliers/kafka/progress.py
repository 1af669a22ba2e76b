"""What the checkpoint topic holds: each commit adds one record, and the last one counts."""

import json
from typing import Final, NamedTuple

from appliers.interface import Checkpoint
from thl.errors import ReplicatorError

_VERSION: Final = 1


class Progress(NamedTuple):
    target: str
    format: str
    stream: int
    seq: int  # of the last message before the checkpoint
    checkpoint: Checkpoint | None  # None after a reset, which does not restart the numbers

    def dump(self) -> bytes:
        checkpoint = self.checkpoint and self.checkpoint.as_dict()
        return json.dumps({"version": _VERSION, **self._asdict(), "checkpoint": checkpoint}).encode()

    @classmethod
    def load(cls, record: bytes, topic: str) -> "Progress":
        try:
            stored = json.loads(record)
            if stored["version"] != _VERSION:
                raise ReplicatorError(f"The checkpoint in {topic} has a newer format. Upgrade the replicator.")
            checkpoint = stored["checkpoint"] and Checkpoint.from_dict(stored["checkpoint"])
            return cls(stored["target"], stored["format"], int(stored["stream"]), int(stored["seq"]), checkpoint)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ReplicatorError(
                f"The last message of {topic} is not a checkpoint, so something else writes there. Use another topic."
            ) from None
