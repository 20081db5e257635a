"""The pieces of a report, as plain text. The terminal and the HTML page each draw the same ones."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Note:
    text: str
    tone: str = "plain"
    """`plain`, `verdict`, `finding` or `warning`."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many leading columns hold words; the rest hold numbers."""
    footnotes: list[str] = field(default_factory=list)


Block = Note | Table
