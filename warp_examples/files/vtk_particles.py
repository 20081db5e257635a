"""Particles from VTK's files: legacy .vtk, the XML formats such as .vtu and .vtp, and the last frame of a .pvd."""

import importlib.util
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from timing.support.processes import APART
from warp_examples.errors import InputError
from warp_examples.files.columns import NAMES, group_columns, heading_of, in_si_units, with_our_names
from warp_examples.files.compressed import read_bytes, read_start
from warp_examples.files.signature import notes_in
from warp_examples.files.table import OUR_OWN, ParticleTable
from warp_examples.files.text import is_number, text_of, warn_of_unused
from warp_examples.files.vtk_collections import read_collection
from warp_examples.particles.columns import VALUE_PREFIX
from warp_examples.particles.space import Period

_HEAD_BYTES = 1 << 16
_WHOLE_KINDS = ("UnstructuredGrid", "PolyData")
_KINDS_IN_PIECES = ("PUnstructuredGrid", "PPolyData")


def _root_type(data: bytes) -> str | None:
    """Return the type that an XML file declares, such as `PolyData`, or None for a legacy file."""
    root = re.search(rb"<VTKFile[^>]*?\stype=[\"'](\w+)", data[:_HEAD_BYTES])
    return root[1].decode() if root else None


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    """Return the file's arrays, as `vtk_process.py` names them. A file with no points has none."""
    if importlib.util.find_spec("vtkmodules") is None:
        raise InputError(f"reading {path} needs the package vtk: pip install vtk, or save the file as CSV")
    data = read_bytes(path)
    if (kind := _root_type(data)) is None:
        arguments = ["vtkDataSetReader"]
        if not re.search(rb"(?im)^\s*BINARY\s*$", data[:1000]):
            data = (text_of(data, path).lstrip() + "\n").encode()
    elif kind in (*_WHOLE_KINDS, *_KINDS_IN_PIECES):
        arguments = [f"vtkXML{kind}Reader", *([str(path)] if kind in _KINDS_IN_PIECES else [])]
    else:
        raise InputError(f"{path} holds VTK's {kind}; save its particles alone, as .vtu or .vtp")
    command = [sys.executable, "-P", "-Xutf8", str(Path(__file__).with_name("vtk_process.py")), *arguments]
    done = subprocess.run(command, input=data, capture_output=True, check=False, **APART)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = f"VTK says: {last_line}" if done.returncode == 1 else "VTK's reader crashed on it."
        raise InputError(f"{path} is cut off or damaged. {reason}")
    with np.load(io.BytesIO(done.stdout)) as archive, np.errstate(invalid="ignore"):
        return {name: archive[name].astype(float) for name in archive.files}


def _named_columns(path: Path, arrays: dict[str, np.ndarray], is_ours: bool) -> dict[str, np.ndarray]:
    """Return the columns that are read. A vector `v` counts as `v:0` to `v:2`, as in ParaView's tables."""
    named, count = dict(zip("xyz", arrays["points"].T, strict=True)), len(arrays["points"])
    unused = [name.removeprefix("point ") for name in arrays if name.startswith("point ")]
    columns: list[tuple[str, str, np.ndarray]] = []  # A column is its array's name, its own name, and its values.
    for name in unused:
        if len(values := arrays[f"point {name}"]) == count:
            parts = values.reshape(count, -1).T
            columns += [(name, f"{name}:{at}" if len(parts) > 1 else name, part) for at, part in enumerate(parts)]
    headings = with_our_names([heading_of(cell) for cell in (*named, *(column[1] for column in columns))])[3:]
    for heading, (name, _, values) in zip(headings, columns, strict=True):
        is_users_value = is_ours and name.startswith(VALUE_PREFIX)
        # Only our signature has the materials' names.
        if is_users_value or (name in OUR_OWN and (is_ours or name != "material")):
            named[name] = values
        elif heading.name in NAMES and heading.name not in named:
            named[heading.name] = in_si_units(str(path), heading, values)
            unused = [other for other in unused if other != name]
    of_cells = [name.removeprefix("cell ") for name in arrays if name.startswith("cell ")]
    warn_of_unused(path, "array", [] if is_ours else unused + of_cells)
    return named


def _bonded_ids(particles: Path) -> np.ndarray | None:
    """Return the ids of the bonded pairs, from the file of bonds beside one of our files of particles."""
    path = particles.with_name(particles.name.replace("particles_", "bonds_", 1))
    if path == particles or not path.is_file():
        return None
    ids = (_arrays_in(path) or {"cell ids": np.empty((0, 2))}).get("cell ids")
    return ids if ids is not None and ids.shape[1:] == (2,) else None


def _periods(notes: dict[str, list[str]]) -> list[Period]:
    pairs = [notes.get(axis, []) for axis in "xyz"]
    return [
        (float(ends[0]), float(ends[1])) if len(ends) == 2 and all(map(is_number, ends)) else None for ends in pairs
    ]


def _last_frame_of(series: Path) -> Path:
    entries = [entry for entry in read_collection(series) or [] if is_number(entry.get("timestep", "0"))]
    latest = max((float(entry.get("timestep", 0)) for entry in entries), default=None)
    frame = [entry for entry in entries if float(entry.get("timestep", 0)) == latest and "file" in entry]
    frame = [entry for entry in frame if entry.get("name") == "particles"] or frame
    if len(frame) != 1:
        raise InputError(f"{series} has {len(frame)} files for its last frame; give the one that holds the particles")
    return series.parent / frame[0]["file"].replace("\\", "/")


def read_vtk(path: Path) -> ParticleTable:
    if _root_type(read_start(path, _HEAD_BYTES)) == "Collection":
        path = _last_frame_of(path)
    if not (arrays := _arrays_in(path)):
        raise InputError(f"{path} has no particles")
    notes = notes_in(read_start(path, _HEAD_BYTES).decode("latin-1"))
    named = _named_columns(path, arrays, is_ours=notes is not None)
    if arrays["has_larger_cells"] and named.keys().isdisjoint(("radius", "diameter")):
        raise InputError(f"{path} holds lines or faces, and no radii; give a file whose points are the particles")
    columns = group_columns(str(path), named)
    periodic, tilts = _periods(notes or {}), [float(tilt) for tilt in (notes or {}).get("tilts", []) if is_number(tilt)]
    return ParticleTable(
        path,
        columns,
        bounds=[ends for ends in periodic if ends] if tilts else None,
        tilts=tilts or None,
        is_our_output=notes is not None,
        material_names=(notes or {}).get("material", ()),
        periodic=periodic,
        bonded_ids=_bonded_ids(path) if "broken_bonds" in columns else None,
    )
