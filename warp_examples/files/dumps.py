"""LAMMPS and LIGGGHTS custom dumps."""

import mmap
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.atomic import write_failure
from warp_examples.files.table import ParticleTable
from warp_examples.files.text import group_columns, parse_rows, read_lines, warn_of_units

_CHUNK_BYTES = 1 << 24
_CHUNK_ROWS = 10_000
_EMPTY_BOUNDS = (-0.5, 0.5)  # readers need a box with a volume, even around no atoms
_WRITTEN = {
    "position": ("x y z", "%.15g"),
    "velocity": ("vx vy vz", "%.9g"),
    "spin": ("omegax omegay omegaz", "%.9g"),
    "radius": ("radius", "%.9g"),
    "mass": ("mass", "%.9g"),
    "density": ("density", "%.9g"),
    "clump": ("mol", "%d"),
    "broken_bonds": ("broken_bonds", "%d"),
}


def _last_snapshot(path: Path) -> tuple[int, int]:
    """Its offset and its first line's number, found without holding the whole trajectory."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = max(0, data.rfind(b"ITEM: TIMESTEP"))
        chunks = (data[at : min(offset, at + _CHUNK_BYTES)] for at in range(0, offset, _CHUNK_BYTES))
        return offset, 1 + sum(chunk.count(b"\n") for chunk in chunks)


def read_dump(path: Path) -> ParticleTable:
    """The last snapshot."""
    offset, first = _last_snapshot(path)
    items: dict[str, tuple[int, list[str], list[str], list[int]]] = {}
    rows: list[str] = []
    numbers: list[int] = []
    for number, line in enumerate(read_lines(path, offset), first):
        line = line.partition("#")[0].strip()
        if line.startswith("ITEM:"):
            kind, *words = line[5:].split() or [""]
            rows, numbers = [], []
            items[kind] = number, words, rows, numbers
        elif line:
            rows.append(line)
            numbers.append(number)
    if not {"NUMBER", "BOX", "ATOMS"} <= set(items) or len(items["NUMBER"][2]) != 1 or len(items["BOX"][2]) != 3:
        raise InputError(f"{path}, line {first}: the last snapshot lacks its count, box or atoms. Is the file cut off?")
    with path.open("rb") as file:
        warn_of_units(path, re.search(r"ITEM: UNITS\s+(\w+)", file.read(64).decode(errors="replace")))
    at, words, box, box_lines = items["BOX"]
    if "xy" in words or "abc" in words:
        raise InputError(f"{path}, line {at}: the box is tilted; only rectangular boxes are read")
    bounds = parse_rows(path, box, box_lines, ("low", "high"))
    count = parse_rows(path, *items["NUMBER"][2:], ["the number of atoms"])[0, 0]
    at, words, rows, numbers = items["ATOMS"]
    if len(rows) != count:
        raise InputError(
            f"{path}, line {(numbers or [at])[-1]}: the last snapshot has {len(rows):,} of its {count:,.0f} atoms. "
            f"If the file is cut off, delete it from line {first} on."
        )
    if not count:
        raise InputError(
            f"{path}, line {first}: the last snapshot has no atoms. To read an earlier one, delete from that line on."
        )
    names = [word.lower().replace("omega", "w") for word in words]
    if "element" in names:  # the one column of words
        skip = names.index("element")
        rows = [" ".join((cells := row.split())[:skip] + cells[skip + 1 :]) for row in rows]
        del names[skip]
    named = dict(zip(names, parse_rows(path, rows, numbers, names).T, strict=True))
    for axis, (low, high) in zip("xyz", bounds, strict=True):
        for suffix in ("u", "s", "su"):  # unwrapped, scaled, or both
            if (column := named.get(axis + suffix)) is not None:
                named.setdefault(axis, low + (high - low) * column if "s" in suffix else column)
    box_bounds = [(float(low), float(high)) for low, high in bounds]
    return ParticleTable(path, group_columns(f"{path}, line {at}", named), np.array(numbers), box_bounds)


def require_dump_path(path: Path) -> None:
    """A dump may replace an earlier dump, but nothing else."""
    if path.is_file():
        with path.open("rb") as file:
            if not b"ITEM:".startswith(file.read(5)):
                raise InputError(f"{path} exists and is not a LAMMPS dump; give --dump another name")


def rewind_dump(path: Path, step: int) -> None:
    """Drop what a crashed run wrote after the state that is being resumed, since it will be written again."""
    if not path.is_file() or not (end := path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while end and (start := max(0, data.rfind(b"ITEM: TIMESTEP", 0, end))) < end:
            header = re.match(rb"ITEM: TIMESTEP\s+(\d+)\s+ITEM: NUMBER OF ATOMS\s+(\d+)\n", data[start : start + 99])
            if header and int(header[1]) <= step and (rows := data[start:end]).count(b"\n") >= int(header[2]) + 9:
                end = start + rows.rindex(b"\n") + 1
                break
            end = start
    os.truncate(path, end)


def _box(rows: Mapping[str, np.ndarray], periodic: Sequence[tuple[float, float] | None]) -> list[tuple[float, float]]:
    """An axis that is not periodic is wrapped around the particles."""
    position = rows["position"]
    if not len(position):
        return [period or _EMPTY_BOUNDS for period in periodic]
    margin = rows["radius"].max() if "radius" in rows else 0.0
    return [
        period or (axis.min() - margin, axis.max() + margin) for period, axis in zip(periodic, position.T, strict=True)
    ]


def write_dump(
    path: Path, step: int, rows: Mapping[str, np.ndarray], periodic: Sequence[tuple[float, float] | None], append: bool
) -> None:
    """Write one snapshot of a solver's particles."""
    count, present = len(rows["position"]), [name for name in _WRITTEN if name in rows]
    labels = rows.get("id", np.arange(1, count + 1)), rows.get("type", np.ones(count))
    table = np.column_stack([*labels, *(rows[name] for name in present)])
    row = "%d %d" + "".join(f" {_WRITTEN[name][1]}" * len(_WRITTEN[name][0].split()) for name in present) + "\n"
    header = [
        f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{count}",
        "ITEM: BOX BOUNDS " + " ".join("pp" if period else "ss" for period in periodic),
        *(f"{low:.17g} {high:.17g}" for low, high in _box(rows, periodic)),
        "ITEM: ATOMS id type " + " ".join(_WRITTEN[name][0] for name in present),
    ]
    try:
        with path.open("a" if append else "w", newline="\n") as file:
            file.write("\n".join(header) + "\n")
            for start in range(0, count, _CHUNK_ROWS):
                chunk = table[start : start + _CHUNK_ROWS]
                file.write(row * len(chunk) % tuple(chunk.ravel().tolist()))
    except OSError as error:
        raise write_failure(path, error) from None
