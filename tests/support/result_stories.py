"""Results that must have the same bits on any number of ranks: python -m result_stories DEVICE"""

import sys
from pathlib import Path

import numpy as np
import warp as wp
from drag import hindered
from grains import GRAIN, RADIUS, grains
from rank_stories import Stage

from timing.clocks.devices import select_device
from warp_examples import dem

SIDE = 0.08


def mixture():
    """Two materials are thrown at a floor with frozen spheres, in a box that is periodic in x and y."""
    rough = np.column_stack([np.indices((4, 4)).reshape(2, -1).T * 0.02 + 0.001, np.full(16, RADIUS)])
    fill = {"box": [[0, SIDE]] * 3, "count": 70, "velocity": (0.5, 0, -2)}
    return dem.Scene(
        dem.Spheres(rough, RADIUS, density=2500, frozen=True, material="a"),
        GRAIN,
        materials=[dem.Material(name, density=2500) for name in "ab"],
        sources=[
            dem.Source(material="a", diameters=[0.01], **fill),
            dem.Source(material="b", diameters=[0.008], **fill),
        ],
        walls=[dem.Plane((0, 0, 0), (0, 0, 1))],
        periodic=[(0, SIDE), (0, SIDE), None],
        reports=[dem.Report("mixing_index")],
        dt=4e-5,
    )


def sediment():
    """A layer sinks a little way through a fluid, and comes to rest."""
    position = np.indices((7, 7, 1)).reshape(3, -1).T * 0.011 + np.random.default_rng(0).uniform(
        0.0051, 0.0055, (49, 3)
    )
    settings = {"periodic": [(0, SIDE), (0, SIDE), None], "duration": 1.0, "until": "settled", "dt": 1e-4}
    return dem.Scene(grains(position), GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))], forces=[hindered], **settings)


def tell(folder, device):
    for scene in mixture, sediment:
        stage = Stage(Path(folder, scene.__name__), device)
        solver = stage.solver(scene())
        solver.run(410 * solver.dt)
        if solver.scene.until:
            solver = stage.solver(dem.read_state(solver.save(stage.folder / "half.npz"), stage.comm, forces=[hindered]))
            solver.run()
        solver.save(stage.folder / "end.npz")
        seen = solver.fields(cell=0.013) | {"results": list(solver.results().values())}
        if stage.launch.rank == 0:
            np.savez(stage.folder / "seen.npz", **seen)
    stage = Stage(Path(folder, "bed"), device)
    stage.command(
        "--scene",
        "bed",
        "--particles",
        200,
        "--frames",
        2,
        "--output",
        stage.folder / "run.pvd",
        "--fields",
        0.02,
        "--set",
        "until=settled",
    )


if __name__ == "__main__":
    select_device()
    wp.config.log_level = wp.LOG_WARNING
    tell(".", sys.argv[1])
