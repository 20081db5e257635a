"""The particles to draw, with the values that only DEM has to colour them by."""

import warp as wp

from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.engine.engine import Engine
from warp_examples.particles import export
from warp_examples.particles.columns import Particles, id_of
from warp_examples.particles.records import load

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

FIELDS = {"speed": "m/s", "height": "m", "radius": "m", "spin": "rad/s", "material": "", "clump": "", "damage": "bonds"}
FIELDS |= {"temperature": "K"}
_CLUMP_COLOURS = 10


@wp.kernel
def colour_by_attribute(
    particles: Particles,
    body_in_row: wp.array[wp.int32],
    attributes: wp.array[Attributes],
    by_clump: bool,
    in_order: bool,
    values: wp.array[float],
) -> None:
    """Colour by clump, or else by broken bonds. A clump's colour follows its label, so it stays as others leave."""
    row = wp.tid()
    particle = int(id_of(load(particles.velocity, row)))
    body, broken = particle, float(0.0)
    if body_in_row.shape[0] > 0:
        body = wp.max(body_in_row[row], ~body_in_row[row])
    if attributes.shape[0] > 0:
        body = wp.int32(attributes[body].label)
        broken = float(attributes[particle].broken_bonds)
    random = wp.rand_init(0, body)
    values[wp.where(in_order, particle, row)] = wp.where(by_clump, float(wp.randi(random, 0, _CLUMP_COLOURS)), broken)


def launch_points(engine: Engine, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
    particles, attributes = engine.particles, engine.attributes
    shared_field = "radius" if field in ("clump", "damage") else field  # `colour_by_attribute` replaces these values.
    materials = attributes.materials_to_draw
    export.launch_points(particles, points, values, shared_field, in_order, engine.scene.up, materials=materials)
    if field != shared_field:
        inputs = [particles.current, engine.bodies.body_in_row, attributes.by_id, field == "clump", in_order, values]
        wp.launch(colour_by_attribute, particles.count, inputs, device=engine.device)
