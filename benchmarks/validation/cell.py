"""A periodic cell that deforms: jamming, a triaxial test and simple shear, the last two beside LAMMPS's `fix deform`.

CELL_CACHE may name an .npz file for the samples and LAMMPS's curves, as OEDOMETER_CACHE does in `oedometer.py`.
"""

import functools
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from benchmarks.validation.oedometer import lammps_program
from warp_examples import dem

LAW = dem.Hertz(youngs_modulus=1e8, poisson_ratio=0.3, restitution=0.5, friction=0.5)
DENSITY, DT = 2500.0, 2e-6  # [kg/m³], [s]
CONFINING = 1e5  # [Pa]
POINTS = 20  # Each point of a curve is the mean over its steps.
STEPS, _FRAME = 20_000, 200
AXIAL_RATE, SHEAR_RATE = -2.0, 500.0  # [1/s]
TRIAXIAL = dem.CellMotion(strain_rate={"z": AXIAL_RATE}, stress={"x": CONFINING, "y": CONFINING})
SHEAR = dem.CellMotion(strain_rate={"xz": SHEAR_RATE})
_LOOSENED = 1.08  # The sheared sample's box is stretched by this factor, so that it flows and does not lock.


@dataclass(frozen=True)
class Sample:
    """Spheres at rest in a cube, with no contact history."""

    position: np.ndarray
    radius: np.ndarray
    side: np.ndarray

    def solver(self, motion: dem.CellMotion, steps_per_frame: int, device: Any) -> dem.Solver:
        spheres, box = dem.Spheres(self.position, self.radius, density=DENSITY), [(0, side) for side in self.side]
        settings = {"gravity": (0, 0, 0), "dt": DT, "steps_per_frame": steps_per_frame}
        return dem.Solver(dem.Scene(spheres, LAW, periodic=box, cell_motion=[motion], **settings), device)


def compressed(
    count: int, diameters: list[float], law: dem.Hertz, stress: float, steps: int, device: Any
) -> dem.Solver:
    """A gas of spheres, once the cell has pressed on it with this stress [Pa] for this many steps."""
    side = (count * np.pi / 6 / np.mean(np.power(diameters, -3.0)) / 0.25) ** (1 / 3)
    shares = [1 / len(diameters)] * len(diameters)
    gas = dem.Source(box=[[0, side]] * 3, count=count, diameters=diameters, mass_fractions=shares, density=DENSITY)
    press = dem.CellMotion(stress=dict.fromkeys("xyz", stress))
    scene = dem.Scene(None, law, sources=[gas], periodic=[(0, side)] * 3, cell_motion=[press], gravity=(0, 0, 0))
    solver = dem.Solver(replace(scene, steps_per_frame=2000), device)
    solver.run(seconds=steps * solver.dt)
    return solver


def dense_sample(count: int, device: Any) -> Sample:
    """The spheres are pressed without friction, so they need no contact history to stand."""
    solver = compressed(count, [0.003, 0.004], replace(LAW, friction=0.0), CONFINING, 16_000, device)
    rows, box = solver.snapshot(), np.array(solver.periodic)
    return Sample(rows["position"] - box[:, 0], rows["radius"].astype(float), box[:, 1] - box[:, 0])


def lammps_curves(sample: Sample, gradient: np.ndarray, stages: list[str], steps: int) -> np.ndarray:
    """Return each point's stresses x, y, z and xz [Pa], over this many steps in all.

    The spheres start with the flow of this velocity gradient. Each of the equally long `stages` is for `fix deform`.
    """
    runs = "\n".join(f"fix cell all deform 1 {stage} remap v\nrun {steps // len(stages)} post no" for stage in stages)
    law = (
        f"hertz/material {LAW.youngs_modulus} {LAW.restitution} {LAW.poisson_ratio} "
        f"tangential mindlin NULL 1 {LAW.friction} damping coeff_restitution"
    )
    script = f"""
        units si
        atom_style sphere
        newton off
        comm_modify vel yes
        read_data pack
        pair_style granular
        pair_coeff * * {law}
        neighbor 0.0006 bin
        neigh_modify delay 0
        timestep {DT}
        fix move all nve/sphere
        compute random all temp/deform
        compute stress all pressure random
        fix curve all ave/time 10 {steps // POINTS // 10} {steps // POINTS} &
            c_stress[1] c_stress[2] c_stress[3] c_stress[5] file curve format " %.12g"
        {runs}
    """
    numbers = np.arange(1, len(sample.radius) + 1)
    bounds = "".join(f"0 {side:.17g} {axis}lo {axis}hi\n" for axis, side in zip("xyz", sample.side, strict=True))
    atoms = np.c_[numbers, numbers * 0 + 1, 2 * sample.radius, numbers * 0 + DENSITY, sample.position]
    # LAMMPS stretches a box about its middle, and shears it about its bottom.
    flow = sample.position @ gradient.T - np.diag(gradient) * sample.side / 2
    with tempfile.TemporaryDirectory() as folder, Path(folder, "pack").open("w") as pack:
        pack.write(f"pack\n\n{len(numbers)} atoms\n1 atom types\n{bounds}0 0 0 xy xz yz\n\nAtoms\n\n")
        np.savetxt(pack, atoms, "%.17g")
        pack.write("\nVelocities\n\n")
        np.savetxt(pack, np.c_[numbers, flow, 0 * flow], "%.17g")
        pack.flush()
        done = subprocess.run([str(lammps_program())], input=script, text=True, cwd=folder, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"LAMMPS failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
        return np.loadtxt(Path(folder, "curve"))[:, 1:]


def our_run(sample: Sample, motion: dem.CellMotion, steps: int, device: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the same curves as `lammps_curves`, and the mean strain rates along x, y and z in each frame [1/s]."""
    solver, stresses, strains = sample.solver(motion, _FRAME, device), [], [[0.0] * 3]
    for _ in range(steps // _FRAME):
        solver.step()
        summary = solver.summary()
        stresses.append([summary["cell_mean_stress"][key] for key in ("x", "y", "z", "xz")])
        strains.append([summary["cell_strain"][axis] for axis in "xyz"])
    return np.reshape(stresses, (POINTS, -1, 4)).mean(axis=1), np.diff(strains, axis=0) / (_FRAME * DT)


def lammps_triaxial(sample: Sample, rates: np.ndarray) -> np.ndarray:
    """LAMMPS's cell takes the strains that our servo chose, so its lateral stress checks that servo too."""
    stages = [f"x trate {x:.12g} y trate {y:.12g} z trate {z:.12g}" for x, y, z in rates]
    return lammps_curves(sample, np.diag(rates[0]), stages, len(rates) * _FRAME)


def loosened(sample: Sample) -> Sample:
    return Sample(sample.position * _LOOSENED, sample.radius, sample.side * _LOOSENED)


def lammps_shear(sample: Sample, steps: int) -> np.ndarray:
    return lammps_curves(sample, np.outer([SHEAR_RATE, 0, 0], [0, 0, 1]), [f"xz erate {SHEAR_RATE}"], steps)


def can_run() -> bool:
    return lammps_program() is not None or Path(os.environ.get("CELL_CACHE", "")).is_file()


@functools.cache
def _reference(alias: str) -> dict[str, np.ndarray]:
    cache = os.environ.get("CELL_CACHE")
    if cache and Path(cache).exists():
        return dict(np.load(cache))
    sample = dense_sample(2000, alias)
    rates = our_run(sample, TRIAXIAL, STEPS, alias)[1]
    arrays = vars(sample) | {"triaxial": lammps_triaxial(sample, rates), "shear": lammps_shear(loosened(sample), STEPS)}
    if cache:
        np.savez(cache, **arrays)
    return arrays


def _sample(arrays: dict[str, np.ndarray]) -> Sample:
    return Sample(arrays["position"], arrays["radius"], arrays["side"])


def jamming(device: Any) -> Result:
    """Equal spheres without friction, pressed until they jam"""
    stiff = replace(LAW, youngs_modulus=1e10, friction=0.0)
    summary = compressed(1000, [0.004], stiff, CONFINING, 200_000, device).summary()
    return Result([Answer("solid fraction", summary["solid_fraction"], 0.64, 0.005 / 0.64)])


def triaxial(device: Any) -> Result:
    """A drained triaxial test, against LAMMPS"""
    arrays = _reference(str(device))
    ours, theirs = our_run(_sample(arrays), TRIAXIAL, STEPS, device)[0], arrays["triaxial"]
    our_deviator, their_deviator = (curves[:, 2] - curves[:, :2].mean(axis=1) for curves in (ours, theirs))
    worst, held = np.abs(our_deviator / their_deviator - 1).argmax(), ours[:, :2].ravel()
    strain = (np.arange(POINTS) + 0.5) * STEPS / POINTS * DT * -AXIAL_RATE

    def draw(axes: Any) -> None:
        axes.plot(100 * strain, our_deviator / 1e3, label="solver")
        axes.plot(100 * strain, their_deviator / 1e3, "ko", markersize=3, label="LAMMPS")
        axes.set(xlabel="axial strain, %", ylabel="deviator stress, kPa")

    answers = [
        Answer("deviator stress where the curves differ most, Pa", our_deviator[worst], their_deviator[worst], 0.05),
        Answer("peak deviator stress, Pa", our_deviator.max(), their_deviator.max(), 0.05),
        Answer("lateral stress where it strays most, Pa", held[np.abs(held - CONFINING).argmax()], CONFINING, 0.01),
    ]
    return Result(answers, draw)


def simple_shear(device: Any) -> Result:
    """Simple shear, against LAMMPS"""
    arrays = _reference(str(device))
    curves = our_run(loosened(_sample(arrays)), SHEAR, STEPS, device)[0], arrays["shear"]
    ours, theirs = (points[POINTS // 4 :].mean(axis=0) for points in curves)
    strain = (np.arange(POINTS) + 0.5) * STEPS / POINTS * DT * SHEAR_RATE

    def draw(axes: Any) -> None:
        axes.plot(strain, -curves[0][:, 3] / 1e3, label="solver")
        axes.plot(strain, -curves[1][:, 3] / 1e3, "ko", markersize=3, label="LAMMPS")
        axes.set(xlabel="shear strain", ylabel="shear stress, kPa", ylim=(0, 30))

    answers = [Answer("mean shear stress, Pa", -ours[3], -theirs[3], 0.05)]
    return Result([*answers, Answer("mean normal stress, Pa", ours[2], theirs[2], 0.05)], draw)
