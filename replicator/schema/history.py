"""The schema history that the extractor keeps in step with the THL."""

import logging
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Final

import msgpack

from replicator.schema import backfill_merge, declarations, journal, matching, replay, report, stored_code
from replicator.schema.backfill import SchemaSource, backfill
from replicator.schema.ddl.operations import summarize_ddl
from replicator.schema.definition import Computed, Definition, Unknown
from replicator.schema.journal import Journal
from replicator.schema.overrides import Overrides
from replicator.schema.schemas import Schemas, known
from replicator.schema.versions import BEFORE_ALL, Version, Versions, between_ddl, count_until
from thl.declared import Declared
from thl.events import Statement
from thl.log import Keyring, Log
from thl.mysql.sql import Name
from thl.mysql.sql.editing import mentions
from thl.mysql.sql.stored_code import Code, StoredCode
from thl.position import Position
from thl.tables import Column, Family, Table

log = logging.getLogger(__name__)

KEPT_VERSIONS: Final = 50_000  # superseded ones; past twice as many, the oldest go
_CACHED_STORED_CODE: Final = 8  # versions of it: each target may be at another
# Going back to the catalogue may take this long at a stretch, and from then on this share of the time.
_BACKFILL_BURST_S: Final = 30
_BACKFILL_SHARE: Final = 0.25
_BACKFILLS_IN_PLACE: Final = 3  # with no event stored between them: a source may make new gaps as fast as we ask


class SchemaHistory:
    """Every table's definition at every seqno, stored beside the THL.

    One thread calls the methods for extraction. Any thread, in any process, may call the rest.
    """

    def __init__(self, directory: Path, keys: Keyring | None) -> None:
        self._log = Log(directory, keys)
        self._journal = Journal(directory / "schema" / "history.db", keys)
        self._supplied = Journal(directory / "schema" / "supplied.db", keys)
        self._overrides = Overrides(self._supplied)
        self._request = directory / "schema" / "reload"
        self._lock = threading.RLock()
        self._schemas = Schemas(Versions(version for record in self._journal.read() for version in record))
        self._saved = len(self._schemas.versions.all)
        self._drop_from: int | None = None  # the journal's records from this seqno on are void
        self._has_source = False
        self._wanted: set[Name] = set()  # tables that the catalogue may know better
        self._asked: set[tuple[Name, int, bytes]] = set()  # by last DDL and table map, so that none is asked twice
        self._next_backfill_at = -float("inf")
        self._backfills_in_place = 0
        self._stored_code = lru_cache(_CACHED_STORED_CODE)(self._read_stored_code)

    # Extraction

    def resume(self, next_seqno: int, log_id: str, position: Position, source: SchemaSource | None) -> None:
        """Goes back to the state before `next_seqno`, which is at `position`, and fills gaps from the catalogue."""
        self._journal.reseal()
        self._supplied.reseal()
        schemas, reload = self._schemas, self.reload_requested
        with self._lock:
            self._rewind(next_seqno if self._continues(next_seqno, log_id) else BEFORE_ALL)
            schemas.seqno, self._has_source = next_seqno - 1, source is not None
            if schemas.setting("log_id") is None:
                schemas.set_setting("log_id", log_id)
                schemas.set_setting("floor", next_seqno - 1)
        first = not self.has_read_catalogue()
        whole = first or reload or not schemas.setting("declared")
        if source and (whole or self._wanted):
            began = time.monotonic()
            found = backfill(source, position, None if whole else self._wanted, look_back=first)
            if not whole:
                rested_at = max(self._next_backfill_at, began - _BACKFILL_BURST_S / _BACKFILL_SHARE)
                self._next_backfill_at = rested_at + (time.monotonic() - began) / _BACKFILL_SHARE
            with self._lock:
                backfill_merge.adopt(schemas, found)
            self._wanted.clear()
            self._backfills_in_place += 1
        if source and (reload or not stored_code.is_read(schemas)):
            codes = stored_code.read(source.connection)
            with self._lock:
                stored_code.adopt(schemas, codes)
        with self._lock:
            self._overrides.take_in(schemas)
        self._write()
        if reload:
            self._request.unlink(missing_ok=True)

    def _continues(self, next_seqno: int, log_id: str) -> bool:
        """Whether every statement before `next_seqno` was followed. An emptied THL may go on from far ahead."""
        if self._schemas.setting("log_id") != log_id:
            return False
        low, high = self._log.span()
        return next_seqno - 1 <= self._schemas.seqno or low <= next_seqno - 1 <= high

    def _rewind(self, next_seqno: int) -> None:
        versions = self._schemas.versions
        versions.rewind(next_seqno)
        self._stored_code.cache_clear()
        if len(versions.all) < self._saved:
            self._saved = len(versions.all)
            self._drop_from = next_seqno if self._drop_from is None else min(next_seqno, self._drop_from)

    def discard(self) -> None:
        """Call before extraction skips part of the binlog, which may hold DDL. The next `resume` starts afresh."""
        with self._lock:
            self._rewind(BEFORE_ALL)
        self._asked.clear()
        self._write()

    @property
    def wants_resume(self) -> bool:
        """Whether to drop what is not in the THL yet and `resume`, which may fill the blanks in it."""
        with self._lock:
            return self._backfill_due or len(self._overrides.all()) != self._schemas.setting("supplied")

    @property
    def _backfill_due(self) -> bool:
        allowed = self._backfills_in_place < _BACKFILLS_IN_PLACE and time.monotonic() >= self._next_backfill_at
        return allowed and bool(self._wanted)

    @property
    def reload_requested(self) -> bool:
        return self._request.exists()

    def follow(self, statement: Statement, seqno: int) -> bool:
        """Returns whether the engine of its table ignores foreign keys that it declares, which a relay cannot tell."""
        with self._lock:
            stored_code.follow(self._schemas, statement, seqno)
        if not (summary := summarize_ddl(statement)):
            return False
        with self._lock:
            schemas = self._schemas
            schemas.seqno, schemas.by_ddl = seqno, True
            replay.follow(schemas, statement, summary)
            backfilled = backfill_merge.take(schemas, statement)
            schemas.by_ddl = False
            for name in () if summary.temporary or backfilled else summary.objects:
                value = schemas.table(name)
                if isinstance(value, Unknown) or (value and not value.declared.certain):
                    self._want(name, b"")
            table = schemas.table(summary.objects[-1]) if summary.objects and not summary.temporary else None
        ignores = isinstance(table, Definition) and table.declared.ignores_foreign_keys
        return ignores and mentions(statement, "REFERENCES")

    def note_upstream_ignores_keys(self, statement: Statement) -> None:
        """Call it after `follow`, if that returned True upstream."""
        summary = summarize_ddl(statement)
        with self._lock:
            for name in summary.objects[-1:] if summary else ():
                if isinstance(table := self._schemas.table(name), Definition):
                    declared = table.declared._replace(foreign_keys=(), ignores_foreign_keys=True, certain=True)
                    self._schemas.set_table(name, table._replace(declared=declared))

    def describe(self, table: Table) -> Table:
        """The table with its blanks filled, if the current definition is shown to match it."""
        with self._lock:
            schemas, name = self._schemas, Name(table.schema, table.name)
            value = schemas.table(name)
            difference = matching.mismatch(value, table) if isinstance(value, Definition) else ""
            if isinstance(value, Definition) and not difference:
                table = matching.described(value, table)
            elif learned := matching.observed(table):
                schemas.set_table(name, learned)
                table = matching.described(learned, table)
            if matching.decodable(table):
                schemas.set_unnamed(name, None)
                if table.key is None and not backfill_merge.pending(schemas):
                    self._want(name, table.table_map)
                return table
            # A backfill holds all that the catalogue could say, unless the table changed and no DDL was logged.
            if difference or value is None or not backfill_merge.pending(schemas):
                self._want(name, table.table_map)
            reason = difference or report.gap(value)
            if not self._backfill_due and reason != schemas.unnamed(name):
                schemas.set_unnamed(name, reason)
                log.warning(
                    "Rows of %r are extracted without names: %r. See `replicator schema show`.", str(name), reason
                )
            return table

    def _want(self, name: Name, table_map: bytes) -> None:
        schemas = self._schemas
        visible = schemas.setting("listed") or schemas.database(name.schema)
        question = name, schemas.last_ddl(name, schemas.seqno), table_map
        if self._has_source and visible and question not in self._asked:
            self._asked.add(question)
            self._wanted.add(name)

    def observe(self, table: Table) -> None:
        """Learns from a table that another replicator has described."""
        with self._lock:
            name = Name(table.schema, table.name)
            current, learned = self._schemas.table(name), matching.observed(table)
            agrees = isinstance(current, Definition) and current.complete and not matching.mismatch(current, table)
            if learned and not agrees:  # its DDL may only have left a character set open
                declared = learned.declared._replace(computed=declarations.computed([current], table))
                self._schemas.set_table(name, learned._replace(declared=declared))

    def note_upstream_folds_case(self, folds: bool) -> None:
        """Behind a relay there is no catalogue to read, so the upstream says it. Call it after `resume`."""
        with self._lock:
            self._schemas.set_setting("upstream lower_case", folds)
        self._write()

    def note_upstream_stored_code(self, codes: list[Code]) -> None:
        """The same for the triggers, routines and views that the source had before the upstream's log began."""
        with self._lock:
            stored_code.adopt(self._schemas, codes)
        self._write()

    def note_upstream_definitions(self, tables: Mapping[Name, bytes]) -> None:
        """The same for foreign keys, and BOOLEAN and computed columns: what its `definitions_at` gave."""
        with self._lock:
            for name, packed in tables.items():
                self._schemas.set_table(name, known(packed))
        self._write()

    def save(self) -> None:
        """Makes all that was followed durable. Call it before the events reach the THL."""
        self._backfills_in_place = 0
        self._write()

    def _write(self) -> None:
        if self._schemas.versions.superseded > 2 * KEPT_VERSIONS:
            self._compact()
        versions = self._schemas.versions.all
        if self._saved < len(versions) or self._drop_from is not None:
            by_seqno = groupby(versions[self._saved :], key=lambda version: version.seqno)
            self._journal.write(((seqno, list(record)) for seqno, record in by_seqno), self._drop_from)
            self._saved, self._drop_from = len(versions), None

    def _compact(self) -> None:
        with self._lock:
            schemas = self._schemas
            # Never past the end of the THL, which is where a crash would take us back to.
            floor = min(schemas.versions.all[-KEPT_VERSIONS].seqno, self._log.span()[1])
            if floor > schemas.versions.all[0].seqno:
                schemas.versions = schemas.versions.folded(floor)
                self._stored_code.cache_clear()
                schemas.set_setting("floor", max(floor, schemas.setting("floor")))
                self._saved, self._drop_from = 0, BEFORE_ALL

    # Events that are already in the THL

    def describe_at(self, table: Table, seqno: int) -> Table:
        """Fills the blanks of a table from what was learned or supplied since it was extracted."""
        if matching.decodable(table):
            return table
        with self._lock:
            name, schemas = Name(table.schema, table.name), self._schemas
            is_followed = self.has_read_catalogue() and seqno > schemas.setting("floor")
            learned = between_ddl(schemas.table_versions(name), seqno) if is_followed else []
            return _filled(table, *self._overrides.find(schemas, name, seqno), *learned)

    def declared_at(self, name: Name, seqno: int) -> Declared:
        """A table's cascades, defaults and BOOLEAN columns after that seqno."""
        with self._lock:
            return declarations.declared_at(self._schemas, name, seqno)

    def computed_at(self, table: Table, seqno: int) -> Computed | None:
        """Which of the columns of these rows are computed from which. None if that is not known."""
        with self._lock:
            name, schemas = Name(table.schema, table.name), self._schemas
            supplied = map(known, self._overrides.find(schemas, name, seqno))
            return declarations.computed([declarations.definition_at(schemas, name, seqno), *supplied], table)

    def table_at(self, name: Name, seqno: int, family: Family) -> Table | None:
        """The table as rows would have it after that seqno, if it is wholly known. It has no table map."""
        with self._lock:
            definition = declarations.definition_at(self._schemas, name, seqno)
        if not (definition and definition.complete):
            return None
        fields = matching.logged_fields(definition)
        columns = tuple(Column(field.type, field.meta or 0, field.nullable is not False) for field in fields)
        return matching.described(definition, Table(*name, columns, None, family, b""))

    def version_at(self, seqno: int) -> object:
        """Equal for two seqnos only if `declared_at` and `table_at` give the same for both."""
        with self._lock:
            versions = self._schemas.versions.all
            if not versions or versions[-1].seqno <= seqno:
                return len(versions), versions[-1:]
            return count_until(versions, seqno), versions[-1:]

    def definitions_at(self, seqno: int) -> dict[Name, bytes]:
        """For a relay's `note_upstream_definitions`."""
        with self._lock:
            return {name: msgpack.packb(table) for name, table in declarations.definitions_at(self._schemas, seqno)}

    def folds_case(self) -> bool | None:
        """Whether the source ignores the letter case of table names. None until that is known."""
        with self._lock:
            own: bool | None = self._schemas.setting("lower_case")
            return self._schemas.setting("upstream lower_case") if own is None else own

    def knows_source(self) -> bool:
        """Whether a first start has learned all that the catalogue or the upstream says. Stored code comes last."""
        with self._lock:
            return stored_code.is_read(self._schemas)

    def has_read_catalogue(self) -> bool:
        """If not, as behind a relay, it knows only the tables that its log has mentioned."""
        with self._lock:
            return self._schemas.setting("lower_case") is not None

    def table_versions(self, name: Name) -> list[Version]:
        with self._lock:
            return list(self._schemas.table_versions(name))

    def all_table_names(self) -> set[Name]:
        """Of the tables that exist now or once did."""
        with self._lock:
            return {name for name, _ in self._schemas.each_table_version()}

    def stored_code_at(self, seqno: int) -> StoredCode:
        with self._lock:
            return self._stored_code(stored_code.version(self._schemas, seqno))

    def _read_stored_code(self, version: tuple[int, int]) -> StoredCode:
        return stored_code.at(self._schemas, version[0])

    # Repair

    def request_reload(self) -> None:
        """Has the next `resume`, in whichever process, read the whole catalogue again."""
        journal.create(self._request)

    def supply(self, sql: bytes, seqno: int) -> dict[Name, int]:
        """Records CREATE TABLE statements as the tables of `seqno`. Returns where each first names rows."""
        return self._overrides.add(self._log, self._schemas, sql, seqno)

    # Reports, as plain data

    def databases(self) -> list[str]:
        with self._lock:
            return self._schemas.schemas()

    def tables(self, db: str) -> list[str]:
        with self._lock:
            return [name.name for name in self._schemas.tables(db)]

    def definition(self, db: str, table: str) -> dict[str, Any] | None:
        """As of the last event extracted. None if the table is missing or not known."""
        with self._lock:
            value = self._schemas.table(Name(db, table))
        return report.definition(Name(db, table), value) if isinstance(value, Definition) else None

    def timeline(self, db: str, table: str) -> list[dict[str, Any]]:
        with self._lock:
            return report.timeline(self._schemas, self._overrides.all(), Name(db, table))

    def failures(self) -> list[dict[str, Any]]:
        with self._lock:
            return report.failures(self._schemas)

    def unnamed(self) -> list[dict[str, Any]]:
        with self._lock:
            return report.unnamed(self._schemas)


@lru_cache(4096)  # the same object each time, because readers cache by a table's identity
def _filled(table: Table, *candidates: bytes) -> Table:
    for value in map(known, candidates):
        if isinstance(value, Definition) and not matching.mismatch(value, table):
            table = matching.described(value, table)
    return table
