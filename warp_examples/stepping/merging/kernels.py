"""Makes a kernel's *merged* form, which does in one launch what the kernel would do in a launch for each world.

The merged kernel is compiled from the kernel's own source, with the same options, so it gives the same bits. Each of
its arguments is a *table*, with a row for each world. A GPU's block, or a CPU's thread, finds its world, and runs the
kernel's body with that world's row of each table. For example:

    def scale(values, factor):          def scale_in_world(tid_0, own_block_number, values, factor):
        row = wp.tid()                      row = tid_0
        values[row] *= factor               values[0].value[row] *= factor[0].value

An argument that a function takes by value is loaded there, and holds registers until its last use. So a function with
a long loop should take a large struct as a `wp.ref`.
"""

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import warp as wp

from warp_examples.core.launching import argument_types
from warp_examples.core.threads.share import Share, task_of
from warp_examples.stepping.merging import tables

_KEPT_OPTIONS = ("fast_math", "fuse_fp", "max_unroll")
# A kernel that has a limit of registers gets more, since its arguments no longer come from a GPU's constant memory.
_MORE_REGISTERS, _MOST_REGISTERS = 16, 80
_MERGED = """
def merged(share, division, {tables}):
    world, block, first, end = threads_of(division, task_of(share, wp.tid()))
    if end == 0:
        return
    {finding_rows}
    wait_for_rows()
    if first >= end:
        return
    for turn in range(turns(end)):
        tid = unravelled(first + turn, division.shapes[world], {axes})
        body({tids}, block + turn, {rows})
"""


class _Replacing(ast.NodeTransformer):
    """Replaces some calls and some names with other expressions."""

    def __init__(self, calls: Mapping[str, str], names: Mapping[str, str]) -> None:
        self._calls, self._names = calls, names

    def visit_Call(self, node: ast.Call) -> ast.AST:
        new = self._calls.get(ast.unparse(node.func))
        return ast.parse(new, mode="eval").body if new else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        new = self._names.get(node.id)
        assert new is None or isinstance(node.ctx, ast.Load), f"a kernel must not assign to its argument {node.id}"
        return ast.parse(new, mode="eval").body if new else node


def _defined(source: str, namespace: dict[str, Any], types: dict[str, Any]) -> Callable[..., None]:
    """Run the source of one function, and return the function. Warp reads that source again through `linecache`."""
    file, made = f"<merged kernel {hash(source)}>", dict[str, Any]()
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace | {"__name__": __name__}, made)
    (function,) = made.values()
    function.__annotations__ = types
    return function


def _body_of(kernel: wp.Kernel, axes: int) -> wp.Function:
    function, tids = kernel.func, [f"tid_{axis}" for axis in range(axes)]
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    holders = dict(zip(inspect.signature(function).parameters, argument_types(kernel), strict=True))
    types = dict.fromkeys([*tids, "own_block_number"], int) | {name: wp.array[kind] for name, kind in holders.items()}
    definition.name, definition.decorator_list = f"{kernel.key}_in_world", []
    definition.args.args = [ast.arg(name) for name in types]
    calls = {"wp.tid": ", ".join(tids), "block_of": "own_block_number", "is_merged": "True"}
    source = ast.unparse(_Replacing(calls, {name: f"{name}[0].value" for name in holders}).visit(definition))
    namespace = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    return wp.func(_defined(source, namespace, types), module="unique")


@functools.cache
def merged_kernel(kernel: wp.Kernel, axes: int) -> wp.Kernel:
    """Return the merged form of a kernel whose launches have this many axes."""
    holders = dict(enumerate(argument_types(kernel)))
    source = _MERGED.format(
        tables=", ".join(f"table_{place}" for place in holders),
        finding_rows="; ".join(
            f"row_{place} = row_of_{place}(table_{place}, world, later_world(division, world))" for place in holders
        ),
        rows=", ".join(f"row_{place}" for place in holders),
        axes=axes,
        tids=", ".join(f"tid[{axis}]" for axis in range(axes)),
    )
    namespace = vars(tables) | {"task_of": task_of, "body": _body_of(kernel, axes)}
    namespace |= {f"row_of_{place}": tables.row_finder(holder, place) for place, holder in holders.items()}
    types = {"share": Share, "division": tables.Division}
    types |= {f"table_{place}": wp.array[holder] for place, holder in holders.items()}
    options = {key: kernel.module.options[key] for key in _KEPT_OPTIONS}
    registers = kernel.options.get("cuda_max_registers")
    return wp.kernel(
        _defined(source, namespace, types),
        name=f"{kernel.key}_in_worlds",
        module="unique",
        module_options=options | {"enable_backward": False, "default_grid_stride": False},
        cuda_max_registers=registers and max(registers, min(registers + _MORE_REGISTERS, _MOST_REGISTERS)),
    )
