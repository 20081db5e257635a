"""Reads particles from any supported file."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from warp_examples.core.checks import OneOf, keys_of
from warp_examples.core.descriptions import Description
from warp_examples.errors import InputError
from warp_examples.files.compressed import read_from_last, read_start, suffix_of
from warp_examples.files.delimited import read_delimited
from warp_examples.files.dumps import SNAPSHOT_START, read_dump
from warp_examples.files.lammps import UNITS, convert_to_si
from warp_examples.files.lammps_data import read_data, read_molecule
from warp_examples.files.meshes import MESH_READERS
from warp_examples.files.particle_archives import read_particle_archive
from warp_examples.files.table import ParticleTable
from warp_examples.files.text import first_match, lines_of
from warp_examples.files.vtk_particles import read_vtk
from warp_examples.files.xyz import is_xyz, read_xyz, without_bare_count

_HEAD_BYTES = 1 << 18
_HEAD_LINES = 2000
_COLUMN_OF = {"materials": "material", "clumps": "clump", "bonds": "broken_bonds"}


def _column_names(name: str, value: Any) -> list[str]:
    if isinstance(value, str):
        return value.split(",") if "," in value else value.split()
    if not (isinstance(value, list | tuple) and all(isinstance(column, str) for column in value)):
        raise InputError(f'{name} must be a list of names, such as ["x", "y", "z", "radius"], not {value!r}')
    return list(value)


@dataclass
class Reading(Description):
    """The keys of `[particles]` that say how its file is read."""

    columns: Annotated[Sequence[str], _column_names] | None = None
    """The names of the columns of a table that has no header."""
    units: Annotated[str, OneOf(tuple(UNITS), "units")] | None = None
    """One of LAMMPS's unit systems, which overrides any that the file declares."""
    ignore: Sequence[Annotated[str, OneOf(tuple(_COLUMN_OF), "choices")]] = ()


READING_KEYS = {f"particles.{key}": key for key in keys_of(Reading)[0]}
"""The fields of `Reading`, by what `--set` calls them. Every example takes these with `--input`."""


def _read_text(path: Path, start: bytes, columns: Sequence[str] | None, is_clump: bool) -> ParticleTable:
    data, first_number = read_from_last(path, SNAPSHOT_START if SNAPSHOT_START in start else None)
    lines = lines_of(data, path, first_number)
    head = "\n".join(lines[:_HEAD_LINES])
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty")
    if first_match(r"^[ \t]*(ITEM:)[ \t]*(TIME|NUMBER|UNITS)", head):
        return read_dump(path, lines, first_number, start)
    if first_match(r"^[ \t]*(\d+)[ \t]+atoms[ \t]*(#|$)", head):
        is_molecule = any(line.partition("#")[0].strip().lower() == "coords" for line in lines)
        return read_molecule(path, lines) if is_molecule else read_data(path, lines)
    if is_xyz(lines := without_bare_count(lines)):
        return read_xyz(path, lines, columns)
    return read_delimited(path, lines, columns, is_clump)


def _read_by_content(path: Path, columns: Sequence[str] | None, is_clump: bool) -> ParticleTable:
    start, suffix = read_start(path, _HEAD_BYTES), suffix_of(path)
    if suffix in (".xlsx", ".ods", ".xls") and start.startswith((b"PK", b"\xd0\xcf")):
        raise InputError(f"{path} is a spreadsheet; save it as CSV")
    if suffix in MESH_READERS:
        raise InputError(f"{path} is a mesh, and holds no particles. A mesh is the file of a [[wall]].")
    if suffix == ".npz" or start.startswith(b"PK\x03\x04"):
        return read_particle_archive(path)
    if re.search(rb"(?i)<VTKFile|# vtk DataFile", start[:2000].replace(b"\0", b"")):
        return read_vtk(path)
    return _read_text(path, start, columns, is_clump)


def read_particles(path: Path, reading: Reading | None = None, is_clump: bool = False) -> ParticleTable:
    """Read a file in the format that its content shows. A clump's table may be x, y, z and radius with no header."""
    reading = reading or Reading()
    table = _read_by_content(path, reading.columns, is_clump)
    if reading.columns is not None and not table.takes_column_names and not table.is_our_output:
        warnings.warn(f"{path} names its own columns, so the columns key is not used", stacklevel=2)
    convert_to_si(table, reading.units)
    for ignored in reading.ignore:
        table.columns.pop(_COLUMN_OF[ignored], None)
    return table
