"""Finds passwords and their hashes, in statements and in the server's own tables."""

import re
from collections.abc import Iterator
from typing import Final

from thl.events import Statement
from thl.mysql.charsets import statement_text
from thl.mysql.sql.editing import Edit, rewritten
from thl.mysql.sql.lexer import Kind, Token, tokens
from thl.tables import Column, Table

HIDDEN: Final = b"<secret>"  # unquoted, as in MySQL's own logs, so that no server would take it for a password

_TABLES: Final = frozenset({"user", "global_priv", "password_history", "servers", "slave_master_info"})
_COLUMNS: Final = frozenset(
    {"authentication_string", "password", "priv", "user_attributes", "user_password", "options"}
)
_WRITES: Final = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE"})
_BEFORE_A_PASSWORD: Final = frozenset({"BY", "AS", "USING", "PASSWORD", "REPLACE", "=", "("})
_OPTIONS: Final = frozenset({"MASTER_PASSWORD", "SOURCE_PASSWORD", "REMOTE_PASSWORD"})
_BEFORE_A_STATEMENT: Final = frozenset({";", "BEGIN", "ATOMIC", "THEN", "ELSE", "DO", "LOOP"})
_DML: Final = re.compile(rb"(?:\s|/\*[^!M](?>.*?\*/))*+(?:INSERT|REPLACE|UPDATE|DELETE)\s", re.IGNORECASE | re.DOTALL)
_HINTS: Final = (b"identified", b"password", b"pwd", b"://", b"challenge_response", b"mysql")
# Inside a string or a comment: SQL for PREPARE, and the login with which an engine reaches another server.
_SQL_IN_TEXT: Final = re.compile(rb"identified\s++(?:by|with|via)\s|set\s++password\s*+(?:=|for\s)", re.IGNORECASE)
_LOGIN_IN_TEXT: Final = re.compile(
    rb"""(?:password|pwd)\s*+(?:=|\\?"(?!$)|''|\\')|://[^/:@\s]*+:[^@]{1,256}+@""", re.IGNORECASE
)
_IN_ACCOUNT_COMMENT: Final = re.compile(rb"passw|pwd", re.IGNORECASE)
_DETAIL_CHARACTERS: Final = 4000


def holds_secrets(table: Table) -> bool:
    return table.schema == "mysql" and table.name in _TABLES


def is_secret(column: Column) -> bool:
    """Of a table that holds secrets. A column whose name is not known may be any."""
    return not column.name or column.name.lower() in _COLUMNS


def redacted(statement: Statement) -> Statement:
    """The statement with <secret> in place of each password and hash. The same object if it has none.

    What users write to their own tables is data, and stays.
    """
    lower = statement.sql.lower()
    hints = (b"mysql",) if _DML.match(lower) else _HINTS
    if statement.schema != "mysql" and not any(hint in lower for hint in hints):
        return statement
    edits = [Edit(start, end, HIDDEN) for start, end in _secrets(statement)]
    if not edits:
        return statement
    variables = tuple(each._replace(type=0, collation=45, value=HIDDEN) for each in statement.variables)
    return rewritten(statement, edits)._replace(variables=variables)


def error_detail(statement: Statement, said: str = "") -> str:
    """The statement as an error may show it, after what a server `said` of it. A syntax error quotes the text."""
    safe = redacted(statement)
    if safe is not statement:
        said = said.partition(" near '")[0]
    return f"{said}\n{statement_text(safe)[:_DETAIL_CHARACTERS]}".strip()


def _secrets(statement: Statement) -> Iterator[tuple[int, int]]:
    """Where each one stands, in order. A routine's body has many statements, and each is judged by itself."""
    sql, is_dml = statement.sql, bool(_DML.match(statement.sql))
    blank = Token(Kind.SYMBOL, "", 0, 0)
    earlier = last = blank  # the two tokens before this one
    clause = _Clause()
    was_secret = False
    for token in tokens(statement):
        if not is_dml and clause.hides_comment(sql[last.end : token.start]):
            yield last.end, token.start
        if token.keyword == ";":
            clause = _Clause()
        clause.note(earlier, last, token, statement.schema)
        if token.kind is Kind.STRING or (token.kind is Kind.NUMBER and not token.text.isdigit()):
            in_text = not is_dml and clause.hides_text(sql[token.start : token.end])
            clause.builds_sql |= in_text and clause.prepares
            was_secret = was_secret or in_text or clause.hides_after(earlier, last)  # 'a' 'b' is one string
        else:
            was_secret = token.kind is Kind.VARIABLE and clause.writes_secrets
        if was_secret:
            yield token.start, token.end
        earlier, last = last, token
    if not is_dml and clause.hides_comment(sql[last.end :]):
        yield last.end, len(sql)


class _Clause:
    """What the words so far say about the literals that follow, up to the end of one statement."""

    def __init__(self) -> None:
        self.writes_secrets = False  # it changes a table that holds them, so any value may be one
        self.prepares = False  # it may join strings into SQL
        self.builds_sql = False  # and that SQL has a password, which any later string may be
        self._on_accounts = False
        self._on_table = False
        self._writes = False
        self._grants = False
        self._authenticates = False

    def note(self, earlier: Token, last: Token, token: Token, schema: str) -> None:
        keyword = token.keyword
        self.prepares |= keyword in ("CONCAT", "CONCAT_WS", "|")
        self._on_table |= keyword == "TABLE"
        self._on_accounts |= keyword == "GRANT" or (
            keyword == "USER" and last.keyword in ("CREATE", "ALTER", "REPLACE")
        )
        if keyword in ("GRANT", "REVOKE"):
            self._grants = True
        elif keyword in _WRITES and last.keyword != "OR" and not self._grants:
            self._writes = True
        elif keyword in _BEFORE_A_STATEMENT:
            self._writes = False
        if (
            (last.keyword == "IDENTIFIED" and keyword in ("BY", "WITH", "VIA"))
            or (last.keyword == "SET" and keyword == "PASSWORD" and not self._writes)
            or keyword == "CHALLENGE_RESPONSE"
        ):
            self._authenticates = True
        if self._writes and token.is_name and token.text.lower() in _TABLES:
            self.writes_secrets |= (earlier.text if last.keyword == "." else schema).lower() == "mysql"

    def hides_comment(self, text: bytes) -> bool:
        return self.hides_text(text) or (self._on_accounts and bool(_IN_ACCOUNT_COMMENT.search(text)))

    def hides_text(self, text: bytes) -> bool:
        """A table's definition runs no SQL, and its comments may well say "identified by"."""
        return bool(_LOGIN_IN_TEXT.search(text) or (not self._on_table and _SQL_IN_TEXT.search(text)))

    def hides_after(self, earlier: Token, last: Token) -> bool:
        """Whether a literal after these two tokens is a secret."""
        if self.writes_secrets or self.builds_sql:
            return True
        if self._authenticates:
            return last.keyword in _BEFORE_A_PASSWORD or last.keyword.startswith("_") or last.keyword == "N"
        option = earlier if last.keyword == "=" else last
        return last.keyword == "PASSWORD" or option.keyword in _OPTIONS
