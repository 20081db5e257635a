"""Triangle meshes from STL and OBJ files."""

from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.obj import read_obj
from warp_examples.files.stl import read_stl
from warp_examples.files.text import read_bytes

_READERS = {".stl": read_stl, ".obj": read_obj}


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices, each of them once, and the three indices of each triangle."""
    if path.suffix.lower() not in _READERS:
        raise InputError(f"{path} must be an .stl or .obj file")
    triangles = _READERS[path.suffix.lower()](read_bytes(path), path)
    if not len(triangles):
        raise InputError(f"{path} holds no triangles")
    vertices, indices = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    return vertices, indices.reshape(-1, 3)
