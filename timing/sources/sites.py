"""Where in the program a call was made. A *site* is one chain of Python calls, and has a key that `Call` carries."""

import functools
import itertools
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

_LIBRARIES = (
    *("timing", "warp", "torch", "cupy", "cupyx", "jax", "jaxlib", "triton", "numba", "onnxruntime", "tensorrt"),
    *("cuda", "numpy", "wrapt"),
)
_TYPED_CODE = ("<stdin", "<string>", "<python-input", "<ipython-input", "<console>")
_DEEPEST = 96
_USERS, _INSTALLED, _LIBRARY = range(3)


class Place(NamedTuple):
    """One frame of a stack. The columns tell apart two calls on one line."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0


class Site(NamedTuple):
    number: int
    """Every key of the same chain of calls has the same number."""
    file: str
    line: int
    """The file and the line are those of the user's code nearest to the call."""
    users_places: tuple[Place, ...]
    """Every frame that is in such code, the innermost first."""


by_key: dict[int, Site] = {}
_numbers: dict[tuple[Place, ...], int] = defaultdict(itertools.count(1).__next__)


def _is_under(file: str, folders: Sequence[str]) -> bool:
    return any(file.startswith(os.path.join(folder, "")) for folder in folders)


def _folders_of(*packages: str) -> list[str]:
    return [folder for name in packages for folder in getattr(sys.modules.get(name), "__path__", ())]


@functools.cache
def _ownership(file: str) -> int:
    """Whether a file is the user's, a GPU library's or Python's, or that of another installed package."""
    if file.startswith("<"):
        return _USERS if file.startswith(_TYPED_CODE) else _LIBRARY
    if _is_under(file, _folders_of("warp.examples", "warp_examples")):
        return _INSTALLED
    if _is_under(file, _folders_of(*_LIBRARIES)) or f"{os.sep}torchinductor_" in file:
        return _LIBRARY
    if {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return _INSTALLED
    return _LIBRARY if _is_under(file, [sysconfig.get_path("stdlib")]) else _USERS


def define(key: int, stack: Sequence[Place]) -> None:
    """Register a site. `stack` begins with the innermost frame. An installed program has no frame of user's code."""
    # Code that a library generates is called "<string>" too, so that is the user's only as the outermost frame.
    owners = [_LIBRARY if place.file == "<string>" else _ownership(place.file) for place in stack]
    owners[-1] = _ownership(stack[-1].file)
    nearest = min(owners)
    own = tuple(place for place, owner in zip(stack, owners, strict=True) if owner == nearest)
    by_key[key] = Site(_numbers[tuple(stack)], own[0].file, own[0].line, own if nearest != _LIBRARY else ())


def _place_of(code: CodeType, offset: int) -> Place:
    line, _, column, end_column = next(itertools.islice(code.co_positions(), max(0, offset) // 2, None))
    return Place(code.co_filename, line or code.co_firstlineno, column or 0, end_column or 0)


def here() -> int:
    """The key of the caller's stack. These keys are negative, and those that the native listener makes are positive."""
    frames: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) < _DEEPEST:
        frames.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    # Hashing a code object reads all of it, so the table is by identity, and its values keep the objects alive.
    identities = tuple([(id(code), offset) for code, offset in frames])
    if (known := _known_stacks.get(identities)) is None:
        key = -next(_python_keys)
        define(key, [_place_of(code, offset) for code, offset in frames])
        known = _known_stacks[identities] = key, frames
    return known[0]


_known_stacks: dict[tuple[tuple[int, int], ...], tuple[int, object]] = {}
_python_keys = itertools.count(1)
