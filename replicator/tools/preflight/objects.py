"""Whether a target can create the tables, views and stored programs that it is about to get."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Final

import pymysql

from replicator.copy.inventory import is_wanted
from replicator.rules.plans import Plans
from replicator.tools.preflight import needs
from replicator.tools.preflight.backlog import Backlog
from replicator.tools.preflight.findings import Finding, problem
from replicator.tools.preflight.instance import Instance
from replicator.tools.preflight.needs import Need
from thl.errors import ReplicatorError, some
from thl.events import Statement
from thl.mysql.charsets import statement_text
from thl.mysql.client import ER
from thl.mysql.client.dialect import target_sql_mode
from thl.mysql.client.errors import raise_if_passing, unless_it_fails
from thl.mysql.client.programs import Program
from thl.mysql.sql import Kind, Name, summarize, tokens

TRUST: Final = "log_bin_trust_function_creators"

_TO_CREATE: Final = {"VIEW": "CREATE VIEW", "EVENT": "EVENT", "TRIGGER": "TRIGGER"}  # the rest are routines
_NEAR_CHARACTERS: Final = 30
_NO_SUCH_FUNCTION: Final = (ER.SP_DOES_NOT_EXIST, ER.PROCACCESS_DENIED_ERROR, ER.FUNC_INEXISTENT_NAME_COLLISION)


def on_target(program: Program, plans: Plans) -> Program:
    """Under the names that the target's rules give it."""
    follows = plans.of(program.follows).target
    name = follows if program.kind == "VIEW" else Name(follows.schema, program.name.name)
    return program._replace(name=name, table=follows.name)


class NewObjects:
    """The source's objects that a target wants, does not have, and will be told to create."""

    def __init__(
        self, source: Instance, target: Instance, plans: Plans, backlog: Backlog, definer: tuple[str, str] | None
    ) -> None:
        self._plans, wanted = plans, plans.wanted
        self._source, self._target, self._backlog = source, target, backlog
        present = {target.server.fold(name) for name in target.tables}
        tables = [
            name
            for name in source.tables
            if wanted.wants(*name) and target.server.fold(plans.of(name).target) not in present
        ]
        self.tables = [name for name in tables if backlog.changes(name)]
        self._table_names = set(self.tables)
        self.programs = [
            each._replace(definer=definer or each.definer)
            for each in source.programs
            if is_wanted(each.follows, wanted) and not target.has(on_target(each, plans)) and backlog.changes(each.name)
        ]

    def includes(self, name: Name) -> bool:
        """Of a wanted table or schema."""
        return self._backlog.is_snapshot or name in self._table_names

    def needs(self, schemas: Sequence[str | None]) -> Iterator[Need]:
        """`schemas` are the patterns on which the target's account gets its grants."""
        account = self._target.account
        denied: dict[tuple[str, str | None], list[Program]] = {}
        for program in self.programs:
            there = on_target(program, self._plans)
            schema = there.name.schema
            scope = next((each for each in schemas if each is None or fnmatchcase(schema, each)), schema)
            for privilege in account.lacks(self._privileges_for(program), *there.follows):
                denied.setdefault((privilege, scope), []).append(program)
        for (privilege, scope), programs in denied.items():
            yield Need(f"create {some(programs)}", (privilege,), scope)
        if foreign := [each for each in self.programs if each.definer != (account.user, account.host)]:
            privileges = needs.for_these_definers(self._target, {each.definer for each in foreign})
            yield Need(
                f"keep the definers of {some(foreign)}",
                privileges,
                otherwise=needs.own_definer_advice(self._target),
            )

    def _privileges_for(self, program: Program) -> list[str]:
        privileges = [_TO_CREATE.get(program.kind, "CREATE ROUTINE")]
        view = self._statement(program.kind, program.name) if program.kind == "VIEW" else None
        if view and b"`(" in view.sql:  # it calls a stored function
            privileges.append("EXECUTE")
        return privileges

    def untrusted(self) -> list[Program]:
        """Those that the target refuses because it has a binlog, and does not trust their creators."""
        target = self._target
        if not target.is_on("log_bin") or target.is_on(TRUST):
            return []
        if target.account.lacks(["SUPER"]):
            return [each for each in self.programs if each.kind in ("FUNCTION", "TRIGGER")]
        undeclared = self._source.rows(
            "SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'"
            " AND is_deterministic = 'NO' AND sql_data_access NOT IN ('NO SQL', 'READS SQL DATA')"
        )
        return [each for each in self.programs if each.kind == "FUNCTION" and each.name in undeclared]

    def findings(self, *, gets_accounts: bool) -> Iterator[Finding]:
        yield from self._keyless()
        if not gets_accounts:
            yield from self._missing_definers()
        ours, theirs = self._source.server, self._target.server
        if (ours.family, ours.version[:2]) != (theirs.family, theirs.version[:2]):
            yield from self._syntax()

    def _keyless(self) -> Iterator[Finding]:
        """The applier turns MySQL's setting off for its session, if the account may."""
        target = self._target
        setting = "innodb_force_primary_key" if target.server.is_mariadb else "sql_require_primary_key"
        if not target.is_on(setting) or (not target.server.is_mariadb and needs.may_set_sessions(target)):
            return
        listing = "SELECT table_schema, table_name FROM information_schema.columns WHERE column_key = 'PRI'"
        if keyless := self._table_names - set(self._source.rows(listing)):
            yield problem(
                f"{setting} is on, so it would refuse {some(keyless)}, for lack of a primary key.",
                target.setting(setting, "OFF"),
            )

    def _missing_definers(self) -> Iterator[Finding]:
        """A server creates a view without its definer, but no other view on top of it."""
        views = [each for each in self.programs if each.kind == "VIEW"]
        if not (orphans := [each for each in views if self._target.lacks_account(*each.definer)]):
            return
        statements = {each.name: found for each in views if (found := self._statement("VIEW", each.name))}
        read = {name for statement in statements.values() for name in summarize(statement).reads}
        for view in orphans:
            if view.name in read and view.name in statements and b" SECURITY DEFINER " in statements[view.name].sql:
                yield problem(
                    f"Other views read {view}, whose definer {'@'.join(view.definer)} it lacks. "
                    "Create that account there, with its grants."
                )

    def _syntax(self) -> Iterator[Finding]:
        target = self._target
        target.rows("USE information_schema")  # a program's name is read only in some schema
        objects = [("TABLE", name) for name in self.tables] + [(each.kind, each.name) for each in self.programs]
        for kind, name in objects:
            statement = self._statement(kind, name)
            if statement and (reason := self._why_refused(statement)):
                yield problem(
                    f"It cannot create {kind.lower()} {name}: {reason}. Rewrite that on the source, or leave it out."
                )
        target.rows("SET SESSION sql_mode = ''")

    def _why_refused(self, statement: Statement) -> str:
        """PREPARE has a server parse a statement, and runs nothing."""
        try:
            self._target.rows("SET SESSION sql_mode = %s", target_sql_mode(statement, self._target.server))
        except ReplicatorError:
            return f"it lacks the sql_mode {statement.options['sql_mode']}"
        code, text = _prepare(self._target, statement_text(statement))
        if code == ER.PARSE_ERROR:
            near = text.partition(" near '")[2].rpartition("' at line")[0].partition("\n")[0]
            return f'it does not parse there, near "{near[:_NEAR_CHARACTERS]}"'
        if summarize(statement).kind == "VIEW" and (gone := self._missing_functions(statement)):
            return f"it lacks the function {', '.join(gone)}"
        return ""

    def _missing_functions(self, view: Statement) -> list[str]:
        """A server takes a built-in function that it does not know for a stored one, which it then cannot find."""

        def is_unknown(instance: Instance, word: str) -> bool:
            return _prepare(instance, f"SELECT {word}()")[0] in (*_NO_SUCH_FUNCTION, ER.NO_DB_ERROR)

        called = {
            word.keyword for word, after in pairwise(tokens(view)) if word.kind is Kind.WORD and after.text == "("
        }
        return [
            word for word in sorted(called) if is_unknown(self._target, word) and not is_unknown(self._source, word)
        ]

    def _statement(self, kind: str, name: Name) -> Statement | None:
        """None if it is broken, or the source's account may not read it."""
        objects = self._source.objects
        with unless_it_fails():
            if kind == "TABLE":
                return objects.table(kind, name)
            return objects.view(name) if kind == "VIEW" else objects.program(kind, name)
        return None


def _prepare(instance: Instance, sql: str) -> tuple[int, str]:
    """The server's error and its text, or 0."""
    try:
        instance.rows("PREPARE replicator_check FROM %s", sql)
    except pymysql.DatabaseError as error:
        raise_if_passing(error)
        return error.args[0], error.args[1]
    return 0, ""
