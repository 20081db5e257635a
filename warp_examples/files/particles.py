"""Reads particles from any supported file."""

import difflib
import re
import warnings
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.delimited import read_delimited
from warp_examples.files.dumps import read_dump
from warp_examples.files.lammps_data import read_data
from warp_examples.files.states import read_arrays
from warp_examples.files.table import SCALARS, VECTORS, ParticleTable
from warp_examples.files.text import decode, with_radius


def _read_archive(path: Path) -> ParticleTable:
    arrays = read_arrays(path)
    if "position" not in arrays:
        raise InputError(f"{path} has no array named position; it has: {', '.join(arrays) or 'nothing'}")
    count = len(np.atleast_1d(arrays["position"]))
    columns = {}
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
            warnings.warn(f"{path}: the array {name!r} is not used", stacklevel=2)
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


def read_particles(path: Path) -> ParticleTable:
    """Read a NumPy archive, a LAMMPS dump or data file, or a delimited table. The content decides which."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe; give the particles as a file")
    try:
        with path.open("rb") as file:
            head = file.read(16384)
        if path.suffix.lower() == ".npz" or head.startswith(b"PK\x03\x04"):
            if path.suffix.lower() in (".xlsx", ".ods"):
                raise InputError(f"{path} is a spreadsheet; save it as CSV")
            return _read_archive(path)
        text = decode(head[: len(head) // 2 * 2], path).replace("\r", "\n")
        if re.search(r"^\s*ITEM: ", text, re.MULTILINE):
            return read_dump(path)
        if re.search(r"^\s*\d+\s+atoms\s*(#|$)", text, re.MULTILINE):
            return read_data(path)
        return read_delimited(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
