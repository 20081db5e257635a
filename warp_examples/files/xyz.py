"""XYZ and extended XYZ files. Each frame is a count, a comment, and a row for each particle."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.columns import (
    COMPONENTS,
    NAMES,
    group_columns,
    heading_of,
    in_si_units,
    require_few,
    with_our_names,
)
from warp_examples.files.lammps import Bounds, upright_box
from warp_examples.files.table import ParticleTable, numbers_for_labels
from warp_examples.files.table_layout import SWITCHES, header_in
from warp_examples.files.text import Rows, is_number, parse_columns, quoted, split_rows, warn_of_unused

_COUNT = re.compile(r"\s*[0-9]{1,15}\s*")
_PROPERTY = r"([^:\s]+):[SRIL]:([0-9]{1,3})"
_MOMENTA = {"momenta0": "vx", "momenta1": "vy", "momenta2": "vz"}  # ASE writes these in place of velocities.


def _value_of(key: str, comment: str) -> str | None:
    found = re.search(rf"""(?i)(?:^|\s){key}\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""", comment)
    return found and found[found.lastindex or 0]


def _first_line(lines: list[str], start: int = 0) -> int | None:
    return next((index for index in range(start, len(lines)) if lines[index].strip()), None)


def without_bare_count(lines: list[str]) -> list[str]:
    """Blank out a leading count that has exactly so many rows of numbers under it. That is a table, and not XYZ."""
    first = _first_line(lines)
    if first is None or not _COUNT.fullmatch(lines[first]):
        return lines
    rows = [line for line in lines[first + 1 :] if line.strip()]
    is_bare = 0 < len(rows) == int(lines[first].strip()) and rows[0] == lines[first + 1]
    return [""] * (first + 1) + lines[first + 1 :] if is_bare and all(map(is_number, rows[0].split())) else lines


def is_xyz(lines: list[str]) -> bool:
    """Whether the lines are XYZ. A table may start with a number too, but its header is as wide as its rows."""
    first = _first_line(lines)
    if first is None or not _COUNT.fullmatch(lines[first]):
        return False
    comment, row = [*lines[first + 1 : first + 3], "", ""][:2]
    if _value_of("Properties", comment):
        return True
    if header := header_in(comment):
        return header[0] is None and len(row.split()) > len(header[1])
    return len(row.split()) > 2 and all(map(is_number, row.split()[1:3]))


def _last_frame(path: Path, lines: list[str]) -> tuple[int, Rows]:
    """Return the index of the last frame's comment line, and that frame's rows."""
    comment = end = 0
    while (start := _first_line(lines, end)) is not None:
        if not _COUNT.fullmatch(lines[start]):
            raise InputError(
                f"{path}, line {start + 1}: {quoted(lines[start])} follows the {end - comment - 1:,} particles "
                f"that line {comment} counts. Correct that count."
            )
        comment, end = start + 1, start + 2 + int(lines[start].strip())
    rows = Rows()
    for number, line in enumerate(lines[comment + 1 : end], comment + 2):
        if content := line.partition("#")[0].strip():
            rows.add(content, number)
    if len(rows.texts) < end - comment - 1:
        raise InputError(
            f"{path}, line {comment}: the last frame has {len(rows.texts):,} of its {end - comment - 1:,} particles. "
            "If the file is cut off, delete it from that line on."
        )
    return comment, rows


def _declared_names(where: str, properties: str) -> list[str]:
    """Return the column names in a list such as `species:S:1:pos:R:3`."""
    if not re.fullmatch(rf"{_PROPERTY}(:{_PROPERTY})*", properties, re.IGNORECASE):
        raise InputError(f"{where}: Properties must be a list such as species:S:1:pos:R:3, not {quoted(properties)}")
    names = []
    for name, width in re.findall(_PROPERTY, properties, re.IGNORECASE):
        names += [name] if int(width) == 1 else [f"{name}:{part}" for part in range(int(width))]
    return names


def _usual_names(where: str, cells: Sequence[str]) -> list[str]:
    """Return the column names of a plain XYZ file: a species and a position. Any other column is refused."""
    if len(cells) == 3:
        return ["x", "y", "z"]
    if len(cells) > 4 or (is_number(cells[0]) and not cells[0].isdecimal()):
        raise InputError(
            f"{where}: the file does not say what its {len(cells)} columns are. Name them in this line, as with "
            "Properties=species:S:1:pos:R:3:radius:R:1"
        )
    return ["species", "x", "y", "z"]


def _bounds(where: str, comment: str) -> Bounds | None:
    if (lattice := _value_of("Lattice", comment)) is None:
        return None
    edges, origin = lattice.split(), (_value_of("Origin", comment) or "0 0 0").split()
    if len(edges) != 9 or len(origin) != 3 or not all(map(is_number, edges + origin)):
        raise InputError(f"{where}: Lattice must be nine numbers in quotes, and Origin three")
    return upright_box(where, np.array(origin, float), np.array(edges, float).reshape(3, 3))


def read_xyz(path: Path, lines: list[str], columns: Sequence[str] | None) -> ParticleTable:
    """Read the last frame. `columns` names the columns of a file that has no `Properties`."""
    index, rows = _last_frame(path, lines)
    if not rows.texts:
        raise InputError(f"{path}, line {index}: the last frame has no particles")
    where, properties = f"{path}, line {index + 1}", _value_of("Properties", lines[index])
    first_row = rows.texts[0].split()
    written = _declared_names(where, properties) if properties else list(columns or _usual_names(where, first_row))
    require_few(where, len(written))
    cells = list(split_rows(path, rows, written))

    headings = with_our_names([heading_of(name) for name in written])
    names = {heading.name for heading in headings}
    has_momenta = names >= {"mass", *_MOMENTA} and names.isdisjoint(COMPONENTS["velocity"])
    wanted = (*NAMES, *_MOMENTA) if has_momenta else NAMES
    used = {heading.name: place for place, heading in enumerate(headings) if heading.name in wanted}
    species = next((place for place, heading in enumerate(headings) if heading.name == "species"), None)
    warn_of_unused(
        where, "column", [name for at, name in enumerate(written) if name and at not in (*used.values(), species)]
    )
    for row in cells if "frozen" in used else ():
        row[used["frozen"]] = SWITCHES.get(row[used["frozen"]].lower(), row[used["frozen"]])
    texts = [" ".join([row[place] for place in used.values()]) for row in cells]
    named = parse_columns(path, Rows(texts, rows.numbers), list(used))
    named = {name: in_si_units(where, headings[used[name]], column) for name, column in named.items()}
    if has_momenta:
        with np.errstate(all="ignore"):  # The table refuses a mass of 0, and what is not finite.
            named |= {ours: named[theirs] / named["mass"] for theirs, ours in _MOMENTA.items()}
    labels = [] if species is None else [row[species] for row in cells]
    if labels and "type" not in named:
        named["type"] = (
            np.array(labels, float) if all(map(str.isdecimal, labels)) else numbers_for_labels(where, labels)
        )
    return ParticleTable(
        path,
        group_columns(where, named),
        np.array(rows.numbers),
        _bounds(where, lines[index]),
        type_labels=dict(zip(named["type"].tolist(), labels, strict=True)) if labels else {},
        takes_column_names=not properties,
    )
