"""Makes a scene from each world of a Newton model."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import newton
import numpy as np

from warp_examples.dem.laws import Law
from warp_examples.dem.newton.bodies import KINEMATIC_MASS, PROXY_MASS_SHARE
from warp_examples.dem.newton.shapes import GLOBAL, Shape, shapes_of, wall_of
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
    world: int
    """Newton's number of the world."""
    particles: np.ndarray
    """Newton's index of each of the scene's particles."""
    bodies: dict[int, int]
    """Newton's index of each body, by the number of its wall."""


def gravity_of(model: newton.Model, world: int) -> tuple[float, float, float]:
    x, y, z = model.gravity.numpy()[world].tolist()
    return x, y, z


def _active_particles(model: newton.Model) -> np.ndarray:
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
    return active


def _by_world(model: newton.Model, active: np.ndarray) -> dict[int, np.ndarray]:
    """Return each world's particles. Those in no world meet every shape, and so form one world of ours."""
    worlds = model.particle_world.numpy()[active]
    if (worlds == GLOBAL).any() and (worlds != GLOBAL).any():
        if model.world_count > 1:
            raise InputError("SolverDEM needs every particle in a world, or else none, since worlds run apart")
        return {int(worlds[0]): active}
    order = np.argsort(worlds, kind="stable")
    numbers, firsts = np.unique(worlds[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(active[order], firsts[1:]), strict=True))


def _spheres(
    position: np.ndarray, velocity: np.ndarray, radius: np.ndarray, mass: np.ndarray, flags: np.ndarray
) -> Spheres:
    frozen = ((flags & newton.ParticleFlags.KINEMATIC) != 0) | (mass == 0)
    mass = np.where(mass > 0, mass, mass.max() or 1.0)
    return Spheres(position, radius, mass=mass, velocity=velocity * ~frozen[:, None], frozen=frozen)


def _stand_in(model: newton.Model, body: int) -> Body:
    """Return a body with the mass that `bodies.py` will give it, so that the default step allows for that."""
    mass, inertia = KINEMATIC_MASS, KINEMATIC_MASS * np.eye(3)
    flags = model.body_flags.numpy()[body] & (newton.BodyFlags.PROXY | newton.BodyFlags.KINEMATIC)
    if flags == newton.BodyFlags.PROXY and model.body_inv_mass.numpy()[body] > 0:
        mass, inertia = (PROXY_MASS_SHARE * values.numpy()[body] for values in (model.body_mass, model.body_inertia))
    return _StandIn(float(mass), inertia=inertia.tolist(), center_of_mass=model.body_com.numpy()[body])


def _walls(model: newton.Model, shapes: list[Shape], has_friction: bool) -> tuple[list[Wall], dict[int, int]]:
    """Each static shape becomes a wall, and so does each body, with all its shapes. Return each such wall's body too.

    A body's wall is made in the body's own frame. It is removed until the first step says where the body is.
    """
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
    return walls, bodies


def translated(
    model: newton.Model, state: newton.State | newton.Model, law: Law, dt: float | None
) -> list[Translation]:
    """Return a scene for each world that has particles."""
    active = _active_particles(model)
    by_world = _by_world(model, active)
    arrays = state.particle_q, state.particle_qd, model.particle_radius, model.particle_mass, model.particle_flags
    columns = [array.numpy() for array in arrays]
    shapes, translations = shapes_of(model, float(columns[2][active].min())), []
    if len(by_world) > 1 and (shared := [shape for shape in shapes if shape.world == GLOBAL and shape.body >= 0]):
        raise InputError(f"the body {model.body_label[shared[0].body]!r} is in no world; give each world its own")
    for world, particles in by_world.items():
        own = [shape for shape in shapes if shape.world in (world, GLOBAL) or world == GLOBAL]
        walls, bodies = _walls(model, own, hasattr(law, "friction"))
        spheres = _spheres(*(column[particles] for column in columns))
        scene = Scene(spheres, law, walls=walls, gravity=gravity_of(model, world), dt=dt, steps_per_frame=1)
        if dt is None:
            scene.dt = 1 / (_USUAL_RATE * math.ceil(1 / (_USUAL_RATE * scene.resolved().dt)))
        translations.append(Translation(scene, world, particles, bodies))
    return translations
