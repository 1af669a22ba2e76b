"""Splits a statement into tokens as the server did, in its session's character set and sql_mode."""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import Final, NamedTuple

from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets import decode
from thl.mysql.charsets.text import MULTI_BYTE, client_charset
from thl.tables import Family


class Kind(StrEnum):
    """What sort of token one is."""

    WORD = "word"  # a keyword or a bare name
    QUOTED = "quoted"  # a name in quotes
    STRING = "string"
    NUMBER = "number"  # hexadecimal and bit literals too
    VARIABLE = "variable"  # @name or @@name; the @ of @'name' and 'user'@'host' is a symbol
    SYMBOL = "symbol"  # one character


class Token(NamedTuple):
    """One word, literal or symbol of a statement, and its place."""

    kind: Kind
    text: str  # without its quotes and escapes
    start: int  # statement.sql[start:end] is the token as written
    end: int
    keyword: str = ""  # a word in capitals, or a symbol as it is

    @property
    def is_name(self) -> bool:
        """Or a keyword, which only its place tells from a name."""
        return self.kind in (Kind.WORD, Kind.QUOTED)


# In these character sets a character's second byte can look like a backslash or a backtick.
_PAIRS: Final = {name: MULTI_BYTE[name][2] for name in ("sjis", "cp932", "gbk", "big5")}
_PAIRS["gb18030"] = _PAIRS["gbk"]
_ESCAPES: Final = {
    b"0": b"\0",
    b"b": b"\b",
    b"n": b"\n",
    b"r": b"\r",
    b"t": b"\t",
    b"Z": b"\x1a",
    b"%": b"\\%",
    b"_": b"\\_",
}
# How one opens. MySQL takes a sixth digit as part of the version only before a space.
EXECUTABLE_COMMENT: Final = {
    Family.MYSQL: re.compile(rb"/\*!(?:\d{5}(?:\d(?=\s))?)?"),
    Family.MARIADB: re.compile(rb"/\*M?!(?:\d{5,6})?"),
}
_KINDS: Final = {kind.value: kind for kind in Kind}


def sql_mode(statement: Statement) -> frozenset[str]:
    return frozenset(str(statement.options.get("sql_mode", "")).split(","))


def tokens(statement: Statement) -> Iterator[Token]:
    """Comments are left out, and the text of executable ones is kept.

    Their version is not compared: a server blanks the ! of each one that it skipped before it logs the statement.
    """
    charset, pair, backslashes, grammar = _syntax(statement)
    sql, offset, executable = statement.sql, 0, False
    while match := grammar.match(sql, offset):
        group, start, offset = match.lastgroup or "", offset, match.end()
        if group == "blank":
            continue
        if group == "opening":
            executable = True
        elif executable and sql.startswith(b"*/", start):
            executable, offset = False, start + 2
        else:
            data = match.group()
            if group in ("string", "quoted"):
                data = _unquote(data, pair, backslashes and group == "string")
            text = data.decode() if data.isascii() and charset != "swe7" else _text(data, charset)
            keyword = text.upper() if group in ("word", "symbol") and text.isascii() else ""
            yield Token(_KINDS[group], text, start, offset, keyword)


def comment_starts(statement: Statement) -> Iterator[int]:
    """The offset of each /* that opens a comment, executable or not."""
    *_, grammar = _syntax(statement)
    sql, offset, executable = statement.sql, 0, False
    while match := grammar.match(sql, offset):
        start, offset = match.span()
        if sql.startswith(b"/*", start):
            executable = executable or match.lastgroup == "opening"
            yield start
        elif executable and sql.startswith(b"*/", start):
            executable, offset = False, start + 2


def _syntax(statement: Statement) -> tuple[str, bytes, bool, re.Pattern[bytes]]:
    """Its character set, the pattern of that set's two-byte characters, whether backslashes escape, and its grammar."""
    charset, modes = client_charset(statement), sql_mode(statement)
    pair, backslashes = _PAIRS.get(charset, b""), "NO_BACKSLASH_ESCAPES" not in modes
    grammar = _grammar(pair, statement.family, "ANSI_QUOTES" in modes, "MSSQL" in modes, backslashes)
    return charset, pair, backslashes, grammar


def _text(data: bytes, charset: str) -> str:
    try:
        return decode(data, charset)
    except (ValueError, ReplicatorError):  # a literal may hold any bytes
        return data.decode("utf-8", "replace")


@cache
def _grammar(pair: bytes, family: Family, ansi_quotes: bool, brackets: bool, backslashes: bool) -> re.Pattern[bytes]:
    """Every repeat is possessive, and an open quote or comment runs to the end, so time is linear."""
    either = pair + b"|" if pair else b""

    def enclosed(opening: bytes, closing: bytes, escapes: bool) -> bytes:
        special = closing + (rb"\\" if escapes else b"")
        run = rb"[^%s\x80-\xff]++|[\x80-\xff]" % special if pair else rb"[^%s]++" % special
        escape = rb"|\\.?" if escapes else b""
        return rb"%s(?:%s%s|%s%s%s)*+%s?" % (opening, either, run, closing, closing, escape, closing)

    strings, names = [enclosed(b"'", b"'", backslashes)], [enclosed(b"`", b"`", False)]
    (names if ansi_quotes else strings).append(enclosed(b'"', b'"', backslashes and not ansi_quotes))
    if brackets and family == Family.MARIADB:
        names.append(enclosed(rb"\[", rb"\]", False))
    letter = rb"(?:%s[\w$\x80-\xff])" % either
    after_name = rb"(?<=[\w$\x80-\xff]\.)"  # db.1e3 names a table
    number = rb"0x[0-9a-fA-F]++|0b[01]++|\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+"
    groups = {
        b"opening": EXECUTABLE_COMMENT[family].pattern,
        b"blank": rb"\s++|(?:\#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?",
        b"string": b"|".join(strings),
        b"quoted": b"|".join(names),
        b"number": rb"[xXbB]'[0-9a-fA-F]*+'|(?!%s)(?:%s)(?!%s)" % (after_name, number, letter),
        b"word": letter + b"++",
        b"variable": rb"@@?(?:%s|\.)++" % letter,
        b"symbol": b".",
    }
    pattern = b"|".join(rb"(?P<%s>%s)" % group for group in groups.items())
    # Before Python 3.11.5, a possessive group keeps what its failed last try matched, unless that try ends in (?!).
    return re.compile(re.sub(rb"\)([*+?]\+)", rb"|(?!))\1", pattern), re.DOTALL)


def _unquote(data: bytes, pair: bytes, backslashes: bool) -> bytes:
    quote = b"]" if data.startswith(b"[") else data[:1]
    body = data[1:].removesuffix(quote)
    if quote not in body and b"\\" not in body:
        return body

    def replace(match: re.Match[bytes]) -> bytes:
        found = match.group()
        if found.startswith(b"\\"):
            return _ESCAPES.get(found[1:], found[1:])
        return quote if found == quote * 2 else found

    choices = (pair, re.escape(quote * 2), rb"\\." if backslashes else b"")
    return re.sub(b"|".join(filter(None, choices)), replace, body, flags=re.DOTALL)
