"""Logging in to a source or a target."""

import os
import re
import socket
import ssl
from functools import partial
from typing import Annotated, Any, Literal, Self

import pymysql
from pydantic import AfterValidator, Field, ValidationError, model_validator
from pymysql.constants import CR

from thl.errors import ConfigError, ReplicatorError, RetryableError
from thl.mysql.client import ER
from thl.mysql.client.authentication import PluginRefusedError
from thl.mysql.client.errors import PASSING, code_of, text_of
from thl.mysql.client.option_file import read_login
from thl.mysql.client.server import Connection
from thl.mysql.client.stalls import LinkWatch
from thl.mysql.client.tls import tls_context
from thl.settings import Caseless, ConfigPath, Settings, read_secret

CONNECT_SECONDS = 10
DEAD_PEER_SECONDS = 60  # longer than InnoDB's default lock wait, during which a live server reads nothing

_PASSWORD_KEYS = ("password", "password_file", "password_env")
_CERTIFICATE = "cert_file must be in date, and signed by a CA in the server's ssl_ca."
_VERIFYING = ("verify", "verify_ca")
# A server's max_join_size would refuse a read of its catalogue, and its sql_select_limit would cut one in silence.
_WHOLE_ANSWERS = f"SET sql_big_selects = ON, sql_select_limit = {2**64 - 1}"


class DeniedError(ReplicatorError):
    """The server knows no account with this user and password."""


def check_host(host: str) -> str:
    host = host.strip().removeprefix("[").removesuffix("]")
    if host.count(":") == 1 or not re.fullmatch(r"(?:[\w:%-]{1,63}\.){0,126}[\w:%-]{1,63}\.?", host):
        raise ValueError("must be a host name or an IP address alone; the port has a key of its own")
    return host


def split_address(address: str, default_port: int | None = None) -> tuple[str, int]:
    """The parts of "host:port" or "[::1]:port". The port may be left out if there is a default."""
    found = re.fullmatch(r"(\[[^\]]+\]|[^:/]+)(?::([0-9]{1,5}))?", address.strip())
    port = int(found[2]) if found and found[2] else default_port
    if not found or port is None or not 0 < port < 65536:
        raise ValueError('must be "host:port", with an IPv6 address in square brackets')
    return check_host(found[1]), port


class Login(Settings):
    """Where a server is, and the account on it. With an `option_file`, only `resolved()` has every key."""

    host: Annotated[str, AfterValidator(check_host)] = "localhost"
    port: int = Field(3306, ge=1, le=65535)
    socket: ConfigPath | None = None
    user: str = Field("", min_length=1)
    password: str | None = Field(None, repr=False)
    password_file: ConfigPath | None = None
    password_env: str | None = None
    option_file: ConfigPath | None = None
    tls: Annotated[Literal["off", "preferred", "required", "verify_ca", "verify"], Caseless] = "preferred"
    ca_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        for rivals in (_PASSWORD_KEYS, ("socket", "host"), ("socket", "port")):
            if len(both := [key for key in rivals if key in given]) > 1:
                raise ValueError(f"has both {both[0]} and {both[1]}; keep one")
        if self.option_file:  # the rest is checked once the file has been read
            return self
        if not given & {"host", "socket"}:
            raise ValueError("has no host; add host, socket or option_file")
        if not self.user:
            raise ValueError("has no user; add one")
        if self.ca_file and self.tls not in _VERIFYING:
            raise ValueError('has a ca_file, which only tls = "verify" uses; set that, or remove ca_file')
        if self.tls == "verify_ca" and not self.ca_file:
            raise ValueError('has tls = "verify_ca" without a ca_file; name the CA\'s certificate')
        if self.key_file and not self.cert_file:
            raise ValueError("has a key_file without a cert_file; the login needs the certificate too")
        if self.cert_file and self.tls == "off":
            raise ValueError('has a cert_file, which needs TLS; remove it, or tls = "off"')
        return self

    def resolved(self) -> "Login":
        """With what the option file says now, in place of the file. The config's own keys win."""
        if not self.option_file:
            return self
        own = self.model_dump(include=set(Login.model_fields) - {"option_file"}, exclude_unset=True, exclude_none=True)
        keys = {"host": "localhost", **read_login(self.option_file)}
        if own.keys() & {"host", "port"}:
            keys.pop("socket", None)
        overruled = {"host", "port"} if "socket" in keys | own else set()
        if own.keys() & _PASSWORD_KEYS:
            overruled.add("password")
        elif keys.get("password", "") is None:
            raise ConfigError(
                f"The option file {self.option_file} has `password` without a value, and a service cannot ask for it. "
                "Write password=... there, or set password_file."
            )
        tls = own.get("tls", keys.get("tls"))
        if tls not in _VERIFYING:
            overruled.add("ca_file")
        if tls == "off" or "cert_file" in own:
            overruled |= {"cert_file", "key_file"}
        keys = {key: value for key, value in keys.items() if key not in overruled}
        try:
            return Login.model_validate(keys | own, context={"folder": self.option_file.parent})
        except ValidationError as failure:
            error = failure.errors()[0]
            cause = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
            subject = f"its {error['loc'][0]}" if error["loc"] else "it"
            raise ConfigError(f"Cannot use the login from {self.option_file}: {subject} {cause}.") from None

    @property
    def address(self) -> str:
        """The server's name in messages."""
        try:
            login = self.resolved()
        except ConfigError:  # which the next login reports
            return f"the server that {self.option_file} names"
        if login.socket:
            return str(login.socket)
        return f"[{login.host}]:{login.port}" if ":" in login.host else f"{login.host}:{login.port}"

    def secret(self) -> str:
        """The password, read at each login: a changed file needs no restart, and `thl` needs no access to it."""
        if self.password_file:
            return read_secret(self.password_file)
        if self.password_env is None:
            return self.resolved().password or ""
        if self.password_env not in os.environ:
            raise ConfigError(f"The variable that password_env names for {self.address} is not set. Export it.")
        return os.environ[self.password_env]

    def verify(self) -> None:
        """Raises unless every file and variable that the login names can be used."""
        login = self.resolved()
        login.secret()
        tls_context(login.tls, login.ca_file, login.cert_file, login.key_file)


def connect(login: Login, **options: Any) -> Connection:
    """A connection in utf8mb4 with autocommit on. `options` go to PyMySQL.

    With a long `read_timeout` or none, it waits while the server works on a statement, but not on a stalled link.
    """
    login = login.resolved()
    options = {"charset": "utf8mb4", "autocommit": True, "connect_timeout": CONNECT_SECONDS, **options}
    options["init_command"] = _WHOLE_ANSWERS
    if login.tls == "off":
        options["ssl_disabled"] = True
    else:
        options["ssl"] = tls_context(login.tls, login.ca_file, login.cert_file, login.key_file)
    password = login.secret().encode(errors="surrogateescape")
    connection = Connection(
        host=login.host, port=login.port, user=login.user, password=password, defer_connect=True, **options
    )
    try:
        connection.log_in(_open_socket(login, options["connect_timeout"]), tls_is_optional=login.tls == "preferred")
        if not 0 < (options.get("read_timeout") or 0) <= DEAD_PEER_SECONDS and not login.socket:
            with connection.timing_out(options["connect_timeout"]):  # nothing watches the watch's own first query
                LinkWatch(connection, partial(connect, login, read_timeout=CONNECT_SECONDS)).start()
    except PluginRefusedError as error:
        raise ReplicatorError(f"Cannot log in to {login.address} as {login.user}: {error}") from None
    except (pymysql.Error, OSError) as error:
        # PyMySQL words every failure of the link, even a TLS alert, as a lost connection.
        cause = error.__context__ if isinstance(error.__context__, ssl.SSLError | ConnectionError) else error
        raise _explain_login(getattr(error, "original_exception", cause), login) from None
    except Exception as error:  # PyMySQL parses another protocol's greeting without checking it
        raise ReplicatorError(
            f"{login.address} does not log in as a MySQL server does. Check {_place_keys(login)}.", detail=repr(error)
        ) from None
    return connection


def _open_socket(login: Login, timeout: float) -> socket.socket:
    if login.socket:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(timeout)
            link.connect(str(login.socket))
            return link.dup()
    link = socket.create_connection((login.host, login.port), timeout)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    tuning = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": DEAD_PEER_SECONDS * 1000}
    for name, value in tuning.items():
        if hasattr(socket, name):
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return link


def _place_keys(login: Login) -> str:
    return "socket" if login.socket else "host and port"


def _explain_login(error: pymysql.Error | OSError, login: Login) -> ReplicatorError:
    failure = f"Cannot log in to {login.address} as {login.user}"
    code, text = code_of(error), text_of(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        return ReplicatorError(
            f"{failure}: its certificate is not trusted ({cause}). "
            "ca_file must hold the CA that signed it, and host must be a name that it lists."
        )
    if isinstance(error, ssl.SSLError) and re.search("ALERT_.*(CERTIFICATE|UNKNOWN_CA|DECRYPT)", error.reason or ""):
        return ReplicatorError(f"{failure}: it does not accept our certificate ({error.reason}). {_CERTIFICATE}")
    if login.cert_file and isinstance(error, ssl.SSLEOFError | ConnectionResetError | BrokenPipeError):
        # The server's alert is lost if it closes the link before our next write.
        return RetryableError(f"{failure}: it closed the link, perhaps because of our certificate. {_CERTIFICATE}")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return ReplicatorError(f'{failure}: TLS failed ({error.reason}). Give the server TLS 1.2, or set tls = "off".')
    if code == CR.CR_SSL_CONNECTION_ERROR:
        return ReplicatorError(f'{failure}: it offers no TLS, which tls = "{login.tls}" demands. Turn TLS on there.')
    if code in (ER.ACCESS_DENIED_ERROR, ER.ACCESS_DENIED_NO_PASSWORD_ERROR):
        secret = login.secret()
        hint = " The password starts or ends with a space." if secret != secret.strip() else ""
        if not login.cert_file:
            hint += " REQUIRE X509 needs cert_file and key_file."
        return DeniedError(f"{failure}: {text}. Check user and password, and the account's host and REQUIRE.{hint}")
    if isinstance(error, OSError) or code in PASSING:
        return RetryableError(
            f"Cannot reach {login.address}: {text}. Check {_place_keys(login)}, and that the server is up."
        )
    if code == ER.SECURE_TRANSPORT_REQUIRED:
        return ReplicatorError(f'{failure}: it accepts only TLS. Set tls = "required" or "verify".')
    if not code:
        return ReplicatorError(f"{failure}: {text}. Check that host and port are those of a MySQL server.")
    return ReplicatorError(f"{failure}: {text} (error {code}). Check the account on the server.")
