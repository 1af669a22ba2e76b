"""`replicator init --reverse`, and what `replicator check` says of two servers that both take writes."""

import pytest

from replicator.config import load
from tests.appliers.mysql.conflicts.sites import Sites
from tests.support.product import Service


def test_the_way_back_has_the_logins_swapped_and_the_policy_mirrored():
    source = {"host": "db1", "user": "r", "password_file": "db1.password", "tls": "required", "failover": ["db3"]}
    target = {
        "socket": "/run/db2.sock",
        "option_file": "db2.cnf",
        "do": ["shop"],
        "on_conflict": "source",
        "delay": "1h",
    }
    sections = {"source": source, "targets.new": target, "targets.lines": {"type": "stdout"}, "api": {}}
    with Service("alpha", sections) as service:
        for words, told in ((["lines"], "MySQL target with --reverse: new"), (["new", "--stdout"], "only --dir")):
            assert told in service.attempt("replicator", "init", "--reverse", *words).stderr
        service.output("replicator", "init", "--reverse", "new")
        there, back = load(service.config), load(service.home / "alpha_reverse.toml")
        [entry] = back.targets.values()
        assert (back.service, back.source.start, back.api, back.path.stat().st_mode & 0o777) == (
            "alpha_reverse",
            "current",
            None,
            0o600,
        )
        assert back.thl.dir != there.thl.dir
        assert (entry.do, entry.delay, entry.settings.on_conflict) == (("shop",), 0, "target")
        for ours, theirs in ((back.source, there.targets["new"].settings), (entry.settings, there.source)):
            keys = {"host", "port", "socket", "user", "password", "password_file", "option_file", "tls"}
            assert ours.model_dump(include=keys, exclude_unset=True) == theirs.model_dump(
                include=keys, exclude_unset=True
            )


@pytest.mark.full
def test_check_finds_policies_that_disagree_and_ranges_that_overlap(servers, stack):
    a, b = servers(), servers(role="target")
    sites = Sites(stack, a, b, "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)", policies=("source", "source"))
    sites.west.catch_up()
    done = sites.east.attempt("replicator", "check")
    assert (done.returncode, "would not choose the same row" in done.stdout, "overlap" in done.stdout) == (
        1,
        True,
        True,
    )

    sites.set_policies("source", "target")
    sites.west.catch_up()
    for server in (a, b):
        stack.callback(server.sql, "SET GLOBAL auto_increment_increment = 1, GLOBAL auto_increment_offset = 1")
    for (step, offset), overlaps in (((4, 3), True), ((4, 2), False)):
        a.sql("SET GLOBAL auto_increment_increment = 2")
        b.sql(f"SET GLOBAL auto_increment_increment = {step}, GLOBAL auto_increment_offset = {offset}")
        done = sites.east.attempt("replicator", "check")
        assert ("agrees with ours" in done.stdout, "overlap" in done.stdout, done.returncode) == (
            True,
            overlaps,
            overlaps,
        )
