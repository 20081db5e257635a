"""A stand-in for NCCL, so that CPU ranks can take their steps in NCCL's batches, with a border and an interior."""

from contextlib import contextmanager
from unittest import mock

from grains import layout_with
from mpi4py import MPI

from warp_examples.domain import nccl
from warp_examples.domain.nccl_loop import NcclLoop


class MpiAsNccl:
    """Each call acts at once, so the batches cannot be graphs. Like NCCL, it needs both ends to give the same size."""

    def __init__(self, ranks, device):
        self._wait_for, self._comm = ranks._wait_for, MPI.COMM_WORLD

    def launch_transfer(self, sends, receives):
        arriving = [self._comm.Irecv(words.numpy(), rank) for rank, words in receives.items()]
        leaving = [self._comm.Isend(words.numpy(), rank) for rank, words in sends.items()]
        self._wait_for(leaving)
        for request, words in zip(arriving, receives.values(), strict=True):
            request.Wait(status := MPI.Status())
            assert status.Get_count() == 8 * words.size

    def launch_reduce(self, wholes, operation):
        how = {"least": MPI.MIN, "greatest": MPI.MAX, "total": MPI.SUM}[operation]
        self._wait_for([self._comm.Iallreduce(MPI.IN_PLACE, wholes.numpy(), how)])

    def wait(self):
        pass


@contextmanager
def in_batches():
    with (
        mock.patch.object(nccl, "connect", MpiAsNccl),
        mock.patch.object(NcclLoop, "_capture_batch", lambda loop: None),
        layout_with(both_sides=True, block_rows=32, idle_pairs=True, entries=30.0),
    ):
        yield
