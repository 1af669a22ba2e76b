"""What the log holds: an event is one source transaction, or one fragment of a large one."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple, TypedDict

from thl.tables import Family, Table

FRAGMENT_BYTES: Final = 1_000_000
MAX_QUERY_BYTES: Final = 1 << 16

# Rows.action. Plain integers, because they are compared for every change.
INSERT: Final = 0
UPDATE: Final = 1
DELETE: Final = 2
PARTIAL_UPDATE: Final = 3  # an update whose JSON values may be diffs
ACTION_NAMES: Final = ("INSERT", "UPDATE", "DELETE", "UPDATE")

# Rows.flags, as in the binlog.
STATEMENT_END: Final = 0x01
NO_FOREIGN_KEY_CHECKS: Final = 0x02
NO_UNIQUE_CHECKS: Final = 0x04
CASCADES_LOGGED: Final = 0x10  # MySQL 9.6 and later log the rows that a foreign key changes
ALL_COLUMNS: Final = 0x08


class Rows(NamedTuple):
    """One binlog row event, with its images untouched."""

    table: Table
    action: int
    flags: int
    timestamp: int
    data: bytes  # the column count, the bitmap of logged columns (two for updates), then the images
    size: int  # bytes that it took in the binlog


class UserVariable(NamedTuple):
    """The value of an @variable that a logged statement reads."""

    name: str
    type: int  # 0 string, 1 real, 2 integer, 4 decimal
    collation: int
    value: bytes | None  # as logged; None is NULL
    unsigned: bool


class Statement(NamedTuple):
    """SQL text, and the session in which the source ran it."""

    sql: bytes  # in the character set of options["character_set_client"]
    schema: str  # the default schema, or ""
    family: Family
    timestamp: int
    # Session variables by name. sql_mode is a list of names, and character sets and collations are collation ids.
    # insert_id, last_insert_id and rand_seed1 and 2 are here too. Names that start with ## are never sent as SET.
    options: Mapping[str, int | str]
    variables: tuple[UserVariable, ...] = ()
    thread_id: int = 0
    thread_specific: bool = False  # it used a temporary table or CONNECTION_ID()
    error_code: int = 0  # how it failed on the source
    load: tuple[int, int, int, int] | None = None  # LOAD DATA: file id, start and end of the file clause, duplicates
    size: int = 0

    @property
    def is_savepoint(self) -> bool:
        """SAVEPOINT or ROLLBACK TO. The server words these itself."""
        return self.sql.startswith((b"SAVEPOINT ", b"ROLLBACK TO "))


class FileBlock(NamedTuple):
    """A piece of the file that a later LOAD DATA in the same transaction reads."""

    file_id: int
    data: bytes


Change = Rows | Statement | FileBlock


class Metadata(TypedDict, total=False):
    """What is unusual about a transaction. Most have none, and only those may take an applier's fastest path."""

    xa: str  # "prepare", "commit" or "rollback". Only a prepare has changes, and positions list it
    xid: str  # with `xa`
    # [start, end) ranges of its changes, counted across fragments, that a ROLLBACK TO or ROLLBACK undid, except in
    # non-transactional tables
    undone: Sequence[tuple[int, int]]
    rollback: bool  # it ended in ROLLBACK, and is logged for its non-transactional tables
    thread: int  # the source thread of a transaction on non-transactional tables
    keys_ignored: bool  # its DDL declares foreign keys, but the table's engine on the source ignores them
    restart: bool  # the source restarted before it, so the source's temporary tables are gone

    # A copy of existing data, and no source transaction. `end` is 0 until the copy's last seqno.
    snapshot: int  # the rows so far
    whole_table: bool  # it has every row of a table that no rollback would empty
    left_out: Sequence[tuple[str, str]]  # in its first seqno: the schemas and tables that were not copied
    tables: Sequence[tuple[str, str]]  # in its first seqno: the tables and views that it creates
    fold_case: bool  # in its first seqno: the source compares those names without case
    # In every seqno before a copy's last, the source's own transactions too: the true `end`, the seqno that has the
    # copy's state, the rows so far, and a guess of their total
    copying: tuple[int, int, int, int]
    copy_state: tuple[str, Sequence[tuple[Sequence[str], Sequence[str]]]]  # that state, and the filters that it serves

    # Never stored: with `snapshot`, it numbers a transaction of a later copy, which repeats the seqno before it.
    piece: int

    # Never stored: added on the way to a MySQL target, if the source is some service's target too.
    origins: tuple[str, ...]  # the servers that its changes had been on before the source
    echo: bool  # the target is among them. True if it had changes, False for a bare checkpoint

    # Never stored: added on the way to an applier that `needs_declarations`.
    defined: tuple[Table, ...]  # the tables that its DDL names, as it leaves them


class Event(NamedTuple):
    """One source transaction, or one fragment of a large one.

    `end`, `duration` and `metadata` are final only in a transaction's last fragment.
    """

    seqno: int
    fragno: int
    last_frag: bool
    epoch: int
    time: float  # of the commit on the source
    source_id: str
    server_id: int
    file: str
    start: int  # binlog offset of the BEGIN, or of a statement that stands alone
    end: int  # binlog offset past the commit
    duration: int  # seconds from BEGIN to commit
    thread_id: int  # -1 if it has rows only
    gtid: str  # "" without GTIDs
    changes: tuple[Change, ...]
    metadata: Metadata | None
    connection_id: int = 0  # of the session that ran it; 0 where the binlog does not say, as for MariaDB's rows
    # The SQL behind rows, if the source logs it: the index of its first change, and its text up to MAX_QUERY_BYTES.
    # The indexes are those of the log, so whoever drops or rewrites changes must drop these too.
    queries: tuple[tuple[int, bytes], ...] = ()

    @property
    def is_copy(self) -> bool:
        """Whether it is a copy of existing data, and no transaction of the source."""
        return self.metadata is not None and "snapshot" in self.metadata

    @property
    def event_id(self) -> str:
        return f"{self.file}:{self.end:016d};{self.thread_id}"
