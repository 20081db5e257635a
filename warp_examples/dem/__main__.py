"""python -m warp_examples.dem --particles 1M"""

from warp_examples.dem.data.overlaps import overlap_remark
from warp_examples.dem.io.input_particles import with_particles
from warp_examples.dem.io.reading import restore_scene
from warp_examples.dem.io.scene_file import override_scene, read_scene
from warp_examples.dem.mpi.solver import MpiSolver
from warp_examples.dem.scene.built_in import SCENES
from warp_examples.dem.solver import Solver
from warp_examples.dem.sweeps.command import sweep
from warp_examples.runner import Example, run

EXAMPLE = Example(
    name="dem",
    description="Granular matter, by the discrete element method.",
    solver=Solver,
    scenes=SCENES,
    with_particles=with_particles,
    restore=restore_scene,
    read_scene=read_scene,
    override=override_scene,
    frames_of=lambda scene: scene.frames,
    findings=lambda solver: solver.findings(),
    remarks=lambda solver: [overlap_remark(solver.summary()["largest_overlap"], solver.scene.resolved().overlap_limit)],
    contacts=lambda solver: solver.contacts(),
    mpi_solver=MpiSolver,
    has_threads=True,
    fields=lambda solver, box, cell, read: solver.fields(box, cell, read),
    ending=lambda solver: solver._settling,
    sweep=sweep,
)

if __name__ == "__main__":
    raise SystemExit(run(EXAMPLE))
