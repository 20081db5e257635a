"""Rounding that is right on average, so that a change under the last bit of a number still adds up over many steps."""

import math

import warp as wp

_GOLDEN_TURN = round(2**32 * (3 - math.sqrt(5)) / 2)


@wp.func
def rounding_offset(step_number: wp.int64) -> float:
    """Return an offset from −0.5 to 0.5. It moves by the golden ratio each step, and so covers that range evenly."""
    turn = wp.int32(wp.uint32(step_number) * wp.uint32(_GOLDEN_TURN))
    return float(turn >> 8) / 16777216.0


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const float nearest = __fadd_rn(value, change);
    if (offset <= 0.0f)
        return nearest;
    const float lost = __fsub_rn(change, __fsub_rn(nearest, value));
    const float power_of_two = __int_as_float(__float_as_int(nearest) & 0x7F800000);
    const float push = __fmaf_rn(copysignf(power_of_two, lost), offset * 1.1920929e-7f, lost);
    return lost == 0.0f ? nearest : __fadd_rn(nearest, push);
#else
    const float nearest = value + change;
    if (offset <= 0.0f)
        return nearest;
    const float lost = change - (nearest - value);
    const float power_of_two = __builtin_bit_cast(float, __builtin_bit_cast(int, nearest) & 0x7F800000);
    const float push = __builtin_copysignf(power_of_two, lost) * (offset * 1.1920929e-7f) + lost;
    return lost == 0.0f ? nearest : nearest + push;
#endif
""")
def dithered_add_scalar(value: float, change: float, offset: float) -> float: ...


@wp.func
def dithered_add(value: wp.vec3, change: wp.vec3, offset: float) -> wp.vec3:
    """Return value + change, rounded with the step's `rounding_offset`.

    If plain rounding loses a share of the last bit, then in that share of the steps the sum goes one bit further. The
    offset pushes only towards what was lost. Pushing both ways would hold a number back at each power of two, where the
    bits on one side are half as wide.
    """
    total = wp.vec3()
    for axis in range(3):
        total[axis] = dithered_add_scalar(value[axis], change[axis], offset)
    return total
