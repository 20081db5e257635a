"""Collects a whole process's calls, and sends them to the process that writes the log."""

from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from threading import get_ident
from time import perf_counter_ns as now
from time import sleep

from timing.attach.cutter import Mark, is_programs_work
from timing.attach.stretch_log import StretchLog
from timing.attach.stretch_writer import Batch, Start
from timing.clocks import driver
from timing.log.records import Record
from timing.recording.call_buffer import CallBuffer
from timing.recording.devices.brackets import unseen_periods
from timing.recording.kernels import ON_THE_CPU, on_the_gpu
from timing.sources import sites
from timing.sources.calls import Kind, card_of, packed, unpacked
from timing.sources.conditions import Conditions
from timing.sources.garbage import GarbageClock
from timing.sources.gpu import gpu_calls
from timing.sources.host import host_calls
from timing.sources.libraries import warp_runtime
from timing.sources.protocol import WHOLE_PROCESS, Claim, locks
from timing.sources.ticker import Ticker

_PAUSE_S = 0.1
_NOTICEABLE_NS = 50_000
_SETTLING_TRIES = 200


class Observer(CallBuffer):
    """The `CallSink` of `timing run`."""

    packed_calls: bytearray

    def __init__(self, log: StretchLog, is_sync: bool, kernels: bool, may_use_gpu: bool) -> None:
        self.watches_gpu = may_use_gpu and driver.library() is not None
        sources = (gpu_calls, host_calls) if self.watches_gpu else (host_calls,)
        super().__init__(sources, Conditions(None), kernels, is_sync)
        self.start = Start(now(), is_sync, get_ident())
        self.marks: list[Mark] = []
        """The marks that have not been sent. Any thread may add one."""
        self.card: driver.Card | None = None
        """The card of the first work on a GPU."""
        self.kernel_timing = ON_THE_CPU
        self.log = log
        self.packed_calls = bytearray()
        self._unsent: deque[Batch] = deque()
        self._batches = self._sites_sent = 0
        self._garbage = GarbageClock(now)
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
        return Claim(WHOLE_PROCESS)

    def busy_threads(self) -> Iterable[int]:
        return ()

    def watch_warp(self) -> None:
        """Begin to watch Warp, which the program has just started."""
        with locks.collecting:
            host_calls.watch_warp()
            if self.watches_gpu:
                gpu_calls.watch_warp()

    def _tick(self) -> None:
        with locks.collecting:
            start = now()
            self._add_batch(self.collect_calls(start, is_urgent=False))
            self._count_own_time(start)  # Sending lets go of the GIL, and so takes nothing from the program.
            self._send_batches()

    def send_now(self) -> None:
        """Send what is known, from one of the program's threads."""
        if not locks.is_held_here():
            start = now()
            with locks.collecting:
                self._add_batch(self.collect_calls(start, is_urgent=True))
                self._send_batches()
            self._count_own_time(start)

    def _count_own_time(self, start: int) -> None:
        if self.log.has_begun and now() - start > _NOTICEABLE_NS:
            host_calls.report(Kind.BOOKKEEPING, start)

    def begin_log(self) -> None:
        with locks.collecting:
            if not self.log.has_begun:
                self.log.begin(self.start)

    def _send_batches(self) -> None:
        while self._unsent:
            self.begin_log()
            self.log.send(self._unsent[0])
            del self._unsent[0]

    def _add_batch(self, complete_until: int, program_end: int | None = None) -> None:
        """Queue a batch of the new calls and marks. There is none until the process has done something worth a log."""
        self.packed_calls += packed(self.calls)
        del self.calls[:]
        calls, marks = bytes(self.packed_calls), self.marks[:]
        if not (self.log.has_begun or marks or any(map(is_programs_work, unpacked(calls)))):
            return
        known_sites = list(sites.by_key.items()) if len(sites.by_key) > self._sites_sent else []
        batch = Batch(
            number=self._batches + 1,
            complete_until=complete_until,
            packed_calls=calls,
            marks=marks,
            sites=dict(known_sites[self._sites_sent :]),
            collections=self._garbage.take_ended(),
            unseen_periods=unseen_periods() if self.watches_gpu else [],
            records=self._note_card(calls) if self.watches_gpu and self.card is None else [],
            program_end=program_end,
        )
        taken_marks, sites_sent = len(marks), self._sites_sent + len(batch.sites)
        # Python handles no signal in these lines, so an interrupt cannot lose a part of the batch.
        self._unsent += (batch,)
        self._batches, self._sites_sent = batch.number, sites_sent
        del self.packed_calls[:], self.marks[:taken_marks]

    def _note_card(self, calls: bytes) -> list[Record]:
        """Returns the log's records of the card, if any of these calls launched work on one."""
        if (first := next((call for call in unpacked(calls) if call.work_end), None)) is None:
            return []
        self.card = card = driver.describe_card(card_of(first.stream))
        self.conditions.watch_card(card)
        description = {"device": card.alias, "device_name": card.name, "queued": True, "emulated": False}
        return [{"type": "gpu", **description}, self.conditions.record]

    def abandon(self) -> None:
        """In a forked child: let go of the parent's log, and touch nothing else."""
        self._garbage.close()
        self.log.abandon()

    def close(self) -> None:
        """Wait for the device, stop listening, and wait until the log has every thread's last stretch."""
        end = now()
        try:
            if self.watches_gpu:
                self._wait_for_device(end)
        finally:
            self.kernel_timing = on_the_gpu() if self.watches_gpu else ON_THE_CPU
            self._closing.close()
            with locks.collecting:
                self._add_batch(now(), end)
                if self._unsent:
                    self._note_what_was_unseen()
                    self._unsent[-1].records.append(self.conditions.record)
                self._send_batches()
                self.log.close()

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
