"""What the log cannot undo. Each obstacle is worded to follow "seqno 7"."""

from thl.events import CASCADES_LOGGED, INSERT, NO_FOREIGN_KEY_CHECKS, UPDATE, Change, FileBlock, Rows
from thl.mysql.client.catalogue import TargetTable
from thl.mysql.rows.inverse import changed_columns
from thl.mysql.rows.layout import Header, header, images_start
from thl.mysql.sql import summarize
from thl.tables import Family, Table


def of_change(change: Change) -> str | None:
    """None for what changes nothing by itself, and for rows that are whole unless `left_out` says otherwise."""
    if isinstance(change, Rows):
        images = _images(change)
        may_be_whole = change.table.family is Family.MARIADB and len(set(images.logged)) == 1
        return None if images.full or may_be_whole else partial_image(change.table)
    if isinstance(change, FileBlock) or change.is_savepoint:
        return None
    summary = summarize(change)
    what = " ".join(filter(None, (summary.verb, summary.kind, *map(str, summary.objects[:1])))).removesuffix(".")
    if summary.is_ddl:
        return f"is DDL ({what}), and the log lacks what it replaced"
    return f"is logged as a statement ({what}), without its rows"


def left_out(rows: Rows) -> set[int]:
    """The indexes of the columns that its images lack. MariaDB 11.8 may leave generated ones out of a full image."""
    images = _images(rows)
    return set() if images.full else set(range(len(rows.table.columns))).difference(images.logged[0])


def partial_image(table: Table) -> str:
    return (
        f"has a partial image of a row of {table}. Only a source with binlog_row_image=FULL and no "
        "binlog_row_value_options logs all that a change replaced"
    )


def _images(rows: Rows) -> Header:
    return header(rows.table, rows.action, rows.data[: images_start(rows)])


def of_table(table: TargetTable) -> str | None:
    if table.system_versioned:
        return f"changes {table}, which is system-versioned, so its history cannot be taken back"
    if not table.transactional:
        return f"changes {table}, whose engine {table.engine} cannot roll back a half-done undo"
    return None


def hides_cascades(rows: Rows) -> bool:
    """Whether a foreign key could have acted on these rows without the log showing it."""
    return rows.action != INSERT and not rows.flags & (NO_FOREIGN_KEY_CHECKS | CASCADES_LOGGED)


def updates_any(rows: Rows, columns: int) -> bool:
    """Whether it is an update that changes a column with one of these bits."""
    return rows.action == UPDATE and any(bits & columns for bits in changed_columns(rows))
