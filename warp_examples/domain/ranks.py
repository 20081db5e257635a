"""The operations that the ranks of a run do together. `Ranks` serves one process, and `mpi.py` several."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import warp as wp

from timing.clocks.devices import select_device
from warp_examples.core.memory import usable_memory

if TYPE_CHECKING:
    import timing


AddUp = Callable[[wp.array], None]
"""Replaces each 64-bit whole number of a device array by the total of all ranks'."""


class RankError(RuntimeError):
    """An unexpected error on another rank. The message has its traceback."""


class Ranks:
    """Every rank must call these methods, in the same order. `name` labels the call in the timing log."""

    rank = 0
    size = 1
    on_machine = 1
    """How many ranks share this machine, and so its memory."""
    recorder: "timing.Recorder | None" = None
    """Records the time that the ranks take to communicate."""

    @contextmanager
    def recorded_by(self, recorder: "timing.Recorder") -> Iterator[None]:
        self.recorder = recorder
        try:
            yield
        finally:
            self.recorder = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """An exception inside this block on any rank is raised on all of them."""
        yield

    def any(self, flag: bool, name: str = "agree") -> bool:
        return flag

    def total(self, values: np.ndarray, name: str = "totals") -> np.ndarray:
        """The sum of every rank's array."""
        return values

    def add_up(self, wholes: wp.array) -> None:
        """An `AddUp` that goes through the host, and so waits for the device."""
        wholes.assign(self.total(wholes.numpy()))

    def greatest(self, values: np.ndarray, name: str = "totals") -> np.ndarray:
        """The largest of every rank's array, element by element."""
        return values

    def allgather(self, item: Any, name: str = "gather") -> list[Any]:
        return [item]

    def gather(self, item: Any, root: int = 0) -> list[Any] | None:
        """Every rank's item on `root`, and None on the others."""
        return [item]

    def bcast(self, item: Any, root: int = 0) -> Any:
        return item

    def choose_device(self, name: "str | wp.Device | None") -> wp.Device:
        return select_device(name)

    def ranks_on(self, device: wp.Device) -> int:
        """How many ranks share this card, or this machine's CPU."""
        return 1

    def usable_memory(self, device: wp.Device) -> int:
        """What every rank can have of its device [bytes]."""
        return usable_memory(device)

    @contextmanager
    def first_on_each_machine(self) -> Iterator[None]:
        """One rank of each machine runs the block before the rest do, so that it can fill a cache for them."""
        yield
