"""Events as changes with names and values: what stdout, Kafka and plug-ins share."""

from appliers.stream.batches import encoded
from appliers.stream.changes import Changes

__all__ = ["Changes", "encoded"]
