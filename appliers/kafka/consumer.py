"""Reads a Kafka target's topic, in the `json` or `dolphinbeat` format: every change once, in the source's order."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NotRequired, Self, TypedDict, cast

import orjson

from appliers.kafka.cluster import Cluster
from appliers.kafka.dolphinbeat.reading import Groups
from appliers.kafka.merge import GapError, PartitionMerge, Position
from thl.errors import ReplicatorError, RetryableError

__all__ = ["Change", "GapError", "Position", "Reader", "Source"]

log = logging.getLogger(__name__)


class Source(TypedDict):
    """Where a change was made, and where the binlog has it."""

    db: str | None
    table: str | None
    server_id: int
    gtid: str | None
    file: str
    pos: int
    ts_ms: int


class Change(TypedDict):
    """An object of the `json` format."""

    seqno: int
    copy: NotRequired[int]
    index: int
    last: bool
    op: Literal["c", "u", "d", "r", "ddl", "query"]
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    source: Source
    previous_key: NotRequired[dict[str, Any]]
    cascades: NotRequired[list[dict[str, Any]]]
    sql: NotRequired[str]
    sql_base64: NotRequired[str]
    default_db: NotRequired[str | None]


class Reader:
    """A consumer of one target's topic. `client` holds librdkafka's properties, such as those for TLS and SASL.

    `position` is past the last transaction whose final change was yielded. A reader that starts there goes on with
    the next transaction. Without one, it starts at the oldest from which the topic is whole.
    """

    def __init__(
        self, brokers: str, topic: str, *, position: Position | None = None, client: Mapping[str, str] | None = None
    ) -> None:
        self.position = position
        self._topic, self._cluster = topic, Cluster(brokers, client or {})
        self._merge = PartitionMerge(self._cluster, topic)

    def changes(self, *, follow: bool = False) -> Iterator[Change]:
        """From `position` to the topic's present end, or with `follow` for ever, through broker failures too.

        Raises GapError where messages are missing, and ReplicatorError for any other failure.
        """
        with self._cluster.explained(f"read the topic {self._topic}"):
            self._merge.start(self.position)
        groups, inside = Groups(), False
        while follow or inside or not self._merge.caught_up():
            value = self._next(follow)
            for change in self._decoded(value, groups) if value is not None else ():
                if inside or change["index"] == 0:  # else the start of its transaction is before ours
                    inside = not change["last"]
                    if not inside:
                        self.position = self._merge.position
                    yield change

    def _next(self, follow: bool) -> bytes | None:
        try:
            with self._cluster.explained(f"read the topic {self._topic}"):
                return self._merge.next(patient=follow)
        except RetryableError as error:
            if not follow:
                raise
            log.warning("%s Trying again.", error)
            time.sleep(1)
            return None

    def _decoded(self, value: bytes, groups: Groups) -> list[Change]:
        try:
            changes = [orjson.loads(value)] if value.startswith(b"{") else groups.add(value)
        except (ValueError, KeyError):
            raise ReplicatorError(
                f"Message {self._merge.position.seq} of the topic {self._topic} is damaged, or of a newer format. "
                "Upgrade the replicator."
            ) from None
        if changes and "index" not in changes[0]:
            raise ReplicatorError(f"The topic {self._topic} has Debezium's format. Read it with any Kafka consumer.")
        return cast(list[Change], changes)

    def close(self) -> None:
        self._merge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
