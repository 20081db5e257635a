"""Weakly compressible smoothed particle hydrodynamics.

solver = sph.Solver(sph.dam_break(10_000))
for _ in range(100):
    solver.step()
density = solver.snapshot()["density"]
"""

from warp_examples.sph.scenes import Scene, dam_break, tank
from warp_examples.sph.solver import Solver

__all__ = ["Scene", "Solver", "dam_break", "tank"]
