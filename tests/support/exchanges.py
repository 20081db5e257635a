"""Ways to make ranks take their steps in NCCL's batches, on a machine with one card or with none."""

import os
from contextlib import contextmanager
from unittest import mock

from grains import layout_with

from warp_examples.domain import nccl
from warp_examples.domain.launcher import present_launch
from warp_examples.domain.nccl_loop import NcclLoop
from warp_examples.domain.rank_loop import RankLoop

IN_BATCHES = "TEST_IN_BATCHES"


class MpiAsNccl:
    """Each call acts at once, so the batches cannot be graphs. Like NCCL, it needs both ends to give the same size."""

    def __init__(self, ranks, device):
        from mpi4py import MPI

        self._wait_for, self._mpi, self._comm = ranks._wait_for, MPI, MPI.COMM_WORLD

    def launch_transfer(self, sends, receives):
        arriving = [self._comm.Irecv(words.numpy(), rank) for rank, words in receives.items()]
        self._wait_for([self._comm.Isend(words.numpy(), rank) for rank, words in sends.items()])
        for request, words in zip(arriving, receives.values(), strict=True):
            request.Wait(status := self._mpi.Status())
            assert status.Get_count() == 8 * words.size

    def launch_reduce(self, wholes, operation):
        how = {"least": self._mpi.MIN, "greatest": self._mpi.MAX, "total": self._mpi.SUM}[operation]
        self._wait_for([self._comm.Iallreduce(self._mpi.IN_PLACE, wholes.numpy(), how)])

    def wait(self):
        pass


def _captured_unless_a_batch(loop, launches):
    return None if launches == loop._launch_batch else RankLoop._captured(loop, launches)


@contextmanager
def chosen_exchange():
    """Follow `IN_BATCHES`, which names a device. On the CPU a step then has a border and an interior, as on a GPU."""
    device = os.environ.get(IN_BATCHES)
    if device == "cpu":
        with (
            mock.patch.object(nccl, "connect", MpiAsNccl),
            mock.patch.object(NcclLoop, "_captured", _captured_unless_a_batch),
            layout_with(both_sides=True, block_rows=32, idle_pairs=True, entries=30.0),
        ):
            yield
        return
    if device:  # NCCL lets ranks share a card if it takes them to be on different machines.
        os.environ |= {nccl.EXCHANGE: "nccl", "NCCL_HOSTID": f"rank{present_launch().rank}"}
        os.environ |= {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo"}
    yield
