"""Triangle meshes, through trimesh."""

import io
import re
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.text import decode


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of an STL or OBJ file."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("stl", "obj"):
        raise InputError(f"{path} must be an .stl or .obj file")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    import trimesh

    broken = InputError(f"{path} is cut off, or holds no triangles; export it again")
    binary = kind == "stl" and len(data) == 84 + 50 * int.from_bytes(data[80:84], "little")
    if not binary:
        data = decode(data, path).encode() if b"\0" not in data or data[:2] in (b"\xff\xfe", b"\xfe\xff") else b""
        if kind == "stl" and b"endsolid" not in data.lower():
            raise broken
        if kind == "obj" and re.search(rb"^[fv]([ \t]+\S+){0,2}[ \t\r]*$", data, re.MULTILINE):
            raise broken
    try:
        mesh = trimesh.load(io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True)
        vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces)  # type: ignore[attr-defined]
    except Exception:  # its parsers fail in many ways
        raise broken from None
    if not len(faces):
        raise broken
    vertices, merged = np.unique(vertices, axis=0, return_inverse=True)
    return vertices, merged.ravel()[faces]
