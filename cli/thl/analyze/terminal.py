"""The report as plain text."""

import shutil
import sys
from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from cli.terminal import aligned, one_line
from cli.thl.analyze.sections import Section, moment, rates, sections, sources, totals
from replicator.tools.analyze import ListedEvent, Report

_CHART_PERIODS = 24
_LONGEST_BAR = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"


def lines(report: Report, events: Iterable[ListedEvent] | None) -> Iterator[str]:
    """`events` come first, because reading them is what fills in the report."""
    if events is not None:
        yield from _events(events)
        yield ""
    yield _line(sources(report))
    for name, value in totals(report).items():
        yield _line(f"  {name:<15}{value}")
    if report.notes:
        yield ""
        yield from (_line(f"Note: {note}") for note in report.notes)
    periods = report.timeline.periods(_CHART_PERIODS)
    for section in [*([rates(periods)] if periods else []), *sections(report)]:
        yield ""
        yield from _section(section)


def _events(events: Iterable[ListedEvent]) -> Iterator[str]:
    yield f"{'Start':>10} {'End':>10} {'Bytes':>8}  {'Time (UTC)':<19}  {'Type':<16}  Info"
    file = None
    for event in events:
        if event.file != file:
            file = event.file
            yield _line(f"# {file}")
        info = event.info if event.seqno is None else f"seqno {event.seqno}  {event.info}"
        yield _line(
            f"{event.start:>10} {event.end:>10} {event.bytes:>8}  {moment(event.time)}  {event.type:<16}  {info}"
        )


def _section(section: Section) -> Iterator[str]:
    yield section.title
    if not section.rows:
        yield "  None."
        return
    table = [[heading.lstrip(">") for heading in section.headings], *([*map(_line, row.cells)] for row in section.rows)]
    numeric = [index for index, heading in enumerate(section.headings) if heading.startswith(">")]
    head, *body = aligned(table, right=numeric)
    room = min(shutil.get_terminal_size((120, 24)).columns - cell_len(head) - 4, _LONGEST_BAR)
    indent = " " * (max(cell_len(cells[0]) for cells in table) + 4)
    yield f"  {head}".rstrip()
    for line, row in zip(body, section.rows, strict=True):
        yield f"  {line}  {_bar(row.share, room)}".rstrip()
        if row.detail:
            yield indent + _line(row.detail)
    if section.footer:
        yield f"  {section.footer}"


def _bar(share: float, room: int) -> str:
    """What is not nothing shows as something."""
    if room <= 0 or not share:
        return ""
    whole, eighths = divmod(max(round(share * room * 8), 1), 8)
    return "█" * whole + _EIGHTHS[eighths] if sys.stdout.encoding.lower() == "utf-8" else "#" * max(whole, 1)


def _line(text: str) -> str:
    return one_line(text).rstrip()
