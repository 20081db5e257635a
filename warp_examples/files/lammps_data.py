"""LAMMPS and LIGGGHTS data files of `atom_style sphere`, and molecule files, which have the same layout."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.columns import group_columns
from warp_examples.files.lammps import DEFAULT_BOUNDS, UNITS, Bounds, require_ended_line, require_no_tilt, upright_box
from warp_examples.files.table import ParticleTable, numbers_for_labels
from warp_examples.files.text import (
    Rows,
    first_match,
    is_number,
    parse_columns,
    parse_rows,
    quoted,
    warn_of_unused,
    wrong_width,
)

_ATOM = ("id", "type", "diameter", "density", "x", "y", "z")
_IMAGE_FLAGS = ("ix", "iy", "iz")
_VELOCITY = ("id", "vx", "vy", "vz", "wx", "wy", "wz")
_SECTIONS_READ = ("atoms", "velocities", "atom type labels")
_IN_A_MOLECULE = {"coords": ("x", "y", "z"), "types": ("type",), "diameters": ("diameter",), "masses": ("mass",)}
_OTHER_STYLES = re.compile(
    "amoeba|angle|apip|atomic|body|bond|bpm|charge|dielectric|dipole|[emt]?dpd|electron|ellipsoid|full|hybrid|line|"
    "molecular|oxdna|peri|rheo|smd|sph|spin|superquadric|template|tri|wavepacket"
)
# For each line of the header that is read, the names of its numbers.
_HEADER_LINES = {
    "atoms": ("the number of atoms",),
    **{f"{axis}lo {axis}hi": (f"{axis}lo", f"{axis}hi") for axis in "xyz"},
    "xy xz yz": ("xy", "xz", "yz"),
    **{name: tuple(f"{axis} of {name}" for axis in "xyz") for name in ("avec", "bvec", "cvec", "abc origin")},
}
_COUNTS = re.compile(r"(bond|angle|dihedral|improper|ellipsoid|line|triangle)s|bodies|\w+ types|extra \w+ per atom")


@dataclass
class _Section:
    title: str = ""
    number: int = 1
    """The number of the title's line."""
    comment: str = ""
    rows: Rows = field(default_factory=Rows)


def _sections(path: Path, lines: list[str]) -> dict[str, _Section]:
    """Return the sections by their titles in lower case. The header has the empty title."""
    section = _Section()
    sections = {"": section}
    for number, line in enumerate(lines, 1):
        content, _, comment = line.partition("#")
        content = content.strip()
        if not content or (number == 1 and content.lower().split()[1:] != ["atoms"]):  # the first line is a title
            continue
        if content[0].isalpha() and not sections[""].rows.texts:
            continue  # the title goes on
        if not content[0].isalpha() or any(map(is_number, content.split())):
            section.rows.add(content, number)
        else:
            key = " ".join(content.lower().split())
            if key in sections:
                raise InputError(f"{path}, line {number}: a second {quoted(content)} section; keep one")
            section = sections[key] = _Section(content, number, comment.strip())
    return sections


@dataclass(frozen=True)
class _HeaderLine:
    where: str
    values: np.ndarray


def _header(path: Path, rows: Rows) -> dict[str, _HeaderLine]:
    """Return the header's lines by keyword."""
    header, unknown = {}, []
    for row, number in zip(rows.texts, rows.numbers, strict=True):
        words, where = row.lower().split(), f"{path}, line {number}"
        keyword = next((key for key in _HEADER_LINES if words[-len(key.split()) :] == key.split()), None)
        if keyword and len(words) > len(keyword.split()):
            numbers = " ".join(words[: -len(keyword.split())])
            header[keyword] = _HeaderLine(where, parse_rows(path, Rows([numbers], [number]), _HEADER_LINES[keyword])[0])
        elif not _COUNTS.fullmatch(" ".join(words[1:])):
            unknown.append(row)
    warn_of_unused(path, "header line", unknown)
    return header


def _count(path: Path, header: dict[str, _HeaderLine]) -> int:
    if "atoms" not in header:
        raise InputError(f"{path}: the header, which is all before the first section, gives no number of atoms")
    (count,) = header["atoms"].values
    if not 0 <= count < 2**53 or count % 1:
        raise InputError(f"{header['atoms'].where}: {count:g} is not a number of atoms")
    return int(count)


def _bounds(header: dict[str, _HeaderLine]) -> Bounds:
    edge_names = ("avec", "bvec", "cvec")
    if given := [header[name] for name in (*edge_names, "abc origin") if name in header]:
        edges = [header[name].values if name in header else np.eye(3)[axis] for axis, name in enumerate(edge_names)]
        origin = header["abc origin"].values if "abc origin" in header else np.zeros(3)
        return upright_box(given[0].where, origin, np.array(edges))
    bounds = []
    for axis in "xyz":
        line = header.get(f"{axis}lo {axis}hi")
        bounds.append((float(line.values[0]), float(line.values[1])) if line else DEFAULT_BOUNDS)
    if tilts := header.get("xy xz yz"):
        require_no_tilt(tilts.where, bounds, tilts.values)
    return bounds


def _require_sphere_style(path: Path, atoms: _Section) -> None:
    """Refuse other styles. The comment after `Atoms` may name the columns, or the style and a suffix like `/kk`."""
    words = re.findall(r"[a-z]+", atoms.comment.lower())
    names_other_columns = {"x", "y", "z"} <= set(words) and "id" in words and words.index("x") < len(_ATOM) - 3
    has_other_columns = "x" in words and not {"q", "charge", "mol", "molecule"}.isdisjoint(words)
    if words and (_OTHER_STYLES.fullmatch(words[0]) or names_other_columns or has_other_columns):
        raise InputError(
            f"{path}, line {atoms.number}: the atom style is {atoms.comment}; only sphere is read, "
            f"whose columns are {' '.join(_ATOM)}"
        )


def _type_labels(path: Path, rows: Rows) -> dict[int, str]:
    labels = {}
    for row, number in zip(rows.texts, rows.numbers, strict=True):
        match = re.fullmatch(r"([0-9]{1,9})\s+(\S+)", row)
        if not match:
            raise InputError(f"{path}, line {number}: a type label is a number and a name, not {quoted(row)}")
        labels[int(match[1])] = match[2]
    return labels


def _require_count(path: Path, title: str, rows: Rows, count: int) -> None:
    if len(rows.texts) != count:
        where = f"{path}, line {rows.numbers[-1]}" if rows.texts else path
        hint = "Is the file cut off?" if len(rows.texts) < count else "Correct the count."
        raise InputError(f"{where}: {title} has {len(rows.texts):,} rows, and the header says {count:,} atoms. {hint}")


def _atom_rows(path: Path, rows: Rows, labels: dict[int, str]) -> Rows:
    """Replace type labels by numbers, and drop the image flags, which say only which copy of the box an atom is in."""
    numbers_of = {label: str(number) for number, label in labels.items()}
    texts, has_flags = [], False
    for row, number in zip(rows.texts, rows.numbers, strict=True):
        cells = row.split()
        if len(cells) not in (len(_ATOM), len(_ATOM) + len(_IMAGE_FLAGS)):
            raise wrong_width(path, number, len(cells), _ATOM)
        has_flags = has_flags or any(flag != "0" for flag in cells[len(_ATOM) :])
        cells[1] = numbers_of.get(cells[1], cells[1])
        texts.append(" ".join(cells[: len(_ATOM)]))
    warn_of_unused(path, "image flag", _IMAGE_FLAGS if has_flags else ())
    return Rows(texts, rows.numbers)


def _add_velocities(table: ParticleTable, rows: Rows) -> None:
    path = table.path
    _require_count(path, "Velocities", rows, table.count)
    named = parse_columns(path, rows, _VELOCITY)
    # Making a table of the velocities checks them, and sorts them by id.
    columns = group_columns(str(path), named | dict.fromkeys("xyz", np.zeros(table.count)))
    moving = ParticleTable(path, columns, np.array(rows.numbers))
    if (unknown_ids := np.flatnonzero(~np.isin(moving.columns["id"], table.columns["id"]))).size:
        raise InputError(f"{moving.locate(int(unknown_ids[0]))}: no atom has this id")
    table.columns |= {name: moving.columns[name] for name in ("velocity", "spin")}


def _refuse_unfinished_end(path: Path, lines: list[str]) -> None:
    """Refuse a file that is cut off. A person may omit the last newline, but not values that the row above has."""
    if first_match(r"(via write_data|written by OVITO)", lines[0]):
        require_ended_line(path, lines)
    *_, above, last = (line.partition("#")[0].split() for line in ["", *lines[-2:]])
    if 0 < len(last) < min(len(above), len(_ATOM)):
        raise InputError(f"{path}, line {len(lines)}: the file is cut off, in the middle of its last line")


def _declared_units(lines: list[str]) -> str | None:
    """Return the units that the title names. LAMMPS writes `units = cgs`, and people write `units cgs`."""
    return first_match(r"\bunits ?= ?(\w+)", lines[0]) or first_match(rf"\bunits:? ({'|'.join(UNITS)})\b", lines[0])


def read_data(path: Path, lines: list[str]) -> ParticleTable:
    _refuse_unfinished_end(path, lines)
    sections = _sections(path, lines)
    header = _header(path, sections.pop("").rows)
    count, bounds = _count(path, header), _bounds(header)
    warn_of_unused(path, "section", [section.title for key, section in sections.items() if key not in _SECTIONS_READ])

    atoms = sections.get("atoms", _Section())
    _require_sphere_style(path, atoms)
    _require_count(path, "Atoms", atoms.rows, count)
    labels = _type_labels(path, sections.get("atom type labels", _Section()).rows)
    columns = group_columns(str(path), parse_columns(path, _atom_rows(path, atoms.rows, labels), _ATOM))
    table = ParticleTable(path, columns, np.array(atoms.rows.numbers), bounds, labels, _declared_units(lines))
    if "velocities" in sections:
        _add_velocities(table, sections["velocities"].rows)
    return table


def _by_id(path: Path, section: _Section, names: tuple[str, ...], count: int) -> np.ndarray:
    """Return a molecule section's rows, sorted by id and without the id column. The ids run from 1."""
    _require_count(path, section.title, section.rows, count)
    values = parse_rows(path, section.rows, ("id", *names))
    if sorted(values[:, 0]) != list(range(1, count + 1)):
        raise InputError(f"{path}, line {section.number}: {section.title} must have each id from 1 to {count:,} once")
    return values[np.argsort(values[:, 0]), 1:]


def read_molecule(path: Path, lines: list[str]) -> ParticleTable:
    """Read a molecule file, whose atoms are the spheres of one clump."""
    sections = _sections(path, lines)
    count, labels = _count(path, _header(path, sections.pop("").rows)), {}
    warn_of_unused(path, "section", [section.title for key, section in sections.items() if key not in _IN_A_MOLECULE])
    if "coords" not in sections:
        raise InputError(f"{path}: the section Coords must come after the number of atoms")
    if (types := sections.get("types")) and not all(is_number(row.split()[-1]) for row in types.rows.texts):
        words = [row.split()[-1] for row in types.rows.texts]
        numbers = numbers_for_labels(f"{path}, line {types.number}", words).astype(int).tolist()
        labels = dict(zip(numbers, words, strict=True))
        types.rows.texts = [f"{row.split()[0]} {kind}" for row, kind in zip(types.rows.texts, numbers, strict=True)]
    named: dict[str, np.ndarray] = {}
    for key, names in _IN_A_MOLECULE.items():
        if key in sections:
            named |= dict(zip(names, _by_id(path, sections[key], names, count).T, strict=True))
    columns = group_columns(str(path), named | {"id": np.arange(1.0, count + 1), "clump": np.ones(count)})
    return ParticleTable(path, columns, type_labels=labels, declared_units=_declared_units(lines))
