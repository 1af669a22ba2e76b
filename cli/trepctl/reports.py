"""`status`, `services`, `clients` and `version`, in the shapes that Tungsten's scripts read."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from cli.app import conf_option, config, service_option
from cli.terminal import printable
from cli.trepctl.service import ANSWER_WITHIN_S, AsJson, Fields, Target, ask

_SERVICE_KEYS = ("appliedLastSeqno", "appliedLatency", "role", "serviceName", "serviceType", "started", "state")


class Part(StrEnum):
    """What `status -name` can show."""

    TASKS = "tasks"
    STORES = "stores"


def status(
    name: Annotated[Part | None, typer.Option(case_sensitive=False, help="Each stage, or the THL.")] = None,
    target: Target = None,
    as_json: AsJson = False,
) -> None:
    """Show the state, position, lag and last error.

    Example:
        trepctl status -target replica -json
    """
    if name is None:
        fields = {**ask("status", target=target), "currentEventId": ask("source-position")}
        _show("status command", dict(sorted(fields.items())), as_json)
    else:
        _show(f"status command ({name})", ask("tasks", target=target) if name is Part.TASKS else ask("stores"), as_json)


def services(
    full: Annotated[bool, typer.Option("--full", help="With every key of status.")] = False, as_json: AsJson = False
) -> None:
    """Show each service of this host in brief.

    Example:
        trepctl services -full
    """
    from replicator.config import load
    from replicator.config.files import find_all
    from replicator.control import socket

    found, failures = [], []
    for each in [config()] if conf_option() or service_option() else map(load, find_all()):
        try:
            fields = {**socket.ask(each.thl.dir, "status", {}, ANSWER_WITHIN_S), "started": "true"}
        except socket.NotRunning as error:
            failures.append(error)
            unknown = ("-1", "-1.0", "NONE", each.service, "local", "false", "END")
            fields = dict(zip(_SERVICE_KEYS, unknown, strict=True))
        found.append({key: fields[key] for key in (sorted(fields) if full else _SERVICE_KEYS)})
    if len(failures) == len(found):
        raise failures[0]
    _show("services command", found, as_json)


def clients(as_json: AsJson = False) -> None:
    """Show the replicators that follow this one.

    Example:
        trepctl clients -json
    """
    following = ask("clients").items()
    _show("clients command", [{"address": address, "nextSeqno": str(seqno)} for address, seqno in following], as_json)


def version() -> None:
    """Show the installed version. `status` has the running one.

    Example:
        trepctl version
    """
    from importlib import metadata

    print(f"thl-replicator {metadata.version('thl-replicator')}")


def print_fields(fields: Fields) -> None:
    """A line for each, whatever its value holds."""
    width = max(map(len, fields))
    for key, value in fields.items():
        print(f"{key:{width}}: {printable(' '.join(value.splitlines()))}")


def _show(command: str, found: Fields | Sequence[Fields], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(f"Processing {command}...")
    for fields in [found] if isinstance(found, Mapping) else found:
        width = max(map(len, fields))
        print(f"{'NAME':{width}}  VALUE\n{'----':{width}}  -----")
        print_fields(fields)
    print(f"Finished {command}...")
