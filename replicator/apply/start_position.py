"""Where a target joins the log, which may not have begun yet, or not have reached its checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass

from appliers.interface import Applier, Checkpoint
from replicator import continuity
from replicator.apply import admission
from replicator.apply.copies import lacking_everything
from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.extract.baseline import stored_baseline
from replicator.extract.log_end import LogEnd
from replicator.extract.startup import PROVISIONAL_FILE
from thl.errors import ReplicatorError, RetryableError
from thl.log import Log


@dataclass
class Joining:
    """A target's part of start-up: it waits for a log that continues its checkpoint. See extract/startup.py."""

    config: Config
    target: TargetConfig
    thl: Log
    log_end: LogEnd
    wait_for: Callable[[Callable[[], object]], None]

    def checkpoint(self, applier: Applier) -> Checkpoint:
        thl, stored, provisional = self.thl, applier.checkpoint, self.thl.directory / PROVISIONAL_FILE
        self.wait_for(thl.identity)
        if stored and provisional.exists():  # extraction will begin the log again, from this checkpoint
            self.wait_for(lambda: (thl.identity() or ("",))[0] == stored.log_id or not provisional.exists())
            self.wait_for(thl.identity)
        if stored:
            continuity.check_log_id(thl, stored)
        provisional.unlink(missing_ok=True)
        return self._resumed(stored) if stored else self._first()

    def _resumed(self, stored: Checkpoint) -> Checkpoint:
        self.wait_for(lambda: self.log_end.caught_up or self.thl.span()[1] >= stored.seqno)
        if (high := self.thl.span()[1]) < stored.seqno:
            raise RetryableError(
                f"Its checkpoint is at seqno {stored.seqno}, and the source has given only {high}. "
                "Check that the source is the right one, and has not been restored from a backup."
            )
        return continuity.verified(self.thl, stored)

    def _end(self) -> Checkpoint:
        return continuity.checkpoint_at(self.thl, self.thl.span()[1])

    def _first(self) -> Checkpoint:
        low, _ = self.thl.span()
        start = continuity.checkpoint_at(self.thl, low - 1)
        if start.position.in_snapshot and not low:
            self.wait_for(lambda: self.thl.span()[1] >= 0)
        if admission.needs_own_copy(self.config, self.target, self.thl):
            self.wait_for(lambda: not self._end().position.in_snapshot)
            return lacking_everything(self._end())
        admission.admit(self.config, self.target, self.thl, None)
        if self.log_end.taken_over and (low or stored_baseline(self.thl) is not None):
            raise ReplicatorError(
                "This process took over from another leader, and finds no checkpoint of this target, so the target "
                f"may lack changes from before seqno {low} of this THL. Go back to the old leader, or accept the gap "
                f"with `trepctl position -set {low - 1}`."
            )
        return start
