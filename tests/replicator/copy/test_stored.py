"""What copies store: a snapshot that release 0.1.0 wrote, and a copy's state."""

import random
import shutil

import pytest

from appliers.mysql.checkpoint import CheckpointTable
from replicator.copy.keys import KeyColumn
from replicator.copy.state import CopyState, Phase, TableCopy
from tests.support.paths import CHECKOUT
from tests.support.product import mysql_service
from thl.errors import ReplicatorError
from thl.mysql.sql import Name

SAMPLES = CHECKOUT / "tests/samples"


@pytest.mark.parametrize("half_loaded", [False, True])
def test_a_snapshot_of_the_first_release_loads(pair, half_loaded):
    """Its source is gone, so extraction stops, and the target still gets all that the log has."""
    source, target = pair
    if target.version != "8.4":
        pytest.skip("The sample is from MySQL 8.4.")
    if half_loaded:
        target.script((SAMPLES / "snapshot-v1/half-loaded.sql").read_text())
    with mysql_service("alpha", source, target, "snapshot") as service:
        shutil.copytree(SAMPLES / "snapshot-v1/thl", service.thl_dir)
        said = service.attempt("replicator", "run", "--once").stderr
    try:
        assert "Target replica stopped" not in said
        assert target.sql("SELECT id, doc, JSON_TYPE(doc->'$[0]') FROM shop.a") == (
            (1, "[1.50]", "DECIMAL"),
            (2, None, None),
        )
        assert target.sql("SELECT * FROM shop.b") == ((1, "one"), (2, "later"))
        assert len(target.sql("SHOW TRIGGERS FROM shop")) == 1
    finally:
        target.sql("DROP DATABASE IF EXISTS shop", "DROP DATABASE IF EXISTS tungsten_alpha")


def test_the_sample_of_a_copys_state_opens_and_a_later_version_is_refused():
    text = (SAMPLES / "copy-state-v1.json").read_text().strip()
    state = CopyState.loads(text)
    assert state.tables == {
        Name("shop", "item"): TableCopy(Phase.LOADING, False, (KeyColumn("id", "integer"),), ("7",), 7)
    }
    assert state.covered == [(("shop",), ())] and state.dumps() == text
    state.tables |= {Name("shop", f"t{n}"): TableCopy(Phase.QUEUED) for n in range(500)}
    state.touch()
    assert len(state.dumps()) < 4000 and CopyState.loads(state.dumps()) == state
    for damaged in (text.replace('"version":1', '"version":2'), text[:-9], "x"):
        with pytest.raises(ReplicatorError, match="The state of its copies"):
            CopyState.loads(damaged)


def test_a_states_text_follows_every_change():
    chance, state = random.Random(1), CopyState()
    for _ in range(2000):
        name = Name("shop", f'"é{chance.randrange(chance.choice((2, 60)))}')
        table = TableCopy(chance.choice(list(Phase)), rows=chance.randrange(100))
        state.rows += 1
        if chance.random() < 0.05:
            state.tables, state.unchecked = {name: table}, {name}
            state.touch()
        else:
            state.put(name, chance.choice((table, None)))
        if chance.random() < 0.5:
            again = CopyState.loads(state.dumps())
            assert again == state and list(again.tables) == list(state.tables)


def test_the_sample_of_a_state_that_is_kept_beside_the_checkpoint_opens(pair):
    _, target = pair
    if target.version != "8.4":
        pytest.skip("The sample is from MySQL 8.4.")
    sample = (SAMPLES / "mysql-checkpoint-v1-copies.sql").read_text()
    target.script(f"CREATE DATABASE tungsten_sample; USE tungsten_sample; {sample}")
    try:
        with target.connect() as connection:
            checkpoint = CheckpointTable(connection, "tungsten_sample").read()
            assert (checkpoint.seqno, checkpoint.copies) == (4, (SAMPLES / "copy-state-v1.json").read_text().strip())
            target.sql("DELETE FROM tungsten_sample.trep_copies")
            with pytest.raises(ReplicatorError, match="damaged"):
                CheckpointTable(connection, "tungsten_sample").read()
    finally:
        target.sql("DROP DATABASE tungsten_sample")
