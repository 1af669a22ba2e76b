"""Checks of a MySQL or MariaDB target."""

from collections.abc import Iterator
from typing import Final

from replicator.apply.admission import admit
from replicator.apply.copy_progress import occupied
from replicator.config import Config, MySQLSource, TargetConfig
from replicator.copy.inventory import is_wanted
from replicator.tools.preflight import needs
from replicator.tools.preflight.accounts import check_accounts
from replicator.tools.preflight.backlog import Backlog
from replicator.tools.preflight.dialect import check_collations, check_zone
from replicator.tools.preflight.findings import Finding, Level, ok, problem, warning
from replicator.tools.preflight.instance import Instance, in_option_file
from replicator.tools.preflight.needs import Need
from replicator.tools.preflight.objects import TRUST, NewObjects, on_target
from replicator.tools.preflight.tables import check_tables
from replicator.tools.preflight.triggers import check_definers, check_guards
from replicator.tools.preflight.two_way import check_two_way
from thl.errors import some
from thl.log import Log
from thl.mysql.bookkeeping import CHECKPOINT_TABLE, state_schema
from thl.mysql.client.grants import GRANT_OPTION, account_name, accounts_obstacle
from thl.mysql.client.listing import SYSTEM_SCHEMAS
from thl.mysql.sql import Name

_LARGEST_PACKET: Final = 1 << 30


class TargetCheck:
    """The checks of one target. A `source` that cannot be asked is None, and is taken to be of the target's family."""

    def __init__(self, config: Config, entry: TargetConfig, target: Instance, source: Instance | None) -> None:
        self._config, self._entry, self._target, self._source = config, entry, target, source
        assert entry.replica
        self._replica = entry.replica
        self._schema = state_schema(config.service)
        self._plans = entry.plans(bool(source and source.server.folds_case))
        self._filter = self._plans.wanted
        self._family = (source or target).server.family

    def needs(self) -> list[Need]:
        found = list(needs.of_any_mode(self._target, self._schema, self._schemas(), self._tables_there()))
        found += needs.of_definers(self._target, self._replica.definer)
        if self._entry.rules.shared:
            found.append(Need("list the DDL that has run", ("SELECT", "INSERT", "CREATE"), state_schema("shared")))
            found.append(Need("see how far the other services are", ("SELECT",), state_schema("*")))
        if self._replica.mode != "sql" and self._family is self._target.server.family:
            need = needs.of_binlog_mode(self._target)
            optional = need._replace(purpose=f"{need.purpose} rather than as SQL", level=Level.WARNING)
            found.append(need if self._replica.mode == "binlog" else optional)
        return found

    def findings(self, thl: Log | None) -> Iterator[Finding]:
        """`thl` is None where the log or the source has a problem of its own. What depends on them is left out."""
        target, source = self._target, self._source
        if source and source.server.identity == target.server.identity:
            setting = "server_id" if target.server.is_mariadb else "server_uuid (remove auto.cnf and restart it)"
            yield problem(f"It is the source itself. Point the target elsewhere; give a clone its own {setting}.")
            return
        may_read = not target.account.lacks(["SELECT"], self._schema, CHECKPOINT_TABLE)
        checkpoint = self._replica.read_checkpoint(target.connection, self._config.service) if may_read else None
        backlog = new = None
        if source and thl and isinstance(self._config.source, MySQLSource):
            backlog = Backlog(self._config, self._entry, thl, checkpoint, folds_case=source.server.folds_case)
            new = NewObjects(source, target, self._plans, backlog, self._replica.definer)
        all_needs = [*self.needs(), *(new.needs(self._schemas()) if new else ())]
        findings = [
            *self._writable(),
            *needs.unmet(target.account, all_needs),
            *self._statements(new),
            *self._definer(),
        ]
        yield from findings
        if source:
            yield from _differences(source, target)
            yield from check_two_way(self._entry, source, target)
        if source and new and backlog:
            yield from self._definitions(source, new, backlog)
        if any(finding.level is Level.PROBLEM for finding in findings):
            return
        mode, reason = self._replica.choose_mode(target.connection, target.server, self._family, self._config.service)
        yield ok(f"It applies in {mode} mode: {reason}.")
        yield from self._triggers(new) if mode == "sql" else ()
        if checkpoint:
            yield ok(f"Its checkpoint is at seqno {checkpoint.seqno}.")
        else:
            yield ok(f"It has no checkpoint yet. The first run creates {self._schema}.")
        if thl:
            admit(self._config, self._entry, thl, checkpoint)
        if source and backlog and backlog.is_snapshot:
            yield from self._occupied(source)
        elif source and backlog:
            yield from check_tables(source, target, self._plans, self._tables(), backlog, mode)

    def _definitions(self, source: Instance, new: NewObjects, backlog: Backlog) -> Iterator[Finding]:
        target, has_accounts = self._target, self._filter.wants("mysql", "user")
        yield from check_collations(source, target, self._filter, self._replica.collations, new)
        yield from check_zone(source, target, new)
        if has_accounts:
            yield from check_accounts(source, target, backlog)
        yield from new.findings(gets_accounts=self._gets_accounts())

    def _gets_accounts(self) -> bool:
        obstacle = accounts_obstacle(self._target.account, self._target.server.family, self._family)
        return self._filter.wants("mysql", "user") and not obstacle

    def _tables(self) -> list[Name]:
        tables = self._source.tables if self._source else []
        return [table for table in tables if table.schema != self._schema and self._filter.wants(*table)]

    def _tables_there(self) -> list[Name]:
        return [self._plans.of(table).target for table in self._tables()]

    def _schemas(self) -> list[str | None]:
        """The patterns of the target's schemas that its account needs."""
        schemas = [each and self._plans.schema(each) for each in needs.schemas_of(self._entry.do)]
        renamed = [name.partition(".")[0] for name in self._entry.rules.rename.values()]
        return schemas if None in schemas else list(dict.fromkeys([*schemas, *renamed]))

    def _writable(self) -> Iterator[Finding]:
        target = self._target
        for name in ("super_read_only", "transaction_read_only" if target.server.is_mysql(8) else "tx_read_only"):
            if target.is_on(name):
                hint = " read_only alone keeps other accounts out." if name == "super_read_only" else ""
                yield problem(f"{name} is on, so nothing can write.{hint}", target.setting(name, "OFF"))
        if target.is_on("innodb_read_only"):
            yield problem("innodb_read_only is on, so nothing can write.", in_option_file("innodb_read_only = OFF"))
        hides_errors = target.server.is_mariadb and target.settings["slave_exec_mode"] == "IDEMPOTENT"
        if hides_errors and self._replica.mode != "sql":
            level = Level.PROBLEM if self._replica.mode == "binlog" else Level.WARNING
            text = "slave_exec_mode is IDEMPOTENT, which hides missing rows, and so rules out binlog mode."
            yield Finding(level, text, (target.setting("slave_exec_mode", "'STRICT'"),))

    def _statements(self, new: NewObjects | None) -> Iterator[Finding]:
        target, account = self._target, self._target.account
        if new and (refused := new.untrusted()):
            yield problem(
                f"With its binlog on and {TRUST} off, it would refuse {some(refused)}.",
                target.setting(TRUST, "ON"),
            )
        elif target.is_on("log_bin") and not target.is_on(TRUST) and account.lacks(["SUPER"]):
            yield warning(
                "With its binlog on, it lets only SUPER accounts create triggers and functions.",
                target.setting(TRUST, "ON"),
            )
        if self._filter.wants("mysql", "user") and account.lacks(["CREATE USER", GRANT_OPTION]):
            yield warning(
                'A CREATE USER or GRANT on the source would stop it. Add ignore = ["mysql"] to the target; '
                "or, to replicate accounts too, grant ALL on *.* WITH GRANT OPTION."
            )

    def _definer(self) -> Iterator[Finding]:
        if (definer := self._replica.definer) and self._target.lacks_account(*definer):
            yield problem(f"Its `definer`, {account_name(*definer)}, has no account there. Create it, or name another.")

    def _triggers(self, new: NewObjects | None) -> Iterator[Finding]:
        def is_replicated(table: Name) -> bool:
            return table.schema not in SYSTEM_SCHEMAS and bool(self._plans.sources(table))

        if not self._replica.guarded_triggers:
            yield from check_guards(self._target, self._entry.name, is_replicated)
        present = [each for each in self._target.programs if is_replicated(each.follows)]
        coming = new.programs if new and not self._gets_accounts() else []
        yield from check_definers(self._target, [*present, *coming])

    def _occupied(self, source: Instance) -> Iterator[Finding]:
        if self._entry.rules.shared:
            return
        wanted = [on_target(each, self._plans) for each in source.programs if is_wanted(each.follows, self._filter)]
        views = [each.name for each in wanted if each.kind == "VIEW"]
        if refusal := occupied(self._target.connection, [*self._tables_there(), *views]):
            yield problem(refusal)
        elif taken := [str(each) for each in wanted if self._target.has(each)]:
            yield problem(f"It already has {some(taken)}, and a snapshot replaces nothing. Drop them there.")


def _differences(source: Instance, target: Instance) -> Iterator[Finding]:
    theirs, ours = (int(each.settings["max_allowed_packet"]) for each in (source, target))
    if ours < theirs:
        yield warning(
            f"Its max_allowed_packet is {ours:,} and the source's is {theirs:,}, so a large row would stop it.",
            target.setting("max_allowed_packet", _LARGEST_PACKET),
        )
    if source.server.folds_case and not target.server.folds_case:
        yield warning("The source ignores the case of table names and it does not, so DDL may miss its table.")
    named_zone = "SELECT CONVERT_TZ('2000-01-01', '+00:00', 'Europe/Paris') IS NOT NULL"
    if source.rows(named_zone) > target.rows(named_zone):
        yield warning("The source knows named time zones and it does not. Load them with mysql_tzinfo_to_sql.")
