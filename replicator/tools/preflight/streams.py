"""Checks of a target that is not a MySQL server."""

from collections.abc import Iterator

from replicator.config import Config, TargetConfig
from replicator.schema.catalogue import Catalogue
from replicator.schema.definition import Definition
from replicator.schema.schemas import Schemas
from replicator.tools.preflight.findings import Finding, ok, warning
from replicator.tools.preflight.instance import Instance
from thl.errors import some
from thl.mysql.sql import Name


def check_stream(config: Config, target: TargetConfig, source: Instance | None) -> Iterator[Finding]:
    if source and source.settings.get("innodb_native_foreign_keys") != "OFF":
        yield from _check_cascades(target, source)
    yield from map(ok, config.unopened_applier(target).preflight())


def _check_cascades(target: TargetConfig, source: Instance) -> Iterator[Finding]:
    plans = target.plans(source.server.folds_case)
    wanted = plans.wanted
    cascades = list(_cascades_into(source, [table for table in source.tables if wanted.wants(*table)]))
    if told := {str(child) for child, parent in cascades if wanted.wants(*parent)}:
        yield warning(
            f"Foreign keys change rows of {', '.join(sorted(told))}, and the binlog lacks those rows. A consumer must "
            "repeat the `cascades` of each parent's change, or have the same foreign keys. See docs/streams.md."
        )
    if cut := {str(parent) for _, parent in cascades if plans.of(parent).where or plans.of(parent).skip}:
        yield warning(f"Its rules leave out changes of {some(cut)}. The stream will not tell of their cascades.")
    if untold := [(child, parent) for child, parent in cascades if not wanted.wants(*parent)]:
        yield warning(
            f"Its `do` and `ignore` leave out {some({str(parent) for _, parent in untold})}, whose changes cascade "
            f"into {some({str(child) for child, _ in untold})}. The stream will not tell of those. Replicate both."
        )


def _cascades_into(source: Instance, tables: list[Name]) -> Iterator[tuple[Name, Name]]:
    """Each child and parent. MariaDB's information_schema hides a key's actions from an account with only SELECT."""
    listing = "SELECT DISTINCT table_schema, table_name FROM information_schema.key_column_usage"
    children = set(map(Name._make, source.rows(f"{listing} WHERE referenced_table_name IS NOT NULL")))
    schemas = Schemas()
    Catalogue(source.connection).read_tables(schemas, children.intersection(tables))
    for child in schemas.all_tables():
        table = schemas.table(child)
        for key in table.declared.foreign_keys if isinstance(table, Definition) else ():
            if key.on_delete or key.on_update:
                yield child, key.parent_of(child)
