"""Counts the float64 instructions in the kernels of a time step: python -m benchmarks.float64

Most cards run float64 at 1/32 or 1/64 of the speed of float32. This compiles each kernel to PTX for one of them, sm_86,
so it needs no GPU. Arithmetic is every floating-point instruction that computes, compares or converts.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import warp as wp

from benchmarks import user_laws
from benchmarks.harness import Row, main
from warp_examples import dem
from warp_examples.dem.data.model import Variant
from warp_examples.dem.engine.plans import mesh_kernel
from warp_examples.dem.neighbors.activation import activate_pairs
from warp_examples.dem.step.clump_motion import make_body_kernel, make_sphere_kernel
from warp_examples.dem.step.group_sums import make_summing_kernel
from warp_examples.dem.step.kernel import make_step_kernel
from warp_examples.dem.step.servo_forecast import make_forecast_kernel
from warp_examples.dem.walls.body_motion import move_bodies
from warp_examples.dem.walls.poses import pose_walls
from warp_examples.dem.walls.servo import choose_speeds
from warp_examples.nbody import kernels as nbody
from warp_examples.sph import kernels as sph

_INSTRUCTION = re.compile(r"^\s*(?:@\S+\s+)?([a-z]\w*)((?:\.\w+)+)\s", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:\.visible |\.weak )?\.(entry|func)\b[^;{]*{.*?^}", re.MULTILINE | re.DOTALL)
_ONLY_MOVES = ("ld", "st", "mov", "selp", "shfl")


class Arithmetic(NamedTuple):
    float64: int
    float32: int


def count(ptx: str, name: str) -> Arithmetic:
    """Count the arithmetic of the kernel of this name, and of any function that it calls."""
    functions = list(_FUNCTION.finditer(ptx))
    (own,) = (found[0] for found in functions if re.match(rf"[^(]*entry {name}_[0-9a-f]{{8}}_", found[0]))
    called = [found[0] for found in functions if found[1] == "func" and "call" in own]
    widths = Counter(
        "f64" if ".f64" in types else "f32" if ".f32" in types else "other"
        for operation, types in _INSTRUCTION.findall("\n".join([own, *called]))
        if operation not in _ONLY_MOVES
    )
    return Arithmetic(widths["f64"], widths["f32"])


def arithmetic_of(kernel: wp.Kernel) -> Arithmetic:
    with tempfile.TemporaryDirectory() as folder:
        (path,) = wp.compile_aot_module(kernel.module, arch=86, module_dir=folder, use_ptx=True)
        return count(path.read_text(encoding="utf-8"), kernel.key)


def step_kernels() -> dict[str, wp.Kernel]:
    """The kernels that run for each particle in a step. Between them, the variants of `dem_step` have every feature."""
    bed = dem.bed(1)
    force = dem.body_force(user_laws.tip_load, beyond=0.0, force=(0, 0, 1), growth=(0, 0, 0), drag=1.0)
    adhesive = replace(bed, contact=replace(bed.contact, surface_energy=1.0, rolling_friction=0.1, twisting=True))
    bonds = dem.Bonds(youngs_modulus=2e6, shear_modulus=8e5, tensile_strength=4e4, shear_strength=8e4)
    scenes = dem.block(1), bed, adhesive, replace(bed, bonds=bonds)
    cohesive, hertz, sticky, bonded = (scene.resolved().device_law for scene in scenes)
    pushed = replace(bed, forces=[force]).resolved()
    heated = replace(bed, heat=dem.Heat(1.0, 840.0)).resolved().device_law
    features = {name: True for name in vars(Variant(hertz)) if name.startswith(("has_", "on_"))}
    return {
        "`dem_step` of `block`": make_step_kernel(Variant(cohesive, is_simple_scene=True)),
        "`dem_step` of `bed`": make_step_kernel(Variant(hertz, is_simple_scene=True)),
        "`dem_step` with bonds and a user's force": make_step_kernel(Variant(bonded, forces=pushed.device_forces)),
        "`dem_step` with heat, in a deforming cell": make_step_kernel(Variant(heated, deforms=True)),
        "`dem_step` with every other feature": make_step_kernel(Variant(sticky, **features)),
        "`dem_meshes`": mesh_kernel(Variant(hertz)),
        "`dem_meshes` with adhesion and clumps": mesh_kernel(Variant(sticky, has_clumps=True)),
        "`dem_meshes` under the cohesive law": mesh_kernel(Variant(cohesive)),
        "`dem_clumps`": make_body_kernel(pushed.device_forces, (True,) * 4),
        "`dem_clump_spheres`": make_sphere_kernel(True, 4),
        "`dem_groups`": make_summing_kernel(True, True),
        "`activate_pairs`": activate_pairs,
        "`dem_forecast`": make_forecast_kernel(hertz, True),
        "`sph_accelerate`": sph.sph_accelerate,
        "`sph_move`": sph.sph_move,
        "`kick_and_drift`": nbody.kick_and_drift,
        "`pull_and_kick_with_potential`": nbody.pull_and_kick[True, False],
    }


def _rows(kernels: dict[str, wp.Kernel]) -> Iterator[Row]:
    for name, kernel in kernels.items():
        wide, narrow = arithmetic_of(kernel)
        yield name, f"{wide:,} float64 and {narrow:,} float32 instructions: {wide / (wide + narrow):.1%}"


def steps(device: wp.Device) -> Iterator[Row]:
    return _rows(step_kernels())


def walls(device: wp.Device) -> Iterator[Row]:
    """These have only a few threads for each wall."""
    return _rows({"`pose_walls`": pose_walls, "`choose_speeds`": choose_speeds, "`move_bodies`": move_bodies})


if __name__ == "__main__":
    cases = {"steps": steps, "walls": walls}
    main(__doc__, cases, cases)
