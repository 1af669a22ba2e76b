"""A message for each change, keyed so that the changes of one row share a partition."""

from collections.abc import Iterator

from appliers.kafka.formats import BY_KEY, Format, Record
from appliers.kafka.settings import KafkaSettings
from appliers.kafka.stamp import stamp_header
from appliers.kafka.topics import Topic
from appliers.stream.changes import Changes, Envelope, to_json
from appliers.stream.columns import columns_of
from thl.errors import ReplicatorError
from thl.events import Event, Rows

Keyed = tuple[bytes, bytes]


class JsonFormat(Format[Keyed]):
    """`format = "json"`. A change that does not fit in one message stops the target."""

    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings)
        self._changes = _KeyedChanges(with_queries=settings.queries)

    def main_topic(self) -> Topic:
        return super().main_topic()._replace(partitions=self._settings.partitions)

    def pieces(self, event: Event) -> Iterator[Keyed]:
        for envelope in self._changes.of(event):
            source = envelope["source"]
            key = to_json({"db": source["db"], "table": source["table"], "key": envelope.pop("key", None)})
            value = to_json(envelope)
            if len(key) + len(value) > self._room:
                raise ReplicatorError(
                    f"A change to {source['db']}.{source['table']} takes {len(key) + len(value):,} bytes as JSON, more "
                    "than the target's max_message_size allows. Raise that and the topic's max.message.bytes, or use "
                    'a new topic with format = "dolphinbeat", which carries any size.'
                )
            yield key, value

    def record(self, piece: Keyed, stream: int, seq: int) -> Record:
        key, value = piece
        return self._topic, value, key, BY_KEY, [stamp_header(stream, seq)]


class _KeyedChanges(Changes):
    """Adds `key`. An update of the key itself becomes a delete and a create, each in its own key's order."""

    def rows(self, event: Event, rows: Rows) -> list[Envelope]:
        found = super().rows(event, rows)
        names = columns_of(rows.table).key
        if not names or not found:
            return found
        keyed: list[Envelope] = []
        for envelope in found:
            before, after = envelope["before"], envelope["after"]
            key = envelope["key"] = {name: (before or after).get(name) for name in names}
            if before and after and (new := {name: after.get(name, key[name]) for name in names}) != key:
                keyed.append({**envelope, "op": "d", "after": None})
                keyed[-1].pop("cascades", None)
                keyed.append({**envelope, "op": "c", "before": None, "after": before | after, "key": new})
                keyed[-1]["previous_key"] = key
            else:
                keyed.append(envelope)
        if len(keyed) > len(found):
            for index, envelope in enumerate(keyed, found[0]["index"]):
                envelope["index"] = index
        return keyed
