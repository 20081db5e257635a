"""Particles from a NumPy archive: a user's own arrays, or a saved state."""

import difflib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.archives import HostArrays
from warp_examples.files.columns import with_radius
from warp_examples.files.states import damage_reported, read_arrays
from warp_examples.files.table import OUR_OWN, SCALARS, VECTORS, ParticleTable
from warp_examples.files.text import warn_of_unused
from warp_examples.particles.columns import VALUE_PREFIX
from warp_examples.particles.space import Period


def _columns(path: Path, arrays: HostArrays, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    count, columns = len(np.atleast_1d(arrays["position"])), {}
    for name, values in arrays.items():
        if name in names:
            shape = (count, 3) if name in VECTORS else (count,)
            if values.dtype.kind not in "biuf" or values.shape not in (shape, () if name not in VECTORS else shape):
                raise InputError(f"{path}: {name} must be numbers of shape {shape}, not {values.dtype} {values.shape}")
            columns[name] = np.broadcast_to(values.astype(float), shape)
    return with_radius(str(path), columns, columns.pop("diameter", None))


def _read_state(path: Path, state: HostArrays) -> ParticleTable:
    with damage_reported(path):
        scene = dict(json.loads(str(state["scene"]))) if str(state["example"]) == "dem" and "scene" in state else {}
        periodic: Sequence[Period] = [
            ends and (float(ends[0]), float(ends[1])) for ends in scene.get("periodic", [None] * 3)
        ]
        bounds = tilts = None
        if "cell_edges" in state:  # The cell has deformed about its centre.
            half, tilts = np.diag(state["cell_edges"]) / 2, state["cell_edges"][np.triu_indices(3, 1)].tolist()
            periodic = bounds = list(
                zip((state["origin"] - half).tolist(), (state["origin"] + half).tolist(), strict=True)
            )
    return ParticleTable(
        path,
        _columns(
            path, state, (*VECTORS, *SCALARS, *OUR_OWN, *(name for name in state if name.startswith(VALUE_PREFIX)))
        ),
        bounds=bounds,
        tilts=tilts,
        is_our_output=True,
        material_names=state.get("material_names", np.array([])).ravel().tolist(),
        periodic=periodic,
        state=state,
        saved_scene=scene,
    )


def read_particle_archive(path: Path) -> ParticleTable:
    arrays = read_arrays(path)
    if "position" not in arrays:
        raise InputError(f"{path} has no array named position; it has: {', '.join(arrays) or 'nothing'}")
    if "example" in arrays:
        return _read_state(path, arrays)
    known = (*VECTORS, *SCALARS, "diameter")
    unused = [name for name in arrays if name not in (*known, "format")]
    for name in unused:
        if close := difflib.get_close_matches(name, [key for key in (*VECTORS, *SCALARS) if key not in arrays], 1, 0.7):
            raise InputError(f"{path}: the array {name!r} is unknown. Did you mean {close[0]}?")
    warn_of_unused(path, "array", unused)
    return ParticleTable(path, _columns(path, arrays, known), takes_units=False)
