"""Reads particles from any supported file."""

import difflib
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.columns import with_radius
from warp_examples.files.delimited import read_delimited
from warp_examples.files.dumps import read_dump
from warp_examples.files.lammps_data import read_data
from warp_examples.files.states import read_arrays
from warp_examples.files.table import SCALARS, VECTORS, ParticleTable
from warp_examples.files.text import first_match, require_text, text_of, warn_of_unused

_HEAD_BYTES = 1 << 18


def _read_archive(path: Path) -> ParticleTable:
    arrays = read_arrays(path)
    if "position" not in arrays:
        raise InputError(f"{path} has no array named position; it has: {', '.join(arrays) or 'nothing'}")
    count = len(np.atleast_1d(arrays["position"]))
    columns, unused = {}, []
    for name, values in arrays.items():
        if name in (*VECTORS, *SCALARS, "diameter"):
            shape = (count, 3) if name in VECTORS else (count,)
            if values.dtype.kind not in "biuf" or values.shape not in (shape, () if name not in VECTORS else shape):
                raise InputError(f"{path}: {name} must be numbers of shape {shape}, not {values.dtype} {values.shape}")
            columns[name] = np.broadcast_to(values.astype(float), shape)
        elif "example" not in arrays and name != "format":  # a saved state has more, by design
            if close := difflib.get_close_matches(
                name, [key for key in (*VECTORS, *SCALARS) if key not in arrays], 1, 0.7
            ):
                raise InputError(f"{path}: the array {name!r} is unknown. Did you mean {close[0]}?")
            unused.append(name)
    warn_of_unused(path, "array", unused)
    is_state, names = "example" in arrays, arrays.get("material_names", np.array([])).ravel().tolist()
    if is_state and "clump" in arrays:
        warnings.warn(
            f"{path} has clumps, whose spheres are read as loose ones; only a resume keeps them", stacklevel=2
        )
    if is_state and names:
        numbers = arrays.get("material", np.array([]))
        if numbers.shape != (count,) or not np.isin(numbers, range(len(names) + 1)).all():
            raise InputError(f"{path}: material does not match the particles and material_names")
        columns["material"] = numbers.astype(float)
    columns = with_radius(str(path), columns, columns.pop("diameter", None))
    return ParticleTable(path, columns, is_state=is_state, material_names=names)


def column_names(value: object) -> list[str] | None:
    """The value of the key `columns`, as a list."""
    if isinstance(value, str):
        return value.split(",") if "," in value else value.split()
    if value is not None and not (isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)):
        raise InputError(f'columns must be a list of names, such as ["x", "y", "z", "radius"], not {value!r}')
    return None if value is None else list(value)


def _read_by_content(path: Path, columns: Sequence[str] | None) -> ParticleTable:
    with path.open("rb") as file:
        start = file.read(_HEAD_BYTES)
    if path.suffix.lower() in (".xlsx", ".ods") and start.startswith(b"PK"):
        raise InputError(f"{path} is a spreadsheet; save it as CSV")
    if path.suffix.lower() == ".npz" or start.startswith(b"PK\x03\x04"):
        table = _read_archive(path)
    else:
        head = text_of(start, path)
        require_text(head[:4096], path)
        if not head.strip() and len(start) < _HEAD_BYTES:
            raise InputError(f"{path} is empty")
        if first_match(r"^[ \t]*(ITEM:)[ \t]*(TIME|NUMBER|UNITS)", head):
            table = read_dump(path, head)
        elif first_match(r"^[ \t]*(\d+)[ \t]+atoms[ \t]*(#|$)", head):
            table = read_data(path)
        else:
            return read_delimited(path, columns)
    if columns is not None:
        warnings.warn(f"{path} is not a plain table, so the columns key is not used", stacklevel=3)
    return table


def read_particles(path: Path, columns: Sequence[str] | None = None) -> ParticleTable:
    """Read a NumPy archive, a LAMMPS dump or data file, or a delimited table. The content decides which.

    `columns` names the columns of a table that has no header.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe; give the particles as a file")
    try:
        return _read_by_content(path, columns)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
