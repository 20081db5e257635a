"""Adds up the stretches of one frame into its log record."""

from timing.log.records import Record, span_end
from timing.log.stretches.names import OUTSIDE, is_drawing
from timing.log.table import OPTIONAL, PHASES
from timing.support.overlap import covered

_HOST_SUMS = (
    *("blocked_ms", "wait_ms", "readback_ms", "overlapped_readback_ms", "upload_ms", "overlapped_upload_ms"),
    *("allocate_ms", "overhead_ms", "thread_wait_ms"),
)
_PROCESS_SUMS = (
    *("execute_ms", "unsure_ms", "readback_bytes", "upload_bytes", "allocations", "compile_ms", "gc_ms"),
    *("ungated", "launches", "untimed_launches", "unseen"),
)
_COPIES = ("readback", "upload")


def _device_time(spans: list[Record]) -> float:
    """Return the device time of some spans. Where streams overlap, the gaps inside their spans count too."""
    extents = [(span["start_ms"], span_end(span)) for span in spans]
    return min(covered(extents, min(extents)[0]), sum(span["execute_ms"] for span in spans))


class FrameBuilder:
    """`thread` is the one whose time the host phases describe. `names` maps a timer's name to the one shown."""

    def __init__(self, stretches: list[Record], thread: int, on_gpu: bool, names: dict[str, str]) -> None:
        self._stretches, self._thread, self._on_gpu, self._names = stretches, thread, on_gpu, names
        self._totals: Record = dict.fromkeys((*(f"{phase}_ms" for phase in PHASES), *OPTIONAL), 0)
        self._scopes: list[Record] = []
        self._timers: dict[int, Record] = {}
        self._outside: dict[int, Record] = {}  # by thread, the scope of its work since its last timer
        # A timer that reaches beyond the frame, as one around the whole program does, is not a scope of it.
        self._opened = {s["timers"][-1][1] for s in stretches if s.get("opens_timer")}
        self._whole = self._opened & {s["timers"][-1][1] for s in stretches if "closes_timer" in s}
        self._launching = {number for s in stretches if "device" in s["scopes"][0] for _, number in s.get("timers", ())}

    def record(self, start: float, end: float) -> Record:
        for stretch in self._stretches:
            self._add(stretch)
        for scope in self._scopes:
            if scope.get("device"):
                scope["execute_ms"] = _device_time(scope["device"])
        totals, wall = self._totals, end - start
        host = sum(totals[f"{phase}_ms"] for phase in ("submit", "blocked", "wait", *_COPIES, "render"))
        left = max(0.0, wall - host + totals["overlapped_readback_ms"] + totals["overlapped_upload_ms"])
        if not self._on_gpu:
            totals["execute_ms"] = min(totals["execute_ms"], left)
            left -= totals["execute_ms"]
        totals["unseen"] = min(1, totals["unseen"])
        totals |= {"start_ms": start, "other_ms": left, "overhead_ms": min(totals["overhead_ms"], left)}
        return {"wall_ms": wall, **totals, "scopes": self._scopes}

    def _add(self, stretch: Record) -> None:
        totals, is_own = self._totals, stretch["thread"] == self._thread
        root, *inner = stretch["scopes"]
        cpu_ms = 0.0 if self._on_gpu else stretch.get("cpu_ms", 0.0)
        open_timers = self._open_timers(stretch, root, is_own)
        thread = stretch["thread"]
        if open_timers:
            self._outside.pop(thread, None)
        elif "device" in root or cpu_ms:
            if thread not in self._outside:
                phase = "submit" if "device" in root else "other"
                self._outside[thread] = self._new_scope(stretch, OUTSIDE, phase, 0, root)
            open_timers = [self._outside[thread]]
        for scope in open_timers:
            self._extend(scope, root, cpu_ms)
        phase = open_timers[-1]["phase"] if open_timers else "other"
        is_in_timer = bool(open_timers) and open_timers[0]["name"] != OUTSIDE
        for scope in inner:
            follows_timer = not scope["depth"] and "closes_timer" in stretch
            scope["depth"] = len(open_timers[:-1] if follows_timer else open_timers)
            if scope["name"] == root["name"]:  # the wait that sync mode adds
                scope["name"] = open_timers[-1]["name"] if open_timers else OUTSIDE
            if scope.pop("hidden", False) and is_own and is_in_timer and phase == "submit":
                scope["hidden"] = True
                totals["hidden_sync_ms"] += scope["host_ms"]
            self._scopes.append(scope if is_own else scope | {"thread": stretch["thread"]})
        for key in (*_PROCESS_SUMS, *(_HOST_SUMS if is_own else ())):
            totals[key] += stretch.get(key, 0)
        if not self._on_gpu:
            totals["execute_ms"] += stretch.get("cpu_busy_ms", 0.0)
        if not is_own:
            totals["thread_wait_ms"] += stretch.get("wait_ms", 0)
            for phase in _COPIES:
                totals[f"{phase}_ms"] += stretch.get(f"{phase}_ms", 0)
                totals[f"overlapped_{phase}_ms"] += stretch.get(f"{phase}_ms", 0)
        elif phase != "other":
            totals[f"{phase}_ms"] += max(0.0, stretch.get("submit_ms", 0) - cpu_ms)

    def _open_timers(self, stretch: Record, root: Record, is_own: bool) -> list[Record]:
        scopes: list[Record] = []
        for name, number in stretch.get("timers", ()):
            if is_own and number not in self._whole:
                continue
            if number not in self._timers:
                phase = "submit" if number in self._launching else "other"
                if is_drawing(name) or (scopes and scopes[-1]["phase"] == "render"):
                    phase = "render"
                self._timers[number] = self._new_scope(stretch, self._names[name], phase, len(scopes), root)
                if number not in self._opened:  # another thread's, from an earlier frame
                    self._timers[number]["continued"] = True
            scopes.append(self._timers[number])
        if "timer_ms" in stretch and (timer := self._timers.get(stretch["timers"][-1][1])):
            timer["timer_ms"] = stretch["timer_ms"]
        return scopes

    def _new_scope(self, stretch: Record, name: str, phase: str, depth: int, root: Record) -> Record:
        scope = {"name": name, "phase": phase, "depth": depth, "start_ms": root["start_ms"], "host_ms": 0.0}
        if stretch["thread"] != self._thread:
            scope["thread"] = stretch["thread"]
        self._scopes.append(scope)
        return scope

    @staticmethod
    def _extend(scope: Record, root: Record, cpu_ms: float) -> None:
        scope["host_ms"] = root["start_ms"] + root["host_ms"] - scope["start_ms"]
        if cpu_ms:
            scope["execute_ms"] = scope.get("execute_ms", 0.0) + cpu_ms
        if "device" in root:
            scope.setdefault("device", []).extend(root["device"])
            if scope["depth"]:
                scope["nested"] = True
        if "blocked_ms" in root:
            scope["blocked_ms"] = scope.get("blocked_ms", 0.0) + root["blocked_ms"]
        if "ungated" in root:
            scope["ungated"] = root["ungated"]
