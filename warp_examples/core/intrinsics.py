"""Single machine instructions that Warp has no name for."""

from typing import Any

import warp as wp


def in_global_memory(pointer: str) -> str:
    """Return C++ that says where a pointer leads. A merged kernel cannot tell, and would use slower instructions."""
    return f"\n#ifdef __CUDA_ARCH__\n    __builtin_assume(__isGlobal({pointer}));\n#endif\n"


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return rsqrtf(x);
#else
    return 1.0f / wp::sqrt(x);
#endif
""")
def inverse_root(x: float) -> float: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return __builtin_ctz(bits);
#endif
""")
def lowest_bit(bits: wp.uint32) -> int: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __clz(bits);
#else
    return __builtin_clz(bits);
#endif
""")
def leading_zeros(bits: wp.uint32) -> int: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __float2int_rn(x);
#else
    return (int)__builtin_rintf(x);
#endif
""")
def nearest_int(x: float) -> int: ...


@wp.func_native(r"""
#ifdef __CUDA_ARCH__
    asm volatile(".pragma \"nounroll\";");
#endif
""")
def keep_rolled() -> None:
    """Call this first in a loop that seldom has many turns, to keep a GPU's compiler from repeating its body."""


@wp.func_native("""
#if __CUDA_ARCH__ >= 900
    if (length >= 16)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(address & ~15ull), "r"(length & ~15));
#endif
""")
def prefetch(address: wp.uint64, length: int) -> None:
    """Start to bring `length` bytes into a GPU's L2 cache. Before compute capability 9.0, this does nothing."""


def make_wide_access(dtype: Any) -> tuple[wp.Function, wp.Function]:
    """Build `load(values, index)` and `store(values, index, value)` for a dense array. A GPU moves 16 bytes at once."""
    assert wp.types.type_size_in_bytes(dtype) % 16 == 0

    @wp.func_native("""
        values.data = (decltype(values.data))__builtin_assume_aligned(values.data + unsigned(index), 16);
        return values;
    """)
    def starting_at(values: wp.array[dtype], index: int) -> wp.array[dtype]: ...

    @wp.func
    def load(values: wp.array[dtype], index: int) -> dtype:
        return starting_at(values, index)[0]

    @wp.func
    def store(values: wp.array[dtype], index: int, value: dtype) -> None:
        element = starting_at(values, index)
        element[0] = value

    return load, store


@wp.func_native(in_global_memory("values.data") + "return values.data[unsigned(index)];")
def load_int(values: wp.array[wp.int32], index: int) -> int:
    """An element of a dense array, without the arithmetic for strides and negative indices."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __fmaf_rn(a, b, c);
#else
    return a * b + c;
#endif
""")
def multiply_add(a: float, b: float, c: float) -> float:
    """a × b + c, rounded in the same way wherever it is used."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __fadd_rn(__fmul_rn(a, b), __fmul_rn(c, d));
#else
    const float first = a * b, second = c * d;
    return first + second;
#endif
""")
def sum_of_products(a: float, b: float, c: float, d: float) -> float:
    """a × b + c × d, with the same bits as c × d + a × b. A fused multiply and add would not give those."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    __builtin_assume(block >= 0);  // This saves a register, which Warp's test for a negative index would take.
    return block;
#else
    return thread;
#endif
""")
def block_of(thread: int) -> int:
    """The calling thread's block. Unlike a division of `thread`, this lets the compiler see that a block shares it.

    Like `wp.tid`, this may be called only in a kernel's own body, where `stepping/merging/kernels.py` can replace it.
    """


@wp.func
def is_merged() -> bool:
    """Whether this is a kernel's merged form. Like `block_of`, it may be called only in a kernel's own body."""
    return False
