"""A program that reads one VTK file, and writes its arrays to standard output as a NumPy archive.

VTK crashes on some damaged files, so it runs in this process of its own, which imports nothing of ours. The arguments
are the name of VTK's reader, and the path of a file that names other files. Any other file comes on standard input.
"""

import io
import re
import sys
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import vtk_to_numpy


def _reader(name: str, path: str | None = None) -> Any:
    reader = getattr(vtkIOXML if "XML" in name else vtkIOLegacy, name)()
    if path:
        reader.SetFileName(path)
        return reader
    data = sys.stdin.buffer.read()
    reader.ReadFromInputStringOn()
    if "XML" in name:
        reader.SetInputString(data)
    else:
        reader.SetBinaryInputString(data, len(data))
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "Fields"):  # By default VTK reads only one of each.
            getattr(reader, f"ReadAll{kind}On")()
    return reader


def _arrays(found: Any) -> dict[str, np.ndarray]:
    """Return the data set's arrays, with `point ` or `cell ` before their names. An array of text is left empty."""
    if found is None or not found.IsA("vtkPointSet") or not found.GetNumberOfPoints():
        return {}
    has_larger_cells = found.GetNumberOfCells() > 0 and found.GetCell(0).GetCellDimension() > 0
    arrays = {"points": vtk_to_numpy(found.GetPoints().GetData()), "has_larger_cells": np.array(has_larger_cells)}
    for owner, data in (("point", found.GetPointData()), ("cell", found.GetCellData())):
        for index in range(data.GetNumberOfArrays()):
            numbers = data.GetArray(index)
            arrays[f"{owner} {data.GetArrayName(index)}"] = np.empty(0) if numbers is None else vtk_to_numpy(numbers)
    return arrays


def main(arguments: list[str]) -> None:
    """Convert one file. VTK carries on after errors in a damaged file, so its first message counts as a failure."""
    vtkCommonCore.vtkOutputWindow.SetInstance(errors := vtkCommonCore.vtkStringOutputWindow())
    reader = _reader(*arguments)
    reader.Update()
    if lines := str(errors.GetOutput()).strip().splitlines():
        sys.exit(re.sub(r"^vtk\w+ \(\w+\): ", "", lines[:2][-1]))
    arrays: dict[str, Any] = _arrays(reader.GetOutputDataObject(0))
    np.savez(archive := io.BytesIO(), **arrays)
    sys.stdout.buffer.write(archive.getbuffer())


if __name__ == "__main__":
    main(sys.argv[1:])
