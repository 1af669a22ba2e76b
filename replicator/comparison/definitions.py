"""How two definitions of a table differ."""

import re
from collections.abc import Iterator
from typing import Final

from appliers.mysql.catalogue import TargetColumn, TargetTable
from appliers.mysql.server import query, quote
from replicator.comparison.side import Side
from thl.sql import Name

_DISPLAY_WIDTH: Final = re.compile(r"(?:(?<=int)|(?<=year))\(\d+\)| /\*.*\*/")
# Even a server's own replica may differ from it in these.
_INCIDENTAL: Final = re.compile(r" AUTO_INCREMENT=\d+| CHARACTER SET \w+(?= COLLATE)|,$")


def create_statement(side: Side, name: Name) -> bytes:
    statement: bytes = query(side.raw, f"SHOW CREATE TABLE {quote(*name)}")[0][1]
    return statement


def differences(source: Side, target: Side, ours: TargetTable, theirs: TargetTable) -> list[str]:
    """Servers of different versions word a definition differently, so only its columns and unique keys are compared."""
    if found := list(_columns_and_keys(ours, theirs, across=source.server.family is not target.server.family)):
        return found
    if (source.server.family, source.server.version) != (target.server.family, target.server.version):
        return []
    here, there = (_lines(side, ours) for side in (source, target))
    return [
        *(f"only the source has: {line}" for line in here if line not in there),
        *(f"only the target has: {line}" for line in there if line not in here),
    ]


def _lines(side: Side, table: TargetTable) -> dict[str, None]:
    """A column's collation is left out, as a server prints it or not by how the table was made."""
    text = create_statement(side, Name(table.schema, table.name)).decode(errors="backslashreplace")
    lines = [_INCIDENTAL.sub("", line.strip()) for line in text.split("\n")[1:]]
    collations = [
        f"column `{column.name}` with collation {column.collation}" for column in table.columns if column.collation
    ]
    plain = [re.sub(r" COLLATE \w+", "", line, count=1) if line.startswith("`") else line for line in lines]
    return dict.fromkeys([*plain, *collations])


def _columns_and_keys(ours: TargetTable, theirs: TargetTable, *, across: bool) -> Iterator[str]:
    here, there = ({column.name: column for column in table.columns} for table in (ours, theirs))
    yield from (f"column `{name}` is missing on the target" for name in here if name not in there)
    yield from (f"column `{name}` is only on the target" for name in there if name not in here)
    if here.keys() == there.keys() and list(here) != list(there):
        yield "the columns are in another order on the target"
    for name in [name for name in here if name in there]:
        if (one := _declared(here[name], across)) != (other := _declared(there[name], across)):
            yield f"column `{name}` is {one} on the source and {other} on the target"
    keys, other_keys = _keys(ours), _keys(theirs)
    yield from (f"only the source has {key}" for key in keys if key not in other_keys)
    yield from (f"only the target has {key}" for key in other_keys if key not in keys)


def _declared(column: TargetColumn, across: bool) -> str:
    kind = _DISPLAY_WIDTH.sub("", column.sql_type).replace("geometrycollection", "geomcollection")
    if column.charset not in (None, "binary"):
        kind += f" in {column.charset}"
    if across and kind == "json":  # as MariaDB has it
        kind = "longtext in utf8mb4"
    return kind + " NOT NULL" * (not column.nullable) + " GENERATED" * column.generated


def _keys(table: TargetTable) -> list[str]:
    def listed(key: tuple[int, ...]) -> str:
        return ", ".join(quote(table.columns[index].name) for index in key)

    primary = [f"PRIMARY KEY ({listed(table.primary_key)})"] if table.primary_key else []
    return primary + [f"UNIQUE KEY ({listed(key)})" for key in table.unique_keys]
