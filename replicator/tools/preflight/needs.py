"""The least privileges for each job. The tests replicate with accounts that hold these and nothing else."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

from replicator.tools.preflight.findings import Finding, Level
from replicator.tools.preflight.instance import Instance
from thl.mysql.client.grants import Account
from thl.mysql.sql import Name

_ROWS: Final = ("SELECT", "INSERT", "UPDATE", "DELETE")
_TABLES: Final = ("CREATE", "ALTER", "DROP", "INDEX", "TRIGGER")  # TRIGGER, also to see if any exist
_PROGRAMS: Final = ("CREATE VIEW", "SHOW VIEW", "CREATE ROUTINE", "ALTER ROUTINE", "EXECUTE", "EVENT")
_STATE: Final = (*_ROWS, "CREATE", "ALTER", "DROP")


class Need(NamedTuple):
    """The privileges that one job takes."""

    purpose: str  # follows "to"
    privileges: tuple[str, ...]
    schema: str | None = None  # with * and ? as wildcards; None is the whole server
    level: Level = Level.PROBLEM  # of going without
    tables: Sequence[Name] = ()  # those that it is needed on today, where that is known
    otherwise: str = ""  # a sentence on how to do without
    table: str = ""  # the only one of `schema` that it is to be granted on


def of_source(source: Instance, state_schema: str, schemas: Sequence[str | None]) -> Iterator[Need]:
    status = "BINLOG MONITOR" if _has_split_super(source) else "REPLICATION CLIENT"
    yield Need("read the binlog", ("REPLICATION SLAVE", status))
    if source.settings.get("binlog_row_metadata") != "FULL":
        for schema in schemas:
            yield Need("learn the names of columns", ("SELECT",), schema, Level.WARNING)
    yield Need("use `trepctl heartbeat`, if you wish", ("CREATE", "INSERT", "DELETE"), state_schema, Level.OK)


def of_comparison(schemas: Sequence[str | None]) -> Iterator[Need]:
    """On the source."""
    for schema in schemas:
        yield Need("use `trepctl check`", ("SELECT", "LOCK TABLES"), schema, Level.WARNING)


def of_comparing_programs(schemas: Sequence[str | None]) -> Iterator[Need]:
    for schema in schemas:
        purpose = "compare views, triggers and events with `trepctl check`"
        yield Need(purpose, ("SHOW VIEW", "TRIGGER", "EVENT"), schema, Level.WARNING)


def of_filtered_statements() -> Need:
    """On the source. SELECT on *.* shows the text of routines."""
    return Need(
        "see which tables a statement writes through triggers and functions", ("SELECT", "SHOW VIEW", "TRIGGER")
    )


def of_any_mode(
    target: Instance, state_schema: str, schemas: Sequence[str | None], tables: Sequence[Name]
) -> Iterator[Need]:
    if None not in schemas:
        yield Need("keep the checkpoint", _STATE, state_schema)
    references = () if target.server.is_mariadb else ("REFERENCES",)
    history = ("DELETE HISTORY",) if target.server.is_mariadb and target.server.version >= (10, 3, 4) else ()
    for schema in schemas:
        state = [Name(state_schema, "")] if schema is None else []
        own = tables and [*state, *tables]
        yield Need("apply rows and changes to tables", (*_ROWS, *_TABLES, *references), schema, tables=own)
        yield Need(
            "replay views, routines, events and temporary tables",
            (*_PROGRAMS, "CREATE TEMPORARY TABLES", *history),
            schema,
            Level.WARNING,
        )
    if None not in schemas:  # SELECT on *.* shows the text of routines too
        purpose = "replay a statement that calls a routine"
        if target.server.is_mysql(8, 0, 20):
            yield Need(purpose, ("SHOW_ROUTINE",), level=Level.WARNING)
        elif not target.server.is_mysql(8):
            yield Need(purpose, ("SELECT",), "mysql", Level.WARNING, table="proc")
    yield Need("replay statements in the source's session", (_for_sessions(target),), level=Level.WARNING)
    yield Need("replay FLUSH statements", ("RELOAD",), level=Level.WARNING)
    if target.is_on("read_only"):
        yield Need("write while read_only is on", (_for_read_only(target),))


def of_definers(target: Instance, definer: tuple[str, str] | None) -> Iterator[Need]:
    """`definer` is the target's key."""
    if not definer:
        purpose = "keep the definers of views, triggers, routines and events"
        yield Need(purpose, _for_definers(target), level=Level.WARNING, otherwise=own_definer_advice(target))
    elif definer != (target.account.user, target.account.host):
        privileges = for_these_definers(target, [definer])
        yield from [Need(f"name {'@'.join(definer)} as a definer", privileges)] if privileges else ()


def own_definer_advice(target: Instance) -> str:
    line = f"definer = {json.dumps(f'{target.account.user}@{target.account.host}')}"
    return f"Or make the account their definer, with this line for the target: {line}"


def of_binlog_mode(target: Instance) -> Need:
    privilege = "REPLICATION_APPLIER" if target.server.is_mysql(8, 0, 18) else "SUPER"
    return Need("apply rows in binlog mode", ("BINLOG REPLAY" if _has_split_super(target) else privilege,))


def _has_split_super(instance: Instance) -> bool:
    return instance.server.is_mariadb and instance.server.version >= (10, 5, 2)


def _for_definers(target: Instance) -> tuple[str, ...]:
    """SYSTEM_USER is for a definer such as root."""
    if target.server.is_mysql(8, 2):
        return "SET_ANY_DEFINER", "ALLOW_NONEXISTENT_DEFINER", "SYSTEM_USER"
    if target.server.is_mysql(8, 0, 16):
        return "SET_USER_ID", "SYSTEM_USER"
    return ("SET USER" if _has_split_super(target) else "SUPER",)


def for_these_definers(target: Instance, definers: Collection[tuple[str, str]]) -> tuple[str, ...]:
    """What the account cannot do without, to create objects of these other accounts. SUPER stands in for some."""
    spare = set()
    if not target.server.is_mariadb and not target.account.lacks(["SUPER"]):
        spare |= {"SET_ANY_DEFINER", "SET_USER_ID", "ALLOW_NONEXISTENT_DEFINER"}
    system_users = {definer for definer in definers if definer[0] == "root"}
    if target.accounts is not None and target.server.is_mysql(8, 0, 16):
        if target.accounts.issuperset(definers):
            spare.add("ALLOW_NONEXISTENT_DEFINER")
        if not target.account.lacks(["SELECT"], "mysql", "global_grants"):
            system_users = set(target.rows("SELECT user, host FROM mysql.global_grants WHERE priv = 'SYSTEM_USER'"))
    if system_users.isdisjoint(definers):
        spare.add("SYSTEM_USER")
    return tuple(privilege for privilege in _for_definers(target) if privilege not in spare)


def may_set_sessions(target: Instance) -> bool:
    return any(not target.account.lacks([each]) for each in (_for_sessions(target), "SYSTEM_VARIABLES_ADMIN", "SUPER"))


def _for_sessions(target: Instance) -> str:
    if target.server.is_mysql(8, 0, 14):
        return "SESSION_VARIABLES_ADMIN"
    return "BINLOG REPLAY" if _has_split_super(target) else "SUPER"


def _for_read_only(target: Instance) -> str:
    if target.server.is_mysql(8):
        return "CONNECTION_ADMIN"
    return "READ_ONLY ADMIN" if _has_split_super(target) else "SUPER"


def schemas_of(patterns: Sequence[str]) -> list[str | None]:
    """The schemas that a target's `do` reaches into."""
    schemas = dict.fromkeys(pattern.partition(".")[0] for pattern in patterns)
    return [*schemas] if schemas and all(schema.strip("*") for schema in schemas) else [None]


class Grants:
    """Writes GRANT statements for one account, with no privilege in more than one of them."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._written: dict[tuple[str, str | None], str] = {}  # by privilege and schema

    def covering(self, privilege: str, schema: str | None) -> str | None:
        """The earlier statement that grants it."""
        return self._written.get((privilege, None)) or self._written.get((privilege, schema))

    def write(self, privileges: Sequence[str], schema: str | None, table: str = "") -> str | None:
        """None if earlier statements grant them all."""
        if not (new := [each for each in privileges if not self.covering(each, schema)]):
            return None
        statement = self._account.grant(new, schema, table)
        self._written.update({(each, schema): statement for each in new if not table})
        return statement


def unmet(account: Account, needs: Sequence[Need]) -> Iterator[Finding]:
    """Problems first, so that each has its own statement."""
    grants = Grants(account)
    for need in sorted(needs, key=lambda need: need.level is not Level.PROBLEM):
        if need.level is Level.OK or not (lacking := account.lacks(need.privileges, need.schema, need.table)):
            continue
        where = "" if need.schema is None else f" on {Name(need.schema, need.table)}"
        text, level = f"The account needs {', '.join(lacking)}{where} to {need.purpose}.", need.level
        if need.tables and not any(account.lacks(lacking, *table) for table in need.tables):
            text, level = f"{text} It has them for today's tables, but not for every new one.", Level.WARNING
        text = f"{text} {need.otherwise}".rstrip()
        # All of them, since a grant on one schema hides those on any wider pattern.
        statement = grants.write(need.privileges if need.schema else lacking, need.schema, need.table)
        yield Finding(level, text, (statement,)) if statement else Finding(level, f"{text} The GRANT is above.")
