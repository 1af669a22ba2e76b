"""The steps that change statements, each against a plain model, with no server."""

import re
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replicator.apply import shared_ddl
from replicator.apply.column_changes import ColumnChanges, definitions, prerequisite, reused_names
from replicator.apply.source_tables import SourceTables
from replicator.apply.transforms.guards import RowGuard, StatementGuard
from replicator.apply.transforms.kept_rows import KeptRows
from replicator.apply.transforms.online_changes import OnlineChanges
from replicator.apply.transforms.reshape import ReshapeStatements
from replicator.apply.transforms.statements import Statements
from replicator.rules.plans import Plans
from replicator.rules.settings import Rules
from replicator.schema import SchemaHistory
from tests.replicator.apply.test_filters import event, statement
from thl.errors import ReplicatorError
from thl.mysql.sql import Name, summarize
from thl.mysql.sql.stored_code import StoredCode
from thl.tables import Family

seeded = settings(derandomize=True, deadline=None, max_examples=60)
NOWHERE = Path(__file__).with_name("no such folder")
TABLES, COLUMNS = st.sampled_from("tuv"), st.sampled_from("abcd")
FATES = st.dictionaries(COLUMNS, st.sampled_from(["ignore", "null", "rename"]))


def planned(tables, **keys):
    rules = {"tables": {f"shop.{table}": each for table, each in tables.items() if each}, **keys}
    return Plans([], [], Rules.model_validate(rules))


def column_rules(fates):
    rules = {
        "ignore_columns": [name for name, fate in fates.items() if fate == "ignore"],
        "mask": {name: fate for name, fate in fates.items() if fate == "null"},
        "rename_columns": {name: f"new_{name}" for name, fate in fates.items() if fate == "rename"},
    }
    return {key: rule for key, rule in rules.items() if rule}


def sent(step, sql, seqno=7):
    """What takes a statement's place, without backticks or its schema."""
    given = event(statement(sql))._replace(seqno=seqno)
    return [
        " ".join(each.sql.decode().replace("`", "").replace("shop.", "").split())
        for each in Statements(step)(given, given).changes
    ]


def stops_if(condition, reason):
    return pytest.raises(ReplicatorError, match=reason) if condition else nullcontext()


def history_of(statements):
    """Each has its index as its seqno. Nothing is saved, so the folder is never made."""
    history = SchemaHistory(NOWHERE, None)
    for seqno, sql in enumerate(statements):
        history.follow(statement(sql), seqno)
    return history


def no_code(_seqno):
    return StoredCode([])


@seeded
@given(st.dictionaries(TABLES, st.sampled_from(["a", "b"])), st.permutations("tuv"), st.integers(0, 4))
def test_the_guard_stops_exactly_what_would_get_round_a_mask(masked, tables, form):
    plans, (one, other, _) = planned({t: {"mask": {column: "null"}} for t, column in masked.items()}), tables
    sql, stops = [
        (f"RENAME TABLE {one} TO {other}", masked.get(one) != masked.get(other)),
        (f"ALTER TABLE {one} RENAME {other}", masked.get(one) != masked.get(other)),
        (f"CREATE TABLE {other} LIKE {one}", masked.get(one) != masked.get(other)),
        (f"UPDATE {one} SET n = 1", one in masked),
        (f"INSERT INTO {one} SELECT * FROM {other}", one in masked or other in masked),
    ][form]
    with stops_if(stops, "rules"):
        assert sent(StatementGuard("x", plans, SourceTables(history_of([]), plans), no_code), sql) == [sql]


@seeded
@given(st.dictionaries(TABLES, st.sets(st.sampled_from(["truncate", "drop"]))), st.booleans(), st.permutations("tuv"))
def test_truncate_and_drop_take_only_the_rows_that_are_not_kept(skips, shared, tables):
    added = {"add_columns": {"shard": 1}} if shared else {}
    rules = {t: added | ({"skip": sorted(skips[t])} if skips.get(t) else {}) for t in tables}
    step = KeptRows(planned(rules, shared=shared), None)
    for kind, named in (("truncate", tables[:1]), ("drop", tables[:2])):
        left = {t: {1, 2} for t in tables}  # the shards that have rows in each
        for sql in sent(step, f"{kind} TABLE {', '.join(named)}"):
            for table in re.findall(r"\b[tuv]\b", sql):
                left[table] -= {1} if sql.endswith("WHERE shard = 1") else {1, 2}
        emptied = {t for t in named if kind not in skips.get(t, ())}
        assert left == {t: {1, 2} if t not in emptied else {2} if shared else set() for t in tables}


@seeded
@given(st.lists(COLUMNS, unique=True), st.sampled_from([("_t_new", "_t_old"), ("_t_gho", "_t_del")]), st.booleans())
def test_an_online_change_reaches_an_archive_as_plain_alters(added, names, is_archive):
    (shadow, old), plans = names, planned({"t": {"skip": ["delete"]} if is_archive else {}})
    logged = ["CREATE TABLE t (id INT)", f"CREATE TABLE {shadow} LIKE t"]
    logged += [f"ALTER TABLE {shadow} ADD {column} INT" for column in added]
    logged += [f"RENAME TABLE t TO {old}, {shadow} TO t", f"DROP TABLE {old}"]
    thl = SimpleNamespace(span=lambda: (0, len(logged)), events=lambda at, _: [event(statement(logged[at]))])
    step = OnlineChanges("x", plans, SourceTables(history_of(logged), plans), thl, None, is_database=True)
    plain = [logged[0], *(f"ALTER TABLE t ADD {column} INT" for column in added)]
    got = [each for seqno, sql in enumerate(logged) for each in sent(step.statement, sql, seqno)]
    assert got == (plain if is_archive else logged)


@seeded
@given(FATES, st.lists(st.tuples(COLUMNS, st.integers(0, 9)), max_size=8))
def test_reshaped_ddl_builds_the_sources_columns_under_their_rules(fates, steps):
    columns, logged = ["id"], ["CREATE TABLE t (id INT NOT NULL)"]
    for column, place in steps:
        if column in columns:
            columns.remove(column)
            logged.append(f"ALTER TABLE t DROP {column}")
        else:
            logged.append(f"ALTER TABLE t ADD {column} INT NOT NULL AFTER {columns[place % len(columns)]}")
            columns.insert(place % len(columns) + 1, column)
    plans = planned({"t": column_rules(fates)})
    step = ReshapeStatements("x", plans, SourceTables(history_of(logged), plans), no_code, None)
    got = [each for seqno, sql in enumerate(logged) for each in sent(step, sql, seqno)]
    built = history_of(got).table_at(Name("shop", "t"), len(got), Family.MYSQL)
    kept = [(name, fates.get(name)) for name in columns if fates.get(name) != "ignore"]
    expected = [(f"new_{name}" if fate == "rename" else name, fate == "null") for name, fate in kept]
    assert [(column.name, column.nullable) for column in built.columns] == expected


@seeded
@given(FATES, st.dictionaries(st.sampled_from("cd"), st.sampled_from("ab")), st.integers(0, 3))
def test_rows_stop_exactly_where_a_visible_column_is_computed_from_a_hidden_one(fates, inputs, form):
    clause = ["AS ({} + 1)", "GENERATED ALWAYS AS (ABS(`{}`)) STORED", "DEFAULT (-{})", "DEFAULT ABS({})"][form]
    changes = (f"ALTER TABLE t MODIFY {name} INT {clause.format(read)}" for name, read in inputs.items())
    history = history_of(["CREATE TABLE t (a INT, b INT, c INT, d INT)", *changes])
    plans, hidden = planned({"t": column_rules(fates)}), {name for name, fate in fates.items() if fate != "rename"}
    guard = RowGuard(plans, SourceTables(history, plans), lambda: None)
    with stops_if(any(read in hidden and name not in hidden for name, read in inputs.items()), "is computed from"):
        assert guard.plan(history.table_at(Name("shop", "t"), 7, Family.MYSQL), event()).hidden == hidden


@seeded
@given(st.lists(st.tuples(COLUMNS, COLUMNS, st.sampled_from(["DROP", "CHANGE", "RENAME", "DEFAULT"])), max_size=10))
def test_a_columns_definitions_follow_it_through_renames_and_end_with_a_drop(steps):
    model, changes = {"a": [], "b": []}, []
    for number, (name, new, verb) in enumerate(steps):
        new = name if new in model else new
        if name not in model:
            clause, model[name] = f"ADD {name} INT", [number]
        elif verb == "DROP":
            clause, _ = f"DROP {name}", model.pop(name)
        elif verb == "RENAME":
            clause, model[new] = f"RENAME COLUMN {name} TO {new.upper()}", model.pop(name)
        elif verb == "CHANGE":
            clause, model[new] = f"CHANGE {name} {new.upper()} INT", [*model.pop(name), number]
        else:
            clause, model[name] = f"ALTER {name} SET DEFAULT 1", [*model[name], number]
        alter = statement(f"ALTER TABLE t {clause}")
        changes.append((number, ColumnChanges.load(ColumnChanges.of(alter, summarize(alter)).dump())))
    assert definitions(changes) == {name: numbers for name, numbers in model.items() if numbers}


@pytest.mark.parametrize(
    ("clauses", "reused"),
    [
        (["DROP a", "ADD A INT"], "a"),
        (["DROP a, ADD a INT"], "a"),
        (["DROP a", "RENAME COLUMN b TO A"], "a"),
        (["CHANGE a b INT", "ADD a INT"], "a"),
        (["DROP a", "ADD a INT", "RENAME COLUMN a TO b"], "a"),
        (["RENAME COLUMN a TO b, RENAME COLUMN b TO a"], "ab"),
        (["DROP a", "ADD a INT", "DROP a"], ""),
        (["RENAME COLUMN a TO b", "RENAME COLUMN b TO a"], ""),
        (["ADD a INT", "MODIFY A BIGINT", "CHANGE a b INT", "DROP c"], ""),
    ],
)
def test_a_name_is_reused_if_it_passes_to_another_column(clauses, reused):
    alters = [statement(f"ALTER TABLE t {clause}") for clause in clauses]
    assert reused_names([ColumnChanges.of(alter, summarize(alter)) for alter in alters]) == set(reused)


@pytest.mark.parametrize(
    ("clauses", "needed"),
    [
        (["DROP a", "ADD b INT", "ADD A INT"], (1, "a")),
        (["CHANGE a b INT", "RENAME COLUMN c TO a"], (1, "a")),
        (["ADD a INT", "RENAME COLUMN a TO b", "MODIFY b BIGINT"], (1, "b")),
        (["DROP a", "ADD a INT", "MODIFY a BIGINT"], (2, "a")),
        (["DROP a", "RENAME COLUMN b TO B", "MODIFY b INT, ADD c INT"], None),
    ],
)
def test_a_statement_needs_the_one_that_freed_its_name_or_defined_its_column(clauses, needed):
    alters = [statement(f"ALTER TABLE t {clause}") for clause in clauses]
    *earlier, last = (ColumnChanges.of(alter, summarize(alter)) for alter in alters)
    assert prerequisite(list(enumerate(earlier, 1)), last) == needed


def in_sqlite(connection, sql, *values):
    """Stands in for the target, which holds the shared list."""
    if sql.startswith("INSERT"):
        sql, values = sql.replace("IGNORE", "OR IGNORE").replace("%s", f"({', '.join('?' * 8)})"), values[0]
    return connection.execute(sql.replace("%s", "?").replace("tungsten_shared.", ""), values).fetchall()


@seeded
@given(st.lists(COLUMNS, max_size=6), st.lists(st.tuples(st.integers(0, 2), st.booleans())))
def test_shared_statements_run_once_each_and_in_order_whichever_source_leads(toggled, turns):
    verbs = ("DROP INDEX {}" if toggled[:n].count(name) % 2 else "ADD INDEX {} (n)" for n, name in enumerate(toggled))
    logged = [f"ALTER TABLE t {verb.format(name)}" for verb, name in zip(verbs, toggled, strict=True)]
    with closing(sqlite3.connect(":memory:")) as target, pytest.MonkeyPatch.context() as patch:
        target.execute("CREATE TABLE trep_ddl (object, number, source, service, seqno, runs, digest, columns_changed)")
        patch.setattr(shared_ddl, "query", in_sqlite)
        patch.setattr(shared_ddl.SharedDdl, "_locked", lambda _: nullcontext(target))
        replica, plans = SimpleNamespace(read_checkpoint=lambda *_: None), planned({}, shared=True)
        steps = [
            shared_ddl.SharedDdl(f"s{n}", replica, plans, lambda: None).once(lambda each, *_: [each]) for n in range(3)
        ]
        reached, ran = [0, 0, 0], []
        for source, crashes in [*turns, *((n % 3, False) for n in range(3 * len(logged)))]:
            if (seqno := reached[source]) < len(logged):
                ran += (decided := sent(steps[source], logged[seqno], seqno))
                assert not crashes or sent(steps[source], logged[seqno], seqno) == decided
                reached[source] += 1
    assert ran == logged
