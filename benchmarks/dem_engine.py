"""The `bed` scene in DEM-Engine (pip install deme). Prints particle-steps/s, and the final mean height.

It needs only NumPy, so it can run in an interpreter of its own: name that in DEME_PYTHON.
"""

import time

import deme
import numpy as np

RADIUS, SPACING, DT, SHAPE = 0.005, 0.011, 4e-5, (128, 128, 64)
UNTIMED, STEPS = 100, 20_000


def main() -> None:
    sites = (np.indices(SHAPE).reshape(3, -1).T + 0.5) * SPACING
    solver = deme.DEMSolver()
    material = solver.LoadMaterial({"E": 1e7, "nu": 0.3, "CoR": 0.5, "mu": 0.5, "Crr": 0.0})
    sphere = solver.LoadSphereType(2500 * 4 / 3 * np.pi * RADIUS**3, RADIUS, material)
    grains = solver.AddClumps(sphere, sites.tolist())
    grains.SetVel(np.random.default_rng(0).uniform(-0.2, 0.2, sites.shape).tolist())
    tracker = solver.Track(grains)
    solver.InstructBoxDomainDimension(*((0.0, SPACING * cells) for cells in (*SHAPE[:2], SHAPE[2] + 8)))
    solver.InstructBoxDomainBoundingBC("top_open", material)
    solver.SetInitTimeStep(DT)
    solver.SetGravitationalAcceleration([0.0, 0.0, -9.81])
    solver.SetNoForceRecord(True)
    solver.SetCollectAccRightAfterForceCalc(True)
    solver.Initialize()
    solver.DoDynamicsThenSync(UNTIMED * DT)
    start = time.perf_counter()
    solver.DoDynamicsThenSync((STEPS - UNTIMED) * DT)
    took = time.perf_counter() - start
    print(len(sites) * (STEPS - UNTIMED) / took, end=" ", flush=True)
    print(np.array(tracker.Positions())[:, 2].mean())


if __name__ == "__main__":
    main()
