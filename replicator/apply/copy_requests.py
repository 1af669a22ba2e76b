"""What an operator, or a failure, asks of a target's copies."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from replicator.config import Config, MySQLSource, TargetConfig
from replicator.rules.filters import Filter
from replicator.source.server import Source
from thl.errors import ReplicatorError, RetryableError
from thl.mysql.bookkeeping import is_bookkeeping, state_schema
from thl.mysql.client.errors import explained
from thl.mysql.client.listing import Listed, list_tables
from thl.mysql.client.session import open_session
from thl.mysql.sql import Name


@dataclass(frozen=True)
class Request:
    """`copy` replaces tables and `repair` queues them. After a failure, `suspend` takes a queued table's turn now, and
    `whole` repairs tables together, each in one piece.
    """

    kind: Literal["copy", "repair", "suspend", "whole"]
    tables: dict[Name, bool]  # each with whether it is a view
    rate: int | None = None


@dataclass
class Requests:
    """One target's requests that are not in its checkpoint yet, and what its repairs have found."""

    pending: list[Request] = field(default_factory=list)
    repaired: dict[str, Counter[str]] = field(default_factory=dict)
    saved_to: str = ""  # the path of the file that keeps what they overwrote


def source_settings(config: Config) -> MySQLSource:
    return config.mysql_source(
        "A copy reads the source itself. Give this target a service of its own, with that login and "
        'start = "snapshot". For a few rows, `trepctl check -repair -source-conf FILE` prints the SQL.'
    )


def connect_to(config: Config, identity: str | None) -> Source:
    """Of the source and its failover servers, the one that a target follows. None is any."""
    failures = []
    for login in source_settings(config).logins():
        try:
            with explained(f"connecting to {login.address}"):
                source = Source(login)
        except RetryableError as error:
            failures.append(str(error))
            continue
        if identity in (None, source.server.identity):
            return source
        source.close()
        failures.append(f"{login.address} is not the server that the target follows, {identity}.")
    raise RetryableError(" ".join(failures))


def is_copied(name: Name, service: str) -> bool:
    """What services keep for themselves describes the source, and stays there."""
    return name.schema != state_schema(service) and not is_bookkeeping(*name)


def choose(config: Config, target: TargetConfig, patterns: list[str], *, repair: bool) -> dict[Name, bool]:
    """The source's tables that the patterns name, or else all that the target gets. Raises for one that is unfit."""
    with connect_to(config, None) as source, explained(f"listing the tables of {source.login.address}"):
        with open_session(source.login) as session:
            listed = list_tables(session)
        server = source.server
    plans = target.plans(server.folds_case)
    listed = [each for each in listed if plans.wanted.wants(*each.name) and is_copied(each.name, config.service)]
    if repair:
        listed = [each for each in listed if each.has_rows and each.kind != "SEQUENCE"]
    chosen: dict[Name, Listed] = {}
    for pattern in patterns or ["*"]:
        matches = Filter([pattern], (), fold_case=server.folds_case).wants
        if not (found := {each.name: each for each in listed if matches(*each.name)}):
            raise ReplicatorError(
                f"No table of the source that target {target.name} gets matches {pattern}. Write SCHEMA or "
                "SCHEMA.TABLE, and see the target's `do` and `ignore`."
            )
        chosen |= found
    for name, table in chosen.items():
        plan = plans.of(name)
        if target.replica and (plan.skip or (plan.shared and not plan.added)):
            raise ReplicatorError(
                f"The target's {plan.target} keeps rows that the source lacks, and nothing tells them from its own. "
                "Name only other tables."
            )
        if repair and table.kind == "SYSTEM VERSIONED":
            raise ReplicatorError(f"A repair would rewrite the history of {name}. Use `trepctl copy {name}`.")
    return {server.fold(name): table.kind.endswith("VIEW") for name, table in chosen.items()}


def repair_file_name() -> str:
    return time.strftime("repair-%Y%m%d-%H%M%S.sql", time.gmtime())
