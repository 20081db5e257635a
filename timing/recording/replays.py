"""Reads stamps back, and gives each run of a captured scope to the launch whose replay it was part of."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile

from timing.clocks.stamps.ring import RingReader
from timing.log.records import Record
from timing.recording.attribution import Attribution
from timing.recording.devices.protocol import Device, Stamps
from timing.recording.graphs.entries import MOST_LISTED, MOST_LISTED_WITH_EXCHANGES, captured_entries, plain_entries
from timing.recording.graphs.exchanges import Exchanges, find_exchanges
from timing.recording.graphs.pairing import PairedRuns
from timing.recording.graphs.runs import FrameRuns, Replay
from timing.recording.graphs.sites import Owner, SiteTable, labels_by_site
from timing.sources.calls import Call, Kind, card_of

_NEVER_RAN = "it did not run in any graph replay that this recorder timed"
_OVERWRITTEN = "captured scopes ran too often between two looks at the device for their times to be kept"
_NO_STREAM = -2
_DRIFT = 1e-4  # Two quartz clocks drift apart by less than this share of the time.
_TICK_NS = 1_024  # On some cards a stamp's clock ticks only about once a microsecond.


class _RingRuns:
    """The runs that one ring has given and that no launch has taken yet."""

    def __init__(self, stamps: Stamps, position: int | None, table: SiteTable, slack: int) -> None:
        self._stamps, self._slack = stamps, slack
        self._reader, self._runs = RingReader(stamps.ring, position), PairedRuns(table)
        self._offset: int | None = None
        self._aligned_at = self._whole_since = 0
        self._latest: Replay | None = None

    def read(self, now: int) -> bool:
        """Take the new stamps. Returns whether some were overwritten unread."""
        stamps, overwritten = self._reader.take()
        if len(stamps) and self._offset is None:
            self._offset, self._aligned_at = self._stamps.clock_offset(), now
        if overwritten:
            self._runs.begun.clear()
            self._whole_since = int(stamps[0, 1]) if len(stamps) else 0
        self._runs.add(stamps)
        return overwritten

    def take(self, launch: Call) -> Replay | None:
        """The runs inside a launch's work, if there are any.

        The two clocks agree only roughly. So the runs must also fit into the length of the work, and the clocks are
        then moved as far together as that takes.
        """
        start, end = (
            (launch.start, launch.end) if launch.kind == Kind.CPU_WORK else (launch.work_start, launch.work_end)
        )
        runs, offset = self._runs, self._offset
        if offset is None or (launch.stream > 0 and card_of(launch.stream) != self._stamps.card):
            return None
        slack = self._slack and self._slack + round(_DRIFT * abs(start - self._aligned_at))
        earliest, latest = start - offset - slack, end - offset + slack
        first, last = bisect_left(runs.starts, earliest), bisect_right(runs.starts, latest)
        if first >= last:
            return None
        tick, works_end = _TICK_NS if slack else 0, runs.starts[first] + end - start
        limit = min(latest, works_end + 2 * tick)
        # The runs that begin well before the end are taken all at once if they fit. The rest are judged one by one.
        clear = bisect_right(runs.starts, min(works_end - tick, end - offset - slack), first, last)
        ends = runs.ends[first:clear]
        if (last_end := max(ends) if ends else 0) > limit:
            clear, ends, last_end = first, ends[:0], 0
        starts, sites = runs.starts[first:clear], runs.sites[first:clear]
        runs.remove(slice(first, clear))
        for _ in range(last - clear):
            began, ended, site = runs.starts[first], runs.ends[first], runs.sites[first]
            is_late = (tick and sites and began > works_end - tick) or (
                launch.unsure and began + ended > 2 * (end - offset)
            )
            if ended > limit or (is_late and self._begins_next_replay(site, sites, earliest)):
                first += 1
                continue
            starts.append(began)
            ends.append(ended)
            sites.append(site)
            last_end = max(last_end, ended)
            runs.remove(first)
        if not sites or start - offset < self._whole_since:
            return None
        if slack:
            self._offset = offset = max(min(offset, end - last_end), start - starts[0])
            self._aligned_at = start
        self._latest = Replay(launch, offset, starts, ends, sites)
        return self._latest

    def _begins_next_replay(self, site: int, taken: Sequence[int], since: int) -> bool:
        """Whether a run of this site belongs to the next replay.

        Events can enclose idle time, and a coarse clock can hide a short run's length, so that replay's first run may
        fit too. Its scope has then run just once.
        """
        if not taken and self._latest:  # A bracket holds other launches.
            taken = self._latest.sites[bisect_left(self._latest.starts, since) :]
        return sum(map(labels_by_site[site].sites.__contains__, taken)) == 1

    def forget_until(self, time: int) -> None:
        """Drop the runs from before `time`, since no launch that is still to come began earlier."""
        if self._offset is not None:
            earliest = time - self._offset - 100 * self._slack
            self._runs.remove(slice(bisect_left(self._runs.starts, earliest)))


class Replays:
    def __init__(self, device: Device, owner: Owner) -> None:
        self._device, self._table = device, SiteTable(owner)
        self._rings = {stamps: _RingRuns(stamps, None, self._table, device.clock_slack) for stamps in device.stamps()}
        self._read_until = 0
        self._lost_some = False
        self._timed_sites: set[int] = set()
        self.runs: deque[Replay] = deque()
        """Each launch that had runs, until the frame after its own is written."""

    def read(self, calls: Sequence[Call]) -> None:
        """Read the stamps of these calls. Their work has finished, so all of those stamps have been written."""
        device = self._device
        launches = [call for call in calls if call.end > self._read_until and call.kind in device.replay_kinds]
        if not launches:
            return
        for stamps in device.stamps():
            if stamps not in self._rings:  # The ring is new, so all that it holds is from this run.
                self._rings[stamps] = _RingRuns(stamps, 0, self._table, device.clock_slack)
        self._read_until = launches[-1].end
        for ring in self._rings.values():
            self._lost_some |= ring.read(device.now())
            for replay in filter(None, map(ring.take, launches)):
                self.runs.append(replay)
                self._timed_sites.update(replay.sites)
            ring.forget_until(launches[-1].start)
        if len(self._rings) > 1:
            self.runs = deque(sorted(self.runs, key=lambda replay: replay.launch.end))

    def add_to(self, record: Record, attribution: Attribution, calls: list[Call], edges: list[int]) -> Exchanges | None:
        """Give a frame's record its runs, and return the exchanges among them. Its `calls` ran within `edges`."""
        frame, history = attribution.frame, attribution.history
        while self.runs and self.runs[0].launch.end <= frame.start:
            self.runs.popleft()
        if not (replays := list(takewhile(lambda replay: replay.launch.end <= frame.end, self.runs))):
            return None
        if sum([len(replay.sites) for replay in replays]) <= MOST_LISTED and not any(
            labels_by_site[site].communicates for replay in replays for site in replay.sites
        ):
            record["graph_scopes"] = plain_entries(replays, frame, history.origin)
            return None
        runs = FrameRuns(replays, self._table)
        exchanges, lengths, most = None, runs.lengths, MOST_LISTED
        if any(label.communicates for label in runs.present.values()):
            if history.is_queued:
                work = [(call.stream, call.work_start, call.work_end) for call in calls]
                work += [(_NO_STREAM, *earlier) for earlier in history.busy.during(edges)]
            else:
                work = [(0, *interval) for interval in attribution.need_extras().cpu_work]
            exchanges = find_exchanges(runs, work)
            lengths, most = lengths - exchanges.in_scopes, MOST_LISTED_WITH_EXCHANGES
            record["communicate_bytes"] += int(runs.nbytes.sum())
        record["graph_scopes"] = captured_entries(runs, lengths, frame, history.origin, most)
        return exchanges

    def missing_times(self) -> Iterator[Record]:
        """The log's records of the captured scopes that lack times, with the reasons."""
        for label in tuple(self._table.owner.labels.values()):
            has_time = not self._timed_sites.isdisjoint(tuple(label.sites))
            if label.obstacle or not (has_time or self._lost_some):
                why = {"reason": label.obstacle or _NEVER_RAN, "has_other_times": has_time}
                yield {"type": "untimed_scope", "name": " > ".join(label.path), **why}
        if self._lost_some:
            yield {"type": "untimed_scope", "name": None, "reason": _OVERWRITTEN}
