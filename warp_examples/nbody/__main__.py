"""python -m warp_examples.nbody --scene collision --render window"""

from warp_examples.nbody.scenes import SCENES, restore_scene, with_particles
from warp_examples.nbody.solver import Solver
from warp_examples.runner import Example, run

EXAMPLE = Example(
    name="nbody",
    description="Stars, each pulled by every other.",
    solver=Solver,
    scenes=SCENES,
    with_particles=with_particles,
    restore=restore_scene,
    has_threads=True,
    cpu_particles=2048,
    gpu_particles=65_536,
    exponent=2,
)

if __name__ == "__main__":
    raise SystemExit(run(EXAMPLE))
