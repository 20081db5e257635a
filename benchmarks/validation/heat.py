"""Heat conduction through contacts, against its closed forms."""

import math
from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

RADIUS, DENSITY = 0.005, 2500.0  # [m], [kg/m³]
MASS = DENSITY * 4 / 3 * math.pi * RADIUS**3
LAW = dem.Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.3, friction=0.5)
HEAT = dem.Heat(conductivity=400.0, specific_heat=2.0)
OVERLAP = 0.01 * RADIUS
PAIR_CONDUCTANCE = 2 * 400.0 * math.sqrt(OVERLAP * RADIUS / 2)  # 4 a k₁k₂/(k₁ + k₂) [W/K]


def chain(
    temperatures: Any, ends: tuple[Any, Any] = (None, None), law: dem.Hertz = LAW, heat: dem.Heat = HEAT
) -> dem.Scene:
    """A row of spheres at rest between two walls, which have the temperatures `ends`."""
    wall_overlap = OVERLAP / 2 ** (1 / 3)  # This gives the same force as between two spheres.
    along = np.arange(len(temperatures)) * (2 * RADIUS - OVERLAP) + RADIUS - wall_overlap
    spheres = dem.Spheres(np.outer(along, (1, 0, 0)), RADIUS, density=DENSITY, temperature=temperatures)
    walls = [
        dem.Plane((0, 0, 0), (1, 0, 0), name="left", temperature=ends[0]),
        dem.Plane((along[-1] + along[0], 0, 0), (-1, 0, 0), name="right", temperature=ends[1]),
    ]
    return dem.Scene(spheres, law, walls=walls, gravity=(0, 0, 0), heat=heat)


def two_spheres(device: Any) -> Result:
    """Heat between two touching spheres"""
    answers = []
    # The second pair is glass as it really is. Its temperatures change by 0.3% of their last bit in a step.
    glass = dem.Hertz(7e10, 0.2, 0.3, 0.5), dem.Heat(1.0, 840.0)
    for name, (law, heat), steps in (("fast", (LAW, HEAT), 400), ("real glass", glass, 400_000)):
        solver = dem.Solver(chain([300.0, 400.0], law=law, heat=heat), device)
        solver.run(seconds=steps * solver.dt)
        rate = 2 * PAIR_CONDUCTANCE * heat.conductivity / HEAT.conductivity / (MASS * heat.specific_heat)
        closed = 100 - float(np.diff(solver.snapshot()["temperature"].astype(float))[0])
        answers.append(
            Answer(f"{name}: fall in their difference, K", closed, -100 * math.expm1(-rate * solver.time), 0.005)
        )
    return Result(answers)


def chain_between_walls(device: Any) -> Result:
    """Heat along a chain between two walls"""
    scene = chain([300.0] * 5, ends=(400.0, 300.0))
    scene.reports = [dem.Report("heat_flow", wall="left", start=0.3)]
    solver = dem.Solver(scene, device)
    solver.run(seconds=0.35)
    at_wall = 1 / (2 * 400.0 * math.sqrt(OVERLAP / 2 ** (1 / 3) * RADIUS))  # [K/W]
    flow = 100 / (2 * at_wall + 4 / PAIR_CONDUCTANCE)
    ours, line = (
        solver.snapshot()["temperature"].astype(float),
        400 - flow * (at_wall + np.arange(5) / PAIR_CONDUCTANCE),
    )

    def draw(axes: Any) -> None:
        axes.plot(range(1, 6), ours, label="solver")
        axes.plot(range(1, 6), line, "ko", markersize=3, label="theory")
        axes.set(xlabel="sphere", ylabel="temperature, K", xticks=range(1, 6))

    answers = [Answer("steady flow, W", solver.results()["heat flow (left)"], flow, 0.005)]
    answers.append(Answer("drop from the hot wall to the first sphere, K", 400 - ours[0], 400 - line[0], 0.005))
    return Result(answers, draw)


def insulated_drum(device: Any) -> Result:
    """Hot and cold spheres in an insulated drum"""
    drum = dem.drum(300)
    halves = dem.Solver(drum, device).snapshot()
    temperature = np.where(halves["position"][:, 0] > halves["position"][:, 0].mean(), 400.0, 300.0)
    spheres = dem.Spheres(halves["position"], halves["radius"], mass=halves["mass"], temperature=temperature)
    settings = {"walls": drum.walls, "periodic": drum.periodic, "gravity": drum.gravity, "heat": dem.Heat(400.0, 20.0)}
    solver = dem.Solver(dem.Scene(spheres, drum.contact, **settings), device)
    before = solver.summary()
    solver.run(seconds=0.5)
    after = solver.summary()
    remark = "The temperatures' spread fell from {:.0f} K to {:.0f} K."
    answer = Answer("heat at the end, J", after["heat"], before["heat"], 1e-5)
    return Result([answer], remark=remark.format(before["temperature_spread"], after["temperature_spread"]))
