"""Runs that must end with the same bits on any number of ranks: python -m rank_stories DEVICE NAME...

Each story writes a folder of its name. Several share one launch, since starting takes longer than most of them do.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import mixtures
import numpy as np
import result_stories
import trimesh
import warp as wp
from exchanges import chosen_exchange
from grains import GRAIN, RADIUS, SPRING, layout_with
from released import STATES
from surfaces import as_mesh, brick, fold

from timing.clocks.devices import select_device
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.dem.io.reading import restore_scene
from warp_examples.dem.mpi import solver as split_solver
from warp_examples.dem.neighbors import builder
from warp_examples.domain.launcher import present_launch
from warp_examples.runner import run

ROLLING = replace(GRAIN, rolling_friction=0.1)
FIRST_HALF, SECOND_HALF = 0.0141, 0.012  # [s]; neither ends with a frame

PERIODIC = """
dt = 4e-5
gravity = [6.0, 2.0, -7.0]
[domain]
periodic = ["x", "y"]
bounds = [[0.0, 0.09], [0.0, 0.035]]
[contact]
law = "hertz"
youngs_modulus = 1e7
poisson_ratio = 0.3
restitution = 0.5
friction = 0.5
[[source]]
box = [[0.0, 0.09], [0.0, 0.035], [0.0, 0.09]]
count = 220
diameters = [0.006, 0.012]
mass_fractions = [0.3, 0.7]
density = 2500.0
velocity = [0.9, 0.4, -1.5]
[[wall]]
shape = "plane"
point = [0.0, 0.0, 0.0]
normal = [0.0, 0.0, 1.0]
"""


class Stage:
    """What a story is told: where to write, and how to make a solver on the ranks that there are."""

    def __init__(self, folder, device):
        self.folder, self.device, self.launch = folder, device, present_launch()
        self.comm = None
        if self.launch.size > 1:
            from mpi4py import MPI

            self.comm = MPI.COMM_WORLD
        folder.mkdir(parents=True, exist_ok=True)

    def command(self, *flags):
        outputs = ["--save", self.folder / "end.npz", "--log", self.folder / "run.jsonl", "--device", self.device]
        assert run(EXAMPLE, [*map(str, flags), *map(str, outputs), "--quiet"]) == 0

    def scene_file(self, text):
        path = self.folder.resolve().parents[1] / "scene.toml"  # a state names it, so it is the same for all runs
        if self.launch.rank == 0:
            path.write_text(text)
        return path

    def solver(self, scene):
        return dem.MpiSolver(scene, self.comm, self.device) if self.comm else dem.Solver(scene, self.device)

    def finish(self, solver):
        """The last rank writes what it was told, since every rank must get the whole."""
        solver.save(self.folder / "end.npz")
        seen = {f"contact_{name}": values for name, values in solver.contacts().items()} | solver.snapshot()
        seen["numbers"] = np.array(json.dumps([solver.summary(), solver.results(), solver.count]))
        for name, wall in solver.walls.items():
            seen |= {f"{name} impulse": wall.totals.impulse, f"{name} transform": wall.transform}
        if self.launch.rank == self.launch.size - 1:
            np.savez(self.folder / "seen.npz", **seen)


def bed(stage):
    stage.command("--scene", "bed", "--particles", 700, "--frames", 8, "--dump", stage.folder / "run.dump")


def hopper(stage):
    picture = ["--output", stage.folder / "run.pvd", "--render-every", 3, "--fields", 0.02]
    stage.command("--scene", "hopper", "--particles", 500, "--frames", 4, "--set", "gravity=[0, 0, -150]", *picture)


def periodic(stage):
    stage.command("--scene", stage.scene_file(PERIODIC), "--frames", 10)


def fed(stage):
    """Materials, three sizes, a feed, belts, wear and a sink."""
    changes = {
        "source.feed.mass_rate": 30,
        "source.feed.velocity": [6, 0, -1],
        "sink.delivered.box": [[0.0, 1.1], [-0.2, 0.2], [-0.02, 0.6]],
        "wall.1.wear": 1e-12,
        "steps_per_frame": 200,
        "dt": 6.3e-05,
    }
    flags = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    stage.command("--scene", Path(__file__).parents[2] / "scenes" / "chute.toml", "--frames", 7, *flags)


def sieved(stage):
    """A starved feed around a closed part, and thin sinks whose catches must migrate. It ends between two removals."""
    sizes = {"diameters": [0.004, 0.005, 0.008], "mass_fractions": [0.3, 0.3, 0.4], "density": 2500}
    feed = dem.Source(box=[[0, 0.08], [0, 0.04], [0.01, 0.04]], mass_rate=30.0, velocity=(5, 0, -1), **sizes)
    part = trimesh.creation.box([0.016] * 3).apply_translation((0.04, 0.02, 0.025))
    sinks = [dem.Sink(box=[[x, x + 1e-6], [0, 0.02], [-1, 1]]) for x in (0.035, 0.079)]
    walls = [dem.Plane((0, 0, 0), (0, 0, 1)), dem.Mesh(part.vertices, part.faces)]
    scene = dem.Scene(None, GRAIN, walls=walls, sources=[feed], sinks=sinks, periodic=[(0, 0.08), None, None], dt=2e-5)
    solver = stage.solver(scene)
    solver.run(seconds=0.0078)
    path = stage.folder.resolve().parents[1] / "sieved.npz"
    with mock.patch.object(split_solver, "IN_PARTS_FROM", 1):
        solver.save(path)
    if stage.comm:
        solver = stage.solver(dem.read_state(path, stage.comm))
    solver.run(seconds=0.008)
    stage.finish(solver)


def block(stage):
    """The cohesive law has no springs, and the whole block drifts through the ranks' boxes."""
    stage.command("--scene", "block", "--particles", 600, "--frames", 24)


def _packed(shape, random):
    sites = (np.indices(shape).reshape(3, -1).T + 0.5) * (2.0 * RADIUS)
    return sites, random.uniform(-0.4, 0.4, sites.shape)


def pressed(stage):
    """A servo on a pack with a frozen layer and labels in no order, which a program then steers."""
    random = np.random.default_rng(1)
    position, velocity = _packed((8, 6, 6), random)
    spheres = dem.Spheres(
        position,
        RADIUS * random.uniform(0.9, 1.0, len(position)),
        density=2500,
        velocity=velocity,
        frozen=position[:, 2] < 2 * RADIUS,
        ids=4_000_000_000 + random.permutation(len(position)),
    )
    servo = dem.Motion(servo={"force": 30.0, "max_speed": 0.5})
    lid = dem.Plane((0, 0, 12 * RADIUS), (0, 0, -1), name="lid", motion=[servo])
    reports = [dem.Report("force", wall="lid", start=0.004), dem.Report("porosity", box=[[0, 0.05]] * 3)]
    periods = [(0, 16 * RADIUS), (0, 12 * RADIUS), None]
    solver = stage.solver(dem.Scene(spheres, ROLLING, walls=[lid], periodic=periods, dt=4e-5, reports=reports))
    solver.run(seconds=0.0133)
    solver.gravity = (40, 0, -9)
    solver.walls["lid"].velocity = (2.0, 0, -0.02)
    solver.run(seconds=0.0131)
    stage.finish(solver)


def dropped(stage):
    """A free mesh and a free ball land across the ranks' borders, while a program moves the floor."""
    sites = (np.indices((12, 4, 3)).reshape(3, -1).T + 0.5) * 2.02 * RADIUS
    keys = {"body": dem.Body(density=5000), "velocity": (0.3, 0, -1)}
    walls = [
        dem.Plane((0, 0, 0), (0, 0, 1), name="floor"),
        dem.Mesh(*brick((0.03, 0.01, 0.032), (0.09, 0.03, 0.04)), name="bar", angular_velocity=(5, 3, 0), **keys),
        dem.SphereWall((0.13, 0.02, 0.012), 0.008, inside=False, **keys),
    ]
    solver = stage.solver(dem.Scene(dem.Spheres(sites, RADIUS, density=2500), ROLLING, walls=walls, dt=4e-5))
    solver.run(seconds=0.006)
    solver.walls["floor"].move_to((0, 0, 0.003), seconds=0.008)
    solver.walls["bar"].velocity = np.add(solver.walls["bar"].velocity, (0, 0, -0.3))
    solver.run(seconds=0.01)
    stage.finish(solver)


def avalanche_scene():
    """Small spheres and a few of four times their size slide off to one side, over a mesh that wears."""
    random = np.random.default_rng(2)
    position, velocity = _packed((10, 6, 5), random)
    large = np.array([[0.03, 0.03, 0.02], [0.075, 0.03, 0.02]])
    clear = np.linalg.norm(position[:, None] - large, axis=2).min(axis=1) > 5 * RADIUS
    position = np.concatenate([position[clear], large]) + (-0.05, -0.03, 0.0016)
    radius = np.r_[np.full(clear.sum(), RADIUS), 4 * RADIUS, 4 * RADIUS]
    velocity = np.r_[velocity[clear], np.zeros((2, 3))] + (1.0, 0, -0.5)
    trough = as_mesh(fold(3, cells=4, size=0.2), name="trough", wear=1e-12)
    spheres = dem.Spheres(position, radius, density=2500, velocity=velocity)
    return dem.Scene(
        spheres,
        ROLLING,
        walls=[trough],
        gravity=(30, 0, -80),
        dt=4e-5,
        sinks=[dem.Sink(box=[[0.07, 1]] + [[-1, 1]] * 2)],
    )


def avalanche(stage):
    """The list starts with too little room, and a program steers the mesh."""
    with layout_with(entries=5.0, thickest_skin=3.0, sort_cost=1e4), mock.patch.object(builder, "LEAST_CAPACITY", 32):
        solver = stage.solver(avalanche_scene())
        solver.run(seconds=0.016)
        solver.walls["trough"].velocity = (0, 0.1, 0.1)
        solver.run(seconds=0.016)
        stage.finish(solver)


def cracked(stage):
    """A new run starts from spheres that bring their bonds, some of which have broken."""
    first = stage.solver(scene := mixtures.bonded_scene())
    first.run(seconds=0.008)
    solver = stage.solver(replace(scene, particles=restore_scene(first.state()).particles))
    assert solver.summary()["bonds"] == first.summary()["bonds"] > 20
    solver.run(seconds=0.004)
    stage.finish(solver)


def two(stage):
    """Fewer particles than ranks. They collide across a periodic face."""
    spheres = dem.Spheres([[0.01, 0, 0], [0.09, 0.002, 0]], RADIUS, density=2500, velocity=[[-1, 0, 0], [1, 0, 0]])
    solver = stage.solver(dem.Scene(spheres, SPRING, periodic=[(0, 0.1), None, None], dt=2e-5))
    solver.run(seconds=0.006)
    stage.finish(solver)


def released(stage):
    """A state of the first release, in which the two sides of a pair have slightly different springs."""
    path = STATES / "dem-springs.npz"
    solver = stage.solver(dem.read_state(path, stage.comm))
    solver.step()
    stage.finish(solver)


def _mixture(stage, name):
    """It is saved in parts half way, and goes on from those."""
    solver = stage.solver(mixtures.SCENES[name]())
    solver.run(seconds=FIRST_HALF)
    path = stage.folder.resolve().parents[1] / f"{name}.npz"
    with mock.patch.object(split_solver, "IN_PARTS_FROM", 1):
        solver.save(path)
    if stage.comm:
        solver = stage.solver(dem.read_state(path, stage.comm, **mixtures.PASSED_AGAIN.get(name, {})))
    solver.run(seconds=SECOND_HALF)
    stage.finish(solver)


def wet(stage):
    _mixture(stage, "wet")


def sticky(stage):
    _mixture(stage, "sticky")


def bonded(stage):
    _mixture(stage, "bonded")


def clumps(stage):
    _mixture(stage, "clumps")


def heated(stage):
    _mixture(stage, "heated")


def rods_scene():
    """Long rods and short ones, which carry heat, tumble through a periodic face under a servo and a free ball."""
    random, sites = np.random.default_rng(3), np.indices((4, 4, 3)).reshape(3, -1).T * (0.04, 0.0125, 0.0125) + 0.007
    rod = dem.Clump("rod", [[0.005 * place, 0, 0, 0.004] for place in range(6)])
    motion = {
        "velocity": random.uniform(-1, 1, sites.shape) + (2.5, 0, 0),
        "spin": random.uniform(-60, 60, sites.shape),
    }
    rods = dem.Clumps(rod, sites, density=2500, scale=random.uniform(0.5, 1, len(sites)), **motion)
    stages = [dem.Motion(), dem.Motion(0.0016, servo={"force": 20.0, "max_speed": 1.0})]
    walls = [
        dem.Plane((0, 0, 0), (0, 0, 1), temperature=400.0),
        dem.Plane((0, 0, 0.04), (0, 0, -1), name="lid", motion=stages),
        dem.SphereWall((0.08, 0.075, 0.015), 0.01, inside=False, body=dem.Body(density=3000), velocity=(0, -3, 0)),
    ]
    heat = dem.Heat(conductivity=50.0, specific_heat=10.0)
    return dem.Scene(rods, GRAIN, walls=walls, heat=heat, periodic=[(0, 0.16), None, None], dt=2e-5)


def rods(stage):
    solver = stage.solver(rods_scene())
    solver.run(seconds=FIRST_HALF)
    box = [[0.01, 0.13], [0, 0.05], [0, 0.03]]
    seen = solver.clumps() | {"stress": solver.stress(box), "porosity": solver.porosity(box)}
    seen |= {f"field_{name}": values for name, values in solver.fields(box, 0.02).items()}
    if stage.launch.rank == 0:
        np.savez(stage.folder / "clumps.npz", **seen)
    stage.finish(solver)


def first_rods(stage):
    _save_in_parts(stage, rods_scene())


def _save_in_parts(stage, scene):
    """As a large state is saved."""
    solver = stage.solver(scene)
    solver.run(seconds=FIRST_HALF)
    with mock.patch.object(split_solver, "IN_PARTS_FROM", 1):
        solver.save(stage.folder / "end.npz")


def first_half(stage):
    _save_in_parts(stage, avalanche_scene())


def first_feed(stage):
    feed = dem.Source(
        box=[[0, 0.08], [0, 0.08], [0, 0.03]], mass_rate=1.5, diameters=[0.006], density=2500, velocity=(0, 0, -2)
    )
    _save_in_parts(stage, dem.Scene(None, GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))], sources=[feed], dt=2e-5))


def second_half(stage):
    solver = stage.solver(dem.read_state(stage.folder.parent / "start.npz", stage.comm))
    solver.run(seconds=SECOND_HALF)
    stage.finish(solver)


def packed(stage):
    """Two dense layers, the second beside the first, and changes of the law and of gravity. It resumes in between."""
    sizes = {"sieve": {"d10": 0.006, "d50": 0.008, "d90": 0.011}, "density": 2500}
    layers = [
        dem.Source(box=[[0, 0.08], [0, 0.05], [0, 0.04]], solid_fraction=0.55, **sizes),
        dem.Source(box=[[0, 0.08], [0, 0.05], [0, 0.07]], solid_fraction=0.5, start=0.008, **sizes),
    ]
    changes = [dem.Change(0.003, {"contact.friction": 0.5}), dem.Change(0.009, {"gravity.x": 30.0})]
    parts = {"walls": [dem.Plane((0, 0, 0), (0, 0, 1))], "periodic": [(0, 0.08), (0, 0.05), None]}
    solver = stage.solver(dem.Scene(None, replace(GRAIN, friction=0.0), sources=layers, changes=changes, **parts))
    solver.run(seconds=0.005)
    solver = stage.solver(dem.read_state(solver.save(stage.folder / "half.npz"), stage.comm))
    solver.run(seconds=0.008)
    stage.finish(solver)


mixed, settled = result_stories.mixed, result_stories.settled


def tell(folder, device, names):
    for name in names:
        globals()[name](Stage(Path(folder, name), device))


if __name__ == "__main__":
    select_device()
    wp.config.log_level = wp.LOG_WARNING
    with chosen_exchange():
        tell(".", sys.argv[1], sys.argv[2:])
