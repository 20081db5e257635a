"""A turn that puts a part into place."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from warp_examples.core.checks import Coordinate, Direction
from warp_examples.core.descriptions import Value


@dataclass(unsafe_hash=True)
class Rotation(Value):
    """A turn by `degrees` about `axis`, by the right-hand rule."""

    is_inner_table: ClassVar[bool] = True
    axis: Direction
    degrees: Coordinate

    @property
    def matrix(self) -> np.ndarray:
        angle = math.radians(self.degrees % 360)
        sine, cosine = math.sin(angle), math.cos(angle)
        if self.degrees % 90 == 0:  # Right angles are exact, so that a level face stays level.
            sine, cosine = round(sine), round(cosine)
        cross = np.cross(np.eye(3), self.axis)
        return np.asarray(cosine * np.eye(3) + sine * cross + (1 - cosine) * np.outer(self.axis, self.axis))
