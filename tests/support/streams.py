"""A service with one stream target, read as its consumers read it."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.support.product import Service, login


class Stream(Service):
    """It starts at the source's present position, and `schema` is a name that no other test uses."""

    def __init__(self, source, target, start="current"):
        self.source, self.schema, self.target = source, f"s{os.urandom(4).hex()}", target
        super().__init__(self.schema, {"source": {**login(source), "start": start}, "targets.events": target})

    def sql(self, *statements):
        return self.source.sql(f"USE {self.schema}", *statements)

    def configure(self, **keys):
        self.target.update(keys)
        self.save()

    def news(self):
        """The changes since the last call."""
        printed = self.catch_up()
        return self.consume() if self.target["type"] == "kafka" else parse(printed)

    def consume(self, *flags):
        return parse(self.output("replicator", "consume", "--position", "position.json", *flags))

    @contextmanager
    def running(self):
        """The service in the background, until a kill -9 ends it."""
        with self.start() as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def following(self):
        """The file that `replicator consume --follow` prints to."""
        path, command = self.home / "followed", ["replicator", "consume", "--follow", "-c", self.config]
        with path.open("w") as file, subprocess.Popen(command, stdout=file) as process:
            try:
                yield path
            finally:
                process.kill()

    def refusal(self):
        """What a run that must fail says, and the changes that it delivered before."""
        done = self.attempt("replicator", "run", "--once")
        assert done.returncode == 1, done.stderr
        return done.stderr, self.consume() if self.target["type"] == "kafka" else parse(done.stdout)


def parse(lines):
    return [json.loads(line) for line in lines.splitlines()]


@contextmanager
def started(stream, *before):
    """The stream after its first run. Its schema, and what `before` does there, are older than that."""
    with stream:
        stream.source.sql(f"CREATE DATABASE {stream.schema}")
        stream.sql(*before)
        assert stream.catch_up() == ""
        yield stream


def brief(changes):
    """The op and table of each change, with its images or its SQL."""
    return [
        (each["op"], each["source"]["table"], *([each["sql"]] if "sql" in each else [each["before"], each["after"]]))
        for each in changes
    ]


def numbers(changes):
    """The seqno, counted from the first, and the index and `last` of each change."""
    return [(each["seqno"] - changes[0]["seqno"], each["index"], each["last"]) for each in changes]
