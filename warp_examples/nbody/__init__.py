"""All-pairs gravity, with G = 1.

solver = nbody.Solver(nbody.plummer(4096))
for _ in range(100):
    solver.step()
print(solver.summary()["energy"])
"""

from warp_examples.nbody.scenes import Scene, collision, figure_eight, plummer
from warp_examples.nbody.solver import Solver

__all__ = ["Scene", "Solver", "collision", "figure_eight", "plummer"]
