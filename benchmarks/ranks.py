"""DEM on one CPU core and on two, as ranks and as threads, and beside LAMMPS."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import warp as wp

from benchmarks.harness import Row, main
from benchmarks.validation import bulk
from timing.log.reader import read_log
from timing.log.run import Run
from timing.support.units import rate

_THREADED_RUNS = {
    "the plain run: block, 4,096 particles": [],
    "bed, 20,000 particles": ["--scene", "bed", "--particles", "20k", "--frames", 12],
    "drum, 4,096 particles": ["--scene", "drum", "--frames", 40],
}


def _program(name: str) -> str:
    path = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if path is None:
        raise SystemExit(f'there is no {name}: pip install ".[dev]"')
    return path


def _launcher(ranks: int) -> list[str]:
    return [_program("mpiexec"), "-n", str(ranks)] if ranks > 1 else []


def run_on_ranks(ranks: int, device: wp.Device, *flags: object, threads: int = 1, readback: str = "none") -> Run:
    """Rank 0's log of `python -m warp_examples.dem`."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        words = [
            *flags,
            "--device",
            device.alias,
            "--threads",
            threads,
            "--readback",
            readback,
            "--quiet",
            "--log",
            log,
        ]
        command = [*_launcher(ranks), sys.executable, "-m", "warp_examples.dem", *map(str, words)]
        subprocess.run(command, check=True, env=os.environ)  # without the variables that this process's MPI has set
        return read_log(log)


def seconds_a_step(run: Run, column: str = "wall_ms") -> float:
    """The mean over the measured frames, sorts included."""
    frames = run.frames.measured
    return float(1e-3 * frames.total(column) / (frames.count * run.parameters["steps_per_frame"]))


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
    threaded = 0.0
    for _ in range(5):  # a shared core's speed drifts, so all five take turns, and each keeps its best
        for ranks in (1, 2):
            theirs[ranks] = max(theirs[ranks], _lammps_chute(ranks, data))
            ours[ranks] = max(ours[ranks], 32_000 / seconds_a_step(run_on_ranks(ranks, device, *flags)))
        threaded = max(threaded, 32_000 / seconds_a_step(run_on_ranks(1, device, *flags, threads=2)))
    for ranks, cores in ((1, "one core"), (2, "two cores")):
        ratio = ours[ranks] / theirs[ranks]
        figure = f"{rate(ours[ranks])} particle-steps/s; LAMMPS {rate(theirs[ranks])}: {ratio:.2f} times"
        yield f"LAMMPS's chute on {cores}, steps 100 to 1,000, best of 5", figure
    yield "two cores over one", f"{ours[2] / ours[1]:.2f} times; LAMMPS {theirs[2] / theirs[1]:.2f}"
    figure = f"{rate(threaded)} particle-steps/s: {threaded / ours[1]:.2f} times one thread"
    yield "the chute on two threads", f"{figure}, and {threaded / theirs[2]:.2f} times LAMMPS on two ranks"


def threads(device: wp.Device) -> Iterator[Row]:
    """Whole frames, with their summaries, as a plain run has them."""
    for name, flags in _THREADED_RUNS.items():
        best = {1: math.inf, 2: math.inf}
        for _ in range(5):
            for count in best:
                run = run_on_ranks(1, device, *flags, threads=count, readback="summary")
                best[count] = min(best[count], seconds_a_step(run))
        one, two = (rate(run.parameters["particles"] / seconds) for seconds in best.values())
        yield f"{name}, best of 5", f"{one} particle-steps/s on one thread, {two} on two: {best[1] / best[2]:.2f} times"


if __name__ == "__main__":
    main(__doc__, {}, {"chute": chute, "threads": threads})
