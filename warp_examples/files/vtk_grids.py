"""VTK's unstructured grids (.vtu) of points, lines or triangles, and its images (.vti) of equal cells."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pyevtk.vtk import VtkFile, VtkImageData, VtkLine, VtkTriangle, VtkUnstructuredGrid, VtkVertex

from timing.support.outputs import replacing_by_name

_CELL_TYPES = {1: VtkVertex.tid, 2: VtkLine.tid, 3: VtkTriangle.tid}


@dataclass(frozen=True)
class Grid:
    points: np.ndarray
    cells: np.ndarray
    """A row for each cell, with the indices of its one, two or three points."""
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    cell_data: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Image:
    origin: np.ndarray
    spacing: np.ndarray
    cell_data: Mapping[str, np.ndarray]
    """Each array is indexed by x, y and z, and then by any components."""


def _open_image(file: VtkFile, image: Image) -> dict[str, Mapping[str, np.ndarray]]:
    """Open the image and its one piece, and return the arrays of each section. In the file, x changes fastest."""
    shape = next(iter(image.cell_data.values())).shape[:3]
    file.openGrid((0, 0, 0), shape, image.origin.tolist(), image.spacing.tolist())
    file.openPiece((0, 0, 0), shape)
    rows = {name: values.swapaxes(0, 2).reshape(np.prod(shape), -1) for name, values in image.cell_data.items()}
    return {"CellData": rows}


def _open_grid(file: VtkFile, grid: Grid) -> dict[str, Mapping[str, np.ndarray]]:
    file.openGrid()
    file.openPiece(npoints=str(len(grid.points)), ncells=str(len(grid.cells)))  # pyevtk refuses the number 0
    count, corners = grid.cells.shape
    cells = {
        "connectivity": grid.cells.astype(np.int64).ravel(),
        "offsets": corners * np.arange(1, count + 1, dtype=np.int64),
        "types": np.full(count, _CELL_TYPES[corners], np.uint8),
    }
    return {"Points": {"points": grid.points}, "Cells": cells, "PointData": grid.point_data, "CellData": grid.cell_data}


def _write(file: VtkFile, grid: Grid | Image, comment: str) -> None:
    file.xml.addText(f"<!-- {comment} -->")
    sections = _open_image(file, grid) if isinstance(grid, Image) else _open_grid(file, grid)
    blocks = []
    for section, arrays in sections.items():
        file.openElement(section)
        for name, values in arrays.items():
            block = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else values.dtype.name)
            layout = block.dtype.name, len(block), int(np.prod(block.shape[1:]))
            file.addHeader(name, *layout)
            blocks.append((layout, block))
        file.closeElement(section)
    file.closePiece()
    file.closeGrid()
    for layout, block in blocks:  # pyevtk's `appendData` would pack the numbers one by one
        file.appendHeader(*layout)
        file.xml.stream.write(block.data)
    file.save()


def write_grid(path: Path, grid: Grid | Image, comment: str) -> None:
    """Write the grid to `path`, which ends in .vtu, or for an image in .vti."""
    with replacing_by_name(path, synced=False) as name:
        file = VtkFile(str(name.with_suffix("")), VtkImageData if isinstance(grid, Image) else VtkUnstructuredGrid)
        with file.xml.stream:
            _write(file, grid, comment)
