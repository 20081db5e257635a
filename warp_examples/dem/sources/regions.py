"""The box or the cylinder that a source fills."""

import math
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from warp_examples.core.checks import Box, Direction, PositiveAmount, Vector
from warp_examples.core.descriptions import Value
from warp_examples.core.scenery import frame_around


@dataclass(unsafe_hash=True)
class Column(Value):
    """A source's `cylinder`. It runs for `length` [m] along `axis`, from the centre of one end at `point` [m]."""

    is_inner_table: ClassVar[bool] = True
    point: Vector
    axis: Direction
    radius: PositiveAmount
    length: PositiveAmount


@dataclass(frozen=True)
class Region:
    centre: np.ndarray
    axes: np.ndarray
    """Rows: three unit vectors. A cylinder lies along the last."""
    half_size: np.ndarray
    """Along those [m]."""
    is_round: bool

    @staticmethod
    def of_box(box: Box) -> "Region":
        low, high = np.array(box).T
        return Region((low + high) / 2, np.eye(3), (high - low) / 2, is_round=False)

    @staticmethod
    def of_column(column: Column) -> "Region":
        axis = np.array(column.axis)
        half_size = np.array([column.radius, column.radius, column.length / 2])
        return Region(column.point + half_size[2] * axis, frame_around(axis), half_size, is_round=True)

    @property
    def volume(self) -> float:
        return float(self.half_size.prod()) * (2 * math.pi if self.is_round else 8)

    @property
    def bounds(self) -> np.ndarray:
        """The low and the high corner of a box around it [m]."""
        corners = self.centre + (np.array(list(product((-1, 1), repeat=3))) * self.half_size) @ self.axes
        return np.array([corners.min(axis=0), corners.max(axis=0)])
