"""Tells calls apart by where in the program they are made."""

import functools
import itertools
import os
import sys
from types import CodeType, FrameType

_LIBRARIES = ("timing", "warp", "torch", "cupy", "jax", "numpy", "wrapt")
_DEEPEST = 32


@functools.lru_cache(maxsize=65536)
def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """An instruction's lines and columns. Its offset would not do, since that moves as Python optimizes the code."""
    return next(itertools.islice(code.co_positions(), offset // 2, None))


class Sites:
    """Gives each distinct chain of calls a number, and the program's file and line nearest to its end."""

    def __init__(self) -> None:
        self._by_offsets: dict[tuple[tuple[int, int], ...], tuple[int, str]] = {}
        self._numbers: dict[object, int] = {}

    def here(self) -> tuple[int, str]:
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(frames) < _DEEPEST:
            if frames or _package(frame) != "timing":
                frames.append(frame)
            frame = frame.f_back
        offsets = tuple((id(frame.f_code), frame.f_lasti) for frame in frames)
        if offsets not in self._by_offsets:
            places = tuple((frame.f_code, _position(frame.f_code, frame.f_lasti)) for frame in frames)
            own = [frame for frame in frames if _package(frame) not in _LIBRARIES] or frames
            where = f"{os.path.basename(own[0].f_code.co_filename)}:{own[0].f_lineno}" if own else "native code"
            self._by_offsets[offsets] = self._numbers.setdefault(places, len(self._numbers)), where
        return self._by_offsets[offsets]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
