"""Packs JSON documents of a common shape by code that is generated for that shape.

Most documents of a column have the same keys and types. The code is made of our own templates and integers only. It
gives the same bytes as `pack_document`, which takes every document that it does not fit.
"""

import struct
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any, Final, NamedTuple

import orjson

from replicator.copy import json_documents as plain

_WORTH_IT: Final = 50  # documents with the same types
_MOST_VALUES: Final = 100
_MOST_SHAPES: Final = 1000
_PACKED_HERE: Final = b"@ABCDEFGH"  # the letters of the types that need no more than their parsed value
_MISFITS: Final = (ValueError, TypeError, AttributeError, struct.error)

_Packer = Callable[[Any], bytes]


class DocumentPacker:
    """Packs one column's documents, and learns their shapes."""

    def __init__(self) -> None:
        self._packers: dict[bytes, _Packer] = {}
        self._seen: Counter[bytes] = Counter()

    def pack(self, text: bytes, kinds: bytes) -> bytes:
        try:
            if packer := self._packers.get(kinds):
                return packer(orjson.loads(text))
            if len(kinds) <= _MOST_VALUES and len(self._seen) < _MOST_SHAPES:
                self._seen[kinds] += 1
                if self._seen[kinds] == _WORTH_IT and kinds[:1] in (b"A", b"B") and not kinds.strip(_PACKED_HERE):
                    self._packers[kinds] = _Generator(orjson.loads(text), kinds).packer()
        except _MISFITS:
            pass
        return plain.pack_document(text, kinds)


class _Value(NamedTuple):
    """Expressions for how one value is stored."""

    code: str  # of its type
    parts: list[str]  # its bytes, which follow the container's entries
    size: str = ""  # of those, unless there are never any
    entry: str = ""  # the value itself if it has 16 bits. By default its offset


class _Generator:
    """Writes the code for one shape. Value `m` is in `vm`, and the other names that end in `m` are of that value."""

    def __init__(self, document: Any, kinds: bytes) -> None:
        top = [document]
        places = zip(plain.places_of(top), kinds, strict=True)
        self._kinds = {(id(container), key): plain.KIND_OF[letter] for (container, key), letter in places}
        self._names: dict[str, Any] = {"stored": plain.stored, "sized": plain.sized, "unsigned": plain.unsigned}
        self._names |= {"double": struct.Struct("<d").pack, "int32": struct.Struct("<i").pack}
        self._names |= {"lengths": plain.SHORT_LENGTHS, "join": b"".join}
        self._lines: list[str] = []
        self._numbers = count(1)
        code, parts, _, _ = self._container(document, 0)
        self._lines.append(f"return join(({bytes([int(code)])!r}, {', '.join(parts)}))")

    def packer(self) -> _Packer:
        body = "".join(f"\n    {line}" for line in self._lines)
        exec(compile(f"def pack(v0):{body}", "<JSON codec>", "exec"), self._names)
        packer: _Packer = self._names["pack"]
        return packer

    def _container(self, value: Any, n: int) -> _Value:
        is_object, add = type(value) is dict, self._lines.append
        keys = tuple(value) if is_object else ()
        key_entries, key_text = plain.stored_keys(keys, 2)
        head = struct.Struct(f"<HH{len(key_entries)}s{'BH' * len(value)}{len(key_text)}s")
        self._names |= {f"keys{n}": [*keys], f"entries{n}": key_entries, f"text{n}": key_text, f"head{n}": head.pack}
        misfit = f"type(v{n}) is not dict or [*v{n}] != keys{n}" if is_object else f"type(v{n}) is not list"
        add(f"if {misfit}: raise ValueError")
        members = {key: next(self._numbers) for key in (keys if is_object else range(len(value)))}
        add(f"[{', '.join(f'v{m}' for m in members.values())}] = v{n}{'.values()' if is_object else ''}")
        offset, entries, parts = str(head.size), "", []
        for key, m in members.items():
            member = self._member(value[key], self._kinds[id(value), key], m, offset)
            entries += f"{member.code}, {member.entry or offset}, "
            parts += member.parts
            if member.size:
                add(f"end{m} = {offset} + {member.size}")
                offset = f"end{m}"
        opening = f"head{n}({len(value)}, {offset}, entries{n}, {entries}text{n})"
        return _Value("0" if is_object else "2", [opening, *parts], offset)

    def _member(self, value: Any, kind: str, m: int, offset: str) -> _Value:
        add = self._lines.append
        if kind in ("OBJECT", "ARRAY"):
            return self._container(value, m)
        if kind == "STRING":
            add(f"b{m} = v{m}.encode(); n = len(b{m}); b{m} = lengths[n] + b{m} if n < 128 else sized(b{m})")
            return _Value("12", [f"b{m}"], f"len(b{m})")
        if kind == "DOUBLE":
            return _Value("11", [f"double(v{m})"], "8")
        if kind == "INTEGER":
            add(f"if -32768 <= v{m} < 32768: t{m} = 5; e{m} = v{m} & 65535; b{m} = b''")
            add(f"elif -2147483648 <= v{m} < 2147483648: t{m} = 7; e{m} = {offset}; b{m} = int32(v{m})")
            add(f"else: t{m}, b{m} = stored(v{m}); e{m} = {offset}")
        elif kind == "UNSIGNED INTEGER":
            add(f"if v{m} < 65536: t{m} = 6; e{m} = v{m}; b{m} = b''")
            add(f"else: t{m}, b{m} = unsigned(v{m}); e{m} = {offset}")
        else:
            return _Value("4", [], entry=f"2 - v{m}" if kind == "BOOLEAN" else "0")
        return _Value(f"t{m}", [f"b{m}"], f"len(b{m})", f"e{m}")
