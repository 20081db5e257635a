"""A user's program on the CPU, which checks what `MpiSolver` promises: mpiexec -n 2 python -m mpi4py -m rank_program"""

import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from mpi4py import MPI

from warp_examples import dem
from warp_examples.domain.launcher import ranks_of
from warp_examples.errors import InputError

comm = MPI.COMM_WORLD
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
assert type(dem.MpiSolver(dem.bed(200), None, "cpu")) is dem.Solver
Path("finished").touch()
