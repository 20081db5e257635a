"""DEM as a solver for the Newton physics engine. It needs the extra `newton`."""

from warp_examples.dem.newton.solver import SolverDEM

__all__ = ["SolverDEM"]
