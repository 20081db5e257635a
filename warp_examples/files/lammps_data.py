"""LAMMPS data files, of `atom_style sphere`."""

import re
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable
from warp_examples.files.text import group_columns, is_number, parse_rows, read_lines, warn_of_units

_ATOM = ("id", "type", "diameter", "density", "x", "y", "z")
_VELOCITY = ("id", "vx", "vy", "vz", "wx", "wy", "wz")
Section = tuple[list[str], list[int]]


def _sections(path: Path) -> dict[str, Section]:
    """The rows under each heading, without comments, and their line numbers. The header's heading is ""."""
    sections: dict[str, Section] = {"": ([], [])}
    rows, numbers = sections[""]
    for number, line in enumerate(read_lines(path), 1):
        if number == 1:
            warn_of_units(path, re.search(r"units = (\w+)", line))
        content, _, comment = line.partition("#")
        content = content.strip()
        if not content or (number == 1 and not content.endswith(" atoms")):  # the first line is a title
            continue
        if content[0].isalpha() and len(sections[""][0]) > 0 and not any(map(str.isdigit, content)):
            if content.lower() == "atoms" and comment.split()[:1] not in ([], ["sphere"]):
                raise InputError(f"{path}, line {number}: the atom style is {comment.strip()}; only sphere is read")
            if content.lower() in sections:
                raise InputError(f"{path}, line {number}: a second {content} section; keep one")
            rows, numbers = sections[content.lower()] = [], []
        else:
            rows.append(content)
            numbers.append(number)
    return sections


def _header(path: Path, section: Section) -> tuple[int, list[tuple[float, float]] | None]:
    count, bounds = 0, {}
    for row, number in zip(*section, strict=True):
        words = row.split()
        if words[1:] == ["atoms"] and words[0].isdigit():
            count = int(words[0])
        elif len(words) == 4 and words[2] in ("xlo", "ylo", "zlo"):
            low, high = parse_rows(path, [" ".join(words[:2])], [number], words[2:])[0]
            bounds[words[2][0]] = float(low), float(high)
        elif words[-3:] == ["xy", "xz", "yz"] and any(not is_number(word) or float(word) for word in words[:-3]):
            raise InputError(f"{path}, line {number}: the box is tilted; only rectangular boxes are read")
    return count, [bounds[axis] for axis in "xyz"] if len(bounds) == 3 else None


def _values(path: Path, title: str, section: Section, names: tuple[str, ...], count: int) -> dict[str, np.ndarray]:
    rows, numbers = section
    if len(rows) != count:
        where = f"{path}, line {numbers[-1]}" if rows else path
        hint = "Is the file cut off?" if len(rows) < count else "Correct the count."
        raise InputError(f"{where}: {title} has {len(rows):,} rows, and the header says {count:,} atoms. {hint}")
    if title == "Atoms":  # image flags say only which copy of the box a particle began in
        rows = [" ".join(cells[:7]) if len(cells := row.split()) == 10 else row for row in rows]
    return dict(zip(names, parse_rows(path, rows, numbers, names).T, strict=True))


def read_data(path: Path) -> ParticleTable:
    sections = _sections(path)
    count, bounds = _header(path, sections[""])
    atoms = sections.get("atoms", ([], []))
    named = _values(path, "Atoms", atoms, _ATOM, count)
    table = ParticleTable(path, group_columns(str(path), named), np.array(atoms[1]), bounds)
    if "velocities" in sections:
        moving = _values(path, "Velocities", sections["velocities"], _VELOCITY, count)
        columns = group_columns(str(path), moving | {axis: named[axis] for axis in "xyz"})
        speeds = ParticleTable(path, columns, np.array(sections["velocities"][1]))
        if (strangers := np.flatnonzero(~np.isin(speeds.columns["id"], table.columns["id"]))).size:
            raise InputError(f"{speeds.locate(int(strangers[0]))}: no atom has this id")
        table.columns |= {name: speeds.columns[name] for name in ("velocity", "spin")}
    return table
