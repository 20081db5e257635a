"""A user's program on the CPU, which checks what `MpiSolver` promises: mpiexec -n 2 python -m mpi4py -m rank_program"""

import os
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import warp as wp
from exchanges import chosen_exchange
from grains import GRAIN, RADIUS, differing
from mpi4py import MPI

from warp_examples import dem
from warp_examples.dem.mpi.rebuilds import RankRebuilds
from warp_examples.domain.launcher import ranks_of
from warp_examples.errors import InputError

comm = MPI.COMM_WORLD
once = [signal.SIGINT] * (comm.rank == 1)


def gas_scene():
    random, sites = np.random.default_rng(0), np.indices((10, 12, 12)).reshape(3, -1).T * 0.013
    position, velocity = sites + random.uniform(0, 0.003, sites.shape), random.uniform(-1, 1, sites.shape)
    spheres = dem.Spheres(position, RADIUS, density=2500, velocity=velocity)
    return dem.Scene(spheres, GRAIN, gravity=(0, 0, 0), dt=2e-5, steps_per_frame=100)


def after_each_rebuild(action):
    rebuild = RankRebuilds.rebuild
    return mock.patch.object(RankRebuilds, "rebuild", lambda *given, **keys: (rebuild(*given, **keys), action()))


def assert_covered(solver):
    """This rank has every particle that the thickest skin could pair with one in the box around its own."""
    engine, (serials, is_ghost) = solver._engine, solver._serials_and_ghosts(wp.array.numpy)
    own = engine.particles.download(wp.array.numpy)["position"][~is_ghost]
    positions, everyone = (np.concatenate(comm.allgather(part)) for part in (own, serials[~is_ghost]))
    reach = 2 * RADIUS + engine.contacts.sorter.tuning.thickest_skin
    is_near = ((positions > own.min(axis=0) - reach) & (positions < own.max(axis=0) + reach)).all(axis=1)
    assert np.isin(everyone[is_near], serials).all()


solver = dem.MpiSolver(dem.bed(200), comm, "cpu")
solver.step()
on_first = solver.snapshot(everywhere=False), solver.contacts(everywhere=False)
assert [bool(arrays) for arrays in on_first] == [comm.rank == 0] * 2

# MPICH runs out of communicators at about 2,000, which a sweep of many small scenes must not reach.
assert [ranks_of(comm) for _ in range(3000)]

# What only one rank cannot read is an error on all.
solver.save("bed.npz")
with pytest.raises(InputError, match=r"cannot read nowhere\.npz"):
    dem.read_state("nowhere.npz" if comm.rank == comm.size - 1 else "bed.npz", comm)

if comm.size > 1:
    with mock.patch.dict(os.environ, WARP_PARTICLES_EXCHANGE="nccl"), pytest.raises(InputError, match="on the CPU"):
        dem.MpiSolver(dem.bed(200), comm, "cpu")
    with pytest.raises(InputError, match="rank 1's scene has other particles"):
        dem.MpiSolver(dem.bed(200, seed=comm.rank), comm, "cpu")
    with pytest.raises(InputError, match="rank 1's scene has other particles"):
        one = dem.Spheres([[0, 0, 0]], 0.005, density=2500, material="ab"[comm.rank % 2])
        materials = [dem.Material("a"), dem.Material("b", friction=0.1)]
        dem.MpiSolver(replace(dem.bed(1), particles=one, walls=[], materials=materials), comm, "cpu")
    with pytest.raises(InputError, match="rank 1's scene has other walls or settings"):
        dem.MpiSolver(replace(dem.bed(200), gravity=(0, 0, -1 - comm.rank)), comm, "cpu")
    with pytest.raises(InputError, match="the ranks have made different calls"):
        solver.summary() if comm.rank == 0 else solver.step()

    with chosen_exchange():
        # The ghosts always cover the lists, although only some rebuilds migrate.
        gas = dem.MpiSolver(gas_scene(), comm, "cpu")
        gas.graphed = comm.rank == 0
        with after_each_rebuild(lambda: assert_covered(gas)):
            gas.run(seconds=0.02)
        assert 5 < gas._engine.migrations < 0.8 * gas._engine.loop.reported_clock["sorts"]

        random, rod = np.random.default_rng(0), dem.Clump("rod", [[0.008 * x, 0, 0, RADIUS] for x in range(8)])
        motion = {"velocity": random.uniform(-2, 2, (216, 3)), "spin": random.uniform(-90, 90, (216, 3))}
        rods = dem.Clumps(rod, np.indices((6, 6, 6)).reshape(3, -1).T * (0.07, 0.02, 0.02), density=2500, **motion)
        tumbling = dem.MpiSolver(replace(gas_scene(), particles=rods), comm, "cpu")
        with after_each_rebuild(lambda: assert_covered(tumbling)):
            tumbling.run(seconds=0.02)

        # One rank's Ctrl-C, in the middle of a frame, stops all at a state from which they can go on.
        interrupted, whole = dem.MpiSolver(gas_scene(), comm, "cpu"), dem.Solver(gas_scene(), "cpu")
        with after_each_rebuild(lambda: once and signal.raise_signal(once.pop())), pytest.raises(KeyboardInterrupt):
            interrupted.run(seconds=0.02)
        whole.step()
        assert differing(interrupted.state(), whole.state()) == []
        with pytest.raises(InputError, match="the ranks have made different calls"):
            interrupted.run(seconds=(1 + comm.rank) * 16 * whole.dt)
assert type(dem.MpiSolver(dem.bed(200), None, "cpu")) is dem.Solver
Path("finished").touch()
