"""Key files, and AES-256-GCM under keys derived from them."""

import fcntl
import hmac
import logging
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from thl.errors import ConfigError, ReplicatorError
from thl.log.disk import explained, replacing, write_at

log = logging.getLogger(__name__)

_VERSION = 1
_TITLE = b"thl-keys %d\n# The last key encrypts. Old files need the others." % _VERSION
_MAX_FILE_BYTES = 1 << 20
_NONCE_BYTES, _TAG_BYTES, _ID_BYTES, _SALT_BYTES = 12, 16, 8, 16


class Cipher:
    """AES-256-GCM under one key. Nonces are random, so none comes back when a cut tail is written again."""

    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import

        self._key, self._aes = key, AESGCM(key)

    def seal(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, context)

    def seal_pieces(self, pieces: Iterable[bytes], context: bytes) -> Iterator[bytes]:
        """As `seal`, for data that is too large to copy whole."""
        from cryptography.hazmat.primitives import ciphers

        nonce = os.urandom(_NONCE_BYTES)
        stream = ciphers.Cipher(ciphers.algorithms.AES(self._key), ciphers.modes.GCM(nonce)).encryptor()
        stream.authenticate_additional_data(context)
        yield nonce
        yield from map(stream.update, pieces)
        yield stream.finalize() + stream.tag

    def unseal(self, sealed: bytes, context: bytes) -> bytes | None:
        """None unless it was sealed with this key and context."""
        from cryptography.exceptions import InvalidTag

        if len(sealed) < _NONCE_BYTES + _TAG_BYTES:
            return None
        try:
            return self._aes.decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], context)
        except InvalidTag:
            return None


class Keyring:
    """The keys of one key file. The last encrypts, and all of them decrypt."""

    def __init__(self, keys: Sequence[bytes], path: Path) -> None:
        self._keys = {_key_id(key): key for key in keys}
        self.current_id = _key_id(keys[-1])
        self.path = path

    @classmethod
    def load(cls, path: Path | str) -> "Keyring":
        path = Path(path)
        keyring = cls(_read_keys(path), path)
        if path.stat().st_mode & stat.S_IROTH:
            log.warning("Every user can read the key file %s. Run: chmod 600 %s", path, path)
        return keyring

    def cipher(self, key_id: bytes, salt: bytes, subject: str) -> Cipher:
        """A cipher that is unique to the salt. `subject` names what needs it, for the error."""
        if key_id not in self._keys:
            raise ConfigError(
                f"{subject} is encrypted with key {key_id.hex()}, which is not in {self.path}. "
                "Use the key file that it was written with."
            )
        return Cipher(hmac.digest(self._keys[key_id], b"thl cipher" + salt, "sha256"))

    def lasting_key(self, purpose: bytes) -> bytes:
        """A key for another use. It comes from the first in the file, so adding one does not change it."""
        return hmac.digest(next(iter(self._keys.values())), purpose, "sha256")

    def seal(self, data: bytes, context: bytes) -> bytes:
        """Encrypt something that stands alone. It opens only with the same context."""
        salt = os.urandom(_SALT_BYTES)
        return self.current_id + salt + self.cipher(self.current_id, salt, "").seal(data, context)

    def unseal(self, data: bytes, context: bytes) -> bytes:
        start, plain = _ID_BYTES + _SALT_BYTES, None
        if len(data) > start:
            plain = self.cipher(data[:_ID_BYTES], data[_ID_BYTES:start], "Stored data").unseal(data[start:], context)
        if plain is None:
            raise ReplicatorError("Encrypted data fails authentication: it is damaged. Restore it from a backup.")
        return plain


def generate_key(path: Path | str) -> str:
    """Create a key file, or add a new current key to one. Returns the key's id."""
    path, key = Path(path).resolve(), os.urandom(32)
    with explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # two at once would lose a key
            _add_key(path, key)
        finally:
            os.close(folder)
    return _key_id(key).hex()


def _add_key(path: Path, key: bytes) -> None:
    old = path.stat() if path.exists() else None
    keys = _read_keys(path) if old and old.st_size else []
    text = path.read_bytes().rstrip() if keys else _TITLE  # with the owner's comments
    with replacing(path) as descriptor:
        if old:  # whoever could read the old keys must be able to read the new one
            os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, old.st_mode & 0o640 if keys else 0o600)
        write_at(descriptor, b"%b\n%b\n" % (text, key.hex().encode()), 0)


def _key_id(key: bytes) -> bytes:
    return hmac.digest(key, b"thl key id", "sha256")[:_ID_BYTES]


def _read_keys(path: Path) -> list[bytes]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"The key file {path} does not exist. Restore it, or run: thl keygen {path}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the key file {path}: {error.strerror}. Check its path and owner.") from None
    if "\0".join("thl-keys") in text:
        raise ConfigError(f"The key file {path} was saved as UTF-16. Save it as UTF-8.")
    title, *lines = [line for raw in text.lower().split("\n") if (line := raw.partition("#")[0].strip())] or [""]
    if not (found := re.fullmatch(r"thl-keys\s+([0-9]{1,9})", title)) or len(text) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is not a THL key file. Name one that `thl keygen` made.")
    if int(found[1]) != _VERSION:
        raise ConfigError(f"The key file {path} has format version {found[1]}. Upgrade thl-replicator to read it.")
    if not lines or not all(re.fullmatch(r"[0-9a-f]{64}", line) for line in lines):
        raise ConfigError(
            f"The key file {path} is damaged: a key is a line of 64 hex digits. Restore it from a backup."
        )
    return [bytes.fromhex(line) for line in lines]
