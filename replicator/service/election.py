"""Which of a service's processes leads: the one that holds a lock on a MySQL server.

The lock only picks who works. Safety comes from each target's own fence, so a wrong answer here costs time, not data.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Final

import pymysql

from replicator.apply.admission import admit_standby
from replicator.config import Config
from replicator.config.model import MySQLSource
from thl.errors import ReplicatorError, RetryableError
from thl.log import Log
from thl.mysql.bookkeeping import lock_name, state_schema
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import Connection, query

log = logging.getLogger(__name__)

LEASE_S: Final = 3  # the server ends a silent holder's connection after this, which frees the lock
_BEAT_S: Final = 0.25
_HEAD_START_S: Final = 1.5  # of the last leader, after the server restarts
_LONGEST_ADMISSION_PAUSE_S: Final = 60
_AFTER_REFUSAL_S: Final = 30  # logins that keep failing can lock an account


class Lock(Enum):
    """What this process knows of the leader's lock."""

    PENDING = auto()
    HELD = auto()
    TAKEN = auto()
    UNREACHABLE = auto()
    REFUSED = auto()  # another process leads, and this one could not take over from it


class Election:
    """The contest for the leader's lock. It is on the first MySQL target, or else the first source that answers."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._admission_due_at, self._admission_pause_s = 0.0, 1
        self.refusal: ReplicatorError | None = None  # why this process may not stand by
        self._claims = self._claims_of(config)

    def _claims_of(self, config: Config) -> list["_Claim"]:
        schema = state_schema(config.service)
        if replicas := list(config.replicas.values()):
            return [_Claim(replicas[0].login, lock_name(schema, "leader"), self._may_stand_by)]
        # Services that share a source and a name are still different if their targets are.
        name = lock_name(schema, ".".join(["leader", *sorted(config.targets)]))
        logins = config.source.logins() if isinstance(config.source, MySQLSource) else []
        return [_Claim(login, name, self._may_stand_by) for login in logins]

    def reconfigure(self, config: Config) -> None:
        """Keeps the lock if it stays in its place, so that a reload gives a standby no chance to take over."""
        self._config, claims = config, self._claims_of(config)
        if [claim.place for claim in claims] == [claim.place for claim in self._claims]:
            for claim, new in zip(self._claims, claims, strict=True):
                claim.login = new.login
        else:
            self.stop()
            self._claims = claims
            self.start()

    def start(self) -> None:
        for claim in self._claims:
            claim.start()

    def stop(self) -> None:
        for claim in self._claims:
            claim.stopping.set()

    def _may_stand_by(self, address: str) -> bool:
        """Asked while another process leads. It looks again, ever less often, until each checkpoint has been read."""
        thl = self._config.thl
        try:
            if time.monotonic() >= self._admission_due_at:
                admitted = admit_standby(self._config, Log(thl.dir, thl.keyring()))
                self._admission_due_at = math.inf if admitted else time.monotonic() + self._admission_pause_s
                self._admission_pause_s = min(2 * self._admission_pause_s, _LONGEST_ADMISSION_PAUSE_S)
        except ReplicatorError as error:
            self.refusal = ReplicatorError(
                f"Another process is running service {self._config.service}: it has the leader's lock on {address}. "
                f"This one cannot be its standby. {error}"
            )
        return not self.refusal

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

    def __init__(self, login: Login, lock: str, may_stand_by: Callable[[str], bool]) -> None:
        super().__init__(name=f"Election on {login.address}", daemon=True)
        self.login, self._lock_name = login, lock
        self.place = login.address, lock
        self.lock, self.held_until = Lock.PENDING, 0.0
        self.stopping = threading.Event()
        self._may_stand_by = may_stand_by
        self._was_taken = self._has_led = False

    def run(self) -> None:
        while not self.stopping.is_set():
            pause_s = _BEAT_S
            try:
                with connect(self.login, connect_timeout=LEASE_S, read_timeout=LEASE_S) as connection:
                    self._claim(connection)
                if self.lock is Lock.REFUSED:
                    return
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
            self._has_led |= not self._was_taken
            if not self._has_led and not self._stands_by(connection):
                self.lock = Lock.REFUSED
                return
            self.held_until = asked_at + LEASE_S
            self.lock = Lock.TAKEN if self._was_taken else Lock.HELD
            self.stopping.wait(0 if self._was_taken else _BEAT_S)

    def _stands_by(self, connection: Connection) -> bool:
        """The answer may take longer than a lease. That is safe, since this connection holds no lock."""
        query(connection, "SET wait_timeout=DEFAULT")
        admitted = self._may_stand_by(self.login.address)
        query(connection, f"SET wait_timeout={LEASE_S}")
        return admitted
