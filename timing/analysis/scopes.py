"""The statistics of each named scope."""

from dataclasses import dataclass

import numpy as np

from timing.analysis.pauses import asides_in_pauses
from timing.log.records import all_scopes
from timing.log.run import Run


@dataclass(frozen=True)
class NamedScope:
    name: str
    phase: str
    calls: int
    host_ms: float
    execute_ms: float | None
    timer_ms: float | None
    """What the program's own `wp.ScopedTimer` read."""
    waiting: bool = False
    """Whether this is a communicate scope that waits for a slower rank."""
    captured: bool = False
    """Whether the scope is inside a graph, where it has no host time."""
    host_p99_ms: float | None = None
    execute_p99_ms: float | None = None
    communicate_ms: float | None = None
    """The device's time in a captured communicate scope, which has no `execute_ms`."""
    communicate_p99_ms: float | None = None


def with_execute(scope: dict) -> dict:
    """Return the scope with an `execute_ms`. On the CPU that is a submit scope's host time, unless the log differs."""
    return {"execute_ms": scope["host_ms"]} | scope if scope["phase"] == "execute" else scope


def _add_to_last_call(calls: list[dict], rest: dict) -> bool:
    """Join the rest of a scope to its beginning in an earlier frame. Return False if the beginning is missing."""
    for index in reversed(range(len(calls))):
        if (call := calls[index]).get("thread") == rest.get("thread"):
            calls[index] = call | rest | {"host_ms": rest["start_ms"] + rest["host_ms"] - call["start_ms"]}
            if "execute_ms" in call and "execute_ms" in rest:
                calls[index]["execute_ms"] += call["execute_ms"]
            return True
    return False


def _percentile(scopes: list[dict], key: str, percent: float = 50) -> float | None:
    """Return a percentile of `key` over the calls. Each call in a folded entry counts as the entry's mean."""
    having = [scope for scope in scopes if key in scope]
    if not having:
        return None
    calls = np.array([scope.get("calls", 1) for scope in having])
    each = np.array([scope[key] for scope in having]) / calls
    order, place = np.argsort(each), (calls.sum() - 1) * percent / 100
    below, above = each[order][
        np.searchsorted(np.cumsum(calls[order]), [np.floor(place), np.ceil(place)], side="right")
    ]
    return float(below + (above - below) * (place % 1))


def named_scopes(run: Run) -> list[NamedScope]:
    """Return each scope's statistics over the detailed measured frames and their pauses, or else over the warm-up."""
    groups: dict[tuple[str, str, bool, bool], list[dict]] = {}
    for frame in (*run.frames.detail, *asides_in_pauses(run)):
        for scope in () if frame["warmup"] and run.frames.measured.count else all_scopes(frame):
            kind = (scope["name"], scope["phase"], bool(scope.get("waiting")), bool(scope.get("captured")))
            calls = groups.setdefault(kind, [])
            if frame.get("unseen") and "device" in scope:  # A part of the work would pass for the whole.
                scope = {key: value for key, value in scope.items() if key != "execute_ms"}
            if not (scope.get("continued") and _add_to_last_call(calls, scope)):
                calls.append(scope)

    return [
        NamedScope(
            name,
            phase,
            sum(scope.get("calls", 1) for scope in scopes),
            _percentile(scopes, "host_ms") or 0.0,
            _percentile(list(map(with_execute, scopes)), "execute_ms"),
            _percentile(scopes, "timer_ms"),
            waiting,
            captured,
            _percentile(scopes, "host_ms", 99) or 0.0,
            _percentile(list(map(with_execute, scopes)), "execute_ms", 99),
            _percentile(scopes, "communicate_ms"),
            _percentile(scopes, "communicate_ms", 99),
        )
        for (name, phase, waiting, captured), scopes in groups.items()
    ]
