"""Kernels that export the sorted particles: their positions, and points to draw."""

import numpy as np
import warp as wp

from warp_examples.particles import columns
from warp_examples.particles.columns import Particles, density_of, id_of, numbers_in, radius_of
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.store import Common, ParticleStore, cell_velocity_at, shown_position

wp.set_module_options({"enable_backward": False})

_ROOM_TEMPERATURE = columns.TEMPERATURE.default
SPEED, HEIGHT, RADIUS, DENSITY, SPIN, MATERIAL, TEMPERATURE = range(7)
_FIELDS = {"speed": SPEED, "height": HEIGHT, "radius": RADIUS, "density": DENSITY, "spin": SPIN, "material": MATERIAL}
_FIELDS |= {"temperature": TEMPERATURE}


@wp.kernel
def gather_positions(common: Common, particles: Particles, positions: wp.array[wp.vec3]) -> None:
    row = wp.tid()
    at = shown_position(common, load(particles.position, row), load(common.anchor, row))
    positions[int(id_of(load(particles.velocity, row)))] = wp.vec3(at)


@wp.struct
class Drawing:
    field: int  # what to colour by
    up: wp.vec3
    radius: float  # [m], or 0 where particles carry their own
    in_order: int
    materials: wp.array[wp.uint8]  # by row, or one value for all


@wp.kernel
def pack_points(
    common: Common, particles: Particles, drawing: Drawing, points: wp.array[wp.vec4], values: wp.array[float]
) -> None:
    row = wp.tid()
    position = load(particles.position, row)
    velocity = load(particles.velocity, row)
    at = wp.vec3(shown_position(common, position, load(common.anchor, row)))
    value = float(0.0)
    if drawing.field == SPEED:
        value = wp.length(vector_of(velocity) + cell_velocity_at(common, wp.vec3d(at)))
    elif drawing.field == HEIGHT:
        value = wp.dot(at, drawing.up)
    elif drawing.field == RADIUS:
        value = radius_of(position)
    elif drawing.field == DENSITY:
        value = density_of(position)
    elif drawing.field == MATERIAL:
        value = float(drawing.materials[wp.min(row, drawing.materials.shape[0] - 1)])
    elif drawing.field == TEMPERATURE:
        value = _ROOM_TEMPERATURE
        if particles.values.shape[0] > 0:
            value = numbers_in(load(particles.values, row))[0]
    elif particles.spin.shape[0] > 0:
        value = wp.length(vector_of(load(particles.spin, row)))
    place = wp.where(drawing.in_order == 1, int(id_of(velocity)), row)
    points[place] = wp.vec4(at.x, at.y, at.z, wp.where(drawing.radius > 0.0, drawing.radius, radius_of(position)))
    values[place] = value


def launch_positions(particles: ParticleStore, positions: wp.array) -> None:
    wp.launch(gather_positions, particles.count, [particles.on_device, particles.current, positions])


def launch_points(
    particles: ParticleStore,
    points: wp.array,
    values: wp.array,
    field: str,
    in_order: bool,
    up: np.ndarray,
    radius: float = 0.0,
    materials: wp.array | None = None,
) -> None:
    drawing = Drawing()
    drawing.field, drawing.up, drawing.radius, drawing.in_order = _FIELDS[field], wp.vec3(*up), radius, int(in_order)
    drawing.materials = materials
    inputs = [particles.on_device, particles.current, drawing, points, values]
    wp.launch(pack_points, particles.count, inputs, device=particles.device)
