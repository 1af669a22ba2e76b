"""Which transforms a target needs, in their order. A target without filters or rules needs next to none."""

from collections.abc import Callable, Iterator, Sequence

from appliers.interface import Applier
from replicator.apply.shared_ddl import SharedDdl
from replicator.apply.source_tables import SourceTables
from replicator.apply.target_catalogue import TargetCatalogue
from replicator.apply.transforms.column_names import ColumnNames
from replicator.apply.transforms.declarations import Declarations
from replicator.apply.transforms.filter import TableFilter
from replicator.apply.transforms.foreign_keys import ForeignKeys
from replicator.apply.transforms.guards import RowGuard, StatementGuard
from replicator.apply.transforms.kept_rows import KeptRows
from replicator.apply.transforms.online_changes import OnlineChanges
from replicator.apply.transforms.queries import Queries
from replicator.apply.transforms.reshape import ReshapeRows, ReshapeStatements
from replicator.apply.transforms.savepoints import Savepoints
from replicator.apply.transforms.secrets import without_secrets
from replicator.apply.transforms.statements import Statements
from replicator.apply.transforms.views import Views
from replicator.config import TargetConfig
from replicator.rules.foreign_keys import as_on_source
from replicator.rules.plans import TablePlan
from replicator.rules.renaming import Renaming
from replicator.schema import SchemaHistory
from thl.errors import RetryableError
from thl.events import Event, Statement
from thl.log import Log
from thl.mysql.sql import Name, Summary
from thl.tables import Table

# A step takes a fragment and the last fragment of its transaction, whose metadata is final.
Step = Callable[[Event, Event], Event]


def _without_queries(event: Event, _ending: Event) -> Event:
    """The SQL behind rows may hold any value that the steps before have left out."""
    return event._replace(queries=()) if event.queries else event


class Steps:
    """One target's steps. They see the source's names, up to the last two that its rules bring.

    `settle` waits until the schema history has caught up with the source.
    """

    def __init__(
        self, target: TargetConfig, applier: Applier, thl: Log, history: SchemaHistory, settle: Callable[[], None]
    ) -> None:
        self._target, self._applier, self._thl, self._history = target, applier, thl, history
        self.plans = plans = target.plans(self._folds_case)
        replica = applier.replica(target.settings)
        self._source = SourceTables(history, plans)
        self._guard = RowGuard(plans, self._source, settle)
        self._asked = TargetCatalogue(replica.login) if replica else None  # even a plain target is, at a table swap
        self.catalogue = self._asked if plans.wanted or plans.rules else None
        self.shared: SharedDdl | None = None
        if replica and plans.rules.shared:
            self.shared = SharedDdl(applier.target.service, replica, plans, applier.flush)
            applier.when_locked = self.shared.confirm

    def __iter__(self) -> Iterator[Step]:
        applier, plans, catalogue, code_at = self._applier, self.plans, self.catalogue, self._history.stored_code_at
        name, rules, is_database = self._target.name, plans.rules, applier.replays_rollbacks
        has_table_rules = bool(rules.tables or rules.shared)
        online = OnlineChanges(name, plans, self._source, self._thl, self._asked, is_database=is_database)
        queries = Queries(plans, code_at) if applier.takes_queries() else None
        if queries:
            yield queries.note
        if not is_database:
            yield Savepoints()
        if applier.needs_column_names or has_table_rules:
            yield ColumnNames(self._history.describe_at)
        if not is_database or has_table_rules:
            yield online
        if catalogue and (plans.wanted or has_table_rules):
            yield ForeignKeys(plans, lambda: as_on_source(catalogue.foreign_keys(), plans))
            yield TableFilter(plans.wanted, code_at)
            yield Statements(Views(name, plans.wanted, code_at, self._lacks, self._ignored_column))
        elif plans.wanted:
            yield TableFilter(plans.wanted, code_at)
        if applier.needs_column_names:
            yield Declarations(self._history, plans, in_full=applier.needs_declarations())
        if rules:
            guard = StatementGuard(name, plans, self._source, code_at)
            reshape = ReshapeStatements(name, plans, self._source, code_at, catalogue)
            last = self.shared.once(reshape) if self.shared else reshape
            rows = ReshapeRows(plans, self._plan_of, catalogue)
            yield Statements(rows.note, online.statement, guard, KeptRows(plans, catalogue), last)
            yield rows
        elif self._asked:
            yield Statements(online.statement)
        if not applier.takes_passwords and not plans.wanted.names_schema("mysql"):
            yield without_secrets
        if queries:
            yield queries.restore
        elif not is_database or (not catalogue and (plans.wanted or rules)):  # the MySQL applier never reads them
            yield _without_queries

    def _plan_of(self, table: Table, event: Event) -> TablePlan:
        plan = self._guard.plan(table, event)
        return self.shared.plan(plan, [column.name for column in table.columns]) if self.shared else plan

    def _lacks(self, tables: Sequence[Name], functions: Sequence[Name]) -> Name | None:
        """The first of these that the target does not have, by the source's name."""
        assert self.catalogue
        on_target = {self.plans.of(name).target: name for name in tables}
        routines = {Name(self.plans.schema(name.schema), name.name): name for name in functions}
        missing = self.catalogue.lacks(list(on_target), list(routines))
        return missing and (on_target | routines)[missing]

    def _ignored_column(self, view: Statement, summary: Summary, seqno: int) -> str | None:
        return Renaming(view, summary, self.plans, self._history.stored_code_at(seqno)).ignored_column()

    def _folds_case(self) -> bool:
        folds = self._history.folds_case()
        if folds is None:
            raise RetryableError(
                "A name differs from one of the target's patterns only in letter case, and it is not known yet whether "
                "the source ignores that. Extraction learns it as it connects. Behind a relay, upgrade the upstream."
            )
        return folds
