"""The cost of the results that the device works out, and the accuracy of the local solid fraction.

python -m benchmarks.results --particles 1000000
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import warp as wp

from warp_examples import dem

DIAMETER = 0.01


@wp.func
def plain_drag(particle: dem.Particle) -> wp.vec3:
    return -particle.velocity * particle.mass


@wp.func
def hindered_drag(particle: dem.Particle) -> wp.vec3:
    return -particle.velocity * particle.mass / (1.0 - particle.solid_fraction)


def milliseconds(work: Callable[[], object]) -> float:
    """Return the median time of five calls, after one that compiles. Each call must wait for the device."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times[1:]))


def print_costs(count: int, threads: int) -> None:
    first = dem.Solver(dem.bed(count), threads=threads)
    first.run(0.6)
    rows = first.snapshot()
    names = np.random.default_rng(0).choice(["a", "b"], count)
    spheres = dem.Spheres(rows["position"], rows["radius"], mass=rows["mass"], material=names)
    materials, reports = [dem.Material("a"), dem.Material("b")], [dem.Report("mixing_index")]
    scene = replace(dem.bed(count), particles=spheres, materials=materials, reports=reports)
    for name, changes in {
        "a step": {},
        "with until": {"until": "settled"},
        "with a drag": {"forces": [plain_drag]},
        "with a drag that reads the solid fraction": {"forces": [hindered_drag]},
    }.items():
        solver = dem.Solver(replace(scene, **changes), threads=threads)
        print(f"{name}: {milliseconds(lambda solver=solver: solver.run(500 * solver.dt)) / 500:.4f} ms")
    solver = dem.Solver(scene, threads=threads)
    print(f"the mixing index: {milliseconds(solver.results):.1f} ms")
    print(f"fields in {solver.fields()['solid_fraction'].size:,} cells: {milliseconds(solver.fields):.1f} ms")


def print_fractions(threads: int) -> None:
    """Pour a bed on a floor, and print what its particles read at each height, over a plane and over a mesh."""
    side, plane = 10 * DIAMETER, dem.Plane((0, 0, 0), (0, 0, 1))
    source = dem.Source(box=[[0, side], [0, side], [0, 0.3]], count=1400, diameters=[DIAMETER], density=2500)
    law, periodic = dem.Hertz(1e7, 0.3, 0.3, 0.5), [(0, side), (0, side), None]
    solver = dem.Solver(dem.Scene(None, law, periodic=periodic, sources=[source], walls=[plane]), threads=threads)
    solver.run(0.5)
    position = solver.snapshot()["position"]
    print(f"a poured bed's solid fraction: {1 - solver.porosity([[0, side], [0, side], [0.03, 0.08]]):.3f}")
    mesh = dem.Mesh([[0, 0, 0], [side, 0, 0], [side, side, 0], [0, side, 0]], [[0, 1, 2], [0, 2, 3]])
    for floor in plane, mesh:
        spheres = dem.Spheres(position, DIAMETER / 2, density=2500)
        scene = dem.Scene(spheres, law, periodic=periodic, walls=[floor], forces=[hindered_drag])
        read = dem.Solver(scene, threads=threads).snapshot()["solid_fraction"]
        for low, high in (0, 1), (1, 2), (2, 3), (3, 8):
            layer = read[(position[:, 2] >= low * DIAMETER) & (position[:, 2] < high * DIAMETER)]
            print(f"{low} to {high} diameters over a {floor.shape}: {layer.mean():.3f} ± {layer.std():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=4000)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with wp.ScopedLogLevel(wp.LOG_WARNING):
        print_costs(options.particles, options.threads)
        print_fractions(options.threads)
