"""What the text formats share: lines, rows of numbers, and the words of their messages."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from timing.support.text import decode
from timing.support.units import shortened
from warp_examples.core.checks import LARGEST_NUMBER
from warp_examples.errors import InputError

LONGEST_LINE = 100_000
"""The limit for a particle file [characters]."""
_MOST_NAMED = 12
_LOOK_ALIKES = {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\ufeff": "", "\u200b": "", "\x1a": ""}


@dataclass
class Rows:
    """Some of a file's lines."""

    texts: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    """The number of each line in the file, from 1."""

    def add(self, text: str, number: int) -> None:
        self.texts.append(text)
        self.numbers.append(number)


def text_of(data: bytes, path: Path) -> str:
    """Decode a file, and turn every line ending into a plain newline."""
    try:
        text = decode(data)
    except UnicodeError:
        raise InputError(f"{path} is not text, or is damaged; save it again as UTF-8") from None
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def require_text(text: str, path: Path) -> None:
    if "\0" in text:
        raise InputError(f"{path} is not text; save it as text, which may be compressed by gzip")


def with_plain_signs(text: str) -> str:
    """Replace the minus signs and spaces of word processors and web pages by plain ones."""
    for odd, plain in _LOOK_ALIKES.items():
        text = text.replace(odd, plain)
    return text


def lines_of(data: bytes, path: Path, first_number: int = 1) -> list[str]:
    """Return the lines of a particle file. The last one is empty if the file ends with a newline."""
    text = text_of(data, path)
    require_text(text[:4096], path)
    lines = with_plain_signs(text).split("\n")
    for number, line in enumerate(lines, first_number):
        if len(line) > LONGEST_LINE:
            raise InputError(
                f"{path}, line {number}: it has {len(line):,} characters, and a line may have {LONGEST_LINE:,}"
            )
    return lines


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text and text.strip().isascii()


def quoted(text: str) -> str:
    """Quote and shorten a piece of a file, for a message."""
    return repr(shortened(text.strip(), 40))


def parse_rows(path: Path, rows: Rows, names: Sequence[str], delimiter: str | None = None) -> np.ndarray:
    """Parse rows that have exactly one number for each name."""
    if not rows.texts:
        return np.empty((0, len(names)))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of empty rows, which are refused below
            values = np.loadtxt(rows.texts, delimiter=delimiter, ndmin=2, comments=None)
        if values.shape == (len(rows.texts), len(names)):
            return values
    except ValueError:
        pass
    for number, cells in zip(rows.numbers, split_rows(path, rows, names, delimiter), strict=True):
        for name, cell in zip(names, cells, strict=True):
            if not is_number(cell):
                found = f"{quoted(cell)}, which is not a number" if cell.strip() else "empty"
                raise InputError(f"{path}, line {number}: {name} is {found}. Correct it.")
    raise InputError(f"{path}: the rows from line {rows.numbers[0]} on are not plain numbers")


def parse_columns(path: Path, rows: Rows, names: Sequence[str], delimiter: str | None = None) -> dict[str, np.ndarray]:
    """Return the result of `parse_rows` as one column for each name."""
    return dict(zip(names, parse_rows(path, rows, names, delimiter).T, strict=True)) if names else {}


def split_rows(path: Path, rows: Rows, names: Sequence[str], delimiter: str | None = None) -> Iterator[list[str]]:
    """Yield the cells of each row, which must have one for each name."""
    for row, number in zip(rows.texts, rows.numbers, strict=True):
        if len(cells := row.split(delimiter)) != len(names):
            raise wrong_width(path, number, len(cells), names)
        yield cells


def parse_points(path: Path, rows: Rows) -> np.ndarray:
    """Parse rows of x, y and z, which must be finite."""
    points = parse_rows(path, rows, "xyz")
    if (wrong := np.flatnonzero(~(np.abs(points) < LARGEST_NUMBER).all(axis=1))).size:
        raise InputError(f"{path}, line {rows.numbers[wrong[0]]}: the vertex is not at a finite place")
    return points


def wrong_width(path: Path, number: int, found: int, names: Sequence[str]) -> InputError:
    return InputError(f"{path}, line {number}: {found} values, where {len(names)} are expected ({' '.join(names)})")


def warn_of_unused(where: object, noun: str, names: Sequence[str]) -> None:
    """Give one warning for all the columns, sections or lines of a file that are left out."""
    names = list(dict.fromkeys(names))
    if not names:
        return
    listed = ", ".join(quoted(name) for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more"
    subject = f"the {noun} {listed} is" if len(names) == 1 else f"the {noun}s {listed} are"
    warnings.warn(f"{where}: {subject} not used", stacklevel=3)


def first_match(pattern: str, text: str) -> str | None:
    """Return the pattern's first group at its first match, ignoring letter case."""
    match = re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
    return match[1] if match else None
