"""Takes a transaction's statements in order, and sends each the way its kind needs."""

import re
from collections.abc import Mapping, Sequence

import pymysql

from appliers.mysql.statements.columns import after_fill
from appliers.mysql.statements.copied_accounts import CopiedAccounts
from appliers.mysql.statements.ddl_recovery.intent import DdlRecovery
from appliers.mysql.statements.load import Files, check_load, load_edits, send_load
from appliers.mysql.statements.own_account import OwnAccount
from appliers.mysql.statements.rewrite import edits_for, failed_in_part
from appliers.mysql.statements.session import Session
from appliers.mysql.statements.stored_code import StoredCodeRules
from appliers.mysql.statements.temporary import TemporaryTables
from appliers.mysql.statements.unrepeatable import Repeatability
from thl.errors import ReplicatorError, RetryableError
from thl.events import Event, FileBlock, Rows, Statement
from thl.mysql.bookkeeping import BEFORE_REPAIR, COPIED_ACCOUNT, IDEMPOTENT
from thl.mysql.client import ER
from thl.mysql.client.errors import DUPLICATE_KEY, NETWORK, code_of, explain, explained
from thl.mysql.client.limiting_settings import SETTINGS_AT_FAULT
from thl.mysql.client.server import Connection, Server
from thl.mysql.sql import Summary, UnreadableError, summarize
from thl.mysql.sql.definers import WITH_DEFINERS
from thl.mysql.sql.editing import Edit, edited
from thl.mysql.sql.secrets import error_detail

_SAVEPOINT = re.compile(rb"(?:SAVEPOINT|ROLLBACK TO) `[ -_a-~]+`")  # means the same in every session
_INTERRUPTED = frozenset(
    {
        ER.SERVER_SHUTDOWN,
        *NETWORK,
        ER.NEW_ABORTING_CONNECTION,
        ER.LOCK_WAIT_TIMEOUT,
        ER.LOCK_DEADLOCK,
        ER.QUERY_INTERRUPTED,
        ER.CONNECTION_KILLED,
        ER.STATEMENT_TIMEOUT,
        ER.QUERY_TIMEOUT,
    }
)
_ONLY_BETWEEN_TRANSACTIONS = frozenset(
    {
        ER.CANT_DO_THIS_DURING_AN_TRANSACTION,
        ER.VARIABLE_NOT_SETTABLE_IN_TRANSACTION,
        ER.GTID_UNSAFE_CREATE_DROP_TEMPORARY_TABLE_IN_TRANSACTION,
    }
)
_MADE_ALREADY = frozenset({ER.DUP_KEYNAME, ER.TABLESPACE_EXISTS})
_AS_LOGGED = StoredCodeRules()
_BY_HAND = "Make the target match the source and bring it online, or make the change by hand and skip this transaction."
_NEXT_STEPS = {
    **SETTINGS_AT_FAULT,
    ER.PLUGIN_IS_NOT_LOADED: (
        "Load the plug-in on the target. For 5.7's accounts, start 8.4 with mysql_native_password = ON."
    ),
    ER.PARSE_ERROR: "The target cannot parse it. Make the same change there by hand, and skip this transaction.",
}


class StatementReplayer:
    """Replays logged statements on one connection. Make it between transactions, while holding the apply lock.

    `defaults` are the session variables that the applier relies on, as SQL values. `stand_ins` is the target's
    `collations`.
    """

    def __init__(
        self,
        connection: Connection,
        server: Server,
        state_schema: str,
        defaults: Mapping[str, str],
        stand_ins: Mapping[str, str] = {},
        stored_code: StoredCodeRules = _AS_LOGGED,
    ) -> None:
        self._connection, self._stored_code = connection, stored_code
        self._session = Session(connection, server, defaults, stand_ins)
        self._files = Files()
        self._repeatability = Repeatability(self._session, keeps_definers=not stored_code.definer)
        self._own_account = OwnAccount(connection, server)
        self._copied_accounts = CopiedAccounts(connection, server, state_schema)
        with explained(f"reading the state in {state_schema}"):
            self._recovery = DdlRecovery(connection, state_schema)
            self._temporary = TemporaryTables(self._session, state_schema)

    def resume(self, applied_seqno: int) -> None:
        self._recovery.resume(applied_seqno)

    def source_restarted(self) -> None:
        """Call it before any change of the transaction that says so."""
        with explained("dropping temporary tables"):
            self._temporary.drop_all()

    def forget(self) -> None:
        """The checkpoint was reset or set by hand, so nothing that we noted about the log holds."""
        with explained("clearing the state of statements"):
            self._recovery.forget()
            self._temporary.drop_all()

    def finish(self, event: Event) -> None:
        """Call it after a transaction's last change, before the checkpoint is written."""
        self._files.clear()
        with explained(f"recording the temporary tables of seqno {event.seqno}"):
            self._temporary.save()

    def without_own_account(self, changes: Sequence[Rows]) -> list[Rows]:
        """Less the rows of the grant tables that belong to the account with which we log in."""
        with explained("reading the account's own roles"):
            return self._own_account.spare_rows(changes)

    def replay(self, change: Statement | FileBlock, event: Event, ordinal: int) -> bool:
        """Whether table definitions may have changed. A transaction is open on return, after DDL a new one."""
        if isinstance(change, FileBlock):
            self._files.append(change)
            return False
        if _SAVEPOINT.fullmatch(change.sql):
            with explained("replaying a savepoint"):
                self._session.run(change.sql)
            return False
        summary = summarize(change)
        try:
            if COPIED_ACCOUNT in change.options:
                self._copied_accounts.apply(change)
            elif spared := self._own_account.spare_statement(change, summary):
                self._replay(self._stored_code.adapted(spared, summary), summary, event.seqno, ordinal)
            self._session.ensure_transaction()
        except (pymysql.Error, UnreadableError, ReplicatorError) as error:
            failure = error if isinstance(error, ReplicatorError) else _failure(error, change, summary)
            failure.detail = error_detail(change, failure.detail)
            raise failure from None
        self._repeatability.note_run(summary)
        return summary.is_ddl

    def _replay(self, statement: Statement, summary: Summary, seqno: int, ordinal: int) -> None:
        if statement.error_code in _INTERRUPTED:
            raise ReplicatorError(
                f"The source logged {_title(summary)} that was interrupted halfway (error {statement.error_code}), "
                "and no replay would stop at the same row. Run `trepctl repair` for its tables."
            )
        if statement.is_savepoint:
            self._send(statement, summary, [])
            return
        if IDEMPOTENT in statement.options:
            self._replay_idempotent(statement, summary)
            return
        folded = self._temporary.folded(summary)
        if self._temporary.only_drops_lost(statement, folded):
            return
        if summary.temporary and summary.verb == "DROP":
            if not (held := self._temporary.drop_of_held(statement, folded)):
                return
            statement = held
        on_temporary = summary.temporary or self._temporary.holds(statement, folded)
        if not on_temporary and self._recovery.is_behind(seqno, ordinal):
            return
        with self._temporary.in_thread_of(statement, folded):
            edits = [] if BEFORE_REPAIR in statement.options else self._repeatability.edits_for(statement, summary)
            edits += edits_for(statement, summary, self._session)
            if summary.is_ddl:
                self._session.run("COMMIT")
            if summary.is_ddl and not on_temporary:
                self._recovery.run(
                    statement, summary, seqno, ordinal, lambda more: self._send(statement, summary, edits + more)
                )
                for sql in after_fill(statement, summary, self._session):
                    self._session.run(sql)
                return
            try:
                self._send(statement, summary, edits)
            except pymysql.Error as error:
                if not (summary.temporary and ordinal == 0 and error.args[0] in _ONLY_BETWEEN_TRANSACTIONS):
                    raise
                self._session.run("COMMIT")  # of nothing
                self._send(statement, summary, edits)

    def _replay_idempotent(self, statement: Statement, summary: Summary) -> None:
        edits = edits_for(statement, summary, self._session)
        if summary.is_ddl:
            self._session.run("COMMIT")
        try:
            self._send(statement, summary, edits)
        except pymysql.Error as error:
            if error.args[0] not in _MADE_ALREADY:
                raise

    def _send(self, statement: Statement, summary: Summary, edits: Sequence[Edit]) -> None:
        """Succeeds if the statement ends as it did on the source."""
        if statement.load:
            edits = [*edits, *load_edits(self._connection, statement)]
        sql = edited(statement.sql, edits)
        if len(sql) + 2 > self._session.packet_limit:
            raise ReplicatorError(
                f"A statement of {len(sql)} bytes is over the target's max_allowed_packet of "
                f"{self._session.packet_limit}. Raise it there: SET GLOBAL max_allowed_packet = 1073741824."
            )
        expected = 0 if failed_in_part(statement, summary) else statement.error_code
        with self._session.as_source(statement, summary):
            try:
                self._execute(statement, sql)
            except pymysql.Error as error:
                if expected and (error.args[0] == expected or {error.args[0], expected} <= {*DUPLICATE_KEY}):
                    return
                raise
        if expected:
            raise ReplicatorError(
                f"The source logged {_title(summary)} that failed halfway with error {expected}, but on the target it "
                "succeeded, so they differ. Run `trepctl repair` for its tables."
            )

    def _execute(self, statement: Statement, sql: bytes) -> None:
        if not statement.load:
            self._session.run(sql)
            return
        with self._files.take(statement.load[0]) as file:
            check_load(self._connection, statement, send_load(self._connection, sql, file))


def _title(summary: Summary) -> str:
    """Says which statement it is, without any of its values."""
    verb = f"{summary.verb} {summary.kind}" if summary.verb in ("CREATE", "ALTER", "DROP") else summary.verb
    article = "an" if verb.startswith(tuple("AEIOU")) else "a"
    return f"{article} {verb or 'logged'} statement" + "".join(f" on {name}" for name in summary.objects[:1])


def _failure(error: pymysql.Error | UnreadableError, statement: Statement, summary: Summary) -> ReplicatorError:
    if isinstance(error, UnreadableError):
        return ReplicatorError(f"Cannot follow {_title(summary)}: {error}. Run it by hand, and skip this transaction.")
    doing = f"replaying {_title(summary)}"
    if statement.schema and "'information_schema'" in str(error):  # the stand-in for a schema that is not there
        return ReplicatorError(
            f"Schema {statement.schema} is missing on the target or closed to this account, and is needed for {doing}. "
            "Create it and grant privileges on it, or leave it out with the target's `ignore`."
        )
    failure = explain(error, doing)
    if code_of(error) == ER.SPECIFIC_ACCESS_DENIED_ERROR and summary.kind in WITH_DEFINERS:
        return ReplicatorError(f"{failure} Or set the target's `definer` to the account with which it logs in.")
    if isinstance(failure, RetryableError) or not failure.detail:  # it has its next step
        return failure
    expected = f" The source had error {statement.error_code}." if statement.error_code else ""
    return ReplicatorError(f"{failure}{expected} {_NEXT_STEPS.get(error.args[0], _BY_HAND)}", detail=failure.detail)
