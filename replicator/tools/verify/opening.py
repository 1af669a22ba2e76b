"""The servers that a comparison reads, and what their accounts need."""

from contextlib import ExitStack

from replicator.apply.copy_requests import connect_to
from replicator.config import Config, MySQLSource
from replicator.config.model import TargetConfig
from replicator.source.server import Source
from replicator.tools.preflight import needs
from replicator.tools.verify.check import Check
from replicator.tools.verify.delayed import DelayedCheck
from replicator.tools.verify.side import Side
from thl.errors import ReplicatorError


def mysql_targets(config: Config, name: str | None) -> list[TargetConfig]:
    """The one with that name, or else all."""
    targets = {each.name: each for each in config.targets.values() if each.replica}
    if not targets:
        raise ReplicatorError(f"Service {config.service} has no MySQL target to compare. Run this where one is.")
    if name and name not in targets:
        raise ReplicatorError(f"Choose a MySQL target with -target: {', '.join(targets)}.")
    return [targets[name]] if name else list(targets.values())


def open_servers(
    stack: ExitStack, config: Config, upstream: Config, target: TargetConfig, tables: list[str]
) -> tuple[Source, tuple[Side, Side]]:
    """`upstream` is the config of the service that reads the binlog."""
    if not isinstance(upstream.source, MySQLSource):
        raise ReplicatorError(
            f"This service follows {upstream.source.url}, so it has no login for the source. "
            "Name a copy of the upstream's config with -source-conf."
        )
    assert target.replica
    theirs = Side("target", target.replica.login, stack)
    checkpoint = theirs.checkpoint(target, config.service)
    source = stack.enter_context(connect_to(upstream, checkpoint.position.server if checkpoint else None))
    ours = Side("source", source.login, stack)
    # A server hides the tables that an account may not read, and hidden tables would pass for equal.
    schemas = needs.schemas_of([each.lower() if ours.folds_names else each for each in tables or target.do])
    wanted = list(needs.of_comparison(schemas))
    if unmet := list(needs.unmet(ours.account, wanted)):
        fixes = "\n".join(fix for finding in unmet for fix in finding.fixes)
        raise ReplicatorError(f"{unmet[0].text} On {ours.login.address}, run:", detail=fixes)
    return source, (ours, theirs)


def check_type(target: TargetConfig) -> type[Check]:
    return DelayedCheck if target.delay else Check
