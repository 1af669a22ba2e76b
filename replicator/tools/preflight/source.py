"""Checks of the source: a server and those that it may fail over to, or another replicator."""

from collections.abc import Iterator
from typing import Final

import pymysql

from replicator.config import Config, MySQLSource, ThlSource
from replicator.copy.privileges import privileges
from replicator.relay.client import Upstream
from replicator.source.server import Source
from replicator.tools.preflight import needs
from replicator.tools.preflight.findings import Finding, Level, ok, problem, warning
from replicator.tools.preflight.instance import Instance, in_option_file
from replicator.tools.preflight.needs import Need
from thl.errors import some
from thl.mysql.bookkeeping import state_schema
from thl.mysql.client import ER
from thl.mysql.client.errors import code_of, unless_it_fails
from thl.mysql.client.listing import Listed, list_tables
from thl.position import Position

_DAY_S: Final = 86400


def source_needs(config: Config, source: Instance, *, begun: bool = False) -> list[Need]:
    """All that `check` asks of the source's account, and that `check --grants` prints."""
    wanted = [pattern for target in config.targets.values() for pattern in target.do or ["*"]]
    found = list(needs.of_source(source, state_schema(config.service), needs.schemas_of(wanted)))
    if source.settings["binlog_format"] != "ROW" and any(each.do or each.ignore for each in config.targets.values()):
        found.append(needs.of_filtered_statements())
    compared = [pattern for target in config.targets.values() if target.replica for pattern in target.do or ["*"]]
    if compared:
        found += needs.of_comparison(needs.schemas_of(compared))
        found += needs.of_comparing_programs(needs.schemas_of(compared))
    if not begun and source.login is config.source and config.source.start == "snapshot":
        found.append(Need("take the snapshot, and only until it is taken", privileges(source.server)))
    return found


def check_source(config: Config, source: Instance, reached: Position | None) -> Iterator[Finding]:
    """`reached` is where the THL ends, if it has begun."""
    assert isinstance(config.source, MySQLSource)
    findings = [*_binlog(source), *needs.unmet(source.account, source_needs(config, source, begun=bool(reached)))]
    if config.source.failover:
        findings += _for_failover(source)
    yield from findings
    if any(finding.level is Level.PROBLEM for finding in findings):
        return
    with Source(source.login) as reader:
        yield from _filters(source)
        yield from _rds_retention(source)
        yield from _hidden_replication(source)
        if source.login is config.source:
            yield _start(reader, config.source, reached)
            if not reached and config.source.start == "snapshot":
                yield from _snapshot(list_tables(source.connection))


def check_upstream(source: ThlSource) -> Iterator[Finding]:
    with Upstream(source) as upstream:
        offer = upstream.offer()
    holds = f"holds seqnos {offer.low} to {offer.high}" if offer.low <= offer.high else "is empty so far"
    yield ok(f"It accepts the token. Its THL {holds}.")


def _snapshot(tables: list[Listed]) -> Iterator[Finding]:
    if locked := [str(table.name) for table in tables if table.needs_lock and table.kind != "SEQUENCE"]:
        yield warning(f"Writes to tables without transactions wait until the snapshot has read them: {some(locked)}.")


def _binlog(source: Instance) -> Iterator[Finding]:
    settings = source.settings
    server_id = int(settings["server_id"])
    if not source.is_on("log_bin"):
        lines = ["log_bin = mysql-bin", "binlog_format = ROW", *([] if server_id else ["server_id = 1"])]
        yield problem("The binlog is switched off. Remove any skip-log-bin.", in_option_file(*lines))
        return
    if engine := settings.get("binlog_storage_engine"):
        yield problem(f"Its binlog is kept in {engine}, a format that we do not read. Remove binlog_storage_engine.")
    if not server_id:
        yield problem("Its server_id is 0, so it serves no replica.", source.setting("server_id", 1))
    if settings["binlog_format"] != "ROW":
        yield warning(
            f"binlog_format is {settings['binlog_format']}. A statement can do something else on a target, "
            "and a stream gets no rows for it.",
            source.setting("binlog_format", "'ROW'"),
        )
    if settings["sync_binlog"] != "1":
        yield warning(
            f"sync_binlog is {settings['sync_binlog']}, so a power cut can take from the binlog what targets have.",
            source.setting("sync_binlog", 1),
        )
    if 0 < (kept_s := int(settings.get("binlog_expire_logs_seconds", 0))) < _DAY_S:
        yield warning(
            f"It keeps binlogs for {kept_s} s. After a longer stop, every target must be copied again.",
            source.setting("binlog_expire_logs_seconds", 7 * _DAY_S),
        )


def _rds_retention(source: Instance) -> Iterator[Finding]:
    """RDS and Aurora go by a setting of their own, in a table that other servers lack."""
    hours = []
    with unless_it_fails():
        hours = source.rows("SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'")
    if any(int(value or 0) < 24 for (value,) in hours):
        yield warning(
            "RDS keeps its binlogs for less than a day. After a longer stop, every target must be copied again.",
            "CALL mysql.rds_set_configuration('binlog retention hours', 168);",
        )


def _filters(source: Instance) -> Iterator[Finding]:
    [(_, _, only, ignored, *_)] = source.rows(source.server.show_binlog_status)
    for option, schemas in (("binlog-do-db", only), ("binlog-ignore-db", ignored)):
        if schemas:
            yield warning(f"{option} = {schemas} keeps changes out of its binlog. Prefer a target's `do` and `ignore`.")


def _hidden_replication(source: Instance) -> Iterator[Finding]:
    if _logs_updates(source):
        return
    try:
        replicates = source.rows(source.server.show_replica_status)
    except pymysql.OperationalError as error:
        if code_of(error) != ER.SPECIFIC_ACCESS_DENIED_ERROR:  # MariaDB has a privilege of its own for this
            raise
        return
    if replicates:
        yield problem("It is a replica, and leaves what it replicates out of its binlog.", _update_logging_fix(source))


def _for_failover(source: Instance) -> Iterator[Finding]:
    if not source.server.is_mariadb and not source.is_on("gtid_mode"):
        fix = in_option_file("gtid_mode = ON", "enforce_gtid_consistency = ON")
        yield problem("`failover` needs GTIDs, and gtid_mode is not ON.", fix)
    if not _logs_updates(source):
        yield problem("`failover` needs each server to log what it replicates.", _update_logging_fix(source))


def _logs_updates(source: Instance) -> bool:
    return source.is_on("log_slave_updates") or source.is_on("log_replica_updates")


def _update_logging_fix(source: Instance) -> str:
    return in_option_file("log_replica_updates = ON" if source.server.is_mysql(8, 0, 26) else "log_slave_updates = ON")


def _start(reader: Source, settings: MySQLSource, reached: Position | None) -> Finding:
    if reached and settings.failover and reached.server != reader.server.identity:
        return ok(f"The THL was last written from another server, {reached.server}.")
    if reached:
        reader.resume_from(reached)
        return ok(f"Its binlog continues the THL, from {reached}.")
    if settings.start not in ("current", "earliest", "snapshot"):
        reader.starting_position(settings.start)
    return ok(f"Its binlog ends at {reader.current_position()}. A first run starts from {settings.start}.")
