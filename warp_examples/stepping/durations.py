"""Times as whole steps."""

from fractions import Fraction

from warp_examples.stepping.clock import NEVER

_ROUNDING = 1e-9  # No more than this share of a step is the rounding of a time that was meant to be whole steps.


def whole_steps(seconds: float, owed: float, dt: float) -> tuple[int, float]:
    """The steps that come nearest to `seconds` and what is `owed` from before, and the time that is owed after them.

    The sum is exact in the decimals that people type, so the same time leaves the same remainder however it is split.
    """
    asked, step = Fraction(repr(seconds)) + Fraction(repr(owed)), Fraction(repr(dt))
    steps = max(0, round(asked / step))
    left = float(asked - steps * step)
    return min(steps, NEVER // 2), left if abs(left) > _ROUNDING * dt else 0.0
