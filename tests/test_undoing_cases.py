"""The rows that follow each SQL case's last DDL or logged statement are taken back, by a rewind and by `thl undo`.

The state to go back to is the one that a target had when it was stopped there on its way forward.
"""

import json
import random
import time
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import commands
from tests.support.cases import CASES
from tests.support.compare import contents, difference
from tests.support.product import log_position, mysql_service
from tests.support.running import flush, refusal, running, thl, trepctl
from tests.support.servers import Server
from tests.support.undo import run_script, undo
from tests.test_cases import OPTIONS
from thl.events import Statement
from thl.log import Log

ROUTES = [
    ("8.4", "binlog"),
    ("8.4", "sql"),
    ("5.7", "binlog"),
    ("9.6", "binlog"),
    ("mariadb", "binlog"),
    ("mariadb", "sql"),
]
QUICK = {"keys-none-float-json-blob", "keys-primary-updates", "transactions-savepoints"}
KILLS = 1

# What the log cannot undo, with words from the refusal.
REFUSED = {
    **dict.fromkeys(["image-minimal", "image-minimal-defaults", "image-noblob", "image-partial-json"], "partial image"),
    **dict.fromkeys(
        ["transactions-myisam-mixed", "transactions-savepoint-names", "transactions-other-engines"], "cannot roll back"
    ),
    "transactions-mariadb-session-marks": "cannot roll back",
    "types-mariadb-system-versioning": "system-versioned",
}
# Their deletes cascade. A rewind refuses, and an undo names the tables, unless the source logs cascaded rows.
CASCADING = {"keys-fk-delete-cascade", "keys-fk-replace-and-recase", "keys-fk-self-reference"}


def runs():
    for release, mode in ROUTES:
        for case in sorted(CASES, key=lambda case: not case.gtid):
            name = case.path.stem
            replicates = case.runs_between(release, release) and not case.refusal(release, release, mode)
            if replicates and not name.startswith("statement-"):
                marks = [] if (release, mode) == ROUTES[0] and name in QUICK else [pytest.mark.full]
                yield pytest.param(release, mode, case, id=f"{release}-{mode}-{name}", marks=marks)


@pytest.fixture(scope="module")
def pair():
    """The source and target of one route at a time."""
    with ExitStack() as stack:

        @cache
        def of(release, _mode, gtid):
            stack.close()
            zones = [], ["--default-time-zone=+09:30"]
            return [stack.enter_context(Server(release, *OPTIONS, *zone, gtid=gtid)) for zone in zones]

        yield of


def last_statement(service):
    log = Log(service.thl_dir)
    changes = ((event.seqno, change) for event in log.events(*log.span()) for change in event.changes)
    return max(seqno for seqno, change in changes if isinstance(change, Statement) and not change.is_savepoint)


def state(server, case):
    """Without the next values of sequences, which are not taken back."""
    found = contents(server, *case.schemas)
    for schema in found:
        for item in [
            item for item, text in schema.items() if item.startswith("definition") and "SEQUENCE=1" in str(text)
        ]:
            del schema[item.replace("definition", "rows", 1)]
    return found


def roll_forward(service, seqno):
    trepctl(service, f"online -target replica -until-seqno {seqno}")
    trepctl(service, f"wait -target replica -applied {seqno} -state OFFLINE:NORMAL -limit 200")


def applied(service, target):
    return target.sql(f"SELECT seqno FROM tungsten_{service.name}.trep_commit_seqno")[0][0]


def kill_while_rewinding(service, process, target, seqno, chance):
    """At a random moment after the first commit of the rewind, if it has not ended by then."""
    start, words = applied(service, target), ["trepctl", "-conf", service.config, "rewind", "-to-seqno", seqno, "-y"]
    command = commands.start(words, "/dev/null", "/dev/null")
    with target.connect() as connection, connection.cursor() as cursor:
        moved = f"SELECT 1 FROM tungsten_{service.name}.trep_commit_seqno WHERE seqno < {start}"
        while command.poll() is None and not cursor.execute(moved):
            time.sleep(0.001)
    time.sleep(chance.random() / 200)
    process.kill()
    command.wait(60)


@pytest.mark.parametrize(("release", "mode", "case"), list(runs()))
def test_case(pair, release, mode, case, name, record_property):
    (source, target), stem = pair(release, mode, case.gtid), case.path.stem
    with mysql_service(name, source, target, "{}:{}".format(*log_position(source)), mode) as service:
        case.run_on(source)
        service.sections["targets.replica"]["auto_online"] = False
        service.save()
        many = stem in ("transactions-many-small", "transactions-large")
        service.time_scales["replicator.apply.rewind.rewind:_BATCH_BYTES"] = 0.01 if many else 1e-6  # many commits
        with ExitStack() as stack:
            process = stack.enter_context(running(service, state=None))
            trepctl(service, "wait -applied -1 -limit 90")
            end = flush(service)
            start = last_statement(service)
            if not any(each["changes"] for each in json.loads(thl(service, "list", "-summary", "-json"))[start + 1 :]):
                assert "Cannot undo: seqno" in undo(service, "-seqno", start).stderr
                record_property("no_rows", True)
                return
            roll_forward(service, start)
            before = state(target, case)
            roll_forward(service, end)
            after = state(target, case)

            cascades = stem in CASCADING and release != "9.6"
            if words := "may have done to" if cascades else REFUSED.get(stem):
                assert words in refusal(service, f"rewind -to-seqno {start} -y")
                assert (applied(service, target), state(target, case)) == (end, after)
                assert ("lacks the rows of" if cascades else words) in undo(service, "-low", start + 1).stderr
                record_property("refused", words)
                return
            chance = random.Random(stem)
            for _ in range(KILLS):
                if applied(service, target) > start:
                    kill_while_rewinding(service, process, target, start, chance)
                    process = stack.enter_context(running(service, state=None))
                    trepctl(service, "wait -target replica -applied -1 -state OFFLINE -limit 90")
                    record_property("killed_midway", start < applied(service, target) < end)
            trepctl(service, f"rewind -to-seqno {start} -y")
            assert state(target, case) == before
            roll_forward(service, end)
            assert state(target, case) == after
            assert difference(source, target, *case.schemas) is None
            record_property("rewound", end - start)

            if mode == "binlog":  # the undo does not depend on the target's mode
                script = undo(service, "-low", start + 1)
                if "would fire the triggers" in script.stderr:
                    script = undo(service, "-low", start + 1, "-no-triggers")
                assert (script.returncode, run_script(source, script.stdout)) == (0, ""), script.stderr
                assert state(source, case) == before
                record_property("undone", True)
                if (undone_at := flush(service)) > end:
                    roll_forward(service, undone_at)
                    assert state(target, case) == before
                    script = undo(service, "-low", end + 1, "-no-triggers")  # the undo of the undo
                    assert (script.returncode, run_script(source, script.stdout)) == (0, ""), script.stderr
                    assert state(source, case) == after
