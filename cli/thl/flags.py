"""Groups of flags that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass becomes a flag for each field, and arrives as an instance."""
    own = inspect.signature(command).parameters
    groups = {name: inspect.signature(each.annotation).parameters for name, each in own.items() if _is_group(each)}

    @wraps(command)
    def expanded(**flags: Any) -> None:
        built = {name: own[name].annotation(**{key: flags.pop(key) for key in keys}) for name, keys in groups.items()}
        command(**built, **flags)

    flat = [flag for name, each in own.items() for flag in (groups[name].values() if name in groups else [each])]
    expanded.__signature__ = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flat])  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return expanded


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)
