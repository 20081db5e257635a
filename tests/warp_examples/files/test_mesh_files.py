import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import OBJ, SQUARE, binary_stl, ply, text_stl, written

from warp_examples.errors import InputError
from warp_examples.files.meshes import read_mesh
from warp_examples.files.polygons import triangles_of

pytestmark = pytest.mark.filterwarnings("error")
STL, VERTICES = text_stl(), OBJ[: OBJ.index("f")]


def triangles_in(tmp_path, kind, content):
    vertices, faces = read_mesh(written(tmp_path / f"wall.{kind}", content))
    return vertices[faces]


def area_vectors(triangles):
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("obj", OBJ),
        ("obj", OBJ.rstrip()),
        ("obj", OBJ.replace(" ", "\t").replace("\n", "\r\n").encode("utf-16")),
        ("obj", OBJ.replace("\n", " # ça\r").encode("cp1252")),
        ("obj", OBJ.replace("\n", "\n  ").upper().encode("utf-8-sig")),
        ("obj", OBJ.replace(" 0\n", " 0 0.5 0.5 0.5\n")),
        ("obj", "mtllib C:\\parts\\\n" + VERTICES + "vt 0 0\nvn 0 0 1\ns off\nf 1/1/1 2//1 \\\n 3/1 4\n"),
        ("obj", "o a\nv 0 0 0\nv 2 0 0\nv 2 2 0\nf -3 -2 -1\no b\nusemtl b\nv 0 0 0\nv 2 2 0\nv 0 2 0\nf -3 -2 -1\n"),
        ("obj", "f 1 2 3 4\n" + VERTICES + "v 9 9 9\n"),
        ("obj.gz", gzip.compress(OBJ.encode(), mtime=0)),
        ("ply", ply()),
        ("PLY", ply([(0, 1, 2, 3)]).replace("\n", "\r\n\r\n").replace("plate", "plaque à").encode("cp1252")),
        ("ply", ply().replace("indices", "index").rstrip().encode("utf-16")),
        ("ply", ply(order="<")),
        ("ply.gz", gzip.compress(ply([(0, 1, 2, 3)], ">"), mtime=0)),
        ("stl", STL),
        ("STL", STL.upper().replace("\n", "\r\n").encode("utf-16")),
        ("stl", STL.replace("\n", " ")),
        ("stl", STL.replace("e+00 ", "D+00\n")),
        ("stl", STL.replace("normal 0 0 1", "normal -1.#IND00 nan 1.#QNAN")),
        ("stl", text_stl(name="vertex 1 of the facet endsolid")),
        ("stl", text_stl(name="plate\0\0\0") + "\0\0"),
        ("stl", text_stl(SQUARE[:1]) + text_stl(SQUARE[1:], name="")),
        ("stl", binary_stl()),
        ("stl", binary_stl(title=b"solid plate, facet normal outer loop")),
        ("stl", binary_stl(title=b"solid plate") + bytes(328)),
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_a_mesh_as_programs_write_it_reads_like_a_clean_one(tmp_path, kind, content):
    assert triangles_in(tmp_path, kind, content).tolist() == SQUARE.tolist()


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("obj", "", "holds no triangles"),
        ("obj", OBJ.replace("f 1 2", "f 0 2"), "line 5: there is no vertex of index 0"),
        ("obj", OBJ.replace("3 4", "3 5"), "line 6: there is no vertex of index 5"),
        ("obj", OBJ.replace("3 4", "3 -5"), "line 6: there is no vertex of index -5"),
        ("obj", OBJ.replace("3 4", "3 " + "4" * 5000), "line 6: '4+ ... 4+' is not the number of a vertex"),
        ("obj", OBJ.replace("2 2 0", "2,5 2 0"), "line 3: x is '2,5'"),
        ("obj", OBJ.replace("2 2 0", "2 nan 0"), "line 3: the vertex is not at a finite place"),
        ("obj", OBJ.replace("2 2 0", "2 2"), "line 3: a vertex has three numbers"),
        ("obj", OBJ[:-3], "line 6: the file is cut off"),
        ("obj", VERTICES + "f" + " 1" * 20_001 + "\n", "line 5: a face has from 3 to 20,000 corners"),
        ("obj", binary_stl(), "not text"),
        ("ply", ply()[:-6], "cut off: it has 1 of its 2 rows of face"),
        ("ply", ply(order="<")[:-60], "cut off: it has 2 of its 4 rows of vertex"),
        ("ply", ply()[:50], "no end_header"),
        ("ply", ply([(0, 1, 4)]), "face 0: it must name 3 or more of the 4 vertices"),
        ("ply", ply([]), "holds no triangles"),
        ("stl", STL + STL[:-40], "cut off"),
        ("stl", STL.replace("  vertex", "  vrtex", 1), "line 7: this facet has 2 vertices"),
        ("stl", STL.replace("2.000000e+00", "2,000000e+00", 1), "line 5: x is '2,000000e"),
        ("stl", binary_stl()[:-1], "cut off.* 1 of the 2 triangles"),
        ("stl", binary_stl(count=2**32 - 1), "cut off.* 2 of the 4,294,967,295 triangles"),
        ("stl", binary_stl(SQUARE + [0, 0, np.inf]), "triangle 1: a corner is not at a finite place"),
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_a_wrong_mesh_is_refused_with_its_cause(tmp_path, kind, content, message):
    with pytest.raises(InputError, match=f"wall.{kind}.*{message}"):
        triangles_in(tmp_path, kind, content)


def test_a_binary_ply_may_mix_triangles_and_larger_faces(tmp_path):
    assert triangles_in(tmp_path, "ply", ply([(0, 1, 2), (0, 1, 2, 3)], "<")).tolist() == SQUARE[[0, 0, 1]].tolist()


def test_what_is_odd_but_clear_is_read_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="counts 0 triangles and holds 2"):
        assert triangles_in(tmp_path, "stl", binary_stl(count=0)).tolist() == SQUARE.tolist()
    with pytest.warns(UserWarning, match="line 7: the face crosses itself"):
        triangles = triangles_in(tmp_path, "obj", VERTICES + "f 1 2 3\n\nf 1 2 4 3\nf 1 3 4\n")
    assert len(triangles) == 4 and triangles[[0, 3]].tolist() == SQUARE.tolist()
    with pytest.warns(UserWarning, match="statements 'l', 'surf' are not used"):
        assert triangles_in(tmp_path, "obj", OBJ + "l 1 2\nsurf 0 1\n").tolist() == SQUARE.tolist()


@pytest.mark.parametrize("first", range(6))
def test_a_concave_face_keeps_its_area_whichever_corner_comes_first(tmp_path, first):
    corners = np.roll([[0, 0], [3, 0], [3, 1], [1, 1], [1, 3], [0, 3]], first, axis=0)
    content = "".join(f"v 7 {y} {z}\n" for y, z in corners) + "f 1 2 3 4 5 6\n"
    areas = area_vectors(triangles_in(tmp_path, "obj", content))
    assert (areas[:, 0] >= 0).all() and areas.sum(axis=0).tolist() == [5, 0, 0]


@given(st.integers(4, 40), st.integers(0, 2**32 - 1))
def test_the_triangles_of_any_star_cover_it_once(corners, seed):
    random = np.random.default_rng(seed)
    angles, radii = np.arange(corners) * 2 * np.pi / corners, random.uniform(0.1, 1, corners)
    axes = np.linalg.qr(random.normal(size=(3, 3)))[0]
    star = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]) @ axes[:2] + 100 * axes[2]
    area = (radii * np.roll(radii, 1)).sum() * np.sin(2 * np.pi / corners) / 2
    areas = area_vectors(triangles_of(star[None])[0]) @ np.cross(axes[0], axes[1])
    assert areas.min() > -1e-9 and areas.sum() == pytest.approx(area)
