"""How services that share servers know of each other: by the servers' names, and by each other's checkpoint rows."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import pymysql
from pydantic import BaseModel

from thl.errors import ReplicatorError
from thl.mysql.bookkeeping import CHECKPOINT_TABLE, SCHEMA_PREFIX
from thl.mysql.client.errors import NO_SUCH_TABLE, NO_TABLE_ACCESS, code_of, unless_it_fails
from thl.mysql.client.grants import Account, read_account
from thl.mysql.client.server import Connection, Server, query, query_text, quote

_TELLING_VARIABLES = ("hostname", "port", "datadir", "server_uid")
_STATE_SCHEMAS = SCHEMA_PREFIX.replace("_", r"\_") + "%"
_FORWARDING_LOCK = f"{SCHEMA_PREFIX}*.forwarding"


def server_name(connection: Connection, server: Server) -> str:
    """MySQL's server_uuid. MariaDB servers may share a server_id, so theirs is followed by a fingerprint: "1/5f1c09".

    A fingerprint changes when its server moves, so a name may list several.
    """
    if not server.is_mariadb:
        return server.identity
    found = query_text(connection, "SHOW GLOBAL VARIABLES WHERE variable_name IN %s", _TELLING_VARIABLES)
    return f"{server.identity}/{hashlib.sha256(repr(sorted(found)).encode()).hexdigest()[:12]}"


def is_same_server(name: str, other: str) -> bool | None:
    """None if they are MariaDB servers with one server_id, and a fingerprint is unknown."""
    (identity, *prints), (other_identity, *other_prints) = name.split("/"), other.split("/")
    if identity != other_identity or not identity.isdigit():
        return identity == other_identity
    return not set(prints).isdisjoint(other_prints) if prints and other_prints else None


class Path(BaseModel):
    """A way by which changes reach a target."""

    servers: list[str]  # from the one where they were made to the service's source
    schemas: list[str]  # that they were in; "*" stands for too many to list


class Link(BaseModel):
    """What a service has learned of its place among others. It is kept in its checkpoint row, where they read it."""

    target: str = ""  # its name in the config
    names: list[str] = []  # that its target has gone by
    loop: str = ""  # "direct" if the target's changes come straight back to the source, "ring" if by way of others
    ways_back: list[str] = []  # the state schemas, on the source, of the services that have brought those changes
    loop_ends_at: int | None = None  # the seqno that dropped the last of those schemas
    paths: list[Path] = []
    on_conflict: str = "stop"
    mode: str = ""
    skipped: list[int] = []  # the latest seqnos that an operator told it to skip


class Peer(BaseModel):
    """A service that writes to some server, as its checkpoint row there describes it."""

    name: str
    origins: list[str]  # of its last write. The last is its source
    link: Link


def read_peers(connection: Connection, name: str) -> list[Peer]:
    """The services that write to the server of that name, or once did, as far as the account may see.

    A checkpoint that came with a backup describes another server, and is left out.
    """
    peers, listing = [], "SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE %s"
    for (schema,) in query_text(connection, listing, _STATE_SCHEMAS):
        with unless_it_fails(), suppress(ValueError, TypeError, LookupError):  # Tungsten's, or an earlier release's
            [(text,)] = query(connection, f"SELECT checkpoint FROM {quote(schema, CHECKPOINT_TABLE)}")
            stored: dict[str, Any] = json.loads(text)
            peers.append(Peer(name=schema.removeprefix(SCHEMA_PREFIX), origins=stored["mark"][0], link=stored["link"]))
    return [peer for peer in peers if any(is_same_server(name, each) for each in peer.link.names)]


def sees_all_peers(connection: Connection) -> bool:
    """A server says that a table is missing only to an account that could read it, and no service has this name."""
    try:
        query(connection, f"SELECT 1 FROM {quote(SCHEMA_PREFIX + '*', CHECKPOINT_TABLE)}")
    except pymysql.Error as error:
        if code_of(error) not in (*NO_SUCH_TABLE, *NO_TABLE_ACCESS):
            raise
        return code_of(error) in NO_SUCH_TABLE
    return True


def peers_grant(account: Account) -> str:
    return account.grant(["SELECT"], f"{SCHEMA_PREFIX}*")


def require_all_seen(connection: Connection, *, forwards: bool) -> None:
    """Raises if a second path to this server could hide behind the account's grants.

    Of two paths from one server, at least one leads over another server. The service at its end `forwards`, and says
    so to the rest by holding a lock, which needs no grant.
    """
    [(is_forwarded_to,)] = query(connection, "SELECT IS_USED_LOCK(%s)", _FORWARDING_LOCK)
    if (forwards or is_forwarded_to) and not sees_all_peers(connection):
        raise ReplicatorError(
            "The target gets changes that have come by way of another service, and this account cannot see whether "
            f"they also arrive by a second path. On the target: {peers_grant(read_account(connection))}"
        )
    if forwards:
        query(connection, "DO GET_LOCK(%s, 0)", _FORWARDING_LOCK)


def opposite_policy(on_conflict: str) -> str:
    """The one with which a service in the other direction chooses the same row."""
    return {"source": "target", "target": "source"}.get(on_conflict, on_conflict)


def are_opposite_policies(on_conflict: str, other: str) -> bool:
    return opposite_policy(on_conflict).lower() == other.lower()
