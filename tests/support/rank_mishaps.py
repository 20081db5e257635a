"""DEM's command line, with saves in parts and something wrong on rank 1: python -m rank_mishaps MISHAP FLAG..."""

import errno
import os
import signal
import sys
from pathlib import Path

import numpy as np
import warp as wp
from exchanges import chosen_exchange

from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.dem.mpi import solver
from warp_examples.dem.mpi.rebuilds import RankRebuilds
from warp_examples.domain import launcher, nccl_loop
from warp_examples.domain.host_loop import HostLoop
from warp_examples.domain.launcher import present_launch
from warp_examples.runner import run


def failed_allocation():
    try:
        wp.empty((2**24, 2**24), device="cpu")
    except RuntimeError as error:
        return error


# What fails, after how many calls, and with which error.
MISHAPS = {
    "full_disk": (np, "savez", 2, OSError(errno.ENOSPC, "No space left on device")),
    "bug_in_a_sort": (RankRebuilds, "_agree_on_skin_and_counts", 4, ZeroDivisionError("a bug")),
    "no_memory_in_a_step": (HostLoop, "replay", 250, failed_allocation()),
    "bug_in_a_batch": (nccl_loop, "batches_to_launch", 20, ZeroDivisionError("a bug")),
}


def fail_later(owner, name, calls, error):
    original, left = getattr(owner, name), iter(range(calls))

    def failing(*arguments, **options):
        if next(left, None) is None:
            raise error
        return original(*arguments, **options)

    setattr(owner, name, failing)


def interrupt_as_mpi_starts():
    original = launcher.ranks_of

    def interrupted(comm):
        signal.raise_signal(signal.SIGINT)
        return original(comm)

    launcher.ranks_of = interrupted


if __name__ == "__main__":
    rank = present_launch().rank
    Path(f"pid{rank}").write_text(str(os.getpid()))
    solver.IN_PARTS_FROM = 1
    if rank == 1 and sys.argv[1] in MISHAPS:
        fail_later(*MISHAPS[sys.argv[1]])
    if rank == 1 and sys.argv[1] == "early_interrupt":
        interrupt_as_mpi_starts()
    with chosen_exchange():
        raise SystemExit(run(EXAMPLE, sys.argv[2:]))
