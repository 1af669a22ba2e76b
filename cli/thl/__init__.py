"""The `thl` command: looks into a log's files, with or without a running service."""

import gc
import re
import sys
from collections.abc import Sequence
from copy import copy

from cli.app import new_app, run
from cli.thl import analyze, files, listing, purge, undo
from cli.thl.flags import with_groups
from cli.thl.pager.command import pager

app = new_app("Look into a transaction history log. Reads its files directly: no service needs to run.")
app.command("list")(with_groups(listing.list_events))
for command in (listing.tail, undo.undo, files.index, files.info, files.verify, purge.purge, files.keygen, pager):
    app.command()(with_groups(command))
app.command()(with_groups(analyze.analyze))
_commands = {each.name or getattr(each.callback, "__name__", ""): each for each in app.registered_commands}


def _command_first(words: list[str]) -> list[str]:
    """As in Tungsten, flags may stand before the command, and `help` is one."""
    if words[:1] == ["help"]:
        return [*words[1:2], "--help"]
    for at, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        if word in _commands and not re.fullmatch("--?(c|conf|service|dir|key-file|table)", before):
            rest = words[at + 1 :]
            if word == "pager" and not "".join(rest).startswith("-"):
                rest = ["--", *rest]  # a client's command line, whose flags are not ours
            return [word, *words[:at], *rest]
    return words


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(200_000, 5, 5)  # imports and events are many objects without cycles
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Each frame would otherwise take
    # fresh pages from the kernel, which is a fifth of the time of `thl undo`.
    bytes(8 << 20)
    words, needed = _command_first(list(sys.argv[1:] if arguments is None else arguments)), copy(app)
    if words and words[0] in _commands:  # typer would build the options of every command, which takes time
        needed.registered_commands = [_commands[words[0]]]
    run(needed, words, bare_values={"--first": "1", "--last": "1"})
