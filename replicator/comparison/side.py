"""One of the two servers, as a comparison reads it."""

from contextlib import ExitStack, suppress

import pymysql

from appliers.mysql.login import Login, connect
from appliers.mysql.server import Connection, Server, identify, query
from replicator.snapshot.inventory import Listed, list_tables
from replicator.snapshot.session import close, open_session
from thl.errors import ReplicatorError
from thl.sql import Name


class Side:
    """Its own connections see the present. They read catalogues, which no transaction can see as they were."""

    def __init__(self, login: Login, stack: ExitStack) -> None:
        self.login = login
        stack.callback(close, catalogue := connect(login))
        stack.callback(close, raw := open_session(login))
        query(catalogue, "SET wait_timeout = 2000000")
        self.catalogue, self.raw = catalogue, raw
        self.server: Server = identify(catalogue)

    def tables(self) -> dict[Name, Listed]:
        return {listed.name: listed for listed in list_tables(self.raw) if not listed.kind.endswith("VIEW")}

    def schemas(self) -> set[str]:
        return {name.decode() for (name,) in query(self.raw, "SHOW DATABASES")}

    def end_on_exit(self, stack: ExitStack, reader: Connection) -> None:
        """A server would finish a long scan for a client that has gone."""

        def end() -> None:
            with suppress(pymysql.Error, ReplicatorError):
                query(self.catalogue, "KILL %s", reader.thread_id())  # type: ignore[no-untyped-call]

        stack.callback(end)
