"""Running LAMMPS itself on some spheres."""

import subprocess

import numpy as np

from benchmarks.validation.oedometer import lammps_program
from warp_examples.files.particles import read_particles

NEEDED = "needs LAMMPS: pip install 'lammps[mpi]'"
SPHERES = "atom_style sphere\nnewton off"


def _write_data(path, spheres, bounds, molecules):
    """With `molecules` it is for the atom style `bpm/sphere`."""
    density = spheres.mass / (4 / 3 * np.pi * spheres.radius**3)
    labels = [spheres.ids, spheres.types] if molecules is None else [spheres.ids, molecules, spheres.types]
    with path.open("w") as file:
        file.write(f"spheres\n\n{spheres.count} atoms\n1 atom types\n")
        file.writelines(f"{low} {high} {axis}lo {axis}hi\n" for axis, (low, high) in zip("xyz", bounds, strict=True))
        file.write("\nAtoms\n\n")
        np.savetxt(file, np.column_stack([*labels, 2 * spheres.radius, density, spheres.position]), "%.17g")
        file.write("\nVelocities\n\n")
        np.savetxt(file, np.c_[spheres.ids, spheres.velocity, spheres.spin], "%.17g")


def run_lammps(folder, spheres, bounds, commands, *, periodic=True, setup=SPHERES, molecules=None):
    """The spheres after `commands`, by column, and the text that LAMMPS printed."""
    _write_data(folder / "data", spheres, bounds, molecules)
    room = "" if molecules is None else "extra/bond/types 1 extra/bond/per/atom 20 extra/special/per/atom 200"
    script = f"""units si
        {setup}
        boundary {"p p p" if periodic else "f f f"}
        comm_modify vel yes
        read_data data {room}
        neigh_modify delay 0
        {commands}
        write_dump all custom end id x y z vx vy vz omegax omegay omegaz modify format float %.12g
    """
    done = subprocess.run([lammps_program()], input=script, text=True, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return read_particles(folder / "end").columns, done.stdout
