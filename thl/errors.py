"""The three ways to fail: stop, try again, or fix the configuration."""

from collections.abc import Iterable

_MOST_NAMES = 5


class ReplicatorError(Exception):
    """Stops a stage. The message gives the cause and the next step, and is safe for logs and HTTP.

    Row values and SQL text go in `detail`, which is shown only to someone who could read the THL.
    """

    def __init__(self, message: str, *, detail: str = "", seqno: int | None = None) -> None:
        super().__init__(message)
        self.detail = detail
        self.seqno = seqno


class RetryableError(ReplicatorError):
    """May pass by itself: a lost connection, a deadlock, a full disk."""


class ConfigError(ReplicatorError):
    """Will not pass until the configuration changes."""


def some(names: Iterable[object]) -> str:
    """A list for a message, sorted and cut short: "a, b, c, d, e and 3 more"."""
    listed = sorted(set(map(str, names)))
    more = f" and {len(listed) - _MOST_NAMES} more" if len(listed) > _MOST_NAMES else ""
    return ", ".join(listed[:_MOST_NAMES]) + more
