"""The sums of a frame's summary, and their names."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.core.precise import PreciseTotals, contribute, plus
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.observations import Observed, load_observed
from warp_examples.dem.data.overlaps import largest_depth, largest_overlap
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.data.rigid_bodies import Bodies, centre_of, member_at, offset_of
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results.value_sums import ValueSums
from warp_examples.particles.columns import Particles, radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import Space
from warp_examples.particles.store import deforms, shown_position
from warp_examples.stepping.clock import halted

# A precise sum needs each term rounded before it is added.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})

# The indices of the sums over particles. `HALTED` is a flag, set if the run was halted. After these sums come the
# numbers of each `Part`, and last the largest overlap.
X, Y, Z, KINETIC, ROTATIONAL, ELASTIC, POTENTIAL, PAIRS, MOVING, LIVE, MASS, DISCHARGED, VOLUME, HALTED, SUMS = range(
    15
)
GrainSums = wp.types.matrix((SUMS, 2), wp.float64)  # a precise sum in each row
SUMMED_AS_IF = 2**18  # the particle count that the reduction is sized for, where the count changes


@wp.struct
class MovingBody:
    """A sphere; or a whole clump, which its first sphere stands for."""

    mass: float  # [kg]
    centre: wp.vec3d  # [m]
    velocity: wp.vec3  # [m/s]
    rotational_energy: float  # [J]


@wp.func
def _moving_sphere(observed: Observed, radius: float, at: wp.vec3d) -> MovingBody:
    mass = 1.0 / observed.inverse_mass
    return MovingBody(mass, at, observed.velocity, 0.2 * mass * wp.length_sq(observed.spin * radius))


@wp.func
def _moving_clump(
    bodies: Bodies, particle: int, observed: Observed, space: Space, position: Record, anchor: Record
) -> MovingBody:
    member = member_at(bodies, particle)
    if member.place != 0:
        return MovingBody()
    body = bodies.states[particle]
    orientation = body.orientation
    offset = offset_of(member, orientation, body.radius)
    rim_velocity = wp.quat_rotate_inv(orientation, observed.spin) * body.radius
    moving = MovingBody()
    moving.mass = 1.0 / body.inverse_mass
    moving.centre = centre_of(space, position, anchor, offset)
    moving.velocity = observed.velocity - wp.cross(observed.spin, offset)
    inertia = wp.inverse(bodies.inverse_inertias[member.shape])
    moving.rotational_energy = 0.5 * moving.mass * wp.dot(rim_velocity, inertia * rim_velocity)
    return moving


@wp.kernel
def sum_grains(
    threads: int,
    partials: wp.array2d[wp.vec2d],
    model: Model,
    particles: Particles,
    spare: Particles,
    attributes: wp.array[Attributes],
    bodies: Bodies,
    gravity: wp.array[wp.vec3d],
    up: wp.vec3d,
    outlet: wp.float64,
    largest: wp.array[wp.float64],
) -> None:
    thread = wp.tid()
    if thread == 0:
        largest[0] = wp.float64(largest_depth(model.overlaps))
    one = wp.float64(1.0)
    sums = GrainSums()
    sums[HALTED, 0] = wp.float64(wp.where(halted(model.schedule), 1, 0))
    count = wp.where(halted(model.schedule), 0, model.common.live[0])
    for part in range((count - 1 - thread + threads) // threads):
        particle = thread + part * threads
        if attributes.shape[0] > 0:
            if attributes[particle].is_ghost != wp.uint8(0):
                continue
            sums[MASS] = plus(sums[MASS], attributes[particle].mass)
        observed = load_observed(spare, particle)
        position = load(particles.position, observed.row)
        anchor = load(model.common.anchor, observed.row)
        at = shown_position(model.common, position, anchor)
        for axis in range(3):
            sums[X + axis] = plus(sums[X + axis], at[axis])
        sums[LIVE, 0] += one
        if deforms(model.common):
            sums[VOLUME] = plus(sums[VOLUME], wp.float64(4.0 / 3.0 * wp.pi * radius_of(position) ** 3.0))
        if observed.inverse_mass > 0.0:
            moving = _moving_sphere(observed, radius_of(position), at)
            if bodies.states.shape[0] > 0:
                moving = _moving_clump(bodies, particle, observed, model.common.space, position, anchor)
            mass = moving.mass
            sums[KINETIC] = plus(sums[KINETIC], wp.float64(0.5 * mass * wp.length_sq(moving.velocity)))
            sums[ROTATIONAL] = plus(sums[ROTATIONAL], wp.float64(moving.rotational_energy))
            sums[ELASTIC] = plus(sums[ELASTIC], wp.float64(observed.energy))
            sums[POTENTIAL] = plus(sums[POTENTIAL], -wp.float64(mass) * wp.dot(gravity[0], moving.centre))
            sums[PAIRS, 0] += wp.float64(observed.pairs)
            sums[MOVING, 0] += one
            if wp.dot(up, moving.centre) < outlet:
                sums[DISCHARGED] = plus(sums[DISCHARGED], wp.float64(mass))
    for index in range(SUMS):
        contribute(partials, thread, index, sums[index])


@wp.kernel
def blank_if_paused(model: Model, threads: int, positions: wp.array[wp.vec3]) -> None:
    """Set the positions to NaN if the run is paused. They are then from an earlier time, and must not seem current."""
    if model.schedule.clock[0].paused != 0:
        for part in range((positions.shape[0] - 1 - wp.tid() + threads) // threads):
            positions[wp.tid() + part * threads] = wp.vec3(wp.nan)


class Part(Protocol):
    """A part of a run that has numbers of its own in a summary."""

    summary_length: int

    def launch_summary(self, summary: wp.array) -> None: ...


class Summary:
    """Reduces what the measuring pass recorded, and names the numbers."""

    def __init__(self, engine: Engine) -> None:
        scene, insertion, bonds, device = engine.scene, engine.insertion, engine.bonds, engine.device
        self._engine, self._up, self._outlet = engine, wp.vec3d(*scene.up), scene.outlet
        self._gravity = wp.array([engine.gravity], dtype=wp.vec3d, device=device)
        count = SUMMED_AS_IF if insertion else scene.count
        self._value_sums = ValueSums(engine, count) if engine.flows else None
        self._places: dict[Part, slice] = {}
        """Where the numbers of each part that the scene has are, among the `values`."""
        end = SUMS
        parts: list[Part | None] = [engine.wall_loads, insertion, bonds, self._value_sums, engine.cell]
        for part in filter(None, parts):
            self._places[part] = slice(end, end + part.summary_length)
            end += part.summary_length
        self._totals = PreciseTotals(count, SUMS, device, extra=end - SUMS + 1)
        self.values = self._totals.values
        self._last_discharge: tuple[float, float] | None = None
        self._window_start: tuple[float, float] | None = None
        self._window_end = -1.0
        self._last_rate: dict[str, float] = {}

    def set_gravity(self, gravity: Vector) -> None:
        self._gravity.fill_(wp.vec3d(*gravity))

    def launch(self) -> None:
        engine, values = self._engine, self.values
        grains = [engine.particles.current, engine.particles.spare, engine.attributes.by_id, engine.bodies.on_device]
        outlet, largest = wp.float64(-np.inf if self._outlet is None else self._outlet), values[len(values) - 1 :]
        self._totals.reduce(sum_grains, engine.model, *grains, self._gravity, self._up, outlet, largest)
        if engine.ranks.size > 1:
            self._totals.replace(engine.ranks.allgather(self._totals.download(), "totals"))
            largest.assign(largest_overlap(engine.model.overlaps, engine.ranks))
        for part, place in self._places.items():
            if part.summary_length:
                part.launch_summary(values[place])

    @staticmethod
    def was_halted(totals: np.ndarray) -> bool:
        """Whether a fault or a pause kept these totals from being taken."""
        return bool(totals[HALTED])

    def begin_window(self, now: float, end: float, summarize: Callable[[], object]) -> None:
        """Make the `discharge_rate` at the time `end` the mean from `now` on, whatever summaries come between."""
        if self._outlet is not None:
            if self._last_discharge is None or self._last_discharge[0] != now:
                summarize()
            self._window_start, self._window_end = self._last_discharge, end

    def named(self, totals: np.ndarray, time: float) -> dict[str, Any]:
        engine, sums = self._engine, totals.tolist()  # This runs in every frame, and NumPy is slow on so few numbers.
        values = {
            "time": time,
            "particles": int(sums[LIVE]),
            "mean_position": [sums[axis] / max(1.0, sums[LIVE]) for axis in (X, Y, Z)],
            "kinetic_energy": sums[KINETIC],
            "rotational_energy": sums[ROTATIONAL],
            "elastic_energy": sums[ELASTIC],
            "potential_energy": sums[POTENTIAL],
            "contacts_per_particle": sums[PAIRS] / max(1.0, sums[MOVING]),
            "largest_overlap": sums[-1],
            **engine.wall_loads.named(sums[self._places[engine.wall_loads]]),
            "source_mass": {},
            "sink_mass": {},
        }
        if engine.bonds:
            values |= engine.bonds.named(sums[self._places[engine.bonds]], time)
        if self._value_sums:
            values |= self._value_sums.named(sums[self._places[self._value_sums]])
        if engine.cell:
            values |= engine.cell.named(sums[self._places[engine.cell]], sums[VOLUME])
        discharged = sums[DISCHARGED]
        if engine.insertion:
            flows, removed_below_outlet = engine.insertion.named(sums[self._places[engine.insertion]])
            values |= flows | {"mass": sums[MASS]}
            discharged += removed_below_outlet
        if self._outlet is not None:
            values["discharged_mass"] = discharged
            start = self._window_start if time == self._window_end else self._last_discharge
            if start and time > start[0]:
                then, mass = start
                self._last_rate = {"discharge_rate": (discharged - mass) / (time - then)}
            values |= self._last_rate
            self._last_discharge = time, discharged
        return values
