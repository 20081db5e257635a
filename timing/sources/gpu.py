"""Chooses how the GPU is observed: through CUPTI, or else through Warp and events. Other profilers force a switch."""

import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from threading import get_ident
from time import perf_counter_ns as now

from timing.clocks import driver
from timing.clocks.markers import Marker
from timing.sources import cupti, native, warp_cuda, warp_graphs
from timing.sources.calls import Activity, Call, Kind
from timing.sources.cupti_library import Unavailable
from timing.sources.event_pairs import EventPairs
from timing.sources.libraries import other_gpu_libraries, torch_on_gpu, warp_runtime
from timing.sources.profilers import TORCH_PROFILER, announce_profilers, injected_profiler
from timing.sources.protocol import CallSink, Source, locks
from timing.support.errors import DeviceError
from timing.support.patches import Patches

# Each try to take CUPTI from an unknown profiler pauses the program, so the time between tries doubles.
_RETRY_NS, _LONGEST_RETRY_NS = 1_000_000_000, 30_000_000_000
# torch.profiler can leave CUPTI unable to time one of the program's threads, until CUPTI is restarted. A restart leaks
# about 7 MB, so after this many there is another only when a thread's work has been lost.
_PRECAUTIONARY_RESTARTS = 8


class GpuCalls(Source):
    def __init__(self) -> None:
        super().__init__()
        self.subscription: cupti.Subscription | None = None
        self.pairs = EventPairs()
        self.sees_warp = False
        self.why_no_cupti = ""
        self.periods_without_cupti: list[list[float]] = []
        """Each period is a start and an end, which is infinite while the period lasts."""
        self.changeovers: list[list[float]] = []
        """The periods between stopping CUPTI and wrapping Warp's calls, in which other threads may launch unseen."""
        self._native: native.Listener | None = None
        self._patches = Patches()
        self._running_profiler: str | None = None
        self._next_try = math.inf
        self._restarts, self._is_restart_due = 0, False
        self._is_stopped = self._was_stopped_for_fork = self._prefers_events = False

    @property
    def misses_work(self) -> bool:
        """Whether the program may launch work that no source sees."""
        return self.subscription is None and self.would_miss_work

    @property
    def would_miss_work(self) -> bool:
        """Whether the program may launch unseen work whenever there is no CUPTI."""
        return bool(other_gpu_libraries()) or not warp_cuda.knows_this_warp()

    # Starting and stopping.

    def attach(self, sink: CallSink) -> None:
        with locks.collecting:
            super().attach(sink)
            self.retry_cupti()
            self._apply_sink_options()
            self._note_source(sink)

    def detach(self, sink: CallSink, now: int) -> int:
        with locks.collecting:
            complete_until = super().detach(sink, now)
            self._apply_sink_options()
            return complete_until

    def start(self) -> None:
        self.pairs, self.periods_without_cupti, self._is_stopped = EventPairs(), [], False
        self.changeovers, self._prefers_events = [], False
        with suppress(OSError):  # The timer can do without the listener.
            if listener := native.load_listener():
                driver.call_and_wait = listener.call_and_wait
        announce_profilers(self._give_way, self._take_back)
        self._choose()

    def stop(self) -> None:
        self._patches.undo()
        self._unsubscribe()
        self._is_stopped = True

    def _choose(self) -> None:
        """Subscribe to CUPTI if that can be done, and wrap Warp's calls to suit."""
        self._next_try = math.inf
        try:
            self.subscription = subscription = self._subscribe()
        except Unavailable as reason:
            self.why_no_cupti = str(reason)
            if not self.periods_without_cupti or self.periods_without_cupti[-1][1] < math.inf:
                self.periods_without_cupti.append([now(), math.inf])
            if isinstance(reason, cupti.AlreadySubscribed):
                time_without = now() - self.periods_without_cupti[-1][0]
                self._next_try = now() + min(_RETRY_NS + time_without, _LONGEST_RETRY_NS)
        else:
            self._native = subscription.listener
            for period in self.periods_without_cupti[-1:]:
                period[1] = min(period[1], now())
        self._apply_sink_options()
        self.watch_warp()

    def _subscribe(self) -> cupti.Subscription:
        if os.environ.get("TIMING_CUPTI") == "0":
            raise Unavailable("TIMING_CUPTI is 0")
        if profiler := self._running_profiler or injected_profiler():
            raise Unavailable(f"it gave way to {profiler}")
        if self._prefers_events:
            raise Unavailable("this CUPTI is older than 13.0 Update 1, and would slow the program's graphs")
        if self._is_restart_due or (self._native and self._native.has_stuck_thread.value):
            self._restarts, self._is_restart_due = self._restarts + 1, False
            _restart_cupti()
        try:
            return cupti.Subscription()
        except cupti.AlreadySubscribed:
            if not _restart_cupti():
                raise
        return cupti.Subscription()

    def _unsubscribe(self) -> None:
        subscription, self.subscription = self.subscription, None
        if subscription:
            subscription.close()

    def _apply_sink_options(self) -> None:
        wants_kernels = any(sink.wants_kernels for sink in self.sinks)
        # A gate would show among a profiler's kernels. With blocking launches, the host could not go on to open it.
        is_unwanted = wants_kernels or self._running_profiler or injected_profiler() or _launches_block()
        self.pairs.has_gates = all(sink.allows_gates for sink in self.sinks) and not is_unwanted
        if self.subscription:
            self.subscription.keep_kernels(wants_kernels)

    def _change_to_events(self) -> None:
        if self.subscription:
            with suppress(DeviceError):  # Work that has not finished by the end would have no time.
                for marker in self.subscription.mark_launches(0, ()):
                    marker.wait()
            since, has_other_threads = now(), self.subscription.has_launched(0, [get_ident()])
            self.periods_without_cupti.append([since, math.inf])
            try:
                self._unsubscribe()
            finally:
                self._choose()
                if has_other_threads:
                    self.changeovers.append([since, now()])

    def _needs_cupti(self) -> bool:
        """Whether events would not do. PyTorch counts from its import, since it may start CUDA at any time."""
        return self.would_miss_work or "torch" in sys.modules or any(sink.wants_kernels for sink in self.sinks)

    def _leave_old_cupti(self) -> None:
        """Change to events if they can time all of the program's work, since an old CUPTI slows every graph."""
        subscription = self.subscription
        if not subscription or subscription.is_good_for_graphs or self._needs_cupti():
            return
        if not subscription.listener.captures.value:  # Leaving waits for the device, which would break a capture.
            with locks.collecting:
                self._prefers_events = True
                self._change_to_events()

    def watch_warp(self) -> None:
        """Wrap Warp's calls to suit the present source. Call this again when Warp has started."""
        self._patches.undo()
        knows_warp = bool(self.sinks) and warp_cuda.knows_this_warp()
        self.sees_warp = knows_warp or self.subscription is not None
        if knows_warp and self.subscription:
            warp_graphs.time_warps_graphs(self._patches, self.pairs, self.subscription.listener, self._leave_old_cupti)
        elif knows_warp:
            warp_cuda.wrap_warps_calls(self._patches, self.pairs)
        for sink in self.sinks:
            self._note_source(sink)

    def _note_source(self, sink: CallSink) -> None:
        reason = self.why_no_cupti
        if self.subscription:
            sink.note_conditions(source="CUPTI", unseen=None)
        elif self.sees_warp:
            unseen = f"the launches and waits of libraries other than Warp ({reason})"
            sink.note_conditions(source="Warp's calls", unseen=unseen, why_no_cupti=reason)
        else:
            version = warp_runtime() and sys.modules["warp"].__version__
            unknown = f", and its adapter does not know Warp {version}" if version else ""
            unseen = f"any launch or wait ({reason}{unknown})"
            sink.note_conditions(source="nothing", unseen=unseen, why_no_cupti=reason)

    # Other users of CUPTI.

    def _give_way(self, profiler: str) -> None:
        with locks.collecting:
            self._running_profiler = profiler
            self._is_restart_due |= profiler == TORCH_PROFILER and self._restarts < _PRECAUTIONARY_RESTARTS
            self._change_to_events()
            if self._native:
                cupti.restore_clock(self._native)

    def _take_back(self) -> None:
        with locks.collecting:
            self._running_profiler = None
            if self.sinks and not self.subscription:
                self._choose()

    def retry_cupti(self) -> None:
        """Take CUPTI back if it is free or needed again. Only the program's own threads may call this."""
        if self._prefers_events and self._needs_cupti():
            with locks.collecting:
                self._prefers_events = False
                if not self.subscription:  # Another thread may have come first.
                    self._choose()
        elif now() > self._next_try:  # A profiler that the timer does not know may have let go.
            self._take_back()

    def before_fork(self) -> None:
        """Shut CUPTI down if CUDA has not started. The child may use CUDA, and would hang without CUPTI's thread."""
        if self.subscription and not driver.is_started():
            with locks.collecting:
                self._unsubscribe()
                cupti.shut_down()
                self._was_stopped_for_fork = True

    def after_fork_in_parent(self) -> None:
        if self._was_stopped_for_fork:
            self._was_stopped_for_fork = False
            self._take_back()

    def after_fork_in_child(self) -> None:
        self.forget_sinks()
        self._patches.undo()
        self.subscription, self._was_stopped_for_fork = None, False
        if self._native:
            self._native.reset(True)

    # What the sinks get.

    def gather(self, ready: list[Call], until: int, is_urgent: bool) -> int:
        activities: list[Activity] = []
        known, launches_block = len(ready), _launches_block()
        if (listener := self._native) is not None:
            if self.subscription:
                if is_urgent:
                    listener.flush(False)
                self.subscription.free_stuck_records()
                until = min(until, listener.complete_until.value)
            need_no_change = len(self.sinks) == 1 and not (launches_block or self.pairs.has_unread)
            packed_calls = self.sinks[0].packed_calls if need_no_change else None
            listener.move_calls(ready if packed_calls is None else packed_calls)
            if self.pairs.has_unread:
                self.pairs.note_first_kernels(ready[known:])
            activities = listener.take_kernels()
            if listener.has_slowed_graphs.value:
                listener.has_slowed_graphs.value = False
                for sink in self.sinks:
                    sink.note_conditions(graph_tracing="kernel by kernel")
        first_unread = self.pairs.gather(ready, activities, until if self.subscription else None, self._is_stopped)
        if launches_block:
            ready += _waits_in_launches(ready[known:])
        if activities:
            self.give_kernels(activities, on_gpu=True)
        return until if first_unread is None else min(until, first_unread - 1)

    def gaps_in_kernels(self) -> list[str]:
        """Why a table of kernels may lack some that ran. Ask before detaching."""
        gaps = []
        if self.periods_without_cupti and self._native and self.would_miss_work:
            gaps.append(f"it lacks other libraries' kernels from a part of the run, when {self.why_no_cupti}")
        if self.subscription and self.subscription.lost_records():
            gaps.append(f"CUPTI lost {self.subscription.lost_records():,} of its records")
        if self.subscription and self.subscription.listener.older_graphs.value:
            gaps.append(
                "a graph was built before kernel timing began, and CUPTI undercounts the loops in such a graph; "
                "open the recorder before the graph's first launch"
            )
        return gaps

    # Waiting. Each method is about what any thread but the `others` has launched, from `since` on.

    def has_launched(self, since: int, others: Sequence[int]) -> bool:
        subscription = self.subscription
        return subscription.has_launched(since, others) if subscription else bool(self.pairs.launched(since, others))

    def mark_launches(self, since: int, others: Sequence[int]) -> Sequence[Marker]:
        subscription = self.subscription
        return subscription.mark_launches(since, others) if subscription else self.pairs.launched(since, others)

    def wait_for_launches(self, since: int, others: Sequence[int]) -> None:
        subscription = self.subscription
        if not (subscription and subscription.launches_finish_soon(since, others)):
            for marker in self.mark_launches(since, others):
                marker.wait()


def _restart_cupti() -> bool:
    """Restart CUPTI, and return whether that was done.

    PyTorch's profiler never unsubscribes by itself, and is the only one known to survive a restart.
    """
    return bool(torch_on_gpu()) and "cupti.cupti" not in sys.modules and cupti.shut_down_if_idle()


def _launches_block() -> bool:
    return os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0")


def _waits_in_launches(calls: list[Call]) -> list[Call]:
    """Return a wait for each launch, since with `CUDA_LAUNCH_BLOCKING` a launch also waits for its work."""
    launches = (call for call in calls if call.kind in (Kind.LAUNCH, Kind.GRAPH) and call.work_start < call.end)
    return [Call(Kind.WAIT, call.thread, max(call.start, call.work_start), call.end) for call in launches]


gpu_calls = GpuCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=gpu_calls.before_fork,
        after_in_parent=gpu_calls.after_fork_in_parent,
        after_in_child=gpu_calls.after_fork_in_child,
    )
