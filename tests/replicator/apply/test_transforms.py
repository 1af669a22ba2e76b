"""Each step alone, with no server."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replicator.apply.transforms.column_names import ColumnNames
from replicator.apply.transforms.filter import TableFilter
from replicator.apply.transforms.foreign_keys import ForeignKeys
from replicator.apply.transforms.savepoints import Savepoints
from replicator.apply.transforms.secrets import without_secrets
from replicator.apply.transforms.skip import skipped
from replicator.apply.transforms.statements import Statements
from replicator.apply.transforms.views import Views
from replicator.apply.transforms.xa import Xa
from replicator.rules.foreign_keys import ForeignKey
from replicator.rules.plans import Plans
from replicator.rules.settings import Rules
from replicator.schema import stored_code
from replicator.schema.schemas import Schemas
from tests.replicator.apply.test_filters import event, rows, statement
from thl.errors import ReplicatorError
from thl.events import NO_FOREIGN_KEY_CHECKS, STATEMENT_END
from thl.mysql.sql import Name

PLANS = Plans(["shop"], ["shop.cache*"], Rules())
WANTED = PLANS.wanted
TRIGGER = "CREATE TRIGGER g AFTER {} ON cache FOR EACH ROW {}"
FILL = "INSERT INTO item VALUES (1)"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.lists(st.tuples(st.integers(0, 16), st.integers(0, 6))))
def test_exactly_the_undone_changes_are_left_out_across_fragments(sizes, ranges):
    undone, changes = (
        [(start, start + count) for start, count in ranges],
        [rows("s", str(n)) for n in range(sum(sizes))],
    )
    ending, step, kept, rest = event()._replace(metadata={"undone": undone}), Savepoints(), [], changes
    for fragno, size in enumerate(sizes):
        kept += step(event(*rest[:size])._replace(fragno=fragno), ending).changes
        rest = rest[size:]
    assert kept == [each for n, each in enumerate(changes) if not any(start <= n < end for start, end in undone)]


@settings(derandomize=True, deadline=None)
@given(st.permutations(range(5)), st.sets(st.integers(0, 4)), st.sets(st.integers(0, 9)))
def test_xa_changes_come_with_their_commit_unless_either_seqno_is_skipped(order, rolled_back, skip):
    step, changes = Xa(SimpleNamespace(span=lambda: (0, 9)), (), skip, replays=False), [rows("s", "t") for _ in order]
    for n, change in enumerate(changes):
        prepare = event(change)._replace(seqno=n, metadata={"xa": "prepare", "xid": str(n)})
        assert [fragment.changes for fragment, _ in step(prepare, prepare)] == [()]
    for seqno, n in enumerate(order, 5):
        metadata = {"xa": "rollback" if n in rolled_back else "commit", "xid": str(n)}
        decision = event()._replace(seqno=seqno, metadata=metadata)
        expected = () if n in rolled_back or {n, seqno} & skip else (changes[n],)
        assert [(each.seqno, each.changes) for each, _ in step(decision, decision)] == [(seqno, expected)]


def after(ddl, sql):
    """What the filter makes of a statement, on a source that has run this DDL."""
    schemas = Schemas()
    for seqno, text in enumerate(ddl):
        stored_code.follow(schemas, statement(text), seqno)
    given = event(statement(sql))
    return TableFilter(WANTED, lambda seqno: stored_code.at(schemas, seqno))(given, given)


@pytest.mark.parametrize(
    ("ddl", "sql"),
    [
        ([TRIGGER.format("INSERT", FILL)], "LOAD DATA INFILE 'f' INTO TABLE cache"),
        ([TRIGGER.format("DELETE", f"BEGIN IF 1 THEN {FILL}; END IF; END")], "REPLACE cache VALUES (1)"),
        ([TRIGGER.format("UPDATE", FILL)], "INSERT cache VALUES (1) ON DUPLICATE KEY UPDATE n = 2"),
        (
            [TRIGGER.format("INSERT", "CALL other.p"), "CREATE PROCEDURE other.P() DELETE FROM shop.item"],
            "INSERT cache SET n = 1",
        ),
        ([TRIGGER.format("INSERT", FILL), "RENAME TABLE cache TO cache2, cache2 TO cache3"], "INSERT cache3 SET n = 1"),
        ([TRIGGER.format("INSERT", FILL), "ALTER TABLE cache RENAME cache2"], "INSERT cache2 SET n = 1"),
        ([f"CREATE FUNCTION f() RETURNS INT BEGIN {FILL}; RETURN 1; END"], "UPDATE cache SET n = f()"),
        ([f"CREATE FUNCTION f() RETURNS INT BEGIN {FILL}; RETURN 1; END"], "CREATE TABLE cache SELECT f()"),
        (
            ["CREATE FUNCTION other.f() RETURNS INT BEGIN UPDATE shop.item SET n = 1; RETURN 1; END"],
            "SELECT `other`.`f`()",
        ),
        (["CREATE VIEW other.v AS SELECT * FROM item"], "DELETE FROM other.v"),
    ],
)
def test_a_statement_that_writes_a_wanted_table_unnamed_stops_the_target(ddl, sql):
    with pytest.raises(ReplicatorError, match=r"changes shop\.item, through (trigger|procedure|function|view) "):
        after(ddl, sql)


@pytest.mark.parametrize(
    "ddl",
    [
        [TRIGGER.format("DELETE", FILL)],
        [TRIGGER.format("INSERT", "INSERT INTO cache SELECT REPLACE(item, 'a', 'b') FROM item FOR UPDATE")],
        [TRIGGER.format("INSERT", FILL), "DROP TRIGGER g"],
        [TRIGGER.format("INSERT", FILL), "DROP TABLE cache"],
        [TRIGGER.format("INSERT", FILL), "DROP DATABASE shop"],
        [*["FLUSH TABLES"] * 8, TRIGGER.format("INSERT", FILL)],
    ],
)
def test_one_that_does_not_is_left_out(ddl):
    assert after(ddl, "INSERT INTO cache VALUES (1)") == event()


def key(child, parent, on_delete="RESTRICT", on_update="RESTRICT"):
    return ForeignKey("fk", Name("shop", child), Name("shop", parent), ("id",), on_delete, on_update)


def checks(sql):
    step = ForeignKeys(PLANS, lambda: [key("item", "cache"), key("part", "item", "CASCADE", "CASCADE")])
    given = event(statement(sql))
    return step(given, given).changes[0].options.get("foreign_key_checks", 1)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("CREATE TABLE t (n INT, FOREIGN KEY (n) REFERENCES other.p (id))", 0),
        ("CREATE TABLE t (n INT, FOREIGN KEY (n) REFERENCES item (id))", 1),
        ("ALTER TABLE item MODIFY n BIGINT", 0),
        ("INSERT INTO item VALUES (1)", 0),
        ("LOAD DATA INFILE 'f' INTO TABLE item IGNORE 1 LINES", 0),
        ("UPDATE item SET n = 1 WHERE id = 2", 0),
        ("UPDATE item SET n = 1, item.id = 3", 1),
        ("DELETE FROM item", 1),
        ("INSERT IGNORE INTO part VALUES (1)", 1),
    ],
)
def test_checks_are_off_for_a_missing_parent_unless_a_cascade_needs_them(sql, expected):
    assert checks(sql) == expected


def test_a_statement_whose_rows_the_missing_parent_chose_stops_the_target():
    with pytest.raises(ReplicatorError, match="with IGNORE, so foreign key fk"):
        checks("INSERT IGNORE INTO item VALUES (1)")


TABLES = st.sampled_from([("shop", "item"), ("shop", "part"), ("shop", "cache"), ("crm", "item"), ("mysql", "user")])
ROW_EVENTS = st.lists(st.builds(lambda name, ends: rows(*name, ends), TABLES, st.sampled_from([0, STATEMENT_END])))


def names(changes):
    return [str(change.table) for change in changes]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(ROW_EVENTS)
def test_the_filter_keeps_the_wanted_rows_in_order_and_every_statement_end(changes):
    given = event(*changes, rows("crm", "last", STATEMENT_END))
    kept = TableFilter(WANTED, None)(given, given).changes
    assert names(kept) == [name for name in names(changes) if name in ("shop.item", "shop.part")]
    assert not kept or kept[-1].flags & STATEMENT_END


@settings(derandomize=True, deadline=None, max_examples=40)
@given(ROW_EVENTS)
def test_checks_are_off_for_the_rows_of_exactly_the_children_without_a_parent(changes):
    step = ForeignKeys(PLANS, lambda: [key("item", "cache"), key("part", "item")])
    unchecked = [each for each in step(event(*changes), None).changes if each.flags & NO_FOREIGN_KEY_CHECKS]
    assert names(unchecked) == [name for name in names(changes) if name == "shop.item"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(ROW_EVENTS)
def test_a_stream_gets_all_rows_but_those_with_passwords(changes):
    kept = without_secrets(event(*changes), None).changes
    assert list(kept) == [each for each in changes if str(each.table) != "mysql.user"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(ROW_EVENTS)
def test_rows_get_the_table_that_the_history_describes_each_time(changes):
    described = {each.table: rows("named", each.table.name).table for each in changes if each.table.schema == "shop"}
    step = ColumnNames(lambda table, _seqno: described.get(table, table))
    for _ in range(2):
        tables = [each.table for each in step(event(*changes), None).changes]
        assert tables == [described.get(each.table, each.table) for each in changes]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 3)), st.sets(st.integers(0, 5)))
def test_a_skipped_transaction_is_one_empty_fragment(sizes, skip):
    for seqno, size in enumerate(sizes):
        whole = event(rows("s", "t"))._replace(seqno=seqno)
        fragments = [whole._replace(fragno=n, last_frag=n == size - 1) for n in range(size)]
        kept = [each for each in (skipped(fragment, skip, "t") for fragment in fragments) if each]
        assert kept == ([whole._replace(changes=())] if seqno in skip else fragments)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sets(TABLES, min_size=1), st.sets(TABLES))
def test_a_view_is_left_out_if_the_target_lacks_an_unwanted_table_that_it_reads(read, present):
    def lacks(tables, _functions):
        return next((name for name in tables if name not in present), None)

    given = event(statement(f"CREATE VIEW v AS SELECT 1 FROM {', '.join(map('.'.join, sorted(read)))}"))
    kept = Statements(Views("t", WANTED, lambda _: stored_code.at(Schemas(), 0), lacks))(given, given).changes
    assert bool(kept) == all(name in present or WANTED.wants(*name) for name in read)
