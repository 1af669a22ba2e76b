"""Decides one conflict by the policy, or stops at it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import pymysql

from appliers.mysql.conflicts.policy import Policy
from appliers.mysql.conflicts.probes import Probe, Probes
from appliers.mysql.conflicts.record import Record
from appliers.mysql.conflicts.rows import Row, TargetRows
from thl.errors import ReplicatorError, RetryableError
from thl.mysql.client.errors import DUPLICATE_KEY, code_of
from thl.mysql.peers import Link, are_opposite_policies

_MOST_ATTEMPTS: Final = 50
_SHOWN_CHARACTERS: Final = 200
_KINDS: Final = {
    "changed": "the target's row is not as the source had it",
    "missing": "the target has no such row",
    "duplicate": "the target has a row with its key",
    "unique": "another row on the target has one of its unique values",
    "diverged": "the servers have ended with different versions of it",
}
_CHOOSE: Final = (
    'To let one side win, set on_conflict in both directions, such as "source" here and "target" there, and run '
    "`trepctl reload`."
)
_BY_HAND: Final = (
    "To settle it by hand, give both servers the same rows in sessions with sql_log_bin = 0, with the rest of this "
    "transaction, and run `trepctl online -skip-seqno N`."
)


@dataclass
class Conflict:
    """An incoming version of a row that the target cannot simply take. None stands for no row."""

    seqno: int
    rows: TargetRows
    kind: str
    key: Row
    before: Row | None
    incoming: Row | None
    present: Row | None
    rivals: list[Row]  # other rows of the target that hold a unique value of `incoming`

    def error(self, obstacle: str = "") -> ReplicatorError:
        shown: list[tuple[str, Row | None]] = [("The source had: ", self.before)] if self.before else []
        shown += [("The source has: ", self.incoming), ("The target has: ", self.present)]
        shown += [("The target has: ", rival) for rival in self.rivals]
        advice = f"on_conflict cannot settle it, since {obstacle}." if obstacle else _CHOOSE
        return ReplicatorError(
            f"Conflict on a row of {self.rows.table}: {_KINDS[self.kind]}. {advice} {_BY_HAND}",
            detail="\n".join(title + self._line(row) for title, row in shown),
            seqno=self.seqno,
        )

    def is_taken_since(self) -> bool:
        """Whether a new row is in the way of `incoming`. Finding no row locks nothing, so one may come at any time."""
        if not self.incoming:
            return False
        holder = self.rows.find(self.incoming)
        return bool((holder and not self.present) or self.rows.rivals(self.incoming, self.present))

    def _line(self, row: Row | None) -> str:
        if row is None:
            return "no such row"
        values = {name: "NULL" if value is None else value for name, value in self.rows.readable(row).items()}
        return ", ".join(
            f"{name}={text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + '...'}"
            for name, text in values.items()
        )


@dataclass
class Resolver:
    """Works inside the caller's transaction. Every version that loses goes to the record."""

    policy: Policy
    link: Link
    record: Record
    probes: Probes
    guarded_triggers: bool
    reshapes: bool  # the target has rules that change its tables
    source_wins_ties: Callable[[], bool]  # the other direction gives the opposite answer

    def resolve(self, conflict: Conflict, write: Callable[[], None]) -> None:
        """`write` makes the target's row the incoming one, once no rival is in the way."""
        rows = conflict.rows
        self.require_policy(conflict)
        contested: list[Row | None] = (
            [*conflict.rivals] if conflict.kind == "unique" else [conflict.present, *conflict.rivals]
        )
        stronger = [row for row in contested if not self._prefers_source(conflict, row)]
        if stronger:
            self._note(conflict, stronger[0], source_wins=False)
        else:
            self._take(conflict, contested, write)
        for row in (conflict.key, *conflict.rivals):
            self.probes.ask(rows, row)

    def require_policy(self, conflict: Conflict) -> None:
        table = conflict.rows.table
        if self.policy.stops:
            raise conflict.error()
        if not table.transactional:
            raise conflict.error("the table is not transactional")
        if self.link.loop == "ring":
            raise conflict.error("in a ring no service leads straight back, to confirm the outcome")
        if self.link.loop and self.reshapes:
            raise conflict.error("the target's rules make its tables differ from the source's")

    def answer(self, seqno: int, rows: TargetRows, probe: Probe) -> None:
        """Steps 2 to 4 of probes.py."""
        first_open = self.probes.first_open(rows, probe.key)
        conclusive = bool(first_open and probe.answers and probe.answers >= first_open)
        found, attempts = rows.find(probe.key), 0 if probe.agrees else probe.attempts
        present = found.row if found else None
        if conclusive:
            self.probes.close(rows, probe.key)
        if conclusive and not probe.agrees and not rows.are_equal(present, probe.row):
            rivals = rows.rivals(probe.row, present) if probe.row else []
            self._reconcile(Conflict(seqno, rows, "diverged", probe.key, None, probe.row, present, rivals), probe)
            found, attempts = rows.find(probe.key), attempts + 1
        must_ask = not probe.agrees if conclusive else bool(probe.answers) and not first_open
        if must_ask or probe.asks:
            differs = not rows.are_equal(found.row if found else None, probe.row)
            self.probes.send(rows, probe.key, found, asks=must_ask or differs, to=probe, attempts=attempts)

    def _reconcile(self, conflict: Conflict, probe: Probe) -> None:
        rows, incoming, present = conflict.rows, conflict.incoming, conflict.present
        self.require_policy(conflict)
        if not are_opposite_policies(self.policy.text, probe.policy):
            raise conflict.error(f'it is "{self.policy.text}" here and "{probe.policy}" in the other direction')
        if probe.attempts >= _MOST_ATTEMPTS:
            raise conflict.error(f"the row still differs after {_MOST_ATTEMPTS} attempts")
        if not self._prefers_source(conflict, present):
            return  # our reply makes the other side take our row
        if all(self._prefers_source(conflict, rival) for rival in conflict.rivals):
            if incoming and not (probe.exact and rows.fits(incoming)):
                raise conflict.error("only the binlog could carry that row exactly")
            self._require_plain_sql(conflict, deletes=incoming is None)
            if incoming:
                self._take(conflict, [present, *conflict.rivals], lambda: rows.put(incoming, present))
            elif present:
                self._take(conflict, [present], lambda: rows.delete(present))
        for rival in conflict.rivals:
            self.probes.ask(rows, rival)

    def _take(self, conflict: Conflict, losers: list[Row | None], write: Callable[[], None]) -> None:
        for rival in conflict.rivals:
            self._require_plain_sql(conflict, deletes=True)
            conflict.rows.delete(rival)
        try:
            write()
        except pymysql.Error as error:
            if code_of(error) in DUPLICATE_KEY and conflict.is_taken_since():
                message = f"A value in {conflict.rows.table} was taken on the target while a conflict was settled."
                raise RetryableError(message) from None
            raise
        for loser in losers:
            self._note(conflict, loser, source_wins=True)

    def _require_plain_sql(self, conflict: Conflict, *, deletes: bool) -> None:
        """What a trigger or a cascade wrote would be in no record, and would not reach the other server."""
        table = conflict.rows.table
        if table.has_triggers and not self.guarded_triggers:
            raise conflict.error("that takes SQL which would fire the table's triggers")
        if deletes and conflict.rows.delete_cascades():
            raise conflict.error("deleting a row would cascade to others")

    def _prefers_source(self, conflict: Conflict, present: Row | None) -> bool:
        return self.policy.prefers_source(
            conflict.rows.table, conflict.incoming, present, on_tie=self.source_wins_ties()
        )

    def _note(self, conflict: Conflict, present: Row | None, *, source_wins: bool) -> None:
        kind = "unique" if present in conflict.rivals else conflict.kind
        self.record.add(conflict.seqno, conflict.rows, kind, conflict.incoming, present, source_wins=source_wins)
