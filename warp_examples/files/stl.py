"""STL files, in text or binary."""

import re
import warnings
from pathlib import Path

import numpy as np

from warp_examples.core.checks import LARGEST_NUMBER
from warp_examples.errors import InputError
from warp_examples.files.text import Rows, parse_points, text_of, with_plain_signs

_HEADER_BYTES = 84  # a title, and then the number of triangles
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
# Lines mean nothing in the text form, except that a solid's name and a comment end with theirs.
_STATEMENT = re.compile(
    r"""(?<![^\s\0])(?:
        (?P<solid>(?:end[ ]?)?solid)(?:(?!facet\s{1,99}normal)[^\n])*+
        | \#[^\n]*+
        | vertex(?P<numbers>(?:\s++(?!vertex|end|facet|\#)\S++)*+)
        | (?P<boundary>facet|endfacet|endloop|loop)
    )""",
    re.VERBOSE,
)


def _declared_count(data: bytes) -> int:
    return int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")


def _is_binary(data: bytes) -> bool:
    """Whether the file is binary. Its title may start with `solid` too, but only binary data has zero bytes."""
    if len(data) == _HEADER_BYTES + _TRIANGLE.itemsize * _declared_count(data):
        return True
    head = data[:4096]
    return b"\0" in head and not re.search(rb"(?i)outer\s*loop", head.replace(b"\0", b""))


def _read_binary(data: bytes, path: Path) -> np.ndarray:
    count = _declared_count(data)
    held, left_over = divmod(len(data) - _HEADER_BYTES, _TRIANGLE.itemsize)
    if held < count:
        raise InputError(
            f"{path} is cut off, or is no STL file: it holds {max(held, 0):,} of the {count:,} triangles that it counts"
        )
    is_padding = not data[_HEADER_BYTES + count * _TRIANGLE.itemsize :].strip(b"\0\x1a \r\n")
    if held > count and not is_padding:
        if left_over:
            raise InputError(f"{path} is damaged: it goes on after the {count:,} triangles that it counts")
        warnings.warn(f"{path} counts {count:,} triangles and holds {held:,}, which are all read", stacklevel=2)
        count = held
    with np.errstate(invalid="ignore"):
        triangles = np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES)["corners"].astype(float)
    if (wrong := np.flatnonzero(~(np.abs(triangles) < LARGEST_NUMBER).all(axis=(1, 2)))).size:
        raise InputError(f"{path}, triangle {wrong[0] + 1:,}: a corner is not at a finite place")
    return triangles


def _vertex_rows(text: str, path: Path) -> Rows:
    """Return the text of each vertex, three for each facet."""
    rows, line, counted_to = Rows(), 1, 0
    corners, is_in_solid = 0, False
    for statement in _STATEMENT.finditer(text):
        line += text.count("\n", counted_to, statement.start())
        counted_to = statement.start()
        if statement.lastgroup == "numbers":
            rows.add(statement["numbers"].replace("\n", " ").replace("d", "e"), line)  # Fortran writes 1.0D-3
            corners, is_in_solid = corners + 1, True
        elif statement.lastgroup:
            if corners not in (0, 3):
                raise InputError(f"{path}, line {line}: this facet has {corners} vertices, and must have 3")
            corners = 0
            is_in_solid = not (statement["solid"] or "").startswith("end")
    if is_in_solid:
        raise InputError(f"{path}, line {line}: the file is cut off, since its last solid has no endsolid")
    return rows


def read_stl(data: bytes, path: Path) -> np.ndarray:
    """Return the three corners of each triangle. Normals are not read, since a wall has two sides."""
    if _is_binary(data):
        return _read_binary(data, path)
    rows = _vertex_rows(with_plain_signs(text_of(data, path)).lower(), path)
    return parse_points(path, rows).reshape(-1, 3, 3)
