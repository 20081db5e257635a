"""Makes a scene from a Newton model."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import newton
import numpy as np

from warp_examples.dem.laws import Law
from warp_examples.dem.newton.bodies import KINEMATIC_MASS, PROXY_MASS_SHARE
from warp_examples.dem.newton.shapes import shapes_of, wall_of
from warp_examples.dem.scene.body import Body
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

_USUAL_RATE = 12_000  # [1/s]; the usual rates of Newton's steps, such as 240, 600, 1,000 and 2,000, all divide this


@dataclass(unsafe_hash=True)
class _StandIn(Body):
    is_proxy: ClassVar[bool] = True


class Translation(NamedTuple):
    scene: Scene
    particles: np.ndarray
    """Newton's index of each of the scene's particles."""
    bodies: dict[int, int]
    """Newton's index of each body, by the number of its wall."""


def gravity_of(model: newton.Model) -> tuple[float, float, float]:
    x, y, z = model.gravity.numpy()[model.particle_world.numpy()[0]].tolist()
    return x, y, z


def _spheres(model: newton.Model, state: newton.State | newton.Model) -> tuple[Spheres, np.ndarray]:
    flags = model.particle_flags.numpy() if model.particle_count else np.zeros(0, int)
    if (flags & newton.ParticleFlags.PROXY).any():
        raise InputError("SolverDEM couples through proxy bodies, and takes no proxy particles")
    active = np.flatnonzero(flags & newton.ParticleFlags.ACTIVE)
    if not len(active):
        raise InputError("the model has no active particle for SolverDEM; in a coupled solver, list them in its Entry")
    for joins in (model.spring_indices, model.tri_indices, model.tet_indices):
        if joins is not None and np.isin(joins.numpy(), active).any():
            raise InputError(
                "SolverDEM moves loose grains, and some of these particles are in springs, cloth or solids"
            )
    position, velocity = state.particle_q.numpy()[active], state.particle_qd.numpy()[active]
    mass, frozen = model.particle_mass.numpy()[active], (flags[active] & newton.ParticleFlags.KINEMATIC) != 0
    frozen |= mass == 0
    mass = np.where(mass > 0, mass, mass.max() or 1.0)
    radius = model.particle_radius.numpy()[active]
    return Spheres(position, radius, mass=mass, velocity=velocity * ~frozen[:, None], frozen=frozen), active


def _stand_in(model: newton.Model, body: int) -> Body:
    """Return a body with the mass that `bodies.py` will give it, so that the default step allows for that."""
    mass, inertia = KINEMATIC_MASS, KINEMATIC_MASS * np.eye(3)
    flags = model.body_flags.numpy()[body] & (newton.BodyFlags.PROXY | newton.BodyFlags.KINEMATIC)
    if flags == newton.BodyFlags.PROXY and model.body_inv_mass.numpy()[body] > 0:
        mass, inertia = (PROXY_MASS_SHARE * values.numpy()[body] for values in (model.body_mass, model.body_inertia))
    return _StandIn(float(mass), inertia=inertia.tolist(), center_of_mass=model.body_com.numpy()[body])


def translated(model: newton.Model, state: newton.State | newton.Model, law: Law, dt: float | None) -> Translation:
    """Each static shape becomes a wall, and so does each body, with all its shapes.

    A body's wall is made in the body's own frame. It is removed until the first step says where the body is.
    """
    if model.world_count > 1:
        raise InputError(f"SolverDEM runs one world, and this model has {model.world_count}")
    spheres, particles = _spheres(model, state)
    shapes, has_friction = shapes_of(model, float(spheres.radius.min())), hasattr(law, "friction")
    walls: list[Wall] = []

    def new_name(label: str, default: str) -> str:
        return label if label and label not in [wall.name for wall in walls] else f"{label or default} ({len(walls)})"

    for shape in shapes:
        if shape.body < 0:
            walls.append(wall_of([shape], has_friction, name=new_name(shape.label, "shape")))
    bodies = dict(enumerate(sorted({shape.body for shape in shapes if shape.body >= 0}), len(walls)))
    for body in bodies.values():
        own, name = [shape for shape in shapes if shape.body == body], new_name(model.body_label[body], "body")
        walls.append(wall_of(own, has_friction, name=name, body=_stand_in(model, body), motion=[Motion(removed=True)]))

    scene = Scene(spheres, law, walls=walls, gravity=gravity_of(model), dt=dt, steps_per_frame=1)
    if dt is None:
        scene.dt = 1 / (_USUAL_RATE * math.ceil(1 / (_USUAL_RATE * scene.resolved().dt)))
    return Translation(scene, particles, bodies)
