"""`replicator consume`: a Kafka target's topic as JSON lines."""

import signal
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from cli.app import config
from cli.replicator.logs import start_logging
from thl.errors import ConfigError, ReplicatorError

if TYPE_CHECKING:
    from appliers.interface import Topic
    from appliers.kafka.consumer import Position, Reader

_SAVE_EVERY_S = 1.0
_LONGEST_POSITION = 1 << 20


def consume(
    target: Annotated[str | None, Option(metavar="NAME", help="The Kafka target, where there are several.")] = None,
    brokers: Annotated[str | None, Option(metavar="HOST:PORT,...", help="With --topic, instead of a config.")] = None,
    topic: Annotated[str | None, Option(metavar="NAME", help="With --brokers, instead of a config.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for more at the topic's end.")] = False,
    position: Annotated[Path | None, Option(metavar="FILE", help="Go on from this file, and keep it current.")] = None,
    skip_gaps: Annotated[bool, Option("--skip-gaps", help="Warn of missing messages, and go on.")] = False,
) -> None:
    """Print a Kafka target's topic as JSON, without duplicates.

    The `dolphinbeat` format comes out as `json` too, in the source's order. Missing messages end it with status 1.

    Example:
        replicator consume -target events -f
    """
    if (brokers is None) != (topic is None) or (target and topic):
        raise typer.BadParameter("give both --brokers and --topic, or let the config and --target name them")
    if not (find_spec("confluent_kafka") and find_spec("google") and find_spec("google.protobuf")):
        raise ConfigError("Reading Kafka needs the `kafka` extra. Run: pip install 'thl-replicator[kafka]'")

    from appliers.kafka.consumer import GapError, Reader

    start_logging(verbose=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the position is saved
    kafka = _configured(target) if topic is None else _named(brokers, topic)
    with Reader(kafka.brokers, kafka.name, position=_load(position), client=kafka.client) as reader:
        while True:
            try:
                return _print(reader, follow, position)
            except GapError as gap:
                if not skip_gaps:
                    raise ReplicatorError(f"{gap} To accept the loss and go on, add --skip-gaps.") from None
                print(f"Warning: {gap}", file=sys.stderr)
                reader.position = gap.resume


def _named(brokers: str | None, topic: str) -> "Topic":
    from pydantic import ValidationError

    from appliers.interface import Topic
    from appliers.kafka.settings import KafkaSettings

    try:
        checked = KafkaSettings.model_validate({"brokers": brokers, "topic": topic})
    except ValidationError as failure:
        first = failure.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise typer.BadParameter(cause, param_hint=f"--{first['loc'][0]}") from None
    return Topic(checked.brokers, checked.topic, {})


def _configured(name: str | None) -> "Topic":
    settings = config()
    asked = [each for each in settings.targets.values() if each.name == name] or settings.targets.values()
    topics = {each.name: topic for each in asked if (topic := settings.unopened_applier(each).topic())}
    if not topics:
        raise ConfigError(
            f"{settings.path} has no such Kafka target with one topic. Name the topic with --brokers and --topic. "
            "Use any Kafka consumer for Debezium's format, which has a topic for each table."
        )
    if name not in topics and (name or len(topics) > 1):
        raise typer.BadParameter(f"must be one of {', '.join(topics)}", param_hint="--target")
    return next(iter(topics.values()))


def _print(reader: "Reader", follow: bool, path: Path | None) -> None:
    from appliers.stream.changes import json_lines

    output, printed, saved_at = sys.stdout.buffer, reader.position, time.monotonic()
    try:
        for change in reader.changes(follow=follow):
            output.write(json_lines([dict(change)]))
            if change["last"]:
                output.flush()
                printed = reader.position
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    _save(path, printed)
                    saved_at = time.monotonic()
    finally:
        _save(path, printed)


def _load(path: Path | None) -> "Position | None":
    from appliers.kafka.consumer import Position
    from appliers.settings import read_text

    if not (path and path.exists()):
        return None
    return Position.loads(read_text(path, "position file", _LONGEST_POSITION))


def _save(path: Path | None, position: "Position | None") -> None:
    from thl.log.disk import write_file

    if path and position:
        write_file(path, position.dumps().encode() + b"\n")
