"""Checks of a MySQL or MariaDB target."""

from collections.abc import Iterator
from typing import Final

from appliers.mysql.account import GRANT_OPTION
from appliers.mysql.checkpoint import CheckpointTable, state_schema
from appliers.mysql.mode import choose_mode
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.sql_mode.refusals import GUARD_ADVICE
from replicator.config import Config, MySQLSource, TargetConfig
from replicator.filters import Filter
from replicator.preflight import needs
from replicator.preflight.findings import Finding, Level, ok, problem, some, warning
from replicator.preflight.instance import Instance, in_option_file
from replicator.preflight.needs import Need
from replicator.snapshot.arrival import occupied
from thl.sql import Name

_LARGEST_PACKET: Final = 1 << 30


class TargetCheck:
    """`source` is None where it cannot be asked. It is then taken to be of the target's family."""

    def __init__(self, config: Config, entry: TargetConfig, target: Instance, source: Instance | None) -> None:
        self._config, self._entry, self._target, self._source = config, entry, target, source
        self._settings: MySQLSettings = entry.settings
        self._schema = state_schema(config.service)
        self._filter = Filter(entry.do, entry.ignore)
        self._family = (source or target).server.family

    def needs(self) -> list[Need]:
        found = list(needs.of_any_mode(self._target, self._schema, needs.schemas_of(self._entry.do), self._tables()))
        if self._settings.mode != "sql" and self._family is self._target.server.family:
            need = needs.of_binlog_mode(self._target)
            optional = need._replace(purpose=f"{need.purpose} rather than as SQL", level=Level.WARNING)
            found.append(need if self._settings.mode == "binlog" else optional)
        return found

    def findings(self) -> Iterator[Finding]:
        target, source = self._target, self._source
        if source and source.server.identity == target.server.identity:
            setting = "server_id" if target.is_mariadb else "server_uuid (remove auto.cnf and restart it)"
            yield problem(f"It is the source itself. Point the target elsewhere; give a clone its own {setting}.")
            return
        findings = [*self._writable(), *needs.unmet(target.account, self.needs()), *self._statements()]
        yield from findings
        if source:
            yield from _differences(source, target)
        if not any(finding.level is Level.PROBLEM for finding in findings):
            yield from self._mode()
            yield from self._checkpoint()

    def _tables(self) -> list[Name]:
        tables = self._source.tables if self._source else []
        return [table for table in tables if table.schema != self._schema and self._filter.wants(*table)]

    def _writable(self) -> Iterator[Finding]:
        target = self._target
        for name in ("super_read_only", "transaction_read_only" if target.is_mysql(8) else "tx_read_only"):
            if target.is_on(name):
                hint = " read_only alone keeps other accounts out." if name == "super_read_only" else ""
                yield problem(f"{name} is on, so nothing can write.{hint}", target.setting(name, "OFF"))
        if target.is_on("innodb_read_only"):
            yield problem("innodb_read_only is on, so nothing can write.", in_option_file("innodb_read_only = OFF"))
        if target.is_mariadb and target.settings["slave_exec_mode"] == "IDEMPOTENT" and self._settings.mode != "sql":
            level = Level.PROBLEM if self._settings.mode == "binlog" else Level.WARNING
            text = "slave_exec_mode is IDEMPOTENT, which hides missing rows, and so rules out binlog mode."
            yield Finding(level, text, (target.setting("slave_exec_mode", "'STRICT'"),))

    def _statements(self) -> Iterator[Finding]:
        target, account = self._target, self._target.account
        trust = "log_bin_trust_function_creators"
        if target.is_on("log_bin") and not target.is_on(trust) and account.lacks(["SUPER"]):
            yield warning(
                "With its binlog on, it lets only SUPER accounts create triggers and functions.",
                target.setting(trust, "ON"),
            )
        if self._filter.wants("mysql", "user") and account.lacks(["CREATE USER", GRANT_OPTION]):
            yield warning(
                'A CREATE USER or GRANT on the source would stop it. Add ignore = ["mysql"] to the target; '
                "or, to replicate accounts too, grant ALL on *.* WITH GRANT OPTION."
            )

    def _mode(self) -> Iterator[Finding]:
        target = self._target
        mode, reason = choose_mode(target.connection, target.server, self._family, self._settings.mode, self._schema)
        yield ok(f"It applies in {mode} mode: {reason}.")
        if mode == "sql" and not self._settings.guarded_triggers:
            listing = "SELECT DISTINCT event_object_schema, event_object_table FROM information_schema.triggers"
            tables = [Name(*row) for row in target.rows(f"{listing} WHERE event_object_schema <> 'sys'")]
            if fired := [str(table) for table in tables if self._filter.wants(*table)]:
                yield problem(
                    f"sql mode would fire the triggers of {some(fired)} a second time. "
                    f"Drop them here, or {GUARD_ADVICE}."
                )

    def _checkpoint(self) -> Iterator[Finding]:
        if checkpoint := CheckpointTable(self._target.connection, self._schema).read():
            yield ok(f"Its checkpoint is at seqno {checkpoint.seqno}.")
            return
        yield ok(f"It has no checkpoint yet. The first run creates {self._schema}.")
        start = self._config.source.start if isinstance(self._config.source, MySQLSource) else ""
        if start == "snapshot" and (refusal := occupied(self._target.connection, self._tables())):
            yield problem(refusal)
        if start == "current" and (missing := set(self._tables()) - set(self._target.tables)):
            yield warning(
                f'It lacks {some(map(str, missing))}, and start = "current" copies nothing. '
                'Use start = "snapshot", or load a copy and start from its position.'
            )


def _differences(source: Instance, target: Instance) -> Iterator[Finding]:
    theirs, ours = (int(each.settings["max_allowed_packet"]) for each in (source, target))
    if ours < theirs:
        yield warning(
            f"Its max_allowed_packet is {ours:,} and the source's is {theirs:,}, so a large row would stop it.",
            target.setting("max_allowed_packet", _LARGEST_PACKET),
        )
    if source.settings["lower_case_table_names"] != "0" and target.settings["lower_case_table_names"] == "0":
        yield warning("The source ignores the case of table names and it does not, so DDL may miss its table.")
    named_zone = "SELECT CONVERT_TZ('2000-01-01', '+00:00', 'Europe/Paris') IS NOT NULL"
    if source.rows(named_zone) > target.rows(named_zone):
        yield warning("The source knows named time zones and it does not. Load them with mysql_tzinfo_to_sql.")
