"""Listens to a whole process, and writes its stretches to the log from a thread of its own."""

from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from threading import get_ident
from time import perf_counter_ns as now
from time import sleep

from timing.attach.cutter import Cutter, Mark
from timing.attach.stretch_log import StretchLog
from timing.clocks import driver
from timing.recording.account import Account, History
from timing.recording.books import Books
from timing.recording.devices.brackets import was_without_cupti
from timing.recording.frames import Frame
from timing.recording.kernels import ON_THE_CPU, on_the_gpu
from timing.recording.statement import Statement
from timing.sources.calls import Call, Kind, card_of
from timing.sources.conditions import Conditions
from timing.sources.garbage import GarbageClock
from timing.sources.gpu import gpu_calls
from timing.sources.host import host_calls
from timing.sources.libraries import warp_runtime
from timing.sources.protocol import UNEDITED, Claim, locks
from timing.sources.ticker import Ticker
from timing.support.units import MS

_PAUSE_S = 0.05
# The thread works in short turns, so that none of the program's frames goes without the GIL for long.
_TURN_NS, _PAUSE_BETWEEN_TURNS_S = 300_000, 0.003
_FAR_BEHIND_NS = 1_000_000_000
_CALLS_A_STEP = 256
_NOTICEABLE_NS = 50_000
_SETTLING_TRIES = 200
_KIND_AND_THREAD = itemgetter(0, 1)


class Observer(Books):
    """The `Listener` of `timing run`."""

    def __init__(self, log: StretchLog, is_sync: bool, kernels: bool, may_use_gpu: bool) -> None:
        self.watches_gpu = may_use_gpu and driver.library() is not None
        sources = (gpu_calls, host_calls) if self.watches_gpu else (host_calls,)
        super().__init__(sources, History(now(), is_queued=True, is_sync=is_sync), Conditions(None), kernels)
        self.marks: deque[Mark] = deque()
        """Any thread may add to this."""
        self.card: driver.Card | None = None
        """The card of the first work on a GPU."""
        self.kernel_timing = ON_THE_CPU
        self.log = log
        self._cutter = Cutter(get_ident(), self.history.origin, self._write)
        self._garbage = GarbageClock(now)
        self._has_timers = False
        with ExitStack() as closing:
            closing.callback(self._garbage.close)
            closing.callback(self.conditions.close)
            closing.callback(self.detach, now)
            if self.watches_gpu:
                self.conditions.prepare_to_watch()
            self.attach()
            closing.callback(Ticker(self._tick, _PAUSE_S).close)
            self._closing = closing.pop_all()

    def claim(self, thread: int, time: int) -> Claim:
        return Claim(UNEDITED)

    def busy_threads(self) -> Iterable[int]:
        return ()

    def watch_warp(self) -> None:
        """The program has started Warp."""
        with locks.collecting:
            host_calls.watch_warp()
            if self.watches_gpu:
                gpu_calls.watch_warp()

    def _tick(self) -> float:
        start = now()
        is_done = self.write_finished(start, deadline=start + _TURN_NS)
        return _PAUSE_S if is_done else _PAUSE_BETWEEN_TURNS_S

    def write_finished(self, start: int, deadline: float = float("inf")) -> bool:
        """Write the stretches whose work is known, and return whether that was done by the deadline."""
        # A finalizer or a signal handler can get here in the middle of this thread's own bookkeeping.
        if locks.collecting._is_owned():  # type: ignore[attr-defined]  # `threading.Condition` relies on it too.
            return True
        with locks.collecting:
            is_done = self._cut_until(self.collect_calls(start, is_urgent=False), deadline)
            if now() - start > _NOTICEABLE_NS:
                host_calls.report(Kind.BOOKKEEPING, start)
            if is_done or now() - self.log.flushed_at > _FAR_BEHIND_NS:
                self.log.write(*self.lines.take())
                self.log.flush()
        return is_done

    def _cut_until(self, time: int, deadline: float) -> bool:
        calls, marks, cutter = self.calls, self.marks, self._cutter
        while True:
            mark = marks[0] if marks and marks[0].time <= time else None
            if count := min(self.count_until(mark.time if mark else time), _CALLS_A_STEP):
                step = calls[:count]
                del calls[:count]
                self._cut_calls(step)
                reached = step[-1].end
            elif mark:
                cutter.add_mark(marks.popleft())
                self._has_timers, reached = True, mark.time
            else:
                cutter.catch_up(time)
                return True
            if now() > deadline and time - reached < _FAR_BEHIND_NS:
                return False

    def _cut_calls(self, calls: list[Call]) -> None:
        for (kind, _), alike in groupby(calls, _KIND_AND_THREAD):
            if kind == Kind.LAUNCH:
                self._cutter.add_launches(list(alike))
            else:
                for call in alike:
                    self._cutter.add_call(call)

    def _write(self, stretch: Frame, calls: list[Call]) -> None:
        history = self.history
        if self.card is None and (first := next((call for call in calls if call.work_end), None)):
            self._note_card(card_of(first.stream))
        account = Account(stretch, calls, history)
        statement = Statement(account)
        record = statement.record
        record.update(record.pop("values"))
        if edges := statement.cpu_edges:  # This is `execute` only if the program turns out to use no GPU.
            record["cpu_ms"] = (sum(edges[1::2]) - sum(edges[::2])) / MS
            record["cpu_busy_ms"] = history.cpu_busy.uncovered(edges) / MS  # Here threads count once.
            history.cpu_busy.add(edges)
        if self._garbage.has_any:
            record["gc_ms"] = self._garbage.take(stretch.start, stretch.end) / MS
        # Inside timers, sync mode also waits for the work that it cannot hear.
        if self.watches_gpu and not (history.is_sync and self._has_timers):
            record["unseen"] = record.get("unseen") or int(was_without_cupti(stretch.start, stretch.end))
        self.log.write({key: value for key, value in record.items() if value})
        self.enter(statement, account.busy_until())
        for scope in stretch.scopes:
            scope.owner = None

    def _note_card(self, ordinal: int) -> None:
        self.card = card = driver.describe_card(ordinal)
        self.conditions.watch_card(card)
        description = {"device": card.alias, "device_name": card.name, "queued": True, "emulated": False}
        self.log.write({"type": "gpu", **description}, self.conditions.record)

    def abandon(self) -> None:
        """In a forked child: let go of the parent's log, and touch nothing else."""
        self._garbage.close()
        self.log.abandon()

    def close(self) -> None:
        """Wait for the device, write every thread's last stretch, and stop listening."""
        end = now()
        try:
            if self.watches_gpu:
                self._wait_for_device(end)
        finally:
            self.kernel_timing = on_the_gpu() if self.watches_gpu else ON_THE_CPU
            self._closing.close()
            with locks.collecting:
                self._cut_until(now(), float("inf"))
                self._cutter.finish(end)
                self._note_what_was_unseen()
                self.log.write(*self.lines.take())
                self.log.close(self.conditions.record)

    def _wait_for_device(self, end: int) -> None:
        for marker in gpu_calls.mark_launches(0, ()):
            while not marker.is_done():  # Asking now and then lets Ctrl-C through.
                sleep(0.001)
        for _ in range(_SETTLING_TRIES):
            with locks.collecting:
                if self.collect_calls(end, is_urgent=True) >= end:
                    return
            sleep(0.001)

    def _note_what_was_unseen(self) -> None:
        if not driver.is_started():
            self.note_conditions(source=None, unseen=None, why_no_cupti=None)
        if self.card is None and warp_runtime() and not host_calls.sees_kernels:
            self.note_conditions(source="nothing", unseen="the CPU's kernels (it does not know this version of Warp)")
