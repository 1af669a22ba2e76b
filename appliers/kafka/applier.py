"""Writes changes and their checkpoint in one Kafka transaction, so that a consumer sees each change once.

1. Opening takes the target's transactional id. That aborts whatever another process had begun, and fences it.
2. The last committed checkpoint is read. After step 1 nobody else can add one.
3. Each batch's messages are sent, numbered on from that checkpoint's. A repeat after an abort gets the same numbers.
4. When the brokers have acknowledged them all, the new checkpoint is sent and the transaction commits. That happens
   only at the end of a source transaction, so consumers never see part of one. Under a backlog several batches share
   a commit, so that the next is encoded while the last is on its way.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Final

from confluent_kafka import Consumer

from appliers.interface import Applier, Batch, Checkpoint, Topic
from appliers.kafka import topics
from appliers.kafka.checkpoints import CheckpointRecord, read_last_checkpoint
from appliers.kafka.cluster import PATIENCE_S, Cluster
from appliers.kafka.debezium_format import DebeziumFormat
from appliers.kafka.dolphinbeat.reading import seq_of
from appliers.kafka.dolphinbeat.writing import DolphinBeatFormat
from appliers.kafka.formats import Format
from appliers.kafka.json_format import JsonFormat
from appliers.kafka.orders import OrdersTopic
from appliers.kafka.producer import TransactionalProducer
from appliers.kafka.rights import check_rights
from appliers.kafka.settings import KafkaSettings
from appliers.kafka.stamp import Stamp, stamp_of
from appliers.stream import encoded
from thl.errors import ReplicatorError, RetryableError

_COMMIT_EVERY_S: Final = 1.0  # under a backlog
_FORMATS: Final[dict[str, type[Format[Any]]]] = {
    "json": JsonFormat,
    "dolphinbeat": DolphinBeatFormat,
    "debezium": DebeziumFormat,
}


class KafkaApplier(Applier):
    """A Kafka target. Its topic belongs to the target and format that first wrote it."""

    settings_type = KafkaSettings
    commits_exactly = True
    settings: KafkaSettings

    _producer: TransactionalProducer | None = None

    def takes_queries(self) -> bool:
        return bool(self.settings.queries)

    def needs_declarations(self) -> bool:
        return self.settings.format == "debezium"

    def topic(self) -> Topic | None:
        settings = self.settings
        return None if settings.format == "debezium" else Topic(settings.brokers, settings.topic, settings.properties())

    def preflight(self) -> Iterator[str]:
        return check_rights(self.settings, _FORMATS[self.settings.format](self.settings))

    def open(self) -> None:
        settings = self.settings
        self._format = _FORMATS[settings.format](settings)
        self._cluster = cluster = Cluster(settings.brokers, settings.properties())
        self._producer = producer = TransactionalProducer(cluster, settings)
        with cluster.explained(f"open the topic {settings.topic}"):
            topics.ensure(cluster, producer.client, self._format.main_topic())
        with cluster.explained(f"open the topic {settings.checkpoint_topic}"):
            topics.ensure(cluster, producer.client, topics.compacted(settings.checkpoint_topic))
            producer.fence_others()
            with closing(cluster.consumer()) as consumer:
                self._lost = False
                stored = read_last_checkpoint(cluster, consumer, settings.checkpoint_topic)
                self._stored = stored or self._first_record(consumer)
        self.checkpoint, self._seq = self._stored.checkpoint, self._stored.seq
        self._format.resume(self._stored.state)
        self._sent = self.checkpoint  # as of the last whole transaction that the producer was given
        self._inside = False  # it was given part of the next one too
        self._committed_at = time.monotonic()

    def _first_record(self, consumer: Consumer) -> CheckpointRecord:
        """Without a checkpoint, the numbers go on from the topic's last, which may be DolphinBeat's own."""
        existing = consumer.list_topics(timeout=PATIENCE_S).topics
        partitions = ((name, each) for name in self._format.own_topics(existing) for each in existing[name].partitions)
        found = (topics.last_message(consumer, *partition) for partition in partitions)
        last = [message for message in found if message is not None]
        stamp = max(filter(None, map(stamp_of, last)), key=lambda stamp: stamp.seq, default=None)
        self._lost = stamp is not None
        if not stamp:
            inherited = seq_of(last[0].value() or b"") if last and self.settings.format == "dolphinbeat" else 0
            stamp = Stamp(secrets.randbits(53), inherited)
        return CheckpointRecord(self.target.name, self.settings.format, *stamp, None)

    def apply(self, batch: Batch) -> None:
        assert self._producer
        self._check_owner()
        self._format.begin_batch(batch.before)
        send, record, stream = self._producer.send, self._format.record, self._stored.stream
        ends_inside = not batch.events[-1].last_frag if batch.events else self._inside
        with self._cluster.explained(f"write to the topic {self.settings.topic}"):
            if ends_inside:
                self._commit_sent()  # so that what came before does not share a large transaction's fate
            try:
                for pieces, checkpoint in encoded(batch, self._format.pieces):
                    self._create_new_topics()
                    for seq, piece in enumerate(pieces, self._seq + 1):
                        send(record(piece, stream, seq))
                    self._seq, self._sent, self._inside = self._seq + len(pieces), checkpoint, ends_inside
            except ReplicatorError as error:
                if not isinstance(error, RetryableError):
                    self._commit_sent()
                raise
            if time.monotonic() - self._committed_at > _COMMIT_EVERY_S:
                self._commit_sent()

    def _commit_sent(self) -> None:
        assert self._producer
        if not self._inside and (self._producer.in_transaction or self._sent != self.checkpoint):
            self._commit(self._sent)

    def _create_new_topics(self) -> None:
        assert self._producer
        while self._format.new_topics:
            topic = self._format.new_topics.pop()
            with self._cluster.explained(f"open the topic {topic.name}"):
                topics.ensure(self._cluster, self._producer.client, topic)

    def _check_owner(self) -> None:
        stored, settings = self._stored, self.settings
        if self._lost:
            raise ReplicatorError(
                f"The topic {settings.topic} holds changes, but {settings.checkpoint_topic} has lost its checkpoint. "
                "See that it has cleanup.policy=compact. Then give the seqno of the topic's last change to "
                "`trepctl position -set`, or run `trepctl reset -db` to send the whole THL again."
            )
        if (stored.target, stored.format) != (self.target.name, settings.format):
            raise ReplicatorError(
                f'The topic {settings.topic} is written by target {stored.target}, with format = "{stored.format}". '
                "Use that name and format, or another topic."
            )

    def _commit(self, checkpoint: Checkpoint | None) -> None:
        assert self._producer
        settings = self.settings
        stamp = self._stored.stream, self._seq
        record = CheckpointRecord(self.target.name, settings.format, *stamp, checkpoint, self._format.state())
        self._producer.commit((settings.checkpoint_topic, record.dump(), settings.topic.encode(), 0, []))
        self._stored, self._committed_at = record, time.monotonic()
        self.checkpoint = self._sent = checkpoint

    def flush(self) -> None:
        if self._producer:
            with self._cluster.explained(f"write to the topic {self.settings.topic}"):
                self._commit_sent()
                self._producer.client.poll(0)  # or the client's reports would pile up while the log is idle

    def order_store(self) -> OrdersTopic:
        return OrdersTopic(self.settings)

    def interrupt(self) -> None:
        if producer := self._producer:
            producer.interrupted = True

    def reset(self) -> None:
        self._claim(None)

    def move(self, checkpoint: Checkpoint) -> None:
        self._claim(checkpoint)

    def _claim(self, checkpoint: Checkpoint | None) -> None:
        """An operator's order also gives the topic to this target."""
        with self._cluster.explained(f"write the checkpoint to {self.settings.checkpoint_topic}"):
            self._commit(checkpoint)
        self._lost = False

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.abort()
