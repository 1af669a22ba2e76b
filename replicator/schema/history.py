"""The schema history that the extractor keeps in step with the THL."""

import logging
import os
import threading
from bisect import bisect_right
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Final

from replicator.schema import learning, matching, replay, report, supplied
from replicator.schema.ddl.operations import EVERY_TABLE, summarize_ddl
from replicator.schema.definition import Definition, Unknown
from replicator.schema.schemas import Schemas, is_unknown, known
from replicator.schema.store import Journal, Version, Versions
from replicator.schema.survey import Source, survey
from thl.events import Statement
from thl.log import Keyring, Log
from thl.log.disk import explained, open_private
from thl.position import Position
from thl.sql import Name, Summary
from thl.tables import Table

log = logging.getLogger(__name__)

KEPT_VERSIONS: Final = 50_000  # superseded ones; past twice as many, the oldest go
_BEFORE_ALL: Final = -2
_NOW: Final = 1 << 62


class SchemaHistory:
    """One thread calls resume, follow, describe, observe and save. Any thread may call the rest."""

    def __init__(self, directory: Path, keys: Keyring | None) -> None:
        self._log = Log(directory, keys)
        self._journal = Journal(directory / "schema", keys)
        self._request = directory / "schema" / "reload"
        self._lock = threading.RLock()
        versions = Versions()
        for seqno, entries in self._journal.read("history"):
            for group, name, by_ddl, packed in entries:
                versions.add(group, name, Version(seqno, by_ddl, packed))
        self._schemas = Schemas(versions)
        self._saved = len(versions.entries)
        self._drop_from: int | None = None  # the journal's rows from this seqno on are void
        self._has_source = False
        self._mismatches: dict[Name, str] = {}
        self._wanted: set[Name] = set()  # tables that the catalogue may know better
        self._asked: set[Name] = set()  # and those that it was asked about since their last DDL

    def resume(self, next_seqno: int, log_id: str, position: Position, source: Source | None) -> None:
        """Goes back to the state before `next_seqno`, which is at `position`, and fills gaps from the catalogue."""
        self._journal.reseal()
        with self._lock:
            if not self._continues(next_seqno, log_id):
                self._rewind(_BEFORE_ALL)
            self._rewind(next_seqno)
            schemas = self._schemas
            schemas.seqno, self._has_source = next_seqno - 1, source is not None
            reload = not schemas.setting("surveyed") or self._request.exists()
            gaps = self._gaps()
        found = survey(source, position, None if reload else gaps) if source and (reload or gaps) else None
        with self._lock:
            if schemas.setting("log_id") is None:
                schemas.set_setting("log_id", log_id)
                schemas.set_setting("floor", next_seqno - 1)
            if found:
                learning.adopt(schemas, found, None if reload else gaps)
                schemas.set_setting("surveyed", True)
                self._asked |= gaps
                self._wanted.clear()
                self._mismatches.clear()
            self._compact()
        self.save()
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
        if len(versions.entries) < self._saved:
            self._saved = len(versions.entries)
            self._drop_from = next_seqno if self._drop_from is None else min(next_seqno, self._drop_from)

    def _gaps(self) -> set[Name]:
        """What is worth a look at the catalogue. Lessons hold all that it could say of the tables that DDL lost."""
        schemas = self._schemas
        if learning.lessons_pending(schemas):
            return set(self._wanted)
        lost = {name for name, _, _ in schemas.losses() if is_unknown(schemas.table_versions(name)[-1])}
        return self._wanted | (lost - self._asked)

    def _compact(self) -> None:
        schemas = self._schemas
        if len(schemas.versions.entries) > 2 * KEPT_VERSIONS and schemas.versions.superseded() > 2 * KEPT_VERSIONS:
            floor = schemas.versions.entries[-KEPT_VERSIONS][2].seqno
            schemas.versions = schemas.versions.folded(floor)
            schemas.set_setting("floor", floor)
            self._saved, self._drop_from = 0, _BEFORE_ALL

    @property
    def wants_resume(self) -> bool:
        """Whether `describe` left blanks that `resume` may be able to fill. It asks once for each table and DDL."""
        return bool(self._wanted)

    @property
    def reload_requested(self) -> bool:
        return self._request.exists()

    def follow(self, statement: Statement, seqno: int) -> None:
        if not (summary := summarize_ddl(statement)):
            return
        with self._lock:
            schemas = self._schemas
            try:
                for name in summary.objects + summary.reads:
                    self._definition(name)
                schemas.seqno, schemas.by_ddl = seqno, True
                replay.follow(schemas, statement, summary)
            except Exception as error:  # no statement may stop extraction
                schemas.seqno, schemas.by_ddl = seqno, True
                for name in summary.objects or (EVERY_TABLE,):
                    replay.lose(schemas, name, f"reading it failed with {type(error).__name__}", statement)
            learning.take_lesson(schemas, statement)
            schemas.by_ddl = False
            self._after(summary, seqno)

    def _after(self, summary: Summary, seqno: int) -> None:
        for name in () if summary.temporary else map(self._schemas.fold, summary.objects):
            self._asked.discard(name)
            self._mismatches.pop(name, None)
            if isinstance(value := self._schemas.table(name), Unknown):
                log.info(
                    "The schema history cannot follow the DDL on %r at seqno %d: %s", str(name), seqno, value.reason
                )

    def _definition(self, name: Name) -> Definition | None:
        """The current one. A supplied definition that still holds fills a gap."""
        schemas = self._schemas
        value = schemas.table(name)
        gap = not value.complete if isinstance(value, Definition) else name.name and not schemas.absent(name)
        if gap or schemas.fold(name) in self._mismatches:
            for value in supplied.find(self._journal, schemas, name, _NOW)[:1]:
                schemas.set_table(name, value)
        return value if isinstance(value, Definition) else None

    def describe(self, table: Table) -> Table:
        """The table with its blanks filled, if the current definition is shown to match it."""
        with self._lock:
            name = self._schemas.fold(Name(table.schema, table.name))
            definition = self._definition(name)
            difference = matching.mismatch(definition, table) if definition else ""
            if definition and not difference:
                self._mismatches.pop(name, None)
                table = matching.described(definition, table)
                if not _decodable(table):
                    self._want(name)
            elif learned := matching.observed(table):
                self._schemas.set_table(name, learned)
                columns = (c._replace(hidden=c.hidden or matching.is_hidden(c, table.family)) for c in table.columns)
                table = replace(table, columns=tuple(columns))
            else:
                self._blank(name, difference)
            return table

    def _blank(self, name: Name, difference: str) -> None:
        if difference and self._mismatches.get(name) != difference:
            self._mismatches[name] = difference
            log.warning(
                "Rows of %r are extracted without names: %r. See `replicator schema show`.", str(name), difference
            )
        if difference or self._schemas.table(name) or self._schemas.absent(name):  # else the account cannot see it
            self._want(name)

    def _want(self, name: Name) -> None:
        covered = learning.lessons_pending(self._schemas) and name not in self._mismatches
        if self._has_source and name not in self._asked and not covered:
            self._wanted.add(name)

    def observe(self, table: Table) -> None:
        """Learns from a table that another replicator has described."""
        with self._lock:
            name = Name(table.schema, table.name)
            current, learned = self._schemas.table(name), matching.observed(table)
            agrees = isinstance(current, Definition) and not matching.mismatch(current, table)
            if learned and not (agrees and isinstance(current, Definition) and current.complete):
                self._schemas.set_table(name, learned)

    def save(self) -> None:
        """Makes all that was followed durable. Call it before the events reach the THL."""
        entries = self._schemas.versions.entries
        if self._saved == len(entries) and self._drop_from is None:
            return
        rows = [
            (seqno, [(group, name, version.by_ddl, version.packed) for group, name, version in batch])
            for seqno, batch in groupby(entries[self._saved :], key=lambda entry: entry[2].seqno)
        ]
        self._journal.write("history", rows, self._drop_from)
        self._saved, self._drop_from = len(entries), None

    def describe_at(self, table: Table, seqno: int) -> Table:
        """Fills the blanks of a table that is already in the THL from what was learned or supplied since."""
        if _decodable(table):
            return table
        with self._lock:
            name, schemas = Name(table.schema, table.name), self._schemas
            candidates = supplied.find(self._journal, schemas, name, seqno) + _between_ddl(schemas, name, seqno)
        for definition in candidates:
            if not matching.mismatch(definition, table):
                table = matching.described(definition, table)
        return table

    def databases(self) -> list[str]:
        with self._lock:
            return self._schemas.schemas()

    def tables(self, db: str) -> list[str]:
        with self._lock:
            return sorted(name.name for name in self._schemas.tables(db))

    def definition(self, db: str, table: str) -> dict[str, Any] | None:
        with self._lock:
            value = self._schemas.table(Name(db, table))
        return report.definition(Name(db, table), value) if isinstance(value, Definition) else None

    def failures(self) -> list[dict[str, Any]]:
        with self._lock:
            return report.failures(self._schemas, self._mismatches)

    def request_reload(self) -> None:
        """Has the next `resume`, in whichever process, read the whole catalogue again."""
        self._journal.create()
        with explained("write", self._request):
            os.close(open_private(self._request, 0))

    def supply(self, sql: str, seqno: int) -> list[supplied.Supplied]:
        """Records a CREATE TABLE statement as a table's definition from `seqno` on. Any process may."""
        spans = supplied.supply(self._log, self._schemas, sql, seqno)
        self._journal.write("supplied", [(span.low, span) for span in spans])
        return spans


def _decodable(table: Table) -> bool:
    definition = matching.observed(table)
    return definition is not None and definition.complete


def _between_ddl(schemas: Schemas, name: Name, seqno: int) -> list[Definition]:
    """All that was ever known of a table between the DDL before `seqno` and the DDL after it."""
    if schemas.setting("floor") is None or seqno < schemas.setting("floor"):
        return []
    versions = schemas.table_versions(name)
    after = bisect_right(versions, seqno, key=lambda version: version.seqno)
    end = next((n for n in range(after, len(versions)) if versions[n].by_ddl), len(versions))
    return [value for value in map(known, versions[max(after - 1, 0) : end]) if isinstance(value, Definition)]
