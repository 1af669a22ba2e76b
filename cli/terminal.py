"""Text for a terminal: harmless whatever a server or a file put into it, and set in columns."""

import re
from collections.abc import Container, Iterable, Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text that cannot steer a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Text that can neither steer a terminal nor pose as another line or field of the output."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", "\\t")


def aligned(rows: Iterable[Sequence[str]], *, right: Container[int] = (), gap: str = "  ") -> list[str]:
    """One line for each row, all equally wide on a terminal. `right` has the indexes of the columns of numbers."""
    from rich.cells import cell_len  # slow to import, and most commands print no table

    table = [list(map(one_line, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in right else cell + padding

    return [gap.join(padded(index, cell) for index, cell in enumerate(row)) for row in table]


def counted(count: int, noun: str) -> str:
    """As "1 problem" or "2,000 problems"."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"
