"""A database replays savepoints, but needs only those that are used."""

import random

from replicator.apply.transforms.savepoints import UnusedSavepoints
from tests.thl.log.building import event, insert
from thl.events import Statement
from thl.mysql.binlog.notes import Notes
from thl.tables import Family


def savepoint(text):
    return Statement(text, "", Family.MYSQL, 0, {})


def test_a_database_gets_only_the_savepoints_that_are_rolled_back_to():
    first = event(0, savepoint(b"SAVEPOINT `a`"), insert(1), savepoint(b"SAVEPOINT `b`"), last=False)
    changes = insert(2), savepoint(b"SAVEPOINT `c`"), savepoint(b"ROLLBACK TO `b`")
    last = event(0, *changes, fragno=1, metadata={"undone": [(2, 5)]})
    step = UnusedSavepoints()
    assert step(first, last).changes == (insert(1), savepoint(b"SAVEPOINT `thl_0`"))
    assert step(last, last).changes == (insert(2), savepoint(b"ROLLBACK TO `thl_0`"))


def test_all_are_kept_once_an_origin_mark_has_shifted_them():
    changes = insert(1), savepoint(b"SAVEPOINT `a`"), insert(2), savepoint(b"ROLLBACK TO `a`")
    marked = event(0, *changes, metadata={"undone": [(2, 4)], "origins": ("other",)})
    assert UnusedSavepoints()(marked, marked).changes == changes


def play(changes):
    """As a server would: the rows that are left, and the most savepoints that it held at once."""
    rows, held, most = [], {}, 0
    for change in changes:
        if not isinstance(change, Statement):
            rows.append(change)
            continue
        verb, name, _ = change.sql.split(b"`")
        if verb == b"SAVEPOINT ":
            held.pop(name, None)
            held[name] = len(rows)
        else:
            del rows[held[name] :]
            held = dict(list(held.items())[: list(held).index(name) + 1])
        most = max(most, len(held))
    return rows, most


def transaction(texts):
    notes, changes = Notes(), [insert(0)]
    for text in texts:
        changes += notes.complete(savepoint(text), len(changes)), insert(len(changes))
    whole = event(0, *changes, metadata=notes.metadata)
    return play(changes), play(UnusedSavepoints()(whole, whole).changes)


def test_the_same_rows_are_left_however_they_nest():
    for seed in range(200):
        chance, held, texts = random.Random(seed), [], []
        for _ in range(30):
            name = chance.choice(b"abcdef")
            if name in held and chance.random() < 0.6:
                texts.append(b"ROLLBACK TO `%c`" % name)
                del held[held.index(name) + 1 :]
            else:
                texts.append(b"SAVEPOINT `%c`" % name)
                held = [*(each for each in held if each != name), name]
        (logged, _), (sent, _) = transaction(texts)
        assert sent == logged


def test_savepoints_that_follow_each_other_do_not_pile_up():
    texts = [verb + b" `s%d`" % n for n in range(100) for verb in (b"SAVEPOINT", b"ROLLBACK TO")]
    assert [most for _, most in transaction(texts)] == [100, 1]
