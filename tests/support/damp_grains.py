"""Exchanges of a user's own, and a small, busy scene that has them beside heat."""

from dataclasses import replace

import numpy as np
import warp as wp
from grains import GRAIN

from warp_examples import dem


@wp.struct
class Wick:
    rate: float  # [1/s]


@wp.func
def wicking(wick: Wick, contact: dem.Contact, response: dem.Response) -> dem.Flows:
    """Water evens out between particles. Charge goes to the first material while two different ones are pressed."""
    flows = dem.Flows()
    if contact.wall < 0:
        flows.values[0] = wick.rate * (contact.second.values[0] - contact.first.values[0])
        flows.values[1] = 1e-9 * wp.abs(response.normal) * float(contact.second.material - contact.first.material)
    return flows


@wp.struct
class Lamp:
    power: float  # [W]
    lit_id: int


@wp.func
def lamp(source: Lamp, particle: dem.Particle) -> dem.Flows:
    flows = dem.Flows()
    if particle.id == source.lit_id:
        flows.heat = source.power
    return flows


def dampened(scene, seed=0, power=0.0):
    """The scene with two materials, heat, water, charge, a hot first wall and a cold second one."""
    random, spheres = np.random.default_rng(seed), scene.particles
    spheres.types = 1 + np.arange(spheres.count) % 2
    spheres.temperature = random.uniform(280, 400, spheres.count)
    spheres.values = {"water": random.uniform(0, 1e-6, spheres.count)}
    return replace(
        scene,
        contact=GRAIN,
        materials=[dem.Material("glass", type=1), dem.Material("steel", type=2, conductivity=900.0, specific_heat=2.0)],
        walls=[replace(wall, temperature=kelvin) for wall, kelvin in zip(scene.walls, (500, 250), strict=False)],
        heat=dem.Heat(conductivity=300.0, specific_heat=5.0),
        values={"water": 1e-6, "charge": 1e-10},
        exchanges=[dem.exchange(wicking, rate=40.0), dem.exchange(lamp, power=power, lit_id=7)],
    )
