"""python -m warp_examples.sph --particles 1M"""

from warp_examples.runner import Example, run
from warp_examples.sph.scenes import SCENES, restore_scene, with_particles
from warp_examples.sph.solver import Solver

EXAMPLE = Example(
    name="sph",
    description="Water, by weakly compressible smoothed particle hydrodynamics.",
    solver=Solver,
    scenes=SCENES,
    with_particles=with_particles,
    restore=restore_scene,
    has_threads=True,
    cpu_particles=1024,
    gpu_particles=250_000,
    frames=150,
)

if __name__ == "__main__":
    raise SystemExit(run(EXAMPLE))
