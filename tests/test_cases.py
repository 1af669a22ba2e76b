"""Each SQL case runs on a source, is replicated afterwards, and must leave the target equal to the source."""

from contextlib import ExitStack

import pytest

from tests.support.cases import CASES
from tests.support.compare import difference
from tests.support.product import log_position, mysql_service
from tests.support.servers import VERSIONS, Server

ACROSS = [("5.7", "8.4"), ("8.4", "8.0"), ("8.4", "9.6"), ("9.6", "8.4"), ("8.4", "mariadb"), ("mariadb", "8.4")]
ROUTES = [
    *((version, version, "binlog") for version in VERSIONS),
    ("8.4", "8.4", "sql"),
    *((source, target, "auto") for source, target in ACROSS),
]


def runs():
    for route in ROUTES:
        marks = [] if route[:2] == ("8.4", "8.4") else [pytest.mark.full]
        for case in sorted(CASES, key=lambda case: case.gtid):
            if case.runs_between(*route[:2]):
                yield pytest.param(route, case, id="-".join([*route, case.path.stem]), marks=marks)


@pytest.fixture(scope="module")
def pair():
    """A route's source and target. Only the latest pair is kept running."""
    running = {}
    with ExitStack() as stack:

        def get(route, gtid):
            if (route, gtid) not in running:
                running.clear()
                stack.close()
                source = stack.enter_context(Server(route[0], gtid=gtid))
                # The target's zone differs, so a value that leans on the session's zone shows.
                target = stack.enter_context(Server(route[1], "--default-time-zone=+09:30", gtid=gtid))
                running[route, gtid] = source, target
            return running[route, gtid]

        yield get


@pytest.mark.parametrize(("route", "case"), list(runs()))
def test_case(pair, route, case):
    source, target = pair(route, case.gtid)
    file, offset = log_position(source)
    case.run_on(source)
    with mysql_service(f"case{file[-6:]}_{offset}", source, target, f"{file}:{offset}", route[2]) as service:
        done = service.attempt("replicator", "run", "--once", timeout=300)
    assert "Traceback" not in done.stderr
    if done.returncode == 1 and case.may_be_refused(*route):
        assert "seqno" in done.stderr.rpartition("Error: ")[2]
    else:
        assert done.returncode == 0, done.stderr
        assert difference(source, target, *case.schemas) is None
