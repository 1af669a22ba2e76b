"""Checks of the replicator that a service follows."""

from collections.abc import Iterator

from replicator.config import ThlSource
from replicator.relay.client import Upstream
from replicator.tools.preflight.findings import Finding, ok


def check_upstream(source: ThlSource) -> Iterator[Finding]:
    with Upstream(source) as upstream:
        offer = upstream.offer()
    holds = f"holds seqnos {offer.low} to {offer.high}" if offer.low <= offer.high else "is empty so far"
    yield ok(f"It accepts the token. Its THL {holds}.")
