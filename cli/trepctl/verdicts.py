"""What a comparison found, as text, as JSON, or as the SQL that repairs it."""

import json
import sys
from itertools import chain
from typing import Any, Final

from appliers.mysql.server import quote
from cli.app import printable
from replicator.comparison import repair
from replicator.comparison.check import Check, Suspect
from replicator.comparison.rows import RowDifference
from replicator.comparison.shape import Shape

_KINDS: Final = ("missing", "extra", "different")
_VALUE_CHARACTERS: Final = 60


class Json:
    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows or sys.maxsize
        self.differing: list[dict[str, Any]] = []

    def add(self, suspect: Suspect) -> None:
        counts, rows = dict.fromkeys(_KINDS, 0), list[dict[str, Any]]()
        for difference in suspect.rows:
            counts[difference.kind] += 1
            if suspect.shape and len(rows) < self._max_rows:
                rows.append(_row(suspect.shape, difference))
        if suspect.definition or rows:
            schema, table = suspect.name
            self._found({"schema": schema, "table": table, "definition": suspect.definition, **counts, "rows": rows})

    def _found(self, table: dict[str, Any]) -> None:
        self.differing.append(table)

    def finish(self, target: str, check: Check) -> None:
        totals = {"seqno": check.seqno, "tables": check.tables, "rows": check.rows}
        print(json.dumps({"equal": not self.differing, "target": target, **totals, "differences": self.differing}))


class Text(Json):
    def _found(self, table: dict[str, Any]) -> None:
        super()._found(table)
        counts = [f"{table[kind]:,} {kind}" for kind in _KINDS if table[kind]]
        lines = [
            f"{table['schema']}.{table['table']}: " + ", ".join(["definition"] * bool(table["definition"]) + counts)
        ]
        lines += [f"  {line}" for line in table["definition"]]
        for row in table["rows"]:
            key = ", ".join(f"{name}={_brief(value)}" for name, value in row["key"].items())
            lines.append(f"  {row['kind']:<9}  {key}")
            for name, (ours, theirs) in row.get("columns", {}).items():
                lines.append(f"    {name}: {_brief(ours)} on the source, {_brief(theirs)} on the target")
        if more := sum(table[kind] for kind in _KINDS) - len(table["rows"]):
            lines.append(f"  and {more:,} more; -max-rows 0 names them all")
        print(*map(_one_line, lines), sep="\n", flush=True)

    def finish(self, target: str, check: Check) -> None:
        print(_summary(target, check, len(self.differing)))
        if self.differing:
            print("`trepctl check -repair` prints the SQL that repairs its rows.")


class Repair:
    def __init__(self) -> None:
        self.differing = 0

    def add(self, suspect: Suspect) -> None:
        first = next(suspect.rows, None)
        if not (first or suspect.definition):
            return
        if not self.differing:
            print(*repair.PREAMBLE, sep="\n")
        self.differing += 1
        print()
        if suspect.create:
            print(f"CREATE DATABASE IF NOT EXISTS {quote(suspect.name.schema)};\nUSE {quote(suspect.name.schema)};")
            print(f"{suspect.create.decode()};")
        for line in () if suspect.create else suspect.definition:
            _remark(f"{suspect.name}: {line}. Repair that by hand.")
        if first and suspect.shape:
            if suspect.has_triggers:
                _remark(f"{suspect.name} has triggers on the target, which this would fire. Drop them meanwhile.")
            for statement in repair.statements(suspect.shape, chain([first], suspect.rows)):
                print(statement)

    def finish(self, target: str, check: Check) -> None:
        print(f"-- {_one_line(_summary(target, check, self.differing))}")


def _remark(text: str) -> None:
    print(f"-- {_one_line(text)}")
    if not sys.stdout.isatty():
        print(f"Warning: {_one_line(text)}", file=sys.stderr)


def _summary(target: str, check: Check, differing: int) -> str:
    if differing:
        return (
            f"Target {target} differs from the source in {differing} of {check.tables} tables, at seqno {check.seqno}."
        )
    return f"Target {target} equals the source at seqno {check.seqno}: {check.tables} tables, {check.rows:,} rows."


def _row(shape: Shape, difference: RowDifference) -> dict[str, Any]:
    """A table without a key has its whole row as the key."""
    source, target = difference
    row, names = source or target or (), [column.name for column in shape.columns]
    found: dict[str, Any] = {"kind": difference.kind}
    found["key"] = {names[index]: shape.shown(index, row[index]) for index in shape.key or range(len(row))}
    if source and target:
        pairs = enumerate(zip(shape.comparable(source), shape.comparable(target), strict=True))
        changed = [index for index, (ours, theirs) in pairs if ours != theirs]
        found["columns"] = {names[i]: [shape.shown(i, source[i]), shape.shown(i, target[i])] for i in changed}
    return found


def _brief(value: str | None) -> str:
    if value is None:
        return "NULL"
    if value.isascii() and value.removeprefix("-").isdigit():
        return value
    return repr(value[:_VALUE_CHARACTERS]) + "..." * (len(value) > _VALUE_CHARACTERS)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
