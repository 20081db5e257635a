"""Warns when a stage of a cell ends far from a stress that it should hold."""

import warnings

import numpy as np

from warp_examples.dem.scene.cell import COMPONENTS
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.resolved import ResolvedScene

_MOST_OFF = 0.1  # of the stage's greatest held stress


class StressWatch:
    """Takes the mean stress over the last tenth of each stage. The last stage ends at the scene's duration."""

    def __init__(self, scene: ResolvedScene, steps_done: int) -> None:
        self._stages, self._at_start = scene.cell_motion, dict[int, np.ndarray]()
        self.due: dict[int, int] = {}
        """The steps at which a reading is wanted, each with the index of its stage."""
        ends = [*(stage.start for stage in self._stages[1:]), scene.duration]
        for index, (stage, end) in enumerate(zip(self._stages, ends, strict=False)):
            if end and any(stage.stress.values()):
                last = step_at(end, scene.dt)
                first = max(steps_done, last - (last - step_at(stage.start, scene.dt)) // 10)
                self.due |= {first: index, last: index} if first < last else {}

    def take(self, step: int, readings: np.ndarray) -> None:
        """Take the cell's `stress_readings` at a step that is due."""
        index = self.due.pop(step)
        *sums, count = readings - self._at_start.setdefault(index, readings)
        if not count:
            return
        held, means = self._stages[index].stress, dict(zip(COMPONENTS, np.array(sums) / count, strict=True))
        worst = max(held, key=lambda key: abs(means[key] - held[key]))
        if abs(means[worst] - held[worst]) > _MOST_OFF * max(map(abs, held.values())):
            warnings.warn(
                f"[[domain.motion]] {index + 1} ends with a stress in {worst} of {means[worst]:,.6g} Pa, and not "
                f"{held[worst]:,.6g}. Give it more time or a higher max_strain_rate, or check that the sample can "
                "bear that stress. Compression is positive.",
                stacklevel=2,
            )
