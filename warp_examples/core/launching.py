"""The calls that a frame is made of. Each acts at once, as Warp's own does, unless it is being put on a *tape*.

A tape lists one world's launches, so that `stepping/merging` can join those of many worlds. So whatever a DEM frame or
a reset launches must come through this module, and must not allocate or wait.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import warp as wp

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

Launches = Callable[[], None]
_GPU_BLOCK = 256  # Warp's default


class Launch(NamedTuple):
    kernel: wp.Kernel
    shape: tuple[int, ...]
    block_dim: int
    arguments: list[bytes]


class Flow(NamedTuple):
    """A loop, a branch or a fork. `how` is the function that would have launched it."""

    how: Callable[..., None]
    conditions: tuple[wp.array, ...]
    bodies: tuple["Tape", ...]


Tape = list[Launch | Flow]
_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


def taped(launches: Launches) -> Tape:
    """Return what a function launches, and run none of it."""
    tape: Tape = []
    token = _tape.set(tape)
    try:
        launches()
    finally:
        _tape.reset(token)
    return tape


def is_taping() -> bool:
    return _tape.get() is not None


def put_on_tape(how: Callable[..., None], conditions: Sequence[wp.array], *bodies: Launches) -> bool:
    """Put a `Flow` on the tape, and return whether there is a tape."""
    if (tape := _tape.get()) is not None:
        tape.append(Flow(how, tuple(conditions), tuple(map(taped, bodies))))
    return tape is not None


@functools.cache
def argument_types(kernel: wp.Kernel) -> list[Any]:
    """Return a struct for each of a kernel's arguments, with that argument as its `value`."""

    def holder(kind: Any) -> Any:
        return wp.struct(type("Argument", (), {"__annotations__": {"value": kind}, "__module__": __name__}))

    return [holder(kind) for name, kind in kernel.func.__annotations__.items() if name != "return"]


def _as_bytes(holder: Any, value: Any) -> bytes:
    if not hasattr(value, "__ctype__"):  # Only structs and arrays have one.
        held = holder()
        held.value, value = value, held
    return bytes(value.__ctype__())


def launch(
    kernel: wp.Kernel, dim: int | Sequence[int], inputs: Sequence[Any], device: Any = None, block_dim: int = _GPU_BLOCK
) -> None:
    if (tape := _tape.get()) is None:
        wp.launch(kernel, dim, inputs, device=device, block_dim=block_dim if wp.get_device(device).is_cuda else 1)
    elif math.prod(shape := tuple(dim) if isinstance(dim, Sequence) else (dim,)):
        arguments = [_as_bytes(*pair) for pair in zip(argument_types(kernel), inputs, strict=True)]
        tape.append(Launch(kernel, shape, block_dim, arguments))


def repeat_while(condition: wp.array, body: Launches) -> None:
    if not put_on_tape(repeat_while, [condition], body):
        wp.capture_while(condition, body)


def run_if(condition: wp.array, body: Launches) -> None:
    if not put_on_tape(run_if, [condition], body):
        wp.capture_if(condition, body)


def alternate(may_step: wp.array, must_sort: wp.array, may_sort: wp.array, batch: Launches, sort: Launches) -> None:
    """Launch whichever of `batch` and `sort` has its condition set, until neither has. Only worlds heed `may_sort`."""
    if put_on_tape(alternate, [may_step, must_sort, may_sort], batch, sort):
        return

    def sort_and_go_on() -> None:
        sort()
        wp.capture_while(may_step, batch)

    wp.capture_while(may_step, batch)
    wp.capture_while(must_sort, sort_and_go_on)


@wp.kernel
def _copy_words(target: wp.array[wp.int32], source: wp.array[wp.int32], padding: int) -> None:
    for word in range(4 * wp.tid(), wp.min(4 * wp.tid() + 4, target.shape[0])):
        if word < source.shape[0]:
            target[word] = source[word]
        else:
            target[word] = padding


def words_of(array: wp.array) -> wp.array:
    """Return a view of a dense array as 32-bit words."""
    assert array.is_contiguous
    words = array.size * wp.types.type_size_in_bytes(array.dtype) // 4
    return wp.array(ptr=array.ptr, dtype=wp.int32, shape=words, device=array.device)


def copy(target: wp.array, source: wp.array | None, padding: int = 0) -> None:
    """Copy a dense array to the start of another, and give each further 32-bit word of that one the `padding`."""
    if target.size:
        words, given = words_of(target), words_of(source) if source is not None and source.size else None
        launch(_copy_words, -(-len(words) // 4), [words, given, padding], target.device)


def fill(array: wp.array, value: int) -> None:
    """Fill an array of whole numbers with 0 or with −1."""
    assert value in (0, -1)
    if is_taping():
        copy(array, None, value)
    else:
        array.fill_(value)
