"""The tests that every applier must pass. Subclass `ApplierContract` in a pytest file, under a name that starts `Test`.

They insert rows into `contract.item (id INT NOT NULL PRIMARY KEY)`. Each test needs a new, empty target.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import ClassVar, Final

from appliers.interface import Applier, Batch, Checkpoint
from thl.errors import ReplicatorError, RetryableError
from thl.events import INSERT, STATEMENT_END, Change, Event, Rows, Statement
from thl.mysql.rows import parse_table_map
from thl.position import Position
from thl.tables import Family

_SERVER: Final = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
_TIME: Final = 1_700_000_000
_START: Final = Checkpoint(-1, 0, "a" * 32, "b" * 32, "", "", 0.0, Position("mysql-bin.000001", 4, "", _SERVER))
_UNNAMED: Final = parse_table_map(b"\1\0\x08contract\0\x04item\0\1\3\0\0", Family.MYSQL)
_ITEM: Final = replace(_UNNAMED, columns=(_UNNAMED.columns[0]._replace(name="id", unsigned=False),), key=(0,))


class ApplierContract(ABC):
    """The tests of one applier. A subclass says how to make it, and how to read its target."""

    exactly_once: ClassVar[bool] = False  # rows are stored together with their checkpoint, so none comes twice
    fences: ClassVar[bool] = False  # of two appliers of one target, only one can write

    @abstractmethod
    def new_applier(self) -> Applier:
        """Another applier of this test's target, not yet opened."""

    @abstractmethod
    def delivered(self) -> list[int]:
        """The id of each row that the target has, in the order of arrival."""

    @contextmanager
    def _resumed(self) -> Iterator[tuple[Applier, Checkpoint]]:
        """As the service starts a target."""
        with closing(self.new_applier()) as applier:
            applier.open()
            start = applier.checkpoint or _START
            _apply(applier, start)
            applier.flush()
            yield applier, start

    def _stored(self) -> Checkpoint | None:
        with closing(self.new_applier()) as applier:
            applier.open()
            return applier.checkpoint

    def _expect(self, *ids: int) -> None:
        found = self.delivered()
        assert (found if self.exactly_once else [*dict.fromkeys(found)]) == [*ids], f"has rows {found}, not {[*ids]}"

    def test_a_new_target_has_no_checkpoint(self) -> None:
        assert self._stored() is None

    def test_closing_needs_no_opening(self) -> None:
        self.new_applier().close()
        self._expect()

    def test_what_was_flushed_is_there_with_its_checkpoint(self) -> None:
        with self._resumed() as (applier, start):
            end = _apply(
                applier, _apply(applier, start, _event(0, _rows(1, 2)), _event(1, _rows(3))), _event(2, _rows(4))
            )
            applier.flush()
            assert applier.checkpoint == end, "flush must bring `checkpoint` up to date"
        assert self._stored() == end, "open must load the checkpoint as it was given"
        self._expect(1, 2, 3, 4)

    def test_the_checkpoint_moves_without_changes(self) -> None:
        with self._resumed() as (applier, start):
            filtered = _apply(applier, start, _event(0))
            end = filtered._replace(position=filtered.position._replace(file="mysql-bin.000002", offset=4))
            applier.apply(Batch(filtered, [], end))
            applier.flush()
        assert self._stored() == end, "a batch without changes, or without events, still has a checkpoint to store"

    def test_it_takes_statements(self) -> None:
        statement = Statement(b"CREATE TABLE other (id INT PRIMARY KEY)", "contract", Family.MYSQL, _TIME, {})
        with self._resumed() as (applier, start):
            end = _apply(applier, start, _event(0, statement), _event(1, _rows(1)))
            applier.flush()
        assert self._stored() == end
        self._expect(1)

    def test_the_checkpoint_is_never_ahead_of_the_rows(self) -> None:
        events = [_event(seqno, _rows(seqno)) for seqno in range(3)]
        with self._resumed() as (applier, start):
            _apply(applier, _apply(applier, start, *events[:2]), events[2])
        with self._resumed() as (applier, start):
            _apply(applier, start, *events[start.seqno + 1 :])
            applier.flush()
        self._expect(0, 1, 2)

    def test_a_transaction_that_was_cut_short_comes_again_whole(self) -> None:
        first, second = (_event(1, _rows(n, n + 1))._replace(fragno=n // 4, last_frag=False) for n in (2, 4))
        with self._resumed() as (applier, start):
            whole = _apply(applier, start, _event(0, _rows(1)))
            _apply(applier, whole, first)
            applier.flush()
        with self._resumed() as (applier, start):
            assert start == whole, "the checkpoint must stay at the last whole transaction"
            for fragment in (first, second, _event(1)._replace(fragno=2)):
                start = _apply(applier, start, fragment)
            applier.flush()
        assert self._stored() == start
        self._expect(1, 2, 3, 4, 5)

    def test_an_operator_can_move_the_checkpoint_back_and_reset_it(self) -> None:
        with self._resumed() as (applier, start):
            earlier = _apply(applier, start, _event(0))
            _apply(applier, earlier, _event(1))
            applier.flush()
        with closing(self.new_applier()) as applier:
            applier.open()
            applier.move(earlier)
        assert self._stored() == earlier
        if type(applier).reset is not Applier.reset:
            with closing(self.new_applier()) as applier:
                applier.open()
                applier.reset()
            assert self._stored() is None

    def test_a_second_applier_repeats_nothing_and_loses_nothing(self) -> None:
        """One that fences may refuse the newcomer or shut out the old one. Of any other, one is open at a time."""
        events = [_event(seqno, _rows(seqno)) for seqno in range(2)]
        with self._resumed() as (old, before):
            if self.fences:
                with suppress(RetryableError), self._resumed() as (new, start):
                    _apply(new, start, *events)
                    new.flush()
            with suppress(ReplicatorError):
                _apply(old, before, events[0])
                old.flush()
        with self._resumed() as (applier, start):
            _apply(applier, start, *events[start.seqno + 1 :])
            applier.flush()
        assert self.delivered() == [0, 1]


def _rows(*ids: int) -> Rows:
    data = b"\1\1" + b"".join(struct.pack("<Bi", 0, each) for each in ids)
    return Rows(_ITEM, INSERT, STATEMENT_END, _TIME, data, len(data))


def _event(seqno: int, *changes: Change) -> Event:
    start, gtid = 100 * (seqno + 1), f"{_SERVER}:{seqno + 1}"
    return Event(seqno, 0, True, 0, _TIME, "db1", 1, "mysql-bin.000001", start, start + 100, 0, -1, gtid, changes, None)


def _apply(applier: Applier, before: Checkpoint, *events: Event) -> Checkpoint:
    applier.apply(Batch(before, events, after := before.after(events)))
    return after
