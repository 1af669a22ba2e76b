"""Works out an undo.

1. Read the log from the first chosen seqno to its end. Spool the chosen rows, refuse what the log cannot undo, and
   note all DDL and each table that other transactions change. No row is looked into.
2. Follow each chosen table through that DDL to what it is today, and refuse it if the script could not be exact.
3. If other transactions changed those tables, read the log again to find the conflicts.
4. Write the steps that undo the spooled rows, newest first, to a temporary file. So every refusal comes before the
   script's first byte, and the script's start can depend on what the rows held.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import count
from typing import Final, NamedTuple

from replicator.apply.rewind import obstacles
from replicator.apply.rewind.spool import Spool
from replicator.schema import SchemaHistory
from replicator.tools.undo import script
from replicator.tools.undo.body import Body
from replicator.tools.undo.changes import Choice, committed_changes, refusal
from replicator.tools.undo.conflicts import Conflicts
from replicator.tools.undo.lineage import Lineage
from replicator.tools.undo.tables import Obstacle, Tables, TableToday
from thl.declared import SET_NULL, Reference
from thl.errors import ReplicatorError
from thl.events import CASCADES_LOGGED, DELETE, INSERT, UPDATE, Rows, Statement
from thl.log import Log
from thl.mysql.binlog.writer import opening_statements
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.server import Connection
from thl.mysql.sql import Name, summarize
from thl.mysql.sql.secrets import holds_secrets
from thl.tables import Family, Table

_NAMED_SEQNOS: Final = 50
_UNDONE_BY: Final = {INSERT: "DELETE", UPDATE: "UPDATE", DELETE: "INSERT"}
_OLDEST_VERSION: Final = {Family.MYSQL: (5, 7, 0), Family.MARIADB: (10, 2, 0)}


class Options(NamedTuple):
    """How the user wants the script."""

    service: str
    skip_conflicts: bool = False  # leave out the rows that later transactions wrote too
    as_events: bool = False  # BINLOG statements, which fire no trigger
    fire_triggers: bool = False
    secrets: bool = False  # it may print password hashes


class _TableChanges:
    """What the chosen changes do to one table, between two DDL statements."""

    def __init__(self, seqno: int) -> None:
        self.seqno = seqno  # the first
        self.actions: set[int] = set()
        self.cascading: set[int] = set()  # the actions that may have changed rows which the log lacks
        self.cascades_logged = False
        self.left_out: dict[int, int] = {}  # the columns that some image lacks, each with the first such seqno


class Undo:
    """The undo of the chosen changes. Use it in a `with`, and call `read` and `check` before `warnings` and `text`."""

    def __init__(self, log: Log, choice: Choice, options: Options) -> None:
        self._log, self._choice, self._options, self._end = log, choice, options, log.span()[1]
        self._history = SchemaHistory(log.directory, log.keys)
        self._lineage = Lineage(fold_case=bool(self._history.folds_case()))
        self._chosen: dict[tuple[Table, int], _TableChanges] = {}
        self._others: dict[tuple[Table, int], int] = {}  # tables of the changes that are not chosen, with a seqno
        self._statements: dict[tuple[Name, int], int] = {}  # the same for statements that write rows
        self._conflicts: Conflicts | None = None  # if rows are to be left out
        self._server_id = 1
        self._unchecked: dict[Reference, None] = {}  # foreign keys that must not act, since the log has what they did
        self.warnings: list[str] = []

    def __enter__(self) -> "Undo":
        self._resources = ExitStack()
        self._spool = self._resources.enter_context(closing(Spool()))
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def read(self) -> None:
        """Step 1."""
        tables, version = self._chosen, self._lineage.version
        for event, change, chosen in committed_changes(self._log, self._choice, self._end):
            seqno = event.seqno
            if chosen and (obstacle := obstacles.of_change(change)):
                raise refusal(seqno, obstacle)
            if isinstance(change, Statement):
                self._note_statement(change, seqno)
            elif not isinstance(change, Rows):
                continue
            elif chosen:
                self._spool.add(seqno, change)
                key = change.table, version(seqno)
                changes = tables.get(key) or tables.setdefault(key, _TableChanges(seqno))
                changes.actions.add(change.action)
                if obstacles.hides_cascades(change):
                    changes.cascading.add(change.action)
                self._server_id = event.server_id
                changes.cascades_logged |= bool(change.flags & CASCADES_LOGGED)
                for index in obstacles.left_out(change):
                    changes.left_out.setdefault(index, seqno)
            elif tables:
                self._others.setdefault((change.table, version(seqno)), seqno)
        if not tables:
            raise ReplicatorError("There is nothing to undo: the chosen transactions committed no change to a row.")

    def _note_statement(self, statement: Statement, seqno: int) -> None:
        self._lineage.note(statement, seqno)
        summary = summarize(statement)
        if self._chosen and (summary.verb == "TRUNCATE" or not summary.is_ddl):
            for name in summary.objects:
                self._statements.setdefault((name, self._lineage.version(seqno)), seqno)

    def check(self, connection: Connection | None) -> None:
        """Steps 2 and 3. The connection is to the server that the script is for, if that can be reached."""
        self._tables = Tables(self._history, self._lineage, self._end, connection)
        self._actions: dict[TableToday, set[int]] = defaultdict(set)
        for (logged, _), changes in self._chosen.items():
            try:
                if table := self._tables.of(logged, changes.seqno):
                    self._admit(table, changes)
                    self._actions[table] |= changes.actions
                    self._warn_of_cascades(table, changes)
                    self._note_logged_cascades(table, changes)
            except Obstacle as obstacle:
                raise refusal(changes.seqno, str(obstacle)) from None
        updated = {table.name for table, actions in self._actions.items() if UPDATE in actions}
        self._unchecked = {key: None for key in self._unchecked if key.child in updated}
        self._warn_of_triggers()
        self._find_conflicts()
        if unseen := sorted({str(table.name) for table in self._actions if not table.catalogue}):
            self.warnings.append(
                f"The source could not be asked about {', '.join(unseen)}. The script fails, changing nothing, "
                "if it sets a generated column."
            )
        self.warnings = list(dict.fromkeys(self.warnings))

    def _admit(self, table: TableToday, changes: _TableChanges) -> None:
        logged = table.logged
        for index, seqno in changes.left_out.items():
            if not table.is_generated(index):
                raise refusal(seqno, obstacles.partial_image(logged))
        if holds_secrets(logged) and not self._options.secrets:
            raise Obstacle(f"changes {logged}, so the script may hold password hashes. Add -secrets to allow that")
        if self._options.as_events and (table.altered_at is not None or table.name != (logged.schema, logged.name)):
            raise Obstacle(f"changes {logged}, which was altered or renamed since, and -no-triggers cannot follow that")

    def _warn_of_cascades(self, table: TableToday, changes: _TableChanges) -> None:
        """An update that cascaded cascades back. What a delete or a SET NULL did to other rows is lost."""
        logged = Name(table.logged.schema, table.logged.name)
        for first, further in self._history.declared_at(logged, changes.seqno).cascades:
            deletes = first.on_delete and DELETE in changes.cascading
            nulls = first.on_update == SET_NULL and UPDATE in changes.cascading
            if deletes or (nulls and self._updates(table, first.parent_columns)):
                children = ", ".join(dict.fromkeys(str(Name(*each.child)) for each in (first, *further)))
                self.warnings.append(
                    f"The log lacks the rows of {children} that a cascade from {logged} may have deleted or set to "
                    "NULL. The script does not restore them."
                )

    def _note_logged_cascades(self, table: TableToday, changes: _TableChanges) -> None:
        for key in table.children if changes.cascades_logged else ():
            if key.on_update and self._updates(table, key.parent_columns):
                self._unchecked[key] = None

    def _updates(self, table: TableToday, columns: tuple[str, ...]) -> bool:
        """Whether a chosen update changes one of them."""
        bits = table.bits(columns)
        return any(each is table and obstacles.updates_any(rows, bits) for _, _, each, rows in self._spooled())

    def _warn_of_triggers(self) -> None:
        fired = {
            name
            for table, actions in self._actions.items()
            for name, action in table.triggers
            if action in map(_UNDONE_BY.get, actions)
        }
        if fired and not self._options.as_events:
            outcome = "" if self._options.fire_triggers else ", so it refuses to run"
            self.warnings.append(
                f"The script would fire the triggers {', '.join(sorted(fired))}{outcome}. "
                "-no-triggers gives one that fires none, and -fire-triggers lets them fire."
            )

    def _find_conflicts(self) -> None:
        today = self._tables.name_today
        ours = {self._lineage.fold(table.name) for table in self._actions}
        for (name, _), seqno in self._statements.items():
            if today(name, seqno) in ours:
                self.warnings.append(f"Seqno {seqno} is a later statement on {name}, whose rows are not in the log.")
        watched = {key for key, seqno in self._others.items() if today(Name(key[0].schema, key[0].name), seqno) in ours}
        if not watched:
            return
        conflicts = Conflicts(lambda: ((number, table, rows) for number, _, table, rows in self._spooled()))
        self._resources.callback(conflicts.close)
        chosen_so_far = 0
        for event, rows, chosen in committed_changes(self._log, self._choice, self._end):
            if not isinstance(rows, Rows):
                continue
            if chosen:
                chosen_so_far += 1
            elif (rows.table, self._lineage.version(event.seqno)) in watched:
                with suppress(Obstacle):  # then only the script's own matches can tell
                    if table := self._tables.of(rows.table, event.seqno):
                        conflicts.note_other(table, rows, event.seqno, chosen_so_far)
        self._report(conflicts)

    def _report(self, conflicts: Conflicts) -> None:
        seqnos, total = conflicts.find(_NAMED_SEQNOS)
        if not total:
            return
        listed = ", ".join(map(str, seqnos)) + (f" and {total - len(seqnos)} more" if total > len(seqnos) else "")
        found = f"Later transactions changed the same values: seqno {listed}."
        if self._options.skip_conflicts:
            self._conflicts = conflicts
            self.warnings.append(f"{found} Those rows are left out, with {conflicts.leave_out()} of the changes.")
        else:
            self.warnings.append(
                f"{found} The script fails where they left another value. Undo them too, or add -skip-conflicts."
            )

    def text(self) -> Iterator[bytes]:
        """Step 4: the script in pieces, in UTF-8."""
        options, out, seqnos = self._options, script.Script(), self._choice.seqnos
        unchecked = {Name(*name) for key in self._unchecked for name in (key.child, key.parent)}
        body = Body(out, unchecked, self._server_id, as_events=options.as_events)
        self._resources.callback(body.close)
        if self._conflicts and not any(self._to_undo()):
            raise ReplicatorError("There is nothing to undo: -skip-conflicts has left every row out.")
        body.write(self._to_undo())

        span = f"seqno {seqnos[0]}" if len(seqnos) == 1 else f"the chosen changes of seqno {seqnos[0]} to {seqnos[-1]}"
        yield script.comment(f"Undoes {span}, newest first. It changes nothing unless every row matches.")
        yield from (script.comment(f"Warning: {warning}") for warning in self.warnings)
        schema, marked = state_schema(options.service), body.may_match_twice
        yield out.opening([*(script.marker_table(schema) if marked else ()), *self._event_preparations()])
        yield from self._guards(out)
        if marked:
            yield from out.steps([script.first_run(schema, self._script_id())], "this script has run before")
        yield from map(script.count_orphans, count(), self._unchecked)
        yield from body.text()
        for number, key in enumerate(self._unchecked):
            failure = f"a later row of {Name(*key.child)} would lose its parent"
            yield from out.steps([script.has_no_more_orphans(number, key)], failure)
        yield out.closing()

    def _spooled(self) -> Iterator[tuple[int, int, TableToday, Rows]]:
        """The chosen events, newest first, each after its number, its seqno and its table."""
        for number, seqno, rows in self._spool.newest_first():
            if table := self._tables.of(rows.table, seqno):
                yield number, seqno, table, rows

    def _to_undo(self) -> Iterator[tuple[int, TableToday, Rows]]:
        for number, seqno, table, spooled in self._spooled():
            if rows := self._conflicts.without(spooled, number) if self._conflicts else spooled:
                yield seqno, table, rows

    def _guards(self, out: script.Script) -> Iterator[bytes]:
        """Whoever runs the script may see more than our account did, and the tables may have changed since."""
        actions: dict[Name, set[str]] = defaultdict(set)
        for table, logged in self._actions.items():
            actions[table.name].update(_UNDONE_BY[action] for action in logged)
        for name in actions:
            yield from out.steps([script.is_transactional(name)], f"{name} is missing or cannot roll back")
            if not (self._options.as_events or self._options.fire_triggers):
                failure = f"{name} has triggers; use -no-triggers or -fire-triggers"
                yield from out.steps([script.has_no_trigger(name, actions[name])], failure)

    def _event_preparations(self) -> list[bytes]:
        if not self._options.as_events:
            return []
        family, server = next(iter(self._chosen))[0].family, self._tables.server
        return opening_statements(family, server.version if server else _OLDEST_VERSION[family], self._server_id)

    def _script_id(self) -> str:
        digest = hashlib.sha256(repr(self._log.identity()).encode())
        for seqno, table, rows in self._to_undo():
            digest.update(b"%d %b %b" % (seqno, table.path, rows.data))
        return digest.hexdigest()
