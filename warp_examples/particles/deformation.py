"""Where particles are in a periodic cell that deforms.

The *stored* positions stay in the undeformed box, so they wrap at its faces as in any periodic scene. A matrix turns a
stored offset into a *real* one. The stored velocities leave out the cell's own *flow*, which is the velocity gradient
times the real offset from the cell's centre.

A sheared cell is a parallelepiped, but an upright box with the same heights tiles space on the same lattice. Outputs
show the particles in that box.
"""

from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core.intrinsics import multiply_add
from warp_examples.errors import InputError
from warp_examples.particles.space import Period, Space, periods_of


@wp.struct
class Deformation:
    """The cell in one step. The matrices are upper triangular."""

    to_real: wp.mat33
    to_stored: wp.mat33
    gradient: wp.mat33  # of the flow's velocity [1/s]
    skin_share: float  # The stored moves of particles may use up this share of the lists' skin.
    reads_stress: int  # whether this step measures the stress, for the servo


@wp.func
def upper_times(matrix: wp.mat33, vector: wp.vec3) -> wp.vec3:
    """An upper triangular matrix times a vector. Its rounding is spelled out, so all kernels get the same bits."""
    x = multiply_add(matrix[0, 2], vector.z, multiply_add(matrix[0, 1], vector.y, matrix[0, 0] * vector.x))
    y = multiply_add(matrix[1, 2], vector.z, matrix[1, 1] * vector.y)
    return wp.vec3(x, y, multiply_add(matrix[2, 2], vector.z, 0.0))


@wp.func
def edges_of(space: Space, deformation: Deformation) -> wp.mat33:
    """The cell's three edges, as rows [m]."""
    return wp.transpose(deformation.to_real * wp.diag(periods_of(space)))


@wp.func
def upright_offset(space: Space, deformation: Deformation, stored: wp.vec3) -> wp.vec3:
    """The real offset from the cell's centre [m], wrapped into the upright box, for a stored one."""
    edges = edges_of(space, deformation)
    offset = upper_times(deformation.to_real, stored)
    offset -= wp.rint(offset.y / edges[1, 1]) * edges[1]
    return offset - wp.rint(offset.x / edges[0, 0]) * edges[0]


@dataclass(frozen=True)
class CellShape:
    """The cell at one instant, on the host."""

    centre: np.ndarray
    undeformed: np.ndarray
    """The box's three lengths at the start [m]."""
    edges: np.ndarray
    """The three edges, as columns [m]."""
    gradient: np.ndarray

    @property
    def upright_box(self) -> tuple[Period, ...]:
        half = np.diag(self.edges) / 2
        return tuple(zip((self.centre - half).tolist(), (self.centre + half).tolist(), strict=True))

    @property
    def tilts(self) -> tuple[float, float, float]:
        return float(self.edges[0, 1]), float(self.edges[0, 2]), float(self.edges[1, 2])

    def clipped(self, box: np.ndarray) -> np.ndarray:
        """Return the part of a box that is inside the upright one."""
        upright = np.array(self.upright_box)
        part = np.clip(box, upright[:, :1], upright[:, 1:])
        if not np.ptp(part, axis=1).all():
            raise InputError(f"the box is outside the cell, which now spans {upright.round(6).tolist()}")
        return np.asarray(part)

    def cell_velocity_at(self, position: np.ndarray) -> np.ndarray:
        return np.asarray((position - self.centre) @ self.gradient.T)

    def real(self, position: np.ndarray, velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the real positions, in the upright box, and the real velocities, for stored ones."""
        offset = (position - self.centre) / self.undeformed @ self.edges.T
        for axis in (1, 0):
            offset -= np.outer(np.rint(offset[:, axis] / self.edges[axis, axis]), self.edges[:, axis])
        return self.centre + offset, (velocity + self.cell_velocity_at(self.centre + offset)).astype(velocity.dtype)
