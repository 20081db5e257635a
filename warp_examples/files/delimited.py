"""CSV and its relatives, as people and spreadsheets save them."""

import csv
import difflib
import re
import warnings
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable
from warp_examples.files.text import NAMES, group_columns, parse_rows, read_lines

_ALIASES = {"r": "radius", "d": "diameter", "rho": "density", **{f"omega{a}": f"w{a}" for a in "xyz"}}
_LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "μm": 1e-6}
_UNITS = {
    **dict.fromkeys(("x", "y", "z", "radius", "diameter"), _LENGTHS),
    **{name: {f"{unit}/s": scale for unit, scale in _LENGTHS.items()} for name in ("vx", "vy", "vz")},
    **{name: {"rad/s": 1.0, "1/s": 1.0} for name in ("wx", "wy", "wz")},
    "mass": {"kg": 1.0, "g": 1e-3},
    "density": {"kg/m3": 1.0, "g/cm3": 1e3},
}
_HEADING = re.compile(r"(.*?)\s*(?:[\[(](.*)[\])])?")
_HASH = r"#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|#+[,;\t])"  # a spreadsheet's error is no comment
_COMMENT, _TRAILING_COMMENT = re.compile(rf"{_HASH}|%|//"), re.compile(rf"(?<![#,;\t]){_HASH}.*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_SEARCHED_LINES = 200
_BETWEEN = "\x1f"


def _split(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return line.split()
    return (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )


def _heading(cell: str) -> tuple[str, str]:
    """A column's standard name and its unit."""
    match = _HEADING.fullmatch(cell.strip().strip("'\"").lower())
    assert match is not None
    name, unit = match[1], match[2] or ""
    if suffixed := re.fullmatch(rf"(.+)[_ /]({'|'.join(_LENGTHS)})", name):
        name, unit = suffixed.groups()
    name = re.sub(r"[\s_]", "", name)
    return _ALIASES.get(name, name), re.sub(r"[\s^]", "", unit).replace("³", "3")


def _find_header(path: Path, lines: list[str]) -> tuple[int, str | None, list[tuple[str, str]]]:
    for index, line in enumerate(lines[:_SEARCHED_LINES]):
        # A comment that only mentions the columns is not the header if a real one follows it.
        for delimiter in (";", "\t", ",", "|", None):
            header = line.lstrip("#% ") if delimiter else re.sub(r"\s+(?=[\[(])", "", line.lstrip("#% "))
            headings = [_heading(cell) for cell in _split(header[:10_000], delimiter)]
            if {"x", "y", "z"} <= {name for name, _ in headings}:
                following = next((text for text in lines[index + 1 : index + 50] if _is_data(text)), "0")
                if not re.search(r"\bx\b.*\by\b", following.lower()):
                    return index, delimiter, headings
    raise InputError(f"{path}, line 1: no header row names the columns x, y and z. Add one, such as: x,y,z,radius")


def _is_data(line: str) -> bool:
    content = line.strip(' \t,;|"')
    return bool(content) and not _COMMENT.match(content)


def _used_columns(where: str, headings: list[tuple[str, str]]) -> dict[str, tuple[int, float]]:
    """For each known column, its index and the factor to SI units."""
    names, used = [name for name, _ in headings], {}
    for index, (name, unit) in enumerate(headings):
        if name in used:
            raise InputError(f"{where}: two columns are {name}; keep one")
        if name in NAMES:
            units = _UNITS.get(name, {"-": 1.0})
            if unit and unit not in units:
                raise InputError(f"{where}: the unit {unit!r} of {name} is unknown; use one of {', '.join(units)}")
            used[name] = index, units.get(unit, 1.0)
        elif close := difflib.get_close_matches(name, [known for known in NAMES if known not in names], 1, 0.75):
            raise InputError(f"{where}: the column {name!r} is unknown. Did you mean {close[0]}? If not, delete it.")
        elif name:
            warnings.warn(f"{where}: the column {name!r} is not used", stacklevel=2)
    return used


def _with_decimal_points(path: Path, rows: list[str], numbers: list[int], delimiter: str | None) -> list[str]:
    comma = next((index for index, row in enumerate(rows) if "," in row), None)
    if comma is None:
        return rows
    point = next((index for index, row in enumerate(rows) if "." in row), None)
    if point is not None:
        raise InputError(
            f"{path}, line {numbers[comma]} has a comma in a number and line {numbers[point]} a point, so one may "
            "separate thousands. Use one decimal mark, and no thousands separator."
        )
    with_commas = (cell for row in rows for cell in row.split(_BETWEEN) if "," in cell)
    if delimiter != ";" and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise InputError(
            f"{path}, line {numbers[comma]}: its comma may mark decimals or thousands. Use a point, or leave it out."
        )
    return [row.replace(",", ".") for row in rows]


def read_delimited(path: Path) -> ParticleTable:
    lines = read_lines(path)
    at, delimiter, headings = _find_header(path, lines)
    where = f"{path}, line {at + 1}"
    used = _used_columns(where, headings)
    indices, width = [index for index, _ in used.values()], len(headings)
    rows, numbers = [], []
    for number, line in enumerate(lines[at + 1 :], at + 2):
        if not _is_data(line) or line == lines[at]:
            continue
        cells = _split(_TRAILING_COMMENT.sub("", line) if "#" in line and '"' not in line else line, delimiter)
        if len(cells) != width and (len(cells) <= max(indices) or "".join(cells[width:]).strip()):
            hint = "Decimal commas need semicolons between the values." if len(cells) > width else "Is it cut off?"
            raise InputError(f"{path}, line {number}: {len(cells)} values, where the header has {width}. {hint}")
        rows.append(_BETWEEN.join([cells[index] for index in indices]))
        numbers.append(number)
    if "frozen" in used:
        rows = [row.lower().replace("true", "1").replace("false", "0") for row in rows]
    values = parse_rows(path, _with_decimal_points(path, rows, numbers, delimiter), numbers, list(used), _BETWEEN)
    named = {name: column * scale for (name, (_, scale)), column in zip(used.items(), values.T, strict=True)}
    return ParticleTable(path, group_columns(where, named), np.array(numbers))
