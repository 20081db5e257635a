"""A run whose particles carry one more column, as after the recipe in the architecture page.

Each charge follows from its particle's id, so a record that a sort, a save or a migration leaves behind shows.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import mixtures
import numpy as np

from warp_examples import dem
from warp_examples.core.rows import Vectors
from warp_examples.dem.mpi import solver as mpi_solver
from warp_examples.particles.columns import EXTRA_COLUMNS, Column

CHARGE = Column("charge", "C", "electric", slice(1, 4), default=-7.0)
FEED = dem.Source(box=[[-0.04, 0.04], [-0.02, 0.02], [0.05, 0.08]], mass_rate=6.0, diameters=[0.005], density=2500)


@contextmanager
def declared():
    EXTRA_COLUMNS.append(CHARGE)
    try:
        with mock.patch.dict(dem.Spheres._annotations, charge=Vectors):
            yield
    finally:
        EXTRA_COLUMNS.remove(CHARGE)


def scene_of(kind):
    if kind == "clumps":
        return mixtures.clump_scene()
    scene = replace(mixtures.bonded_scene(), bonds=None, sources=[replace(FEED, velocity=(0, 0, -4))])
    if kind == "cohesive":
        spheres = dem.Spheres(np.indices((6, 4, 4)).reshape(3, -1).T * 0.21 + 0.1, 0.1, mass=1 / 64, velocity=(9, 0, 0))
        scene = replace(dem.block(1), particles=spheres, sinks=[dem.Sink(box=[[1, 2], [-1, 0.2], [-1, 1]])])
    return scene


def check(kind, device, folder, comm=None):
    with declared():
        scene = scene_of(kind)
        spheres = scene.particles[1] if kind == "clumps" else scene.particles
        spheres.charge = np.outer(np.arange(1, spheres.count + 1), (1, 2, 3))
        first_label = (
            7 if kind == "clumps" else 1
        )  # Two clumps of three spheres, which are given no charge, come first.
        solver = dem.MpiSolver(scene, comm, device)
        solver.run(seconds=450 * solver.dt)
        with mock.patch.object(mpi_solver, "IN_PARTS_FROM", 1):
            solver.save(f"{folder}/state.npz")
        solver = dem.MpiSolver(dem.read_state(f"{folder}/state.npz", comm), comm, device)
        solver.run(seconds=851 * solver.dt)
        rows = solver.snapshot()

    place = rows["id"] - first_label + 1
    was_given = (place >= 1) & (place <= spheres.count)
    assert was_given.any() and sum(solver.summary()["sink_mass"].values()) > 0
    assert kind == "cohesive" or not was_given.all()
    assert np.array_equal(rows["charge"], np.where(was_given[:, None], np.outer(place, (1, 2, 3)), CHARGE.default))


if __name__ == "__main__":
    from mpi4py import MPI

    for kind in ("hertz", "cohesive"):
        check(kind, sys.argv[1], ".", MPI.COMM_WORLD)
