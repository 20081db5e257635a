"""The discrete element method: spheres that touch, roll and slide.

solver = dem.Solver(dem.bed(10_000))
solver.run(seconds=0.4)
print(solver.summary()["kinetic_energy"])
"""

from warp_examples.dem.io.reading import read_state
from warp_examples.dem.io.scene_file import read_scene
from warp_examples.dem.laws import Cohesive, Hertz, Hooke
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.custom.exchanges import exchange
from warp_examples.dem.laws.custom.forces import Particle, body_force
from warp_examples.dem.laws.custom.laws import contact_law
from warp_examples.dem.laws.law import Contact, Flows, Response
from warp_examples.dem.mpi.solver import MpiSolver
from warp_examples.dem.scene.body import Body
from warp_examples.dem.scene.built_in import bed, block, drum, hopper
from warp_examples.dem.scene.cell import CellMotion
from warp_examples.dem.scene.changes import Change
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.heat import Heat
from warp_examples.dem.scene.materials import Material, Pair
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.placed_clumps import Clumps
from warp_examples.dem.scene.primitives import BoxWall, Cone, Cylinder, Plane, SphereWall
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.solver import Solver
from warp_examples.dem.worlds.worlds import Worlds
from warp_examples.files.meshes import read_mesh

__all__ = [
    "Body",
    "Bonds",
    "BoxWall",
    "CellMotion",
    "Change",
    "Clump",
    "Clumps",
    "Cohesive",
    "Cone",
    "Contact",
    "Cylinder",
    "Flows",
    "Heat",
    "Hertz",
    "Hooke",
    "Material",
    "Mesh",
    "Motion",
    "MpiSolver",
    "Pair",
    "Particle",
    "Plane",
    "Report",
    "Response",
    "Scene",
    "Sink",
    "Solver",
    "Source",
    "SphereWall",
    "Spheres",
    "Worlds",
    "bed",
    "block",
    "body_force",
    "contact_law",
    "drum",
    "exchange",
    "hopper",
    "read_mesh",
    "read_scene",
    "read_state",
]
