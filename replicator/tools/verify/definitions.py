"""How two definitions of a table differ."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from replicator.copy.inventory import Inventory
from replicator.tools.verify.planned import PlannedTable
from replicator.tools.verify.side import Side
from thl.events import Statement
from thl.mysql.client.catalogue import TargetColumn, TargetTable
from thl.mysql.client.listing import Listed
from thl.mysql.client.server import query, quote
from thl.mysql.comparison import missing_columns, moved_columns

_DISPLAY_WIDTH: Final = re.compile(r"(?:(?<=int)|(?<=year))\(\d+\)| /\*.*\*/")
# Even a server's own replica may differ from it in these.
_INCIDENTAL: Final = re.compile(r" AUTO_INCREMENT=\d+| CHARACTER SET \w+(?= COLLATE)|,$")
_NAME: Final = r"`(?>(?:[^`]|``)+)`"
_INDEX: Final = re.compile(r"(?:FULLTEXT |SPATIAL |VECTOR )?KEY ")
_INDEX_PARTS: Final = re.compile(rf"(\w+ )?KEY {_NAME} (?:USING \w+ )?\(((?:{_NAME}(?:\(\d+\))?(?: DESC)?,? ?)*)")
_FOREIGN_KEY: Final = re.compile(rf"CONSTRAINT {_NAME} (FOREIGN KEY .*)")
_DEFAULT_RULE: Final = re.compile(r" ON (?:DELETE|UPDATE) (?:RESTRICT|NO ACTION)")


class Differences(NamedTuple):
    """What is wrong with the target's definition, and the indexes that only it has, which change no result."""

    faults: list[str]
    extra_indexes: list[str]


def create_statement(side: Side, listed: Listed) -> Statement:
    """As a snapshot has it, with the labels and defaults that the server's own text spoils."""
    return Inventory(side.raw, side.server).table(listed).statement


def differences(
    source: Side, target: Side, planned: PlannedTable, create: Statement, theirs: TargetTable
) -> Differences:
    """Releases word a definition differently, so between two of them only columns, keys and indexes are compared.

    The same goes for a table whose columns the target's rules change. `create` is the source's, from `shown`.
    """
    ours = planned.table
    create = planned.statement(create)  # it raises if a row would show a hidden value
    if found := list(_columns_and_keys(ours, theirs, across=source.server.family is not target.server.family)):
        return Differences(found, [])
    gist = (
        _with_folded_names
        if source.is_same_release(target) and not planned.plan.changes_columns
        else _index_or_foreign_key
    )
    here = {gist(line): line for line in _lines(create, ours) if gist(line)}
    there = {gist(line): line for line in _lines(shown(target, theirs), theirs) if gist(line)}
    missing = [f"only the source has: {line}" for key, line in here.items() if key not in there]
    extra = [line for key, line in there.items() if key not in here]
    return Differences(
        missing + [f"only the target has: {line}" for line in extra if not _INDEX.match(line)],
        [line for line in extra if _INDEX.match(line)],
    )


def shown(side: Side, table: TargetTable) -> Statement:
    text = query(side.raw, f"SHOW CREATE TABLE {quote(table.schema, table.name)}")[0][1]
    return Statement(text, table.schema, side.server.family, 0, {})


def _lines(create: Statement, table: TargetTable) -> list[str]:
    """A column's collation is listed apart, as a server prints it or not by how the table was made."""
    text = create.sql.decode(errors="backslashreplace").replace(f"REFERENCES {quote(table.schema)}.", "REFERENCES ")
    extra = [quote(column.name) for column in table.extra_columns]
    lines = [_INCIDENTAL.sub("", line.strip()) for line in text.split("\n")[1:]]
    lines = [line for line in lines if _INDEX.match(line) or not any(name in line for name in extra)]
    collations = [
        f"column `{column.name}` with collation {column.collation}" for column in table.columns if column.collation
    ]
    plain = [re.sub(r" COLLATE \w+", "", line, count=1) if line.startswith("`") else line for line in lines]
    return [*plain, *collations]


def _with_folded_names(line: str) -> str:
    return re.sub(_NAME, lambda name: name[0].lower(), line)


def _index_or_foreign_key(line: str) -> str:
    """What every release prints alike of one. Blank for any other line."""
    line = " ".join(line.split())
    if _INDEX.match(line) and (index := _INDEX_PARTS.match(line)):
        return f"{index[1] or ''}KEY {index[2].replace(' DESC', '').replace(', ', ',')}".lower()
    foreign_key = _FOREIGN_KEY.match(line)
    return _DEFAULT_RULE.sub("", foreign_key[1]).lower() if foreign_key else ""


def _columns_and_keys(ours: TargetTable, theirs: TargetTable, *, across: bool) -> Iterator[str]:
    here, there = ({column.name.lower(): column for column in table.columns} for table in (ours, theirs))
    names = [column.name for column in ours.columns], [column.name for column in theirs.columns]
    yield from missing_columns(*names)
    if any(moved_columns(*names)):
        yield "the columns are in another order on the target"
    for name in [name for name in here if name in there]:
        if (one := _declared(here[name], across)) != (other := _declared(there[name], across)):
            yield f"column `{here[name].name}` is {one} on the source and {other} on the target"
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
        return ", ".join(quote(table.columns[index].name.lower()) for index in key)

    primary = [f"PRIMARY KEY ({listed(table.primary_key)})"] if table.primary_key else []
    return primary + [f"UNIQUE KEY ({listed(key)})" for key in table.unique_keys]
