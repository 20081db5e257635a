"""Report blocks as HTML, for a page or a notebook."""

from collections.abc import Iterable
from html import escape

from timing.report.blocks import Block, Note, Table

# These styles set no colour of text or background, so they suit a notebook's light and dark themes alike.
_NOTEBOOK_STYLE = (
    ".warp-timing p { margin: 0.3em 0; }"
    ".warp-timing h3 { font-size: 1em; margin: 0.8em 0 0.2em; }"
    ".warp-timing table { margin: 0 0 0.3em; font-variant-numeric: tabular-nums; }"
    ".warp-timing .words { text-align: left; }"
    ".warp-timing .verdict { font-weight: 600; }"
    ".warp-timing .footnote { opacity: 0.7; font-size: 0.9em; }"
    ".warp-timing .finding, .warp-timing .warning { border-left: 3px solid #1f6fb2; padding-left: 0.6em; }"
    ".warp-timing .warning { border-color: #e69f00; }"
)


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        kinds = (' class="words"' * (index < table.text_columns) for index in range(len(cells)))
        return "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in table.rows)
    footnotes = "".join(f'<p class="footnote">{escape(text)}</p>' for text in table.footnotes)
    grid = f"<table><thead><tr>{row(table.columns, 'th')}</tr></thead><tbody>{body}</tbody></table>"
    return f'<h3>{escape(table.title)}</h3><div class="scroll">{grid}</div>{footnotes}'


def html_of(block: Block) -> str:
    return f'<p class="{block.tone}">{escape(block.text)}</p>' if isinstance(block, Note) else _table(block)


def for_notebook(blocks: Iterable[Block]) -> str:
    """Return HTML for a notebook. The two `_ignore` classes keep a name with dollar signs from being set as maths."""
    body = "\n".join(map(html_of, blocks))
    return f'<style>{_NOTEBOOK_STYLE}</style><div class="warp-timing tex2jax_ignore mathjax_ignore">{body}</div>'
