"""Launches the same work for every world, as one graph."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial

import warp as wp

from warp_examples.core import launching
from warp_examples.core.threads.launches import Threads
from warp_examples.dem.worlds.world import World
from warp_examples.errors import InputError
from warp_examples.stepping.merging.program import MergedProgram


class Together:
    """`launch_for(number)` launches one world's work. It is called again only when that world's graphs are outdated.

    That method is held weakly, so that dropping its owner frees the device's memory at once.
    """

    def __init__(self, worlds: Sequence[World], launch_for: Callable[[int], None]) -> None:
        self._plan, self._launch_for = worlds[0]._plan, weakref.WeakMethod(launch_for)
        self._counters = [world._engine.unattended for world in worlds]
        self._versions = [-1] * len(worlds)
        self._tapes: list[launching.Tape] = [[] for _ in worlds]
        self._program: MergedProgram | None = None
        self._graph: wp.Graph | None = None
        self._captured: list[MergedProgram] = []
        """The programs whose tables a user's graph may refer to."""

    def prepare(self) -> None:
        """Follow any world that has changed its kernels or its arrays. Only then does this allocate or wait."""
        versions = [counter.graph_version for counter in self._counters]
        if versions == self._versions:
            return
        if self._plan.merges:
            if self._plan.device.is_capturing:
                raise InputError("the worlds must be set up before a graph is captured. Run the same calls once before")
            for number, version in enumerate(versions):
                if version != self._versions[number]:
                    self._tapes[number] = launching.taped(partial(self._launch_one, number))
            self._program = MergedProgram(self._tapes, Threads(self._plan.threads))
        self._versions, self._graph = versions, None

    def launch(self) -> None:
        """The worlds' device must be Warp's current one."""
        self.prepare()
        if self._plan.device.is_capturing:
            if self._program and self._program not in self._captured:
                self._captured.append(self._program)
            self._launch_kernels()
            return
        if self._graph is None:
            with wp.ScopedCapture() as capture:
                self._launch_kernels()
            self._graph = capture.graph
        wp.capture_launch(self._graph)

    def _launch_kernels(self) -> None:
        if self._program:
            self._program.launch()
        else:
            for number in range(len(self._counters)):
                self._launch_one(number)

    def _launch_one(self, number: int) -> None:
        launch_for = self._launch_for()
        assert launch_for is not None
        launch_for(number)
