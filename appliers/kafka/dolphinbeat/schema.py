"""The classes of dolphinbeat.proto.

They come from its compiled descriptor: generated code would tie users to one version of protobuf, and its names could
clash with their own copy's.
"""

from enum import IntEnum
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_pool = descriptor_pool.DescriptorPool()
_pool.Add(
    descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("dolphinbeat.desc").read_bytes()).file[0]
)


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"dolphinbeat.{name}"))


Message, Payload, Operation, TableDef = map(_message, ("Message", "Payload", "Operation", "TableDef"))


class Kind(IntEnum):
    """OperationType."""

    ROTATE = 0
    GTID = 1
    BEGIN = 2
    COMMIT = 3
    INSERT = 4
    UPDATE = 5
    DELETE = 6
    QUERY = 7
    DDL = 8
