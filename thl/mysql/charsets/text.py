"""Bytes to text, as the server converts them.

Each character set is a Python codec, corrected by differences.json where the server's table differs. That file and
the collation lists are read off real servers by tests/thl/mysql/rows/server_charsets.py.
"""

import codecs
import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Final, Literal

from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets.collations import charset_of

Errors = Literal["strict", "surrogateescape", "question_mark"]
codecs.register_error("question_mark", lambda error: ("?", error.end))

UNICODE: Final = {  # codec and the most bytes in a character
    "utf8mb4": ("utf-8", 4),
    "utf8mb3": ("utf-8", 3),
    "utf8": ("utf-8", 3),
    "binary": ("utf-8", 1),
    "ucs2": ("utf-16-be", 2),
    "utf16": ("utf-16-be", 4),
    "utf16le": ("utf-16-le", 4),
    "utf32": ("utf-32-be", 4),
}
SINGLE_BYTE: Final = {
    **{name: name for name in ("ascii", "cp850", "cp852", "cp866", "cp1250", "cp1251", "cp1256", "cp1257")},
    "armscii8": "latin-1",
    "dec8": "latin-1",
    "geostd8": "cp1252",
    "greek": "iso8859-7",
    "hebrew": "iso8859-8",
    "hp8": "hp-roman8",
    "keybcs2": "cp437",
    "koi8r": "koi8-r",
    "koi8u": "koi8-u",
    "latin1": "cp1252",
    "latin2": "iso8859-2",
    "latin5": "iso8859-9",
    "latin7": "iso8859-13",
    "macce": "mac-latin2",
    "macroman": "mac-roman",
    "swe7": "ascii",
    "tis620": "tis-620",
}
_SHIFT_JIS = rb"[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]"
_EUC_JP = rb"\x8f?[\xa1-\xfe]{2}|\x8e[\xa0-\xdf]"
_GBK = rb"[\x81-\xfe][\x40-\x7e\x80-\xfe]"
MULTI_BYTE: Final = {  # codec, the most bytes in a character, and the form of one that takes several
    "big5": ("big5", 2, rb"[\xa1-\xf9][\x40-\x7e\xa1-\xfe]"),
    "cp932": ("cp932", 2, _SHIFT_JIS),
    "eucjpms": ("euc-jp", 3, _EUC_JP),
    "euckr": ("cp949", 2, rb"[\x81-\xfe][A-Za-z\x81-\xfe]"),
    "gb18030": ("gb18030", 4, _GBK + rb"|(?:[\x81-\xfe][0-9]){2}"),
    "gb2312": ("gb2312", 2, rb"[\xa1-\xf7][\xa1-\xfe]"),
    "gbk": ("gbk", 2, _GBK),
    "sjis": ("shift-jis", 2, _SHIFT_JIS),
    "ujis": ("euc-jp", 3, _EUC_JP),
}


def max_bytes(charset: str) -> int:
    """The most bytes that one character takes."""
    if charset in SINGLE_BYTE:
        return 1
    if charset in UNICODE:
        return UNICODE[charset][1]
    if charset in MULTI_BYTE:
        return MULTI_BYTE[charset][1]
    raise ReplicatorError(f"character set {charset!r} is not one that this version knows: upgrade the replicator")


def decode(data: bytes, charset: str) -> str:
    """What has no Unicode form becomes "?", as on the server."""
    return decoder(charset)(data)


def client_charset(statement: Statement) -> str:
    """The character set of its text."""
    collation = statement.options.get("character_set_client")
    charset = charset_of(collation, statement.family) if isinstance(collation, int) else None
    return "utf8mb4" if not charset or charset.startswith(("ucs2", "utf16", "utf32")) else charset  # no client's


def statement_text(statement: Statement) -> str:
    """Bytes that are not text in the client's character set, as in a binary literal, survive as surrogate escapes."""
    return decoder(client_charset(statement), "surrogateescape")(statement.sql)


@cache
def decoder(charset: str, errors: Errors = "question_mark") -> Callable[[bytes], str]:
    max_bytes(charset)  # refuses an unknown one
    if charset in MULTI_BYTE:
        return _multi_byte_decoder(charset, errors)
    if charset in UNICODE:
        codec = UNICODE[charset][0]
        return lambda data: data.decode(codec, errors)
    differences = _differences(charset)
    each = (differences.get(byte, _plain(byte, SINGLE_BYTE[charset])) for byte in map(int.to_bytes, range(256)))
    table = "".join(character or "\ufffe" for character in each)  # charmap's mark for an undefined byte
    if errors == "surrogateescape":  # which covers only bytes from 0x80 up
        table = table[:127] + "\x7f" + table[128:]
    return lambda data: codecs.charmap_decode(data, errors, table)[0]


def _multi_byte_decoder(charset: str, errors: Errors) -> Callable[[bytes], str]:
    codec, _, form = MULTI_BYTE[charset]
    differences = _differences(charset)
    suspects = frozenset(_plain(sequence, codec) for sequence in differences)
    pieces = re.compile(rb"[\x00-\x7f]+|" + form + rb"|.", re.DOTALL)

    @lru_cache(1 << 15)
    def character(piece: bytes) -> str:
        known = differences.get(piece, _plain(piece, codec))
        return known or ("?" if errors == "question_mark" else piece.decode("ascii", errors))

    def decode(data: bytes) -> str:
        text = _plain(data, codec)
        if text and suspects.isdisjoint(text):
            return text
        found = (match[0] for match in pieces.finditer(data))
        return "".join(piece.decode() if piece.isascii() else character(piece) for piece in found)

    return decode


def _plain(data: bytes, codec: str) -> str:
    try:
        return data.decode(codec)
    except UnicodeDecodeError:
        return ""


def _differences(charset: str) -> dict[bytes, str]:
    """The file has runs: a byte sequence in hex, then the characters for it and the next ones, with "?" for none."""
    runs = json.loads(Path(__file__).with_name("differences.json").read_bytes()).get(charset, {})
    return {
        (int(first, 16) + n).to_bytes(len(first) // 2): character.strip("?")
        for first, run in runs.items()
        for n, character in enumerate(run)
    }
