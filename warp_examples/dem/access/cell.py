"""The periodic cell as it is now, for results."""

from collections.abc import Sequence

import numpy as np

from warp_examples.core.checks import Box
from warp_examples.dem.engine.engine import Engine
from warp_examples.particles.space import Period


def present_periods(engine: Engine) -> Sequence[Period]:
    """The periodic bounds of each axis now. With a deforming cell, this waits for the device."""
    if engine.cell is None:
        return engine.scene.periodic
    engine.catch_up()
    return engine.cell.shape().upright_box


def part_in_cell(engine: Engine, box: Box) -> np.ndarray:
    """The part of a box that results cover. That is all of it, except in a deforming cell."""
    if engine.cell is None:
        return np.array(box, float)
    engine.catch_up()
    return engine.cell.shape().clipped(np.array(box, float))
