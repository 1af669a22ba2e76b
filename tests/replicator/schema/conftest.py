import os

import pytest

from tests.replicator.schema.scene import Scene
from tests.support.servers import VERSIONS

QUICK = ("--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0")


@pytest.fixture(params=[pytest.param(v, marks=() if v == "8.4" else pytest.mark.full) for v in VERSIONS])
def version(request):
    return request.param


@pytest.fixture
def make_scene(servers):
    """On servers of their own, because these tests purge binlogs and change binlog_row_metadata."""
    scenes = []

    def make(version="8.4", *options, gtid=True):
        scenes.append(Scene(servers(version, *QUICK, *options, gtid=gtid, role="history"), f"h{os.urandom(4).hex()}"))
        return scenes[-1]

    yield make
    for scene in scenes:
        scene.__exit__()


@pytest.fixture
def scene(make_scene):
    return make_scene()
