"""Picks a name for a new service. Two of one name would share a checkpoint on their target."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Final

from pydantic import ValidationError

from thl.mysql.bookkeeping import state_schema
from thl.mysql.client.errors import FAILURES
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import query, query_text
from thl.mysql.sql.quoting import quote

_NAMES: Final = ("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta")
_SERVICE: Final = re.compile(r"""^\s*service\s*=\s*["']([\w-]+)""", re.MULTILINE)


def free_service_name(folder: Path, target: Mapping[str, object] | None) -> str:
    """The first that no config in the folder and no service on the target has. `target` are its keys in the config.

    On a shared target it creates the service's schema, so that an `init` on another machine finds the name taken. If
    the target cannot be asked or written yet, that is left to the service, which refuses another's checkpoint.
    """
    taken = set(map(state_schema, _configured(folder)))
    with suppress(ValidationError, *FAILURES):
        if target:
            keys = {key: value for key, value in target.items() if value is not None and key != "shared"}
            with connect(Login.model_validate(keys)) as connection:
                taken |= {name.lower() for (name,) in query_text(connection, "SHOW DATABASES")}
                if target.get("shared"):
                    schema = state_schema(_first_free(taken))
                    query(connection, f"CREATE DATABASE IF NOT EXISTS {quote(schema)}")
                    print(f"Created the empty schema {schema} on the target, to hold the service's name.")
    return _first_free(taken)


def _first_free(schemas: set[str]) -> str:
    names = chain(_NAMES, (f"service{number}" for number in count(len(_NAMES) + 1)))
    return next(name for name in names if state_schema(name) not in schemas)


def _configured(folder: Path) -> Iterator[str]:
    """A config that is unfinished, and so would not load, counts too."""
    for path in filter(Path.is_file, folder.glob("*.toml")):
        with suppress(OSError):
            yield from _SERVICE.findall(path.read_text("utf-8-sig", "replace").lower())
