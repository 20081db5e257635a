"""What a split costs on one GPU, and a projection from that to several.

Two ranks that share a card take turns on it, so their step's time says little of two cards. The costs are therefore
measured apart: being a rank at all, with the card to itself; and each neighbour, from a run of two ranks.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean, median
from typing import Any, Self

import warp as wp
from mpi4py import MPI

import timing
from benchmarks.harness import Row, main, seconds
from benchmarks.ranks import run_on_ranks, seconds_a_step
from timing.support.units import rate
from warp_examples import dem
from warp_examples.domain.ranks import Ranks

# What the projection assumes of the network. Nothing here measures these.
_BYTES_A_SECOND = 12.5e9  # for each GPU: 100 Gbit/s
_LATENCY = 5e-6  # [s], for each doubling of the ranks in an agreement

_NEIGHBOURS = {8: 3, 64: 4}  # a bed is flat, so its boxes are 2 × 4, or 8 × 8
_GHOST_BYTES = 48
_SETTLING, _MEASURED = 40, 10  # frames


class LoneRank(dem.MpiSolver):
    """It drives each step, agrees and migrates as one of several ranks does, but has no neighbour."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        return object.__new__(cls)


@dataclass(frozen=True)
class Neighbour:
    """What one adds to a step. Times are in seconds."""

    ghosts: float
    packing: float
    """The median kernels that pack and unpack them, which are too short for the other rank's turns to count."""
    moving: float
    """All of MPI's work between two processes of one machine, migration included."""


def _timed_step(solver: dem.Solver, device: wp.Device) -> float:
    """[s], once the bed has settled, and under the timer as the command line runs it."""
    for _ in range(_SETTLING):
        solver.step()
    ranks = solver.ranks if isinstance(solver, LoneRank) else Ranks()
    with timing.Recorder(output="none", device=device) as recorder, ranks.recorded_by(recorder):

        def frame() -> None:
            with recorder.frame(), recorder.submit():
                solver.step()

        return seconds(frame, _MEASURED, device) / (_MEASURED * solver.steps_per_frame)


def _neighbour(own: int, device: wp.Device) -> Neighbour:
    frames = ["--frames", _SETTLING + _MEASURED, "--warmup", _SETTLING]
    run = run_on_ranks(2, device, "--scene", "bed", "--particles", 2 * own, *frames, "--kernels")
    activity = run.last("activity")
    lengths = defaultdict(list)
    for number, _stream, _start, length in activity["rows"]:
        lengths[activity["names"][number]].append(length)
    return Neighbour(
        ghosts=mean(frame["values"]["ghosts"] for frame in run.frames.detail if not frame["warmup"]),
        packing=1e-3 * (median(lengths["pack"]) + median(lengths["unpack"])),
        moving=seconds_a_step(run, "communicate_ms") - seconds_a_step(run, "rank_wait_ms"),
    )


def _projected_step(ranks: int, own: int, lone_rank: float, neighbour: Neighbour) -> float:
    """[s]. A ghost is taken to cost as much as a particle, and nothing is taken to overlap."""
    on_the_network = neighbour.ghosts * _GHOST_BYTES / _BYTES_A_SECOND
    each = lone_rank * neighbour.ghosts / own + neighbour.packing + neighbour.moving + on_the_network
    return lone_rank + _NEIGHBOURS[ranks] * each + _LATENCY * math.log2(ranks)


def bed(device: wp.Device) -> Iterator[Row]:
    for own in (2**20, 2**22, 2**24):
        process = _timed_step(dem.Solver(dem.bed(own), device), device)
        lone_rank = _timed_step(LoneRank(dem.bed(own), MPI.COMM_SELF, device), device)
        neighbour = _neighbour(own, device)
        figure = (
            f"µs a step: one process {process * 1e6:,.0f}, a lone rank {lone_rank * 1e6:,.0f}; "
            f"for a neighbour's {neighbour.ghosts:,.0f} ghosts, "
            f"packing {neighbour.packing * 1e6:.0f} and moving {neighbour.moving * 1e6:.0f}"
        )
        yield f"`bed`, {own:,} a rank", figure
        for ranks in _NEIGHBOURS:
            step = _projected_step(ranks, own, lone_rank, neighbour)
            figure = f"{rate(ranks * own / step)} particle-steps/s, {process / step:.0%} efficient"
            yield f"projected, and not measured: {ranks} such GPUs", figure


if __name__ == "__main__":
    main(__doc__, {"bed": bed}, {})
