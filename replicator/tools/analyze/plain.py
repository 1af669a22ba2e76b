"""Finds the plain transactions of a statement log, so that they can be counted many at a time, in C loops.

A plain transaction is a GTID, BEGIN, one-table statements with their session values, and a commit.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import compress
from typing import Final, NamedTuple, TypeVar

from replicator.tools.analyze.statements import HEAD
from thl.mysql.binlog import codes

Item = TypeVar("Item")

# An event's mark is its type code, except for a query that is not a one-table statement.
BEGIN: Final = 255
_OTHER: Final = 0
GTIDS: Final = codes.GTID, codes.ANONYMOUS_GTID
_BODY: Final = b"[%c%c%c%c]+%c" % (codes.QUERY, codes.INTVAR, codes.RAND, codes.USER_VAR, codes.XID)
_MAY_HAVE_ONE: Final = re.compile(b"[%c%c]%c%b" % (*GTIDS, codes.QUERY, _BODY))
_RUN: Final = re.compile(b"(?:[%c%c]%c%b)+" % (*GTIDS, BEGIN, _BODY))


class PlainRun(NamedTuple):
    """Plain transactions that follow each other."""

    first: int  # its place among the events that were searched
    events: list[bytes]
    marks: bytes
    heads: list[bytes]  # of each event: a statement's schema, a NUL and its match of HEAD


def plain_runs(events: list[bytes], kinds: bytes, checksum_bytes: int) -> Iterator[PlainRun]:
    if not _MAY_HAVE_ONE.search(kinds) or BEGIN in kinds:
        return
    marks, heads, match = bytearray(kinds), [b""] * len(events), _query_pattern(checksum_bytes).match
    for at in having(range(len(events)), kinds, codes.QUERY):
        raw = events[at]
        found = match(raw, raw[30] | raw[31] << 8) if len(raw) > 31 else None  # past as many bytes as its status has
        if not found:
            marks[at] = _OTHER
        elif head := found[1]:
            heads[at] = head
        else:
            marks[at] = BEGIN
    for run in _RUN.finditer(marks):
        first, past = run.span()
        yield PlainRun(first, events[first:past], bytes(run[0]), heads[first:past])


def having(items: Iterable[Item], marks: bytes, *wanted: int) -> Iterator[Item]:
    """The items whose mark is one of those."""
    return compress(items, marks.translate(_is_among(wanted)))


@cache
def _is_among(wanted: tuple[int, ...]) -> bytes:
    return bytes(mark in wanted for mark in range(256))


@cache
def _query_pattern(checksum_bytes: int) -> re.Pattern[bytes]:
    """A query's fixed part, its schema, and the start of its text."""
    return re.compile(rb"(?s).{32}(?:[^\0]*+\0BEGIN.{%d}\Z|([^\0]*+\0(?i:%b)))" % (checksum_bytes, HEAD.pattern))
