"""PLY meshes, in text or binary.

The readers of trimesh, meshio and VTK each refuse some ordinary files, such as Blender's binary ones that mix
triangles and quadrilaterals, or read a cut-off file in part, or hang on one. So this module has its own.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from warp_examples.core.checks import LARGEST_NUMBER
from warp_examples.errors import InputError
from warp_examples.files.polygons import MOST_CORNERS, triangles_in_order
from warp_examples.files.text import quoted, text_of, with_plain_signs

_TYPE_NAMES = (
    "char int8,uchar uint8,short int16,ushort uint16,int int32,uint uint32,int64,uint64,float float32,double float64"
)
_CODES = {
    name: code for names, code in zip(_TYPE_NAMES.split(","), "bBhHiIqQfd", strict=True) for name in names.split()
}
"""The code of each type in the module `struct`."""
Take = Callable[[str, int], Sequence[float]]
"""Reads the next `count` numbers of the type with this code, or raises `EOFError` if there are fewer."""


@dataclass
class _Element:
    name: str
    count: int
    properties: dict[str, list[str]] = field(default_factory=dict)
    """The type code of each property. A list has two: the code of its length, and then that of its items."""


def _elements(header: str, path: Path) -> list[_Element]:
    elements: list[_Element] = []
    for number, line in enumerate(header.lower().splitlines(), 1):
        match line.split():
            case ["element", name, count] if count.isdecimal() and len(count) < 16:
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, item, name] if elements and {length, item} <= _CODES.keys():
                elements[-1].properties[name] = [_CODES[length], _CODES[item]]
            case ["property", kind, name] if elements and kind in _CODES:
                elements[-1].properties[name] = [_CODES[kind]]
            case [] | ["ply"] | ["format", _, _] | ["comment" | "obj_info" | "#", *_]:
                pass
            case _:
                raise InputError(f"{path}, line {number}: {quoted(line)} is not a line of a PLY header")
    return elements


def _from_text(body: str) -> Take:
    words = iter(body.split())

    def take(code: str, count: int) -> Sequence[float]:
        if len(numbers := [float(word) for word in islice(words, count)]) < count:
            raise EOFError
        return numbers

    return take


def _from_bytes(data: bytes, offset: int, order: str) -> Take:
    def take(code: str, count: int) -> Sequence[float]:
        nonlocal offset
        start, offset = offset, offset + count * struct.calcsize(order + code)
        if offset > len(data):
            raise EOFError
        return struct.unpack_from(f"{order}{count}{code}", data, start)

    return take


def _open(data: bytes, path: Path) -> tuple[list[_Element], Take]:
    end = re.search(rb"end_header[ \t]*(?:\r\n|\r|\n)", data)
    if end and (order := re.search(rb"format\s+binary_(little|big)_endian", data[: end.start()])):
        take = _from_bytes(data, end.end(), "<" if order[1] == b"little" else ">")
        return _elements(text_of(data[: end.start()], path), path), take
    header, *body = re.split(r"(?im)^\s*end_header", with_plain_signs(text_of(data, path)), maxsplit=1)
    if not body:
        raise InputError(f"{path} is cut off, or is no PLY file: it has no end_header")
    return _elements(header, path), _from_text(body[0])


def _read_element(element: _Element, take: Take, path: Path) -> dict[str, list[Sequence[float]]]:
    """Return each property's numbers, row by row."""
    rows, row = defaultdict(list), 0
    try:
        for row in range(element.count if element.properties else 0):  # noqa: B007
            for name, (*length_code, code) in element.properties.items():
                length = take(length_code[0], 1)[0] if length_code else 1
                if not 0 <= length <= MOST_CORNERS or length % 1:
                    raise ValueError(f"a list cannot have {length:g} items")
                rows[name].append(take(code, int(length)))
    except EOFError:
        raise InputError(f"{path} is cut off: it has {row:,} of its {element.count:,} rows of {element.name}") from None
    except ValueError as error:
        raise InputError(f"{path}, {element.name} {row}: {error}") from None
    return rows


def read_ply(data: bytes, path: Path) -> np.ndarray:
    """Return the three corners of each triangle, in the order of the file's faces."""
    elements, take = _open(data, path)
    read = {element.name: _read_element(element, take, path) for element in elements}
    vertices, faces = read.get("vertex", {}), read.get("face", {})
    if not (polygons := faces.get("vertex_indices") or faces.get("vertex_index")):
        return np.empty((0, 3, 3))
    if not all(axis in vertices and set(map(len, vertices[axis])) == {1} for axis in "xyz"):
        raise InputError(f"{path}: its vertices have no x, y and z")
    points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    if (wrong := np.flatnonzero(~(np.abs(points) < LARGEST_NUMBER).all(axis=1))).size:
        raise InputError(f"{path}, vertex {wrong[0]}: it is not at a finite place")
    for number, corners in enumerate(polygons):
        if len(corners) < 3 or not all(0 <= corner < len(points) and not corner % 1 for corner in corners):
            raise InputError(f"{path}, face {number}: it must name 3 or more of the {len(points):,} vertices, from 0")
    return triangles_in_order(points, polygons, lambda face: f"{path}, face {face}")
