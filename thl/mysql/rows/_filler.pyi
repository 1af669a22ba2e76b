from typing import Any

def fill(
    columns: bytes, operations: bytes, objects: tuple[object, ...], sides: int, parts: int, data: bytes, start: int, /
) -> list[Any]: ...
