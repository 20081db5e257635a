"""Small files of every format that is read. The particle files all hold the same two spheres."""

import struct

import numpy as np

POSITIONS, RADII = [[0.5, -1.5, 2], [3, 4, 5.5]], [0.25, 0.125]
CLEAN = "x,y,z,radius\n0.5,-1.5,2,0.25\n3,4,5.5,0.125\n"
DATA = """a title, with 3 words

2 atoms # a comment
1 atom types
-2 8 xlo xhi
-2 8 ylo yhi
-2 8 zlo zhi

Atoms # sphere

7 1 0.25 1000 3 4 5.5 0 0 0
2 1 0.5 1000 0.5 -1.5 2

Velocities

2 1 2 3 4 5 6
7 0 0 0 0 0 0
"""
DUMP_HEADER = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp ff\n-2 8\n-2 8\n-2 8\nITEM: ATOMS "
DUMP = DUMP_HEADER + "id type x y z radius\n1 1 0.5 -1.5 2 0.25\n2 1 3 4 5.5 0.125\n"
EXTENDED_XYZ = "2\nProperties=species:S:1:pos:R:3:radius:R:1\nA 0.5 -1.5 2 0.25\nA 3 4 5.5 0.125\n"
LEGACY_VTK = (
    "# vtk DataFile Version 3.0\ntwo spheres\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n0.5 -1.5 2\n3 4 5.5\n"
    "POINT_DATA 2\nSCALARS radius float 1\nLOOKUP_TABLE default\n0.25\n0.125\n"
)
MOLECULE = (
    "# a pair\n\n2 atoms\n\nCoords\n\n2 3 4 5.5\n1 0.5 -1.5 2\n\nTypes\n\n1 1\n2 1\n\nDiameters\n\n1 0.5\n2 0.25\n"
)

SQUARE = np.array([[[0, 0, 0], [2, 0, 0], [2, 2, 0]], [[0, 0, 0], [2, 2, 0], [0, 2, 0]]], float)
OBJ = "v 0 0 0\nv 2 0 0\nv 2 2 0\nv 0 2 0\nf 1 2 3\nf 1 3 4\n"


def text_stl(triangles=SQUARE, name="plate"):
    facets = ""
    for triangle in triangles:
        vertices = "".join("  vertex {:e} {:e} {:e}\n".format(*corner) for corner in triangle)
        facets += f"facet normal 0 0 1\n outer loop\n{vertices} endloop\nendfacet\n"
    return f"solid {name}\n{facets}endsolid {name}\n"


def binary_stl(triangles=SQUARE, title=b"plate", count=None):
    facets = b"".join(struct.pack("<12fH", 0, 0, 1, *triangle.ravel(), 0) for triangle in triangles)
    return title.ljust(80) + struct.pack("<I", len(triangles) if count is None else count) + facets


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def ply(faces=((0, 1, 2), (0, 2, 3)), order=None):
    """The square, with a colour among its coordinates and a flag after each face. `order` is < or > for binary."""
    form = {None: "ascii", "<": "binary_little_endian", ">": "binary_big_endian"}[order]
    header = (
        f"ply\nformat {form} 1.0\ncomment a plate\nelement vertex 4\nproperty float x\nproperty uchar red\n"
        f"property float y\nproperty double z\nelement face {len(faces)}\nproperty list uchar int vertex_indices\n"
        "property uchar flags\nend_header\n"
    )
    rows = [("fBfd", (x, 200, y, 0)) for x, y in ((0, 0), (2, 0), (2, 2), (0, 2))]
    rows += [(f"B{len(face)}iB", (len(face), *face, 1)) for face in faces]
    if order:
        return header.encode() + b"".join(struct.pack(order + layout, *row) for layout, row in rows)
    return header + "".join(" ".join(map(str, row)) + "\n" for _, row in rows)
