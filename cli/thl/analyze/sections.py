"""The report's words and tables, which the terminal and the web page share. Nothing here is escaped."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from replicator.tools.analyze import Piece, Ranking, Report, Transaction

_NAMED_TABLES = 4


class Row(NamedTuple):
    """One line of a section's table."""

    cells: list[str]
    share: float = 0  # of the longest bar in its section
    detail: str = ""


class Section(NamedTuple):
    """One titled part of the report, as both the terminal and the web page show it."""

    title: str
    headings: list[str]  # those that start with > are of numbers
    rows: list[Row]
    footer: str = ""


def size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB", "TB"):
        if count < 1024 or unit == "TB":
            break
        count /= 1024
    return f"{count:,.0f} B" if unit == "B" and (count >= 10 or count == int(count)) else f"{count:,.1f} {unit}"


def moment(time: int) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time):%Y-%m-%d %H:%M:%S}"


def duration(seconds: int) -> str:
    parts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    return " ".join(f"{count}{unit}" for unit, count in parts.items() if count) or "0s"


def sources(report: Report) -> str:
    names = report.sources
    return ", ".join(names) if len(names) <= 2 else f"{len(names)} files, {names[0]} to {names[-1]}"


def totals(report: Report) -> dict[str, str]:
    whole = report.timeline.whole
    found = {
        "Size": f"{size(whole.bytes)} ({whole.bytes:,} bytes)",
        "Transactions": f"{report.transactions:,}",
        "Events": f"{report.events:,}",
    }
    if event := report.largest_event:
        where = f"{event.file}:{event.start}" if event.seqno is None else f"seqno {event.seqno}"
        found["Time (UTC)"] = f"{moment(whole.start_time)} to {moment(whole.end_time)} ({duration(whole.seconds)})"
        found["Average rate"] = f"{size(whole.rate)} a second, {size(whole.rate * 60)} a minute"
        found["Largest event"] = f"{event.bytes:,} bytes, {event.type} at {where}"
    return found


def rates(periods: list[Piece]) -> Section:
    most = max(period.bytes for period in periods)
    rows = [
        Row([moment(each.start_time), size(each.bytes), f"{size(each.rate)}/s"], each.bytes / most) for each in periods
    ]
    return Section(f"Rate over time, by {duration(periods[0].seconds)}", ["From", ">Size", ">Rate"], rows)


def sections(report: Report) -> Iterator[Section]:
    """All that follow the totals and the chart of rates."""
    if report.timeline.pieces:
        yield _pieces(report.timeline.pieces)
    limit = duration(report.long.limit)
    yield _ranked(f"Large transactions, over {report.large.limit:,} bytes", report.large, lambda found: found.bytes)
    yield _ranked(f"Long transactions, open for over {limit}", report.long, lambda found: found.seconds)
    if report.slow.count:
        yield _ranked(f"Slow statements, running for over {limit}", report.slow, lambda found: found.seconds)
    yield _tables(report)
    yield _event_types(report)


def _pieces(pieces: list[Piece]) -> Section:
    fastest, rows = max(piece.rate for piece in pieces), []
    for number, piece in enumerate(pieces, 1):
        times = moment(piece.start_time), moment(piece.end_time), duration(piece.seconds)
        rows.append(
            Row([str(number), *times, f"{'' if piece.seconds else 'over '}{size(piece.rate)}/s"], piece.rate / fastest)
        )
    return Section(f"Pieces of {pieces[0].bytes:,} bytes", [">#", "From", "To", ">Took", ">Rate"], rows)


def _ranked(title: str, ranking: Ranking, measure: Callable[[Transaction], int]) -> Section:
    listed, rows = ranking.worst_first(), []
    for found in listed:
        end = found.end if found.end_file == found.file else f"{found.end_file}:{found.end}"
        cells = [
            f"{found.bytes:,}",
            f"{found.rows:,}" if found.rows else "-",
            moment(found.start_time),
            duration(found.seconds),
        ]
        rows.append(
            Row([*cells, f"{found.file}:{found.start}-{end}"], measure(found) / measure(listed[0]), _detail(found))
        )
    footer = f"{ranking.count:,} found, {size(ranking.bytes)} in all." if listed else ""
    return Section(
        title, [">Bytes", ">Rows", "Began", ">Took", "Position"], rows, footer + _more(ranking.count, len(rows))
    )


def _detail(found: Transaction) -> str:
    tables = ", ".join(found.tables[:_NAMED_TABLES])
    if len(found.tables) > _NAMED_TABLES:
        tables += f" and {len(found.tables) - _NAMED_TABLES:,} more"
    facts = [tables, "" if found.seqno is None else f"seqno {found.seqno}", found.gtid and f"GTID {found.gtid}"]
    connection = f"connection {found.connection_id}" if found.connection_id else ""
    return "  ".join(filter(None, [*facts, connection, found.sql]))


def _tables(report: Report) -> Section:
    tables, rows = report.tables, []
    shown = tables[: report.limits.top]
    total = sum(table.bytes for table in tables) or 1
    most = max((usage.bytes for table in shown for usage in table.actions), default=0) or 1
    for table in shown:
        name = str(table)
        for action, usage in zip(("insert", "update", "delete"), table.actions, strict=True):
            if usage.events:
                counts = f"{usage.bytes:,}", f"{usage.events:,}", f"{usage.rows:,}{'+' if table.statements else ''}"
                rows.append(Row([name, action, *counts, f"{usage.bytes / total:.1%}"], usage.bytes / most))
                name = ""
    has_statements = any(table.statements for table in shown)
    footer = "+ Statement format does not log how many rows changed." if has_statements else ""
    headings = ["Table", "Action", ">Bytes", ">Events", ">Rows", ">Share"]
    return Section("Tables", headings, rows, (footer + _more(len(tables), len(shown))).strip())


def _event_types(report: Report) -> Section:
    types = sorted(report.event_types.items(), key=lambda item: -item[1].bytes)
    most = max((usage.bytes for _, usage in types), default=0) or 1
    rows = [Row([name, f"{usage.bytes:,}", f"{usage.events:,}"], usage.bytes / most) for name, usage in types]
    return Section("Event types", ["Type", ">Bytes", ">Events"], rows)


def _more(found: int, shown: int) -> str:
    return f" -top {found} lists the other {found - shown:,} too." if found > shown else ""
