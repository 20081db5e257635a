"""Several ranks, through mpi4py. Only a run on several ranks imports this module.

All communication begins with an *agreement*: one tiny reduction, always of the same shape. That has two uses. Its time
is the wait for the slowest rank, so what follows it is only the moving of bytes. And a rank that fails makes one more
agreement, to say so, which meets whichever one the others come to next. So none is left waiting.
"""

import os
import time
import traceback
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import warp as wp
from mpi4py import MPI
from mpi4py.util import pkl5

from timing.cli.parser import FAILED, complain
from timing.clocks.devices import select_device
from timing.support.errors import DeviceError
from timing.support.failures import is_out_of_memory
from timing.support.outputs import RefusedOutputError
from warp_examples.core.memory import TooLargeError, usable_memory
from warp_examples.domain.ranks import RankError, Ranks
from warp_examples.errors import InputError, SimulationError

# The slots of an agreement, each reduced to its maximum. The last two show whether all ranks made the same call.
_FLAG, _HAS_FAILED, _REASON, _MINUS_REASON, _NUMBERS = range(5)
_LONG_WAIT = 0.02  # [s]; after this, a waiting rank sleeps between polls
_NAP = 0.0005  # [s]
_PATIENCE = 120.0  # [s]; how long a rank that failed waits for the others to hear of it
_OWN_ERRORS = (TooLargeError, InputError, RefusedOutputError, SimulationError, DeviceError)
_EXPECTED = (*_OWN_ERRORS, OSError, MemoryError, KeyboardInterrupt)
_OUT_OF_STEP = (
    "the ranks have made different calls. Every rank must make each call of the solver and its walls, in the same "
    "order, even one whose result only rank 0 prints."
)
_let_others_run = getattr(os, "sched_yield", lambda: time.sleep(0))


@dataclass(frozen=True)
class _Failure:
    kind: type[BaseException]
    message: str

    @staticmethod
    def of(error: BaseException) -> "_Failure":
        for kind in _EXPECTED:
            if isinstance(error, kind):
                return _Failure(kind, str(error))
        if is_out_of_memory(error):
            return _Failure(MemoryError, str(error))
        return _Failure(RankError, "".join(traceback.format_exception(error)).rstrip())


@dataclass(frozen=True)
class Transfer:
    """Messages that are on their way."""

    requests: list[MPI.Request]
    nbytes: int

    def has_arrived(self) -> bool:
        """Whether all messages have arrived. Asking also lets MPI make progress on them."""
        return MPI.Request.Testall(self.requests)


def _free_copies(comm: MPI.Comm, key: int, copies: tuple[MPI.Comm, ...]) -> None:
    for copy in copies:
        copy.free()


_COPIES = MPI.Comm.Create_keyval(delete_fn=_free_copies)


def _copies_of(comm: MPI.Intracomm) -> tuple[MPI.Intracomm, MPI.Intracomm]:
    """Return a copy of `comm`, which keeps our messages from the program's, and one of this machine's ranks.

    MPI allows only a few thousand communicators, so these are made once, and live as long as `comm` does.
    """
    if comm.Get_attr(_COPIES) is None:
        comm.Set_attr(_COPIES, (comm.Dup(), comm.Split_type(MPI.COMM_TYPE_SHARED)))
    return comm.Get_attr(_COPIES)  # type: ignore[return-value]


class MpiRanks(Ranks):
    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self._machine = _copies_of(comm)
        self._objects = pkl5.Intracomm(self._comm)  # pkl5 sends arrays without copying, even over 2 GB.
        self.rank, self.size, self.on_machine = comm.rank, comm.size, self._machine.size
        self._sent, self._agreed = array("q", [0] * _NUMBERS), array("q", [0] * _NUMBERS)
        self._depth = 0  # how deeply `together` blocks are nested
        self._all_know_of_failure = False
        self._is_in_step = True  # false while messages are half sent

    # Agreeing, and failing together

    @contextmanager
    def committed(self) -> Iterator[None]:
        """Enclose work that the other ranks' GPUs wait for. They cannot hear of a failure, so one ends the job at once.

        Even closing a log first could wait for ever, for kernels whose messages will never come.
        """
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._abort(_Failure.of(error))

    @contextmanager
    def _communicating(self, name: str, waiting: bool = False, nbytes: int | None = None) -> Iterator[None]:
        """Record the block's time under `name`. If the block raises, this rank stays marked as out of step."""
        with self.recorder.communicate(name, waiting=waiting, nbytes=nbytes) if self.recorder else nullcontext():
            self._is_in_step = False
            yield
            self._is_in_step = True

    @staticmethod
    def _wait_for(requests: list[MPI.Request], patience: float = float("inf")) -> bool:
        """Poll, and return whether all finished in time. MPI's own wait starves a shared core and ignores signals."""
        start = time.perf_counter()
        while not MPI.Request.Testall(requests):
            waited = time.perf_counter() - start
            if waited > patience:
                return False
            if waited > _LONG_WAIT:
                time.sleep(_NAP)
            else:
                _let_others_run()
        return True

    def _begin_agreement(self, flag: bool, has_failed: bool, name: str = "") -> list[MPI.Request]:
        reason = zlib.crc32(name.encode())
        self._sent[_FLAG], self._sent[_HAS_FAILED] = bool(flag), has_failed
        self._sent[_REASON], self._sent[_MINUS_REASON] = reason, -reason
        return [self._comm.Iallreduce(self._sent, self._agreed, MPI.MAX)]

    def any(self, flag: bool, name: str = "agree", *, purpose: str = "") -> bool:
        """All ranks must give the same `name` and `purpose`. The timer shows only the name."""
        with self._communicating(name, waiting=True):
            self._wait_for(self._begin_agreement(flag, has_failed=False, name=name + purpose))
        return self._agreed_flag()

    def _agreed_flag(self) -> bool:
        if self._agreed[_HAS_FAILED]:
            raise self._common_error(None)
        if self._agreed[_REASON] != -self._agreed[_MINUS_REASON]:
            raise self._common_error(_Failure(InputError, _OUT_OF_STEP))
        return bool(self._agreed[_FLAG])

    def first_problem(self, problem: str | None) -> str | None:
        """Return the first of the ranks' problems. One that keeps the others from ever getting here ends the job."""
        if not self._wait_for(self._begin_agreement(False, False, "problems"), _PATIENCE if problem else float("inf")):
            self._abort(_Failure(DeviceError, str(problem)))
        self._agreed_flag()
        return next(filter(None, self._objects.allgather(problem)), None)

    def _common_error(self, own: _Failure | None) -> BaseException:
        """Return the error of the first rank that failed. The message names the rank, unless all failed alike."""
        failures = self._objects.allgather(own)
        self._all_know_of_failure = self._depth > 0
        rank, first = next((rank, failure) for rank, failure in enumerate(failures) if failure)
        is_general = all(failure == first for failure in failures) or first.kind is KeyboardInterrupt
        return first.kind(first.message if is_general else f"on rank {rank}: {first.message}")

    def _abort(self, failure: _Failure) -> NoReturn:
        complain(f"on rank {self.rank}: {failure.message or 'interrupted'}")
        self._comm.Abort(FAILED)

    @contextmanager
    def together(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            if self._depth == 1:
                self.any(False)
        except (Exception, KeyboardInterrupt) as error:
            if self._depth > 1 or self._all_know_of_failure:
                raise
            failure = _Failure.of(error)
            if not self._is_in_step or not self._wait_for(self._begin_agreement(False, has_failed=True), _PATIENCE):
                self._abort(failure)
            raise self._common_error(failure) from error
        finally:
            self._depth -= 1
            if self._depth == 0:
                self._all_know_of_failure = False

    @contextmanager
    def _collective(self, name: str, nbytes: int | None = None) -> Iterator[None]:
        self.any(False, name)
        with self._communicating(name, nbytes=nbytes):
            yield

    # Collectives

    def _reduced(self, values: np.ndarray, operation: MPI.Op, name: str) -> np.ndarray:
        result = np.array(values, order="C")
        with self._collective(name, result.nbytes):
            self._wait_for([self._comm.Iallreduce(MPI.IN_PLACE, result, operation)])
        return result

    def total(self, values: np.ndarray, name: str = "totals") -> np.ndarray:
        return self._reduced(values, MPI.SUM, name)

    def greatest(self, values: np.ndarray, name: str = "totals") -> np.ndarray:
        return self._reduced(values, MPI.MAX, name)

    def stacked(self, values: np.ndarray, name: str) -> np.ndarray:
        """Return every rank's array, stacked along a new first axis. All must have the same shape."""
        own = np.ascontiguousarray(values)
        result = np.empty((self.size, *own.shape), own.dtype)
        with self._collective(name, own.nbytes):
            self._wait_for([self._comm.Iallgather(own, result)])
        return result

    def allgather(self, item: Any, name: str = "gather") -> list[Any]:
        with self._collective(name):
            return list(self._objects.allgather(item))

    def gather(self, item: Any, root: int = 0) -> list[Any] | None:
        with self._collective("gather"):
            return self._objects.gather(item, root)

    def bcast(self, item: Any, root: int = 0) -> Any:
        with self._collective("broadcast"):
            return self._objects.bcast(item, root)

    # Messages between pairs of ranks. Each mapping gives an array of 64-bit words for a rank.

    def start_transfer(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> Transfer:
        """Start the messages. An agreement must come just before this, or between this and `finish_transfer`."""
        requests = [self._comm.Irecv(words, rank) for rank, words in receives.items()]
        requests += [self._comm.Isend(words, rank) for rank, words in sends.items()]
        return Transfer(requests, sum(words.nbytes for words in sends.values()))

    def finish_transfer(self, transfer: Transfer, name: str) -> None:
        with self._communicating(name, nbytes=transfer.nbytes):
            self._wait_for(transfer.requests)

    def transfer(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray], name: str) -> None:
        """Start a transfer and finish it. An agreement must come just before."""
        with self._communicating(name, nbytes=sum(words.nbytes for words in sends.values())):
            self._wait_for(self.start_transfer(sends, receives).requests)

    # Devices

    def choose_device(self, name: "str | wp.Device | None") -> wp.Device:
        """Unless one card is named, the ranks of a machine take its cards in turn."""
        device = select_device(name)
        if device.is_cuda and (name is None or (isinstance(name, str) and name == "cuda")):
            device = wp.get_cuda_device(self._machine.rank % wp.get_cuda_device_count())
        kinds: Sequence[bool] = self.allgather(device.is_cuda)
        if len(set(kinds)) > 1:
            raise InputError(
                f"rank {kinds.index(True)} has a GPU and rank {kinds.index(False)} has none, and the two round "
                "differently. Give every rank a GPU, or use --device cpu."
            )
        return device

    def ranks_on(self, device: wp.Device) -> int:
        own = device.uuid if device.is_cuda else "cpu"
        with self._collective("devices"):
            return int(self._machine.allgather(own).count(own))

    def usable_memory(self, device: wp.Device) -> int:
        sharing = self.ranks_on(device)
        return int(self.stacked(np.array(usable_memory(device) // sharing), "devices").min())

    @contextmanager
    def first_on_each_machine(self) -> Iterator[None]:
        if self._machine.rank > 0:
            self.any(False)
        yield
        if self._machine.rank == 0:
            self.any(False)
