"""Converting a duration to whole steps."""

from decimal import Context, Decimal

from warp_examples.stepping.clock import NEVER

_EXACT = Context(prec=100)
_ROUNDING = 1e-9  # [steps]; a smaller remainder is taken for rounding error


def whole_steps(seconds: float, owed: float, dt: float) -> tuple[int, float]:
    """Return the number of steps nearest to `seconds` plus the time `owed` from before, and the time still owed.

    The sum is exact in the decimals that people type, so the same time leaves the same remainder however it is split.
    """
    asked, step = _EXACT.add(Decimal(repr(seconds)), Decimal(repr(owed))), Decimal(repr(dt))
    steps = max(0, round(_EXACT.divide(asked, step)))
    left = float(_EXACT.fma(-steps, step, asked))
    return min(steps, NEVER // 2), left if abs(left) > _ROUNDING * dt else 0.0
