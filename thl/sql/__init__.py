"""Just enough SQL to tell what a logged statement does, and to which objects."""

from thl.sql.lexer import Kind, Token, sql_mode, tokens
from thl.sql.reader import Name, Reader, UnreadableError
from thl.sql.summary import Summary, summarize

__all__ = ["Kind", "Name", "Reader", "Summary", "Token", "UnreadableError", "sql_mode", "summarize", "tokens"]
