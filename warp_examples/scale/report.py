"""The base of every sweep's results, which writes them as CSV and HTML."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from timing.report.blocks import Block, Table
from timing.report.exports import csv_text, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(ABC):
    page_title: str
    runs: Sequence[Any]
    """The runs, or the MPI jobs, that ended well."""
    rows: Sequence[Any]
    """One or more dataclasses of one type, whose fields are the columns of results.csv."""

    @abstractmethod
    def verdict(self) -> list[Block]: ...

    @abstractmethod
    def figures(self) -> list["Figure"]: ...

    @abstractmethod
    def tables(self) -> list[Table]: ...

    @property
    def has_succeeded(self) -> bool:
        return bool(self.runs)

    def write(self, folder: Path) -> None:
        from timing.report.page import write_page

        cells = ([csv_text(value) for value in astuple(row)] for row in self.rows)
        write_table(folder / "results.csv", [[field.name for field in fields(self.rows[0])], *cells])
        lead = [*self.verdict(), *self.figures(), *self.tables()]
        write_page(folder / "report.html", self.runs, self.page_title, lead)
