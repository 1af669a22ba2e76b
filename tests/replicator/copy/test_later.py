"""Copies and repairs for a target that has joined the log."""

import json
from pathlib import Path

import pytest

from tests.support.api import downstream, get, serve
from tests.support.running import log_of, refusal, running, settle, status, trepctl
from tests.support.waiting import wait_until


def on_target(copy, *statements):
    return copy.target.sql(f"USE {copy.schema}", *statements)


def test_a_table_that_comes_into_the_filter_is_copied_and_one_that_the_target_has_is_not_overwritten(copy):
    name = copy.schema
    for table in ("item", "draft", "added", "theirs"):
        copy.fill(table, 20)
    copy.sql("CREATE VIEW seen AS SELECT id FROM added", "CREATE TRIGGER t BEFORE INSERT ON added FOR EACH ROW DO 1")
    copy.replica["do"] = [f"{name}.item", f"{name}.final"]
    copy.service.save()
    with running(copy.service):
        copy.sql("RENAME TABLE item TO old, draft TO item", "UPDATE item SET n = -n", "RENAME TABLE old TO final")
        settle(copy.service)
        trepctl(copy.service, "wait -state ONLINE -limit 90")
        assert copy.on_target() == {"item", "final"}

        on_target(copy, "CREATE TABLE theirs LIKE item", "INSERT theirs VALUES (99, 0, 'precious')")
        copy.replica["do"] = [name]
        copy.service.save()
        trepctl(copy.service, "reload")
        trepctl(copy.service, "wait -state OFFLINE:ERROR -limit 90")
        assert f"It already has {name}.theirs," in status(copy.service)["pendingExceptionMessage"]
        assert on_target(copy, "SELECT note FROM theirs") == (("precious",),)
        assert f"Copied {name}.theirs" in trepctl(copy.service, f"copy -y {name}.theirs")
        assert "No table of the source" in refusal(copy.service, f"copy -y {name}.thiers")
    assert copy.difference() is None


@pytest.mark.parametrize("mode", ["binlog", pytest.param("sql", marks=pytest.mark.full)])
def test_a_repair_writes_only_what_differs_fires_no_trigger_and_saves_what_it_overwrites(copy, mode):
    copy.fill("item", 5000, "(id INT PRIMARY KEY, n INT, note VARCHAR(200))")
    copy.fill("plain", 20, "(id INT, n INT, note VARCHAR(200)) ENGINE=MyISAM")
    copy.sql(
        *("ALTER TABLE item ADD code INT UNIQUE, ADD twice INT AS (n * 2) STORED", "UPDATE item SET code = id"),
        "CREATE TABLE audit (id INT)",
        *(
            f"CREATE TRIGGER on_{e} AFTER {e} ON item FOR EACH ROW INSERT audit VALUES (1)"
            for e in ("INSERT", "DELETE")
        ),
    )
    copy.replica["mode"] = mode
    copy.service.save()
    with running(copy.service):
        on_target(
            copy,
            *("DELETE FROM item WHERE id = 7", "INSERT item (id, note) VALUES (9000, 'it''s mine')"),
            *("UPDATE item SET code = NULL WHERE id = 1", "UPDATE item SET code = 1 WHERE id = 4999"),  # in the way
            *("INSERT plain SELECT * FROM plain WHERE id = 1", "DELETE FROM audit"),
        )
        drifted = on_target(copy, "SELECT * FROM item")
        said = trepctl(copy.service, "repair -y")
        assert f"{copy.schema}.item: 1 missing, 1 extra, 2 different\n{copy.schema}.plain: 1 extra\n" in said
        assert status(copy.service)["state"] == "ONLINE"
        assert copy.difference() is None
        assert "Nothing was overwritten" in trepctl(copy.service, f"repair -y {copy.schema}.item")
    copy.target.script(Path(said.split()[-1]).read_text())
    assert on_target(copy, "SELECT * FROM item") == drifted


def test_a_repair_gets_past_ddl_whose_values_cannot_be_made_again(copy):
    if copy.source.version == "5.7":
        pytest.skip("It has no default expressions.")
    copy.fill("item", 20)
    with running(copy.service):
        copy.sql("SET binlog_format = STATEMENT", "UPDATE item SET note = UUID()", "UPDATE item SET n = n + 1")
        trepctl(copy.service, "wait -state OFFLINE:ERROR -limit 90")
        assert "`trepctl repair`" in status(copy.service)["pendingExceptionMessage"]
        assert "20 different" in trepctl(copy.service, f"repair -y {copy.schema}.item")
    assert copy.difference() is None


def test_renames_and_masks_hold_for_a_copy_and_a_repair(copy):
    copy.fill("item", 3000)
    path = f"{copy.schema}.thing"
    copy.service.sections["targets.replica.rename"] = {f'"{copy.schema}.item"': path}
    rules = {"ignore_columns": ["note"], "rename_columns.id": "number", "where.n": [1, 2]}
    copy.service.sections[f'targets.replica.tables."{copy.schema}.item"'] = rules
    copy.service.save()
    wanted = copy.sql("SELECT id, n FROM item WHERE n IN (1, 2)")
    with running(copy.service):
        for command in ("repair", "copy"):
            on_target(copy, "UPDATE thing SET number = number + 1 WHERE n = 2")
            trepctl(copy.service, f"{command} -y {copy.schema}.item")
            assert copy.target.sql(f"SELECT * FROM {path}") == wanted
    assert "one piece" not in log_of(copy.service) and "in one" not in log_of(copy.service)


def test_behind_a_relay_the_missing_login_is_named(copy):
    upstream = copy.service
    del upstream.sections["targets.replica"]
    second = downstream(copy.schema, serve(upstream), **{"targets.replica": copy.replica})
    with second, running(upstream), running(second):
        assert "has no login for the source" in refusal(second, "copy -y")


def test_the_service_checks_a_target_by_itself(copy):
    copy.fill("item", 20)
    copy.replica["check_every"] = "2s"
    port = serve(copy.service)
    del copy.service.sections["api"]["token_file"]
    copy.service.save()
    with running(copy.service):
        wait_until(lambda: status(copy.service)["lastCheck"].startswith("replica: equal "))
        on_target(copy, "DELETE FROM item WHERE id = 1")
        wait_until(lambda: f"differs in {copy.schema}.item" in status(copy.service)["lastCheck"])
        code, health = get(port, "/health")
        assert (code, health["checks"]["replica"]["verdict"]) == (200, "differs")
        assert health["checks"]["replica"]["ageSeconds"] < 60
        metrics = str(get(port, "/metrics")[1])
        assert (
            'target="replica",verdict="differs"} 1.0' in metrics and "replicator_target_check_age_seconds{" in metrics
        )
    stored = json.loads((copy.service.thl_dir / "targets/replica/check.json").read_text())
    assert stored.keys() == json.loads((Path(__file__).parents[2] / "samples/check-v1.json").read_text()).keys()


@pytest.mark.full
def test_a_long_state_is_not_written_with_each_checkpoint(copy):
    for number in range(12):
        copy.fill(f"table_{number}", 5)
    copy.sql("CREATE TABLE flowing (n INT)")
    copy.service.time_scales["appliers.mysql.checkpoint:_LONG_STATE"] = 0.1
    state = f"tungsten_{copy.schema}.trep_commit_seqno"
    with running(copy.service):
        on_target(copy, "DELETE FROM table_9")
        trepctl(copy.service, f"repair -y -no-wait -rate 1 {copy.schema}.table_*")

        def is_short():
            copy.sql("INSERT flowing VALUES (1)")
            [(stored,)] = copy.target.sql(f"SELECT checkpoint FROM {state}")
            return "copies_digest" in stored and "table_9" not in stored

        wait_until(is_short)
        assert "is being copied or repaired" in refusal(copy.service, f"check {copy.schema}.table_*")
        wait_until(is_short)
    with running(copy.service, state="GOING-ONLINE:PROVISIONING"):
        wait_until(lambda: "table_9" in trepctl(copy.service, "qs"))
        trepctl(copy.service, f"repair -y {copy.schema}.table_9")
    assert copy.difference() is None


@pytest.mark.full
def test_what_other_services_keep_on_the_source_is_not_copied(copy):
    theirs = f"tungsten_{copy.schema}_other"
    copy.source.sql(f"CREATE DATABASE {theirs}", f"USE {theirs}", "CREATE TABLE notes (id INT)")
    for table in ("trep_commit_seqno", "trep_orders", "ddl_intent", "heartbeat"):
        copy.source.sql(f"CREATE TABLE {theirs}.{table} (id INT)", f"INSERT {theirs}.{table} VALUES (1)")
    copy.replica["do"] = [f"*{copy.schema}*"]
    copy.service.save()
    with running(copy.service):
        trepctl(copy.service, "copy -y")
    assert copy.target.sql(f"SHOW TABLES FROM {theirs}") == (("notes",),)
    assert "trep_" not in copy.service.output("thl", "list")
