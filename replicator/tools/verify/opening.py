"""The servers that a comparison reads, and what their accounts need."""

from contextlib import ExitStack

from replicator.apply.copy_requests import connect_to
from replicator.config import Config
from replicator.config.model import TargetConfig
from replicator.source.server import Source
from replicator.tools.preflight import needs
from replicator.tools.verify.check import Check
from replicator.tools.verify.delayed import DelayedCheck
from replicator.tools.verify.side import Side
from thl.errors import ReplicatorError


def mysql_targets(config: Config, name: str | None) -> list[TargetConfig]:
    """The one with that name, or else all."""
    if not config.replicas:
        raise ReplicatorError(f"Service {config.service} has no MySQL target to compare. Run this where one is.")
    return [config.replica_named(each) for each in ([name] if name else config.replicas)]


def open_servers(
    stack: ExitStack, config: Config, upstream: Config, target: TargetConfig, tables: list[str]
) -> tuple[Source, tuple[Side, Side]]:
    """`upstream` is the config of the service that reads the binlog."""
    upstream.mysql_source()  # raises behind a relay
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
