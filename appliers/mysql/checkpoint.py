"""`tungsten_<service>.trep_commit_seqno`: Tungsten's columns, and the whole checkpoint as JSON beside them."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import pymysql
from pymysql.constants import ER

from appliers.interface import Batch, Checkpoint
from appliers.mysql.echoes import Announcement
from appliers.mysql.encode.steps import Step
from appliers.mysql.origin_mark import Mark
from thl.errors import ReplicatorError
from thl.mysql.bookkeeping import CHECKPOINT_TABLE
from thl.mysql.client.listing import has_table
from thl.mysql.client.server import Connection, query, quote
from thl.mysql.peers import Link

_DEFINITION = """(
    task_id INT NOT NULL PRIMARY KEY,
    seqno BIGINT,
    fragno SMALLINT,
    last_frag CHAR(1),
    source_id VARCHAR(255),
    epoch_number BIGINT,
    eventid VARCHAR(600),
    applied_latency INT,
    update_timestamp DATETIME,
    shard_id VARCHAR(128),
    extract_timestamp DATETIME,
    checkpoint LONGTEXT
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""
_STATE_TABLE = "trep_copies"
_STATE_DEFINITION = "(id INT PRIMARY KEY, digest CHAR(64), state LONGTEXT) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
_LONG_STATE = 2000
_READINGS = 3


class CheckpointTable:
    """The one row that says how far a target is. Its times are in UTC.

    Three optional keys of the JSON serve two-way replication: `mark`, `announced` and `link`. See `origin_mark`,
    `echoes` and `topology`. With `copies_digest`, the state of the copies is in `trep_copies`: it may list thousands of
    tables, and most checkpoints leave it as it is.
    """

    def __init__(self, connection: Connection, schema: str) -> None:
        self._connection, self.schema = connection, schema
        self._table = quote(schema, CHECKPOINT_TABLE)
        self._state_table = quote(schema, _STATE_TABLE)
        self._apart = self._digest = ""  # the state that is in that table
        self.has_row = False
        self.announced: list[list[Any]] = []  # as last read
        self.link = Link()  # as last read, until the applier changes it for the next write

    def read(self, readings_left: int = _READINGS) -> Checkpoint | None:
        """Writes nothing, because the server may yet turn out to be the source."""
        try:
            found = query(self._connection, f"SELECT * FROM {self._table} WHERE task_id = 0")
        except pymysql.DatabaseError as error:
            if error.args[0] in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                return None
            raise
        self.has_row = bool(found)
        if not found:
            return None
        try:
            _, seqno, _, _, source_id, epoch, event_id, *_, stored = found[0]
            stored = dict(json.loads(stored))
            self.announced, self.link = stored.get("announced", []), Link.model_validate(stored.get("link", {}))
            if digest := stored.get("copies_digest"):
                states = query(self._connection, f"SELECT state FROM {self._state_table} WHERE digest = %s", digest)
                if not states and readings_left:  # an applier has moved on meanwhile
                    return self.read(readings_left - 1)
                [(stored["copies"],)] = states
                self._apart, self._digest = stored["copies"], digest
            # The columns are what people see and edit, so they are what gets checked against the log.
            return Checkpoint.from_dict(stored)._replace(
                seqno=int(seqno), epoch=epoch, source_id=source_id, event_id=event_id
            )
        except (ValueError, TypeError, KeyError) as error:
            raise ReplicatorError(
                f"{self._table} is not this replicator's: Tungsten wrote it, or it was damaged. "
                "Rename that schema, or use another service name."
            ) from error

    def create(self) -> None:
        """Only if it is missing: even IF NOT EXISTS needs the privilege, and is logged."""
        if not has_table(self._connection, self.schema, CHECKPOINT_TABLE):
            query(self._connection, f"CREATE DATABASE IF NOT EXISTS {quote(self.schema)}")
            query(self._connection, f"CREATE TABLE {self._table} {_DEFINITION}")

    def delete(self) -> None:
        query(self._connection, f"DELETE FROM {self._table}")
        self.has_row = False

    def would_repeat(self, batch: Batch) -> bool:
        """Whether a transaction starts with the batch, and its checkpoint would hold the same long state again."""
        state = batch.after.copies
        is_repeated = len(state) > _LONG_STATE and state == batch.before.copies and state != self._apart
        return is_repeated and not any(event.fragno for event in batch.events[:1])

    def set_state_apart(self, committed: Checkpoint | None) -> None:
        """With no work in flight. Safe at any crash: the checkpoint has the state itself, and so refers to no other."""
        if not committed or committed.copies == self._apart or len(committed.copies) <= _LONG_STATE:
            return
        if not has_table(self._connection, self.schema, _STATE_TABLE):
            query(self._connection, f"CREATE TABLE {self._state_table} {_STATE_DEFINITION}")
        digest = hashlib.sha256(committed.copies.encode()).hexdigest()
        query(self._connection, f"REPLACE INTO {self._state_table} VALUES (0, %s, %s)", digest, committed.copies)
        self._apart, self._digest = committed.copies, digest

    def write(self, checkpoint: Checkpoint, now: float, mark: Mark, announced: Sequence[Announcement]) -> Step:
        values = self._values(checkpoint, now, mark, announced)
        if not self.has_row:
            return Step(f"INSERT INTO {self._table} SET task_id=0, shard_id='#UNKNOWN', {values}".encode(), 1)
        return Step(f"UPDATE {self._table} SET {values} WHERE task_id=0".encode(), 1)

    def mark(self, checkpoint: Checkpoint, now: float, mark: Mark, task: int) -> list[Step]:
        """Puts the mark in the binlog, by a row that no other session ever sees."""
        values = self._values(checkpoint._replace(copies=""), now, mark, ())
        return [
            Step(f"INSERT INTO {self._table} SET task_id={task:d}, {values}".encode(), 1),
            Step(f"DELETE FROM {self._table} WHERE task_id={task:d}".encode(), 1),
        ]

    def _values(self, checkpoint: Checkpoint, now: float, mark: Mark, announced: Sequence[Announcement]) -> str:
        def text(value: str) -> str:
            return f"_utf8mb4 X'{value.encode().hex()}'"

        def utc(time: float) -> str:
            return f"TIMESTAMP'1970-01-01 00:00:00' + INTERVAL {int(time)} SECOND"

        stored = checkpoint.as_dict() | {"mark": mark, "announced": announced, "link": self.link.model_dump()}
        if self._apart and checkpoint.copies == self._apart:
            stored |= {"copies": "", "copies_digest": self._digest}
        return (
            f"seqno={checkpoint.seqno:d}, fragno=0, last_frag='1', source_id={text(checkpoint.source_id)}, "
            f"epoch_number={checkpoint.epoch:d}, eventid={text(checkpoint.event_id)}, "
            f"applied_latency={min(max(0, int(now - checkpoint.time)), 2**31 - 1) if checkpoint.time else 0}, "
            f"update_timestamp={utc(now)}, extract_timestamp={utc(checkpoint.time)}, "
            f"checkpoint={text(json.dumps(stored))}"
        )
