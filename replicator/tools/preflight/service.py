"""Goes through a service's parts, each with the checks of its type."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain

from replicator.config import Config, MySQLSource, TargetConfig
from replicator.tools.preflight.files import LogCheck, check_secrets
from replicator.tools.preflight.findings import Finding, Level, ok, problem, until_error
from replicator.tools.preflight.instance import Instance
from replicator.tools.preflight.needs import Grants, Need
from replicator.tools.preflight.rules import check_filters_and_rules
from replicator.tools.preflight.source import check_source, check_upstream, source_needs
from replicator.tools.preflight.streams import check_stream
from replicator.tools.preflight.target import TargetCheck
from thl.log import Log
from thl.mysql.client.login import DeniedError, Login, connect
from thl.mysql.client.server import quote

_ANSWER_WITHIN_S = 60


class Servers(ExitStack):
    """Keeps the connections that checks open, so that a target can be compared with the source."""

    def __init__(self) -> None:
        super().__init__()
        self.source: Instance | None = None
        self.log: Log | None = None  # unless it, or the source that it is to come from, has a problem
        self.targets: dict[str, Instance] = {}

    def visit(self, login: Login) -> Instance:
        instance = Instance(login, self.enter_context(connect(login, read_timeout=_ANSWER_WITHIN_S)))
        self.enter_context(instance.sessions)
        return instance

    def check(self, login: Login, checks: Callable[[Instance], Iterator[Finding]]) -> Iterator[Finding]:
        try:
            instance = self.visit(login)
        except DeniedError as error:
            create = f"CREATE USER {quote(login.resolved().user)}@`%` IDENTIFIED BY 'the password';"
            yield problem(f"{error} If there is no such account, create it and check again.", create)
            return
        yield from instance.introduce()
        yield from checks(instance)


def examine(config: Config) -> Iterator[tuple[str, Iterator[Finding]]]:
    """Each part's title and findings. Use up one part's findings before asking for the next part."""
    log = LogCheck(config)
    yield f"Config {config.path}", until_error([ok(f"Service {config.service}."), *check_secrets(config)])
    yield f"THL {config.thl.dir}", until_error(log.findings())
    with Servers() as servers:

        def as_source(instance: Instance) -> Iterator[Finding]:
            servers.source = servers.source or instance
            return check_source(config, instance, log.reached)

        def noting_success(checks: Iterator[Finding]) -> Iterator[Finding]:
            yield from (findings := list(until_error(checks)))
            if not any(finding.level is Level.PROBLEM for finding in findings):
                servers.log = log.log

        if isinstance(config.source, MySQLSource):
            for login in config.source.logins():
                role = "Source" if login is config.source else "Failover source"
                yield f"{role} {login.address}", noting_success(servers.check(login, as_source))
        else:
            yield f"Source {config.source.url}", noting_success(check_upstream(config.source))
        for target in config.targets.values():
            if replica := target.replica:
                place, checks = replica.login.address, _replica(config, target, replica.login, servers)
            else:
                place, checks = target.type, check_stream(config, target, servers.source)
            shaping = check_filters_and_rules(target, servers.source) if servers.source else ()
            yield f"Target {target.name} ({place})", until_error(chain(shaping, checks))


def _replica(config: Config, target: TargetConfig, login: Login, servers: Servers) -> Iterator[Finding]:
    def checks(found: Instance) -> Iterator[Finding]:
        for name in [name for name, other in servers.targets.items() if found.is_also(other)][:1]:
            yield problem(f"It is the same server as target {name}, and they would share a checkpoint. Make them one.")
        servers.targets[target.name] = found
        yield from TargetCheck(config, target, found, servers.source).findings(servers.log)

    return servers.check(login, checks)


def least_grants(config: Config) -> Iterator[tuple[str, dict[str, str]]]:
    """For each server, its title and what its account needs, held or not: each statement with its purpose."""

    def statements(instance: Instance, needs: list[Need]) -> dict[str, str]:
        purposes: dict[str, list[str]] = {}
        grants = Grants(instance.account)
        for need in needs:
            written = grants.write(need.privileges, need.schema, need.table)
            statement = written or grants.covering(need.privileges[0], need.schema)
            assert statement
            purposes.setdefault(statement, []).append(need.purpose)
        return {statement: "; to ".join(each) for statement, each in purposes.items()}

    with Servers() as servers:
        if isinstance(config.source, MySQLSource):
            source = servers.source = servers.visit(config.source)
            yield f"Source {config.source.address}", statements(source, source_needs(config, source))
        for name, replica in config.replicas.items():
            found = servers.visit(replica.login)
            needs = TargetCheck(config, config.targets[name], found, servers.source).needs()
            yield f"Target {name} ({replica.login.address})", statements(found, needs)
