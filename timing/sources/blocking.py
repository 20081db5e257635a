"""Estimates how long launches stood at a full queue, where CUPTI does not say."""

from collections import deque

from timing.sources.calls import Call, Kind

_STALL_NS = 50_000
_FEWEST_OUTSTANDING = 32
_LONG_STALL_NS = 1_000_000  # A graph can take many slots, so a stall this long counts behind just two launches.


class BlockingEstimate:
    """A launch was blocked if it was slow, many were outstanding, and one of those finished while it stood there."""

    def __init__(self) -> None:
        self._outstanding: deque[int] = deque()
        self._quickest: dict[int, int] = {}

    def applied_to(self, call: Call) -> Call:
        """Return the call with its estimated `blocked` time. Calls must come in the order of their returns."""
        if not call.work_end:
            return call
        outstanding, length = self._outstanding, call.end - call.start
        while outstanding and outstanding[0] < call.start:
            outstanding.popleft()
        usual = self._quickest[call.kind] = min(length, self._quickest.get(call.kind, length))
        fewest = 2 if call.kind == Kind.GRAPH and length > 2 * usual + _LONG_STALL_NS else _FEWEST_OUTSTANDING
        was_full = len(outstanding) >= fewest and outstanding[0] <= call.end + _STALL_NS
        outstanding.append(call.work_end)
        return call._replace(blocked=length - usual) if was_full and length > 2 * usual + _STALL_NS else call
