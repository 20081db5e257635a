"""What being a rank costs on one GPU, and a projection from that to several.

Two ranks that share a card take turns on it, so their step's time says little of two cards. The costs are therefore
measured on one rank that has the card to itself: with no neighbour, and as its own neighbour (`mirror.py`).
"""

import gc
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import warp as wp

import timing
from benchmarks.harness import Row, main, seconds
from benchmarks.mirror import lone_rank, own_neighbour, periodic_bed
from timing.log.reader import read_log
from timing.support.units import rate
from warp_examples import dem
from warp_examples.domain.ranks import Ranks

# What the projection assumes. Nothing here measures these.
_LATENCY = 5e-6  # [s], for each doubling of the ranks in an agreement
_LINKS = {"in one machine": 50e9, "on a network": 12.5e9}  # [bytes/s], for each GPU
_JOBS = [(8, "in one machine"), (8, "on a network"), (64, "on a network")]
# An inner box's faces, over the two square-sided ones that are measured. A flat bed's boxes are 2 × 4, or 8 × 8.
_FACES = {8: (2 * math.sqrt(2) + math.sqrt(0.5)) / 2, 64: 2.0}

_SETTLING, _MEASURED = 40, 10  # frames


@dataclass(frozen=True)
class Step:
    """Means for one step, sorts included. Times are in seconds."""

    time: float
    untimed: float
    """The same without the timer."""
    interior: float
    lead: float
    """From the start of the interior until the halo leaves."""
    exposed: float
    """The time of captured exchanges that no work hid."""
    halos: float
    """How many halos are sent. That is over one, since a batch's late steps send too."""
    halo_bytes: float
    other_bytes: float
    mpi_calls: float


def _measure(make: Callable[[], dem.Solver], device: wp.Device) -> Step:
    """Time the same steps twice: alone, and under the timer with all of its work, as the command line runs it."""
    solver = make()
    seconds(solver.step, _SETTLING, device)
    steps = _MEASURED * solver.steps_per_frame
    untimed = seconds(solver.step, _MEASURED, device) / steps
    del solver

    solver = make()
    gc.collect()
    gc.freeze()
    ranks = getattr(solver, "ranks", Ranks())
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        with (
            timing.Recorder(log, output="none", device=device, warmup=_SETTLING) as recorder,
            ranks.recorded_by(recorder),
        ):

            def frames(count: int) -> float:
                def take() -> None:
                    for _ in range(count):
                        with recorder.frame(), recorder.submit():
                            solver.step()
                    assert recorder.last_frame  # Reading this makes the timer write all that it owes.

                return seconds(take, 1, device)

            frames(_SETTLING)
            time = frames(_MEASURED) / steps
        run = read_log(log)
    gc.unfreeze()
    measured = run.frames.detail[_SETTLING:]
    captured = [scope for frame in measured for scope in frame.get("graph_scopes", ())]
    halos, interiors = ([scope for scope in captured if scope["name"] == name] for name in ("ghosts", "interior"))
    on_host = [scope for frame in measured for scope in frame["scopes"] if scope["phase"] == "communicate"]

    def total(scopes: list[dict], key: str, default: float = 0) -> float:
        return sum(scope.get(key, default) for scope in scopes)

    return Step(
        time=time,
        untimed=untimed,
        interior=1e-3 * total(interiors, "execute_ms") / steps,
        lead=1e-3 * (total(halos, "start_ms") - total(interiors, "start_ms")) / max(1, len(halos)),
        exposed=1e-3 * run.frames.measured.total("exposed_communicate_ms") / steps,
        halos=total(halos, "calls", 1) / steps,
        halo_bytes=total(halos, "bytes") / max(1, total(halos, "calls", 1)),
        other_bytes=total(on_host, "bytes") / steps,
        mpi_calls=total(on_host, "calls", 1) / steps,
    )


def projected_step(ranks: int, bytes_a_second: float, lone: Step, paired: Step) -> float:
    """[s]. Only a halo of a step that is taken can hide behind the interior."""
    scale = _FACES[ranks]
    halo = scale * paired.halo_bytes / bytes_a_second
    on_the_link = (
        max(0.0, halo - max(0.0, paired.interior - scale * paired.lead))
        + (paired.halos - 1) * halo
        + scale * paired.other_bytes / bytes_a_second
    )
    agreeing = (paired.halos + paired.mpi_calls) * _LATENCY * math.log2(ranks)
    return lone.time + scale * (paired.time - lone.time) + on_the_link + agreeing


def _rows(own: int, device: wp.Device) -> Iterator[Row]:
    makers = {
        "one process": lambda: dem.Solver(dem.bed(own), device),
        "one process, periodic": lambda: dem.Solver(periodic_bed(own, 1), device),
        "a lone rank": lambda: lone_rank(periodic_bed(own, 1), device),
        "its own neighbour, NCCL": lambda: own_neighbour(periodic_bed(own, 2), device, through_nccl=True),
        "its own neighbour, host": lambda: own_neighbour(periodic_bed(own, 2), device, through_nccl=False),
    }
    steps = {name: _measure(make, device) for name, make in makers.items()}
    process, lone, paired = steps["one process"], steps["a lone rank"], steps["its own neighbour, NCCL"]
    for name, step in steps.items():
        figure = f"{step.time * 1e6:,.0f} µs a step, {step.time / process.time:.2f} times"
        yield f"`bed`, {own:,}: {name}", f"{figure}; {step.untimed * 1e6:,.0f} without the timer"
    figure = f"{paired.halo_bytes / 1e6:.2f} MB, {paired.halos:.2f} times a step; the interior takes"
    yield "its halo", f"{figure} {paired.interior * 1e6:,.0f} µs, the halo leaves {paired.lead * 1e6:.0f} into it"
    yield "exposed exchanges", f"{paired.exposed * 1e6:.1f} µs a step"
    for ranks, link in _JOBS:
        time = projected_step(ranks, _LINKS[link], lone, paired)
        figure = f"{rate(ranks * own / time)} particle-steps/s, {process.time / time:.0%} efficient"
        yield f"projected, and not measured: {ranks} such GPUs {link}", figure


if __name__ == "__main__":
    main(__doc__, {f"{2**power}M": partial(_rows, 2 ** (20 + power)) for power in (0, 2, 4)}, {})
