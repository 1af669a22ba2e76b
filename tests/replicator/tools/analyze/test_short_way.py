"""An analysis that lists its events handles each by itself. One that does not must report the same."""

import json

import pytest

from cli.thl.analyze import document
from replicator.tools.analyze import BinlogAnalysis, Limits
from replicator.tools.analyze.follower import Follower
from tests.support.binlogs import record
from thl.mysql.binlog import file

ROUND = """
BEGIN; INSERT INTO a (n) VALUES (RAND()); UPDATE b SET n = @v; DELETE FROM `a` WHERE id = 0; COMMIT;
insert into b values ({n});
BEGIN; UPDATE a, b SET a.n = 1, b.n = {n}; INSERT INTO b VALUES (1); COMMIT;
BEGIN; INSERT INTO b VALUES (2); SAVEPOINT p; INSERT INTO b VALUES (LENGTH('{padding}')); COMMIT;
SET timestamp = 1700000000 + {n}; BEGIN; INSERT INTO b VALUES (3); SET timestamp = 1700000000 + 2 * {n}; COMMIT;
SET timestamp = DEFAULT; INSERT INTO b VALUES (LENGTH('{padding}'));
SET binlog_format = ROW; INSERT INTO b VALUES (4); SET binlog_format = STATEMENT;
"""


@pytest.mark.parametrize("limits", [Limits(5, 1 << 20, 1 << 31, 100), Limits(5, 600, 10, 100)])
def test_it_gives_the_same_report(servers, name, monkeypatch, limits):
    script = f"""CREATE DATABASE {name}; USE {name}; SET binlog_format = STATEMENT, @v = 1;
        CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n FLOAT) COMMENT '{"x" * 999}'; CREATE TABLE b (n INT);"""
    path = record(servers(), script + "".join(ROUND.format(n=n, padding="x" * 20 * n) for n in range(30)))
    taken, take_plain = [], Follower.take_plain
    monkeypatch.setattr(file, "_READ_BYTES", 8000)
    monkeypatch.setattr(Follower, "take_plain", lambda *given: taken.append(take_plain(*given)) or taken[-1])

    def report(listing):
        analysis = BinlogAnalysis([path], limits)
        list(analysis.read(lambda done: None, listing=listing))
        return json.loads("\n".join(document.lines(analysis.report, None)))

    assert report(listing=False) == report(listing=True)
    assert True in taken
    assert (False in taken) == (limits.long_s == 10)
