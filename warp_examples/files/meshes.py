"""Triangle meshes from STL, OBJ and PLY files."""

from pathlib import Path

import numpy as np

from warp_examples.core.checks import FilePath, checks_arguments
from warp_examples.errors import InputError
from warp_examples.files.compressed import read_bytes, suffix_of
from warp_examples.files.obj import read_obj
from warp_examples.files.ply import read_ply
from warp_examples.files.stl import read_stl

MESH_READERS = {".stl": read_stl, ".obj": read_obj, ".ply": read_ply}


@checks_arguments
def read_mesh(path: FilePath) -> tuple[np.ndarray, np.ndarray]:
    """Read an STL, OBJ or PLY file. Return its distinct vertices, in its own units, and each triangle's indices."""
    path = Path(path)
    if suffix_of(path) not in MESH_READERS:
        raise InputError(f"{path} must be an .stl, .obj or .ply file")
    triangles = MESH_READERS[suffix_of(path)](read_bytes(path), path)
    if not len(triangles):
        raise InputError(f"{path} holds no triangles")
    vertices, indices = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    return vertices, indices.reshape(-1, 3)
