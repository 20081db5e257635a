"""A deforming cell as its kernels see it. They have one thread each, so they can afford float64."""

from typing import Any

import warp as wp

from warp_examples.dem.data.cell_stress import StressReadings

Components: Any = wp.spatial_vectord
"""Six numbers, in the order of `COMPONENTS` in `scene/cell.py`."""


@wp.struct
class CellStage:
    """The scene's `CellMotion`, on the device."""

    first_step: wp.int64
    targets: Components  # a stress [Pa], or else a strain rate [1/s]
    holds_stress: int  # a bit for each component
    rate_limit: wp.float64  # [1/s]


@wp.struct
class CellState:
    step: wp.int64
    stage: int
    count: int  # the particles that the cell had when it began to deform
    edges: wp.mat33d  # as columns [m]
    rates: Components  # [1/s]
    steady_rates: Components  # the integral part of the servo's rates [1/s]
    strain: Components  # the rates' integral since the start
    stress_sum: Components  # of all the servo's readings since the start [Pa]
    frame_sum: Components  # the same at the start of the frame [Pa]


@wp.struct
class Cell:
    state: wp.array[CellState]  # one element
    stages: wp.array[CellStage]  # The first holds the cell still, and the last is never due.
    readings: StressReadings
    listed_edges: wp.array[wp.mat33d]  # one element: the edges at the last sort
    flips: wp.array[wp.vec3i]  # one element; see `flips.py`
    undeformed: wp.vec3d  # the box's lengths at the start [m]
    dt: wp.float64  # [s]
    widest_contact: float  # the greatest distance between the centres of a pair that can act [m]
    least_width: wp.float64  # [m]


@wp.func
def as_upper_matrix(parts: Components) -> wp.mat33d:
    zero = wp.float64(0.0)
    return wp.mat33d(parts[0], parts[3], parts[4], zero, parts[1], parts[5], zero, zero, parts[2])


@wp.func
def volume_of(state: CellState) -> wp.float64:
    return state.edges[0, 0] * state.edges[1, 1] * state.edges[2, 2]
