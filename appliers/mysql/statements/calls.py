"""Finds a call that gives another value on the target than it gave on the source."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Final

from thl.events import Statement
from thl.mysql.sql import Kind
from thl.mysql.sql.editing import Words
from thl.mysql.sql.versions import Release

# The log does not hold what these gave on the source.
_WITHOUT_ARGUMENTS: Final = frozenset(
    {"UUID", "UUID_SHORT", "UUID_V4", "UUID_V7", "SYS_GUID", "USER", "SESSION_USER", "SYSTEM_USER", "CURRENT_ROLE"}
    | {"VERSION", "ICU_VERSION", "ROW_COUNT", "FOUND_ROWS", "RAND", "CONNECTION_ID", "PS_CURRENT_THREAD_ID"}
)
_WITH_ARGUMENTS: Final = frozenset(
    {"SYSDATE", "RANDOM_BYTES", "LOAD_FILE", "NEXTVAL", "LASTVAL", "IS_FREE_LOCK", "IS_USED_LOCK"}
)
_OF_THE_SERVER: Final = re.compile(r"@@(?:\w+\.)?(?:server_id|server_uuid|hostname|port|version)", re.IGNORECASE)
# A quick test on the text in lower case, which spares most statements the lexer.
_MAY_CALL: Final = re.compile(
    rb"(?:uuid(?:_short|_v\d)?|sys_guid|user|role|version|row_count|found_rows|thread_id)\s*\(\s*\)"
    rb"|current_user|sysdate|random_bytes|load_file|is_(?:free|used)_lock|encrypt\s*\(|@@"
)
BEFORE_A_TABLE: Final = frozenset(
    {"INTO", "INSERT", "REPLACE", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "TABLE", "EXISTS"}
)


class Calls:
    """The calls that cannot be repeated for one logged statement, whether in its own text or in code that it runs."""

    def __init__(self, statement: Statement, target: Release) -> None:
        self._statement = statement
        self._unlike = _functions_unlike(Release.of(statement), target)

    def may_be_in(self, text: Statement) -> bool:
        sql = text.sql.lower()
        return bool(_MAY_CALL.search(sql)) or any(name.lower().encode() in sql for name in self._unlike)

    def first_in_values(self, words: Words, indexes: Iterable[int], *, same_user: bool = False) -> str:
        """In a change of rows. The source logs the seeds and the thread id if it used them, so those never count."""
        known = ("RAND", "CONNECTION_ID", *(["CURRENT_USER"] if same_user else []))
        return self.first(words, (index for index in indexes if words.keywords[index] not in known))

    def first(self, words: Words, indexes: Iterable[int]) -> str:
        """The first of these words that is such a call, as a message names it, or ""."""
        logged = {"RAND": "rand_seed1" in self._statement.options, "CONNECTION_ID": self._statement.thread_specific}
        for index in indexes:
            token, keyword = words.tokens[index], words.keywords[index]
            if logged.get(keyword) or words.keywords[index - 1] in (".", *BEFORE_A_TABLE):
                continue
            if (
                keyword == "CURRENT_USER"
                or (keyword in _WITHOUT_ARGUMENTS and words.at(index + 1, "(", ")"))
                or (keyword in _WITH_ARGUMENTS and words.at(index + 1, "("))
                or (words.at(index, "ENCRYPT", "(") and len(words.items(index + 2)) == 1)  # with a random salt
            ):
                return f"{keyword}()"
            if keyword in self._unlike and words.at(index + 1, "("):
                return f"{keyword}(), which differs between the two servers' versions"
            if words.at(index, "NEXT", "VALUE", "FOR"):
                return "a sequence"
            if token.kind == Kind.VARIABLE and _OF_THE_SERVER.fullmatch(token.text):
                return token.text
        return ""


@cache
def _functions_unlike(source: Release | None, target: Release) -> frozenset[str]:
    return source.functions_unlike(target) if source else frozenset()
