"""`source.json`: what the source said of itself when extraction last connected. Origin marks rest on it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from pydantic import TypeAdapter

from appliers.interface import SourceFacts
from replicator.source.server import Source
from thl.log.disk import write_file
from thl.mysql.peers import read_peers, server_name

_FILE: Final = "source.json"
_VERSION: Final = 1
_FACTS: Final = TypeAdapter(SourceFacts)


def read_facts(source: Source, known: SourceFacts) -> SourceFacts:
    """A MariaDB server keeps the first fingerprint that we saw, so that others still know it after it has moved."""
    names, identity = dict(known.names), source.server.identity
    now = server_name(source.connection, source.server)
    if source.server.is_mariadb:
        first = names.get(identity, now).split("/")[:2]
        names[identity] = "/".join(dict.fromkeys([*first, *now.split("/")]))
    return SourceFacts(names, tuple(tuple(peer.origins) for peer in read_peers(source.connection, now)))


def as_facts(plain: Any) -> SourceFacts:
    """Empty if it is damaged or missing, since the next connection to the source makes it good."""
    with suppress(ValueError):
        return _FACTS.validate_python(plain)
    return SourceFacts()


def stored_facts(directory: Path) -> SourceFacts:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads((directory / _FILE).read_bytes())
        if stored.pop("version") == _VERSION:
            return as_facts(stored)
    return SourceFacts()


def store_facts(directory: Path, facts: SourceFacts) -> None:
    write_file(directory / _FILE, json.dumps({"version": _VERSION, **facts._asdict()}).encode())
