"""Whether `mpiexec` started this process. Finding that out imports nothing of MPI."""

import os
from dataclasses import dataclass
from typing import Any

from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError

ALONE = "WARP_PARTICLES_ALONE"
"""With this variable set to 1, each process that a launcher starts makes a whole run of its own."""

# What each kind of launcher calls a process's rank, and the number of ranks.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, Microsoft MPI, and srun --mpi=pmi2
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),  # srun --mpi=pmix
)


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    size: int = 1


def present_launch() -> Launch:
    if os.environ.get(ALONE) == "1":
        return Launch()
    for rank, size in _VARIABLES:
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return Launch(int(os.environ[rank]), int(os.environ[size]))
    return Launch()


def ranks_of(comm: Any) -> Ranks:
    """Return the ranks of an mpi4py communicator, or one process for None. Every rank must call this."""
    if comm is None or isinstance(comm, Ranks):
        return comm or Ranks()
    from warp_examples.domain.mpi import MpiRanks

    return MpiRanks(comm)


def join(launch: Launch) -> Ranks:
    """Start MPI, if the launch has several ranks."""
    if launch.size == 1:
        return Ranks()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # mpi4py raises RuntimeError if it finds no MPI library.
        cause = str(error).partition("\n")[0]
        raise InputError(f'running on {launch.size} ranks needs mpi4py ({cause}): pip install ".[mpi]"') from None
    if MPI.COMM_WORLD.size != launch.size:
        raise InputError(
            f"the launcher started {launch.size} ranks, but mpi4py sees {MPI.COMM_WORLD.size}. It uses "
            f"{MPI.get_vendor()[0]}, so start the run with that library's mpiexec."
        )
    return ranks_of(MPI.COMM_WORLD)
