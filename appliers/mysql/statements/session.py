"""Gives the applier's session the source's settings for one statement, and takes them back."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property

import pymysql

from appliers.mysql.statements.timestamps import depends_on_timestamp_defaults
from appliers.mysql.statements.variables import literal
from thl.errors import ReplicatorError
from thl.events import Statement, UserVariable
from thl.mysql.charsets import charset_of
from thl.mysql.client import ER
from thl.mysql.client.collations import Collations, charset_defaults
from thl.mysql.client.dialect import target_sql_mode
from thl.mysql.client.server import Connection, Server, query, quote
from thl.mysql.client.zones import TargetZones
from thl.mysql.sql import Name, Summary
from thl.mysql.sql.editing import mentions
from thl.mysql.sql.versions import Release
from thl.tables import Family

# What a source means by leaving an option out of the log. The target's own default may differ.
_UNLOGGED = {
    "foreign_key_checks": 1,
    "unique_checks": 1,
    "check_constraint_checks": 1,
    "sql_auto_is_null": 0,
    "sql_if_exists": 0,
    "sql_safe_updates": 0,
    "system_versioning_insert_history": 0,
    "sql_generate_invisible_primary_key": 0,  # a source that generated one spells it out
    "auto_increment_increment": 1,
    "auto_increment_offset": 1,
    "lc_time_names": 0,
    "enable_cascade_triggers": 0,
}
# The source has run the statement, so no guard of the target's is to hold it back.
_PERMISSIVE = {
    "sql_big_selects": "1",
    "max_statement_time": "0",
    "innodb_strict_mode": "0",
    "restrict_fk_on_non_standard_key": "0",
    "system_versioning_alter_history": "'KEEP'",
}
_FOR_DEFINITIONS = ("explicit_defaults_for_timestamp", "sql_require_primary_key", "default_table_encryption")
_COLLATIONS = ("collation_connection", "collation_server", "collation_database")
_USED_UP = ("insert_id", "last_insert_id", "rand_seed1", "rand_seed2")
_RESTORED = (
    *(*_UNLOGGED, *_FOR_DEFINITIONS, "collation_connection", "collation_server", "character_set_client"),
    *_PERMISSIVE,
    *("default_collation_for_utf8mb4", "character_set_collations"),
    *("sql_mode", "time_zone", "pseudo_thread_id", "max_allowed_packet"),
)
# Without these a statement either does the same or fails.
_HARMLESS = frozenset(
    {"unique_checks", "check_constraint_checks", "sql_if_exists", "sql_require_primary_key", "collation_connection"}
)
_NUMBERS = {"ON": "1", "OFF": "0", "en_US": "0"}
_UTF8MB4_DEFAULTS = ("utf8mb4_general_ci", "utf8mb4_0900_ai_ci")  # all that default_collation_for_utf8mb4 can be
_STORED_CODE = frozenset({"VIEW", "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE"})
_NO_SCHEMA = "information_schema"  # a session cannot leave its schema, but it can go where no table of a user is
_NO_SUCH_SCHEMA = (ER.DBACCESS_DENIED_ERROR, ER.BAD_DB_ERROR)
_BARE_TIMESTAMP = re.compile(rb"\bTIMESTAMP\b(?!\s*+(?:\(\d\)\s*+)?NULL)", re.IGNORECASE)
_SHORT_VALUE_BYTES = 10_000


class Session:
    """The applier's session on the target. Between statements it has the applier's own settings."""

    def __init__(
        self, connection: Connection, server: Server, defaults: Mapping[str, str], stand_ins: Mapping[str, str]
    ) -> None:
        self.connection = connection
        self.server = server
        self.release = Release(server.family, server.version)
        self.collations = Collations(connection, stand_ins)
        self._zones = TargetZones(connection)
        self._defaults = defaults
        self._allowed: dict[str, bool] = {}

    @cached_property
    def _own(self) -> dict[str, str]:
        """The applier's settings, as SQL values. A variable that the target lacks is left out."""
        rows = query(self.connection, "SHOW SESSION VARIABLES WHERE variable_name IN %s", _RESTORED)
        own = {name: _NUMBERS.get(value, _number_or_text(value)) for name, value in rows}
        return own | {name: value for name, value in self._defaults.items() if name in own}

    @property
    def packet_limit(self) -> int:
        return int(self._own["max_allowed_packet"])

    @property
    def own_thread(self) -> int:
        return int(self._own["pseudo_thread_id"])

    def run(self, sql: bytes | str) -> None:
        self.connection.run(sql)

    @property
    def in_transaction(self) -> bool:
        return self.connection.in_transaction

    def ensure_transaction(self) -> None:
        if not self.in_transaction:
            self.run("START TRANSACTION")

    def has_rows(self, table: Name) -> bool:
        try:
            return bool(query(self.connection, f"SELECT 1 FROM {quote(*table)} LIMIT 1"))
        except pymysql.Error as error:
            if error.args[0] != ER.NO_SUCH_TABLE:
                raise
            return False

    def can_set(self, name: str) -> bool:
        """Whether the target has the variable, and lets this account set it."""
        if name not in self._allowed:
            self._allowed[name] = name in self._own and self._accepts(name, f"@@SESSION.{name}")
        return self._allowed[name]

    def _accepts(self, name: str, value: str) -> bool:
        try:
            self.run(f"SET SESSION {name} = {value}")
        except pymysql.Error as error:
            if error.args[0] != ER.SPECIFIC_ACCESS_DENIED_ERROR:
                raise
            return False
        return True

    def unset_charset_defaults(self, statement: Statement) -> dict[str, str]:
        """The collations that bare character sets meant on the source, where no setting makes the target agree."""
        if self.can_set("character_set_collations"):
            return {}
        defaults = self._charset_defaults(statement)
        utf8mb4, setting = defaults.get("utf8mb4"), "default_collation_for_utf8mb4"
        agrees = utf8mb4 and self._own.get(setting, "'utf8mb4_general_ci'") == _quoted(utf8mb4)
        if agrees or (utf8mb4 in _UTF8MB4_DEFAULTS and self.can_set(setting)):
            del defaults["utf8mb4"]
        return defaults

    def _charset_defaults(self, statement: Statement) -> dict[str, str]:
        return {
            charset: self.collations.by_name(collation, needed=False)
            for charset, collation in charset_defaults(statement).items()
        }

    def _charset_default_settings(self, statement: Statement) -> dict[str, str]:
        defaults = self._charset_defaults(statement)
        if self.can_set("character_set_collations"):
            return {"character_set_collations": _quoted(",".join(map("=".join, defaults.items())))}
        if defaults["utf8mb4"] in _UTF8MB4_DEFAULTS and self.can_set("default_collation_for_utf8mb4"):
            return {"default_collation_for_utf8mb4": _quoted(defaults["utf8mb4"])}
        return {}

    @contextmanager
    def as_source(self, statement: Statement, summary: Summary) -> Iterator[None]:
        """Inside, send nothing but the statement: the character set and sql_mode are the source's."""
        settings = self._settings(statement, summary)
        variables = {f"@{quote(each.name)}": self._value(each, statement.family) for each in statement.variables}
        self._use(statement.schema)
        try:
            self._enter(settings, variables, statement, summary)
            yield
        except BaseException:
            with suppress(pymysql.Error):  # the first error is the one to tell
                self._leave(settings, variables)
            raise
        self._leave(settings, variables)

    def _value(self, variable: UserVariable, family: Family) -> str:
        """A long string is sent ahead in pieces, because in hexadecimal it may not fit a packet."""
        if len(value := variable.value or b"") <= _SHORT_VALUE_BYTES:
            return literal(variable, family, self.collations)
        name, step = f"@{quote(variable.name)}", self.packet_limit // 3
        for at in range(0, len(value), step):
            piece = f"X'{value[at : at + step].hex()}'"
            self.run(f"SET {name} = CONCAT({name}, {piece})" if at else f"SET {name} = {piece}")
        collation = self.collations.by_id(variable.collation, family)
        return f"CONVERT({name} USING {collation.partition('_')[0]}) COLLATE `{collation}`"

    def _use(self, schema: str) -> None:
        """CREATE and DROP DATABASE are logged in a schema that need not exist."""
        try:
            self.connection.select_db(schema or _NO_SCHEMA)
        except pymysql.Error as error:
            if error.args[0] not in _NO_SUCH_SCHEMA:
                raise
            self.connection.select_db(_NO_SCHEMA)

    def _settings(self, statement: Statement, summary: Summary) -> dict[str, str]:
        """Those that differ from the applier's own."""
        options, family = statement.options, statement.family
        wanted = {name: str(int(options.get(name, value))) for name, value in _UNLOGGED.items()}
        wanted |= {name: str(int(options[name])) for name in _USED_UP if name in options}
        wanted |= {name: str(int(options[name])) for name in self._definition_options(statement, summary)}
        wanted |= {name: value for name, value in _PERMISSIVE.items() if self.can_set(name)}
        for name in _COLLATIONS:
            if options.get(name):
                needed = _uses_collation(name, statement, summary)
                wanted[name] = _quoted(self.collations.by_id(int(options[name]), family, needed=needed))
        wanted |= self._charset_default_settings(statement)
        if client := options.get("character_set_client"):
            wanted["character_set_client"] = _quoted(charset_of(int(client), family) or str(client))
        if "time_zone" in options:
            wanted["time_zone"] = _quoted(self._zones.zone_for(statement, summary))
        wanted["sql_mode"] = _quoted(target_sql_mode(statement, self.server))
        wanted["timestamp"] = f"{statement.timestamp}.{int(options.get('##microseconds', 0)):06}"
        for name in [name for name in wanted if name in _RESTORED and name not in self._own]:
            self._go_without(name, wanted.pop(name), statement, summary)
        return {name: value for name, value in wanted.items() if self._own.get(name) != value}

    def _definition_options(self, statement: Statement, summary: Summary) -> list[str]:
        """MySQL refuses to change these inside a transaction, so they are left alone where they cannot matter."""
        matter = summary.is_ddl or self.server.family == Family.MARIADB
        matter = matter or (summary.temporary and bool(_BARE_TIMESTAMP.search(statement.sql)))
        return [name for name in _FOR_DEFINITIONS if matter and name in statement.options]

    def _enter(
        self, settings: dict[str, str], variables: dict[str, str], statement: Statement, summary: Summary
    ) -> None:
        """Takes out of `settings` what the account may not set."""
        try:
            self.run(_set(settings, variables))
        except pymysql.Error as error:
            if error.args[0] == ER.UNKNOWN_TIME_ZONE:
                raise ReplicatorError(
                    f"The target does not know the time zone {settings['time_zone']}. "
                    "Load its time zone tables with mysql_tzinfo_to_sql."
                ) from None
            if error.args[0] != ER.SPECIFIC_ACCESS_DENIED_ERROR:
                raise
            for name in [name for name in settings if not self._accepts(name, f"@@SESSION.{name}")]:
                self._go_without(name, settings.pop(name), statement, summary)
            self.run(_set(settings, variables))

    def _go_without(self, name: str, value: str, statement: Statement, summary: Summary) -> None:
        lacking = name in _RESTORED and name not in self._own
        if name in _HARMLESS or (lacking and value == str(_UNLOGGED.get(name, 0))):
            return
        if name == "default_table_encryption" and (value == "0" or summary.kind not in ("DATABASE", "TABLESPACE")):
            return
        if name == "explicit_defaults_for_timestamp" and not depends_on_timestamp_defaults(
            self.connection, statement, summary
        ):
            return
        if name == "collation_database" and not statement.load:
            return
        privilege = "BINLOG REPLAY" if self.server.family == Family.MARIADB else "SESSION_VARIABLES_ADMIN (5.7: SUPER)"
        raise ReplicatorError(
            f"The source ran a statement with {name} = {value}, which "
            + (
                "the target lacks. Make the same change on the target by hand, and skip this transaction."
                if lacking
                else f"the target does not let this account set. Grant it {privilege}, "
                "or make that the target's global value."
            )
        )

    def _leave(self, settings: dict[str, str], variables: dict[str, str]) -> None:
        own = {name: self._own[name] for name in settings if name in self._own}
        clock = {"timestamp": "DEFAULT"} if "timestamp" in settings else {}
        # The first statement reads the same in every character set and sql_mode, and makes the second readable.
        readable = _set({"sql_mode": "0", "character_set_client": "utf8mb4"}, {})
        rest = _set({"sql_mode": self._own["sql_mode"], **own, **clock}, dict.fromkeys(variables, "NULL"))
        self.run(f"{readable}; {rest}")


def _uses_collation(setting: str, statement: Statement, summary: Summary) -> bool:
    """Whether that collation of the session can show in what the statement stores or defines."""
    if setting == "collation_server":
        inherits = summary.kind == "DATABASE" and summary.verb == "CREATE"
        return inherits and not mentions(statement, "CHARSET", "CHARACTER", "COLLATE")
    if setting == "collation_database":
        return False  # only its character set counts, for LOAD DATA
    if not summary.is_ddl:
        return True
    if summary.kind == "TABLE":
        return mentions(statement, "AS", "SELECT", "CHECK")
    return summary.kind in _STORED_CODE and summary.verb != "DROP"


def _set(settings: Mapping[str, str], variables: Mapping[str, str]) -> str:
    assignments = [f"{name} = {value}" for name, value in variables.items()]
    return "SET " + ", ".join(assignments + [f"SESSION {name} = {value}" for name, value in settings.items()])


def _number_or_text(value: str) -> str:
    return value.removesuffix(".000000") if re.fullmatch(r"\d+(\.\d+)?", value) else _quoted(value)


def _quoted(value: str) -> str:
    """A setting's value, written so that every sql_mode reads it alike."""
    return f"'{value}'" if re.fullmatch(r"[\w ,:/=+-]*", value, re.ASCII) else f"_utf8mb4 X'{value.encode().hex()}'"
