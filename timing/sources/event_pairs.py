"""Times work between two CUDA events, where CUPTI cannot."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from threading import get_ident
from time import perf_counter_ns as now

from timing.clocks import driver
from timing.clocks.agreement import CLOCK_SLACK_NS
from timing.clocks.events import Event, EventPool, pool_of
from timing.clocks.gate import gate_of
from timing.clocks.markers import event_is_done, wait_for_event
from timing.sources.blocking import BlockingEstimate
from timing.sources.calls import RETURN_TIME, Activity, Call, Kind, stream_key
from timing.support.errors import DeviceError

_FIRST_STREAM_NUMBER = 1001  # CUPTI numbers its streams from 1, and a log may have both kinds.


@dataclass(slots=True, eq=False)
class Pair:
    """The two events around a call. A pair is also a `Marker` of that call's work."""

    pool: EventPool
    stream: int
    entered: int
    first: Event
    ticket: int
    """The ticket that opens the gate ahead of the first event, or 0 if there is no gate."""
    second: Event | None = None
    call: Call | None = None
    name: str | None = None
    """The work's name in the table of kernels."""
    is_read: bool = False
    first_kernel: int = 0
    """When its work began, if CUPTI saw that. The first event comes earlier, by the launch's latency."""

    def is_done(self) -> bool:
        return self.is_read or self.second is None or event_is_done(self.pool.context, self.second.handle)

    def wait(self) -> None:
        if not self.is_read and self.second:
            wait_for_event(self.pool.context, self.second.handle)


class EventPairs:
    def __init__(self) -> None:
        self.has_gates = False
        """Whether a graph may be held back until its launch has returned."""
        self._unread: deque[Pair] = deque()
        self._latest: dict[tuple[int, int], Pair] = {}
        """The last pair of each thread on each stream."""
        self._aligned: set[EventPool] = set()
        self._stream_numbers: dict[tuple[int, int], int] = defaultdict(count(_FIRST_STREAM_NUMBER).__next__)
        self._blocking = BlockingEstimate()

    def begin(self, context: int, stream: int, is_graph: bool = False) -> Pair | None:
        """Record the first event. Return None if the stream is being captured, so that nothing runs now."""
        entered = now()
        if _is_capturing(context, stream):
            return None
        pool = pool_of(context)
        if pool not in self._aligned:
            pool.align()
            self._aligned.add(pool)
        ticket = gate_of(context).close(stream) if is_graph and self.has_gates else 0
        return Pair(pool, stream, entered, pool.record(stream), ticket)

    def end(self, pair: Pair, kind: Kind, site: int = 0, nbytes: int = 0, name: str | None = None) -> Call:
        """Record the second event, and return the call without its work."""
        if kind is Kind.UNSEEN_WORK and _is_capturing(pair.pool.context, pair.stream):
            kind = Kind.LOST  # A capture has begun since the first event.
        else:
            pair.second = pair.pool.record(pair.stream)
            # An event that stayed in a batch would pass late, so it is sent now, while any gate still holds the work.
            driver.flush(pair.pool.context, pair.stream)
        if pair.ticket:
            gate_of(pair.pool.context).open(pair.ticket)
        key = pair.pool.context, max(pair.stream, driver.LEGACY_STREAM)
        stream = stream_key(pair.pool.card, self._stream_numbers[key])
        pair.call, pair.name = Call(kind, get_ident(), pair.entered, now(), site, nbytes, stream), name
        self._unread.append(pair)
        self._latest[pair.call.thread, stream] = pair
        return pair.call

    def launched(self, since: int, others: Sequence[int]) -> list[Pair]:
        """The last pair on each stream that any thread but the `others` has launched on, from `since` on."""
        pairs = list(self._latest.values())
        return [pair for pair in pairs if pair.call and pair.call.end >= since and pair.call.thread not in others]

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    def note_first_kernels(self, traced: list[Call]) -> None:
        """Note when each pair's work began, from the calls that CUPTI traced between the pair's events."""
        launches = [call for call in traced if call.kind == Kind.ORDERING and call.work_start]
        for pair in list(self._unread) if launches else ():
            assert pair.call is not None
            first = bisect_left(launches, pair.entered, key=RETURN_TIME)
            for call in launches[first : bisect_right(launches, pair.call.end, key=RETURN_TIME)]:
                if call.thread == pair.call.thread:
                    pair.first_kernel = call.work_start

    def gather(
        self, ready: list[Call], activities: list[Activity], traced_until: int | None, is_last: bool
    ) -> int | None:
        """Read the pairs that the device has passed. Return when the first unread pair was made, if any.

        CUPTI has handed over the calls up to `traced_until`, which is None if it is not listening.
        """
        unread = self._unread
        while unread:
            pair = unread[0]
            assert pair.call is not None
            if traced_until is not None and pair.call.end > traced_until:
                return pair.call.end
            call, times = pair.call, self._read(pair)
            if times is None and pair.second and not is_last:
                return call.end
            unread.popleft()
            pair.is_read = True
            if times is None or pair.second is None:
                ready.append(call._replace(kind=Kind.LOST))
                continue
            start, end = times
            # Until the host had recorded the second event, the device may have been waiting for it.
            unsure = max(0, min(end, pair.second.issued) - start)
            if unsure and pair.first_kernel:
                start, unsure = min(max(start, pair.first_kernel), end), min(unsure, CLOCK_SLACK_NS)
            call = call._replace(work_start=start, work_end=end, unsure=unsure)
            is_launch = traced_until is None and call.kind != Kind.UNSEEN_WORK
            ready.append(self._blocking.applied_to(call) if is_launch else call)
            if pair.name:
                activities.append(Activity(pair.name, call.stream, start, end, call.nbytes or None))
        return None

    @staticmethod
    def _read(pair: Pair) -> tuple[int, int] | None:
        try:
            with driver.in_context(pair.pool.context):
                return pair.second and pair.pool.read(pair.first, pair.second)
        except DeviceError:  # The next wait meets the same error, and raises it.
            pair.second = None
            return None


def _is_capturing(context: int, stream: int) -> bool:
    if stream > driver.PER_THREAD_STREAM:
        return driver.is_capturing(stream)
    with driver.in_context(context):
        return driver.is_capturing(stream)
