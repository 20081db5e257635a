"""The particle counts that frames give in their values."""

import math
from numbers import Real
from typing import Any


class ParticleCounts:
    def __init__(self, key: str = "particles") -> None:
        self._key = key
        self.span: tuple[int, int] | None = None
        """The fewest and the most in any frame."""
        self.measured_total: int | None = 0
        """The sum over the measured frames, or None once one of them has given no count."""

    def add(self, frame: dict[str, Any]) -> None:
        values = frame.get("values")
        count = values.get(self._key) if isinstance(values, dict) else None
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            if not frame["warmup"]:
                self.measured_total = None
            return
        whole = int(float(count))
        fewest, most = self.span or (whole, whole)
        self.span = min(fewest, whole), max(most, whole)
        if not frame["warmup"] and self.measured_total is not None:
            self.measured_total += whole
