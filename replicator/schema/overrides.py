"""Definitions that a DBA supplies for events whose names the history does not have."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final, NamedTuple

from replicator.schema import declarations, matching, replay
from replicator.schema.ddl.operations import summarize_ddl
from replicator.schema.definition import Definition, Unknown
from replicator.schema.journal import Journal
from replicator.schema.schemas import Schemas
from replicator.schema.versions import Versions, count_until
from thl.errors import ReplicatorError
from thl.events import Rows, Statement
from thl.log import Log
from thl.mysql.sql import Name, TokenReader, tokens
from thl.tables import Table

_ROUTINES: Final = re.compile(rb"^DELIMITER ;;.*?(?:^DELIMITER ;(?!;)|\Z)", re.DOTALL | re.MULTILINE)


class Override(NamedTuple):
    """One file's tables, followed through the log's DDL up to `high`, where the log then ended."""

    log_id: str
    high: int
    schemas: Schemas

    def still_holds(self, history: Schemas, name: Name, seqno: int) -> bool:
        ours = self.log_id == history.setting("log_id")
        return ours and (seqno <= self.high or history.last_ddl(name, seqno) <= self.high != history.setting("floor"))


class Overrides:
    """All the definitions that DBAs have supplied. Another process may add one at any time."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._stamp: object = None
        self._all: list[Override] = []

    def all(self) -> list[Override]:
        if (stamp := self._journal.stamp()) != self._stamp:
            records = self._journal.read()
            self._all = [Override(log_id, high, Schemas(Versions(versions))) for log_id, high, versions in records]
            self._stamp = stamp
        return self._all

    def find(self, history: Schemas, name: Name, seqno: int) -> list[bytes]:
        """What each says of a table at a seqno, packed, and the latest first."""
        holding = (override for override in reversed(self.all()) if override.still_holds(history, name, seqno))
        timelines = (override.schemas.table_versions(name) for override in holding)
        return [versions[count - 1].packed for versions in timelines if (count := count_until(versions, seqno))]

    def take_in(self, history: Schemas) -> None:
        """New ones fill the history's gaps and correct earlier ones, so that rows are extracted with names again."""
        overrides = self.all()
        for number in range(history.setting("supplied") or 0, len(overrides)):
            override = overrides[number]
            for name in override.schemas.all_tables() if override.high <= history.seqno else ():
                old, new = history.table(name), override.schemas.table(name)
                gap = not (isinstance(old, Definition) and old.complete) or history.unnamed(name)
                corrects = any(earlier.schemas.table(name) == old for earlier in overrides[:number])
                holds = isinstance(new, Definition) and override.still_holds(history, name, history.seqno)
                if holds and (gap or corrects):
                    history.set_table(name, new)
        history.set_setting("supplied", len(overrides))

    def add(self, log: Log, history: Schemas, sql: bytes, seqno: int) -> dict[Name, int]:
        """Returns the tables whose rows it names, each with the first seqno that needed it."""
        low, high = _rows_seqno(log, seqno), log.span()[1]
        tables = [c.table for event in log.events(low, low) for c in event.changes if isinstance(c, Rows)]
        if not tables:
            raise ReplicatorError(f"Seqno {seqno} has no rows. Give the seqno at which the target stopped.")
        schemas = Schemas()
        schemas.seqno = low
        schemas.set_setting("lower_case", history.setting("lower_case"))
        _declare(schemas, sql, tables)
        if not (named := _follow_log(schemas, history, log, low, high)):
            blank = ", ".join(dict.fromkeys(str(table) for table in tables if not matching.decodable(table)))
            hint = f"Seqno {seqno} needs {blank}" if blank else f"The rows of seqno {seqno} have their names already"
            raise ReplicatorError(f"The file defines no table whose rows lack names from seqno {seqno} on. {hint}.")
        log_id, _ = log.identity() or ("", "")
        self._journal.write([(low, (log_id, high, schemas.versions.all))])
        return named


def _rows_seqno(log: Log, seqno: int) -> int:
    """A target meets an XA transaction's rows at its commit, and the log has them at its prepare."""
    with log.cursor(seqno) as cursor:
        prepared = {entry.xid: entry.seqno for entry in cursor.position.prepared}
    first = next(log.events(seqno, seqno), None)
    return prepared.get(first.metadata.get("xid", ""), seqno) if first and first.metadata else seqno


def _declare(schemas: Schemas, sql: bytes, tables: list[Table]) -> None:
    databases = {table.schema for table in tables if not matching.decodable(table)} or {tables[0].schema}
    script = Statement(sql, databases.pop() if len(databases) == 1 else "", tables[0].family, 0, {"##ddl_xid": 0})
    for statement in _split(script):
        if summary := summarize_ddl(statement):
            replay.follow(schemas, statement, summary)
    if not schemas.all_tables():
        raise ReplicatorError("The file has no CREATE TABLE statement. Give one as SHOW CREATE TABLE prints it.")
    for name in schemas.all_tables():
        value = schemas.table(name)
        if not name.schema:
            raise ReplicatorError(f"Table {name.name} may be in several databases. Begin the file with USE and one.")
        if isinstance(value, Unknown):
            raise ReplicatorError(f"The statement for {name} cannot be used: {value.reason}. Correct it.")
        if value and not value.complete:
            raise ReplicatorError(
                f"The statement for {name} leaves a character set open, or has a label outside it. "
                "Give it the table's DEFAULT CHARSET."
            )


def _split(script: Statement) -> Iterator[Statement]:
    """As a client reads what mysqldump writes."""
    script = script._replace(sql=_ROUTINES.sub(b"", script.sql))
    ends, schema = [token.start for token in tokens(script) if token.keyword == ";"], script.schema
    for start, end in pairwise([-1, *ends, len(script.sql)]):
        statement = script._replace(sql=script.sql[start + 1 : end], schema=schema)
        if (reader := TokenReader(statement)).take("USE"):
            schema = reader.peek().text
        else:
            yield statement


def _lacks(history: Schemas, table: Table, seqno: int) -> bool:
    """Whether its names are missing, or what its columns are computed from, which a target's masks need."""
    definition = declarations.definition_at(history, Name(table.schema, table.name), seqno)
    return not matching.decodable(table) or declarations.computed([definition], table) is None


def _follow_log(schemas: Schemas, history: Schemas, log: Log, low: int, high: int) -> dict[Name, int]:
    """Checks each declared table against its first rows, and takes it through the DDL that came after."""
    named: dict[Name, int] = {}
    unchecked = set(schemas.all_tables())
    seen: set[Table] = set()  # since the last DDL
    for event in log.events(low, high):
        for change in event.changes:
            if isinstance(change, Statement) and event.seqno > low and (summary := summarize_ddl(change)):
                schemas.seqno = event.seqno
                replay.follow(schemas, change, summary)
                unchecked.difference_update(map(schemas.fold, summary.objects))
                seen.clear()
            elif isinstance(change, Rows) and (table := change.table) not in seen:
                seen.add(table)
                name = schemas.fold(Name(table.schema, table.name))
                if not isinstance(definition := schemas.table(name), Definition):
                    continue
                if (difference := matching.mismatch(definition, table)) and name in unchecked:
                    raise ReplicatorError(
                        f"That is not {name} as it was at seqno {event.seqno}: {difference}. Correct the statement."
                    )
                unchecked.discard(name)
                if not difference and _lacks(history, table, event.seqno):
                    named.setdefault(name, event.seqno)
    return named
