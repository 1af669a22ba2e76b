"""`replicator init`: a first config, and the systemd unit."""

import os
import shlex
import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cli.app import conf_option, config, printable, service_option, sibling_command
from thl.errors import ReplicatorError

SERVER = "[USER@]HOST[:PORT]"
STDOUT_TARGET = '\n[targets.lines]\ntype = "stdout"\n'
PasswordFile = Annotated[Path | None, Option(metavar="FILE", help="Without it, a terminal asks for the password.")]


def init(
    source: Annotated[str | None, Option(metavar=SERVER, help="The server to replicate from.")] = None,
    target: Annotated[str | None, Option(metavar=SERVER, help="The server to replicate to.")] = None,
    stdout: Annotated[bool, Option("--stdout", help="Add a target that prints each change as JSON.")] = False,
    source_password_file: PasswordFile = None,
    target_password_file: PasswordFile = None,
    start: Annotated[
        str, Option(metavar="WHERE", help="snapshot, current, earliest, FILE:OFFSET or gtid:SET.")
    ] = "snapshot",
    thl_dir: Annotated[Path | None, Option("--dir", metavar="DIR", help="Where the log goes.")] = None,
    systemd: Annotated[bool, Option("--systemd", help="Also write the unit for this installation.")] = False,
) -> None:
    """Write a commented config to ./replicator.toml, or to the file that -conf names.

    No file is ever overwritten. With --systemd alone, a config that exists is kept and gets its unit.
    """
    from replicator.config.files import LOCAL_FILE, SYSTEM_FOLDER
    from replicator.config.model import MySQLSource, check_name
    from replicator.config.samples import STATE_FOLDER, UNIT_NAME, config_text

    path = Path(conf_option() or os.environ.get("REPLICATOR_CONFIG") or LOCAL_FILE)
    folder = path.absolute().parent
    keep_config = systemd and path.exists() and not (source or target or stdout or thl_dir)
    for new_file in [path] * (not keep_config) + [path.with_name(UNIT_NAME)] * systemd:
        if os.path.lexists(new_file):
            raise ReplicatorError(f"{new_file} exists already. Edit it or move it away, or name another with -conf.")
    if not keep_config:
        try:
            service = check_name(service_option() or (path.stem if folder == SYSTEM_FOLDER else "alpha"))
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--service") from None
        try:
            start = MySQLSource.check_start(start)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--start") from None
        state = STATE_FOLDER if systemd or folder == SYSTEM_FOLDER else folder / "thl"
        tables: dict[str, dict[str, object]] = {
            "": {"service": service},
            "source": {**_login("source", source, source_password_file), "start": start},
            "thl": {"dir": thl_dir.absolute() if thl_dir else state / service},
        }
        if target or target_password_file:
            tables["targets.replica"] = _login("target", target, target_password_file)
        _create(path, config_text(tables) + STDOUT_TARGET * stdout, 0o600)
    if systemd:
        _write_unit(path.with_name(UNIT_NAME))
    else:
        check = "replicator check" + (f" -conf {shlex.quote(str(path))}" if conf_option() else "")
        print(printable(f"Next: {check}" if source else f"Next: put your servers into it, then run: {check}"))


def _login(role: str, server: str | None, password_file: Path | None) -> dict[str, object]:
    from appliers.mysql.login import split_address

    keys: dict[str, object] = {"password_file": password_file.absolute()} if password_file else {}
    if server is None:
        return keys
    user, _, address = server.rpartition("@")
    if ":" in user:
        advice = f"must be {SERVER}. Other users can see a password here: use --{role}-password-file."
        raise typer.BadParameter(advice, param_hint=f"--{role}")
    try:
        host, port = split_address(address, 3306)
    except ValueError:
        raise typer.BadParameter(f"must be {SERVER}", param_hint=f"--{role}") from None
    user = user or "replicator"
    if not password_file and sys.stdin.isatty():
        try:
            keys["password"] = getpass(printable(f"Password of {user} on {address}: "))
        except EOFError:
            raise typer.Abort from None
    return {**keys, "host": host, "port": port, "user": user}


def _create(path: Path, text: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
        file.write(text)
    print(printable(f"Wrote {path}."))


def _write_unit(unit: Path) -> None:
    from replicator.config.files import SYSTEM_FOLDER
    from replicator.config.samples import unit_text

    settings, program = config(), sibling_command("replicator")
    _create(unit, unit_text(program, settings.thl.dir), 0o644)
    installed, owner = SYSTEM_FOLDER / f"{settings.service}.toml", ["-o", "replicator", "-g", "replicator"]
    steps: list[list[object]] = [
        ["useradd", "--system", "--user-group", "--shell", "/usr/sbin/nologin", "replicator"],
        ["install", "-D", "-m", "600", *owner, settings.path, installed]
        if settings.path != installed
        else ["chown", "replicator:", installed],
        ["mkdir", "-p", settings.thl.dir],
        ["chown", "-R", "replicator:", settings.thl.dir],
        ["install", "-m", "644", unit.absolute(), "/etc/systemd/system/"],
        ["systemctl", "daemon-reload"],
        ["systemctl", "enable", "--now", f"replicator@{settings.service}"],
    ]
    print("Once `replicator check` passes, install the service as root:\n")
    for step in steps:
        print(printable("    " + shlex.join(map(str, step))))
    print(
        printable(
            f"\nThe user `replicator` must be able to run {program}, and to read each file that the config names."
        )
    )
    print(f"Relative paths in the config will start at {SYSTEM_FOLDER}. The service cannot see /tmp.")
