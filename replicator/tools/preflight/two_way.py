"""Checks of a target from which changes also come back to the source."""

import math
from collections.abc import Iterator

from replicator.config import TargetConfig
from replicator.tools.preflight.findings import Finding, Level, ok, problem, warning
from replicator.tools.preflight.instance import Instance
from thl.errors import some
from thl.mysql.client.errors import unless_it_fails
from thl.mysql.peers import (
    are_opposite_policies,
    is_same_server,
    opposite_policy,
    peers_grant,
    read_peers,
    sees_all_peers,
    server_name,
)
from thl.mysql.sql import Name


def check_two_way(entry: TargetConfig, source: Instance, target: Instance) -> Iterator[Finding]:
    """The other direction shows in its checkpoint on the source, once it has run."""
    assert entry.replica
    yield from _native_loop(source, target)
    name, policy = server_name(target.connection, target.server), entry.replica.on_conflict or "stop"
    peers = read_peers(source.connection, server_name(source.connection, source.server))
    leading_back = [peer for peer in peers if any(is_same_server(name, each) for each in peer.origins)]
    direct = [peer for peer in leading_back if is_same_server(name, peer.origins[-1])]
    if any(peer not in leading_back for peer in peers) and not sees_all_peers(target.connection):
        yield problem(
            "The source is another service's target, so the account must be able to see a second path to this one.",
            peers_grant(target.account),
        )
    for peer in direct:
        if are_opposite_policies(policy, peer.link.on_conflict):
            yield ok(
                f'Service {peer.name} leads back, and its on_conflict = "{peer.link.on_conflict}" agrees with ours.'
            )
        else:
            yield problem(
                f'on_conflict is "{policy}" here, and service {peer.name}, which leads back, last ran with '
                f'"{peer.link.on_conflict}". They would not choose the same row. Set it there to '
                f'"{opposite_policy(policy)}", or here to "{opposite_policy(peer.link.on_conflict)}", and reload.'
            )
    if leading_back and not direct and policy != "stop":
        yield problem("It is in a ring, where on_conflict cannot confirm an outcome. Take that key out, or use a star.")
    if policy.startswith("newer:"):
        yield from _newer_column(entry, source, policy.partition(":")[2])
    if leading_back and not (source.is_on("read_only") or target.is_on("read_only")):
        yield from _before_images(source)
        yield from _counters(entry, source, target, Level.WARNING if policy == "stop" else Level.PROBLEM)


def _native_loop(source: Instance, target: Instance) -> Iterator[Finding]:
    """Only MySQL says exactly which server a replica follows."""
    channels = []
    if not source.server.is_mariadb:
        with unless_it_fails():
            channels = source.rows(source.server.show_replica_status)
    if any(target.server.identity in channel and "Yes" in channel for channel in channels):
        yield problem("The source is a native replica of it, so every change would go round. Stop that replica first.")


def _before_images(source: Instance) -> Iterator[Finding]:
    for setting, needed in (("binlog_format", "ROW"), ("binlog_row_image", "FULL")):
        if source.settings[setting] != needed:
            yield problem(
                f"Both servers take writes, and with the source's {setting} a conflict would go unseen. On the source:",
                source.setting(setting, f"'{needed}'"),
            )


def _counters(entry: TargetConfig, source: Instance, target: Instance, level: Level) -> Iterator[Finding]:
    """A policy would take two new rows with one id for one row, and discard the other."""
    (step, offset), (other_step, other_offset) = map(_sequence, (source, target))
    tables = _tables_with(entry, source, "extra LIKE %s", "%auto_increment%")
    if tables and (offset - other_offset) % math.gcd(step, other_step) == 0:
        yield Finding(
            level,
            f"Both servers take writes, and their AUTO_INCREMENT ranges overlap, in {some(tables)}. Turn "
            "read_only on on one of them, or give the source odd values and the target even ones:",
            tuple(
                f"{site.setting(f'auto_increment_{name}', value)}  -- on {site.login.address}"
                for site, first in ((source, 1), (target, 2))
                for name, value in (("increment", 2), ("offset", first))
            ),
        )


def _sequence(instance: Instance) -> tuple[int, int]:
    """A server ignores an offset that is larger than the increment."""
    step, offset = (int(instance.settings[f"auto_increment_{name}"]) for name in ("increment", "offset"))
    return (step, offset) if offset <= step else (1, 1)


def _newer_column(entry: TargetConfig, source: Instance, column: str) -> Iterator[Finding]:
    lacking = _tables_with(entry, source, "%s", True) - _tables_with(entry, source, "column_name = %s", column)
    if lacking:
        yield warning(f"There is no column {column} in {some(lacking)}, so a conflict there would stop it.")


def _tables_with(entry: TargetConfig, source: Instance, condition: str, value: object) -> set[Name]:
    """The replicated tables that have such a column."""
    found = source.rows(
        f"SELECT DISTINCT table_schema, table_name FROM information_schema.columns WHERE {condition}", value
    )
    wanted = entry.plans(source.server.folds_case).wanted
    return {table for table in set(source.tables).intersection(Name(*row) for row in found) if wanted.wants(*table)}
