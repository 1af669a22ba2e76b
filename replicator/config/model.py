"""The tables of the config file."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from replicator.config.access import is_loopback, read_token, server_context
from replicator.config.copy import CopyConfig
from replicator.config.validation import validate
from replicator.rules.settings import CommaList, Rules, check_pattern
from thl.errors import ConfigError, ReplicatorError
from thl.gtid import GtidSet
from thl.mysql.client.login import Login, split_address
from thl.mysql.client.tls import tls_context
from thl.settings import Caseless, ConfigPath, Duration, Settings, Size

if TYPE_CHECKING:
    from appliers.interface import Applier, Replica
    from replicator.rules.plans import Plans
    from thl.log import Keyring

_ONLY_FOR_MYSQL = "is only for a MySQL target. Remove it."


def check_name(name: str) -> str:
    """Services and targets lend their names to files, schemas and locks."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,47}", name):
        raise ValueError("must be a name of up to 48 letters, digits, _ and -")
    return name


Name = Annotated[str, AfterValidator(check_name)]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(check_pattern)], ...], CommaList]


class MySQLSource(Login):
    """[source], for a MySQL or MariaDB server."""

    type: Annotated[Literal["mysql"], Caseless] = "mysql"
    start: str = "current"
    failover: Annotated[tuple[str, ...], CommaList] = ()
    server_id: int | None = Field(None, ge=1, lt=2**32)

    @field_validator("start")
    @classmethod
    def check_start(cls, start: str) -> str:
        start = start.strip()
        if start.lower() in ("current", "earliest", "snapshot"):
            return start.lower()
        if start.lower().startswith("gtid:"):
            try:
                return f"gtid:{GtidSet(start[5:])}"
            except ReplicatorError as error:
                raise ValueError(f"is wrong: {error}") from None
        found = re.fullmatch(r"([^/\0]{1,255}\.[0-9]{1,10}) *: *([0-9]{1,19})", start)
        if not found:
            raise ValueError('must be "current", "earliest", "snapshot", "mysql-bin.000012:4" or "gtid:<set>"')
        if int(found[2]) < 4:
            raise ValueError("has an offset below 4, which is where a binlog's first event is")
        return f"{found[1]}:{int(found[2])}"

    @field_validator("failover")
    @classmethod
    def _addresses(cls, addresses: tuple[str, ...]) -> tuple[str, ...]:
        for address in addresses:
            split_address(address, 3306)
        return addresses

    def logins(self) -> list[Login]:
        """The host first, then each failover server, all with the same account."""
        others = (split_address(address, 3306) for address in self.failover)
        return [self, *(self.model_copy(update={"host": host, "port": port, "socket": None}) for host, port in others)]


class ThlSource(Settings):
    """[source], for another replicator that serves its THL."""

    type: Annotated[Literal["thl"], Caseless] = "thl"
    url: str
    token_file: ConfigPath
    ca_file: ConfigPath | None = None

    @field_validator("url")
    @classmethod
    def _http_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError('must be "https://host:port", with no user or query')
        split_address(parts.netloc, 443)
        if not re.fullmatch(r"[!-~]*", parts.path):
            raise ValueError("has a space or a letter outside ASCII in its path; write those with %")
        return parts.geturl().rstrip("/")

    def verify(self) -> None:
        read_token(self.token_file)
        if self.ca_file and not self.url.startswith("https:"):
            raise ConfigError("source.ca_file is set, but source.url does not use TLS. Start the url with https://.")
        if self.ca_file:
            tls_context("verify", self.ca_file)


class Thl(Settings):
    """[thl]: where the log is kept, and for how long."""

    dir: ConfigPath
    file_size: Size = Field(100 << 20, ge=1)
    retention: Duration = 7 * 86400.0
    max_size: Size | None = Field(None, ge=1)
    compression: bool = True
    key_file: ConfigPath | None = None

    def keyring(self) -> "Keyring | None":
        from thl.log import Keyring  # `trepctl` does without the log

        return Keyring.load(self.key_file) if self.key_file else None


class Api(Settings):
    """[api]: the HTTP server for status, metrics and downstreams."""

    listen: str = "127.0.0.1:2112"
    token_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    allow_plaintext: bool = False

    @field_validator("listen")
    @classmethod
    def _address(cls, listen: str) -> str:
        split_address(listen)
        return listen.strip()

    @model_validator(mode="after")
    def _whole_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("has a key_file without a cert_file; TLS needs the certificate too")
        return self

    @property
    def url(self) -> str:
        return f"{'https' if self.cert_file else 'http'}://{self.listen}"

    def verify(self) -> None:
        if self.cert_file:
            server_context(self.cert_file, self.key_file)
        elif self.token_file and not self.allow_plaintext and not is_loopback(split_address(self.listen)[0]):
            raise ConfigError(
                f"api.listen is {self.listen}, where the token and row data would cross the network unencrypted. "
                "Set api.cert_file and api.key_file; or on a network that you trust, api.allow_plaintext = true."
            )
        if self.token_file:
            read_token(self.token_file)


class PagerRule(Settings):
    """[[pager]]: a command that `thl pager` runs for what matches."""

    match: str
    command: str = Field(min_length=1)

    @field_validator("match")
    @classmethod
    def _regular_expression(cls, match: str) -> str:
        try:
            re.compile(match)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return match


class TargetKeys(Settings):
    """The keys that every type of target has."""

    type: Annotated[str, Caseless] = "mysql"
    do: Patterns = ()
    ignore: Patterns = ()
    delay: Duration = 0.0
    auto_online: bool = True
    check_every: Duration = 0.0
    check_rate: int = Field(20_000, ge=1)


@dataclass(frozen=True)
class TargetConfig:
    """[targets.NAME]: the keys that every type has, and those of its own type in `settings`."""

    name: str
    type: str
    do: tuple[str, ...]
    ignore: tuple[str, ...]
    delay: float
    path: Path  # of the config file
    own_keys: dict[str, Any] = field(repr=False)
    auto_online: bool
    rules: Rules
    check_every: float  # 0 is never
    check_rate: int  # rows a second

    def plans(self, fold_case: bool | Callable[[], bool] = False) -> "Plans":
        """Its filter, and what it gets of each table. `fold_case` says whether the source ignores the case of names."""
        from replicator.rules.plans import Plans

        return Plans(self.do, self.ignore, self.rules, fold_case)

    @cached_property
    def settings(self) -> Any:
        """The keys of its own type. Checked at first use, so that `thl` and `trepctl` import no applier."""
        from appliers.registry import applier_type

        try:
            model = applier_type(self.type).settings_type
        except ConfigError as error:
            raise ConfigError(f"{self.path}: targets.{self.name}: {error}") from None
        keys, table = self.own_keys, f"targets.{self.name}"
        if self.rules.shared:  # its applier needs to know too
            if "shared" not in model.model_fields:
                raise ConfigError(f"{self.path}: {table}.shared {_ONLY_FOR_MYSQL}")
            keys = keys | {"shared": True}
        return validate(model, keys, self.path, table, also_known=[*TargetKeys.model_fields, *Rules.model_fields])

    @cached_property
    def replica(self) -> "Replica | None":
        """The MySQL server that it is, if it is one."""
        from appliers.registry import applier_type

        settings = self.settings  # which reports an unknown type
        return applier_type(self.type).replica(settings)


@dataclass(frozen=True)
class Config:
    """One service, as its config file describes it."""

    path: Path
    service: str
    source: MySQLSource | ThlSource
    thl: Thl
    targets: dict[str, TargetConfig]
    api: Api | None = None
    pager: tuple[PagerRule, ...] = ()
    copy: CopyConfig = field(default_factory=CopyConfig)

    @property
    def replicas(self) -> dict[str, "Replica"]:
        """The targets that are MySQL servers, by name."""
        return {name: target.replica for name, target in self.targets.items() if target.replica}

    def replica_named(self, name: str | None, flag: str = "-target") -> TargetConfig:
        """The MySQL target that a command's flag names. The only one needs no name."""
        names = list(self.replicas)
        if name is None and len(names) == 1:
            return self.targets[names[0]]
        if name is None or name not in names:
            raise ReplicatorError(f"Choose a MySQL target with {flag}: {', '.join(names) or 'this service has none'}.")
        return self.targets[name]

    def mysql_source(self, advice: str = "Name a copy of the upstream's config with -source-conf.") -> MySQLSource:
        """For a job that must log in to the source. `advice` says how to do it behind a relay."""
        if isinstance(self.source, ThlSource):
            raise ReplicatorError(
                f"This service follows {self.source.url}, so it has no login for the source. {advice}"
            )
        return self.source

    def logins(self) -> list[Login]:
        """To the source, unless it is another replicator, and to each MySQL target."""
        source: list[Login] = [self.source] if isinstance(self.source, MySQLSource) else []
        return source + [replica.login for replica in self.replicas.values()]

    def state_dir(self, target: TargetConfig) -> Path:
        """Where a target may keep local state."""
        return self.thl.dir / "targets" / target.name

    def unopened_applier(self, target: TargetConfig) -> "Applier":
        """A target's applier, for the questions that it answers without `open`."""
        from appliers.interface import Target
        from appliers.registry import applier_type

        return applier_type(target.type)(target.settings, Target(self.service, target.name, self.state_dir(target)))

    def verify(self) -> None:
        """Check what only the service needs: each target's own keys, and the files that the logins name."""
        for login in self.logins():
            login.verify()
        for target in self.targets.values():
            target.plans().verify(f"{self.path}: targets.{target.name}")
            if target.check_every and not target.replica:
                raise ConfigError(f"{self.path}: targets.{target.name}.check_every {_ONLY_FOR_MYSQL}")
        first_on: dict[str, str] = {}
        for name, replica in self.replicas.items():
            address = replica.login.address.lower()
            if first_on.setdefault(address, name) != name:
                raise ConfigError(
                    f"{self.path}: targets {first_on[address]} and {name} are both {address}, where they would share "
                    "a checkpoint and miss changes. Make them one target, or give one a service of its own."
                )
        if isinstance(self.source, ThlSource):
            self.source.verify()
        if self.api:
            self.api.verify()
