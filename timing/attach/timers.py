"""Follows the program's timers as they open and close, and makes the waits of sync mode after them."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import get_ident
from time import perf_counter_ns as now

from timing.attach.cutter import Action, Mark
from timing.attach.observer import Observer
from timing.log.stretches.names import is_step, without_numbers
from timing.recording.devices.brackets import Brackets, current_stream
from timing.sources.gpu import gpu_calls

_MOST_BOUNDARIES_A_FRAME = 200
_REPEATS = 3
_MOST_INACTIVE_TIMERS = 16


@dataclass(eq=False)
class Timer:
    name: str
    is_running: Callable[[], object]
    """Returns something false once the timed code has ended, even if a Ctrl-C kept `end` from being called."""
    number: int
    boundaries_before: int
    inactive_inside: int = 0


@dataclass
class _Thread:
    timers: list[Timer] = field(default_factory=list)
    boundaries: int = 0
    waited_until: int = 0
    brackets: Brackets = field(default_factory=Brackets)


class Timers:
    """`chosen_frame` is the value of `--frame`."""

    def __init__(self, observer: Observer, chosen_frame: str | None) -> None:
        self._observer, self._chosen_frame = observer, chosen_frame
        self._waits = observer.start.is_sync and observer.watches_gpu
        self._local = threading.local()
        self._with_timers: set[int] = set()
        """The threads that have opened a timer. Each of them waits for its own work."""
        self._numbers = itertools.count()
        self._short_timers: Counter[str] = Counter()
        """How often each timer has ended soon enough to be a frame or a part of one."""
        self._crowded_steps: set[str] = set()

    @property
    def _thread(self) -> _Thread:
        if not hasattr(self._local, "thread"):
            self._local.thread = _Thread()
        return self._local.thread  # type: ignore[no-any-return]

    def skips_inactive_timer(self) -> bool:
        """Whether an inactive timer that begins now is one of so many in a step that timing them would distort it."""
        steps = [timer for timer in self._thread.timers if is_step(timer.name)]
        if not steps or self._chosen_frame:
            return False
        steps[-1].inactive_inside += 1
        return without_numbers(steps[-1].name) in self._crowded_steps

    def begin(self, name: str, is_running: Callable[[], object]) -> Timer:
        thread = self._thread
        for abandoned in [timer for timer in thread.timers if not timer.is_running()]:
            self.end(abandoned)
        timer = Timer(name, is_running, next(self._numbers), thread.boundaries)
        self._with_timers.add(get_ident())
        self._mark(thread, Action.OPENS_TIMER, [*thread.timers, timer])
        return timer

    def end(self, timer: Timer, reading_ms: float | None = None) -> None:
        """End a timer. `reading_ms` is what the program's own timer read, if it was active."""
        thread = self._thread
        while timer in thread.timers:  # Timers inside it that were left open end with it.
            last = thread.timers[-1]
            if self._is_frame_sized(thread, last, repeats=0):
                self._short_timers[without_numbers(last.name)] += 1
            if last.inactive_inside > _MOST_INACTIVE_TIMERS:
                self._crowded_steps.add(without_numbers(last.name))
            self._mark(thread, Action.CLOSES_TIMER, thread.timers[:-1], reading_ms if last is timer else None)
        # With no GPU the records are at hand, so a program that is killed loses none of its frames.
        if not thread.timers and not self._observer.watches_gpu:
            self._observer.send_now()

    @contextmanager
    def in_timers_code(self) -> Iterator[None]:
        self._observer.marks.append(Mark(now(), get_ident(), Action.ENTERS_TIMERS_CODE))
        try:
            yield
        finally:
            self._observer.marks.append(Mark(now(), get_ident(), Action.LEAVES_TIMERS_CODE))

    def close_bracket(self) -> None:
        """End the bracket before a timer stops. If the timer waits for the device, the host's waking is not work."""
        self._thread.brackets.close()

    def after_graph(self) -> None:
        """Note a graph launch of Warp's. Sync mode waits for it, unless it is inside a frame."""
        thread = self._thread
        thread.boundaries += 1
        if wait_start := self._wait_unless_inside(thread, thread.timers):
            self._observer.marks.append(Mark(now(), get_ident(), Action.WAITED, wait_start))

    def _is_frame_sized(self, thread: _Thread, timer: Timer, repeats: int = 1) -> bool:
        """Whether the timer is short enough to be a frame, and has been so at least `repeats` times before."""
        is_short = thread.boundaries - timer.boundaries_before <= _MOST_BOUNDARIES_A_FRAME
        return is_short and self._short_timers[without_numbers(timer.name)] >= repeats

    def _wait_unless_inside(self, thread: _Thread, timers: list[Timer]) -> int:
        """Wait for the launches, unless that would change an open timer's reading. Return when the wait began, or 0."""
        if not self._waits or any(self._is_frame_sized(thread, timer) for timer in timers):
            return 0
        start, since, others = now(), thread.waited_until, list(self._with_timers - {get_ident()})
        thread.waited_until = start
        if not gpu_calls.has_launched(since, others):
            return 0
        gpu_calls.wait_for_launches(since, others)
        if not others:
            thread.brackets.wait_for_other_streams()
        return start

    def _mark(self, thread: _Thread, action: Action, timers: list[Timer], reading_ms: float | None = None) -> None:
        """Record that a timer opens or closes. `timers` are the ones that are open from now on."""
        must_bracket = self._observer.watches_gpu and not gpu_calls.subscription
        thread.brackets.close()
        wait_start = 0
        try:
            wait_start = self._wait_unless_inside(thread, timers[: len(thread.timers)])
        finally:
            thread.timers = timers
            thread.boundaries += 1
            is_in_frame = self._chosen_frame != "graph" and any(
                self._is_frame_sized(thread, t, _REPEATS) for t in timers
            )
            names = tuple([(timer.name, timer.number) for timer in timers])
            self._observer.marks.append(Mark(now(), get_ident(), action, wait_start, names, reading_ms, is_in_frame))
        if must_bracket:
            gpu_calls.retry_cupti()
            if timers and (stream := current_stream()):
                thread.brackets.open(stream)
