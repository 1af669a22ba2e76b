"""Starts the stages when this process leads, and stops them when another does."""

import logging

from replicator.service.election import Election, Lock
from replicator.service.pipeline import Pipeline
from replicator.stage import State

log = logging.getLogger(__name__)


class Leadership:
    """While the lock's server is out of reach, each process keeps its role. One that has just started leads."""

    def __init__(self, election: Election, pipeline: Pipeline) -> None:
        self._election, self._pipeline = election, pipeline
        self.leading = self.standby = False
        # Leaves out those that the config, an operator or an error keeps offline.
        self._to_start = [stage for stage in pipeline.stages if stage.state is State.START]

    def follow(self) -> None:
        """Call it often. It never waits."""
        lock = self._election.lock
        if lock is Lock.TAKEN and not self.standby:
            self._stand_by()
        elif not self.leading and (lock is Lock.HELD or (lock is Lock.UNREACHABLE and not self.standby)):
            self._lead()
        if self.leading:
            for stage in reversed(self._to_start.copy()):
                if not stage.running:  # else it is still ending, from when we last stood down
                    self._to_start.remove(stage)
                    stage.start()

    def _lead(self) -> None:
        if self.standby:
            log.warning("This process now leads: it has the lock on %s", self._election.address)
            self._pipeline.intake.may_be_stale = True
        self.leading, self.standby = True, False

    def _stand_by(self) -> None:
        log.warning("Waiting as a standby: another process has the leader's lock on %s", self._election.address)
        self.leading, self.standby = False, True
        self._to_start = [stage for stage in self._pipeline.stages if stage.running or stage in self._to_start]
        self._pipeline.stop(0)
