"""A source with a schema of its own, and a service that extracts from it."""

import json

from tests.support.product import Service, log_position, login
from tests.support.waiting import wait_until
from thl.events import Rows
from thl.log import Log


class Scene(Service):
    def __init__(self, server, schema):
        self.server, self.schema = server, schema
        self.connection = server.connect()
        super().__init__(schema, {"source": login(server)})
        self.purge()
        self.sql(f"CREATE DATABASE {schema} CHARACTER SET latin1", f"USE {schema}")

    def sql(self, *statements):
        with self.connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()

    def unlogged(self, *statements):
        self.sql("SET sql_log_bin = 0", *statements, "SET sql_log_bin = 1")

    def purge(self):
        """MariaDB keeps a file until its transactions are durable, and any server while a dump is reading it."""

        def purged():
            self.sql("FLUSH BINARY LOGS")
            self.sql(f"PURGE BINARY LOGS TO '{log_position(self.server)[0]}'")
            return len(self.sql("SHOW BINARY LOGS")) == 1

        wait_until(purged)

    def start_here(self):
        """The first run, whenever it comes, will start from the binlog's present end."""
        self.configure("source", start="{}:{}".format(*log_position(self.server)))

    def configure(self, section, **keys):
        self.sections.setdefault(section, {}).update(keys)
        self.save()

    def blindfold(self):
        """Gives the service an account that can read the binlog, and no table."""
        account = f"{self.schema}@'127.0.0.1'"
        self.unlogged(f"CREATE USER {account}", f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}")
        self.configure("source", user=self.schema)
        return account

    def blindfold_after_first_run(self):
        """From here on only following DDL can give names."""
        self.catch_up()
        self.blindfold()

    def stream(self):
        """Runs once with a stdout target. Gives the tables and new rows that it printed, and its complaint."""
        self.configure("targets.events", type="stdout")
        done = self.attempt("replicator", "run", "--once")
        changes = [json.loads(line) for line in done.stdout.splitlines()]
        rows = [(change["source"]["table"], change["after"]) for change in changes if "sql" not in change]
        return rows, done.stderr if done.returncode else ""

    def stored_tables(self):
        """The table of each row event, as the THL has it."""
        log = Log(self.thl_dir)
        return [change.table for event in log.events(*log.span()) for change in event.changes if type(change) is Rows]

    def stored_names(self):
        return [" ".join(column.name or "?" for column in table.columns) for table in self.stored_tables()]

    def show(self, *arguments):
        return json.loads(self.output("replicator", "schema", "show", *arguments, "-json"))

    def __exit__(self, *_):
        self.sql(f"DROP DATABASE IF EXISTS {self.schema}", f"DROP DATABASE IF EXISTS {self.schema}_b")
        self.connection.close()
        super().__exit__()
