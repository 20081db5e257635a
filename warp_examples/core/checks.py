"""Checks of the numbers that users give."""

import math
import sys
from numbers import Real

import numpy as np
import warp as wp

from warp_examples.errors import InputError

Vector = tuple[float, float, float]
SHORTEST_STEP, LONGEST_STEP = 1e-20, 1e20
"""[s]; the kernels' float32 could not hold the product of a step beyond these with a force or a speed."""
MOST_STEPS_A_FRAME = 100_000_000
"""A run can stop and save only between frames."""


def _is_number(value: object) -> bool:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return False
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def require(name: str, value: object, low: float = 0.0, high: float = math.inf, above: bool = False) -> None:
    """Raise `InputError` unless `value` is a number from `low` (or, with `above`, over it) to `high`."""
    if _is_number(value):
        number = float(value)  # type: ignore[arg-type]
        if (low < number if above else low <= number) and number <= high:
            return
    span = f"{'above' if above else 'at least'} {low:g}" + (f" and at most {high:g}" if high < math.inf else "")
    raise InputError(f"{name} must be a number {span}, not {value!r}")


def require_whole(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> None:
    if not isinstance(value, Real) or not _is_number(value) or value % 1 or not low <= float(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def require_step(dt: object) -> None:
    require("dt", dt, SHORTEST_STEP, LONGEST_STEP)


def require_switch(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}")


def vector(name: str, value: object, unit: bool = False) -> Vector:
    """Three finite numbers; with `unit`, scaled to length 1."""
    parts = list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else []
    if len(parts) != 3 or not all(map(_is_number, parts)):
        raise InputError(f"{name} must be three numbers, such as [0.0, 0.0, 1.0], not {value!r}")
    length = math.hypot(*parts) if unit else 1.0
    if length == 0:
        raise InputError(f"{name} is a direction, so it cannot be zero")
    if abs(length - 1.0) < 1e-12:  # so that a saved direction comes back with the same bits
        length = 1.0
    return float(parts[0]) / length, float(parts[1]) / length, float(parts[2]) / length


def require_recent_warp() -> None:
    """The package installs beside an older Warp, which `timing` can use and the solvers cannot."""
    major, minor = wp.__version__.split(".")[:2]
    if (int(major), int(minor)) < (1, 20):
        raise InputError(f"the examples need Warp 1.20 or newer, not {wp.__version__}: pip install -U warp-lang")
