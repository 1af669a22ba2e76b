"""Which of a service's processes leads: the one that holds a lock on a MySQL server.

The lock only picks who works. Safety comes from each target's own fence, so a wrong answer here costs time, not data.
"""

import logging
import threading
import time
from enum import Enum, auto
from typing import Final

import pymysql

from appliers.mysql.checkpoint import state_schema
from appliers.mysql.login import Login, connect
from appliers.mysql.server import Connection, query
from appliers.mysql.session import lock_name
from replicator.config import Config
from replicator.config.model import MySQLSource
from thl.errors import ReplicatorError, RetryableError

log = logging.getLogger(__name__)

LEASE_S: Final = 3  # the server ends a silent holder's connection after this, which frees the lock
_BEAT_S: Final = 0.25
_HEAD_START_S: Final = 1.5  # of the last leader, after the server restarts
_AFTER_REFUSAL_S: Final = 30  # logins that keep failing can lock an account


class Lock(Enum):
    PENDING = auto()
    HELD = auto()
    TAKEN = auto()
    UNREACHABLE = auto()


class Election:
    """The lock is on the first MySQL target, or else on the first source server that answers."""

    def __init__(self, config: Config) -> None:
        schema = state_schema(config.service)
        targets = [target.settings for target in config.targets.values() if target.type == "mysql"]
        if targets and isinstance(targets[0], Login):
            self._claims = [_Claim(targets[0], lock_name(schema, "leader"))]
        else:  # services that share a source and a name are still different if their targets are
            name = lock_name(schema, ".".join(["leader", *sorted(config.targets)]))
            logins = config.source.logins() if isinstance(config.source, MySQLSource) else []
            self._claims = [_Claim(login, name) for login in logins]

    def start(self) -> None:
        for claim in self._claims:
            claim.start()

    def stop(self) -> None:
        for claim in self._claims:
            claim.stopping.set()

    def _deciding(self) -> "_Claim | None":
        return next((claim for claim in self._claims if claim.lock is not Lock.UNREACHABLE), None)

    @property
    def lock(self) -> Lock:
        claim = self._deciding()
        return claim.lock if claim else Lock.UNREACHABLE

    @property
    def address(self) -> str:
        claim = self._deciding()
        return claim.login.address if claim else ""

    def leads(self) -> bool:
        """Whether no other process can hold the lock now. False in a process that has just woken from a freeze."""
        claim = self._deciding()
        return bool(claim and claim.lock is Lock.HELD and time.monotonic() < claim.held_until)


class _Claim(threading.Thread):
    """Takes the lock on one server as soon as it is free, and keeps it."""

    def __init__(self, login: Login, lock: str) -> None:
        super().__init__(name=f"Election on {login.address}", daemon=True)
        self.login, self._lock_name = login, lock
        self.lock, self.held_until = Lock.PENDING, 0.0
        self.stopping = threading.Event()
        self._was_taken = False

    def run(self) -> None:
        while not self.stopping.is_set():
            pause_s = _BEAT_S
            try:
                with connect(self.login, connect_timeout=LEASE_S, read_timeout=LEASE_S) as connection:
                    self._claim(connection)
            except (ReplicatorError, pymysql.Error) as error:
                log.debug("No leader lock on %s: %s", self.login.address, error)
                if isinstance(error, ReplicatorError) and not isinstance(error, RetryableError):
                    pause_s = _AFTER_REFUSAL_S
            self.lock = Lock.UNREACHABLE
            self.stopping.wait(pause_s)

    def _claim(self, connection: Connection) -> None:
        query(connection, f"SET wait_timeout={LEASE_S}, net_read_timeout={LEASE_S}")
        self.stopping.wait(_HEAD_START_S if self._was_taken else 0)
        while not self.stopping.is_set():
            asked_at = time.monotonic()
            if self.lock is Lock.HELD:
                connection.ping(reconnect=False)
            else:
                self._was_taken = query(connection, "SELECT GET_LOCK(%s, 1)", self._lock_name) != [(1,)]
            self.held_until = asked_at + LEASE_S
            self.lock = Lock.TAKEN if self._was_taken else Lock.HELD
            self.stopping.wait(0 if self._was_taken else _BEAT_S)
