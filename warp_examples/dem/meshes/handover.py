"""Joins the two halves of the force on a particle near a mesh: one from the meshes' kernel, one from the main kernel.

The two kernels run side by side, and whichever is done last moves the particle. The first stores its half, and raises a
flag with a *release*. The second reads the flag with an *acquire*, without which PTX's memory model would let it see a
stale half. An acquire empties the cache under every other thread, so only a thread that knows it is second makes one.
"""

import warp as wp

from warp_examples.dem.data.force_sums import Effect
from warp_examples.dem.data.meshes import MeshLists

FROM_MESHES, FROM_MAIN_KERNEL = range(2)


@wp.func_native("return *(volatile int*)(flags.data + near_particle);")
def _is_raised(flags: wp.array[wp.int32], near_particle: int) -> bool: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    int is_raised;
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(is_raised) : "l"(flags.data + near_particle) : "memory");
#endif
""")
def _acquire(flags: wp.array[wp.int32], near_particle: int) -> None:
    """Read a raised flag again, so that this thread then sees all that was written before it was raised."""


@wp.func_native("""
    int was_raised = 0;
#ifdef __CUDA_ARCH__
    int* flag = flags.data + near_particle;
    asm volatile("atom.release.gpu.exch.b32 %0, [%1], 1;" : "=r"(was_raised) : "l"(flag) : "memory");
#else
    flags.data[near_particle] = 1;
#endif
    return was_raised;
""")
def _raise(flags: wp.array[wp.int32], near_particle: int) -> bool:
    """Raise a flag, after all that this thread has written. Say whether it was raised already."""


@wp.func_native("""
    const float other = ((const volatile float*)(halves.data + 2 * (size_t)near_particle + side))[index];
#ifdef __CUDA_ARCH__
    return __fadd_rn(own, other);
#else
    return own + other;
#endif
""")
def _plus(own: float, halves: wp.array2d[Effect], near_particle: int, side: int, index: int) -> float:
    """Add float number `index` of the other half. The compiler may not fuse this, so both kernels get the same bits."""


@wp.func_native("""
    const volatile float* other = (const volatile float*)(halves.data + 2 * (size_t)near_particle + 1 - side);
    for (int index = 0; index < 4; ++index) {
#ifdef __CUDA_ARCH__
        own.c[index] = __fadd_rn(own.c[index], other[index]);
#else
        own.c[index] += other[index];
#endif
    }
    return own;
""")
def with_other_flows(halves: wp.array2d[wp.vec4], near_particle: int, side: int, own: wp.vec4) -> wp.vec4:
    """Add the other kernel's flows. Each kernel stores its own before `hand_over`, and the last then calls this."""


@wp.func
def hand_over(mesh_lists: MeshLists, near_particle: int, side: int, own: Effect) -> tuple[bool, Effect]:
    """Hand in one half. Return whether the caller is the last, and if so the whole effect."""
    if not _is_raised(mesh_lists.has_half, near_particle):
        mesh_lists.halves[near_particle, side] = own
        if not _raise(mesh_lists.has_half, near_particle):
            return False, own
    _acquire(mesh_lists.has_half, near_particle)
    mesh_lists.has_half[near_particle] = 0
    other = 1 - side
    whole = Effect()
    for axis in range(3):
        whole.force[axis] = _plus(own.force[axis], mesh_lists.halves, near_particle, other, axis)
        whole.torque[axis] = _plus(own.torque[axis], mesh_lists.halves, near_particle, other, 3 + axis)
    whole.energy = _plus(own.energy, mesh_lists.halves, near_particle, other, 6)
    whole.pairs = _plus(own.pairs, mesh_lists.halves, near_particle, other, 7)
    return True, whole
