"""Atomic operations that are atomic on a CPU too, as Warp's own are not. On a GPU they are Warp's own."""

import warp as wp


def _on_each_device(gpu: str, cpu: str) -> str:
    return f"#ifdef __CUDA_ARCH__\n{gpu}\n#else\n{cpu}\n#endif\n"


_ADD = _on_each_device(
    "return wp::atomic_add(values, {0}, amount);",
    "return __atomic_fetch_add(&wp::index(values, {0}), amount, __ATOMIC_RELAXED);",
)


@wp.func_native(_ADD.format("index"))
def add(values: wp.array[wp.int32], index: int, amount: int) -> int:
    """Add to an element, and return its old value."""


@wp.func_native(_ADD.format("index"))
def add_long(values: wp.array[wp.int64], index: int, amount: wp.int64) -> wp.int64: ...


@wp.func_native(_ADD.format("row, column"))
def add_in_table(values: wp.array2d[wp.int32], row: int, column: int, amount: int) -> int: ...


_EXTREME = _on_each_device(
    "wp::atomic_{0}(values, index, value);", "__atomic_fetch_{0}(&wp::index(values, index), value, __ATOMIC_RELAXED);"
)


@wp.func_native(_EXTREME.format("min"))
def minimum(values: wp.array[wp.int32], index: int, value: int) -> None:
    """Lower an element to `value`, if it is higher."""


@wp.func_native(_EXTREME.format("max"))
def maximum_long(values: wp.array[wp.int64], index: int, value: wp.int64) -> None: ...


@wp.func_native(
    _on_each_device(
        "return wp::atomic_cas(flag, 0, 0, 1);", "return __atomic_exchange_n(flag.data, 1, __ATOMIC_RELAXED);"
    )
)
def raise_flag(flag: wp.array[wp.int32]) -> int:
    """Set an array's first element, which is 0 or 1, to 1. Return its old value."""
