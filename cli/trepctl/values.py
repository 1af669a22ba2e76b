"""Seqnos, event ids and times as operators type them."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import typer

_BARE_HEARTBEAT = re.compile(r"--?(until|at)-heartbeat")


def in_usual_form(arguments: Sequence[str]) -> list[str]:
    """With a leading -target moved after the command, and `*` after a heartbeat flag that names none."""
    words = list(arguments)
    for index in range(0, len(words) - 2, 2):  # flags before the command all take a value
        if not words[index].startswith("-"):
            break
        if words[index] in ("-target", "--target"):
            words = words[:index] + words[index + 2 :] + words[index : index + 2]
            break
    spelt: list[str] = []
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        spelt += [word, "*"] if _BARE_HEARTBEAT.fullmatch(word) and following.startswith("-") else [word]
    return spelt


def seqno_ranges(text: str) -> list[tuple[int, int]]:
    """From "10,12-14"."""
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise typer.BadParameter(f"{part!r} is not a seqno or a rising range. Write them as 10,12-14.")
        ranges.append((int(found[1]), int(found[2] or found[1])))
    return ranges


def event_id(text: str) -> tuple[str, int]:
    """The file and offset in "mysql-bin.000108:0000000000001574;-1" or "000108:1574"."""
    found = re.fullmatch(r"((?:[^/\0]{1,255}\.)?[0-9]{1,10}):([0-9]{1,19})(?:;-?[0-9]*)?", text.strip())
    if not found:
        raise typer.BadParameter(f"{text!r} is not an event id. Write it as mysql-bin.000108:1574.")
    return found[1], int(found[2])


def moment(text: str) -> float:
    """A time without a zone could be this host's, or UTC as `thl list` prints it. Where those differ, it is refused."""
    try:
        if not re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[_ T][0-9]", text := text.strip().upper()):
            raise ValueError
        when = datetime.fromisoformat(text)
        local = when.astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is not a time. Write it as 2026-03-01_14:05:00Z.") from None
    if when.tzinfo is None and local.utcoffset():
        raise typer.BadParameter(
            f"{text} has no zone. Add Z for UTC, as `thl list` prints it, or {local:%z} for this host's time."
        )
    return local.timestamp()


def heartbeat_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}", text):
        raise typer.BadParameter(f"{text!r} is not a heartbeat's name. Use up to 128 letters, digits and _ . : -")
    return text


def limit(seqno: int | None, event: str | None, heartbeat: str | None, time: str | None) -> list[Any] | None:
    """The one place to stop at that the flags give, if any."""
    limits: list[list[Any]] = []
    if seqno is not None:
        limits.append(["seqno", seqno])
    if event is not None:
        limits.append(["event", *event_id(event)])
    if heartbeat is not None:
        limits.append(["heartbeat", heartbeat if heartbeat == "*" else heartbeat_name(heartbeat)])
    if time is not None:
        limits.append(["time", moment(time)])
    if len(limits) > 1:
        raise typer.BadParameter(f"Give one place to stop at, not both a {limits[0][0]} and a {limits[1][0]}.")
    return limits[0] if limits else None
