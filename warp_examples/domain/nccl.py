"""NCCL, through nccl4py: whether the ranks can use it, and the few calls that a step needs."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import warp as wp

from timing.clocks import driver
from timing.support.errors import DeviceError
from warp_examples.errors import InputError

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

EXCHANGE = "WARP_PARTICLES_EXCHANGE"
"""With this variable set to `host`, ranks never use NCCL. With `nccl`, they do so or fail."""

_CHECK_EVERY = 0.1  # [s]; how often a rank that waits asks NCCL whether a link has failed


def _bindings() -> Any:
    from nccl.bindings import nccl

    return nccl


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except _bindings().NCCLError as error:
        raise DeviceError(
            f"NCCL failed: {error} (NCCL_DEBUG=WARN says more, and {EXCHANGE}=host does without)"
        ) from None


class Nccl:
    """A communicator. Every rank must make the same launches, which go to the device's current stream."""

    def __init__(self, device: wp.Device, size: int, rank: int, address: bytes) -> None:
        self._nccl, self._device = _bindings(), device
        with self._device.context_guard, _reporting_errors():
            self._comm = self._nccl.comm_init_rank(size, bytearray(address), rank)
        for operation, dtype in (("least", wp.int32), ("total", wp.int64)):  # The first of a kind makes connections.
            zero = wp.zeros(1, dtype, device=device)
            self.launch_reduce(zero, operation)
            self.wait()

    def launch_transfer(self, sends: Mapping[int, wp.array], receives: Mapping[int, wp.array]) -> None:
        """Send and receive arrays of 64-bit words, by rank."""
        nccl, stream = self._nccl, self._device.stream.cuda_stream
        with self._device.context_guard, _reporting_errors():
            nccl.group_start()
            for call, messages in ((nccl.send, sends), (nccl.recv, receives)):
                for rank, words in messages.items():
                    call(words.ptr, words.size, nccl.DataType.Int64, rank, self._comm, stream)
            nccl.group_end()

    def launch_reduce(self, wholes: wp.array, operation: str) -> None:
        """Replace each 32-bit or 64-bit whole number by the `least`, the `greatest` or the `total` of all ranks'."""
        nccl, stream = self._nccl, self._device.stream.cuda_stream
        dtype = nccl.DataType.Int32 if wholes.dtype is wp.int32 else nccl.DataType.Int64
        how = {"least": nccl.RedOp.Min, "greatest": nccl.RedOp.Max, "total": nccl.RedOp.Sum}[operation]
        with self._device.context_guard, _reporting_errors():
            nccl.all_reduce(wholes.ptr, wholes.ptr, wholes.size, dtype, how, self._comm, stream)

    def wait(self) -> None:
        """Poll until the stream is done. CUDA's own wait would outlast a broken link, and would ignore signals."""
        nccl, stream, checked_at = self._nccl, self._device.stream.cuda_stream, time.perf_counter()
        with self._device.context_guard, _reporting_errors():
            while (status := driver.attempt("cuStreamQuery", stream)) == driver.NOT_READY:
                if time.perf_counter() > checked_at + _CHECK_EVERY:
                    checked_at = time.perf_counter()
                    if error := nccl.comm_get_async_error(self._comm):
                        raise nccl.NCCLError(error)
        driver.check(status)


_communicators: dict[tuple[Any, ...], Nccl] = {}
"""By the processes and the cards that each joins. Making one takes a second, and graphs may outlive their solvers."""


def _obstacle(device: wp.Device, asked: str, shares_its_card: bool) -> str | None:
    """Return why this rank cannot use NCCL, if it cannot."""
    if device.is_cpu:
        return "the ranks are on the CPU"
    if asked == "host":
        return f"{EXCHANGE} is host"
    if sys.platform != "linux":
        return "NCCL is only for Linux"
    if shares_its_card and asked != "nccl":
        return "ranks share a card"
    try:
        _bindings().get_version()
    except (ImportError, RuntimeError):  # nccl4py raises RuntimeError if it finds no NCCL library.
        return 'NCCL is not installed (pip install ".[nccl]")'
    return None


def unique_id() -> bytes:
    """Return the address at which the ranks of a new communicator meet."""
    with _reporting_errors():
        return bytes(_bindings().get_unique_id())


def _communicator(ranks: "MpiRanks", device: wp.Device) -> Nccl | str:
    members = tuple(ranks.allgather((os.getpid(), device.uuid), "devices"))
    if members in _communicators:
        return _communicators[members]
    address, problem = b"", None
    try:
        address = unique_id() if ranks.rank == 0 else b""
    except DeviceError as error:
        problem = str(error)
    if address := ranks.bcast(address):
        try:
            made = Nccl(device, ranks.size, ranks.rank, address)
        except DeviceError as error:
            problem = str(error)
    return ranks.first_problem(problem) or _communicators.setdefault(members, made)


def connect(ranks: "MpiRanks", device: wp.Device) -> Nccl | str:
    """Return a communicator of these ranks, or else the reason why they have none. Every rank must call this."""
    asked = os.environ.get(EXCHANGE, "")
    if asked not in ("", "host", "nccl"):
        raise InputError(f"{EXCHANGE} must be host or nccl, not {asked!r}")
    obstacle = ranks.first_problem(_obstacle(device, asked, ranks.ranks_on(device) > 1))
    found = obstacle or _communicator(ranks, device)
    if asked == "nccl" and isinstance(found, str):
        raise InputError(f"{EXCHANGE} is nccl, but {found}")
    return found
