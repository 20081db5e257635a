"""An oedometer: the same settled pack under the same moving lid, here and in LAMMPS.

OEDOMETER_CACHE may name an .npz file for the pack and LAMMPS's curve. It is read if it exists, and written if it does
not, so LAMMPS need not be on the machine that has the GPU.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

LAW = dem.Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
DENSITY = 2500.0  # [kg/m³]
WIDTH = 0.08  # of the square cell [m]
DT = 3e-5  # [s]
LID_SPEED = 0.05  # [m/s]
POINTS, STEPS_A_POINT = 40, 200  # each point of a curve is the mean over its steps
SERVO_FORCE = 200.0  # [N]


def lammps_program() -> str | None:
    return shutil.which("lmp", path=Path(sys.executable).parent) or shutil.which("lmp")


def can_run() -> bool:
    return lammps_program() is not None or Path(os.environ.get("OEDOMETER_CACHE", "")).is_file()


def _cell() -> list[dem.Plane]:
    floor_and_near = [dem.Plane((0, 0, 0), normal) for normal in ((0, 0, 1), (1, 0, 0), (0, 1, 0))]
    return floor_and_near + [dem.Plane((WIDTH, WIDTH, 0), normal) for normal in ((-1, 0, 0), (0, -1, 0))]


def settled_pack(device: Any) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii [m] of 600 spheres that have fallen into the cell.

    They fall without friction, so the pack is dense, and needs no contact history to stand. One that falls with
    friction collapses chaotically under the lid: LAMMPS then differs from itself by 3% if the spheres move by 1 nm.
    """
    fill = dem.Source(
        box=[[0, WIDTH], [0, WIDTH], [0, 0.16]],
        count=600,
        diameters=[0.008, 0.01],
        mass_fractions=[0.5, 0.5],
        density=DENSITY,
    )
    slippery = replace(LAW, friction=0.0)
    solver = dem.Solver(dem.Scene(None, slippery, walls=_cell(), sources=[fill], dt=DT), device)
    solver.run(seconds=0.4)
    rows = solver.snapshot()
    return rows["position"].astype(float), rows["radius"].astype(float)


def _top(position: np.ndarray, radius: np.ndarray) -> float:
    return float((position[:, 2] + radius).max())


def lammps_curve(position: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The stress on the lid [Pa]. The pack starts at rest, with no contact history."""
    program = lammps_program()
    if program is None:
        raise RuntimeError("the oedometer needs LAMMPS (pip install 'lammps[mpi]'), or a file in OEDOMETER_CACHE")
    law = (
        f"hertz/material {LAW.youngs_modulus} {LAW.restitution} {LAW.poisson_ratio} "
        f"tangential mindlin NULL 1 {LAW.friction} damping coeff_restitution"
    )
    script = f"""
        units si
        atom_style sphere
        boundary f f f
        newton off
        comm_modify vel yes
        read_data pack
        pair_style granular
        pair_coeff * * {law}
        neighbor 0.002 bin
        neigh_modify delay 0
        timestep {DT}
        variable travel equal -{LID_SPEED}*step*dt
        region under plane 0 0 {_top(position, radius)} 0 0 -1 side in move NULL NULL v_travel units box
        fix move all nve/sphere
        fix weight all gravity 9.81 vector 0 0 -1
        fix x all wall/gran granular {law} xplane 0 {WIDTH}
        fix y all wall/gran granular {law} yplane 0 {WIDTH}
        fix floor all wall/gran granular {law} zplane 0 NULL
        fix lid all wall/gran/region granular {law} region under contacts
        compute push all reduce sum f_lid[4]
        fix curve all ave/time 1 {STEPS_A_POINT} {STEPS_A_POINT} c_push file curve format " %.12g"
        run {POINTS * STEPS_A_POINT}
    """
    count = len(radius)
    bounds = "".join(f"-0.01 0.2 {axis}lo {axis}hi\n" for axis in "xyz")
    atoms = np.column_stack([np.arange(1, count + 1), np.ones(count), 2 * radius, np.full(count, DENSITY), position])
    with tempfile.TemporaryDirectory() as folder:
        header = f"pack\n\n{count} atoms\n1 atom types\n{bounds}\nAtoms\n"
        np.savetxt(Path(folder, "pack"), atoms, "%.17g", header=header, comments="")
        done = subprocess.run([program], input=script, text=True, cwd=folder, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"LAMMPS failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
        return -np.loadtxt(Path(folder, "curve"))[:, 1] / WIDTH**2


def reference(device: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pack's centres and radii, and LAMMPS's curve for it."""
    cache = os.environ.get("OEDOMETER_CACHE")
    if cache and Path(cache).exists():
        with np.load(cache) as saved:
            return saved["position"], saved["radius"], saved["stress"]
    position, radius = settled_pack(device)
    stress = lammps_curve(position, radius)
    if cache:
        with Path(cache).open("wb") as file:
            np.savez(file, position=position, radius=radius, stress=stress)
    return position, radius, stress


def _lid_forces(solver: dem.Solver, frames: int) -> np.ndarray:
    """The mean over each of the next frames [N]."""
    forces = []
    for _ in range(frames):
        solver.step()
        forces.append(solver.summary()["wall_mean_forces"]["lid"][2])
    return np.array(forces)


def _under_a_lid(position: np.ndarray, radius: np.ndarray, motion: dem.Motion, device: Any) -> dem.Solver:
    lid = dem.Plane((0, 0, _top(position, radius)), (0, 0, -1), name="lid", motion=[motion])
    spheres = dem.Spheres(position, radius, density=DENSITY)
    return dem.Solver(dem.Scene(spheres, LAW, walls=[*_cell(), lid], dt=DT, steps_per_frame=STEPS_A_POINT), device)


def oedometer(device: Any) -> Result:
    """An oedometer, against LAMMPS"""
    position, radius, theirs = reference(device)
    driven = _under_a_lid(position, radius, dem.Motion(velocity=(0, 0, -LID_SPEED)), device)
    ours = _lid_forces(driven, POINTS) / WIDTH**2
    worst = np.abs(ours / theirs - 1).argmax()

    servo = _under_a_lid(position, radius, dem.Motion(servo={"force": SERVO_FORCE, "max_speed": 0.2}), device)
    held = _lid_forces(servo, 30)[-5:]
    travel = (np.arange(POINTS) + 0.5) * STEPS_A_POINT * DT * LID_SPEED

    def draw(axes: Any) -> None:
        axes.plot(travel * 1e3, ours / 1e3, label="solver")
        axes.plot(travel * 1e3, theirs / 1e3, "ko", markersize=3, label="LAMMPS")
        axes.set(xlabel="travel of the lid, mm", ylabel="stress on the lid, kPa")

    answers = [
        Answer("stress at the end of loading, Pa", ours[-1], theirs[-1], 0.03),
        Answer("stress where the curves differ most, Pa", ours[worst], theirs[worst], 0.03),
        Answer("force that a servo holds, N", held[np.abs(held - SERVO_FORCE).argmax()], SERVO_FORCE, 0.01),
    ]
    return Result(answers, draw)
