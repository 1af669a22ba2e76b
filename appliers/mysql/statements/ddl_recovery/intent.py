"""Runs DDL exactly once. It commits by itself, so the checkpoint cannot commit with it.

1. Take fingerprints of the objects that the statement affects, and commit them as its intent.
2. Run the statement. If the server refuses it, empty the intent, so that what an operator changes before the next try
   is not taken for its work. After a lost connection or a kill, keep the intent: the statement may have run.
3. The caller commits the checkpoint. A crash before that leaves an intent for a seqno that comes again.
4. On meeting its own intent, the statement takes the fingerprints anew. We hold the apply lock, so any earlier
   process's DDL has ended, and they cannot change under us.
5. If they are the same, it did not run: go to 1. If they changed as it would change them, it ran: pass it by. Where
   that is in doubt, `trial` runs it on a copy of the old definition. Anything else stops the target.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from typing import NamedTuple

import pymysql
from pymysql.constants import CR

from appliers.mysql.statements.ddl_recovery.fingerprints import (
    Evidence,
    Probe,
    Verdict,
    alters_table,
    gather,
    judge,
    look,
)
from appliers.mysql.statements.ddl_recovery.renames import Rename
from appliers.mysql.statements.ddl_recovery.trial import judge_by_trial
from appliers.mysql.statements.state import StateTable
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.client import ER
from thl.mysql.client.errors import NETWORK
from thl.mysql.client.server import Connection, query, quote
from thl.mysql.sql import Summary
from thl.mysql.sql.editing import Edit, mentions

log = logging.getLogger(__name__)

_COLUMNS = (
    "id INT PRIMARY KEY, seqno BIGINT NOT NULL, ordinal BIGINT NOT NULL, digest CHAR(64) NOT NULL,"
    " evidence LONGTEXT NOT NULL"
)
# After these the statement may have run all the same: the client's errors, and those of a kill or a shutdown.
_UNCERTAIN = frozenset(
    {
        0,
        *range(CR.CR_ERROR_FIRST, 3000),
        *NETWORK,
        ER.SERVER_SHUTDOWN,
        ER.ABORTING_CONNECTION,
        ER.ERROR_DURING_COMMIT,
        ER.NEW_ABORTING_CONNECTION,
        ER.QUERY_INTERRUPTED,
        ER.CONNECTION_KILLED,
        ER.SESSION_WAS_KILLED,
        ER.CLIENT_INTERACTION_TIMEOUT,
    }
)
# How a second run fails, for accounts, grants, plug-ins, servers, tablespaces and other objects without evidence.
_ALREADY_DONE = frozenset(
    {
        ER.CANNOT_USER,
        ER.NONEXISTING_GRANT,
        ER.NONEXISTING_TABLE_GRANT,
        ER.REVOKE_GRANTS,
        ER.NONEXISTING_PROC_GRANT,
        ER.UNKNOWN_AUTHID,
        ER.ROLE_NOT_GRANTED,
        ER.UDF_EXISTS,
        ER.FUNCTION_NOT_DEFINED,
        ER.PLUGIN_INSTALLED,
        ER.SP_ALREADY_EXISTS,
        ER.SP_DOES_NOT_EXIST,
        ER.FOREIGN_SERVER_EXISTS,
        ER.FOREIGN_SERVER_DOESNT_EXIST,
        ER.TABLESPACE_EXISTS,
        ER.TABLESPACE_MISSING_WITH_NAME,
        ER.WARN_SRS_NOT_FOUND,
        ER.SRS_ID_ALREADY_EXISTS,
    }
)
_STORED_CODE = frozenset({"VIEW", "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT"})


class Intent(NamedTuple):
    """A statement that is about to run, with the fingerprints of its objects before it."""

    seqno: int
    ordinal: int
    digest: str
    evidence: Evidence


class DdlRecovery:
    """Runs DDL under an intent. Call it outside a transaction, while holding the apply lock."""

    def __init__(self, connection: Connection, state_schema: str) -> None:
        self._connection = connection
        self._schema = state_schema
        self._table = StateTable(connection, state_schema, "ddl_intent", _COLUMNS)
        self._pending: Intent | None = None
        for _, seqno, ordinal, digest, evidence in self._table.read():
            found = {Probe(what, schema, name): value for what, schema, name, value in json.loads(evidence)}
            self._pending = Intent(seqno, ordinal, digest, found)

    def resume(self, applied_seqno: int) -> None:
        if self._pending and self._pending.seqno <= applied_seqno:
            self._pending = None

    def forget(self) -> None:
        self._table.remove()
        self._pending = None

    def is_behind(self, seqno: int, ordinal: int) -> bool:
        """Whether a later statement of the same transaction had begun, which committed this one."""
        return self._pending is not None and self._pending.seqno == seqno and ordinal < self._pending.ordinal

    def run(
        self, statement: Statement, summary: Summary, seqno: int, ordinal: int, execute: Callable[[list[Edit]], None]
    ) -> None:
        rename = Rename(self._connection, self._schema, statement) if summary[:2] == ("RENAME", "TABLE") else None
        place = (seqno, ordinal, hashlib.sha256(b"%d %s" % (statement.timestamp, statement.sql)).hexdigest())
        recovering = self._pending is not None and self._pending[:3] == place
        if recovering and self._has_run(statement, summary, rename, execute):
            log.info("The DDL of seqno %d had run before the interruption, and is not run again.", seqno)
            return
        evidence = gather(self._connection, statement, summary)
        evidence = rename.mark(evidence) if rename else evidence
        self._table.put(1, *place, json.dumps([[*probe, value] for probe, value in evidence.items()]))
        self._pending = Intent(*place, evidence)
        try:
            execute(rename.edits(evidence) if rename else [])
        except pymysql.Error as error:
            if recovering and not evidence and error.args[0] in _ALREADY_DONE:
                log.info("The statement of seqno %d had run before the interruption.", seqno)
                return
            if error.args[0] not in _UNCERTAIN:
                self._withdraw()
            raise
        except ReplicatorError:
            self._withdraw()
            raise

    def _withdraw(self) -> None:
        """The statement failed, so what the operator changes before the next try must not be taken for its work."""
        assert self._pending
        self._pending = self._pending._replace(digest="", evidence={})
        self._table.put(1, *self._pending[:3], "[]")

    def _has_run(
        self, statement: Statement, summary: Summary, rename: Rename | None, execute: Callable[[list[Edit]], None]
    ) -> bool:
        assert self._pending
        if summary.kind == "USER" and (summary.verb == "RENAME" or mentions(statement, "RETAIN")):
            raise self._undecided("An account statement was interrupted, and running it twice could do harm")
        before = self._pending.evidence
        now = {probe: look(self._connection, probe) for probe in before if probe.what != "TEXT"}
        verdict = rename.judge(before, now) if rename else judge(self._connection, statement, summary, before, now)
        if verdict in (Verdict.DONE, Verdict.CHANGED) and _is_made_again(statement, summary):
            query(self._connection, f"DROP {summary.kind} {quote(*summary.objects[0])}")
            return False
        if verdict == Verdict.CHANGED:
            text = before.get(Probe("TEXT", *summary.objects[0]))
            if text or not alters_table(summary):  # an earlier release's intent has no text
                definition = text.encode("latin-1") if text else None
                verdict = judge_by_trial(self._connection, self._schema, statement, summary, definition, execute)
        names = ", ".join(map(str, summary.objects))
        if verdict == Verdict.TORN:
            raise self._undecided(f"The target went down during the {summary.verb} of {names}, and left it half done")
        if verdict not in (Verdict.DONE, Verdict.NOT_RUN):
            raise self._undecided(
                f"A statement on {names} was interrupted. The table has changed since, but not as that statement "
                "would change it, so it is unknown whether it ran"
            )
        return verdict == Verdict.DONE

    def _undecided(self, cause: str) -> ReplicatorError:
        return ReplicatorError(
            f"{cause}. Finish it by hand and skip this transaction; or undo it, run DELETE FROM {self._table.path}, "
            "and bring the target online."
        )


def _is_made_again(statement: Statement, summary: Summary) -> bool:
    """Whether what it creates is dropped and made again, because that it exists proves too little.

    Stored code may have another body. A crash can leave the table of a CREATE ... SELECT without its rows.
    """
    copies_rows = summary.kind == "TABLE" and mentions(statement, "SELECT")
    return summary.verb == "CREATE" and (copies_rows or summary.kind in _STORED_CODE)
