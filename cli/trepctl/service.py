"""Asking the running service. replicator/control/verbs.py lists what it answers."""

import getpass
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from cli.app import thl_dir
from cli.terminal import printable
from thl.errors import ReplicatorError

Target = Annotated[str | None, typer.Option("--target", metavar="NAME", help="Only this target.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Do not ask.")]
SourceConf = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Behind another replicator: its config, for the source's login.")
]
Fields = Mapping[str, str]  # of a status

ANSWER_WITHIN_S: Final = 10


def ask(verb: str, timeout_s: float | None = ANSWER_WITHIN_S, **arguments: Any) -> Any:
    from replicator.control.socket import ask as ask_service

    return ask_service(thl_dir(), verb, arguments, timeout_s)


def order(verb: str, **arguments: Any) -> Any:
    """For what takes as long as a server does. A frozen service is noticed first, so it gets no order to wake up to."""
    ask("progress")
    return ask(verb, None, **arguments)


def operator() -> str:
    """Who gives an order, for status and the log. Behind sudo, it is the person who ran sudo."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return printable(f"{user}@{socket.gethostname()}")


def confirm(question: str, otherwise: str) -> None:
    print(printable(f"{question} [yes/NO] "), end="", flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise ReplicatorError(f"{otherwise} Answer with the whole word yes, or use -y.")


def warn(*notes: str) -> None:
    for note in notes:
        print(printable(f"Warning: {note}"), file=sys.stderr)
