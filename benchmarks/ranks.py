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
    """Means over the measured steps of a run, as rank 0 logged them."""

    seconds: float
    waiting: float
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
    waiting = frames.total("rank_wait_ms") * per_step
    ghosts = [frame.get("values", {}).get("ghosts", 0) for frame in run.frames.detail if not frame["warmup"]]
    moving = frames.total("communicate_ms") * per_step - waiting
    return Steps(frames.total("wall_ms") * per_step, waiting, moving, float(np.mean(ghosts)))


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
            ours[ranks] = max(ours[ranks], 32_000 / _run(ranks, device, *flags).seconds)
    for ranks, cores in ((1, "one core"), (2, "two cores")):
        ratio = ours[ranks] / theirs[ranks]
        figure = f"{rate(ours[ranks])} particle-steps/s; LAMMPS {rate(theirs[ranks])}: {ratio:.2f} times"
        yield f"LAMMPS's chute on {cores}, steps 100 to 1,000, best of 5", figure, "1 times"
    yield "two cores over one", f"{ours[2] / ours[1]:.2f} times; LAMMPS {theirs[2] / theirs[1]:.2f}", "1.7 times"


def _projected(ranks: int, own: int, step: float, fixed: float, per_ghost: float, ghosts_on_face: float) -> str:
    """A bed is flat, so its ranks lie side by side, each with up to four neighbours. No transfer is taken as hidden."""
    ghosts = 4 * ghosts_on_face
    network = ghosts * _GHOST_BYTES / _BYTES_A_SECOND + _LATENCY * math.log2(ranks)
    seconds = step + fixed + per_ghost * ghosts + network
    return f"{rate(ranks * own / seconds)} particle-steps/s, {step / seconds:.0%} efficient"


def exchange(device: wp.Device) -> Iterator[Row]:
    """Two ranks on one card do the work of one process, and the exchange. So the difference is what that costs."""
    measured = {}
    for count in (2**18, 2**21, 2**24):
        flags = ["--scene", "bed", "--particles", count, "--frames", 60, "--warmup", 40]
        one, two = measured[count] = _run(1, device, *flags), _run(2, device, *flags)
        figure = (
            f"one process {one.seconds * 1e6:,.0f} µs a step; two ranks {two.seconds * 1e6:,.0f}, of which "
            f"{two.waiting * 1e6:,.0f} waiting and {two.moving * 1e6:,.0f} moving; {two.ghosts:,.0f} ghosts each"
        )
        yield f"`bed`, {count:,}, steps 4,000 to 6,000", figure, ""
    ghosts = [2 * two.ghosts for _one, two in measured.values()]
    per_ghost, fixed = np.polyfit(ghosts, [two.seconds - one.seconds for one, two in measured.values()], 1)
    yield (
        "the exchange, as a line through those",
        f"{fixed * 1e6:.0f} µs a step, and {per_ghost * 1e9:.1f} ns a ghost",
        "",
    )
    for own in (2**21, 2**24):
        one, two = measured[own]
        for ranks in (8, 64):
            figure = _projected(ranks, own, one.seconds, fixed, per_ghost, two.ghosts)
            yield f"PROJECTED, not measured: {ranks} GPUs with {own:,} each", figure, ""


if __name__ == "__main__":
    main(__doc__, {"exchange": exchange}, {"chute": chute})
