"""The particles to draw, and a few numbers about them that steer the camera and the colours."""

import math
from dataclasses import dataclass

import numpy as np
import warp as wp

import timing
from warp_examples.core.capacity import capacity_for
from warp_examples.core.simulation import Simulation

wp.set_module_options({"enable_backward": False})

_SAMPLE = 4096


@wp.kernel
def sample_points(
    points: wp.array[wp.vec4], values: wp.array[float], total: int, count: int, moments: wp.array2d[wp.float64]
) -> None:
    """Find the sum, sum of squares, largest, minus smallest, and trend of x, y, z, radius and value in a sample."""
    thread, column = wp.tid()
    i = int(wp.int64(thread) * wp.int64(total - 1) // wp.int64(wp.max(count - 1, 1)))
    number = wp.float64(values[i])
    if column < 4:
        number = wp.float64(points[i][column])
    wp.atomic_add(moments, 0, column, number)
    wp.atomic_add(moments, 1, column, number * number)
    wp.atomic_max(moments, 2, column, number)
    wp.atomic_max(moments, 3, column, -number)
    wp.atomic_add(moments, 4, column, number * wp.float64(2 * thread - count + 1))


@dataclass(frozen=True)
class Spread:
    """Where most of the particles are, so that a few strays do not shrink the picture."""

    box: np.ndarray | None
    """The particles' box, or None if there are no particles."""
    radius: float
    values: tuple[float, float]
    trend: np.ndarray
    """The direction in which later particles lie."""


def _round_out(low: float, high: float) -> tuple[float, float]:
    span = max(high - low, 0.02 * abs(high), 1e-12)
    low = 0.0 if 0 <= low < 0.5 * high else low
    step = 10 ** math.floor(math.log10(span)) / 2
    return math.floor(low / step) * step, max(math.ceil(high / step), math.floor(low / step) + 1) * step


class Points:
    """Packs a solver's particles on its device."""

    def __init__(self, solver: Simulation, recorder: timing.Recorder, field: str) -> None:
        self.solver, self.recorder, self.field = solver, recorder, field
        self.count = self.capacity = 0
        """How many particles there were at the last `recount`, and how long the arrays for them should be."""
        self.recount()
        self._moments = wp.empty((5, 5), wp.float64, device=solver.device)
        self._blank = wp.array(
            np.repeat([[0], [0], [-1e300], [-1e300], [0]], 5, axis=1), wp.float64, device=solver.device
        )
        self._own: tuple[wp.array, wp.array] | None = None
        self._range: tuple[str, float, float] | None = None

    def recount(self) -> None:
        """Take the solver's count. Call it before each `pack` or `on_host`."""
        self.count = self.solver.count
        self.capacity = capacity_for(self.count, self.capacity) if self.solver.count_changes else self.count

    def pack(self, points: wp.array, values: wp.array, in_order: bool = False) -> None:
        """Fill the first `count` rows, of which there must be at least one."""
        solver, sampled = self.solver, min(_SAMPLE, self.count)
        solver.launch_points(points, values, self.field, in_order)
        wp.copy(self._moments, self._blank)
        inputs = [points, values, self.count, sampled, self._moments]
        wp.launch(sample_points, (sampled, 5), inputs, device=solver.device)
        wp.synchronize_stream(solver.device)

    def on_host(self, in_order: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Pack the particles and copy them to the host. The copies count as readback."""
        if not self.count:
            return np.empty((0, 4), np.float32), np.empty(0, np.float32)
        if self._own is None or len(self._own[0]) != self.capacity:
            length, device = self.capacity, self.solver.device
            self._own = None  # the old arrays are freed first
            self._own = wp.empty(length, wp.vec4, device=device), wp.empty(length, wp.float32, device=device)
        self.pack(*self._own, in_order)
        # The recorder keeps a buffer for each array, so it is given these and not a new slice every frame.
        points, values = (self.recorder.readback(array, name="points", reuse=True) for array in self._own)
        return points[: self.count], values[: self.count]

    def spread(self) -> Spread:
        """Return the spread of the last `pack`. The colour range changes only once the values have clearly left it."""
        if not self.count:
            held = self._range[1:] if self._range and self._range[0] == self.field else (0.0, 1.0)
            return Spread(None, 0.0, held, np.zeros(3))
        moments = np.nan_to_num(self.recorder.readback(self._moments, name="view", reuse=True))
        mean, square = moments[:2] / min(_SAMPLE, self.count)
        reach = 2.5 * np.sqrt(np.maximum(square - mean**2, 0))
        low, high = np.maximum(-moments[3], mean - reach), np.minimum(moments[2], mean + reach)
        wanted = _round_out(float(low[4]), float(high[4]))
        field, a, b = self._range or ("", 0.0, 0.0)
        slack = 0.15 * (b - a)
        if field != self.field or low[4] < a - slack or high[4] > b + slack or wanted[1] - wanted[0] < 0.4 * (b - a):
            self._range = self.field, *wanted
        assert self._range is not None
        radius = float(moments[2, 3])
        return Spread(np.array([low[:3] - radius, high[:3] + radius]), radius, self._range[1:], moments[4, :3])
