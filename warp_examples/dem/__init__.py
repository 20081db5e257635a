"""The discrete element method: spheres that touch, roll and slide.

solver = dem.Solver(dem.bed(10_000))
for _ in range(100):
    solver.step()
print(solver.summary()["kinetic_energy"])
"""

from warp_examples.dem.laws import Cohesive, Hertz, Hooke
from warp_examples.dem.scene.built_in import bed, block, drum, hopper
from warp_examples.dem.scene.file import read_scene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.solver import Solver
from warp_examples.dem.walls.shapes import Cylinder, Mesh, Plane

__all__ = [
    "Cohesive",
    "Cylinder",
    "Hertz",
    "Hooke",
    "Mesh",
    "Plane",
    "Scene",
    "Solver",
    "Spheres",
    "bed",
    "block",
    "drum",
    "hopper",
    "read_scene",
]
