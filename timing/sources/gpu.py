"""Chooses how GPU calls are observed: through CUPTI, or else through Warp, or else not at all."""

import os
from collections.abc import Callable
from dataclasses import replace

import warp as wp

from timing.sources import cupti, warp_cuda
from timing.sources.profilers import announce_profilers, injected_profiler
from timing.sources.protocol import Listener, Source, Visibility


class GpuCalls(Source):
    def __init__(self) -> None:
        super().__init__()
        self.subscription: cupti.Subscription | None = None
        self.no_cupti = ""
        """Why there is no subscription."""
        self.before_giving_way: list[Callable[[str], None]] = []
        self._adapter: warp_cuda.WarpCalls | None = None
        self._visibility = Visibility("nothing")

    def attach(self, listener: Listener) -> None:
        super().attach(listener)
        if self.subscription:
            self.subscription.listen(events=listener.clock.gated)
        self._send_visibility(listener)

    def start(self) -> None:
        if profiler := injected_profiler():
            self._fall_back(f"it gave way to {profiler}", profiled=True)
            return
        try:
            self.subscription = cupti.Subscription(self)
        except cupti.Taken:
            self._fall_back("it gave way to another profiler, which holds CUPTI", profiled=True)
        except cupti.Unavailable as reason:
            self._fall_back(str(reason), profiled=False)
        else:
            self._visibility = Visibility("CUPTI")
            announce_profilers(self._give_way)

    def _fall_back(self, reason: str, profiled: bool) -> None:
        self.no_cupti = reason
        ungated = "profiled" if profiled else None  # a gate would show in the profiler's results
        if warp_cuda.knows_this_warp():
            self._adapter = warp_cuda.WarpCalls(self)
            unseen = f"the launches and waits of libraries other than Warp ({reason})"
            self._visibility = Visibility("Warp's calls", unseen=unseen, ungated=ungated)
        else:
            unseen = f"any launch or wait ({reason}, and its adapter does not know Warp {wp.__version__})"
            self._visibility = Visibility("nothing", sees_launches=False, unseen=unseen, ungated=ungated)

    def _send_visibility(self, listener: Listener) -> None:
        launches_block = os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0")
        listener.set_visibility(
            replace(self._visibility, ungated="launches block") if launches_block else self._visibility
        )

    def _give_way(self, profiler: str) -> None:
        with self._changing:
            if self.subscription is None or not self.listeners:
                return
            for stop_using_cupti in list(self.before_giving_way):
                stop_using_cupti(profiler)
            self.stop()
            self._fall_back(f"it gave way to {profiler}", profiled=True)
            for listener in self.listeners:
                self._send_visibility(listener)

    def stop(self) -> None:
        for observer in (self.subscription, self._adapter):
            if observer:
                observer.close()
        self.subscription = self._adapter = None


# It is made here because a module runs only once, however many threads ask for it at the same time.
of_this_process = GpuCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=of_this_process.forget_listeners)
