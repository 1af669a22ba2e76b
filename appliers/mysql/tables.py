"""The plan of each logged table on one target, made when its first rows come."""

from collections.abc import Callable, Sequence

from appliers.mysql.encode.sql import refuse_inexact
from appliers.mysql.encode.steps import Step
from appliers.mysql.plan.fitting import fit
from appliers.mysql.plan.table_plan import TablePlan, plan_table
from appliers.mysql.settings import MySQLSettings
from appliers.mysql.table_cache import TableCache
from thl.errors import ReplicatorError
from thl.events import Rows, Statement
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.client.server import Connection, Server
from thl.mysql.sql import summarize
from thl.mysql.sql.editing import mentions
from thl.tables import Table


class Tables:
    """The logged tables that were compared with the target's, each with its plan."""

    def __init__(
        self,
        connection: Connection,
        definitions: TableCache,
        server: Server,
        settings: MySQLSettings,
        mode: str,
        when_locked: Callable[[Connection], None] | None,
    ) -> None:
        self._connection, self._server, self._settings, self._mode = connection, server, settings, mode
        self.definitions, self._when_locked = definitions, when_locked
        self.plans: dict[Table, TablePlan] = {}

    def compare(self, table: Table) -> TablePlan:
        """Refuses a table that would misread the rows. Uses the connection, unless `plans` has the table."""
        if plan := self.plans.get(table):
            return plan
        found = self.definitions.table(table.schema, table.name)
        target, by_sql = fit(table, found, self._mode, self._server.family, shared=self._settings.shared)
        if by_sql:
            self._refuse_inexact(target)
        plan = self.plans[table] = plan_table(table, target, by_sql=by_sql)
        return plan

    def _refuse_inexact(self, target: TargetTable) -> None:
        try:
            refuse_inexact(self._connection, self._server, target, guarded_triggers=self._settings.guarded_triggers)
        except ReplicatorError as error:
            if self._mode == "sql":
                raise
            raise ReplicatorError(
                f"The rows of {target} must go as SQL, unless its extra columns are its last. {error}"
            ) from None

    def target(self, table: Table) -> TargetTable:
        return self.compare(table).target

    def lock(self, changes: Sequence[Rows], opening: Sequence[Step]) -> bool:
        """Whether their tables are as they were when compared. If so, they stay so until the transaction ends."""
        plans = {self.compare(table) for table in {rows.table for rows in changes}}
        targets = {plan.target for plan in plans}
        unchanged = self.definitions.lock(targets, opening, triggers=any(plan.by_sql for plan in plans))
        if targets and self._when_locked:
            self._when_locked(self._connection)
        return unchanged

    def forget(self, after: Statement | None = None) -> None:
        """Table definitions may have changed: by the statement `after`, or in any way."""
        self.plans.clear()
        changed = summarize(after).objects if after and not mentions(after, "RENAME") else None
        is_unknown = after and not changed and mentions(after, "REFERENCES")
        self.definitions.forget(None if is_unknown else changed)
