"""What a check can find."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

import pymysql

from thl.errors import ReplicatorError
from thl.mysql.client.errors import explain


class Level(StrEnum):
    """How much a finding matters."""

    OK = "ok"
    WARNING = "warning"  # the service runs, but something that the source may do would stop it or go unseen
    PROBLEM = "problem"


class Finding(NamedTuple):
    """One line of the report, and what fixes it."""

    level: Level
    text: str
    fixes: tuple[str, ...] = ()  # lines to paste: SQL for the server in question, or a shell command


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: str, *fixes: str) -> Finding:
    return Finding(Level.WARNING, text, fixes)


def problem(text: str, *fixes: str) -> Finding:
    return Finding(Level.PROBLEM, text, fixes)


def until_error(findings: Iterable[Finding]) -> Iterator[Finding]:
    """An error that cuts these checks short is their last finding."""
    try:
        yield from findings
    except pymysql.Error as error:
        failure = explain(error, "checking the server")
        yield problem(f"{failure} {failure.detail}".rstrip())
    except ReplicatorError as error:
        yield problem(str(error))
