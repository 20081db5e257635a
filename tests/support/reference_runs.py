"""Short runs that cover every part of DEM, and a hash of all that each one ends with.

After a change that is meant to alter results, record this machine's hashes anew:

    PYTHONPATH=tests/support python -m reference_runs cpu
"""

import hashlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import mixtures
import numpy as np
import trimesh
import warp as wp
from grains import GRAIN, RADIUS, SPRING, pack
from surfaces import as_mesh, cone, fold
from warp._src import context

from timing.clocks.devices import select_device
from warp_examples import dem

RECORDED = Path(__file__).with_name("reference_runs.json")
FLOOR = dem.Plane((0, 0, 0), (0, 0, 1), name="floor")


def _falling(shape, corner, seed, velocity=(0, 0, -1.0)):
    random = np.random.default_rng(seed)
    position = np.indices(shape).reshape(3, -1).T * 2.04 * RADIUS + corner
    velocity = random.uniform(-0.4, 0.4, position.shape) + velocity
    return dem.Spheres(position, RADIUS * random.uniform(0.9, 1.0, len(position)), density=2500, velocity=velocity)


def periodic_hooke():
    spheres, length = pack(1)
    return dem.Scene(spheres, SPRING, periodic=[(0, length)] * 3, dt=2e-5)


def cohesive_on_a_mesh():
    walls = [as_mesh(fold(20, cells=2, size=6.0) + (0.5, 0.3, 0.8), name="trough")]
    return replace(dem.block(150), walls=walls, gravity=(0, -3, -60))


def rod_and_fold():
    """A rod that swings, over two planes that meet in a shallow fold."""
    swing = dem.Motion(oscillation={"amplitude": (0.002, 0, 0), "frequency": 80.0, "angle": (0, 0, 0.05)})
    rod = dem.Cylinder((0, 0, 0.012), (0, 1, 0), 0.004, inside=False, name="rod", motion=[swing])
    planes = [dem.Plane((0, 0, 0), (side, 0, 1)) for side in (-0.1, 0.1)]
    return dem.Scene(_falling((6, 4, 4), (-0.025, 0, 0.022), 2, (0, 0, -1.5)), GRAIN, walls=[rod, *planes], dt=2e-5)


def belt_and_servo():
    """A belt that wears lies in the floor, and a lid presses on the grains until it is removed."""
    belt = as_mesh(fold(0, cells=2), name="belt", surface_velocity=(0.5, 0, 0), wear=1e-12)
    stages = [dem.Motion(servo={"force": 5.0, "max_speed": 0.5}), dem.Motion(0.018, removed=True)]
    lid = dem.Plane((0, 0, 0.032), (0, 0, -1), name="lid", motion=stages)
    reports = [dem.Report("force", wall="lid", start=0.004), dem.Report("strain", wall="lid", base="floor")]
    spheres = _falling((7, 4, 3), (-0.03, -0.015, 0.0051), 3, (0, 0, -0.2))
    return dem.Scene(spheres, GRAIN, walls=[FLOOR, belt, lid], reports=reports, dt=2e-5)


def turning_cone():
    funnel = as_mesh(cone(35, 24, size=0.06), name="funnel", angular_velocity=(0, 0, 8))
    spheres = _falling((3, 3, 5), (-0.01, -0.01, 0.018), 4, (0, 0, 0))
    return dem.Scene(spheres, GRAIN, walls=[funnel], gravity=(0, 0, -200), dt=2e-5)


def fed():
    """Two materials flow around a closed part, through a periodic face and into a sink."""
    materials = [dem.Material("rock", density=2500), dem.Material("pellet", density=900, friction=0.2)]
    place = {"box": [[0, 0.08], [0, 0.04], [0.005, 0.04]], "velocity": (3, 0, -1)}
    fill = dem.Source(material="rock", count=60, diameters=[0.005, 0.008], mass_fractions=[0.5, 0.5], **place)
    feed = dem.Source(material="pellet", mass_rate=1.0, diameters=[0.006], **place)
    part = trimesh.creation.box([0.016] * 3).apply_translation((0.04, 0.02, 0.02))
    settings = {"sinks": [dem.Sink(box=[[0.07, 0.075], [0, 0.02], [-1, 1]])], "periodic": [(0, 0.08), None, None]}
    walls = [FLOOR, dem.Mesh(part.vertices, part.faces)]
    return dem.Scene(None, GRAIN, walls=walls, materials=materials, sources=[fill, feed], dt=2e-5, **settings)


SCENES = {
    "block": lambda: dem.block(300),
    "bed": lambda: dem.bed(300),
    "hopper": lambda: replace(dem.hopper(300), gravity=(0, 0, -150)),
    "drum": lambda: replace(dem.drum(300), gravity=(0, 0, -150)),
    **{make.__name__: make for make in (periodic_hooke, cohesive_on_a_mesh, rod_and_fold, belt_and_servo)},
    **{make.__name__: make for make in (turning_cone, fed)},
    **mixtures.SCENES,
}


def platform_of(device):
    """Compilers fuse and round differently, so bits repeat only for one Warp on one kind of processor."""
    device = wp.get_device(device)
    processor = f"sm_{device.arch}" if device.is_cuda else getattr(context, "_get_host_cpu_name", str)()
    return f"Warp {wp.__version__} on {sys.platform}, {processor}"


# The hashes leave these keys of a state's scene out while they have these values, so that a new key changes none.
UNUSED = dict.fromkeys(
    ("center", "stress", "length", "rotate", "temperature", "sieve", "solid_fraction", "cell", "component", "body")
)
UNUSED |= {"erosion": 0.0, "scale": 1.0, "translate": [0.0, 0.0, 0.0], "open": [], "values": {}}


def without_unused_keys(state):
    def in_use(pairs):
        return {key: value for key, value in pairs if key not in UNUSED or value != UNUSED[key]}

    return state | {"scene": np.array(json.dumps(json.loads(str(state["scene"]), object_pairs_hook=in_use)))}


def hash_of(name, device, comm=None, threads=1):
    """Run a scene for 12 frames, or 24 of the cohesive law's, and hash its state, its contacts and its summary."""
    solver = dem.MpiSolver(SCENES[name](), comm, device, threads=threads)
    for _ in range(12 if solver.steps_per_frame >= 100 else 24):
        solver.step()
    contacts = {f"seen {key}": values for key, values in solver.contacts().items()}
    assert len(contacts["seen force"]) > 5
    digest = hashlib.sha256(json.dumps([solver.summary(), solver.results()], sort_keys=True).encode())
    for key, values in sorted((without_unused_keys(solver.state()) | contacts).items()):
        digest.update(f"{key} {values.dtype} {values.shape}".encode() + values.tobytes())
    return digest.hexdigest()[:16]


def one_thread_hash_of(name):
    """The CPU's hash, which takes no run if it is recorded for this machine."""
    return json.loads(RECORDED.read_text()).get(platform_of("cpu"), {}).get(name) or hash_of(name, "cpu")


if __name__ == "__main__":
    select_device()
    wp.config.log_level = wp.LOG_WARNING
    device, *on_ranks = sys.argv[1:]
    if on_ranks:
        from mpi4py import MPI

        hashes = {name: hash_of(name, device, MPI.COMM_WORLD) for name in on_ranks}
        if MPI.COMM_WORLD.rank == 0:
            print(json.dumps(hashes))
    else:
        hashes = {platform_of(device): {name: hash_of(name, device) for name in SCENES}}
        RECORDED.write_text(json.dumps(json.loads(RECORDED.read_text()) | hashes, indent=2) + "\n")
