import uuid
from contextlib import ExitStack

import pytest

from tests.support.compare import difference
from tests.support.product import log_position, mysql_service


class Scene:
    """A source, a target and a service, with a schema of their own."""

    def __init__(self, stack, source, target, mode):
        self.source, self.target, self.schema = source, target, f"s{uuid.uuid4().hex[:10]}"
        start = "{}:{}".format(*log_position(source))
        self.service = stack.enter_context(mysql_service(self.schema, source, target, start, mode))
        self.state = f"tungsten_{self.schema}"
        source.sql(f"CREATE DATABASE {self.schema}")
        self._stack = stack

    def on_source(self, *statements):
        return self.source.sql(f"USE {self.schema}", *statements)

    def on_target(self, *statements):
        return self.target.sql(f"USE {self.schema}", *statements)

    def session(self, *statements):
        """Runs statements in a session on the source that stays open, and gives a function that runs more."""
        connection = self.source.connect(database=self.schema)
        self._stack.callback(connection.close)

        def run(*more):
            for statement in more:
                connection.query(statement)

        run(*statements)
        return run

    def applied(self):
        return self.target.sql(f"SELECT seqno FROM {self.state}.trep_commit_seqno")[0][0]

    def failure(self):
        """The error with which a single run must stop."""
        done = self.service.attempt("replicator", "run", "--once")
        assert done.returncode == 1, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr.partition("Error: ")[2]

    def assert_exact(self):
        self.service.catch_up()
        assert difference(self.source, self.target, self.schema) is None


@pytest.fixture
def new_scene(servers):
    with ExitStack() as stack:

        def new(version="8.4", mode="auto", source=None, target=None):
            return Scene(stack, source or servers(version), target or servers(version, role="target"), mode)

        yield new


@pytest.fixture
def scene(new_scene):
    return new_scene()
