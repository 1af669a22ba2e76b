"""The sample config and systemd unit in conf/, filled in for one installation."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "conf"
STATE_FOLDER = Path("/var/lib/replicator/thl")
UNIT_NAME = "replicator@.service"

_HOMES = ("/home", "/root", "/run/user")


def config_text(tables: Mapping[str, Mapping[str, object]]) -> str:
    """The sample with these keys set. "" names the top level, and a table that is not named is commented out."""
    lines, table = [], ""
    for line in (SAMPLES / "replicator.toml").read_text(encoding="utf-8").splitlines():
        if line.startswith(("[", "# [")):
            table = line.strip("# []")
        key = line.removeprefix("# ").partition(" = ")[0]
        if table not in tables:
            line = f"# {line}" if line and not line.startswith("#") else line
        elif key == "password" and "password_file" in tables[table]:
            line = f"password_file = {_toml(tables[table]['password_file'])}"
        elif key in tables[table]:
            line = f"{key} = {_toml(tables[table][key])}"
        lines.append(line)
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def unit_text(program: Path, thl_dir: Path) -> str:
    text = (SAMPLES / UNIT_NAME).read_text(encoding="utf-8")
    text = text.replace("/usr/local/bin/replicator", _unit_word(program))
    if thl_dir.parent != STATE_FOLDER:
        text = text.replace("ReadWritePaths=", f"ReadWritePaths={_unit_word(thl_dir)}")
    if any(path.is_relative_to(home) for path in (program, thl_dir, Path(sys.base_prefix)) for home in _HOMES):
        text = text.replace("ProtectHome=yes", "ProtectHome=read-only")
    return text


def _unit_word(path: Path) -> str:
    word = str(path).replace("%", "%%")
    return word if re.fullmatch(r"[\w/.@%+-]+", word) else json.dumps(word, ensure_ascii=False)
