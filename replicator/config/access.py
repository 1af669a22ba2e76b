"""The token and the certificate that guard the HTTP API."""

import ipaddress
import re
import ssl
from pathlib import Path

from appliers.settings import read_secret
from thl.errors import ConfigError


def read_token(path: Path) -> str:
    """Read at each use, so a new token needs no restart."""
    token = read_secret(path, "token file").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"The token in {path} must be ASCII, without spaces. Make one with: openssl rand -hex 32")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def server_context(cert_file: Path, key_file: Path | None) -> ssl.SSLContext:
    def refuse_to_prompt() -> str:
        raise ConfigError(f"The key in {key_file or cert_file} has a passphrase. Remove it with `openssl pkey`.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert_file, key_file, refuse_to_prompt)
    except OSError as error:
        cause = "they are not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(
            f"Cannot use api.cert_file {cert_file} with the key in {key_file or 'it'}: {cause}. Check both files."
        ) from None
    return context
