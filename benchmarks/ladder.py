"""From the basic DEM to the fast one: each change on top of those before it, on the same heap. Best of 3."""

from collections.abc import Iterator

import numpy as np
import warp as wp

from benchmarks.harness import Row, main, seconds
from timing.support.units import duration
from warp_examples import basic, dem
from warp_examples.basic import DAMPING, DT, FRICTION, GRAVITY, MASS, RADIUS, STIFFNESS, contact_force
from warp_examples.core.simulation import Simulation

wp.set_module_options({"enable_backward": False})

SKIN = 0.6 * RADIUS
REACH = 2 * RADIUS + SKIN
MOST_NEIGHBOURS = 32
STEPS_A_LIST = 8
_SLUMPING_FRAMES, _TIMED_FRAMES, _TRIES = 120, 5, 3


@wp.struct
class Spheres:
    position: wp.array[wp.vec3]
    velocity: wp.array[wp.vec3]


@wp.struct
class Neighbours:
    count: wp.array[int]
    index: wp.array2d[int]  # by slot and then by sphere, so that neighbouring threads read neighbouring words
    listed_at: wp.array[wp.vec3]
    faults: wp.array[int]


@wp.kernel
def list_neighbours(grid: wp.uint64, spheres: Spheres, neighbours: Neighbours) -> None:
    i = wp.hash_grid_point_id(grid, wp.tid())
    here, count = spheres.position[i], int(0)
    for j in wp.hash_grid_query(grid, here, REACH):
        if j != i and wp.length(here - spheres.position[j]) < REACH:
            if count == MOST_NEIGHBOURS:
                neighbours.faults[0] = 1
            else:
                neighbours.index[count, i] = j
                count += 1
    neighbours.count[i] = count
    neighbours.listed_at[i] = here


@wp.func
def listed_force(spheres: Spheres, neighbours: Neighbours, i: int) -> wp.vec3:
    here, velocity = spheres.position[i], spheres.velocity[i]
    if wp.length(here - neighbours.listed_at[i]) > SKIN / 2.0:  # the list may lack a contact
        neighbours.faults[0] = 1
    total = MASS * GRAVITY
    if here.z < RADIUS:
        total += contact_force(wp.vec3(0.0, 0.0, 1.0), RADIUS - here.z, velocity)
    for slot in range(neighbours.count[i]):
        j = neighbours.index[slot, i]
        apart = here - spheres.position[j]
        overlap = 2.0 * RADIUS - wp.length(apart)
        if overlap > 0.0:
            total += contact_force(wp.normalize(apart), overlap, velocity - spheres.velocity[j])
    return total


@wp.kernel
def find_listed_forces(spheres: Spheres, neighbours: Neighbours, force: wp.array[wp.vec3]) -> None:
    force[wp.tid()] = listed_force(spheres, neighbours, wp.tid())


@wp.kernel
def whole_step(spheres: Spheres, neighbours: Neighbours, after: Spheres) -> None:
    i = wp.tid()
    velocity = spheres.velocity[i] + listed_force(spheres, neighbours, i) * (DT / MASS)
    after.velocity[i] = velocity
    after.position[i] = spheres.position[i] + velocity * DT


@wp.kernel
def sort_by_cell(grid: wp.uint64, spheres: Spheres, after: Spheres) -> None:
    i = wp.hash_grid_point_id(grid, wp.tid())
    after.position[wp.tid()] = spheres.position[i]
    after.velocity[wp.tid()] = spheres.velocity[i]


class Listed(basic.Solver):
    """The basic solver with lists of neighbours, and perhaps with sorted rows and one kernel a step."""

    def __init__(self, scene: basic.Scene, device: wp.Device, sorts: bool = False, fuses: bool = False) -> None:
        super().__init__(scene, device)
        self._sorts, self._fuses = sorts, fuses
        self.spheres, self.spare, self.neighbours = Spheres(), Spheres(), Neighbours()
        self.spheres.position, self.spheres.velocity = self.position, self.velocity
        self.spare.position, self.spare.velocity = wp.clone(self.position), wp.clone(self.velocity)
        self.neighbours.count = wp.zeros(self.count, int)
        self.neighbours.index = wp.zeros((MOST_NEIGHBOURS, self.count), int)
        self.neighbours.listed_at = wp.clone(self.position)
        self.neighbours.faults = wp.zeros(1, int)

    def launch_frame(self) -> None:
        if self._sorts:
            self.grid.build(self.position, REACH)
            wp.launch(sort_by_cell, self.count, [self.grid.id, self.spheres, self.spare])
            wp.copy(self.position, self.spare.position)
            wp.copy(self.velocity, self.spare.velocity)
        for _ in range(self.steps_per_frame // STEPS_A_LIST):
            self.grid.build(self.position, REACH)
            wp.launch(list_neighbours, self.count, [self.grid.id, self.spheres, self.neighbours])
            for step in range(STEPS_A_LIST):
                self._launch_step(step)

    def _launch_step(self, step: int) -> None:
        if self._fuses:
            before, after = (self.spare, self.spheres) if step % 2 else (self.spheres, self.spare)
            wp.launch(whole_step, self.count, [before, self.neighbours, after])
        else:
            wp.launch(find_listed_forces, self.count, [self.spheres, self.neighbours, self.force])
            wp.launch(basic.move, self.count, [self.position, self.velocity, self.force])


def _ungraphed(scene: basic.Scene, device: wp.Device) -> Simulation:
    solver = basic.Solver(scene, device)
    solver.graphed = False
    return solver


def _fast(scene: basic.Scene, device: wp.Device) -> Simulation:
    """The same springs and dampers. It also turns the spheres, and keeps a tangential spring for each contact."""
    damping = DAMPING / (MASS / 2)
    law = dem.Hooke(kn=STIFFNESS, kt=2 / 7 * STIFFNESS, gamma_n=damping, gamma_t=damping / 2, friction=FRICTION)
    spheres = dem.Spheres(scene.position, RADIUS, mass=MASS, velocity=scene.velocity)
    floor = dem.Plane((0, 0, 0), (0, 0, 1))
    scene = dem.Scene(spheres, law, walls=[floor], gravity=tuple(GRAVITY), dt=DT, steps_per_frame=32)
    return dem.Solver(scene, device, threads=1)  # The other rungs have one CPU thread too.


RUNGS = {
    "plain launches": _ungraphed,
    "one graph a frame: `basic`": basic.Solver,
    "neighbours listed every 8 steps": Listed,
    "rows sorted by cell every frame": lambda scene, device: Listed(scene, device, sorts=True),
    "one kernel a step": lambda scene, device: Listed(scene, device, sorts=True, fuses=True),
    "`dem`": _fast,
}


def _step_ms(solver: Simulation, heights_after_a_frame: np.ndarray) -> float:
    solver.step()
    if isinstance(solver, basic.Solver):  # sorting changes the rows' order, so the heights are compared by rank
        heights = np.sort(solver.position.numpy()[:, 2])
        np.testing.assert_allclose(heights, heights_after_a_frame, atol=1e-4, equal_nan=False)
    solver.step()
    took = seconds(solver.step, _TIMED_FRAMES, solver.device)
    solver.check()
    if isinstance(solver, Listed) and solver.neighbours.faults.numpy()[0]:
        raise RuntimeError("a list of neighbours overflowed or went stale, so its time would mean nothing")
    return 1e3 * took / (_TIMED_FRAMES * solver.steps_per_frame)


def climb(device: wp.Device, count: int, shuffled: bool = False) -> Iterator[Row]:
    slumping = basic.Solver(basic.block(count), device)
    for _ in range(_SLUMPING_FRAMES):
        slumping.step()
    rows = slumping.snapshot()
    order = np.random.default_rng(0).permutation(count) if shuffled else np.arange(count)
    heap = basic.Scene(rows["position"][order], rows["velocity"][order])
    slumping.step()
    heights = np.sort(slumping.position.numpy()[:, 2])
    for name, make in RUNGS.items():
        step = duration(min(_step_ms(make(heap, device), heights) for _ in range(_TRIES)))
        yield f"{count:,}{', shuffled' if shuffled else ''}: {name}", f"{step} a step"


def on_gpu(device: wp.Device) -> Iterator[Row]:
    yield from climb(device, 10_000)
    yield from climb(device, 1_000_000)
    yield from climb(device, 1_000_000, shuffled=True)


if __name__ == "__main__":
    main(__doc__, {"ladder": on_gpu}, {"ladder": lambda device: climb(device, 10_000)})
