"""JSON values in a comparison. Their text does not tell a decimal from a double, or a date from a string."""

import json
from contextlib import suppress
from decimal import MAX_PREC, Context, Decimal
from typing import Final, NamedTuple

from replicator.copy.json_documents import MOST_VALUES_57, UNTOLD, kinds_expression, pack_document
from thl.errors import ReplicatorError
from thl.mysql.client.server import Server
from thl.mysql.rows import Json
from thl.mysql.rows.json_binary import parse_json
from thl.mysql.rows.json_text import from_text

_EXACT: Final = Context(prec=MAX_PREC)


class Document(NamedTuple):
    """A value of a JSON column, as a server gives it."""

    text: bytes
    kinds: bytes  # a letter for the type of each value in it; none for MariaDB's JSON, which is text

    def typed(self) -> Json:
        try:
            return parse_json(pack_document(self.text, self.kinds)) if self.kinds else from_text(self.text)
        except ValueError as error:
            raise ReplicatorError(f"MySQL's JSON type cannot hold one of its values, since {error}") from None


def kinds_sql(column: str, server: Server) -> str:
    """The letters of a document. Unlike a snapshot's, those of 5.7 and of later versions agree on JSON's null."""
    return f"REPLACE(CAST({kinds_expression(column, server.version)} AS BINARY), '@', 'G')"


def comparable(document: Document, servers: tuple[Server, Server]) -> object:
    """Equal for equal documents, on servers that print them differently too."""
    if len({(server.family, server.version < (8,)) for server in servers}) == 1:
        return document
    if document.kinds not in (b"", UNTOLD) and len(document.kinds) <= MOST_VALUES_57:
        with suppress(ValueError):
            return pack_document(*document)
    return _comparable_text(document.text)


def have_equal_numbers(one: Document, other: Document) -> bool:
    """As MySQL compares them, to which 1, 1.0 and 1e0 are the same."""
    return bool(json.loads(one.text, parse_int=float) == json.loads(other.text, parse_int=float))


def _comparable_text(text: bytes) -> object:
    """Only its members and numbers count. MySQL respaces and reorders the text that MariaDB keeps as it was written."""
    try:
        return json.dumps(json.loads(text, parse_float=_number, parse_int=_number), sort_keys=True)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _number(digits: str) -> dict[str, str]:
    """Apart from any string, and with every digit."""
    return {"\0number": str(Decimal(digits).normalize(_EXACT) or 0)}
