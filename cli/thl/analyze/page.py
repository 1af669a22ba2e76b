"""The report as one web page, which runs no script and fetches nothing."""

from html import escape
from pathlib import Path

from cli.terminal import printable
from cli.thl.analyze.sections import Section, duration, moment, sections, size, sources, totals
from replicator.tools.analyze import Piece, Report

DOCTYPE = "<!doctype html>"
_CHART_PERIODS = 180


def render(report: Report) -> str:
    facts = "".join(f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>" for name, value in totals(report).items())
    periods = report.timeline.periods(_CHART_PERIODS)
    parts = [
        f'{DOCTYPE}\n<html lang="en"><head><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>thl analyze: {_text(sources(report))}</title>",
        f"<style>\n{Path(__file__).with_name('page.css').read_text()}</style></head><body>",
        f"<h1><small>thl analyze</small>{_text(sources(report))}</h1><dl>{facts}</dl>",
        *(f'<p class="note">{_text(note)}</p>' for note in report.notes),
        _chart(periods) if periods else "",
        *map(_section, sections(report)),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _chart(periods: list[Piece]) -> str:
    peak, length = max(periods, key=lambda period: period.bytes), duration(periods[0].seconds)
    columns = "".join(
        f'<div title="{moment(period.start_time)}: {size(period.bytes)} in {length}">'
        f"{_bar('height', period.bytes / peak.bytes)}</div>"
        for period in periods
    )
    scale = "".join(f"<span>{size(peak.rate * share)}/s</span>" for share in (1, 0.5, 0))
    first, last = periods[0].start_time, periods[-1].end_time
    times = "".join(f"<span>{moment(time)}</span>" for time in (first, (first + last) // 2, last))
    summary = f"Fastest from {moment(peak.start_time)}: {size(peak.bytes)} in {length}."
    return (
        f'<section><h2>Rate over time, by {length}</h2><div class="chart" role="img" aria-label="{summary}">'
        f'<div class="scale">{scale}</div><div class="columns">{columns}</div><div class="times">{times}</div></div>'
        f"<p>{summary}</p></section>"
    )


def _section(section: Section) -> str:
    styles = [' class="number"' if heading.startswith(">") else "" for heading in section.headings]

    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}{style}>{_text(text)}</{tag}>" for style, text in zip(styles, texts, strict=True))

    rows = [f"<tr>{cells('th', [heading.lstrip('>') for heading in section.headings])}<th></th></tr>"]
    for row in section.rows:
        rows.append(f'<tr>{cells("td", row.cells)}<td class="bar">{_bar("width", row.share)}</td></tr>')
        if row.detail:
            rows.append(f'<tr class="detail"><td></td><td colspan="{len(styles)}">{_text(row.detail)}</td></tr>')
    table = "\n".join(["<table>", *rows, "</table>"]) if section.rows else "<p>None.</p>"
    footer = f"<p>{_text(section.footer)}</p>" if section.footer else ""
    return f"<section><h2>{_text(section.title)}</h2>{table}{footer}</section>"


def _bar(dimension: str, share: float) -> str:
    return f'<i style="{dimension}:{share:.2%}"></i>' if share else ""


def _text(text: str) -> str:
    return escape(printable(text))
