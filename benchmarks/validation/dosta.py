"""The three cases of Dosta et al. (2024), in full. It writes their section of the validation page."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.validation import page
from benchmarks.validation.answers import Answer, Result
from warp_examples import dem
from warp_examples.dem.scene.built_in import revolve

_LAW = dem.Hertz(youngs_modulus=1e9, poisson_ratio=0.2, restitution=0.5, friction=0.3)
_MATERIALS = [
    dem.Material("M1", type=1, density=2500),
    dem.Material("M2", type=2, density=2000, youngs_modulus=5e8),
    dem.Material("steel", type=3, density=7200, youngs_modulus=2.1e11),
]
_PAIRS = [
    dem.Pair(("M1", "M2"), restitution=0.45, friction=0.2),
    dem.Pair(("M2", "M2"), restitution=0.4, friction=0.4),
    dem.Pair(("M1", "steel"), restitution=0.4, friction=0.2),
    dem.Pair(("M2", "steel"), restitution=0.4, friction=0.2),
    dem.Pair(("steel", "steel"), restitution=0.6, friction=0.5),
]
_SILO_OPENS = 0.45  # [s]; the fill has settled by then
_DRUM_TIMES = np.arange(1, 10) * 0.5
_DRUM_COUNTS = {
    "LIGGGHTS": [17904, 9869, 21, 5984, 17016, 6136, 1471, 8275, 12196],
    "MUSEN": [17957, 9899, 22, 6381, 17107, 5469, 1468, 9134, 11829],
}
FALL_TIMES = [0.01, 0.02, 0.03]
FALLS = {"LIGGGHTS": [50.7, 102.2, 138.4], "MUSEN": [50.5, 102.0, 138.0]}
_MARKS = {"LIGGGHTS": "ko", "MUSEN": "kx"}
_HEADING = "## The benchmark of Dosta et al."
_INTRODUCTION = """`python -m benchmarks.validation.dosta --data FOLDER` wrote this section on {device}.

![The silo, the drum and the ball](../images/dosta.webp)

These are the three cases of Dosta et al., Comput. Phys. Commun. 296, 109066 (2024), each for its whole length and with
its own materials. The known answers are reruns in LIGGGHTS and MUSEN, published in
`computational-chemical-engineering/peclet-examples`. The silo is the large one, and fills itself. The drum counts the
small spheres with x < 0 and z < 0; the two codes themselves differ there by up to 859.

The folder holds the starting states from MercuryDPM's `Drivers/Papers/OSBenchmark`, in SI units: `drum.npz` and
`penetration.npz` with `position` and `radius`, and `drum-walls.npz` and `penetration-walls.npz` with `triangles` of
shape (F, 3, 3).
"""


def data_folder() -> Path | None:
    return Path(os.environ["DOSTA_DATA"]) if "DOSTA_DATA" in os.environ else None


def _scene(particles: dem.Spheres | None, **options: Any) -> dem.Scene:
    return dem.Scene(particles, _LAW, materials=_MATERIALS, pairs=_PAIRS, steps_per_frame=1000, **options)


def _steel_mesh(path: Path, **options: Any) -> dem.Mesh:
    corners = np.load(path)["triangles"].reshape(-1, 3)
    return dem.Mesh(corners, np.arange(len(corners)).reshape(-1, 3), material="steel", **options)


def silo_scene() -> dem.Scene:
    walls = [
        dem.Cylinder((0, 0, 0), (0, 0, 1), 0.1, material="steel"),
        dem.Mesh(*revolve([(0.03, 0.0), (0.101, 0.071)], 96), material="steel"),
        dem.Plane((0, 0, 0), (0, 0, 1), material="steel", motion=[dem.Motion(_SILO_OPENS, removed=True)]),
    ]
    column = {"point": (0, 0, 0.04), "axis": (0, 0, 1), "radius": 0.1, "length": 0.4}
    fill = dem.Source(material="M1", cylinder=column, count=100_000, diameters=[0.004])
    return _scene(None, walls=walls, sources=[fill], sinks=[dem.Sink(below=-0.02)], dt=1.5e-6)


def drum_scene(folder: Path) -> dem.Scene:
    start = np.load(folder / "drum.npz")
    is_large = start["radius"] > 0.0015
    density, types = np.where(is_large, 2000, 2500), np.where(is_large, 2, 1)
    spheres = dem.Spheres(start["position"], start["radius"], density=density, types=types)
    wall = _steel_mesh(folder / "drum-walls.npz", angular_velocity=(0, -2, 0))
    return _scene(spheres, walls=[wall], dt=8e-7, gravity=(0, 0, -9.8))


def penetration_scene(folder: Path) -> dem.Scene:
    start = np.load(folder / "penetration.npz")
    is_ball = np.arange(len(start["radius"]) + 1) == 0
    spheres = dem.Spheres(
        np.vstack([(0, 0, 0.06), start["position"]]),
        np.append(0.01, start["radius"]),
        density=np.where(is_ball, 7200, 2500),
        velocity=np.outer(is_ball, (0, 0, -5)),
        types=np.where(is_ball, 3, 1),
    )
    return _scene(spheres, walls=[_steel_mesh(folder / "penetration-walls.npz")], dt=5e-7, gravity=(0, 0, -9.8))


def silo(device: Any, folder: Path) -> Result:
    """The silo"""
    solver = dem.Solver(silo_scene(), device)
    solver.run(seconds=_SILO_OPENS)
    times, left = [0.0], [solver.count]
    for _ in range(100):
        solver.run(seconds=0.05)
        times.append(solver.time - _SILO_OPENS)
        left.append(solver.count)
    rate = -np.polyfit(times[10:71], left[10:71], 1)[0]

    def draw(axes: Any) -> None:
        axes.plot(times, left, label="solver")
        window = np.array([0.5, 3.5])
        axes.plot(window, left[10] - 24_400 * (window - 0.5), "k--", linewidth=1, label="24,400 a second")
        axes.set(xlabel="time, s", ylabel="spheres in the silo")

    return Result([Answer("spheres a second, from 0.5 to 3.5 s", rate, 24_400, 0.05)], draw)


def drum(device: Any, folder: Path) -> Result:
    """The drum"""
    solver = dem.Solver(drum_scene(folder), device)

    def counted() -> int:
        rows = solver.snapshot()
        return int(((rows["type"] == 1) & (rows["position"][:, 0] < 0) & (rows["position"][:, 2] < 0)).sum())

    counts = [counted()]
    for _ in range(100):
        solver.run(seconds=0.05)
        counts.append(counted())
    middle = np.mean(list(_DRUM_COUNTS.values()), axis=0)
    furthest = float(np.abs(counts[10:91:10] - middle).max())

    def draw(axes: Any) -> None:
        axes.plot(np.arange(101) * 0.05, counts, label="solver")
        for code, known in _DRUM_COUNTS.items():
            axes.plot(_DRUM_TIMES, known, _MARKS[code], fillstyle="none", label=code)
        axes.set(xlabel="time, s", ylabel="small spheres in the quadrant", ylim=(-500, 27_000))

    answers = [
        Answer("count at the start", counts[0], 15_047, 0.0),
        Answer("furthest from the two codes' mean, as a share of the 30,000", furthest / 30_000, 0, 0.05),
    ]
    return Result(answers, draw)


def penetration(device: Any, folder: Path) -> Result:
    """The ball"""
    solver, falls = dem.Solver(penetration_scene(folder), device), [0.0]
    for _ in range(100):
        solver.run(seconds=0.001)
        falls.append(1e3 * (0.06 - solver.snapshot()["position"][0, 2]))

    def draw(axes: Any) -> None:
        axes.plot(falls, label="solver")
        for code, known in FALLS.items():
            axes.plot(np.multiply(FALL_TIMES, 1e3), known, _MARKS[code], fillstyle="none", label=code)
        axes.set(xlabel="time, ms", ylabel="fall, mm")

    known = zip((10, 20, 30), FALLS["LIGGGHTS"], strict=True)
    return Result([Answer(f"fall at {ms} ms against LIGGGHTS, mm", falls[ms], fall, 0.02) for ms, fall in known], draw)


def require_data(parser: argparse.ArgumentParser, folder: Path | None, case: str) -> None:
    for name in (case, f"{case}-walls"):
        if folder is None or not (folder / f"{name}.npz").is_file():
            parser.error(f"--data must name a folder that holds {name}.npz")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=data_folder(), help="the starting states (default: $DOSTA_DATA)")
    options, device = page.parse(parser)
    for name in ("drum", "penetration"):
        require_data(parser, options.data, name)
    results = {}
    for case in (silo, drum, penetration):
        results[str(case.__doc__)] = case(device, options.data)
        print(*page.rows(str(case.__doc__), results[str(case.__doc__)]), sep="\n", flush=True)
    page.write(options.output, _HEADING, _INTRODUCTION, results, "dosta.webp", device)
    return page.exit_status(results)


if __name__ == "__main__":
    raise SystemExit(main())
