"""The keys of a [targets.NAME] table with type = "mysql"."""

import re
from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from appliers.settings import Caseless
from thl.mysql.client.login import Login

MOST_LOADERS: Final = 16


def _stand_ins(written: dict[str, str]) -> dict[str, str]:
    stand_ins = {_collation(name): _collation(stand_in) for name, stand_in in written.items()}
    for name, stand_in in stand_ins.items():
        if name.partition("_")[0] != stand_in.partition("_")[0]:
            raise ValueError(f"maps {name} to {stand_in}, of another character set; choose one of the same")
    return stand_ins


def _collation(written: str) -> str:
    name = written.strip().lower()
    if not re.fullmatch(r"[a-z0-9]+_\w+", name, re.ASCII):
        raise ValueError('must map collation names, as in { utf8mb4_es_0900_ai_ci = "utf8mb4_spanish_ci" }')
    return re.sub("^utf8_", "utf8mb3_", name)


def _policy(written: str) -> str:
    word, colon, column = (part.strip() for part in written.partition(":"))
    if (word.lower(), colon) in (("stop", ""), ("source", ""), ("target", "")):
        return word.lower()
    if word.lower() != "newer" or not column.strip("`"):
        raise ValueError('must be "stop", "source", "target" or "newer:COLUMN"')
    return f"newer:{column.strip('`')}"


def _account(written: object) -> tuple[str, str]:
    """The user and the host in "admin@%", "'admin'@'%'" or "admin"."""
    user, at, host = written.strip().rpartition("@") if isinstance(written, str) else ("", "", "")
    user, host = (part.strip("'\"` ") for part in ((user, host) if at else (host, "%")))
    if not (user and host and (user + host).isascii() and (user + host).isprintable()):
        raise ValueError('must be an account in ASCII, such as "admin@%"')
    return user, host.lower()


class MySQLSettings(Login):
    """A MySQL target's login, and how changes are applied to it."""

    mode: Annotated[Literal["auto", "binlog", "sql"], Caseless] = "auto"
    merge: bool = True
    loaders: int = Field(default=4, ge=1, le=MOST_LOADERS)  # connections that load a copy at once
    prefetch: int = Field(default=16, ge=0, le=256)  # the most spare connections that read pages ahead
    on_conflict: Annotated[str, AfterValidator(_policy)] | None = None  # None stops too, but looks only in a loop
    shared: bool = False  # other services write the same tables
    guarded_triggers: bool = False
    definer: Annotated[tuple[str, str] | None, BeforeValidator(_account)] = None
    collations: Annotated[dict[str, str], AfterValidator(_stand_ins)] = Field(default_factory=dict)
