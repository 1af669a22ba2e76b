"""A change never goes back to a server that it has been on, and goes everywhere else."""

import re
import uuid
from contextlib import ExitStack

import pytest

from tests.support.accounts import new_account, unlogged
from tests.support.compare import difference
from tests.support.native import NativeReplica
from tests.support.product import log_position, mysql_service
from tests.support.running import running, settle
from tests.support.servers import Server
from tests.support.waiting import wait_until

full = pytest.mark.full
WORK = [
    "CREATE TABLE {0}.{1} (n INT, body LONGBLOB)",
    "CREATE TABLE {0}.{1}_twin LIKE {0}.{1}",
    "CREATE TABLE {0}.{1}_lasting (n INT, body LONGBLOB) ENGINE = MyISAM",
    "INSERT INTO {0}.{1} VALUES (1, ''), (2, ''), (3, '')",
    "INSERT INTO {0}.{1} SELECT n, REPEAT('x', 900000) FROM {0}.{1}",
    "INSERT INTO {0}.{1}_lasting SELECT * FROM {0}.{1}",
    "INSERT INTO {0}.{1}_lasting VALUES (7, '')",
    "RENAME TABLE {0}.{1} TO {0}.{1}_x, {0}.{1}_twin TO {0}.{1}, {0}.{1}_x TO {0}.{1}_twin",
    "ALTER TABLE {0}.{1} ADD m INT",
    "INSERT INTO {0}.{1} VALUES (4, '', 4)",
    "CREATE VIEW {0}.{1}_view AS SELECT 1 AS n",
    "CREATE TABLE {0}.{1}_gone (n INT)",
    "DROP TABLE {0}.{1}_gone",
]


class Network:
    """Services between servers, and one schema that they all have."""

    def __init__(self, stack, nodes, links, mode):
        self.nodes, self.schema = nodes, f"s{uuid.uuid4().hex[:10]}"
        for node in nodes:
            unlogged(node, f"CREATE DATABASE {self.schema}")
        self.services = []
        for source, target in links:
            name, start = f"{self.schema}_{source}{target}", "{}:{}".format(*log_position(nodes[source]))
            self.services.append(stack.enter_context(mysql_service(name, nodes[source], nodes[target], start, mode)))

    def work(self, node, *settings):
        self.nodes[node].sql(*settings, *(statement.format(self.schema, f"t{node}") for statement in WORK))

    def comes_to_rest(self):
        """Some round of catching up, service after service, must leave every binlog as it was."""
        for _ in range(8):
            before = list(map(log_position, self.nodes))
            for service in self.services:
                settle(service)
            if list(map(log_position, self.nodes)) == before:
                return True
        return False

    def assert_alike(self, node):
        assert self.nodes[0].sql(f"SELECT COUNT(*) FROM {self.schema}.t{node}_lasting") == ((7,),)
        for other in self.nodes[1:]:
            assert difference(self.nodes[0], other, self.schema) is None


@pytest.mark.parametrize(
    ("versions", "mode", "gtid", "options"),
    [
        (("8.4", "8.4"), "binlog", True, ()),
        pytest.param(("8.4", "8.4"), "sql", False, ("--binlog-row-image=MINIMAL",), marks=full),
        pytest.param(("5.7", "5.7"), "binlog", True, (), marks=full),
        pytest.param(("mariadb", "mariadb"), "binlog", True, (), marks=full),
        pytest.param(("mariadb", "mariadb"), "sql", True, ("--binlog-format=MIXED",), marks=full),
    ],
)
def test_two_way(servers, stack, versions, mode, gtid, options):
    roles = zip(versions, ("source", "target"), strict=True)
    nodes = [servers(version, *options, gtid=gtid, role=role) for version, role in roles]
    network = Network(stack, nodes, [(0, 1), (1, 0)], mode)
    for service in network.services:
        stack.enter_context(running(service))
    network.work(0)
    network.work(1)
    assert network.comes_to_rest()
    network.assert_alike(0)
    network.assert_alike(1)
    assert not nodes[0].sql(f"SHOW DATABASES LIKE 'tungsten_{network.schema}_01'")


@full
@pytest.mark.parametrize(
    "links",
    [[(0, 1), (1, 2)], [(0, 1), (1, 2), (2, 0)], [(0, 1), (1, 0), (1, 2), (2, 1)]],
    ids=["chain", "ring", "star"],
)
def test_three_servers_and_accounts_that_must_log_all_they_write(servers, stack, links):
    nodes = [servers(role=role) for role in ("source", "target", "third")]
    network = Network(stack, nodes, links, "sql")
    logins = [new_account(node, network.schema) for node in nodes]
    for node in nodes:
        privileges = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, TRIGGER, CREATE VIEW, SHOW VIEW"
        unlogged(node, f"GRANT {privileges}, SET_ANY_DEFINER, SYSTEM_USER ON *.* TO {network.schema}")
    for service, (_, target) in zip(network.services, links, strict=True):
        service.sections["targets.replica"].update(logins[target])
        service.save()
        stack.enter_context(running(service))
    for node in range(1 if len(links) == 2 else 3):
        network.work(node)
    assert network.comes_to_rest()
    network.assert_alike(0)


@full
def test_a_restart_between_an_announcement_and_its_ddl(servers, stack):
    a, b = servers(), servers(role="target")
    network = Network(stack, [a, b], [(0, 1), (1, 0)], "auto")
    (east, west), table = network.services, f"{network.schema}.t"
    a.sql(f"CREATE TABLE {table} (n INT)", f"CREATE TABLE {table}2 (n INT)")
    with running(east), b.connect() as reader:
        settle(east)
        reader.begin()
        reader.query(f"SELECT * FROM {table}")
        a.sql(f"ALTER TABLE {table} ADD INDEX (n)")
        wait_until(lambda: b.sql("SELECT 1 FROM information_schema.processlist WHERE info LIKE 'ALTER TABLE%'"))
        b.sql(f"ALTER TABLE {table}2 ADD INDEX (n)")
        west.catch_up()
        reader.commit()
        settle(east)
    west.catch_up()
    assert difference(a, b, network.schema) is None
    assert len(a.sql(f"SHOW INDEX FROM {table}")) == len(a.sql(f"SHOW INDEX FROM {table}2")) == 1


@full
def test_mariadb_servers_that_share_a_server_id(stack):
    """The ends of a chain get everything. So do the two points of a star, and neither gets its own changes back."""
    nodes = [stack.enter_context(Server("mariadb", f"--server-id={number}")) for number in (1, 2, 1)]
    for links, writers in (([(0, 1), (1, 2)], [0]), ([(0, 1), (1, 0), (1, 2), (2, 1)], [0, 2])):
        network = Network(stack, nodes, links, "auto")
        with ExitStack() as services:
            for service in network.services:
                services.enter_context(running(service))
            for node in writers:
                network.work(node)
            assert network.comes_to_rest()
        for node in writers:
            network.assert_alike(node)


def test_a_second_way_to_a_server_stops_before_a_change_arrives_twice(servers, stack):
    a, b, c = nodes = [servers(role=role) for role in ("source", "target", "third")]
    network = Network(stack, nodes, [(0, 1), (0, 2), (1, 2)], "auto")
    (first_hop, direct, second_hop), table = network.services, f"{network.schema}.t"
    for node in nodes:
        unlogged(node, f"CREATE TABLE {table} (n INT)")
    a.sql(f"INSERT INTO {table} VALUES (1)")
    first_hop.catch_up()
    direct.catch_up()
    for _ in range(2):
        assert (
            f"Service {direct.name} brings the target schema"
            in second_hop.attempt("replicator", "run", "--once").stderr
        )
    b.sql(f"CREATE DATABASE {network.schema}_more")
    a.sql(f"INSERT INTO {table} VALUES (2)")
    direct.catch_up()
    assert c.sql(f"SELECT n FROM {table}") == ((1,), (2,))


@full
@pytest.mark.parametrize("version", ["8.4", "mariadb"])
def test_a_second_way_cannot_hide_behind_an_accounts_grants(servers, stack, version):
    a, _, c = nodes = [servers(version, role=role) for role in ("source", "target", "third")]
    network = Network(stack, nodes, [(0, 1), (0, 2), (1, 2)], "sql")
    (first_hop, direct, second_hop), table = network.services, f"{network.schema}.t"
    for service in (direct, second_hop):
        service.sections["targets.replica"].update(new_account(c, service.name), do=[network.schema])
        service.save()
        own = f"tungsten_{service.name}".replace("_", r"\_")
        unlogged(c, *(f"GRANT ALL ON `{schema}`.* TO {service.name}" for schema in (network.schema, own)))
    for node in nodes:
        unlogged(node, f"CREATE TABLE {table} (n INT)")
    a.sql(f"INSERT INTO {table} VALUES (1)")
    first_hop.catch_up()

    def refusal(service):
        return " ".join(service.attempt("replicator", "run", "--once").stderr.split())

    def grant_as_told(service):
        unlogged(c, re.search(r"by a second path. On the target: (GRANT .*?;)", refusal(service))[1])

    assert "able to see a second path" in " ".join(second_hop.attempt("replicator", "check").stdout.split())
    grant_as_told(second_hop)
    with running(second_hop):
        settle(second_hop)
        grant_as_told(direct)
    assert f"Service {second_hop.name} brings the target schema" in refusal(direct)
    assert c.sql(f"SELECT n FROM {table}") == ((1,),)


@full
@pytest.mark.parametrize(("version", "gtid"), [("8.4", True), ("8.4", False), ("mariadb", True)])
def test_a_loop_with_a_native_replica_stops(stack, version, gtid):
    options = ["--log-slave-updates"] if version == "mariadb" else []
    a, replica, b = nodes = [stack.enter_context(Server(version, *options, gtid=gtid)) for _ in range(3)]
    native = NativeReplica(a, replica, log_position(a))
    network = Network(stack, nodes, [(1, 2), (2, 0), (1, 0)], "auto")
    (east, west, short_loop), table = network.services, f"{network.schema}.t"
    for node in nodes:
        unlogged(node, f"CREATE TABLE {table} (n INT)")

    def stops(*services):
        for _ in range(3):
            for service in services:
                native.catch_up(log_position(a))
                if "as a native replica" in service.attempt("replicator", "run", "--once").stderr:
                    return True
        return False

    a.sql(f"INSERT INTO {table} VALUES (1)")
    native.catch_up(log_position(a))
    east.catch_up()  # no loop yet
    assert b.sql(f"SELECT n FROM {table}") == ((1,),)
    if not gtid or version == "mariadb":  # the loop shows only once something has gone round it
        for service, source in ((west, b), (short_loop, replica)):
            service.sections["source"]["start"] = "{}:{}".format(*log_position(source))
            service.save()
    assert stops(west, east)
    assert stops(short_loop)
    assert a.sql(f"SELECT n FROM {table}") == ((1,),)
