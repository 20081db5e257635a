"""What the text formats share: encodings, rows of numbers, and column names."""

import codecs
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from timing.units import size
from warp_examples.core.memory import free_host_memory
from warp_examples.errors import InputError
from warp_examples.files.table import SCALARS

_MEMORY_PER_BYTE = 12
_LOOK_ALIKES = {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\ufeff": "", "\u200b": "", "\x1a": ""}
COMPONENTS = {"position": ("x", "y", "z"), "velocity": ("vx", "vy", "vz"), "spin": ("wx", "wy", "wz")}
NAMES = (*(name for names in COMPONENTS.values() for name in names), *SCALARS, "diameter")


def decode(data: bytes, path: Path) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:4096]:
        raise InputError(f"{path} is not text; if it is compressed or binary, unpack it or save it as text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_lines(path: Path, offset: int = 0) -> list[str]:
    needed = _MEMORY_PER_BYTE * (path.stat().st_size - offset)
    if needed > (free := free_host_memory()):
        raise InputError(f"reading {path} needs about {size(needed)}, and {size(free)} is free; give it as .npz")
    with path.open("rb") as file:
        file.seek(offset)
        text = decode(file.read(), path)
    for odd, plain in _LOOK_ALIKES.items():
        text = text.replace(odd, plain)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def parse_rows(
    path: Path, rows: list[str], lines: Sequence[int], names: Sequence[str], delimiter: str | None = None
) -> np.ndarray:
    """Rows of exactly one number for each name. `lines` are their line numbers."""
    try:
        values = np.loadtxt(rows, delimiter=delimiter, ndmin=2, comments=None) if rows else np.empty((0, len(names)))
        if values.shape == (len(rows), len(names)):
            return values
    except ValueError:
        pass
    for line, row in zip(lines, rows, strict=True):
        cells = row.split(delimiter)
        if len(cells) != len(names):
            cut = " Is the file cut off?" if line == lines[-1] and len(cells) < len(names) else ""
            raise InputError(
                f"{path}, line {line}: {len(cells)} values, where {len(names)} are expected ({' '.join(names)}).{cut}"
            )
        for name, cell in zip(names, cells, strict=True):
            if not is_number(cell):
                found = f"{cell.strip()!r}, which is not a number" if cell.strip() else "empty"
                raise InputError(f"{path}, line {line}: {name} is {found}. Correct it, or delete the row.")
    raise InputError(f"{path}: the rows from line {lines[0]} on are not plain numbers")


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text and text.isascii()


def group_columns(where: str, named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From columns with `NAMES` to those of a `ParticleTable`."""
    columns = {name: named[name] for name in SCALARS if name in named}
    for vector, parts in COMPONENTS.items():
        missing = [part for part in parts if part not in named]
        if not missing:
            columns[vector] = np.column_stack([named[part] for part in parts])
        elif len(missing) < 3 or vector == "position":
            raise InputError(f"{where}: there is no column {missing[0]}; {vector} needs all of {', '.join(parts)}")
    return with_radius(where, columns, named.get("diameter"))


def with_radius(where: str, columns: dict[str, np.ndarray], diameter: np.ndarray | None) -> dict[str, np.ndarray]:
    if diameter is not None:
        radius = columns.setdefault("radius", diameter / 2)
        if not np.allclose(2 * radius, diameter, rtol=1e-4, atol=0, equal_nan=True):
            raise InputError(f"{where}: the radius and diameter columns disagree; keep only one")
    return columns


def warn_of_units(path: Path, declared: re.Match[str] | None) -> None:
    if declared and declared[1] not in ("si", "lj"):
        warnings.warn(
            f"{path} is in {declared[1]} units, and is not converted: give the scene in them too", stacklevel=2
        )
