"""SQL that tells the types inside JSON documents of common shapes, without a walk through each document.

A document has a sample's shape if each of its containers has the sample's length, and each of the sample's values is
there with the same type. It then has no other value, so the sample's letters are its own.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from replicator.copy.json_documents import KIND_OF, places_of
from thl.mysql.client.server import Connection, query

_SAMPLES: Final = 32
_LEAST_SAMPLES: Final = 4  # of one shape
_SAMPLE_BYTES: Final = 4000
_MOST_VALUES: Final = 100
_PLAIN_KEY: Final = re.compile(r"[\w $./:@-]+")


def with_shortcuts(connection: Connection, column: str, kinds: str, scan: str) -> str:
    """An expression with the value of `kinds` for any document, which is quick for those like the scan's first ones."""
    is_small = f"LENGTH({column}) < {_SAMPLE_BYTES}"
    items = f"IF({is_small}, CAST({column} AS BINARY), NULL), IF({is_small}, {kinds}, NULL)"
    samples = query(connection, f"SELECT {items} FROM {scan} LIMIT {_SAMPLES}")
    shapes = Counter(_shortcut(column, text, letters) for text, letters in samples if text)
    cases = [case for case, count in shapes.most_common() if case and count >= _LEAST_SAMPLES]
    return f"CASE {' '.join(cases)} ELSE {kinds} END" if cases else kinds


def _shortcut(column: str, text: bytes, letters: bytes) -> str:
    """A branch of a CASE. Blank if the document is too large for one, or has a key that a path would have to escape."""
    top = [json.loads(text.decode(errors="replace"))]
    places = places_of(top)
    keys = (key for _, key in places if isinstance(key, str))
    if len(places) != len(letters) or len(places) > _MOST_VALUES or not all(map(_PLAIN_KEY.fullmatch, keys)):
        return ""
    kinds = {(id(container), key): KIND_OF[letter] for (container, key), letter in zip(places, letters, strict=True)}

    def conditions(container: Any, key: str | int, path: str) -> Iterator[str]:
        value, literal = container[key], f"_utf8mb4 X'{path.encode().hex()}'"
        if isinstance(value, dict | list):
            yield f"JSON_LENGTH({column}, {literal}) = {len(value)}"
        if not (value and isinstance(value, dict)):  # only an object has members
            yield f"JSON_TYPE(JSON_EXTRACT({column}, {literal})) = '{kinds[id(container), key]}'"
        if isinstance(value, dict):
            for name in value:
                yield from conditions(value, name, f'{path}."{name}"')
        elif isinstance(value, list):
            for index in range(len(value)):
                yield from conditions(value, index, f"{path}[{index}]")

    return f"WHEN {' AND '.join(conditions(top, 0, '$'))} THEN '{letters.decode()}'"
