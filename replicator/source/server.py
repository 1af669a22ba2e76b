"""One source server: what its binlog holds, and whether we can go on from a position in it."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Final, Self

import pymysql

from replicator.source.dump import Dump
from thl.errors import ReplicatorError
from thl.gtid import GtidSet
from thl.mysql.binlog import codes
from thl.mysql.binlog.format import parse_format
from thl.mysql.binlog.gtids import parse_mariadb_gtid, parse_mysql_gtid, unpack_set
from thl.mysql.binlog.offsets import end_of
from thl.mysql.client.login import Login, connect
from thl.mysql.client.server import identify, query
from thl.position import Position
from thl.tables import Family

_QUERY_TIMEOUT_S: Final = 120
_NUMBERED_GTIDS: Final = (codes.GTID, codes.TAGGED_GTID)
# As SHOW BINLOG EVENTS names them
_QUIET: Final = {
    "format_desc",
    "previous_gtids",
    "gtid_list",
    "binlog_checkpoint",
    "start_encryption",
    "rotate",
    "stop",
}
_BETWEEN_TRANSACTIONS: Final = {*_QUIET, "gtid", "anonymous_gtid", "gtid_tagged_log_event", "incident"}
_FRAMING: Final = frozenset([codes.ROTATE, codes.FORMAT_DESCRIPTION])
START_OVER: Final = 'copy the data again with start = "snapshot" and an empty THL directory'


def refuse_unfinished_snapshot(position: Position) -> None:
    if position.in_snapshot:
        raise ReplicatorError(
            "A snapshot was loaded only in part, and the THL no longer has the rest. Bring back the THL that it was "
            "loaded from. Or drop the copied tables on the targets, run `trepctl reset`, and go online to copy again."
        )


def require_created(position: Position, created: int, address: str) -> None:
    if position.created not in (0, created):
        raise ReplicatorError(
            f"{position.file} on {address} is not the file of that name that the THL was reading: the binlog "
            f"was reset. Changes may be missing, so {START_OVER}."
        )


class Source:
    """A connection to one source server. `pulse` is called throughout long scans, and may raise to end one."""

    def __init__(self, login: Login, server_id: int | None = None, pulse: Callable[[], None] = lambda: None) -> None:
        self.login, self.pulse = login, pulse
        # A server drops a replica when another takes its id, so each reader picks its own.
        self._server_id = server_id or random.randrange(2**31, 2**32)
        self.connection = connect(login, read_timeout=_QUERY_TIMEOUT_S)
        try:
            self.server = identify(self.connection)
        except BaseException:
            self.connection.abort()  # or its link watch would keep it open
            raise
        self._is_mariadb = self.server.family is Family.MARIADB

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.connection.open:
            self.connection.close()

    def dump(self, start: Position, *, with_queries: bool = False) -> Dump:
        return Dump(self.login, self._server_id, start, with_queries=with_queries)

    def _value(self, expression: str, *arguments: object) -> str:
        return str(query(self.connection, f"SELECT {expression}", *arguments)[0][0])

    @property
    def has_gtids(self) -> bool:
        return self._is_mariadb or self._value("@@global.gtid_mode") == "ON"

    def clock(self) -> float:
        """The time there, in seconds since 1970."""
        return float(self._value("@@timestamp"))

    def current_position(self) -> Position:
        """Where the binlog ends now, without its GTIDs."""
        status = query(self.connection, self.server.show_binlog_status)
        if not status:
            raise ReplicatorError(
                f"The binlog is switched off on {self.login.address}. Set log_bin and server_id there, and restart it."
            )
        return Position(status[0][0], status[0][1], server=self.server.identity)

    def _files(self) -> dict[str, int]:
        return {name: size for name, size, *_ in query(self.connection, "SHOW BINARY LOGS")}

    def starting_position(self, start: str) -> Position:
        """The position that a `start` setting means."""
        end = self.current_position()
        if start == "current":
            return self.position_at(end.file, end.offset)
        if start == "earliest":
            return self.position_at(next(iter(self._files())), codes.FIRST_OFFSET)
        if start.startswith("gtid:"):
            if not self.has_gtids:
                raise ReplicatorError(f"{self.login.address} has no GTIDs. Start from a file and offset instead.")
            return self._by_gtid(Position("", 0, str(GtidSet(start.removeprefix("gtid:")))))
        file, _, offset = start.rpartition(":")
        return self.position_at(file, int(offset))

    def position_at(self, file: str, offset: int) -> Position:
        """With the GTIDs that came before it. On MySQL, only reading the file that far gives them exactly."""
        files = self._files()
        if not codes.FIRST_OFFSET <= offset <= files.get(file, 0):
            first, last = next(iter(files)), next(reversed(files))
            raise ReplicatorError(
                f"{file}:{offset} is not in the binlog of {self.login.address}, which runs from {first}:4 to "
                f"{last}:{files[last]}. It was purged or is mistyped: start within that range, or {START_OVER}."
            )
        if codes.FIRST_OFFSET < offset < files[file]:
            offset = self._transaction_start(Position(file, offset))
        position = Position(file, offset, server=self.server.identity)
        if self._is_mariadb:
            return position._replace(gtids=str(GtidSet(self._value("BINLOG_GTID_POS(%s, %s)", file, offset))))
        return position._replace(gtids=str(self._gtids_before(position)) if self.has_gtids else "")

    def _events_before(self, position: Position) -> Iterator[tuple[bytes, int, int]]:
        """The file's events with their start and end, as far as `position` and at least past its header."""
        end = codes.FIRST_OFFSET
        with self.dump(position._replace(offset=end)) as dump:
            while True:
                self.pulse()
                for raw in dump.read():
                    end = end_of(raw, end)
                    yield raw, end - len(raw), end
                    if end >= position.offset and raw[4] not in _FRAMING:
                        return

    def _purged(self) -> GtidSet:
        """MySQL's GTIDs that are in no binlog file. No file's header lists those that a dump brought."""
        return GtidSet(self._value("@@global.gtid_purged"))

    def _gtids_before(self, position: Position) -> GtidSet:
        gtids = self._purged()
        for raw, _, _ in self._events_before(position):
            if raw[4] == codes.PREVIOUS_GTIDS:
                gtids.update(unpack_set(raw[codes.HEADER_BYTES :]))
            elif raw[4] in _NUMBERED_GTIDS:
                gtids.add(parse_mysql_gtid(raw)[0])
        return gtids

    def _transaction_start(self, position: Position) -> int:
        """A BEGIN's offset stands for its transaction, which starts one event earlier. Others inside are refused."""
        with suppress(pymysql.DatabaseError):  # no event starts there
            found = query(self.connection, "SHOW BINLOG EVENTS IN %s FROM %s LIMIT 1", position.file, position.offset)
            if not found or found[0][2].lower() in _BETWEEN_TRANSACTIONS:
                return position.offset
        start = begin = codes.FIRST_OFFSET
        for raw, event_start, event_end in self._events_before(position):
            if raw[4] in codes.GTIDS:
                start, begin = event_start, event_end
        if begin != position.offset:
            raise ReplicatorError(
                f"No transaction starts at {position}. The one before that offset starts at {position.file}:{start}; "
                "SHOW BINLOG EVENTS lists the others."
            )
        return start

    def is_quiet_between(self, one: Position, other: Position) -> bool:
        """Whether no transaction lies between two positions of this server, as around a rotation."""
        start, end = sorted((one, other), key=lambda position: position.order)
        for file in self._files() if start.order != end.order else ():
            if start.order[0] <= Position(file, 0).order[0] <= end.order[0]:
                offset = start.offset if file == start.file else codes.FIRST_OFFSET
                events = query(self.connection, "SHOW BINLOG EVENTS IN %s FROM %s LIMIT 32", file, offset)
                if any(
                    kind.lower() not in _QUIET for _, at, kind, *_ in events if Position(file, at).order < end.order
                ):
                    return False
        return start.order == end.order or start.file in self._files()

    def resume_from(self, position: Position) -> Position:
        """The same place in history, as this server knows it. Refuses a server that cannot continue it exactly."""
        refuse_unfinished_snapshot(position)
        # Read before the files are: if the position's file is still there afterwards, none of these comes after it.
        purged = self._purged() if position.gtids and not self._is_mariadb else GtidSet()
        address, files = self.login.address, self._files()
        if position.server == self.server.identity and not position.by_gtid:
            if position.offset <= files.get(position.file, -1):
                self._check_has(gtids := GtidSet(position.gtids))
                gtids.update(purged)
                return position._replace(gtids=str(gtids))
            if position.file in files or not (position.gtids and self.has_gtids):
                raise ReplicatorError(
                    f"{address} no longer has {position}, where extraction must resume: its binlogs were purged "
                    f"or reset, and now start at {next(iter(files))}. Restore them, or {START_OVER}."
                )
        elif position.family is not self.server.family or not (self.has_gtids and (position.gtids or position.by_gtid)):
            raise ReplicatorError(
                f"{address} is server {self.server.identity}, but the THL comes from server {position.server}, and "
                f"without common GTIDs {position} means nothing there. Point source.host back, or {START_OVER}."
            )
        return self._by_gtid(position)

    def require_same_file(self, position: Position) -> None:
        """Two MariaDB servers often have the same server_id and file names. When a file was begun tells them apart."""
        if position.by_gtid or not position.created:
            return
        for raw, _, _ in self._events_before(position._replace(offset=codes.FIRST_OFFSET)):
            if raw[4] == codes.FORMAT_DESCRIPTION:
                require_created(position, parse_format(raw).created, self.login.address)
                return

    def _by_gtid(self, position: Position) -> Position:
        ours = GtidSet(position.gtids)
        self._check_has(ours)
        if self._is_mariadb:
            first = self.position_at(next(iter(self._files())), codes.FIRST_OFFSET)
            purged = GtidSet(first.gtids) - ours or self._never_logged(ours, first)
        else:
            purged = self._purged() - ours
        if purged:
            raise ReplicatorError(
                f"{self.login.address} has purged transactions that the THL still needs: {purged}. "
                f"Use a server that has them, or {START_OVER}."
            )
        return position._replace(server=self.server.identity, created=0, by_gtid=True)

    def _never_logged(self, ours: GtidSet, first: Position) -> GtidSet:
        """What a MariaDB server got from a dump that is newer than `ours`. Asked for it, the server skips ahead.

        `first` is where its binlog starts. Only a domain that begins after that can have come from a dump.
        """
        logged, applied = self._binlog_state(), GtidSet(self._value("@@global.gtid_slave_pos")).domains
        older = GtidSet(first.gtids).domains
        sought = {
            (domain, server): number
            for domain, (server, number) in ours.domains.items()
            if domain in applied and domain not in older and logged.get((domain, server), 0) > number
        }
        missing = GtidSet()
        for file, size in self._files().items():
            for raw, _, _ in self._events_before(Position(file, size)) if sought else ():
                if raw[4] == codes.MARIADB_GTID:
                    domain, server, number = map(int, parse_mariadb_gtid(raw)[0].split("-"))
                    if number > sought.pop((domain, server), number) + 1:
                        missing.domains[domain] = server, number - 1
                    if not sought:
                        break
        return missing

    def _binlog_state(self) -> dict[tuple[int, int], int]:
        """MariaDB's last sequence number in the binlog, by domain and server."""
        states = [GtidSet(gtid).domains for gtid in self._value("@@global.gtid_binlog_state").split(",")]
        return {(domain, server): number for state in states for domain, (server, number) in state.items()}

    def _check_has(self, ours: GtidSet) -> None:
        if not ours:
            return
        if self._is_mariadb:  # it also goes on from the very GTID at which a dump left it, though that is in no binlog
            logged, applied = self._binlog_state(), GtidSet(self._value("@@global.gtid_slave_pos")).domains
            lacking = GtidSet()
            for domain, (server, number) in ours.domains.items():
                if logged.get((domain, server), 0) < number and applied.get(domain) != (server, number):
                    lacking.domains[domain] = server, number
        else:
            lacking = ours - GtidSet(self._value("@@global.gtid_executed"))
            if lacking and self.has_gtids:  # a transaction reaches us a moment before it counts as executed
                self._value("WAIT_FOR_EXECUTED_GTID_SET(%s, 1)", str(lacking))
                lacking -= GtidSet(self._value("@@global.gtid_executed"))
        if lacking:
            raise ReplicatorError(
                f"{self.login.address} lacks transactions that the THL already has: {lacking}. "
                f"Let it catch up or use a server that has them; if they are lost, {START_OVER}."
            )
