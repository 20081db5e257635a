"""Reads stamps back, and gives each run of a captured scope to the launch whose replay it was part of."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from timing.clocks.stamps.ring import FIRST_ALIGNING, RingReader
from timing.log.records import Record
from timing.recording.attribution import Attribution
from timing.recording.devices.protocol import Device, Stamps
from timing.recording.graphs import sites
from timing.recording.graphs.entries import ScopeRun, captured_entries
from timing.recording.graphs.sites import Label, Owner
from timing.sources.calls import Call, Kind, card_of

_NEVER_RAN = "it did not run in any graph replay that this recorder timed"
_OVERWRITTEN = "captured scopes ran too often between two looks at the device for their times to be kept"
_DRIFT = 1e-4  # Two quartz clocks drift apart by less than this share of the time.
_TICK_NS = 1_024  # On some cards a stamp's clock ticks only about once a microsecond.


class _StampedRun(NamedTuple):
    start: int
    end: int
    """`start` and `end` are on the device's own clock."""
    label: Label
    order: int
    """How many stamps were read before its first. It orders the runs that begin in the same tick."""


class _RingRuns:
    """The runs that one ring has given and that no launch has taken yet."""

    def __init__(self, stamps: Stamps, position: int | None, owner: Owner, slack: int) -> None:
        self._stamps, self._owner, self._slack = stamps, owner, slack
        self._reader = RingReader(stamps.ring, position)
        self._begun: dict[int, tuple[int, int]] = {}
        """When each site began, and its `order`, by its number."""
        self._stamps_read = 0
        self._runs: list[_StampedRun] = []
        self._offset: int | None = None
        self._aligned_at = self._whole_since = 0
        self._latest: list[_StampedRun] = []
        """The runs of the last launch that had any."""

    def read(self, now: int) -> bool:
        """Take the new stamps. Returns whether some were overwritten unread."""
        stamps, overwritten = self._reader.take()
        if stamps and self._offset is None:
            self._offset, self._aligned_at = self._stamps.clock_offset(), now
        if overwritten:
            self._begun.clear()
            self._whole_since = stamps[0].time if stamps else 0
        for order, (number, time) in enumerate(stamps, self._stamps_read):
            site, is_end = divmod(number, 2)
            if number >= FIRST_ALIGNING:
                continue
            if not is_end:
                self._begun[site] = time, order
            elif (begun := self._begun.pop(site, None)) and self._owner.reports(sites.labels_by_site[site]):
                self._runs.append(_StampedRun(begun[0], time, sites.labels_by_site[site], begun[1]))
        self._stamps_read += len(stamps)
        self._runs.sort(key=lambda run: (run.start, run.order))
        return overwritten

    def take(self, launch: Call) -> list[ScopeRun]:
        """The runs inside a launch's work, with their starts on the host's clock.

        The two clocks agree only roughly. So the runs must also fit into the length of the work, and the clocks are
        then moved as far together as that takes.
        """
        start, end = (
            (launch.start, launch.end) if launch.kind == Kind.CPU_WORK else (launch.work_start, launch.work_end)
        )
        if self._offset is None or (launch.stream > 0 and card_of(launch.stream) != self._stamps.card):
            return []
        slack = self._slack and self._slack + round(_DRIFT * abs(start - self._aligned_at))
        earliest, latest = start - self._offset - slack, end - self._offset + slack
        first = next((index for index, run in enumerate(self._runs) if run.start >= earliest), len(self._runs))
        taken: list[_StampedRun] = []
        left: list[_StampedRun] = []
        index = first
        while index < len(self._runs) and (run := self._runs[index]).start <= latest:
            tick, works_end = _TICK_NS if slack else 0, self._runs[first].start + end - start
            fits = run.end <= min(latest, works_end + 2 * tick)
            is_in_last_tick = tick and taken and run.start > works_end - tick
            if is_in_last_tick or (launch.unsure and run.start + run.end > 2 * (end - self._offset)):
                fits = fits and not self._begins_next_replay(run, taken, start - self._offset - slack)
            (taken if fits else left).append(run)
            index += 1
        self._runs[first:index] = left
        if not taken or start - self._offset < self._whole_since:
            return []
        if slack:
            last_end = max(run.end for run in taken)
            self._offset = max(min(self._offset, end - last_end), start - taken[0].start)
            self._aligned_at = start
        self._latest = taken
        for run in taken:
            run.label.has_time = True
        return [ScopeRun(run.label.path, run.start + self._offset, run.end - run.start) for run in taken]

    def _begins_next_replay(self, run: _StampedRun, taken: list[_StampedRun], since: int) -> bool:
        """Whether the run belongs to the next replay.

        Events can enclose idle time, and a coarse clock can hide a short run's length, so that replay's first run may
        fit too. Its scope has then run just once.
        """
        earlier = taken or [other for other in self._latest if other.start >= since]  # A bracket holds other launches.
        return sum(other.label is run.label for other in earlier) == 1

    def forget_until(self, time: int) -> None:
        """Drop the runs from before `time`, since no launch that is still to come began earlier."""
        if self._offset is not None:
            earliest = time - self._offset - 100 * self._slack
            self._runs = [run for run in self._runs if run.start >= earliest]


class Replays:
    def __init__(self, device: Device, owner: Owner) -> None:
        self._device, self._owner = device, owner
        self._rings = {stamps: _RingRuns(stamps, None, owner, device.clock_slack) for stamps in device.stamps()}
        self._read_until = 0
        self._lost_some = False
        self.runs: deque[tuple[Call, list[ScopeRun]]] = deque()
        """Each launch that had runs, until its frame is written."""

    def read(self, calls: Sequence[Call]) -> None:
        """Read the stamps of these calls. Their work has finished, so all of those stamps have been written."""
        device = self._device
        launches = [call for call in calls if call.end > self._read_until and call.kind in device.replay_kinds]
        if not launches:
            return
        for stamps in device.stamps():
            if stamps not in self._rings:  # The ring is new, so all that it holds is from this run.
                self._rings[stamps] = _RingRuns(stamps, 0, self._owner, device.clock_slack)
        self._read_until = launches[-1].end
        for ring in self._rings.values():
            self._lost_some |= ring.read(device.now())
            self.runs += [(launch, runs) for launch in launches if (runs := ring.take(launch))]
            ring.forget_until(launches[-1].start)
        self.runs = deque(sorted(self.runs, key=lambda pair: pair[0].end))

    def add_to(self, record: Record, attribution: Attribution) -> None:
        """Give a frame's record the runs of its launches. The runs of launches between frames are dropped."""
        frame, found = attribution.frame, []
        while self.runs and self.runs[0][0].end <= frame.end:
            launch, runs = self.runs.popleft()
            if launch.end > frame.start:
                around = (scope for scope in reversed(frame.scopes) if scope.start < launch.end <= scope.end)
                depth = next((scope.depth for scope in around), -1)
                found += [run._replace(outer_depth=depth) for run in runs]
        if found:
            record["graph_scopes"] = captured_entries(found, attribution.history.origin)

    def missing_times(self) -> Iterator[Record]:
        """The log's records of the captured scopes that lack times, with the reasons."""
        for label in tuple(self._owner.labels.values()):
            if label.obstacle or not (label.has_time or self._lost_some):
                why = {"reason": label.obstacle or _NEVER_RAN, "has_other_times": label.has_time}
                yield {"type": "untimed_scope", "name": " > ".join(label.path), **why}
        if self._lost_some:
            yield {"type": "untimed_scope", "name": None, "reason": _OVERWRITTEN}
