"""Wavefront OBJ files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.polygons import MOST_CORNERS, triangles_in_order
from warp_examples.files.text import (
    Rows,
    is_number,
    parse_points,
    quoted,
    require_text,
    text_of,
    warn_of_unused,
    with_plain_signs,
)

_NOT_OF_THE_SHAPE = frozenset({"vt", "vn", "vp", "o", "g", "s", "mg", "usemtl", "mtllib", "usemap", "maplib"})
_INDEX = re.compile(r"[-+]?[0-9]{1,15}")
_VERTEX_WIDTHS = range(3, 8)  # x, y and z may be followed by a weight, a colour, or both


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each statement's line number and words. A line that ends in a backslash continues in the next."""
    words: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        content = line.partition("#")[0].rstrip()
        words += content.removesuffix("\\").split()
        goes_on = content.endswith("\\") and bool(words) and words[0].lower() not in _NOT_OF_THE_SHAPE
        if words and not goes_on:
            yield number, words
            words = []
    if words:
        yield number, words


def _refuse_unfinished_end(text: str, path: Path) -> None:
    whole_lines, _, unended = text.rpartition("\n")
    words = unended.lower().split()
    if 0 < len(words) < 4 and words[0] in ("v", "f"):
        line = 2 + whole_lines.count("\n")
        raise InputError(f"{path}, line {line}: the file is cut off, in the middle of its last line")


def _coordinates(words: list[str], path: Path, number: int) -> str:
    if len(words) != 3 and not (len(words) in _VERTEX_WIDTHS and all(map(is_number, words))):
        raise InputError(f"{path}, line {number}: a vertex has three numbers, not {quoted(' '.join(words))}")
    return " ".join(words[:3])


def _corners(words: list[str], vertices_so_far: int, path: Path, number: int) -> list[int]:
    """Return a face's vertex indices. A corner such as `7/2/5` starts with one, which counts from 1 or from the end."""
    if not 3 <= len(words) <= MOST_CORNERS:
        raise InputError(f"{path}, line {number}: a face has from 3 to {MOST_CORNERS:,} corners, not {len(words):,}")
    corners = []
    for word in words:
        vertex = word.partition("/")[0]
        if not _INDEX.fullmatch(vertex):
            raise InputError(f"{path}, line {number}: {quoted(word)} is not the number of a vertex")
        index = int(vertex)
        if index == 0 or index < -vertices_so_far:
            raise InputError(f"{path}, line {number}: there is no vertex of index {vertex}; OBJ counts them from 1")
        corners.append(index - 1 if index > 0 else vertices_so_far + index)
    return corners


def read_obj(data: bytes, path: Path) -> np.ndarray:
    """Return the three corners of each triangle, in the order of the file's faces."""
    text = with_plain_signs(text_of(data, path)).rstrip("\0")
    require_text(text, path)
    _refuse_unfinished_end(text, path)
    vertices, faces, lines, unused = Rows(), [], [], []
    for number, (keyword, *words) in _statements(text):
        keyword = keyword.lower()
        if keyword == "v":
            vertices.add(_coordinates(words, path, number), number)
        elif keyword in ("f", "fo"):
            faces.append(_corners(words, len(vertices.texts), path, number))
            lines.append(number)
        elif keyword not in _NOT_OF_THE_SHAPE:
            unused.append(keyword)
    warn_of_unused(path, "statement", unused)
    if not faces:
        return np.empty((0, 3, 3))
    points = parse_points(path, vertices)
    for corners, line in zip(faces, lines, strict=True):
        if max(corners) >= len(points):
            raise InputError(
                f"{path}, line {line}: there is no vertex of index {max(corners) + 1}, "
                f"since the file has {len(points):,}"
            )
    return triangles_in_order(points, faces, lambda face: f"{path}, line {lines[face]}")
