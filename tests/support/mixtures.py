"""A small, busy scene for each thing beyond dry spheres, with a mesh, a plane, and contacts that come and go."""

from dataclasses import replace

import numpy as np
import warp as wp
from damp_grains import dampened, lamp, wicking
from grains import GRAIN, RADIUS
from surfaces import as_mesh, fold

from benchmarks.user_laws import tip_load
from warp_examples import dem

STICKY = replace(GRAIN, surface_energy=40.0, rolling_friction=0.1, twisting=True)
CEMENT = dem.Bonds(gap=0.0012, youngs_modulus=2e6, shear_modulus=8e5, tensile_strength=4e4, shear_strength=8e4)
TRIANGLE = dem.Clump("triangle", [[0.003, 0, 0, 0.004], [-0.002, 0.003, 0, 0.003], [-0.002, -0.003, 0.001, 0.0035]])


@wp.struct
class Wet:
    stiffness: float
    pull: float
    reach: float
    drag: float = 20.0


@wp.struct
class Bridge:
    age: float
    slid: wp.vec3
    has_formed: bool


@wp.func
def wet(law: Wet, contact: dem.Contact, bridge: Bridge) -> tuple[dem.Response, Bridge]:
    """Its pull grows with its age, so that any history that is lost shows."""
    response = dem.Response()
    if contact.overlap < 0.0 and not bridge.has_formed:
        response.apart = True
        return response, bridge
    approach = wp.dot(contact.velocity, contact.normal)
    slid = bridge.slid + (contact.velocity - approach * contact.normal) * contact.dt
    pull = law.pull * (1.0 + wp.min(contact.overlap, 0.0) / (2.0 * law.reach)) * (1.0 + 10.0 * bridge.age)
    response.normal = law.stiffness * wp.max(contact.overlap, 0.0) - 0.2 * approach - pull
    response.tangential = -law.drag * (slid - wp.dot(slid, contact.normal) * contact.normal)
    return response, Bridge(bridge.age + contact.dt, slid, True)


def wet_law(**changes):
    return dem.contact_law(wet, **{"stiffness": 1e4, "pull": 0.05, "reach": 4e-4} | changes)


def drag(rate=3.0):
    return dem.body_force(tip_load, beyond=0.0, force=(0, 0, -0.002), growth=(0.1, 0, 0), drag=rate)


def _pack(seed, **options):
    random = np.random.default_rng(seed)
    position = (np.indices((8, 4, 4)).reshape(3, -1).T + 0.5) * 2.05 * RADIUS + (-0.04, -0.02, 0.003)
    radius = RADIUS * random.uniform(0.9, 1.0, len(position))
    velocity = random.uniform(-0.5, 0.5, position.shape) + (0.8, 0, -0.8)
    return dem.Spheres(position, radius, density=2500, velocity=velocity, **options)


def _scene(particles, law, **settings):
    walls = [as_mesh(fold(6, cells=2, size=0.2), name="trough"), dem.Plane((0.048, 0, 0), (-1, 0, 0), name="end")]
    return dem.Scene(particles, law, **{"walls": walls, "dt": 2e-5, "gravity": (0, 0, -30)} | settings)


def dry_scene(seed):
    return _scene(_pack(seed), GRAIN)


def wet_scene():
    materials = [dem.Material("damp", type=1), dem.Material("soaked", type=2, pull=0.2, reach=8e-4)]
    return _scene(_pack(1, types=1 + np.arange(128) % 2), wet_law(), materials=materials, forces=[drag()])


def sticky_scene():
    """It is barely damped, and only so sticky that contacts keep stretching and letting go."""
    return _scene(_pack(2), replace(STICKY, restitution=0.9, surface_energy=8.0))


def bonded_scene():
    """The bonds are made after the start, some are to frozen spheres, and a sink takes some."""
    sinks = [dem.Sink(box=[[0.035, 1], [-1, 0], [0.02, 1]])]
    bonds = replace(CEMENT, start=1e-3, damping=0.05)
    return _scene(_pack(3, frozen=np.arange(128) % 37 == 5), GRAIN, bonds=bonds, sinks=sinks)


def clump_scene():
    """Given clumps and loose spheres, a feed that outgrows the memory, and a sink."""
    given = dem.Clumps(TRIANGLE, [[-0.02, 0, 0.008], [0.0, 0, 0.007]], density=2500, spin=(20, -40, 10), scale=[1, 0.8])
    loose = dem.Spheres([[0.02, 0, 0.007], [0.02, 0.015, 0.007]], RADIUS, density=2500, frozen=[False, True])
    feed = dem.Source(
        clump="triangle",
        box=[[-0.04, 0.04], [-0.08, 0.08], [0.015, 0.05]],
        mass_rate=14.0,
        diameters=[0.008, 0.01],
        mass_fractions=[0.5, 0.5],
        density=2500,
        velocity=(0.5, 0, -1.5),
    )
    sinks = [dem.Sink(box=[[0.02, 1], [-1, 0], [-1, 0.015]])]
    return _scene([given, loose], GRAIN, clumps=[TRIANGLE], sources=[feed], sinks=sinks)


def heated_scene():
    """Heat and two values of a user's, with frozen spheres, a hot feed and a sink."""
    feed = dem.Source(
        box=[[-0.04, 0.04], [-0.02, 0.02], [0.05, 0.08]],
        mass_rate=3.0,
        diameters=[0.008],
        density=2500,
        velocity=(0, 0, -3),
        temperature=600.0,
        values={"water": 2e-6},
    )
    sinks = [dem.Sink(box=[[0.035, 1], [-1, 0], [0.02, 1]])]
    scene = dampened(_scene(_pack(4, frozen=np.arange(128) % 37 == 5), GRAIN, sinks=sinks), power=5.0)
    return replace(scene, sources=[feed])


SCENES = {"wet": wet_scene, "sticky": sticky_scene, "bonded": bonded_scene, "clumps": clump_scene}
SCENES |= {"heated": heated_scene}
PASSED_AGAIN = {"wet": {"law": wet, "forces": [tip_load]}, "heated": {"exchanges": [wicking, lamp]}}
