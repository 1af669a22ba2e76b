"""Each SQL case runs on a source, is replicated afterwards, and must leave the target equal to the source."""

from functools import cache

import pytest

from tests.support.cases import CASES
from tests.support.compare import difference
from tests.support.product import log_position, mysql_service
from tests.support.servers import NEWER, VERSIONS, Server

ACROSS = [("5.7", "8.4"), ("8.4", "8.0"), ("8.4", "9.6"), ("9.6", "8.4"), ("8.4", "mariadb"), ("mariadb", "8.4")]
UPGRADES = [("8.4", "9.7"), ("mariadb", "mariadb-11.4"), ("mariadb", "mariadb-11.8")]
ROUTES = [
    *((release, release, "binlog") for release in [*VERSIONS, *NEWER]),
    *((release, release, "sql") for release in ["8.4", *NEWER]),
    *((source, target, "auto") for source, target in ACROSS + UPGRADES),
]
CI_ROUTES = [("5.7", "5.7"), ("mariadb", "mariadb"), ("5.7", "8.4"), ("8.4", "mariadb"), ("mariadb", "mariadb-11.8")]
CI_CASES = ("types-", "keys-", "transactions-xa", "ddl-client", "ddl-rename", "ddl-triggers", "statement-now")
OPTIONS = ["--local-infile=ON", "--secure-file-priv=", "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"]


def runs():
    for route in ROUTES:
        for case in CASES:
            if "mariadb-11.4" in route and case.path.stem.startswith("ddl-rare-column-types"):
                continue  # that server cannot create their table (error 1033)
            if case.runs_between(*(NEWER.get(release, release) for release in route[:2])):
                about_rows = case.path.name.startswith(("types-", "keys-", "image-"))  # the modes differ in no more
                quick = route[:2] == ("8.4", "8.4") and (route[2] == "binlog" or about_rows)
                marks = [] if quick else [pytest.mark.full]
                if route[:2] in CI_ROUTES and case.path.stem.startswith(CI_CASES):
                    marks.append(pytest.mark.ci)
                yield pytest.param(route, case, id="-".join([*route, case.path.stem]), marks=marks)


def replicate(cases, source, target, mode):
    """The errors, by case. One service takes all that it can, and the next starts after the case that stopped it."""
    start, ends, errors = log_position(source), {}, {}
    for case in cases:
        case.run_on(source)
        ends[case.path] = log_position(source)
    while ends:
        name = f"from{len(ends)}"
        with mysql_service(name, source, target, "{}:{}".format(*start), mode) as service:
            done = service.attempt("replicator", "run", "--once", timeout=900)
        assert "Traceback" not in done.stderr, done.stderr
        if not done.returncode:
            break
        for (event_id,) in target.sql(f"SELECT eventid FROM tungsten_{name}.trep_commit_seqno WHERE seqno >= 0"):
            file, offset = event_id.partition(";")[0].split(":")
            ends = {path: end for path, end in ends.items() if end > (file, int(offset))}
        assert ends, done.stderr
        stopped = next(iter(ends))
        start, errors[stopped] = ends.pop(stopped), done.stderr
    return errors


@pytest.fixture(scope="module")
def outcomes(request):
    """A route's selected cases are replicated together, because starting a service costs more than most of them."""
    selected = [item.callspec.params for item in request.session.items if item.path == request.path]

    @cache
    def of(route, gtid):
        cases = [run["case"] for run in selected if (run["route"], run["case"].gtid) == (route, gtid)]
        with (
            Server(route[0], *OPTIONS, gtid=gtid) as source,
            # The target's zone differs, so a value that leans on the session's zone shows.
            Server(route[1], *OPTIONS, "--default-time-zone=+09:30", gtid=gtid) as target,
        ):
            try:
                errors = replicate(cases, source, target, route[2])
            except Exception as error:  # so that it is cached too
                return {case.path: (None, repr(error)) for case in cases}
            return {case.path: (errors.get(case.path), difference(source, target, *case.schemas)) for case in cases}

    return of


@pytest.mark.parametrize(("route", "case"), list(runs()))
def test_case(outcomes, route, case):
    error, differs = outcomes(route, case.gtid)[case.path]
    if error and (reason := case.refusal(*route)):
        message = " ".join(error.rpartition("Error: ")[2].split())
        assert "seqno" in message and reason in message, message
    else:
        assert error is None, error
        assert differs is None, differs
