"""Walls that are bodies, and the arm in Newton. It writes their section of the validation page."""

import argparse
import runpy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import warp as wp

from benchmarks.validation import dosta, page
from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

SCENES = Path(__file__).parents[2] / "scenes"
_SLIPS = (-0.05, 0.0, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7)
_RIM_SPEED, _LOAD = 0.3, 40.0  # of the wheel [m/s], [N]
_INTRODUCTION = """`python -m benchmarks.validation.bodies --data FOLDER` wrote this section on {device}.

![The ball, the wheel and the plate](../images/bodies.webp)

The ball is that of [Dosta et al.](#the-benchmark-of-dosta-et-al), as a wall in place of a particle. Its mesh has 1,280
triangles. The other cases are `wheel.toml`, `plate.toml` and `digger.py` in `scenes/`.
"""


def ball(device: Any, folder: Path) -> Result:
    """The ball as a body"""
    scene, shape = dosta.penetration_scene(folder), trimesh.creation.icosphere(3, 0.01)
    rows = scene.particles
    assert isinstance(rows, dem.Spheres)
    grains = dem.Spheres(rows.position[1:], rows.radius[1:], density=2500, types=rows.types[1:])
    keys = {"name": "ball", "material": "steel", "velocity": (0, 0, -5), "body": dem.Body(float(rows.mass[0]))}
    catcher = dem.Plane((0, 0, scene.walls[0].vertices[:, 2].min() - 0.005), (0, 0, 1))
    balls = {
        "sphere": dem.SphereWall((0, 0, 0.06), 0.01, inside=False, **keys),
        "mesh": dem.Mesh(shape.vertices, shape.faces, translate=(0, 0, 0.06), **keys),
    }
    falls, answers = {name: [0.0] for name in balls}, []
    for name, wall in balls.items():
        solver = dem.Solver(replace(scene, particles=grains, walls=[*scene.walls, catcher, wall]), device)
        for _ in range(30):
            solver.run(seconds=0.001)
            falls[name].append(1e3 * (0.06 - solver.walls["ball"].center[2]))
        known = zip((10, 20, 30), dosta.FALLS["LIGGGHTS"], strict=True)
        answers += [Answer(f"a {name}'s fall at {ms} ms, mm", falls[name][ms], fall, 0.03) for ms, fall in known]

    def draw(axes: Any) -> None:
        for (name, fall), style in zip(falls.items(), ("-", "--"), strict=True):
            axes.plot(fall, style, label=name)
        axes.plot(np.multiply(dosta.FALL_TIMES, 1e3), dosta.FALLS["LIGGGHTS"], "ko", fillstyle="none", label="LIGGGHTS")
        axes.set(xlabel="time, ms", ylabel="fall, mm")

    return Result(answers, draw)


def wheel(device: Any, _folder: Path) -> Result:
    """The wheel"""
    results = []
    for slip in _SLIPS:
        scene = dem.read_scene(SCENES / "wheel.toml")
        rig = scene.walls[-1]
        rig.motion = [replace(rig.motion[0], velocity=(_RIM_SPEED * (1 - slip), 0, 0))]
        solver = dem.Solver(scene, device)
        solver.run()
        results.append(solver.results())
    pulls, sinkages, loads = (
        [row[key] for row in results] for key in ("drawbar pull (wheel)", "sinkage (wheel)", "load carried")
    )

    def draw(axes: Any) -> None:
        axes.plot(100 * np.array(_SLIPS), pulls, "o-", label=f"under {_LOAD:g} N")
        axes.set(xlabel="slip, %", ylabel="drawbar pull, N")

    worst = max(loads, key=lambda load: abs(load - _LOAD))
    remark = f"The wheel sinks by {1e3 * min(sinkages):.1f} mm to {1e3 * max(sinkages):.1f} mm at these slips."
    return Result([Answer(f"load carried, at the worst of {len(_SLIPS)} slips, N", worst, _LOAD, 0.01)], draw, remark)


def plate(device: Any, _folder: Path) -> Result:
    """The plate"""
    solver, times, heights = dem.Solver(dem.read_scene(SCENES / "plate.toml"), device), np.arange(1, 81) / 100, []
    for _ in times:
        solver.run(seconds=0.01)
        heights.append(1e3 * solver.walls["plate"].center[2])
    solver.run()

    def draw(axes: Any) -> None:
        axes.plot(times, heights, label="solver")
        axes.plot(times[:21:2], 300 - 4905 * times[:21:2] ** 2, "ko", fillstyle="none", label="free fall")
        axes.set(xlabel="time, s", ylabel="height of its centre, mm")

    weight = 9.81 * 7850 * 0.09**2 * 0.0121
    return Result([Answer("weight carried, N", solver.results()["weight carried"], weight, 0.01)], draw)


def arm(device: Any, _folder: Path) -> Result:
    """The arm in Newton"""
    from newton.viewer import ViewerNull

    with wp.ScopedDevice(device):
        held, lifted = runpy.run_path(str(SCENES / "digger.py"))["main"](
            0.004 if device.is_cuda else 0.009, ViewerNull()
        )
    return Result([Answer("load that the joints hold, N", held, lifted, 0.02)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=dosta.data_folder(), help="as for benchmarks.validation.dosta")
    options, device = page.parse(parser)
    dosta.require_data(parser, options.data, "penetration")
    results = {}
    for case in (ball, wheel, plate, arm):
        results[str(case.__doc__)] = case(device, options.data)
        print(*page.rows(str(case.__doc__), results[str(case.__doc__)]), sep="\n", flush=True)
    page.write(options.output, "## Walls that are bodies", _INTRODUCTION, results, "bodies.webp", device)
    return page.exit_status(results)


if __name__ == "__main__":
    raise SystemExit(main())
