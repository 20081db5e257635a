"""What a timer's name says about it."""

import functools
import re

OUTSIDE = "outside timers"
REAL_COMPILE_MS = 1.0
"""A shorter compilation only looked up code that was loaded already."""
_NUMBER = re.compile(r"((?<!\w)[-+])?\d+(\.\d+)?(e[-+]?\d+)?")
_PADDING = re.compile(r"(?<=[=#(\[]) +(?=N)| +(?= N)")  # as in "t=  7" and "step   7"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DRAWING = re.compile(r"(?!surrender)\w*render\w*|(re|pre|post|gl|debug)?draw(?!er|back|bar|bridge|down)\w*")
_PART_OF_FRAME = re.compile(r"sub(step|stepping|cycle|iteration|iter)s?|inner")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(maxsize=4096)
def without_numbers(name: str) -> str:
    """The family of a numbered name: "step 7" and "step 8" are both "step N"."""
    return _PADDING.sub("", _NUMBER.sub("N", name))


@functools.lru_cache(maxsize=4096)
def is_drawing(name: str) -> bool:
    """Whether a name means drawing. Whole words count, so "gl_draw" does, and "withdraw" and "open drawer" do not."""
    return any(_DRAWING.fullmatch(word) for word in _words(name))


def is_substep(name: str) -> bool:
    words = _words(name)
    return any(_PART_OF_FRAME.fullmatch(word) for word in (*words, "".join(words[:2]), "".join(words[-2:])))


@functools.lru_cache(maxsize=4096)
def is_step(name: str) -> bool:
    """Whether the name is that of a step or a frame."""
    return not is_substep(name) and not is_drawing(name) and bool({"step", "frame", "timestep"} & set(_words(name)))
