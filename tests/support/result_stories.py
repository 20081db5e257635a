"""Stories for `rank_stories`, about the results that the device works out."""

import numpy as np
from drag import hindered
from grains import GRAIN, RADIUS, grains

from warp_examples import dem

SIDE = 0.08


def _mixture():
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


def _sediment():
    """A layer sinks a little way through a fluid, and comes to rest."""
    position = np.indices((7, 7, 1)).reshape(3, -1).T * 0.011 + np.random.default_rng(0).uniform(
        0.0051, 0.0055, (49, 3)
    )
    settings = {"periodic": [(0, SIDE), (0, SIDE), None], "duration": 1.0, "until": "settled", "dt": 1e-4}
    return dem.Scene(grains(position), GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))], forces=[hindered], **settings)


def _finish(stage, solver):
    solver.save(stage.folder / "end.npz")
    seen = solver.fields(cell=0.013) | {"results": list(solver.results().values())}
    assert seen["results"][0] > 0 and seen["stress"].any()
    if stage.launch.rank == 0:
        np.savez(stage.folder / "seen.npz", **seen)


def mixed(stage):
    solver = stage.solver(_mixture())
    solver.run(200 * solver.dt)
    _finish(stage, solver)


def settled(stage):
    solver = stage.solver(_sediment())
    solver.run(410 * solver.dt)
    solver = stage.solver(dem.read_state(solver.save(stage.folder / "half.npz"), stage.comm, forces=[hindered]))
    solver.run()
    _finish(stage, solver)
