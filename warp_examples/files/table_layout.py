"""How a delimited table is laid out: its delimiter, its header and units, and where its rows start."""

import csv
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from warp_examples.errors import InputError
from warp_examples.files.columns import (
    KNOWN_UNITS,
    NAMES,
    Heading,
    heading_of,
    plain_unit,
    require_few,
    scale_of,
    with_our_names,
)
from warp_examples.files.compressed import suffix_of
from warp_examples.files.text import is_number, quoted

MOST_TITLE_LINES = 1000
SWITCHES = {"true": "1", "t": "1", "yes": "1", "false": "0", "f": "0", "no": "0"}
_DELIMITERS = (";", "\t", ",", "|", None)  # None stands for any run of spaces
_HASH = r"#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|#+[,;\t])"  # a spreadsheet's error is no comment
_COMMENT = re.compile(rf"{_HASH}|%|//")
_TRAILING_COMMENT = re.compile(rf"(?<=[ \d.]){_HASH}.*")


@dataclass(frozen=True)
class Layout:
    where: str
    """The place where the columns are named, for messages."""
    delimiter: str | None
    headings: Sequence[Heading]
    first_row: int
    """The index of the first line that can hold a particle."""
    header_lines: Sequence[str] = ()
    """The header's lines. They are skipped wherever they repeat, as they do in files that were joined."""

    @property
    def used(self) -> list[int]:
        """The indices of the columns that are read."""
        return [index for index, heading in enumerate(self.headings) if heading.name in NAMES]


def is_content(line: str) -> bool:
    """Whether the line is neither a comment nor a row of empty cells."""
    content = line.strip(' \t,;|"')
    is_quoted_label = line.startswith('"') and re.search(r'"[,;\t| ]+"?[-+.\d]', line)
    return bool(content) and (not _COMMENT.match(content) or bool(is_quoted_label))


def cells_of(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return (_TRAILING_COMMENT.sub("", line) if "#" in line else line).split(delimiter)
    if delimiter is None:
        return next(csv.reader([line.replace("\t", " ").strip()], delimiter=" ", skipinitialspace=True))
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def looks_like_a_number(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def _header_cells(line: str, delimiter: str | None) -> list[str]:
    """Split a header into cells. The header may be written as a comment, and a name may be or contain a `#`."""
    if not line.lstrip().startswith(f"#{delimiter}") or delimiter == "\t":
        line = line.lstrip("#% ")
    if delimiter is None:
        line = " ".join(line.split()).replace(" [", "[").replace(" (", "(")
    return cells_of(line, delimiter) if '"' in line else line.split(delimiter)


def header_in(line: str) -> tuple[str | None, list[Heading]] | None:
    """Return the delimiter and the headings, if the line names x, y and z."""
    if not re.search("[zp]", line, re.IGNORECASE):  # This quickly rules out most lines.
        return None
    for delimiter in _DELIMITERS:
        headings = with_our_names([heading_of(cell) for cell in _header_cells(line, delimiter)])
        if {"x", "y", "z"} <= {heading.name for heading in headings}:
            return delimiter, headings
    return None


def _find_header(path: Path, lines: list[str]) -> Layout | None:
    """Find the header. A title or a comment may name the columns too, so the last before a particle counts."""
    found = None
    for index, line in enumerate(lines[:MOST_TITLE_LINES]):
        is_only_a_remark = found and is_content(found.header_lines[0]) and not is_content(line)
        if not is_only_a_remark and (header := header_in(line)):
            if not (found and line in found.header_lines):
                found = Layout(f"{path}, line {index + 1}", *header, index + 1, [line])
        elif found and is_content(line) and _is_particle(line, found):
            break
    return found


def _is_particle(line: str, layout: Layout) -> bool:
    """Whether any of the columns that are read has a number."""
    cells = cells_of(line, layout.delimiter)
    return any(index < len(cells) and looks_like_a_number(cells[index]) for index in layout.used)


def _units_in(line: str, layout: Layout) -> list[str] | None:
    """Return the line's cells, if it is a row of units. A column with no unit may be marked - or 1."""
    cells = cells_of(line.lstrip("#%/ "), layout.delimiter)
    units = [plain_unit(cell) for cell in cells]
    if not is_content(line):
        stated = [(cell.strip(), unit) for cell, unit in zip(cells, units, strict=True) if unit not in ("", "-", "1")]
        are_all_units = all(unit in KNOWN_UNITS or re.fullmatch(r"[\[(][^\d\s].*[\])]", cell) for cell, unit in stated)
        return units if len(stated) > 1 and are_all_units else None
    of_used_columns = {units[column] for column in layout.used if column < len(units)} - {"", "1"}
    if not of_used_columns or any(map(looks_like_a_number, of_used_columns)) or line in layout.header_lines:
        return None
    is_known = not KNOWN_UNITS.isdisjoint(of_used_columns)
    return units if is_known or (len(units) == len(layout.headings) and "1" not in units) else None


def refuse_another_layout(where: str, comment: str, layout: Layout) -> None:
    """Refuse a comment that announces other columns or units, as happens in files that were joined."""
    columns = [(heading.name, heading.unit) for heading in layout.headings]
    known_names = {*NAMES, *(name for name, _ in columns)}
    others = [(heading.name, heading.unit) for heading in (header_in(comment) or (None, []))[1]]
    is_another_header = others and others != columns and all(name in known_names for name, _ in others)
    if is_another_header or _units_in(comment, layout):
        raise InputError(f"{where}: the columns or their units change here; give each part as a file of its own")


def _with_units(path: Path, lines: list[str], layout: Layout) -> Layout:
    """Apply any row of units. It lies between the header and the first particle, and may be a comment."""
    for index in range(layout.first_row, len(lines)):
        if units := _units_in(lines[index], layout):
            layout = replace(layout, first_row=index + 1, header_lines=[*layout.header_lines, lines[index]])
            return _apply_units(f"{path}, line {index + 1}", units, is_content(lines[index]), layout)
        if is_content(lines[index]):
            break
    return layout


def _apply_units(where: str, units: list[str], is_a_row: bool, layout: Layout) -> Layout:
    """Give the headings these units. Their number must match, unless delimiters in a real row show the empty cells."""
    if len(units) != len(layout.headings) and not (is_a_row and layout.delimiter):
        raise InputError(
            f"{where}: {len(units)} units for {len(layout.headings)} columns. Write - where there is none."
        )
    headings = list(layout.headings)
    for column in layout.used:
        heading, unit = headings[column], units[column].strip("-") if column < len(units) else ""
        if unit and heading.unit not in ("", unit):
            raise InputError(f"{where}: {heading.name} is in {quoted(unit)} here, and {quoted(heading.unit)} above")
        if unit:
            headings[column] = replace(heading, unit=unit)
            scale_of(where, headings[column])  # so that an unknown unit is refused with this line's number
    return replace(layout, headings=headings)


def _with_spaced_rows(lines: list[str], layout: Layout) -> Layout:
    """Switch to spaces if the rows use them. NumPy's `savetxt` writes such rows, often under a header with commas."""
    row = next(filter(is_content, lines[layout.first_row : layout.first_row + MOST_TITLE_LINES]), "")
    has_spaces = layout.delimiter and layout.delimiter not in row and len(cells_of(row, None)) == len(layout.headings)
    return replace(layout, delimiter=None) if has_spaces else layout


def _named_by_the_user(path: Path, lines: list[str], columns: Sequence[str]) -> Layout:
    headings = with_our_names([heading_of(name) for name in columns])
    layout = Layout(f"{path}, by its columns key", None, headings, 0)
    for index, line in enumerate(lines[:MOST_TITLE_LINES]):
        if not is_content(line):
            continue
        choices = [replace(layout, delimiter=delimiter, first_row=index) for delimiter in _DELIMITERS]
        for choice in choices:
            cells = cells_of(line, choice.delimiter)
            has_the_width = len(cells) >= len(headings) and not "".join(cells[len(headings) :]).strip()
            if has_the_width and _is_particle(line, choice):
                return choice
        if re.match(r'[\s"]*[-+]?\.?\d', line):
            raise InputError(
                f"{path}, line {index + 1}: this row does not have the {len(headings)} values that columns names. "
                'Name every column, with "" for one to skip.'
            )
        warnings.warn(f"{path}, line {index + 1} is taken for a title, and is not read", stacklevel=2)
    raise InputError(f"{path} has no particles in its first {MOST_TITLE_LINES:,} lines")


def _bare_layout(path: Path, lines: list[str], is_clump: bool) -> Layout:
    """Guess the columns of a table with no header. That is safe only for a clump's template or a point cloud."""
    row = next((line for line in lines[:MOST_TITLE_LINES] if re.match(r'[\s"]*[-+]?\.?\d[^a-df-z]*$', line)), "")
    rows = ([cell for cell in cells_of(row, delimiter) if cell.strip()] for delimiter in _DELIMITERS)
    width = next((len(cells) for cells in rows if len(cells) > 2 and all(map(looks_like_a_number, cells))), 0)
    if is_clump and width == 4:
        return _named_by_the_user(path, lines, ("x", "y", "z", "radius"))
    if suffix_of(path) == ".xyz" and width == 3:
        return _named_by_the_user(path, lines, ("x", "y", "z"))
    other_way = "" if is_clump else ", or name them with --set particles.columns=x,y,z,radius"
    raise InputError(
        f"{path}, line 1: no header row names the columns x, y and z. Add one, such as x,y,z,radius{other_way}"
    )


def find_layout(path: Path, lines: list[str], columns: Sequence[str] | None, is_clump: bool) -> Layout:
    """Work out the table's layout. `columns` names the columns of a table that has no header."""
    layout = _find_header(path, lines)
    if columns is not None:
        require_few(f"{path}, by its columns key", len(columns))
        if layout is None or not is_content(layout.header_lines[0]):
            return _named_by_the_user(path, lines, columns)
        warnings.warn(f"{layout.where} names the columns, so the columns key is not used", stacklevel=2)
    if layout is None:
        return _bare_layout(path, lines, is_clump)
    require_few(layout.where, len(layout.headings))
    return _with_units(path, lines, _with_spaced_rows(lines, layout))
