"""Has the solvers of one process take turns, if a program calls them from several Python threads.

Warp records one CPU graph at a time, for the whole process. While one thread captures a frame, another's launches would
be recorded in that graph, and would not run.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import warp as wp

Method = TypeVar("Method", bound=Callable[..., Any])

_turn = threading.RLock()


def _turn_on(device: wp.Device | None) -> AbstractContextManager[Any]:
    """A GPU's solver takes no turn, since it would hold the others up for as long as it waits for its card."""
    return nullcontext() if device is not None and device.is_cuda else _turn


@contextmanager
def using(device: wp.Device) -> Iterator[None]:
    """Wait for this thread's turn, and make the device Warp's current one."""
    with _turn_on(device), wp.ScopedDevice(device):
        yield


def in_turn(method: Method) -> Method:
    """Decorate a solver's method, or its constructor, to wait for this thread's turn."""

    @functools.wraps(method)
    def waiting(solver: Any, *arguments: Any, **options: Any) -> Any:
        with _turn_on(getattr(solver, "device", None)):
            return method(solver, *arguments, **options)

    return cast(Method, waiting)


def _after_fork() -> None:
    """A child lacks the thread whose turn it may have been."""
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
