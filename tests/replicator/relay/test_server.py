"""What an upstream offers."""

import pytest

from replicator.extract.log_end import LogEnd
from replicator.relay.server import RelayServer
from replicator.schema import SchemaHistory
from tests.thl.log.building import open_writer, position_before
from thl.errors import RetryableError
from thl.log import Log


def test_a_new_log_is_offered_only_with_what_is_known_of_its_source(tmp_path):
    """A downstream that followed sooner would never learn how its source folds names, nor its stored code."""
    with open_writer(tmp_path):
        history = SchemaHistory(tmp_path, None)
        server = RelayServer(Log(tmp_path, None), LogEnd(), history, None, {}, bool, bool, float)
        history.resume(0, "log-1", position_before(0), None)
        history.note_upstream_folds_case(True)
        with pytest.raises(RetryableError, match="still reading"):
            server.offer()
        history.note_upstream_stored_code([])
        assert server.offer()["folds_case"] is True
