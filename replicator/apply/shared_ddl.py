"""Runs each DDL statement once on a target that several sources share, whichever of them logs it first.

The services keep one list of statements on the target, with a row for each source that has reached one.

1. Under a named lock, look for the same statement on the same object, among those after the last that this source
   reached. So a statement that a source repeats later is run again.
2. If there is none, list it with this service's name and seqno, and run it. If there is, note that this source has
   reached it, and leave it out. All that came before is committed first, so no restart brings back older rows. A
   service that meets a seqno again finds its own row, and decides the same.
3. A listed statement counts as done once the checkpoint of the service that runs it has passed its seqno. Until then
   the others wait, since their next rows need it.

Until a source reaches a statement that another has run, its rows have the older columns. `plan` fits them. That is
exact only while no column has been defined twice ahead of that source: its rows would miss the first default or
type. So:

4. A source that writes a table is listed for it, if need be at number 0.
5. A statement that defines a column again, or gives a name that another has freed, waits until every other listed
   service has applied that other one.
6. A source that could not be waited for, being unlisted then or of the same service, stops at its next row.

A source that has reached no statement may lag, or may have created the table in a later form. Its rows are fitted
alike either way, unless a column's name has passed to another column. Step 5 holds that back for a listed source, and:

7. Any other such source stops at a row that has such a name. If it wrote rows while the name was free, its listing at
   number 0 says so, and the statement that gives the name again stops.

A plan holds only until another service lists a statement, and the table's definition need not show that. So:

8. Once the applier has locked the tables of some rows, look at the list. If it has grown, the stage starts over.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Final, NamedTuple

from appliers.interface import Replica
from replicator.apply.column_changes import ColumnChanges, definitions, prerequisite, reused_names
from replicator.apply.target_catalogue import TargetCatalogue, connected
from replicator.apply.transforms.statements import StatementStep
from replicator.rules.plans import Plans, TablePlan
from replicator.rules.references import References, Role
from thl.errors import ReplicatorError, RetryableError
from thl.events import Event, Statement
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.server import Connection, query
from thl.mysql.sql import Kind, Name, Summary, summarize
from thl.mysql.sql.editing import Words

_SCHEMA: Final = state_schema("shared")
_TABLE: Final = f"{_SCHEMA}.trep_ddl"
_VERSION: Final = 1
_LOCK_WAIT_S: Final = 10
_CREATE: Final = f"""CREATE TABLE IF NOT EXISTS {_TABLE} (
    object VARBINARY(600) NOT NULL COMMENT 'its kind and name here',
    number INT NOT NULL COMMENT 'of the statement, among those on that object',
    source VARBINARY(600) NOT NULL COMMENT 'the service, and the name of the object on its source',
    service VARCHAR(64) NOT NULL,
    seqno BIGINT NOT NULL,
    runs BOOL NOT NULL COMMENT 'this source came first',
    digest CHAR(64) NOT NULL,
    columns_changed TEXT NOT NULL COMMENT 'JSON: the new name of each column, or null; and the columns it defines',
    PRIMARY KEY (object, number, source)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COMMENT 'format {_VERSION}'"""
_ALWAYS_SAFE: Final = frozenset({("CREATE", "TABLE"), ("CREATE", "DATABASE"), ("CREATE", "SEQUENCE")})
_NO_CHANGES: Final = ColumnChanges({}, [])


class _Row(NamedTuple):
    """One source's arrival at one statement."""

    number: int
    source: bytes
    service: str
    seqno: int
    runs: bool
    digest: str
    changes: ColumnChanges


class SharedDdl:
    """One service's use of the list. `flush` commits what its applier has been given."""

    def __init__(self, service: str, replica: Replica, plans: Plans, flush: Callable[[], None]) -> None:
        self._service, self._replica, self._plans, self._flush = service, replica, plans, flush
        self._is_created = False
        with self._locked() as connection:
            self._length = self._count_others(connection)

    def once(self, reshape: StatementStep) -> StatementStep:
        """`reshape`, but with nothing in place of a statement that another source has run."""

        def step(statement: Statement, origin: Summary, event: Event) -> Sequence[Statement]:
            reshaped = reshape(statement, origin, event)
            if not origin.is_ddl or not origin.objects:
                return reshaped
            self._flush()
            digest = _digest(statement, self._plans)
            if event.is_copy and (origin.verb, origin.kind) == ("ALTER", "TABLE"):
                reshaped = [kept for each in reshaped if (kept := self._without_present_keys(each))]
            return [each for each in reshaped if self._runs(each, origin, digest, event)]

        return step

    def _without_present_keys(self, alter: Statement) -> Statement | None:
        """A copy adds a large table's indexes and foreign keys after its rows. The shared table may have them."""
        words, table = Words(alter), summarize(alter).objects[0]
        if not (additions := words.find("ADD")):
            return alter
        with self._locked() as connection:
            running = [row for row in _listed(connection, _key(summarize(alter))) if row.runs]
            self._wait_for_others(connection, running, table)
        target = TargetCatalogue(self._replica.login)

        def is_missing(clause: range) -> bool:
            name = next((words.tokens[index].text for index in clause if words.tokens[index].kind is Kind.QUOTED), "")
            return not target.has_key(table, name)

        clauses = [
            alter.sql[words.tokens[each[0]].start : words.tokens[each[-1]].end]
            for each in filter(is_missing, words.items(additions[0]))
        ]
        return (
            alter._replace(sql=alter.sql[: words.tokens[additions[0]].start] + b", ".join(clauses)) if clauses else None
        )

    def _runs(self, statement: Statement, origin: Summary, digest: str, event: Event) -> bool:
        """`statement` has the target's names, and `origin` the source's."""
        summary = summarize(statement)
        key, source = _key(summary), self._source(origin.objects[0])
        if (summary.verb, summary.kind) in _ALWAYS_SAFE:  # it says IF NOT EXISTS
            if event.is_copy:
                self.joins(origin.objects[0], summary.objects[0])
            return True
        with self._locked() as connection:
            rows = _listed(connection, key)
            own = [row for row in rows if row.source == source]
            if again := [row for row in own if (row.seqno, row.digest) == (event.seqno, digest)]:
                number, runs = again[0].number, again[0].runs
            else:
                reached = own[-1].number if own else 0
                same = [row.number for row in rows if row.number > reached and row.runs and row.digest == digest]
                number, runs = (same[0], False) if same else (rows[-1].number + 1 if rows else 1, True)
                changes = ColumnChanges.of(statement, summary)
                if runs:
                    self._refuse_after_lost_values(rows, changes, summary.objects[0])
                    self._wait_for_lagging(connection, rows, changes, summary.objects[0])
                self._add(connection, key, number, source, event.seqno, runs, digest, changes)
            earlier = [row for row in rows if row.runs and row.number <= number]
            self._wait_for_others(connection, earlier, summary.objects[0])
        return bool(runs)

    def _wait_for_lagging(self, connection: Connection, rows: list[_Row], changes: ColumnChanges, table: Name) -> None:
        """Step 5. `changes` are those of the statement that is to be listed next."""
        if not (found := prerequisite([(row.number, row.changes) for row in rows if row.runs], changes)):
            return
        needed, column = found
        for source, service in {row.source: row.service for row in rows if row.service != self._service}.items():
            reached = next((row for row in rows if row.source == source and row.number >= needed), None)
            checkpoint = self._replica.read_checkpoint(connection, service)
            if checkpoint and (not reached or checkpoint.seqno < reached.seqno):
                raise RetryableError(
                    f"A statement changes column {column} of the shared {table} again, and service {service} has not "
                    "reached the change before it. Run that one on its source, and let it catch up. If that service "
                    f"is retired, drop the schema {state_schema(service)}. If its source created the table in a later "
                    f"form, {_past_all(rows, table, source, service)}"
                )

    def _refuse_after_lost_values(self, rows: list[_Row], changes: ColumnChanges, table: Name) -> None:
        """Step 7, for this service's own sources. They share one log, so none of them can be waited for."""
        for row in {row.source: row for row in rows}.values():
            lost = changes.given & row.changes.new_names.keys()
            if lost and not row.number and row.service == self._service:
                listing = f"object = x'{_table_key(table).hex()}' AND source = x'{row.source.hex()}'"
                raise ReplicatorError(
                    f"A statement gives the shared {table} a column {min(lost)} again, and rows of "
                    f"{row.source.decode().partition(' ')[2]} were written without theirs. If that source has yet to "
                    f"run these ALTERs, run this on the target: DELETE FROM {_TABLE} WHERE {listing}; If it created "
                    f"the table in its newest form, {_past_all(rows, table, row.source, row.service)}"
                )

    def joins(self, source: Name, target: Name) -> None:
        """Notes that a new source's table was copied as it is today, so that all that is listed lies behind it."""
        key = _table_key(target)
        with self._locked() as connection:
            rows = [row for row in _listed(connection, key) if row.number]
            if rows and all(row.source != self._source(source) for row in rows):
                self._add(connection, key, rows[-1].number, self._source(source))

    def plan(self, plan: TablePlan, columns: Sequence[str]) -> TablePlan:
        """For rows that have these columns, given what other sources have dropped and renamed ahead of this one."""
        key, source = _table_key(plan.target), self._source(plan.source)
        with self._locked() as connection:
            rows = _listed(connection, key)
            reached = max((row.number for row in rows if row.source == source), default=0)
            ahead = [row for row in rows if row.runs and row.number > reached]
            _refuse_redefined(ahead, plan)
            if not reached:
                self._refuse_reused(ahead, plan, columns)
            names = given = {column.lower(): plan.column(column) for column in columns}
            for row in ahead:
                names = {column: row.changes.name_after(name) for column, name in names.items()}
            if all(row.source != source for row in rows):
                freed = {
                    name.lower(): names[column] for column, name in given.items() if name and name != names[column]
                }
                self._add(connection, key, 0, source, changes=ColumnChanges(freed, []))
            self._wait_for_others(connection, ahead, plan.target)
        ignored = plan.ignored.union(column for column, name in names.items() if name is None)
        renamed = {column: name for column, name in names.items() if name and name.lower() != column}
        return replace(plan, ignored=ignored, renamed=renamed)

    def _refuse_reused(self, ahead: list[_Row], plan: TablePlan, columns: Sequence[str]) -> None:
        """Step 7."""
        names = {name.lower() for name in map(plan.column, columns) if name}
        if reused := names & reused_names([row.changes for row in ahead]):
            raise ReplicatorError(
                f"The shared {plan.target} has had two columns named {min(reused)}, and nothing tells which of them "
                f"these rows of {plan.source} hold. If this source has yet to run those ALTERs, run them there, skip "
                "its transactions on that table up to them, and run `trepctl repair`. If it created the table in its "
                f"newest form, {_past_all(ahead, plan.target, self._source(plan.source), self._service)}"
            )

    def confirm(self, connection: Connection) -> None:
        """Step 8."""
        if self._count_others(connection) > self._length:
            raise RetryableError("Another service has altered a shared table meanwhile.")

    def confirm_after_error(self) -> None:
        """Rows that were fitted before another service's statement may have failed for that reason alone."""
        with self._locked() as connection:
            self.confirm(connection)

    def _count_others(self, connection: Connection) -> int:
        listed = f"SELECT COUNT(*) FROM {_TABLE} WHERE runs AND service <> %s"
        return int(query(connection, listed, self._service)[0][0])

    def _source(self, name: Name) -> bytes:
        return f"{self._service} {name}".encode()

    def _add(
        self,
        connection: Connection,
        key: bytes,
        number: int,
        source: bytes,
        seqno: int = -1,
        runs: bool = False,
        digest: str = "",
        changes: ColumnChanges = _NO_CHANGES,
    ) -> None:
        row = key, number, source, self._service, seqno, runs, digest, changes.dump()
        query(connection, f"INSERT IGNORE INTO {_TABLE} VALUES %s", row)

    def _wait_for_others(self, connection: Connection, running: list[_Row], name: Name) -> None:
        for service, seqno in {row.service: row.seqno for row in running if row.service != self._service}.items():
            checkpoint = self._replica.read_checkpoint(connection, service)
            if checkpoint and checkpoint.seqno < seqno:
                raise RetryableError(
                    f"Service {service} has begun a statement on the shared {name} at its seqno {seqno}, and has not "
                    "finished it. If that service is stopped, start it."
                )

    @contextmanager
    def _locked(self) -> Iterator[Connection]:
        with connected(self._replica.login, f"using {_TABLE}") as connection:
            if query(connection, "SELECT GET_LOCK(%s, %s)", _TABLE, _LOCK_WAIT_S) != [(1,)]:
                raise RetryableError(f"Another service has held the lock on {_TABLE} for {_LOCK_WAIT_S} s.")
            if not self._is_created:
                query(connection, f"CREATE DATABASE IF NOT EXISTS `{_SCHEMA}`")
                query(connection, _CREATE)
                self._is_created = True
            yield connection
            query(connection, "COMMIT")


def _listed(connection: Connection, key: bytes) -> list[_Row]:
    listing = f"SELECT number, source, service, seqno, runs, digest, columns_changed FROM {_TABLE} WHERE object = %s"
    rows = query(connection, f"{listing} ORDER BY 1", key)
    return [_Row._make((*row[:-1], ColumnChanges.load(row[-1]))) for row in rows]


def _refuse_redefined(ahead: list[_Row], plan: TablePlan) -> None:
    """Step 6."""
    for column, numbers in definitions((row.number, row.changes) for row in ahead).items():
        if len(numbers) > 1:
            raise ReplicatorError(
                f"Column {column} of the shared {plan.target} has been changed twice since these rows of {plan.source} "
                "were written, so their values would be wrong. Run those ALTERs on this source, skip its transactions "
                "on that table up to them, and run `trepctl repair`."
            )


def _past_all(rows: list[_Row], table: Name, source: bytes, service: str) -> str:
    """How an operator says that a source has all these statements behind it."""
    row = f"x'{_table_key(table).hex()}', {rows[-1].number}, x'{source.hex()}', '{service}', -1, FALSE, ''"
    return (
        f"run this on the target: INSERT INTO {_TABLE} VALUES ({row}, '{_NO_CHANGES.dump()}'); Then run "
        f"`trepctl repair` in service {service}, since rows that it has written may lack a column."
    )


def _table_key(table: Name) -> bytes:
    return _key(Summary(kind="TABLE", objects=(table,)))


def _key(summary: Summary) -> bytes:
    return f"{'TABLE' if summary.kind == 'INDEX' else summary.kind} {summary.objects[0]}".encode()


def _digest(statement: Statement, plans: Plans) -> str:
    """The same however a source spaces and quotes the statement, and whatever it calls its schemas and tables."""
    words = Words(statement)
    texts = [token.text if token.kind is Kind.STRING else token.text.lower() for token in words.tokens]
    for role, parts, span, *_ in References(words).all:
        if role is not Role.COLUMN or words.at(span.start, "COLUMN"):
            texts[span.start : span.stop] = [""] * len(span)
        elif len(parts) > 2:
            texts[span.start] = ""
        if role in (Role.TABLE, Role.PARENT):
            texts[span.start] = plans.of(Name(*(statement.schema, *parts)[-2:])).target.name
    return hashlib.sha256(json.dumps(list(filter(None, texts))).encode()).hexdigest()
