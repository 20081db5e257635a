"""`SolverDEM`: Newton's interface for solvers, and its hooks for coupling. `link.py` does the work."""

import zlib
from typing import Any

import newton
import warp as wp
from newton import ModelFlags, StateFlags
from newton.solvers import SolverBase
from newton.solvers.experimental.coupled import CouplingInterface

from warp_examples.core.checks import PositiveAmount, checked
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.hertz import Hertz
from warp_examples.dem.newton import bodies
from warp_examples.dem.newton.calls import call_between
from warp_examples.dem.newton.link import Linked
from warp_examples.dem.newton.scenes import gravity_of, translated
from warp_examples.dem.solver import Solver
from warp_examples.errors import InputError

# A change to any of these arrays needs a new scene. Kernels read the bodies' masses from the model itself.
_SCENE_ARRAYS = (
    *("particle_mass", "particle_radius", "particle_flags", "body_flags"),
    *("shape_type", "shape_scale", "shape_transform", "shape_material_mu", "shape_flags", "shape_source_ptr"),
)
_SCENE_FLAGS = (
    ModelFlags.SHAPE_PROPERTIES
    | ModelFlags.SHAPE_TYPE_AND_SOURCE
    | ModelFlags.PARTICLE_PROPERTIES
    | ModelFlags.BODY_PROPERTIES
)


def _checksums(model: newton.Model, names: tuple[str, ...]) -> list[int]:
    return [zlib.crc32(array.numpy().tobytes()) for name in names if (array := getattr(model, name)) is not None]


class SolverDEM(SolverBase, CouplingInterface):
    """Moves a Newton model's particles as DEM spheres, among its shapes.

        solver = SolverDEM(model, dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.2))
        solver.step(state, next_state, None, None, 1e-3)

    The solver moves no body. `SolverCoupledProxy` couples it both ways to one that does.

    Args:
        contact: The law between particles. By default it is `Hertz`, with the model's `particle_mu` as its friction.
        dt: The DEM time step [s], of which one of Newton's steps takes many. By default it suits the law.
    """

    def __init__(self, model: newton.Model, contact: Law | None = None, *, dt: float | None = None) -> None:
        super().__init__(model)
        self._contact, self._dt, self._is_coupled = contact, dt, False
        self._coupled_dt: float | None = None
        self._is_first = True
        """Whether the next step is the first substep of a coupled step, which lasts for `_coupled_dt` [s]."""
        self._state: newton.State | None = None
        """The state that holds the particles, once a step has been taken."""
        self._retired: list[Linked] = []
        """Earlier solvers whose arrays a program's graph may still refer to."""
        self.body_wrenches = wp.zeros(model.body_count, wp.spatial_vector, device=model.device)
        """By body, the particles' mean force and torque in the last step, about its centre of mass [N, N m]."""
        self._make_link()

    @property
    def _law(self) -> Law:
        return self._contact or Hertz(1e7, 0.3, 0.5, float(self.model.particle_mu))

    @property
    def _fingerprint(self) -> list[object]:
        """Until the first step, the bodies' masses count too, since the default `dt` depends on them."""
        return [
            self._law,
            *_checksums(self.model, _SCENE_ARRAYS + (() if self._state else ("body_mass", "body_inertia"))),
        ]

    def _make_link(self) -> None:
        translations = translated(self.model, self._state or self.model, self._law, self._dt)
        self._link, self._made_from = Linked(self.model, translations, self.body_wrenches), self._fingerprint

    @property
    def dem(self) -> Solver:
        """The first of `worlds`, to read: its `dt`, `snapshot`, `contacts`, `summary` and so on."""
        return self._link.worlds[0]

    @property
    def worlds(self) -> dict[int, Solver]:
        """The DEM solver of each world that has particles, by Newton's number of that world."""
        return {link.number: world for link, world in zip(self._link.links, self._link.worlds, strict=True)}

    def step(
        self,
        state_in: newton.State,
        state_out: newton.State,
        control: Any,
        contacts: Any,
        dt: float,
        *,
        observables: Any = None,
    ) -> None:
        """Advance the particles by `dt` [s], without waiting. The solver finds its own contacts."""
        self.validate_observables(observables, contacts)
        dt, self._state = checked("dt", dt, PositiveAmount), state_out
        call = call_between(state_in, state_out)
        call.particle_f, call.dt, call.coupled_dt = state_in.particle_f, dt, self._coupled_dt or dt
        call.is_first = int(self._is_first or self._coupled_dt is None)
        if self._link.has_inactive and state_out is not state_in:
            wp.copy(state_out.particle_q, state_in.particle_q)
            wp.copy(state_out.particle_qd, state_in.particle_qd)
        self._link.step(call)
        self._is_first = False
        if self._is_coupled and self.model.body_count and state_out is not state_in:
            wp.copy(state_out.body_q, state_in.body_q)
            wp.copy(state_out.body_qd, state_in.body_qd)

    def check(self) -> None:
        """Wait for the device, and raise if a step has gone wrong. A replayed graph cannot raise by itself."""
        for link in (*self._retired, self._link):
            link.check()

    def reset(self, state: newton.State, world_mask: wp.array | None = None, flags: int | None = None) -> None:
        """Start the chosen worlds again from `state`, with no spin and no contact history. This does not wait."""
        call = call_between(state, state)
        call.world_mask = self._normalize_reset_world_mask(world_mask)
        call.with_particles = int(flags is None or bool(flags & StateFlags.PARTICLE))
        self._link.reset(call)

    def notify_model_changed(self, flags: int) -> None:
        """Follow the model. New shapes or particle properties make a new solver, with no spin or contact history."""
        if flags & ModelFlags.MODEL_PROPERTIES:
            for number, world in self.worlds.items():
                if world.gravity != (gravity := gravity_of(self.model, number)):
                    world.gravity = gravity
        may_differ = flags & _SCENE_FLAGS or (flags & ModelFlags.BODY_INERTIAL_PROPERTIES and not self._state)
        if may_differ and not self.device.is_capturing:
            now = self._fingerprint
            if now != self._made_from[: len(now)]:
                self.check()
                old = self._link
                self._make_link()
                old.retire()
                self._retired += [old] * old.is_captured
        elif flags & _SCENE_FLAGS:
            raise InputError("a change of shapes, particles or body flags cannot be captured in a graph")

    def _non_graphable_model_flags(self) -> int:
        return int(_SCENE_FLAGS | ModelFlags.MODEL_PROPERTIES)

    # The hooks of `SolverCoupledProxy`

    def coupling_notify_iteration_restarts(self, enabled: bool) -> None:
        self._is_coupled = True
        if enabled:
            raise InputError("SolverDEM cannot take a step twice, so couple it with iterations=1, and a shorter step")

    def coupling_supports_inertial_property_refresh(self) -> bool:
        return True

    def coupling_eval_gravity_acceleration(self, out_body_acceleration: Any, out_particle_acceleration: Any) -> None:
        """Gravity acts here on the particles alone."""
        super().coupling_eval_gravity_acceleration(None, out_particle_acceleration)
        if out_body_acceleration is not None:
            out_body_acceleration.zero_()

    def coupling_rewind_proxy_body(
        self,
        body_local_to_proxy_global: Any,
        state: Any,
        coupling_forces: Any,
        body_gravity_acceleration: Any,
        dt: float,
    ) -> None:
        """Note that a coupled step begins. Nothing is rewound, since `bodies.py` allows for the load."""
        self._coupled_dt, self._is_first = dt, True

    def coupling_prepare_proxy_contacts(self, state: newton.State, contacts: Any, **options: Any) -> None:
        """Return no contacts, since the solver finds its own."""

    def coupling_harvest_proxy_wrenches(
        self, body_local_to_proxy_global: wp.array, out_body_f: wp.array, *, dt: float, **states: Any
    ) -> None:
        """Write the particles' mean wrench on each proxy since the last harvest, and zero for every other body."""
        out_body_f.zero_()
        inputs = [self._link.links[0].links, body_local_to_proxy_global, dt, out_body_f]
        wp.launch(bodies.harvest, len(body_local_to_proxy_global), inputs, device=self.device)
