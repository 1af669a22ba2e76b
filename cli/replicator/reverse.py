"""`replicator init --reverse`: the config of the service that leads back from a target."""

from pathlib import Path

from replicator.config import Config
from replicator.config.samples import config_text
from thl.errors import ReplicatorError
from thl.mysql.client.login import Login
from thl.mysql.peers import opposite_policy

_SUFFIX = "_reverse"
_LONGEST_NAME = 48
_IN_THE_SAMPLE = ("host", "port", "user", "password", "tls")


def reversed_config(config: Config, name: str, thl_dir: Path | None) -> tuple[Path, str]:
    """Its file, beside the config's own, and its text. It starts where the target's binlog ends at its first run."""
    target = config.replica_named(name, "--reverse")
    assert target.replica
    source = config.mysql_source("Write the way back with `replicator init --source ... --target ... --start current`.")
    if target.rules:
        raise ReplicatorError(
            f"Target {name} has rules that change its tables, so no way back could restore the source's."
        )
    service, thl = config.service[: _LONGEST_NAME - len(_SUFFIX)] + _SUFFIX, config.thl
    policy = target.replica.on_conflict
    own_keys = {
        "do": list(target.do) or None,
        "ignore": list(target.ignore) or None,
        "on_conflict": opposite_policy(policy) if policy else None,
    }
    tables: dict[str, dict[str, object]] = {
        "": {"service": service},
        "source": {**_login_keys(target.replica.login), "start": "current"},
        "thl": {
            "dir": thl_dir.absolute() if thl_dir else thl.dir.with_name(thl.dir.name + _SUFFIX),
            "key_file": thl.key_file,
        },
        "targets.replica": {**_login_keys(source), **own_keys},
    }
    return config.path.with_name(f"{service}.toml"), config_text(tables)


def _login_keys(login: Login) -> dict[str, object]:
    """As they were written. None takes a key of the sample out."""
    written = {key: getattr(login, key) for key in Login.model_fields if key in login.model_fields_set}
    return dict.fromkeys(_IN_THE_SAMPLE) | written
