"""The cohesive law for four neighbours at once, in a CPU's vector registers.

A GPU runs 32 particles side by side, but a CPU thread runs one, and no compiler vectorizes the gather.
This restates `laws.cohesive` across lanes; the tests hold the two to the same result.
"""

import warp as wp

from warp_examples.dem.laws import Material
from warp_examples.neighbors.records import Particles, Record


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return wp::vec3();
#else
    typedef float F __attribute__((ext_vector_type(4)));
    typedef int I __attribute__((ext_vector_type(4)));
    typedef unsigned U __attribute__((ext_vector_type(4), aligned(4)));
    const U* positions = (const U*)particles.position.data;
    const U* velocities = (const U*)particles.velocity.data;
    const U* list = (const U*)neighbors.data + size_t(i >> 5) * neighbors.shape[1] + (i & 31);
    const U here = positions[i];
    const F own = (F)velocities[i];
    F force[3] = {};
    for (int row = 0; row < rows; ++row) {
        const U j = list[32 * row];
        U p[4], v[4];
        for (int lane = 0; lane < 4; ++lane) {
            p[lane] = positions[j[lane]];
            v[lane] = velocities[j[lane]];
        }
        auto word = [](const U* of, int k) { return U{of[0][k], of[1][k], of[2][k], of[3][k]}; };
        F n[3], slide[3], squared = 0.0f, approach = 0.0f, sliding = 0.0f;
        for (int axis = 0; axis < 3; ++axis) {
            n[axis] = __builtin_convertvector((I)(here[axis] - word(p, axis)), F) * quantum[axis];
            squared += n[axis] * n[axis];
        }
        const F distance = __builtin_elementwise_sqrt(squared), inverse = 1.0f / distance;
        for (int axis = 0; axis < 3; ++axis) {
            n[axis] *= inverse;
            slide[axis] = own[axis] - (F)word(v, axis);
            approach += slide[axis] * n[axis];
        }
        for (int axis = 0; axis < 3; ++axis) {
            slide[axis] -= approach * n[axis];
            sliding += slide[axis] * slide[axis];
        }
        const F overlap = ((F)here)[3] + (F)word(p, 3) - distance;
        const F closing = approach < 0.0f ? approach : 0.0f;
        const F normal = material.normal_stiffness * overlap - material.normal_damping * closing;
        const F capped = material.friction * __builtin_elementwise_abs(normal) / __builtin_elementwise_sqrt(sliding);
        const F drag = capped < material.tangential_damping ? capped : material.tangential_damping;
        const I touching = (overlap >= -material.reach) & (j != unsigned(i));
        for (int axis = 0; axis < 3; ++axis)
            force[axis] += (F)((I)(normal * n[axis] - drag * slide[axis]) & touching);
    }
    auto total = [](F lanes) { return lanes.x + lanes.y + lanes.z + lanes.w; };
    return wp::vec3(total(force[0]), total(force[1]), total(force[2]));
#endif
""")
def listed_cohesion(
    material: Material, quantum: wp.vec3, particles: Particles, neighbors: wp.array2d[Record], i: int, rows: int
) -> wp.vec3:
    """The force [N] on particle i from the first `rows` records of its list."""
