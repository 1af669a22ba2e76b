"""A consumer that does what `cascades` says ends with the source's rows."""

import random
from collections import defaultdict
from contextlib import suppress

import pymysql
import pytest

from tests.support.api import downstream, serve
from tests.support.rules import Ruled
from tests.support.running import running, settle
from tests.support.servers import VERSIONS
from tests.support.streams import Stream, parse, started

EVERY_VERSION = pytest.mark.parametrize(
    "version", [pytest.param(each, marks=() if each == "8.4" else pytest.mark.full) for each in VERSIONS]
)
PARENT = "CREATE TABLE parent (id INT PRIMARY KEY, note INT)"
CHILD = "CREATE TABLE child (id INT PRIMARY KEY, Parent_Id INT, FOREIGN KEY (parent_id) REFERENCES parent (ID) {})"
SHOP = [
    """CREATE TABLE customer (id INT PRIMARY KEY, boss INT,
        FOREIGN KEY (boss) REFERENCES customer (id) ON DELETE SET NULL)""",
    """CREATE TABLE sale (id INT PRIMARY KEY, customer INT, UNIQUE (customer, id),
        FOREIGN KEY (customer) REFERENCES customer (id) ON DELETE CASCADE ON UPDATE CASCADE)""",
    """CREATE TABLE line (id INT PRIMARY KEY, customer INT, sale INT,
        FOREIGN KEY (customer, sale) REFERENCES sale (customer, id) ON UPDATE CASCADE ON DELETE CASCADE)""",
    """CREATE TABLE remark (id INT PRIMARY KEY, line INT,
        CONSTRAINT of_line FOREIGN KEY (line) REFERENCES line (id) ON DELETE SET NULL ON UPDATE SET NULL)""",
]


class Copy:
    """Tables as lists of rows, kept by the rules of docs/streams.md."""

    def __init__(self):
        self.tables = defaultdict(list)

    def apply(self, change):
        rows = self.tables[change["source"]["table"]]
        if change["before"]:
            rows.remove(change["before"])
        if change["after"]:
            rows.append(change["after"])
        for cascade in change.get("cascades", ()):
            self.cascade(cascade["table"], cascade["where"], cascade.get("set"), cascade.get("then", ()))

    def cascade(self, table, where, values, keys):
        for old in [row for row in self.tables[table] if where.items() <= row.items()]:
            new = values and old | values
            self.tables[table].remove(old)
            self.tables[table] += [new] if new else []
            for key in (key for key in keys if key["parent_table"] == table):
                pairs = dict(zip(key["columns"], key["parent_columns"], strict=True))
                was, now = (
                    {child: row[parent] for child, parent in pairs.items()} if row else None for row in (old, new)
                )
                action = key["on_update" if new else "on_delete"]
                if action and was != now and None not in was.values():
                    self.cascade(key["table"], was, now if action == "CASCADE" else dict.fromkeys(pairs), keys)


def random_change(chance):
    a, b, c = (chance.randrange(1, 9) for _ in range(3))
    table = chance.choice(["customer", "sale", "line"])
    return chance.choice(
        [
            *[f"INSERT INTO customer VALUES ({a}, {chance.choice([b, 'NULL', 'NULL'])})"] * 2,
            *[f"INSERT INTO sale VALUES ({a}, {b})"] * 2,
            *[f"INSERT INTO line SELECT {a}, customer, id FROM sale WHERE id = {b}"] * 2,
            *[f"INSERT INTO remark VALUES ({c}, {a})"] * 2,
            f"UPDATE {table} SET id = {b} WHERE id = {a}",
            f"DELETE FROM {table} WHERE id = {a}",
        ]
    )


@EVERY_VERSION
def test_a_consumer_that_follows_them_equals_the_source(servers, version):
    chance, copy = random.Random(1), Copy()
    with started(Stream(servers(version), {"type": "stdout"}), *SHOP[:2]) as stream:
        stream.sql(*SHOP[2:])  # so two come from the catalogue, and two from the log
        with stream.source.connect() as connection, connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(f"USE {stream.schema}")
            for _ in range(1200):
                with suppress(pymysql.IntegrityError):
                    cursor.execute(random_change(chance))
            changes = stream.news()
            for change in changes:
                copy.apply(change)
            for table in ("customer", "sale", "line", "remark"):
                cursor.execute(f"SELECT * FROM {table} ORDER BY id")
                assert sorted(copy.tables[table], key=lambda row: row["id"]) == list(cursor.fetchall()), table
    count = sum("cascades" in change for change in changes)
    assert count == 0 if version == "9.6" else count > 30


def cascades_of_a_delete(stream, table="parent"):
    """Each is a child table and its `where`."""
    stream.sql(f"INSERT INTO {table} VALUES (1, 0)", f"DELETE FROM {table}")
    return [(each["table"], each["where"]) for each in stream.news()[-1].get("cascades", ())]


@pytest.mark.parametrize("version", ["8.4", *(pytest.param(v, marks=pytest.mark.full) for v in ("5.7", "mariadb"))])
def test_they_follow_ddl_and_each_change_has_those_of_its_time(servers, version):
    steps = [
        (CHILD.format("ON DELETE CASCADE"), "parent", [("child", {"Parent_Id": 1})]),
        ("CREATE TABLE twin LIKE child", "parent", [("child", {"Parent_Id": 1})]),
        (
            CHILD.replace("child", "old").format("ON DELETE CASCADE") + " ENGINE=MyISAM",
            "parent",
            [("child", {"Parent_Id": 1})],
        ),
        ("RENAME TABLE parent TO mother, child TO son", "mother", [("son", {"Parent_Id": 1})]),
        ("ALTER TABLE mother CHANGE id code INT", "mother", [("son", {"Parent_Id": 1})]),
        ("ALTER TABLE son CHANGE parent_id up INT", "mother", [("son", {"up": 1})]),
        ("ALTER TABLE son DROP FOREIGN KEY son_ibfk_1", "mother", []),
        (
            "ALTER TABLE son ADD CONSTRAINT k FOREIGN KEY (up) REFERENCES mother (code) ON DELETE SET NULL",
            "mother",
            [("son", {"up": 1})],
        ),
        ("DROP TABLE son", "mother", []),
        (
            "CREATE TABLE own (up INT REFERENCES mother (code) ON DELETE CASCADE)",
            "mother",
            [("own", {"up": 1})] if version == "mariadb" else [],
        ),
    ]
    with started(Stream(servers(version), {"type": "stdout"}), PARENT) as stream:
        for ddl, parent, _ in steps:
            stream.sql(ddl, f"INSERT INTO {parent} VALUES (1, 0)", f"DELETE FROM {parent}")
        deletes = [change for change in stream.news() if change["op"] == "d"]
    found = [[(each["table"], each["where"]) for each in change.get("cascades", ())] for change in deletes]
    assert found == [expected for _, _, expected in steps]


def test_none_is_told_that_did_not_happen_or_is_not_wanted(servers):
    with started(
        Stream(servers(), {"type": "stdout"}), PARENT, CHILD.format("ON DELETE CASCADE ON UPDATE CASCADE")
    ) as stream:
        stream.sql("INSERT INTO parent VALUES (1, 0)", "UPDATE parent SET note = 1")
        stream.sql("SET foreign_key_checks = 0", "DELETE FROM parent")
        assert ["cascades" in change for change in stream.news()] == [False] * 3
        assert cascades_of_a_delete(stream) == [("child", {"Parent_Id": 1})]
        stream.configure(ignore=[f"{stream.schema}.child"])
        assert cascades_of_a_delete(stream) == []


@pytest.mark.parametrize("format", ["json", "dolphinbeat"])
def test_on_kafka_a_changed_key_cascades_once(servers, mock_kafka, format):
    with started(Stream(servers(), mock_kafka.target(format)), PARENT, CHILD.format("ON UPDATE CASCADE")) as stream:
        stream.sql("INSERT INTO parent VALUES (1, 0)", "UPDATE parent SET id = 2")
        changes = stream.news()
    expected = {"db": stream.schema, "table": "child", "op": "u", "where": {"Parent_Id": 1}, "set": {"Parent_Id": 2}}
    assert [change["cascades"] for change in changes if "cascades" in change] == [[expected]]


@EVERY_VERSION
def test_check_names_the_tables(servers, version):
    with started(Stream(servers(version), {"type": "stdout"}), PARENT, CHILD.format("ON DELETE CASCADE")) as stream:
        stream.configure(do=[stream.schema])
        said = " ".join(stream.output("replicator", "check").split())
        assert (f"Foreign keys change rows of {stream.schema}.child" in said) == (version != "9.6")
        stream.configure(ignore=[f"{stream.schema}.parent"])
        said = " ".join(stream.output("replicator", "check").split())
        assert (f"leave out {stream.schema}.parent" in said) == (version != "9.6")


def test_they_have_the_names_and_masks_of_the_rules(servers):
    with Ruled(servers(), None) as service:
        parent = {"mask": {"mail": "hash"}, "rename_columns": {"mail": "who"}, "where": {"land": ["DE"]}}
        child = {"mask": {"mail": "hash"}, "rename_columns": {"mail": "whose"}, "add_columns": {"shard": "eu"}}
        service.rules({"child": "{out}.kid"}, parent=parent, child=child, archive={"skip": ["delete"]})
        key = "FOREIGN KEY (mail) REFERENCES parent (mail) ON DELETE CASCADE"
        service.sql("CREATE TABLE parent (id INT PRIMARY KEY, mail VARCHAR(64) UNIQUE, land CHAR(2))")
        for name in ("child", "archive", "unmasked"):
            service.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, mail VARCHAR(64), {key})")
        service.sql(
            "INSERT INTO parent VALUES (1, 'a@b', 'DE'), (2, 'c@d', 'DE')", "INSERT INTO child VALUES (1, 'a@b')"
        )
        service.sql("UPDATE parent SET land = 'AT' WHERE id = 2", "DELETE FROM parent WHERE id = 1")
        printed = service.catch_up()
    *_, inserted, left, deleted = parse(printed)
    assert (left["op"], "cascades" in left, "a@b" in printed) == ("d", False, False)
    assert deleted["cascades"] == [
        {"db": service.out, "table": "kid", "op": "d", "where": {"whose": inserted["after"]["whose"], "shard": "eu"}},
        {"db": service.out, "table": "unmasked", "op": "d", "where": None},
    ]


def test_a_relay_knows_foreign_keys_that_are_older_than_the_log(servers):
    with started(Stream(servers(), {"type": "stdout"}), PARENT, CHILD.format("ON DELETE CASCADE")) as upstream:
        port = serve(upstream)
        with running(upstream), downstream(upstream.name, port, **{"targets.events": {"type": "stdout"}}) as relay:
            upstream.sql("INSERT INTO parent VALUES (1, 0)", "DELETE FROM parent")
            settle(upstream)
            assert parse(relay.catch_up())[-1]["cascades"][0]["where"] == {"Parent_Id": 1}


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.full)])
def test_none_is_told_of_a_table_whose_default_engine_ignores_them(servers, version):
    with started(Stream(servers(version), {"type": "stdout"}), PARENT) as upstream:
        port, cascade = serve(upstream), "ON DELETE CASCADE"
        with running(upstream), downstream(upstream.name, port, **{"targets.events": {"type": "stdout"}}) as relay:
            settle(upstream)
            relay.catch_up()
            upstream.sql(
                CHILD.format(cascade),
                "SET default_storage_engine = MyISAM",
                CHILD.replace("child", "declared").format(cascade),
                "CREATE TABLE altered (up INT)",
                f"ALTER TABLE altered ADD FOREIGN KEY (up) REFERENCES parent (id) {cascade}",
            )
            upstream.sql("INSERT INTO parent VALUES (1, 0)", "DELETE FROM parent")
            settle(upstream)
            assert [each["table"] for each in parse(relay.catch_up())[-1]["cascades"]] == ["child"]


def test_the_servers_default_engine_decides_for_a_table_that_is_gone(servers):
    source = servers("8.4", "--default-storage-engine=MyISAM")
    with started(Stream(source, {"type": "stdout"}), f"{PARENT} ENGINE=InnoDB") as stream:
        stream.sql(CHILD.format("ON DELETE CASCADE"), "INSERT INTO parent VALUES (1, 0)", "DELETE FROM parent")
        stream.sql("DROP TABLE child")
        assert ["cascades" in change for change in stream.news()] == [False] * 4
