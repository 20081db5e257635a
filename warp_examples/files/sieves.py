"""A sieve analysis, as a laboratory saves it from a spreadsheet.

A table has a column of sizes with their unit, and a column of what passes each sieve or is retained on it. Other
columns, and any lines above the header or below the table, are not read.
"""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.compressed import read_start
from warp_examples.files.delimited import BETWEEN, with_cells_on_one_line, with_decimal_points
from warp_examples.files.table_layout import cells_of, is_content
from warp_examples.files.text import Rows, lines_of, parse_rows, quoted

_MOST_BYTES = 1 << 20
_MOST_HEADER_LINES = 3
_ADDS_UP_WITHIN = 2.0  # [%]; a sieving loses a little, and each share is rounded
_METRES = {"mm": 1e-3, "millimet": 1e-3, "cm": 1e-2, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "micro": 1e-6, "m": 1.0}
_METRES |= {"inch": 0.0254, "in": 0.0254}
_UNIT = r"(?<![^\W\d_])(mm|cm|[uµμ]m|m|millimet(?=er|re)|micro(?=n|met)|inch|in(?=\W*$))(?:ers?|res?|ns?|met\w+|es)?\b"
_VALUE = re.compile(r"([-+]?[.,]?\d[\d.,]*(?:e[-+]?\d+)?) *(%|k?g|mm|cm|[uµμ]m|m|microns?|in)?")
_IN_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_PASSING = re.compile(r"pass|finer|under|through|smaller|durchgang")
_RETAINED = re.compile(r"\bret|oversize|coarser|residue|refus|rückstand")
_CUMULATIVE = re.compile(r"\bcum|accum|total|oversize|coarser|summe")
_LIMIT = re.compile(r"\b(min|max|spec|limit|lower|upper|target)")
_WEIGHED_WITH_SIEVE = re.compile(r"\+|&|\b(gross|tare|empty|sieve (and|with|plus)|(and|with|plus) sieve)\b")
_MASS = re.compile(r"\b(k?g|gm|grams?)\b")
_PAN = re.compile(r"(bottom |sieve )?(pan|receiver|base|bottom|tray|fines|boden|fond)\b.*|<=? *[\d.,#n].*")
_BAND = re.compile(r"(?:- *[\d.,]+ *[^\d+]* *)?\+ *(\d.*)")  # -4.75+2.36 passes 4.75, and is retained on 2.36.
_LABELLED = re.compile(r".*\(([\d.,]+ *(?:mm|[uµμ]m))\)|([\d.,]+ *(?:mm|[uµμ]m)) *\(.*\)")  # No. 4 (4.75 mm)
_INCHES = re.compile(r"(?:(\d+)[ -])?(\d+)/([1-9]\d*) *(in\.?|inch|)")  # 1 1/2 in
_NOTHING = ("", "-", "--", "—")


@dataclass(frozen=True)
class _Header:
    where: str
    delimiter: str | None
    names: list[str]  # of the columns, in lower case
    size: int  # the column of sizes
    amount: int  # the column of what passes or is retained
    first_row: int  # the index of the line after the header


def _cells(line: str, delimiter: str | None) -> list[str]:
    return [_IN_THOUSANDS.sub("", cell.strip(" \t'\"").lower()) for cell in cells_of(line, delimiter)]


def _plain_size(cell: str) -> str:
    """Return a sieve's size as one number with any unit, from the ways in which a laboratory names a sieve."""
    if band := _BAND.fullmatch(cell):
        return band[1]
    if labelled := _LABELLED.fullmatch(cell):
        return labelled[1] or labelled[2]
    if inches := _INCHES.fullmatch(cell):
        return f"{int(inches[1] or 0) + int(inches[2]) / int(inches[3])} in"
    return cell


def _unit_in(text: str) -> str | None:
    match = re.search(_UNIT, text)
    return match[1] if match else None


def _names(lines: Sequence[str], delimiter: str | None) -> list[str]:
    """Return the columns' names from the lines of a header, such as one of words and one of units."""
    names: dict[int, str] = {}
    for line in lines:
        line = line.replace("#", " ") if delimiter else re.sub(r" +(?=[\[(])|(?<=%) (?=\w)", "", line.lstrip("# "))
        for column, cell in enumerate(_cells(line, delimiter)):
            names[column] = f"{names.get(column, '')} {cell.replace('_', ' ')}".strip()
    return list(names.values())


def _amount_columns(names: Sequence[str]) -> list[int]:
    """Return the columns that say most directly what passes: a share before a mass, and passing before retained."""
    ranks = {
        column: (bool(_MASS.search(name)), bool(_RETAINED.search(name)), not _CUMULATIVE.search(name))
        for column, name in enumerate(names)
        if _RETAINED.search(name) or (_PASSING.search(name) and not _MASS.search(name))
        if not _LIMIT.search(name) and not (_WEIGHED_WITH_SIEVE.search(name) and "%" not in name)
    }
    return [column for column, rank in ranks.items() if rank == min(ranks.values())]


def _size_columns(names: Sequence[str], row: Sequence[str]) -> list[int]:
    """Return the columns that have a unit of length, in their name or their first cell. Metric ones are preferred."""
    units = {
        column: _unit_in(f"{name} {_plain_size(cell)}") or _unit_in(name)
        for column, (name, cell) in enumerate(zip(names, row, strict=False))
    }
    sized = [column for column, unit in units.items() if unit and not _amount_columns([names[column]])]
    return [column for column in sized if units[column] not in ("in", "inch")] or sized


def _find_header(path: Path, lines: list[str]) -> _Header:
    """Find the first row with a number whose one to three lines above name the columns."""
    filled = [index for index, line in enumerate(lines) if line.strip(' \t,;|"')]
    problem = f"{path}: no header names the columns. Put one above the rows, such as size [mm],passing [%]"
    for place, index in enumerate(filled):
        for delimiter in (";", "\t", ",", "|", None):
            row = _cells(lines[index], delimiter)
            if len(row) < 2 or not any(map(_VALUE.fullmatch, row)):
                continue
            for first in range(place - 1, max(0, place - _MOST_HEADER_LINES) - 1, -1):
                names = _names([lines[above] for above in filled[first:place]], delimiter)
                where = f"{path}, line {filled[first] + 1}"
                if any(map(_VALUE.fullmatch, _cells(lines[filled[first]], delimiter))):
                    break
                amounts, sizes = _amount_columns(names), _size_columns(names, row)
                if len(amounts) == len(sizes) == 1:
                    return _Header(where, delimiter, names, sizes[0], amounts[0], index)
                if amounts and sizes:
                    one, other = (quoted(names[column]) for column in (amounts if amounts[1:] else sizes)[:2])
                    raise InputError(f"{where}: the columns {one} and {other} could each be meant; keep one")
                if sizes and not amounts and len(names) > 1 and "no header" in problem:
                    problem = f"{where}: no column is named for what is passing or retained, without the sieve's mass"
                if amounts and len(names) > 1 and "no column of" not in problem:
                    problem = f"{where}: no column of sizes has a unit. Write it in the header, such as size [mm]"
    raise InputError(problem)


def _rows(path: Path, lines: list[str], header: _Header) -> tuple[Rows, list[float]]:
    """Return the size and the amount of each row as text, and the unit of each size [m]. A pan has the size 0."""
    rows, units, end, last_size = Rows(), [], None, None
    is_passing = not _RETAINED.search(header.names[header.amount])
    for number, line in enumerate(lines[header.first_row :], header.first_row + 1):
        cells = _cells(line, header.delimiter)
        size_cell, amount_cell = (
            cells[column] if column < len(cells) else "" for column in (header.size, header.amount)
        )
        is_pan = any(map(_PAN.fullmatch, cells[: header.size + 1] if size_cell not in _NOTHING else cells))
        is_pan = is_pan or (size_cell.startswith("-") and size_cell[1:].strip() == last_size)  # -0.6 follows +0.6.
        last_size = _plain_size(size_cell)
        size, amount = _VALUE.fullmatch("0" if is_pan else last_size), _VALUE.fullmatch(amount_cell)
        is_summary = any(re.match(r"total|sum|loss", cell) for cell in cells[: header.size + 1])
        is_comment = not is_content(line) and (header.size == 0 or not (size or amount))  # but #4 names a sieve
        if is_summary or is_comment:
            continue
        if not size and not re.match(r"[-+.,]?\d", size_cell or amount_cell):
            if amount and not end:
                warnings.warn(f"{path}, line {number}: the table ends here, at {quoted(line)}", stacklevel=2)
            end = end or number
            continue
        if end and size and amount:
            raise InputError(f"{path}, line {end}: {quoted(lines[end - 1])} is among the sieves; put a # before it")
        if end or (is_pan and is_passing):
            continue
        if not size or not (amount or (amount_cell in _NOTHING and not is_passing)):
            cell, column = (amount_cell, header.amount) if size else (size_cell, header.size)
            found = f"{quoted(cell)}, which is not a number" if cell else "empty"
            raise InputError(f"{path}, line {number}: {quoted(header.names[column])} is {found}. Correct it.")
        if "".join(cells[len(header.names) :]) and header.delimiter == ",":
            raise InputError(f"{path}, line {number} has more values than columns. Decimal commas need semicolons.")
        unit = "m" if is_pan else _unit_in(size[2] or "") or _unit_in(header.names[header.size])
        if unit is None:
            raise InputError(f"{path}, line {number}: the size {quoted(size_cell)} has no unit; add one")
        rows.add(f"{size[1]}{BETWEEN}{amount[1] if amount else 0}", number)
        units.append(_METRES[unit])
    return rows, units


def _passing(header: _Header, amounts: np.ndarray, has_pan: bool) -> np.ndarray:
    """Return the share that passes each sieve [%], from the amounts in their column. Both run from coarse to fine."""
    name = header.names[header.amount]
    is_mass = bool(_MASS.search(name)) or (bool(re.search("mass|weight|wt", name)) and not re.search("%|cent", name))
    if amounts.max() <= 1 and not _MASS.search(name):  # A spreadsheet saves 40% as 0.4, unless the cell is formatted.
        amounts = 100 * amounts
    if not _RETAINED.search(name):
        return amounts
    only_rises, total = bool((np.diff(amounts) >= 0).all()), amounts.sum()
    is_cumulative = bool(_CUMULATIVE.search(name)) or (only_rises and not is_mass and total > 100 + _ADDS_UP_WITHIN)
    retained = amounts if is_cumulative else amounts.cumsum()
    if is_mass and not has_pan:
        raise InputError(f"{header.where}: masses need a row for the Pan, even if it is empty; add one")
    if is_mass or abs(retained[-1] - 100) <= (0 if is_cumulative else _ADDS_UP_WITHIN):
        return np.asarray(100 * (1 - retained / (retained[-1] or 1)))
    if not is_cumulative and (has_pan or only_rises or total > 100):
        raise InputError(
            f"{header.where}: {quoted(name)} adds up to {total:g}%. If it is a running sum, put cumulative in its "
            "name. If not, correct it, or add a row for the Pan."
        )
    return np.asarray(100 - retained)


def read_sieve_table(path: Path) -> tuple[list[float], list[float]]:
    """Return the sieves' sizes [m], coarsest first, and the share of the mass that passes each [%]."""
    if len(data := read_start(path, _MOST_BYTES + 1)) > _MOST_BYTES:
        raise InputError(f"{path} is over 1 MB, which no sieve table is")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook; save its sheet as CSV")
    lines = with_cells_on_one_line(path, lines_of(data, path))
    header = _find_header(path, lines)
    rows, units = _rows(path, lines, header)
    values = parse_rows(path, with_decimal_points(path, rows, header.delimiter), ("the size", "the share"), BETWEEN)
    if len(values) < 2:
        raise InputError(f"{header.where}: the table under this header needs at least two sieves")
    if (wrong := np.flatnonzero(~((values >= 0) & (values < 1e9)).all(axis=1))).size:
        raise InputError(f"{path}, line {rows.numbers[wrong[0]]}: a size or a share is negative, or far too large")
    sizes = np.array([float(f"{size:.12g}") for size in values[:, 0] * units])  # The unit leaves no trace in the bits.
    order = np.argsort(-sizes, kind="stable")
    passing = _passing(header, values[order, 1], has_pan=not sizes.all()).round(9)
    if (wrong := np.flatnonzero((passing < 0) | (passing > 100))).size:
        raise InputError(f"{path}, line {rows.numbers[order[wrong[0]]]}: a share is over 100%; correct it")
    return sizes[order][sizes[order] > 0].tolist(), passing[sizes[order] > 0].tolist()
