"""Finds the config file and reads it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field

from replicator.config.copy import CopyConfig
from replicator.config.model import (
    Api,
    Config,
    MySQLSource,
    Name,
    PagerRule,
    TargetConfig,
    TargetKeys,
    Thl,
    ThlSource,
    check_name,
)
from replicator.config.validation import Model, validate
from replicator.rules.settings import Rules
from thl.errors import ConfigError
from thl.settings import Settings, read_text

LOCAL_FILE = Path("replicator.toml")
SYSTEM_FOLDER = Path("/etc/replicator")
MAX_CHARACTERS = 1 << 20

# The parser's time grows with the square of a key's depth. Ours are three deep at most.
_KEY_PART = r"""(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{64}}", re.MULTILINE)


class _Document(Settings):
    service: Name
    source: dict[str, Any]
    thl: dict[str, Any]
    targets: dict[str, Any] | None = None
    api: dict[str, Any] | None = None
    copies: dict[str, Any] = Field({}, alias="copy")
    pager: tuple[Any, ...] = ()


class _PagerDocument(Settings):
    pager: tuple[Any, ...] = ()


def find(conf: Path | str | None = None, service: str | None = None) -> Path:
    found = find_all(conf, service)
    if len(found) > 1:
        names = ", ".join(path.stem for path in found)
        raise ConfigError(f"{SYSTEM_FOLDER} has several services: {names}. Choose one with -service NAME.")
    return found[0]


def find_all(conf: Path | str | None = None, service: str | None = None) -> list[Path]:
    if named := conf or os.environ.get("REPLICATOR_CONFIG"):
        return [Path(named)]
    if os.path.exists(LOCAL_FILE):
        return [LOCAL_FILE]
    if service:
        return [SYSTEM_FOLDER / f"{_checked_name(service, '-service')}.toml"]
    if os.path.isdir(SYSTEM_FOLDER) and not os.access(SYSTEM_FOLDER, os.R_OK | os.X_OK):
        raise ConfigError(f"Cannot look into {SYSTEM_FOLDER}. Run this as the service's user, or use -conf FILE.")
    installed = sorted(SYSTEM_FOLDER.glob("*.toml"))
    if not installed:
        raise ConfigError(
            f"There is no ./{LOCAL_FILE}, and no config in {SYSTEM_FOLDER}. "
            "Name one with -conf FILE, or write one with `replicator init`."
        )
    return installed


def load(path: Path | str) -> Config:
    """Reads no other file. `Config.verify` checks the rest of what the service needs."""
    path = Path(path).absolute()
    document = validate(_Document, read_toml(path), path, "")
    return Config(
        path=path,
        service=document.service,
        source=_source(document.source, path),
        thl=validate(Thl, document.thl, path, "thl"),
        targets={name: _target(name, keys, path) for name, keys in (document.targets or {}).items()},
        api=None if document.api is None else validate(Api, document.api, path, "api"),
        pager=_pager_rules(document.pager, path),
        copy=validate(CopyConfig, document.copies, path, "copy"),
    )


def load_thl_dir(path: Path) -> tuple[object, Path]:
    """The service's name and its THL directory, from a file whose other tables may be at fault."""
    document, path = read_toml(path), path.absolute()
    return document.get("service"), validate(Thl, document.get("thl", {}), path, "thl").dir


def load_pager_rules(path: Path) -> tuple[PagerRule, ...]:
    """From a file that holds nothing else."""
    return _pager_rules(validate(_PagerDocument, read_toml(path), path, "").pager, path)


def _pager_rules(tables: tuple[Any, ...], path: Path) -> tuple[PagerRule, ...]:
    return tuple(validate(PagerRule, rule, path, f"pager[{n}]") for n, rule in enumerate(tables, 1))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, "config file", MAX_CHARACTERS)
    try:
        if not _DEEP_KEY.search(text):
            return tomllib.loads(text)
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_syntax_advice(text, str(error))}") from None
    except RecursionError:
        pass
    raise ConfigError(f"{path} is nested too deeply to be a config file. Check that it is the right file.")


def _syntax_advice(text: str, complaint: str) -> str:
    """The line itself is not shown, because it may hold a password."""
    found = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    if re.search("[“”‘’]", line):
        return 'That line has curly quotes; use straight ones (").'
    if re.search("[\u00a0\u200b\ufeff]", line):
        return "That line has a no-break space or another invisible character; type it again."
    if "\\" in line:
        return "Put text that has a backslash in 'single quotes'."
    if complaint.startswith("Cannot"):
        return "A key or a table may appear only once."
    return 'Write key = "text", key = 123 or key = true; sizes and durations are text.'


def _source(keys: dict[str, Any], path: Path) -> MySQLSource | ThlSource:
    kind = str(keys.get("type", "mysql")).strip().lower()
    if kind == "thl":
        return validate(ThlSource, keys, path, "source")
    if kind != "mysql":
        raise ConfigError(f'{path}: source.type must be "mysql" (for MariaDB too) or "thl".')
    return validate(MySQLSource, keys, path, "source")


def _target(name: str, keys: object, path: Path) -> TargetConfig:
    _checked_name(name, f"{path}: target")
    if not isinstance(keys, dict):
        raise ConfigError(f"{path}: targets.{name} must be a table. Head each target's keys with [targets.NAME].")
    own = dict(keys)

    def taken(model: type[Model]) -> Model:
        return validate(model, {key: own.pop(key) for key in model.model_fields if key in own}, path, f"targets.{name}")

    common, rules = taken(TargetKeys), taken(Rules)
    return TargetConfig(name=name, path=path, own_keys=own, rules=rules, **dict(common))


def _checked_name(name: str, what: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise ConfigError(f"{what} {name[:60]!r} {error}.") from None
