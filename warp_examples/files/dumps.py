"""Reads the custom dumps of LAMMPS, LIGGGHTS and OVITO."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.columns import NAMES, Heading, group_columns, heading_of, require_few, with_our_names
from warp_examples.files.lammps import Bounds, require_ended_line, require_no_tilt, upright_box
from warp_examples.files.signature import SIGNATURE, notes_in
from warp_examples.files.table import ParticleTable, numbers_for_labels
from warp_examples.files.text import Rows, is_number, parse_columns, parse_rows, split_rows, warn_of_unused

SNAPSHOT_START = b"ITEM: TIMESTEP"
_ITEMS_READ = ("TIMESTEP", "TIME", "UNITS", "NUMBER", "BOX", "ATOMS")
_COORDINATE_ENDINGS = ("", "u", "s", "su")  # plain, unwrapped, scaled, or both; the first that is there is read


@dataclass
class _Item:
    where: str
    words: list[str]
    """The words that follow `ITEM:` on the item's first line."""
    rows: Rows = field(default_factory=Rows)


def _items(path: Path, lines: list[str], first_number: int) -> dict[str, _Item]:
    """Return the items of the last snapshot in these lines, by their first word."""
    items: dict[str, _Item] = {}
    rows = Rows()
    for number, line in enumerate(lines, first_number):
        line = line.partition("#")[0].strip()
        if line[:5].upper() == "ITEM:":
            words = line[5:].split() or [""]
            kind = words[0].upper()
            if kind == "TIMESTEP":
                items = {}
            items[kind] = _Item(f"{path}, line {number}", words)
            rows = items[kind].rows
        elif line:
            rows.add(line, number)
    return items


def _bounds(path: Path, box: _Item) -> Bounds:
    if len(box.rows.texts) != 3:
        raise InputError(f"{box.where}: the box has {len(box.rows.texts)} lines, and needs one for each axis")
    words = [word.lower() for word in box.words]
    if "abc" in words:
        values = parse_rows(path, box.rows, ("x", "y", "z", "origin"))
        return upright_box(box.where, values[:, 3], values[:, :3])
    values = parse_rows(path, box.rows, ("low", "high", "tilt") if "xy" in words else ("low", "high"))
    bounds = [(float(row[0]), float(row[1])) for row in values]
    if "xy" in words:
        require_no_tilt(box.where, bounds, values[:, 2])
    return bounds


def _require_whole_snapshot(path: Path, items: dict[str, _Item], first_number: int) -> None:
    if "ATOMS" not in items and "ENTRIES" in items:
        raise InputError(f"{items['ENTRIES'].where}: this is a local dump, of pairs or bonds; give a dump of atoms")
    if "ATOMS" not in items or "NUMBER" not in items or len(items["NUMBER"].rows.texts) != 1:
        raise InputError(f"{path}, line {first_number}: the last snapshot lacks its count or atoms. Is it cut off?")
    atoms = items["ATOMS"]
    count = parse_rows(path, items["NUMBER"].rows, ["the number of atoms"])[0, 0]
    if len(atoms.rows.texts) != count:
        where = f"{path}, line {atoms.rows.numbers[-1]}" if atoms.rows.texts else atoms.where
        declared = f"{count:,.0f}" if abs(count) < 1e18 else f"{count:g}"
        raise InputError(
            f"{where}: the last snapshot has {len(atoms.rows.texts):,} of its {declared} atoms. "
            f"If the file is cut off, delete it from line {first_number} on."
        )
    if not count:
        raise InputError(
            f"{path}, line {first_number}: the last snapshot has no atoms. "
            "To read an earlier one, delete from that line on."
        )


def _ends_as_every_row_does(rows: Rows) -> bool:
    """Whether all rows end in the same value, which shows that the last row is whole even without its newline."""
    last = rows.texts[-1].rsplit(maxsplit=1)[-1]
    return len(rows.texts) > 1 and all(row.rsplit(maxsplit=1)[-1] == last for row in rows.texts)


def _columns_read(headings: Sequence[Heading]) -> dict[str, int]:
    """Return the index of each column that is read, by its name."""
    names = [heading.name for heading in headings]
    wanted = [name for name in (*NAMES, "typelabel") if name not in ("x", "y", "z")]
    for axis in "xyz":
        wanted += [axis + ending for ending in _COORDINATE_ENDINGS if axis + ending in names][:1]
    return {name: names.index(name) for name in wanted if name in names}


def _read_atoms(path: Path, atoms: _Item, is_ours: bool) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    """Return the columns that are read, and the label of each type that has one."""
    written = atoms.words[1:]
    require_few(atoms.where, len(written))
    # A dump's names have no units, and those in brackets count a compute's components.
    headings = [heading_of(word) if word.replace(".", "").isalnum() else Heading(word, word) for word in written]
    read = _columns_read(with_our_names(headings))
    # In another program's dump, a molecule need not be rigid, and the materials have no names.
    others = {"broken_bonds": "broken_bonds"} | ({"mol": "clump", "material": "material"} if is_ours else {})
    read |= {name: written.index(word) for word, name in others.items() if word in written}
    unused = [word for index, word in enumerate(written) if index not in read.values() and SIGNATURE not in word]
    warn_of_unused(atoms.where, "column", unused)

    label_column = read.pop("typelabel", None)
    first_cells = atoms.rows.texts[0].split()
    if "type" in read and len(first_cells) == len(written) and not is_number(first_cells[read["type"]]):
        label_column = read.pop("type")
    texts, labels = [], []
    for cells in split_rows(path, atoms.rows, written):
        texts.append(" ".join([cells[index] for index in read.values()]))
        if label_column is not None:
            labels.append(cells[label_column])
    named = parse_columns(path, Rows(texts, atoms.rows.numbers), list(read))
    if not labels:
        return named, {}
    if "type" not in named:
        named["type"] = numbers_for_labels(atoms.where, labels)
    return named, dict(zip(named["type"].tolist(), labels, strict=True))


def _plain_coordinates(where: str, named: dict[str, np.ndarray], bounds: Bounds | None) -> dict[str, np.ndarray]:
    coordinates = {}
    for index, axis in enumerate("xyz"):
        for name in (axis + ending for ending in _COORDINATE_ENDINGS if axis + ending in named):
            coordinates[axis] = named[name]
            if "s" in name:
                if bounds is None:
                    raise InputError(f"{where}: {name} is a fraction of the box, and the snapshot has no box")
                low, high = bounds[index]
                with np.errstate(over="ignore", invalid="ignore"):  # the table refuses what is not finite
                    coordinates[axis] = low + (high - low) * named[name]
    return coordinates


def read_dump(path: Path, lines: list[str], first_number: int, start: bytes) -> ParticleTable:
    """Read the last snapshot in these lines. The units are declared only once, at the `start` of the file."""
    items = _items(path, lines, first_number)
    _require_whole_snapshot(path, items, first_number)
    if not lines[-1].startswith("ITEM:") and not _ends_as_every_row_does(items["ATOMS"].rows):
        require_ended_line(path, lines, first_number)  # If only the next snapshot is cut off, this one is whole.
    warn_of_unused(path, "item", [" ".join(item.words) for kind, item in items.items() if kind not in _ITEMS_READ])
    atoms, bounds = items["ATOMS"], _bounds(path, items["BOX"]) if "BOX" in items else None
    notes = notes_in(" ".join(atoms.words))
    named, labels = _read_atoms(path, atoms, is_ours=notes is not None)
    columns = group_columns(atoms.where, named | _plain_coordinates(atoms.where, named, bounds))
    units = re.search(rb"(?i)ITEM: UNITS\s+(\w+)", start.replace(b"\0", b""))
    wraps = [word == "pp" for word in items["BOX"].words[-3:]] if bounds else []
    return ParticleTable(
        path,
        columns,
        np.array(atoms.rows.numbers),
        bounds,
        type_labels=labels,
        declared_units=units[1].decode() if units else None,
        is_our_output=notes is not None,
        material_names=(notes or {}).get("material", ()),
        periodic=[bounds[axis] if bounds and wraps[axis : axis + 1] == [True] else None for axis in range(3)],
    )
