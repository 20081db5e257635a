"""Many grains: LAMMPS's chute, a settled bed, and hopper discharge."""

import importlib.util
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

CHUTE_SCENE = Path(__file__).with_name("chute.toml")


def chute_data() -> Path | None:
    """LAMMPS's own `data.chute`, from its package or from the folder in LAMMPS_BENCH."""
    package = importlib.util.find_spec("lammps")
    installed = Path(package.origin).parent / "share/lammps/bench" if package and package.origin else ""
    path = Path(os.environ.get("LAMMPS_BENCH", installed), "data.chute")
    return path if path.exists() else None


def chute_scene() -> dem.Scene:
    return dem.read_scene(CHUTE_SCENE, chute_data())


def chute(device: Any) -> Result:
    """LAMMPS's chute"""
    solver, result = dem.Solver(chute_scene(), device), Result()
    for step, known, tolerance in ((100, (784_292.08, 1571.097), 0.001), (1000, (785_572.21, 1539.867), 0.01)):
        while solver.frame * solver.steps_per_frame < step:
            solver.step()
        summary = solver.summary()
        for kind, energy in zip(("kinetic", "rotational"), known, strict=True):
            result.answers.append(
                Answer(f"{kind} energy at step {step:,}", summary[f"{kind}_energy"], energy, tolerance)
            )
    return result


def bed(device: Any) -> Result:
    """A bed of 1,048,576"""
    solver, heights = dem.Solver(dem.bed(1_048_576), device), []
    for _ in range(200):
        solver.step()
        heights.append(solver.summary()["mean_position"][2])

    def draw(axes: Any) -> None:
        axes.plot(np.arange(1, 201) * 0.004, heights, label="solver")
        axes.plot([0.8], [0.2333], "ko", label="DEM-Engine")
        axes.set(xlabel="time, s", ylabel="mean height, m")

    return Result([Answer("mean height after 20,000 steps, m", heights[-1], 0.2333, 0.02)], draw)


def beverloo(device: Any) -> Result:
    """Hopper discharge"""
    grain, orifices, rates, densities = 0.01, np.array([0.08, 0.10, 0.125, 0.15]), [], []
    for orifice in orifices:
        solver = dem.Solver(dem.hopper(80_000, orifice=orifice, width=0.34, slope=0.0), device)
        discharged = []
        for frame in range(140):
            solver.step()
            if frame >= 70:
                discharged.append(solver.summary()["discharged_mass"])
        rates.append(np.polyfit(np.arange(70) * 0.01, discharged, 1)[0])
        rows = solver.snapshot()
        x, y, z = rows["position"].T
        core = (np.hypot(x, y) < 0.14) & (z > 0.2) & (z < 0.4)
        densities.append(rows["mass"][core].sum() / (math.pi * 0.14**2 * 0.2))
    opening = orifices - 1.5 * grain
    law = np.mean(densities) * math.sqrt(9.81) * opening**2.5
    exponent, constant = np.polyfit(np.log(opening), np.log(rates), 1)[0], float(np.mean(rates / law))

    def draw(axes: Any) -> None:
        axes.plot(opening * 1e3, rates, "o", label="solver")
        axes.plot(opening * 1e3, 0.58 * law, "k--", linewidth=1, label="Beverloo, C = 0.58")
        axes.set(xlabel="D − 1.5 d, mm", ylabel="rate, kg/s")

    return Result(
        [Answer("exponent of D − 1.5 d", exponent, 2.5, 0.08), Answer("constant C", constant, 0.58, 0.2)], draw
    )
