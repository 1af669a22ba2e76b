"""What a comparison found, as text, as JSON, or as the SQL that repairs it."""

import json
import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any, Final

from cli.terminal import one_line, printable
from replicator.tools.verify.check import Check, Suspect
from replicator.tools.verify.object_check import Finding
from replicator.tools.verify.repair import Script
from replicator.tools.verify.rows import RowDifference
from replicator.tools.verify.shape import Shape
from thl.errors import ReplicatorError
from thl.mysql.sql import Name

_KINDS: Final = ("missing", "extra", "different")
_VALUE_CHARACTERS: Final = 60


class Verdict:
    """Hears of each target in turn: `begin`, its tables, its other objects, and `end`. It prints nothing itself."""

    def __init__(self) -> None:
        self.equal = True  # every target so far
        self._tables = self._objects = 0  # of this target, that differ
        self.differing: list[str] = []  # their names

    def begin(self, check: Check) -> None:
        self._tables = self._objects = 0
        self.differing = []

    def add_table(self, suspect: Suspect) -> None:
        raise NotImplementedError

    def _count_table(self, suspect: Suspect) -> None:
        self._tables += 1
        self.differing.append(str(suspect.name))

    def add_object(self, finding: Finding) -> None:
        self._objects += 1
        self.differing.append(f"{finding.key[0].lower()} {finding.name}")

    def end(self, check: Check) -> None:
        self.equal = self.equal and not (self._tables or self._objects)

    def fail(self, target: str, error: ReplicatorError) -> None:
        self.equal = False

    def finish(self, *, several: bool) -> None:
        pass

    def _summary(self, check: Check) -> str:
        others = f"{check.objects} views, routines, triggers and events"
        if not (self._tables or self._objects):
            counts = f"{check.tables} tables, {check.rows:,} rows" + (f", {others}" if check.objects else "")
            return f"Target {check.target_name} equals the source at seqno {check.seqno}: {counts}."
        counts = f"{self._tables} of {check.tables} tables" + (
            f" and {self._objects} of {others}" if self._objects else ""
        )
        return f"Target {check.target_name} differs from the source in {counts}, at seqno {check.seqno}."


class Json(Verdict):
    """One object. For a service with several MySQL targets, it lists an object for each."""

    def __init__(self, max_rows: int) -> None:
        super().__init__()
        self._max_rows = max_rows or sys.maxsize
        self._targets: list[dict[str, Any]] = []

    def begin(self, check: Check) -> None:
        super().begin(check)
        self._differences: list[dict[str, Any]] = []

    def add_table(self, suspect: Suspect) -> None:
        entry = _entry("table", suspect.name, suspect.definition)
        for difference in suspect.rows:
            entry[difference.kind] += 1
            if suspect.shape and len(entry["rows"]) < self._max_rows:
                entry["rows"].append(_row(suspect.shape, difference))
        if suspect.definition or entry["rows"]:
            self._count_table(suspect)
            self._found(entry)

    def add_object(self, finding: Finding) -> None:
        super().add_object(finding)
        self._found(_entry(finding.key[0].lower(), finding.name, finding.differences))

    def _found(self, entry: dict[str, Any]) -> None:
        self._differences.append(entry)

    def end(self, check: Check) -> None:
        super().end(check)
        totals = {"seqno": check.seqno, "tables": check.tables, "rows": check.rows, "objects": check.objects}
        lists = {"differences": self._differences, "notes": list(check.notes)}
        self._targets.append({"equal": not self._differences, "target": check.target_name, **totals, **lists})

    def fail(self, target: str, error: ReplicatorError) -> None:
        super().fail(target, error)
        self._targets.append({"equal": False, "target": target, "error": str(error)})

    def finish(self, *, several: bool) -> None:
        print(json.dumps({"equal": self.equal, "targets": self._targets} if several else self._targets[0]))


class Text(Json):
    """Lines for a person, each as soon as it is known."""

    def _found(self, entry: dict[str, Any]) -> None:
        counts = [f"{entry[kind]:,} {kind}" for kind in _KINDS if entry[kind]]
        kind = "" if entry["kind"] == "table" else f"{entry['kind']} "
        what = ["definition", *counts] if entry["definition"] else counts
        lines = [f"{kind}{entry['schema']}.{entry['table']}: {', '.join(what)}"]
        lines += [f"  {line}" for line in entry["definition"]]
        for row in entry["rows"]:
            key = ", ".join(f"{name}={_brief(value)}" for name, value in row["key"].items())
            lines.append(f"  {row['kind']:<9}  {key}")
            for name, (ours, theirs) in row.get("columns", {}).items():
                if ours == theirs:
                    lines.append(f"    {name}: {_brief(ours)} on both, with values of other types")
                else:
                    lines.append(f"    {name}: {_brief(ours)} on the source, {_brief(theirs)} on the target")
        if more := sum(entry[kind] for kind in _KINDS) - len(entry["rows"]):
            lines.append(f"  and {more:,} more; -max-rows 0 names them all")
        print(*map(one_line, lines), sep="\n", flush=True)

    def end(self, check: Check) -> None:
        super().end(check)
        for note in check.notes:
            print(f"Note: {one_line(note)}")
        print(self._summary(check), flush=True)
        if self._tables or self._objects:
            name = check.target_name
            print(f"`trepctl repair -target {name}` corrects rows.", end=" ")
            print(f"`trepctl check -target {name} -repair` prints the SQL that repairs it.", flush=True)

    def finish(self, *, several: bool) -> None:
        pass


class Repair(Verdict):
    """The script for one target, in UTF-8 whatever the locale, since it says so to the server."""

    def begin(self, check: Check) -> None:
        super().begin(check)
        self._script = Script(check.sides, check.scope.plans, check.stand_ins, printable, _remark)

    def add_table(self, suspect: Suspect) -> None:
        first = next(suspect.rows, None)
        if not (first or suspect.definition):
            return
        self._open_paragraph()
        self._count_table(suspect)
        if suspect.create:
            _write(self._script.table(suspect.name, suspect.create))
        else:
            _write(_remark(f"{suspect.name}: {line}. Repair that by hand.") for line in suspect.definition)
        if first and suspect.shape:
            if suspect.has_triggers:
                _write(
                    [_remark(f"{suspect.name} has triggers on the target, which this would fire. Drop them meanwhile.")]
                )
            _write(self._script.rows(suspect.shape, chain([first], suspect.rows)))

    def add_object(self, finding: Finding) -> None:
        self._open_paragraph()
        super().add_object(finding)
        title = f"{finding.key[0].capitalize()} {finding.name}"
        _write(_remark(f"{title}: {line}. Repair that by hand.") for line in finding.by_hand)
        for stored in finding.to_create:
            _write(self._script.replace(stored))

    def _open_paragraph(self) -> None:
        _write([""] if self._tables or self._objects else [*self._script.preamble(), ""])

    def end(self, check: Check) -> None:
        super().end(check)
        _write(f"-- {one_line(line)}" for line in [*check.notes, self._summary(check)])


def _write(lines: Iterable[str]) -> None:
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.buffer.flush()


def _remark(text: str) -> str:
    """A comment for the script, which a user who has redirected the script is shown too."""
    if not sys.stdout.isatty():
        print(f"Warning: {one_line(text)}", file=sys.stderr)
    return f"-- {one_line(text)}"


def _entry(kind: str, name: Name, definition: list[str]) -> dict[str, Any]:
    names = {"kind": kind, "schema": name.schema, "table": name.name}
    return {**names, "definition": definition, **dict.fromkeys(_KINDS, 0), "rows": []}


def _row(shape: Shape, difference: RowDifference) -> dict[str, Any]:
    """A table without a key has its whole row as the key."""
    source, target = difference
    row, names = source or target or (), [column.name for column in shape.columns]
    found: dict[str, Any] = {"kind": difference.kind}
    found["key"] = {names[index]: shape.shown(index, row[index]) for index in shape.key or range(len(row))}
    if source and target:
        changed = shape.changed(source, target)
        found["columns"] = {names[i]: [shape.shown(i, source[i]), shape.shown(i, target[i])] for i in changed}
    return found


def _brief(value: str | None) -> str:
    if value is None:
        return "NULL"
    if value.isascii() and value.removeprefix("-").isdigit():
        return value
    return repr(value[:_VALUE_CHARACTERS]) + ("..." if len(value) > _VALUE_CHARACTERS else "")
