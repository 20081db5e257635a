"""Reads particles from any supported file."""

from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.states import read_arrays
from warp_examples.files.table import SCALARS, VECTORS, ParticleTable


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
    if "diameter" in columns:
        columns.setdefault("radius", columns["diameter"] / 2)
        del columns["diameter"]
    return ParticleTable(path, columns)


def read_particles(path: Path) -> ParticleTable:
    return _read_archive(path)
