"""Owns a deforming cell's device data, launches its kernels, and names its numbers."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.dem.cell import flips, motion
from warp_examples.dem.cell.state import Cell, CellStage, CellState, Components
from warp_examples.dem.data import accumulators
from warp_examples.dem.data.accumulators import power_of_two
from warp_examples.dem.data.cell_stress import READINGS, StressReadings
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.dem.scene.cell import COMPONENTS, LEAST_WIDTH, CellMotion
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.particles.deformation import CellShape, Deformation
from warp_examples.particles.space import host_vector
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import StepLoop

_SAVED_FIELDS = ("stage", "count", "edges", "rates", "steady_rates", "strain", "stress_sum", "frame_sum")
_INERTIAL_NUMBER = 0.01  # of the default `max_strain_rate`
_FASTER_THAN_DRIVEN = 10  # By default a servo may also strain this many times as fast as any driven component.
_UNITS_IN_A_FULL_MOMENT = 2.0**12  # for the weakest particle


def _usual_limit(stage: CellMotion, mass_per_length: float) -> float:
    greatest_stress, fastest = (max(map(abs, part.values()), default=0.0) for part in (stage.stress, stage.strain_rate))
    return max(_INERTIAL_NUMBER * math.sqrt(greatest_stress / mass_per_length), _FASTER_THAN_DRIVEN * fastest)


def _stage(before: CellMotion, stage: CellMotion, dt: float, mass_per_length: float) -> CellStage:
    usual_limit = max(_usual_limit(part, mass_per_length) for part in (before, stage))  # It unloads as it loaded.
    on_device = CellStage()
    on_device.first_step, on_device.rate_limit = step_at(stage.start, dt), stage.max_strain_rate or usual_limit
    on_device.targets = Components(*({**stage.stress, **stage.strain_rate}.get(key, 0.0) for key in COMPONENTS))
    on_device.holds_stress = sum(1 << COMPONENTS.index(key) for key in stage.stress)
    return on_device


def _readings(scene: ResolvedScene, device: wp.Device) -> StressReadings:
    readings = StressReadings()
    readings.totals = accumulators.make_accumulator(2 * READINGS, 2**13, device)
    weakest_moment = float(scene.full_forces().min()) * scene.smallest_radius
    readings.per_joule = power_of_two(_UNITS_IN_A_FULL_MOMENT / weakest_moment)
    readings.usual_speed = power_of_two(scene.smallest_radius / scene.dt / 16)
    return readings


class DeformingCell:
    """The constructor gives the particles their `deformations`, so it must run before `Common` is copied."""

    summary_length = motion.SUMMARY

    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, particles: ParticleStore, loop: StepLoop) -> None:
        self._particles, self._schedule, device = particles, loop.schedule, particles.device
        self._undeformed = host_vector(particles.space.unit, float) * 2.0**32
        particles.on_device.deformations = wp.zeros(SERVO_STEPS, Deformation, device=device)
        loop.end_batches_every(SERVO_STEPS)

        # The inertial number is the strain rate times the root of this over the stress [kg/m].
        kinds = scene.kinds
        usual = np.average(kinds.mass / (math.pi / 3 * kinds.radius), weights=kinds.weight * kinds.mass + 1e-300)
        self._mass_per_length = checkpoint.array("cell_mass_per_length", np.array(usual), is_optional=True)
        stages = [
            _stage(*pair, scene.dt, float(self._mass_per_length))
            for pair in pairwise([CellMotion(), *scene.cell_motion])
        ]
        last = CellStage()
        last.first_step = NEVER

        state: np.ndarray = np.zeros(1, CellState.numpy_dtype())  # type: ignore[attr-defined]
        state["step"], state["edges"] = checkpoint.steps, np.diag(self._undeformed)
        has_begun = stages[0].first_step < checkpoint.steps  # A program may give a resumed scene its first stage.
        for name in _SAVED_FIELDS:
            state[name] = checkpoint.array(f"cell_{name}", state[name][0], is_optional=not has_begun)
        cell = self.on_device = Cell()
        cell.state = wp.array(state, dtype=CellState, device=device)
        cell.stages = wp.array([CellStage(), *stages, last], dtype=CellStage, device=device)
        cell.readings, cell.flips = _readings(scene, device), wp.zeros(1, wp.vec3i, device=device)
        cell.listed_edges = wp.array(state["edges"], dtype=wp.mat33d, device=device)
        cell.undeformed, cell.dt = wp.vec3d(*self._undeformed), scene.dt
        cell.widest_contact = 2 * scene.largest_radius + scene.reach
        cell.least_width = LEAST_WIDTH * scene.largest_radius + 2 * scene.reach

    def launch_follow_clock(self) -> None:
        """Bring the cell up to the present step. Launch this before each batch, and at the end of each frame."""
        accumulators.launch_merge(self.on_device.readings.totals[:READINGS])
        launching.launch(motion.follow_clock, 1, [self._schedule, self._particles.on_device, self.on_device])

    def launch_before_sort(self) -> None:
        particles = self._particles
        inputs = [self._schedule, particles.on_device, self.on_device]
        self.launch_follow_clock()
        launching.launch(flips.plan_flips, 1, inputs)
        launching.launch(flips.flip_positions, particles.capacity, [*inputs, particles.current, particles.spare])

    def launch_clear_present(self) -> None:
        self.on_device.readings.totals[READINGS:].zero_()

    def launch_summary(self, summary: wp.array) -> None:
        """Fill `summary_length` numbers, after a measuring pass."""
        accumulators.launch_merge(self.on_device.readings.totals[READINGS:])
        launching.launch(motion.sum_up_cell, 1, [self._schedule, self.on_device, summary])

    @staticmethod
    def named(summary: Sequence[float], solid_volume: float) -> dict[str, Any]:
        def components(first: int) -> dict[str, float]:
            return dict(zip(COMPONENTS, summary[first : first + 6], strict=True))

        size = summary[motion.SIZE : motion.SIZE + 3]
        return {
            "cell_size": list(size),
            "cell_strain": components(motion.STRAIN),
            "cell_stress": components(motion.STRESS),
            "cell_mean_stress": components(motion.MEAN_STRESS),
            "solid_fraction": solid_volume / math.prod(size),
        }

    def stress_readings(self) -> np.ndarray:
        """The sum of each component over all the servo's readings [Pa], and last the number of those."""
        state = self.on_device.state.numpy()[0]
        return np.append(state["stress_sum"], state["step"] // SERVO_STEPS)

    def shape(self) -> CellShape:
        """The cell as it is once the device has finished."""
        state = self.on_device.state.numpy()[0]
        x, y, z, xy, xz, yz = state["rates"]
        centre, gradient = host_vector(self._particles.space.origin, float), [[x, xy, xz], [0, y, yz], [0, 0, z]]
        return CellShape(centre, self._undeformed, state["edges"].copy(), np.array(gradient))

    def saved(self) -> dict[str, np.ndarray]:
        state = self.on_device.state.numpy()[0]
        arrays = {f"cell_{name}": np.array(state[name]) for name in _SAVED_FIELDS}
        return arrays | {"cell_mass_per_length": self._mass_per_length}
