"""The building blocks of a table in the config file."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from thl.errors import ConfigError

MAX_SECRET_CHARACTERS = 4096

_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,9})?"
_SIZE = re.compile(rf"({_NUMBER})(?:([kmgt])(?:i?b)?|b)?")
_SPAN = re.compile(rf"({_NUMBER})(ms|(?:second|sec|minute|min|hour|day|week)s?|[smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST = 100 * 365 * 86400


class Settings(BaseModel):
    """One table of the config. It refuses unknown keys, and its errors never show a value."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


def parse_size(value: object) -> int:
    """Bytes, from "100MB", "64 kb" or a number. A KB is 1,024 bytes, as in MySQL's own options."""
    found = _SIZE.fullmatch("".join(str(value).lower().split()))
    if not found:
        raise ValueError('must be a size, such as "100MB", "64KB" or a number of bytes')
    return int(Decimal(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def parse_duration(value: object) -> float:
    """Seconds, from "7d", "1h 30m" or a number."""
    text = "".join(str(value).lower().split())
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not text or _SPAN.sub("", text):
        raise ValueError('must be a duration, such as "30s", "15m", "12h" or "7d"')
    spans = _SPAN.findall(text)
    seconds = sum(float(count) / 1000 if unit == "ms" else float(count) * _SECONDS[unit[0]] for count, unit in spans)
    if seconds > _LONGEST:
        raise ValueError("must be at most 100 years")
    return seconds


def _resolve(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path, in quotes")
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        raise ValueError("starts with the home folder of an unknown user") from None
    return Path((info.context or {}).get("folder", "")) / path


Size = Annotated[int, BeforeValidator(parse_size)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
ConfigPath = Annotated[Path, BeforeValidator(_resolve)]  # a relative one starts at the config file's folder

# For a choice among words: Annotated[Literal["a", "b"], Caseless].
Caseless = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def read_text(path: Path, what: str, limit: int) -> str:
    """A small text file that a person saved. `what` names it in errors."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise ConfigError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the {what} {path}: {error.strerror}. Check its path and owner.") from None
    if "\0" in text:
        raise ConfigError(f"The {what} {path} holds NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    if len(text) > limit:
        raise ConfigError(f"The {what} {path} is longer than {limit:,} characters. Check that it is the right file.")
    return text


def read_secret(path: Path, what: str = "password file") -> str:
    """The one line that a file holds, without its line ending. Spaces are part of the secret."""
    lines = [line for line in read_text(path, what, MAX_SECRET_CHARACTERS).split("\n") if line.strip()]
    if not lines:
        raise ConfigError(f"The {what} {path} is empty. Write the secret into it, alone on one line.")
    if len(lines) > 1:
        raise ConfigError(f"The {what} {path} has {len(lines)} lines. It must hold only the secret, on one line.")
    return lines[0]
