"""DEM on several ranks: beside LAMMPS on the CPU, and what an exchange costs on a GPU."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import warp as wp

from benchmarks.harness import Row, main
from benchmarks.validation import bulk
from timing.log.reader import read_log
from timing.units import rate

# What the projection assumes of the network. Nothing here measures these.
_BYTES_A_SECOND = 12.5e9  # for each GPU: 100 Gbit/s
_LATENCY = 5e-6  # [s], for each doubling of the ranks in an agreement
_GHOST_BYTES = 48


def _program(name: str) -> str:
    path = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if path is None:
        raise SystemExit(f'there is no {name}: pip install ".[dev]"')
    return path


def _launcher(ranks: int) -> list[str]:
    return [_program("mpiexec"), "-n", str(ranks)] if ranks > 1 else []


@dataclass(frozen=True)
class Steps:
    """Means over the measured steps of a run, as rank 0 logged them. Sorts are included, and times are in seconds."""

    wall: float
    execute: float
    host: float
    """Launching, reading back, and the timer."""
    moving: float
    ghosts: float


def _run(ranks: int, device: wp.Device, *flags: object) -> Steps:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        words = [*flags, "--device", device.alias, "--readback", "none", "--quiet", "--log", log]
        subprocess.run([*_launcher(ranks), sys.executable, "-m", "warp_examples.dem", *map(str, words)], check=True)
        run = read_log(log)
    frames = run.frames.measured
    per_step = 1e-3 / (frames.count * run.parameters["steps_per_frame"])
    ghosts = [frame.get("values", {}).get("ghosts", 0) for frame in run.frames.detail if not frame["warmup"]]
    return Steps(
        wall=frames.total("wall_ms") * per_step,
        execute=frames.total("execute_ms") * per_step,
        host=sum(frames.total(f"{phase}_ms") for phase in ("submit", "readback", "other")) * per_step,
        moving=(frames.total("communicate_ms") - frames.total("rank_wait_ms")) * per_step,
        ghosts=float(np.mean(ghosts)),
    )


def _lammps_chute(ranks: int, data: Path) -> float:
    """Particle-steps/s."""
    script = data.with_name("in.chute").read_text().replace("data.chute", f'"{data}"')
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.chute")
        path.write_text(re.sub(r"run\s+100", "run 100\nrun 900", script))
        command = [*_launcher(ranks), _program("lmp"), "-log", "none", "-in", str(path)]
        output = subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    seconds, used = re.findall(r"Loop time of (\S+) on (\d+) procs", output)[-1]
    if int(used) != ranks:
        raise SystemExit("this LAMMPS was built for another MPI than that of mpiexec")
    return 32_000 * 900 / float(seconds)


def chute(device: wp.Device) -> Iterator[Row]:
    data = bulk.chute_data()
    if data is None:
        return
    flags = ["--scene", bulk.CHUTE_SCENE, "--input", data, "--frames", 10, "--warmup", 1]
    ours, theirs = {1: 0.0, 2: 0.0}, {1: 0.0, 2: 0.0}
    for _ in range(5):  # a shared core's speed drifts, so all four take turns, and each keeps its best
        for ranks in (1, 2):
            theirs[ranks] = max(theirs[ranks], _lammps_chute(ranks, data))
            ours[ranks] = max(ours[ranks], 32_000 / _run(ranks, device, *flags).wall)
    for ranks, cores in ((1, "one core"), (2, "two cores")):
        ratio = ours[ranks] / theirs[ranks]
        figure = f"{rate(ours[ranks])} particle-steps/s; LAMMPS {rate(theirs[ranks])}: {ratio:.2f} times"
        yield f"LAMMPS's chute on {cores}, steps 100 to 1,000, best of 5", figure, "1 times"
    yield "two cores over one", f"{ours[2] / ours[1]:.2f} times; LAMMPS {theirs[2] / theirs[1]:.2f}", "1.7 times"


def _projected_step(ranks: int, alone: Steps, split: Steps) -> float:
    """[s]. A bed is flat, so a rank has up to four neighbours, where the measured one had one.

    All that the split added to `execute` is taken to grow with the ghosts, and nothing is taken to overlap.
    """
    each_neighbour = split.execute - alone.execute + split.moving + split.ghosts * _GHOST_BYTES / _BYTES_A_SECOND
    neighbours = 3 if ranks == 8 else 4  # as 2 × 4 boxes, or as 8 × 8
    return alone.execute + split.host + neighbours * each_neighbour + _LATENCY * math.log2(ranks)


def exchange(device: wp.Device) -> Iterator[Row]:
    """Two ranks share the card, so their wall time is mostly each other's turns. Each one's own phases are not."""
    for own in (2**20, 2**22, 2**24):
        flags = ["--scene", "bed", "--frames", 50, "--warmup", 40, "--particles"]
        alone, split = _run(1, device, *flags, own), _run(2, device, *flags, 2 * own)
        figure = (
            f"µs a step: one process {alone.wall * 1e6:,.0f}; as one of two ranks, execute {split.execute * 1e6:,.0f}, "
            f"host {split.host * 1e6:,.0f}, moving {split.moving * 1e6:,.0f}, and wall {split.wall * 1e6:,.0f}; "
            f"{split.ghosts:,.0f} ghosts"
        )
        yield f"`bed`, {own:,} each, steps 4,000 to 5,000", figure, ""
        for ranks in (8, 64):
            step = _projected_step(ranks, alone, split)
            figure = f"{rate(ranks * own / step)} particle-steps/s, {alone.wall / step:.0%} efficient"
            yield f"projected, and not measured: {ranks} such GPUs", figure, ""


if __name__ == "__main__":
    main(__doc__, {"exchange": exchange}, {"chute": chute})
