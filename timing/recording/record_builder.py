"""Turns a frame's attribution into its log record."""

from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING, NamedTuple

from timing.log.records import CALL_NAMES, OUTSIDE_SCOPES, Record
from timing.recording.attribution import Attribution, Extras, ImplicitScope
from timing.recording.folding import folded
from timing.recording.frames import Scope
from timing.recording.lines import LineCost, LineTotals
from timing.recording.spans import span_entries, stream_name
from timing.sources.calls import Call
from timing.support.overlap import Interval, covered, covered_by_both, length_of, merged
from timing.support.units import MS

if TYPE_CHECKING:  # These load NumPy, and `timing run` imports this module before the program.
    from timing.recording.graphs.exchanges import Exchanges
    from timing.recording.replays import Replays

_MOST_UNFOLDED = 48  # This counts the scopes and spans of a frame that communicates.
_SHORTEST_LISTED_ALLOCATION_NS = 50_000
_NO_TIME = dict.fromkeys(("submit", "execute", "wait", "readback", "upload", "render", "communicate", "other"), 0)
_BLANK_RECORD: Record = {
    **dict.fromkeys(("type", "frame", "warmup")),
    **dict.fromkeys(("start_ms", "idle_ms", "logging_ms", "wall_ms", "submit_ms", "blocked_ms", "execute_ms"), 0.0),
    **dict.fromkeys(("wait_ms", "readback_ms", "upload_ms", "render_ms", "communicate_ms", "other_ms"), 0.0),
    **dict.fromkeys(("in_flight", "readback_bytes", "upload_bytes", "communicate_bytes"), 0),
    **dict.fromkeys(("launches", "untimed_launches"), 0),
    **dict.fromkeys(("hidden_sync_ms", "compile_ms", "gc_ms", "overhead_ms", "unsure_ms", "rank_wait_ms"), 0.0),
    **dict.fromkeys(("overlapped_readback_ms", "thread_wait_ms"), 0.0),
    "scopes": None,
}
"""Copying this and changing a few values takes half as long as building each record anew."""


class _Union(NamedTuple):
    """Some intervals, as `merged` gives them."""

    edges: list[int]

    def within(self, start: int, end: int) -> int:
        first, last = bisect_right(self.edges, start), bisect_left(self.edges, end)
        inside = [start] * (first % 2) + self.edges[first:last] + [end] * (last % 2)
        return length_of(inside) if first <= last else 0

    def within_any(self, intervals: list[Interval]) -> int:
        edges = merged(intervals)
        return sum(map(self.within, edges[::2], edges[1::2]))


class RecordBuilder:
    """`record` is the frame as it goes in the log."""

    __slots__ = (
        "_attribution",
        "_communicates",
        "_entries",
        "_exchanges",
        "_launched",
        "_own",
        "_phases",
        "_work",
        "costs",
        "cpu_edges",
        "edges",
        "record",
    )

    def __init__(self, attribution: Attribution, replays: "Replays | None" = None) -> None:
        frame, history, extras = attribution.frame, attribution.history, attribution.extras
        self._attribution, origin = attribution, history.origin
        self.record = record = _BLANK_RECORD.copy()
        self.costs: list[LineCost] = extras.costs.copy() if extras else []
        self.cpu_edges: list[int] = []
        self._communicates = False
        self._exchanges: Exchanges | None = None
        own: dict[Scope, int] = {}
        """Each scope's time that belongs to its own phase."""
        entries: dict[Scope, Record] = {}
        self._own, self._entries = own, entries
        self._phases = phases = _NO_TIME.copy()
        overhead, is_plain = frame.overhead, extras is None and history.is_queued
        for scope in frame.scopes:
            own[scope] = length = scope.end - scope.start
            entries[scope] = {
                "name": scope.name,
                "phase": scope.phase,
                "depth": scope.depth,
                "start_ms": (scope.start - origin) / MS,
                "host_ms": length / MS,
            }
            overhead += scope.overhead
            if scope.parent:
                own[scope.parent] -= length + scope.overhead
            if scope.site or scope.phase in ("communicate", "execute"):
                self._add_marks(scope)
                is_plain = False
        record["scopes"] = list(entries.values())
        self._add_launches()
        if replays and replays.runs:
            self._exchanges = replays.add_to(record, attribution, self._work, self.edges)
            is_plain = is_plain and not self._exchanges
        if not is_plain:
            overhead += self._add_extras(attribution.need_extras())
        for scope, length in own.items():
            phases[scope.phase] += length if length > 0 else 0
        if self._exchanges:
            self._add_exchanges(self._exchanges)
        self._add_totals(overhead, is_plain)

    def commit(self, lines: LineTotals) -> None:
        """Add this frame to the history that later frames read, and its costs to `lines`."""
        attribution = self._attribution
        attribution.history.busy.add(self.edges)
        attribution.history.busy_until = attribution.busy_until()
        if self.costs:
            lines.add(self.costs)
        for (
            scope
        ) in attribution.frame.scopes:  # A submit scope owns itself, and such cycles set off the garbage collector.
            scope.owner = None

    def _add_marks(self, scope: Scope) -> None:
        """Add the details of a scope that the program marked as a wait, a readback or an exchange."""
        entry, record, length = self._entries[scope], self.record, scope.end - scope.start
        if scope.nbytes is not None:
            entry["bytes"] = scope.nbytes
            record[f"{scope.phase}_bytes"] += scope.nbytes
        self._communicates |= scope.phase == "communicate"
        if scope.waiting:
            entry["waiting"] = True
        if scope.site:
            is_first_part = scope.phase == "wait" or not self._attribution.history.is_queued
            self.costs.append(LineCost("waits", scope.site, is_first_part, length, scope.nbytes or 0, True))
            in_submit = scope.parent is not None and scope.parent.phase == "submit"
            if scope.phase == "wait" and in_submit and not self._attribution.history.is_sync:
                entry["hidden"] = True
                record["hidden_sync_ms"] += length / MS

    def _add_launches(self) -> None:
        attribution, launches = self._attribution, self._attribution.launches
        self._work: list[Call] = []
        by_scope = launches
        if len(launches) > 1 or any(owner and owner.parent for owner in launches):
            by_scope = {}
            for owner, calls in launches.items():
                by_scope.setdefault(owner, []).extend(calls)
                while owner and (owner := owner.parent and owner.parent.owner):  # Outer submit scopes get the work too.
                    by_scope.setdefault(owner, []).extend(calls)
        self._launched: list[tuple[Record, list[Call]]] = []
        for calls in launches.values():
            self._work += calls
        for owner, calls in by_scope.items():
            if not calls:
                continue
            entry = self._entries[owner] if owner else self._add_instant(OUTSIDE_SCOPES, "other", None, calls[0].end)
            self._launched.append((entry, calls))
            entry["device"] = spans = span_entries(calls, attribution.history.origin, self._communicates)
            entry["execute_ms"] = spans[0]["execute_ms"] if len(spans) == 1 else covered(_intervals(calls), 0) / MS
            if owner and owner.parent and owner.parent.owner:
                entry["nested"] = True
        work = self._work
        self.edges = [work[0].work_start, work[0].work_end] if len(work) == 1 else merged(_intervals(work))

    def _add_exchanges(self, exchanges: "Exchanges") -> None:
        """Add the captured exchanges. A wait for nothing else counts as their time, as all of it does on the CPU."""
        attribution, exposed = self._attribution, _Union(exchanges.exposed)
        awaited = length = length_of(exposed.edges)
        if attribution.history.is_queued:
            awaited = max(0, min(exposed.within_any(attribution.waiting()), self._phases["wait"]))
            self._phases["wait"] -= awaited
            self._take_from_launches(exposed, set(map(stream_name, exchanges.streams)))
        self._phases["communicate"] += awaited
        self.record |= {
            "rank_wait_ms": exchanges.waiting / MS,
            "overlapped_communicate_ms": (exchanges.length - awaited) / MS,
            "exposed_communicate_ms": length / MS,
            "hidden_communicate_ms": (exchanges.length - length) / MS,
            "hidden_rank_wait_ms": exchanges.hidden_waiting / MS,
        }

    def _take_from_launches(self, exposed: _Union, streams: set[str]) -> None:
        origin = self._attribution.history.origin
        for entry, calls in self._launched:
            if length := exposed.within_any(_intervals(calls)) / MS:
                entry["execute_ms"], entry["exposed_communicate_ms"] = entry["execute_ms"] - length, length
                for span in entry["device"]:
                    if span["stream"] in streams:
                        inside = exposed.within(*(round(span[key] * MS) + origin for key in ("start_ms", "end_ms")))
                        span["execute_ms"] = max(0.0, span["execute_ms"] - inside / MS)

    def _add_instant(self, name: str, phase: str, parent: Scope | None, start: int) -> Record:
        """Add an entry with no host time to the record."""
        depth, start_ms = parent.depth + 1 if parent else 0, (start - self._attribution.history.origin) / MS
        entry = {"name": name, "phase": phase, "depth": depth, "start_ms": start_ms, "host_ms": 0.0}
        self.record["scopes"].append(entry)
        return entry

    def _take_from(self, scope: Scope | None, length: int) -> None:
        if scope:
            self._own[scope] -= length

    def _add_extras(self, extras: Extras) -> int:
        """Add the extras to the record, and return the timer's own time among them."""
        record, waits = self.record, self._attribution.waiting()
        for key, amount in extras.values.items():
            record[key] = amount / MS if key.endswith("_ms") else amount
        for implicit in extras.implicit_scopes:
            self._add_implicit_scope(implicit)
        self._add_queued_copies([implicit for implicit in extras.implicit_scopes if implicit.queued_copy], waits)
        for scope, blocked in extras.blocked.items():
            blocked = max(0, min(blocked, self._own[scope]))
            self._take_from(scope, blocked)
            record["blocked_ms"] += blocked / MS
            self._entries[scope]["blocked_ms"] = blocked / MS
        overhead = 0
        for parent, call in extras.timers_own:  # A thread that waits for the device loses nothing without the GIL.
            start = max(call.start, parent.start if parent else self._attribution.frame.start)
            lost = call.end - start - covered_by_both([(start, call.end)], waits)
            lost = max(0, min(lost, self._own[parent])) if parent else lost
            self._take_from(parent, lost)
            overhead += lost
        if extras.compiling:
            record["compile_ms"] = covered(extras.compiling, 0) / MS
        self._add_cpu_work(extras)
        return overhead

    def _add_implicit_scope(self, implicit: ImplicitScope) -> None:
        stall, record = implicit.stall, self.record
        length, is_allocation = stall.end - stall.start, stall.phase == "allocate"
        self._take_from(implicit.parent, length)
        if is_allocation:
            record["allocate_ms"] = record.get("allocate_ms", 0.0) + length / MS
            if length < _SHORTEST_LISTED_ALLOCATION_NS:
                return
        else:
            self._phases[stall.phase] += length
        entry = self._add_instant(
            CALL_NAMES[stall.phase], "other" if is_allocation else stall.phase, implicit.parent, stall.start
        )
        entry["host_ms"] = length / MS
        if implicit.is_hidden:
            entry["hidden"] = True
            record["hidden_sync_ms"] += length / MS
        if stall.phase != "wait":
            entry["bytes"] = stall.nbytes
        if stall.phase in ("readback", "upload"):
            record[f"{stall.phase}_bytes"] += stall.nbytes
        if copy := implicit.queued_copy:
            entry["device"] = span_entries([copy], self._attribution.history.origin)
            entry["execute_ms"] = (copy.work_end - copy.work_start) / MS

    def _add_queued_copies(self, implicit_scopes: list[ImplicitScope], waits: list[Interval]) -> None:
        """Add the queued copies, which are timed on the device. A wait for nothing else counts as the copy's time."""
        if not implicit_scopes:
            return
        first_wait = min(waits, default=(0, 0))[0]
        other_work = [interval for interval in _intervals(self._work) if interval[1] > first_wait]
        for phase in ("readback", "upload"):
            copies = _intervals(
                [it.queued_copy for it in implicit_scopes if it.queued_copy and it.stall.phase == phase]
            )
            if copies:
                awaited = covered_by_both(waits, copies + other_work) - covered_by_both(waits, other_work)
                self._phases["wait"] -= awaited
                self._phases[phase] += awaited
                self.record[f"overlapped_{phase}_ms"] = (covered(copies, 0) - awaited) / MS
                other_work += copies

    def _add_cpu_work(self, extras: Extras) -> None:
        """Add CPU work to `execute`: all of a submit scope on the CPU, and elsewhere only the work that was seen."""
        frame, history = self._attribution.frame, self._attribution.history
        compiling, working = _Union(merged(extras.compiling)), _Union(merged(extras.cpu_work))
        self.cpu_edges = working.edges
        if history.is_queued and not any(scope.phase == "execute" for scope in frame.scopes):
            return
        if history.is_queued:
            working = _Union([])
        exposed = _Union(self._exchanges.exposed if self._exchanges and not history.is_queued else [])
        # These three end up covering each scope's own time: they start with the whole, and lose the inner scopes'.
        compiled = {scope: compiling.within(scope.start, scope.end) for scope in frame.scopes}
        worked = {scope: working.within(scope.start, scope.end) for scope in frame.scopes}
        exchanged = {scope: exposed.within(scope.start, scope.end) if exposed.edges else 0 for scope in frame.scopes}
        outside = working.within(frame.start, frame.end) - length_of(exposed.edges)
        for scope in frame.scopes:
            if exchanged[scope]:
                self._entries[scope]["exposed_communicate_ms"] = exchanged[scope] / MS
            if scope.parent:
                exchanged[scope.parent] -= exchanged[scope]
                compiled[scope.parent] -= compiled[scope]
                worked[scope.parent] -= worked[scope]
            else:
                outside -= worked[scope] - exchanged[scope]
        self._phases["execute"] += outside
        not_executing = exchanged.copy()
        for scope in reversed(frame.scopes):
            self._own[scope] -= exchanged[scope]
            worked[scope] -= exchanged[scope]
            if scope.phase in ("execute", "communicate"):
                self._own[scope] -= compiled[scope]
                not_executing[scope] += compiled[scope]
            if scope.phase in ("other", "communicate") and worked[scope]:
                self._own[scope] -= worked[scope]
                self._phases["execute"] += worked[scope]
                self._entries[scope]["execute_ms"] = worked[scope] / MS
            if scope.phase == "communicate":
                not_executing[scope] += max(0, self._own[scope])
            if scope.phase == "execute" and not_executing[scope]:
                self._entries[scope]["execute_ms"] = (scope.end - scope.start - not_executing[scope]) / MS
            if scope.parent:
                not_executing[scope.parent] += not_executing[scope]

    def _add_totals(self, overhead: int, is_plain: bool) -> None:
        frame, history, record, phases = self._attribution.frame, self._attribution.history, self.record, self._phases
        wall, busy = frame.end - frame.start, history.busy.uncovered(self.edges)
        other = wall - phases["submit"] - phases["wait"] - phases["render"]
        if not is_plain or len(record["scopes"]) > len(frame.scopes):
            other -= self._add_extras_totals(other)
        record["type"], record["frame"], record["warmup"] = frame.kind, frame.index, frame.warmup
        record["start_ms"] = (frame.start - history.origin) / MS
        record["idle_ms"] = frame.idle / MS
        record["logging_ms"] = frame.logging / MS
        record["wall_ms"] = wall / MS
        record["submit_ms"] = phases["submit"] / MS
        record["execute_ms"] = (phases["execute"] + busy) / MS
        record["launches"] = len(self._work)
        record["wait_ms"] = phases["wait"] / MS
        record["render_ms"] = phases["render"] / MS
        record["other_ms"] = other / MS
        record["overhead_ms"] = (overhead if overhead < other else other) / MS
        if any([call.unsure for call in self._work]):  # noqa: C419  A list is quicker than a generator.
            sure = covered([(call.work_start + call.unsure, call.work_end) for call in self._work], 0)
            record["unsure_ms"] = max(0, busy - sure) / MS
        if self._exchanges and history.is_queued:
            record["execute_ms"] = (phases["execute"] + busy - length_of(self._exchanges.exposed)) / MS
            record["unsure_ms"] = min(record["unsure_ms"], record["execute_ms"])
            if self.edges and self.edges[-1] > frame.end:  # A later frame's work may yet run beside an exchange.
                self.edges = sorted(self.edges + self._exchanges.exposed)
        if frame.values:
            record["values"] = frame.values

    def _add_extras_totals(self, left: int) -> int:
        """Add the totals of the rarer phases, and return how much they take of the frame's time that is `left`."""
        record, phases, scopes = self.record, self._phases, self._attribution.frame.scopes
        for phase in ("readback", "upload", "communicate"):
            record[f"{phase}_ms"] = phases[phase] / MS + record.get(f"overlapped_{phase}_ms", 0.0)
        record["rank_wait_ms"] += sum(max(0, self._own[scope]) for scope in scopes if scope.waiting) / MS
        entries = record["scopes"]
        if len(entries) > len(scopes):
            entries.sort(key=lambda entry: (entry["start_ms"], entry["depth"]))
        if self._communicates and sum(1 + len(entry.get("device", ())) for entry in entries) > _MOST_UNFOLDED:
            record["folded"], record["scopes"] = True, folded(entries)
        taken = phases["readback"] + phases["upload"] + phases["communicate"] + round(record["blocked_ms"] * MS)
        phases["execute"] = max(0, min(phases["execute"], left - taken))
        return min(left, taken + phases["execute"])


def _intervals(calls: list[Call]) -> list[Interval]:
    return [call[7:9] for call in calls]  # type: ignore[misc]  # Slicing out `work_start` and `work_end` is quickest.
