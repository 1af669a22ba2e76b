"""Applies rows to a target that takes writes of its own, so that no conflict goes unseen."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final, NamedTuple

import pymysql

from appliers.interface import Target
from appliers.mysql.conflicts import probes, record
from appliers.mysql.conflicts.before_images import BeforeImages, KeyValues
from appliers.mysql.conflicts.blind_writes import BlindWrites, has_whole_rows
from appliers.mysql.conflicts.policy import Policy
from appliers.mysql.conflicts.resolver import Conflict, Resolver
from appliers.mysql.conflicts.rows import TargetRows, as_stored, key_of
from appliers.mysql.encode.encoder import Encoder
from appliers.mysql.encode.steps import Step
from appliers.mysql.execute.pipeline import Pipeline, RowCountError
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.tables import Tables
from appliers.mysql.topology import Topology
from thl.events import DELETE, INSERT, UPDATE, Event, Rows
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.errors import DUPLICATE_KEY, FAILURES, code_of, raise_if_passing
from thl.mysql.client.listing import has_table
from thl.mysql.client.server import Connection, Server, query, quote
from thl.mysql.rows import images_start, single_rows, split
from thl.tables import Table

_CACHED_TABLES: Final = 1024
_SAVEPOINT: Final = Step(b"SAVEPOINT thl_conflict")
_BACK_TO_SAVEPOINT: Final = Step(b"ROLLBACK TO thl_conflict")


class Session(NamedTuple):
    """The applier's connection, and what it knows of its server."""

    connection: Connection
    pipeline: Pipeline
    server: Server
    max_packet: int


class Conflicts:
    """Finds conflicts and has them decided. It does nothing unless the target is in a loop, or has `on_conflict`.

    1. Before a batch, `checks` locks each row that the batch will update or delete, and compares it with the first
       before image that the batch has of it. Later images follow from the first, so the batch may still be merged.
    2. If a check fails or a key is a duplicate, `apply` halves the rows until the one at fault stands alone.
    3. The resolver decides that one. Probes then prove that both servers have ended alike.
    """

    def __init__(
        self,
        session: Session,
        tables: Tables,
        encoder: Encoder,
        topology: Topology,
        target: Target,
        settings: MySQLSettings,
    ) -> None:
        connection, pipeline, server, self._max_packet = session
        schema = state_schema(target.service)
        self._connection, self._pipeline, self._server, self._schema = connection, pipeline, server, schema
        self._tables, self._encoder, self._topology, self._target = tables, encoder, topology, target
        self._asked_for, self._policy = settings.on_conflict is not None, Policy(settings.on_conflict or "stop")
        self._has_tables = False
        self.source = ""  # the identity of the server that the changes in hand come from
        self.blind_writes = BlindWrites(connection, tables)
        self.record = record.Record(connection, schema)
        self._probes = probes.Probes(connection, schema, self._policy.text, topology.link)
        self._resolver = Resolver(
            self._policy,
            topology.link,
            self.record,
            self._probes,
            settings.guarded_triggers,
            target.reshapes,
            lambda: self.source > topology.identity,
        )
        self._images = lru_cache(_CACHED_TABLES)(self._read_images)
        self._rows = lru_cache(_CACHED_TABLES)(lambda table: TargetRows(pipeline, server, table))
        if not self._policy.stops:
            self.create_tables()

    @property
    def possible(self) -> bool:
        return self._asked_for or bool(self._topology.link.loop)

    def create_tables(self) -> None:
        """Outside a transaction. Only those that are missing: even IF NOT EXISTS is logged."""
        for name, definition in ((record.TABLE, record.DEFINITION), (probes.TABLE, probes.DEFINITION)):
            if not self._has_tables and not has_table(self._connection, self._schema, name):
                query(self._connection, f"CREATE TABLE {quote(self._schema, name)} {definition}")
        self._has_tables = True

    def checks(self, changes: Sequence[Rows]) -> list[Step]:
        """Steps that fail if a row is not as the source had it. Call it just before the changes are sent."""
        if not self.possible:
            return []
        seen: dict[TargetTable, set[KeyValues | None]] = {}
        conditions: dict[BeforeImages, list[bytes]] = {}
        for rows in changes:
            if images := self._images_of(rows.table):
                keys, wanted = seen.setdefault(images.target, set()), conditions.setdefault(images, [])
                for old, new, condition in images.changes(rows):
                    if condition and old not in keys:
                        wanted.append(condition)
                    keys.update((old, new))
        steps = [step for images, wanted in conditions.items() for step in images.checks(wanted)]
        if self._probes.may_be_open:
            for table, keys in seen.items():
                steps += self._probes.closing(table, ([*map(as_stored, key)] for key in keys if key))
        return steps

    def apply(self, changes: Sequence[Rows], events: Sequence[Event], opening: Sequence[Step]) -> None:
        """The changes of these events, each as the source made it, in the caller's transaction after `opening`."""
        if not self.possible:
            self._pipeline.run([*opening, *self._encoder.plain_steps(changes)])
            return
        self._pipeline.run(opening)
        seqnos = {id(change): event.seqno for event in events for change in event.changes}
        if not self._attempt(changes):
            numbered = ((seqnos.get(id(rows), events[0].seqno), rows) for rows in changes)
            self._halve([(seqno, single) for seqno, rows in numbered for single in single_rows(rows)])

    def answer(self, stored_probes: Sequence[tuple[int, bytes]]) -> None:
        """The other service's probes, each with its seqno, in the caller's transaction."""
        for seqno, stored in stored_probes:
            probe = probes.Probe.load(stored)
            table = self._tables.definitions.table(*probe.table) if self._target.replicates(*probe.table) else None
            if table and probe.key.keys() == set((rows := self._rows(table)).key):
                try:
                    self._resolver.answer(seqno, rows, probe)
                except FAILURES as error:
                    raise_if_passing(error)
                    self._connection.rollback()
                    self._probes.close(rows, probe.key)  # so that the next start asks again, and sees what was fixed
                    raise
        self._probes.read_open()

    def _halve(self, singles: Sequence[tuple[int, Rows]]) -> None:
        """Applies rows that have failed together."""
        if len(singles) == 1:
            self._apply_one(*singles[0])
            return
        for half in (singles[: len(singles) // 2], singles[len(singles) // 2 :]):
            if len(half) == 1 or not self._attempt([single for _, single in half]):
                self._halve(half)

    def _attempt(self, changes: Sequence[Rows]) -> bool:
        """False, with nothing changed, if there may be a conflict among them."""
        try:
            self._pipeline.run(self.checks(changes))
        except RowCountError:
            return False
        undoable = all(self._tables.target(table).transactional for table in {rows.table for rows in changes})
        try:
            self._pipeline.run([*([_SAVEPOINT] if undoable else []), *self._encoder.plain_steps(changes)])
        except pymysql.Error as error:
            if not undoable or code_of(error) not in DUPLICATE_KEY:
                raise
            self._pipeline.run([_BACK_TO_SAVEPOINT])
            return False
        return True

    def _apply_one(self, seqno: int, single: Rows) -> None:
        if self._attempt([single]):
            return
        images = self._images_of(single.table)
        if not images or not (conflict := self._conflict(seqno, single, images)):
            self._pipeline.run(self._encoder.plain_steps([single]))  # its error is explained as drift
            return
        self._resolver.require_policy(conflict)
        if not has_whole_rows(single, images.target):
            raise conflict.error("the source logged only a part of the row")
        rows, before, after = conflict.rows, conflict.before, conflict.incoming
        if before and after and rows.key_in(before) != rows.key_in(after):
            if rows.delete_cascades():
                raise conflict.error("it changes the key of a row whose deletion would cascade")
            old, new = split(single)
            self._apply_one(seqno, _with_images(single, DELETE, old))
            self._apply_one(seqno, _with_images(single, INSERT, new))
            return
        self._resolver.resolve(conflict, lambda: self._overwrite(single, conflict))

    def _conflict(self, seqno: int, single: Rows, images: BeforeImages) -> Conflict | None:
        rows, (before, after) = self._rows(images.target), images.versions(single)
        key = before or after
        assert key
        found = rows.find(key)
        present = found.row if found else None
        rivals = rows.rivals(after, present) if after else []
        if before is not None and not present:
            kind = "missing"
        elif before is not None and not self._is_unchanged(single):
            kind = "changed"
        elif after and (holder := rows.find(after)) and (before is None or holder.row != present):
            kind = "duplicate"
            rivals += [holder.row] if before and holder.row not in rivals else []
        elif rivals:
            kind = "unique"
        else:
            return None
        return Conflict(seqno, rows, kind, key, before, after, present, rivals)

    def _is_unchanged(self, single: Rows) -> bool:
        try:
            self._pipeline.run(self.checks([single]))
        except RowCountError:
            return False
        return True

    def _overwrite(self, single: Rows, conflict: Conflict) -> None:
        """With the source's own image, so that the row is exact and no trigger fires. A row is found by its key."""
        image = split(single)[-1]
        if conflict.incoming is None and conflict.present and conflict.rows.delete_cascades():
            raise conflict.error("deleting the row would cascade to others")
        if conflict.incoming is None:
            changes = [single] if conflict.present else []
        else:
            changes = [
                _with_images(single, UPDATE, image, image) if conflict.present else _with_images(single, INSERT, image)
            ]
        self._pipeline.run(self._encoder.plain_steps(changes))

    def _images_of(self, table: Table) -> BeforeImages | None:
        return self._images(table, self._tables.target(table))

    def _read_images(self, table: Table, target: TargetTable) -> BeforeImages | None:
        """A row of a table without a key is found by all its values, so a conflict there shows as a missing row."""
        if not key_of(target) or target.system_versioned or target.is_sequence:
            return None
        return BeforeImages(table, target, self._server, self._max_packet)


def _with_images(like: Rows, action: int, *images: bytes) -> Rows:
    """An event of one row, from images of the same table that have the same columns."""
    header = like.data[: images_start(like._replace(action=INSERT))]
    bitmap = header[-((len(like.table.columns) + 7) // 8) :]
    return like._replace(action=action, data=b"".join([header, bitmap if action == UPDATE else b"", *images]))
