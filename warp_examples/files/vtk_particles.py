"""Particles from VTK's files: legacy .vtk, the XML formats such as .vtu and .vtp, and the last frame of a .pvd."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.columns import NAMES, group_columns, heading_of, scale_of, with_our_names
from warp_examples.files.compressed import read_bytes, read_start
from warp_examples.files.signature import notes_in
from warp_examples.files.table import OUR_OWN, ParticleTable
from warp_examples.files.text import is_number, text_of, warn_of_unused
from warp_examples.files.vtk_collections import read_collection
from warp_examples.particles.space import Period

_HEAD_BYTES = 1 << 16
_XML_KINDS = ("UnstructuredGrid", "PolyData", "PUnstructuredGrid", "PPolyData")


@contextmanager
def _complaints_raised(path: Path) -> Iterator[None]:
    """VTK prints what is wrong with a file, and goes on with whatever it has read. That becomes an error here."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    usual, window = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
    verbosity = vtkLogger.GetCurrentVerbosityCutoff()
    vtkOutputWindow.SetInstance(window)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(usual)
        vtkLogger.SetStderrVerbosity(verbosity)
    if complaints := str(window.GetOutput()).strip():
        first = re.sub(r"^vtk\w+ \(\w+\): ", "", [*complaints.splitlines(), ""][1])
        raise InputError(f"{path} is cut off or damaged. VTK says: {first}")


def _reader_for(path: Path, data: bytes) -> Any:
    from vtkmodules import vtkIOLegacy, vtkIOXML

    if not (root := re.search(rb"<VTKFile[^>]*?\stype=[\"'](\w+)", data[:_HEAD_BYTES])):
        reader: Any = vtkIOLegacy.vtkDataSetReader()
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "Fields"):  # By default it reads only one of each.
            getattr(reader, f"ReadAll{kind}On")()
        if not re.search(rb"(?im)^\s*BINARY\s*$", data[:1000]):
            data = (text_of(data, path).lstrip() + "\n").encode()
        reader.SetBinaryInputString(data, len(data))
    elif (kind := root[1].decode()) in _XML_KINDS:
        reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")()
        if kind in _XML_KINDS[2:]:  # It names its pieces, which lie beside it.
            reader.SetFileName(str(path))
            return reader
        reader.SetInputString(data)
    else:
        raise InputError(f"{path} holds VTK's {kind}; save its particles alone, as .vtu or .vtp")
    reader.ReadFromInputStringOn()
    return reader


def _data_set(path: Path) -> Any:
    try:
        with _complaints_raised(path):
            reader = _reader_for(path, read_bytes(path))
            reader.Update()
    except ImportError:
        raise InputError(f"reading {path} needs the package vtk: pip install vtk, or save the file as CSV") from None
    found = reader.GetOutputDataObject(0)
    if found is None or not found.IsA("vtkPointSet") or not found.GetNumberOfPoints():
        raise InputError(f"{path} has no particles")
    return found


def _numbers(array: Any) -> np.ndarray:
    from vtkmodules.util.numpy_support import vtk_to_numpy

    return np.array(vtk_to_numpy(array), float)


def _named_columns(path: Path, data_set: Any, is_ours: bool) -> dict[str, np.ndarray]:
    """A vector such as `v` counts as the columns `v:0` to `v:2`, which is how ParaView writes it to a table."""
    data, named = data_set.GetPointData(), dict(zip("xyz", _numbers(data_set.GetPoints().GetData()).T, strict=True))
    unused = [str(data.GetArrayName(index)) for index in range(data.GetNumberOfArrays())]
    columns: list[tuple[str, str, np.ndarray]] = []  # the name of its array, its own name, and its values
    for index, name in enumerate(unused):
        if (array := data.GetArray(index)) is not None and array.GetNumberOfTuples() == len(named["x"]):
            parts = _numbers(array).reshape(len(named["x"]), -1).T
            columns += [(name, f"{name}:{at}" if len(parts) > 1 else name, part) for at, part in enumerate(parts)]
    headings = with_our_names([heading_of(cell) for cell in (*named, *(column[1] for column in columns))])[3:]
    for heading, (name, _, values) in zip(headings, columns, strict=True):
        if is_ours and name in OUR_OWN:
            named[name] = values
        elif heading.name in NAMES and heading.name not in named:
            named[heading.name] = values * scale_of(str(path), heading)
            unused = [other for other in unused if other != name]
    warn_of_unused(path, "array", [] if is_ours else unused)
    return named


def _bonded_ids(particles: Path) -> np.ndarray | None:
    """From the file of bonds that lies beside one of our files of particles."""
    path = particles.with_name(particles.name.replace("particles_", "bonds_", 1))
    if path == particles or not path.is_file():
        return None
    if b'NumberOfCells="0"' in read_start(path, _HEAD_BYTES):
        return np.empty((0, 2))
    ids = _data_set(path).GetCellData().GetArray("ids")
    return _numbers(ids) if ids is not None and ids.GetNumberOfComponents() == 2 else None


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
    if re.search(rb"<VTKFile[^>]*?\stype=[\"']Collection", read_start(path, _HEAD_BYTES)):
        path = _last_frame_of(path)
    data_set, notes = _data_set(path), notes_in(read_start(path, _HEAD_BYTES).decode("latin-1"))
    named = _named_columns(path, data_set, is_ours=notes is not None)
    has_larger_cells = data_set.GetNumberOfCells() and data_set.GetCell(0).GetCellDimension() > 0
    if has_larger_cells and named.keys().isdisjoint(("radius", "diameter")):
        raise InputError(f"{path} holds lines or faces, and no radii; give a file whose points are the particles")
    columns = group_columns(str(path), named)
    if notes is None:
        return ParticleTable(path, columns)
    return ParticleTable(
        path,
        columns,
        is_our_output=True,
        material_names=notes.get("material", ()),
        periodic=_periods(notes),
        bonded_ids=_bonded_ids(path) if "broken_bonds" in columns else None,
    )
