"""One self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from matplotlib.figure import Figure

from timing.analysis.summary import summarize
from timing.log.run import Run
from timing.report import plots, sections
from timing.report.blocks import Block, Note, Table


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        kinds = (' class="words"' * (index < table.text_columns) for index in range(len(cells)))
        return "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in table.rows)
    footnotes = "".join(f'<p class="footnote">{escape(text)}</p>' for text in table.footnotes)
    grid = f"<table><thead><tr>{row(table.columns, 'th')}</tr></thead><tbody>{body}</tbody></table>"
    return f'<h3>{escape(table.title)}</h3><div class="scroll">{grid}</div>{footnotes}'


def _figure(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=140)
    title = escape(figure.axes[0].get_title("left"))
    return f'<img alt="{title}" src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'


def _html(parts: Iterable[Block | Figure]) -> str:
    return "\n".join(
        f'<p class="{part.tone}">{escape(part.text)}</p>'
        if isinstance(part, Note)
        else (_table(part) if isinstance(part, Table) else _figure(part))
        for part in parts
    )


def _run(run: Run) -> str:
    summary = summarize(run)
    *notes, verdict = sections.conclusions(run, summary)
    return _html([verdict, *notes, *plots.run_plots(run), *sections.measurements(run, summary, details=True)])


def write_page(path: Path, runs: Sequence[Run], title: str | None = None, lead: Sequence[Block | Figure] = ()) -> None:
    """A page that opens with the verdict. With a `lead`, that comes first and the runs are folded away."""
    title = title or (runs[0].title if len(runs) == 1 else f"Timing of {len(runs)} runs")
    if lead:
        parts = [_html(lead), *(f"<details><summary>{escape(r.title)}</summary>{_run(r)}</details>" for r in runs)]
    elif len(runs) == 1:
        parts = [_run(runs[0])]
    else:
        verdicts = [Note(f"{run.title}. {summarize(run).verdict}", "finding") for run in runs]
        across = plots.across_counts(runs)
        parts = [_html([*verdicts, *filter(None, [across])]), *(f"<h2>{escape(r.title)}</h2>{_run(r)}" for r in runs)]
    style = files("timing.report").joinpath("page.css").read_text()
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    text = f'<!doctype html>\n<html lang="en"><head>{head}<title>{escape(title)}</title><style>{style}</style></head>'
    path.write_text(f"{text}<body><h1>{escape(title)}</h1>\n{''.join(parts)}</body></html>\n", "utf-8", "replace")
