"""A cursor over a statement's tokens, for parsers that look a few words ahead."""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from thl.events import Statement
from thl.mysql.sql.lexer import Kind, Token, tokens


class Name(NamedTuple):
    """The name of a table, another object of a database, or a database."""

    schema: str
    name: str  # "" for the database itself

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.name else self.schema

    def lower(self) -> "Name":
        """As a server with lower_case_table_names compares it."""
        return Name(self.schema.lower(), self.name.lower())


class UnreadableError(Exception):
    """The statement is not what the parser expected. The message holds none of its text."""


class TokenReader:
    """A place in a statement's tokens. Its methods raise UnreadableError where the text is not as they expect."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.offset = 0  # the end of the last token passed
        self._tokens = tokens(statement)
        self._ahead: deque[Token] = deque()
        self._end = Token(Kind.SYMBOL, "", len(statement.sql), len(statement.sql))

    def peek(self, distance: int = 0) -> Token:
        """Past the end, an empty symbol."""
        while len(self._ahead) <= distance:
            self._ahead.append(next(self._tokens, self._end))
        return self._ahead[distance]

    @property
    def done(self) -> bool:
        return self.peek() is self._end or self.peek().keyword == ";"

    def next(self) -> Token:
        if self.peek() is self._end:
            raise UnreadableError("it ends early")
        token = self._ahead.popleft()
        self.offset = token.end
        return token

    def at(self, *keywords: str) -> bool:
        """Whether these keywords come next, in this order."""
        if self.peek().keyword != keywords[0]:  # as it mostly is not
            return False
        return all(self.peek(distance).keyword == keyword for distance, keyword in enumerate(keywords))

    def take(self, *keywords: str) -> bool:
        """Passes these keywords, if they all come next."""
        found = self.at(*keywords)
        if found:
            for _ in keywords:
                self.next()
        return found

    def take_any(self, *choices: str) -> str:
        """Passes and returns the next keyword, if it is one of these."""
        return self.next().keyword if self.peek().keyword in choices else ""

    def expect(self, *keywords: str) -> None:
        if not self.take(*keywords):
            raise self.unexpected()

    def unexpected(self) -> UnreadableError:
        return UnreadableError(f"unknown syntax at byte {self.peek().start}")

    def identifier(self) -> str:
        if not self.peek().is_name:
            raise self.unexpected()
        return self.next().text

    def name(self, schema: str | None = None) -> Name:
        """An object's name, in `schema` or the statement's own unless it says otherwise."""
        self.take(".")
        first = self.identifier()
        if self.at(".") and not self.at(".", "*"):
            self.next()
            return Name(first, self.identifier())
        return Name(self.statement.schema if schema is None else schema, first)

    def written_name(self) -> tuple[Name, bytes]:
        """As `name`, and the text in which the statement has it."""
        start, name = self.peek().start, self.name()
        return name, self.statement.sql[start : self.offset]

    def skip(self) -> None:
        """Passes one token, or a whole group in parentheses."""
        depth = int(self.next().keyword == "(")
        while depth:
            keyword = self.next().keyword
            depth += (keyword == "(") - (keyword == ")")

    def skip_to(self, keywords: Container[str]) -> None:
        """Stops before the first of these keywords outside parentheses, or at the end."""
        while not self.done and self.peek().keyword not in keywords:
            self.skip()

    def skip_past(self, *keywords: str) -> Token:
        """Passes and returns the first of these keywords outside parentheses."""
        self.skip_to(keywords)
        return self.next()

    def skip_settings(self) -> None:
        """Passes MariaDB's SET STATEMENT ... FOR."""
        while self.take("SET", "STATEMENT"):
            self.skip_past("FOR")

    def skip_wait(self) -> None:
        """Passes MariaDB's WAIT n or NOWAIT."""
        if self.take_any("WAIT", "NOWAIT") == "WAIT":
            self.next()
