"""CSV and its relatives, as people, spreadsheets and other programs save them."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from timing.support.units import counted
from warp_examples.errors import InputError
from warp_examples.files.columns import NAMES, Heading, group_columns, in_si_units, refuse_misspellings
from warp_examples.files.row_labels import count_before_summaries, refuse_odd_labels, refuse_unlabelled_sum
from warp_examples.files.table import ParticleTable
from warp_examples.files.table_layout import (
    SWITCHES,
    Layout,
    cells_of,
    find_layout,
    is_content,
    looks_like_a_number,
    refuse_another_layout,
)
from warp_examples.files.text import Rows, parse_rows, quoted, warn_of_unused

_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[,.]\d{3}\s*")
_QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t|])) *"(?:[^"]|"")*+" *(?=[,;\t|]|$)', re.MULTILINE)
_ROW = re.compile(rf"^(?![#%])(?:{_QUOTED_CELL.pattern}|[^\n])++", re.MULTILINE)
_ROW_OF_NUMBERS = re.compile(r"(?:[^,;\t|]*[,;\t|])?(?: *[-+.\d][-+.,\deE]{0,40} *[,;\t|]){3}")
BETWEEN = "\x1f"  # This joins the cells that are read, since no cell contains it.


def with_cells_on_one_line(path: Path, lines: list[str]) -> list[str]:
    """Turn line breaks inside quoted cells into spaces. Empty lines are added after them, to keep the line numbers."""
    if not any(line.count('"') % 2 for line in lines):
        return lines

    def joined(row: re.Match[str]) -> str:
        for cell in _QUOTED_CELL.findall(row[0]):
            if hidden := next(filter(_ROW_OF_NUMBERS.match, cell.split("\n")[1:]), None):
                line = 1 + row.string.count("\n", 0, row.start())
                raise InputError(f"{path}, line {line}: a cell's quotes take in the row {quoted(hidden)}; close them")
        return row[0].replace("\n", " ") + "\n" * row[0].count("\n")

    return _ROW.sub(joined, "\n".join(lines)).split("\n")


def _used_headings(layout: Layout) -> dict[str, Heading]:
    """Return the heading of each column that is read, in order."""
    used = {}
    for heading in (layout.headings[index] for index in layout.used):
        if heading.name in used:
            raise InputError(f"{layout.where}: two columns are {heading.name}; keep one")
        used[heading.name] = heading
    refuse_misspellings(layout.where, layout.headings)
    unused = [heading.written for heading in layout.headings if heading.name and heading.name not in NAMES]
    warn_of_unused(layout.where, "column", unused)
    return used


def _is_title(lines: list[str], index: int, layout: Layout) -> bool:
    """Whether the line follows an empty one, and has no number."""
    cells = cells_of(lines[index], layout.delimiter)
    return not lines[index - 1].strip(" \t,;") and not any(map(looks_like_a_number, cells))


def _is_whole_row(line: str, layout: Layout) -> bool:
    cells, used = cells_of(line, layout.delimiter), layout.used
    return used[-1] < len(cells) <= len(layout.headings) and all(looks_like_a_number(cells[at]) for at in used)


def _wrong_width(where: str, line: str, layout: Layout, is_last_line: bool) -> InputError:
    found, width = len(cells_of(line, layout.delimiter)), len(layout.headings)
    if line.count('"') % 2:
        hint = "A cell's quotes are not closed."
    elif found > width:
        hint = "Decimal commas need semicolons between the values." if layout.delimiter == "," else "Name every column."
    else:
        hint = "Is it cut off?" if is_last_line else "Correct it, or delete the row."
    return InputError(f"{where}: {counted(found, 'value')}, where there are {width} columns. {hint}")


def _rows(path: Path, lines: list[str], layout: Layout) -> Rows:
    """Return the rows of particles, each with only the cells that are read."""
    rows, used, width = Rows(), layout.used, len(layout.headings)
    frozen = next((index for index in used if layout.headings[index].name == "frozen"), None)
    doubtful, commented = [], []
    labels: dict[int, list[str]] = {column: [] for column in range(width) if column not in used[1:]}
    for index in range(layout.first_row, len(lines)):
        line, number = lines[index], index + 1
        if line in layout.header_lines:
            continue
        if not is_content(line):
            if rows.numbers and layout.header_lines and line.strip(" \t,;"):
                refuse_another_layout(f"{path}, line {number}", line, layout)
            if used[0] > 0 and _is_whole_row(line, layout):
                commented.append(number)  # The row's first cell is a label, which may really start with a comment sign.
            continue
        if rows.numbers and rows.numbers[-1] < index and _is_title(lines, index, layout):
            if any(_is_whole_row(later, layout) for later in filter(is_content, lines[index:])):
                raise InputError(f"{path}, line {number}: {quoted(line)} is among the particles; put a # before it")
            warnings.warn(f"{path}, line {number}: the table ends here, and {quoted(line)} is not read", stacklevel=2)
            break
        cells = cells_of(line, layout.delimiter)
        if len(cells) != width:
            if len(cells) <= used[-1] or "".join(cells[width:]).strip():
                raise _wrong_width(f"{path}, line {number}", line, layout, number == len(lines))
            if layout.headings[-1].name and len(cells) < width and (layout.delimiter is None or number == len(lines)):
                doubtful.append(number)
        if not rows.numbers and layout.header_lines:
            nameless = [at for at, cell in enumerate(cells[:width]) if cell.strip() and not layout.headings[at].name]
            warn_of_unused(layout.where, "nameless column", [f"number {at + 1}" for at in nameless])
        for column, column_labels in labels.items():
            column_labels.append(cells[column].strip() if column < len(cells) else "")
        if frozen is not None:
            cells[frozen] = SWITCHES.get(cells[frozen].strip().lower(), cells[frozen])
        rows.add(BETWEEN.join([cells[column] for column in used]), number)
    if commented:
        warnings.warn(
            f"{path}, line {commented[0]} is taken for a comment. If it is a particle, put its first cell in quotes.",
            stacklevel=2,
        )
    if doubtful:
        warnings.warn(f"{path}, line {doubtful[0]}: a value is missing, and is taken to be the last", stacklevel=2)
    count = len(rows.texts)
    for column, cells in labels.items():
        count = count_before_summaries(path, cells[:count], rows.numbers, is_first_column=column <= used[0])
        if column < used[0]:
            refuse_odd_labels(path, cells[:count], rows.numbers)
    return Rows(rows.texts[:count], rows.numbers[:count])


def _all_may_be_thousands(rows: Rows, mark: str) -> bool:
    """Whether some cells contain `mark`, and all of those cells have three digits after it."""
    marked = (cell for row in rows.texts if mark in row for cell in row.split(BETWEEN) if mark in cell)
    return any(mark in row for row in rows.texts) and all(map(_THOUSANDS.fullmatch, marked))


def with_decimal_points(path: Path, rows: Rows, delimiter: str | None) -> Rows:
    comma = next((number for row, number in zip(rows.texts, rows.numbers, strict=True) if "," in row), None)
    if comma is None:
        if delimiter == ";" and _all_may_be_thousands(rows, "."):
            warnings.warn(f"{path}: its points are read as decimal marks, and not as marks of thousands", stacklevel=2)
        return rows
    point = next((number for row, number in zip(rows.texts, rows.numbers, strict=True) if "." in row), None)
    if point is not None:
        raise InputError(
            f"{path}, line {comma} has a comma in a number and line {point} a point, so one may "
            "separate thousands. Use one decimal mark, and no thousands separator."
        )
    if delimiter != ";" and _all_may_be_thousands(rows, ","):
        raise InputError(
            f"{path}, line {comma}: its comma may mark decimals or thousands. Use a point, or leave it out."
        )
    return Rows([row.replace(",", ".") for row in rows.texts], rows.numbers)


def read_delimited(path: Path, lines: list[str], columns: Sequence[str] | None, is_clump: bool) -> ParticleTable:
    lines = with_cells_on_one_line(path, lines)
    layout = find_layout(path, lines, columns, is_clump)
    used = _used_headings(layout)
    rows = with_decimal_points(path, _rows(path, lines, layout), layout.delimiter)
    values = parse_rows(path, rows, list(used), BETWEEN)
    with np.errstate(over="ignore"):  # the table refuses what is not finite
        named = {
            name: in_si_units(layout.where, used[name], column) for name, column in zip(used, values.T, strict=True)
        }
    refuse_unlabelled_sum(path, named, rows.numbers)
    grouped = group_columns(layout.where, named)
    return ParticleTable(path, grouped, np.array(rows.numbers), takes_units=False, takes_column_names=True)
