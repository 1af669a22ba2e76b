"""Guards the triggers that a target had before it was in sql mode, as after a restore from a dump.

MySQL cannot replace a trigger in one step, so this is done for each table in turn:

1. Lock the table, so that no write of the application misses a trigger.
2. Create each trigger under a trial name, and drop that again. So one that the server would refuse is never dropped.
3. Drop and create each, in their order of firing, since a new trigger fires last. The two statements go in one packet.

The caller saves the old definitions first, for a server that dies between those two.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from pymysql.constants import CLIENT

from appliers.interface import Replica
from replicator.copy.objects import Objects
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client.errors import explained
from thl.mysql.client.programs import list_programs
from thl.mysql.client.server import Connection, identify, query, query_text, quote
from thl.mysql.client.session import open_session
from thl.mysql.sql import Name, summarize
from thl.mysql.sql.definers import with_definer
from thl.mysql.sql.editing import Words, rewritten
from thl.mysql.sql.trigger_guards import guarded, is_guarded

_TRIAL: Final = "thl_guard_trial"
_LOCK_WAIT_S: Final = 10  # the application's writes queue behind our request


class TriggerGuard:
    """The triggers of one target."""

    def __init__(self, connection: Connection, definer: tuple[str, str] | None) -> None:
        self._connection, self._definer = connection, definer
        self._objects = Objects(connection, identify(connection))

    def unguarded(self, is_chosen: Callable[[Name], bool]) -> dict[Name, list[Statement]]:
        """The chosen tables that have an unguarded trigger, each with all its triggers in order."""
        triggers: dict[Name, list[Statement]] = defaultdict(list)
        for program in list_programs(self._connection):
            if program.kind == "TRIGGER" and program.name.name != _TRIAL and is_chosen(program.follows):
                triggers[program.follows].append(self._objects.program("TRIGGER", program.name))
        return {table: found for table, found in sorted(triggers.items()) if not all(map(is_guarded, found))}

    def guard(self, table: Name, triggers: Sequence[Statement]) -> None:
        """`triggers` are as `unguarded` gave them."""
        connection, drop_trial = self._connection, f"DROP TRIGGER IF EXISTS {quote(table.schema, _TRIAL)}".encode()
        with explained(f"guarding the triggers of {table}"):
            self._refuse_other_charset(table)
            connection.select_db(table.schema)
            query(connection, f"SET lock_wait_timeout = {_LOCK_WAIT_S}")
            query(connection, f"LOCK TABLES {quote(*table)} WRITE")
            now = self.unguarded(lambda name: name == table).get(table, [])
            if [each.sql for each in now] != [each.sql for each in triggers]:
                raise ReplicatorError(f"The triggers of {table} have changed meanwhile. Run this again.")
            replacements = list(map(self._replacement, triggers))
            for new in replacements:
                connection.run(b"; ".join([drop_trial, _in_its_session(_as_trial(new)), drop_trial]))
            for new in replacements:
                drop = f"DROP TRIGGER {quote(*summarize(new).objects[0])}".encode()
                connection.run(b"; ".join([drop, _in_its_session(new)]))
            query(connection, "UNLOCK TABLES")

    def _replacement(self, trigger: Statement) -> Statement:
        return guarded(with_definer(trigger, summarize(trigger), self._definer) if self._definer else trigger)

    def _refuse_other_charset(self, table: Name) -> None:
        """A trigger's variables keep the character set that its schema had when it was created."""
        for then, today in query_text(
            self._connection,
            "SELECT database_collation, (SELECT default_collation_name FROM information_schema.schemata"
            " WHERE schema_name = %s) FROM information_schema.triggers"
            " WHERE event_object_schema = %s AND event_object_table = %s",
            *(table.schema, *table),
        ):
            if then.partition("_")[0] != today.partition("_")[0]:
                raise ReplicatorError(
                    f"A trigger of {table} was created while its schema had the collation {then}, and a new one would "
                    f"get {today}. Run ALTER DATABASE {quote(table.schema)} COLLATE {then}, run this again for that "
                    "table, and change the schema back."
                )


@contextmanager
def trigger_guard(replica: Replica) -> Iterator[TriggerGuard]:
    with (
        explained(f"reading the triggers of {replica.login.address}"),
        open_session(replica.login, client_flag=CLIENT.MULTI_STATEMENTS) as connection,
    ):
        yield TriggerGuard(connection, replica.definer)


def restoring_script(triggers: Sequence[Statement]) -> bytes:
    """For the mysql client. It creates the triggers as they are."""
    lines = [b"DELIMITER ;;"]
    for trigger in triggers:
        name = summarize(trigger).objects[0]
        lines.append(f"SET NAMES utf8mb4;;\nUSE {quote(name.schema)};;".encode())
        lines.append(f"DROP TRIGGER IF EXISTS {quote(name.name)};;".encode())
        lines.append(b"%b;;\n%b\n;;" % (_settings(trigger), trigger.sql))
    return b"\n".join(lines) + b"\n"


def _settings(trigger: Statement) -> bytes:
    """Those that a server stores with a trigger."""
    names = ("character_set_client", "collation_connection")
    charsets = ", ".join(f"{name} = {trigger.options[name]}" for name in names)
    return f"SET sql_mode = '{trigger.options['sql_mode']}', {charsets}".encode()


def _in_its_session(trigger: Statement) -> bytes:
    """The line break ends any comment at the trigger's end."""
    restore = b"SET NAMES utf8mb4, sql_mode = '', character_set_results = binary"
    return b"%b; %b\n; %b" % (_settings(trigger), trigger.sql, restore)


def _as_trial(trigger: Statement) -> Statement:
    words = Words(trigger)
    timing = min(words.find("BEFORE") + [at for at in words.find("AFTER") if _is_event(words, at + 1)])
    return rewritten(trigger, [words.replace(timing - 1, 1, _TRIAL.encode())])


def _is_event(words: Words, index: int) -> bool:
    """AFTER is not reserved, so it could be the trigger's name."""
    return any(words.at(index, event) for event in ("INSERT", "UPDATE", "DELETE"))
