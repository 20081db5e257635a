"""Makes a kernel's *merged* form, which does in one launch what the kernel would do in a launch for each world.

The merged kernel is compiled from the kernel's own source, with the same options, so it gives the same bits. Each of
its arguments is a *table*, with a row for each world. A GPU's block, or a CPU's thread, finds its world, and runs the
kernel's body with that world's row of each table. For example:

    def scale(values, factor):          def scale_in_world(tid_0, ..., own_world, table_0, table_1):
        row = wp.tid()                      row = tid_0
        values[row] *= factor               values = row_of_table_0(table_0, own_world).value
                                            factor = row_of_table_1(table_1, own_world).value
                                            values[row] *= factor
"""

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable
from typing import Any

import warp as wp

from warp_examples.core.launching import argument_types
from warp_examples.core.threads.share import Share, task_of
from warp_examples.stepping.merging.tables import Division, row_loader, threads_of, turns, unravelled

_KEPT_OPTIONS = ("fast_math", "fuse_fp", "max_unroll")
_MERGED = """
def merged(share, division, {tables}):
    world, block, first, end = threads_of(division, task_of(share, wp.tid()))
    if first >= end:
        return
    for turn in range(turns(end)):
        tid = unravelled(first + turn, division.shapes[world], {axes})
        body({tids}, block + turn, world, {tables})
"""


class _PlaceFromArguments(ast.NodeTransformer):
    """Replaces the calls that say where a thread is in the whole launch."""

    def __init__(self, tids: list[str]) -> None:
        self._replacements = {"wp.tid": ", ".join(tids), "block_of": "own_block_number"}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        replacement = self._replacements.get(ast.unparse(node.func))
        return ast.parse(replacement, mode="eval").body if replacement else self.generic_visit(node)


def _with_loads(statements: list[ast.stmt], table_of: dict[str, str]) -> list[ast.stmt]:
    """Load each argument again before each statement that uses it, so that its fields do not tie up registers."""
    loaded: list[ast.stmt] = []
    if __import__("os").environ.get("REF") and "model" in table_of:
        table_of = dict(table_of)
        table = table_of.pop("model")

        class R(ast.NodeTransformer):
            def visit_Name(self, node):
                return ast.parse(f"{table}[own_world].value", mode="eval").body if node.id == "model" else node

        statements = [R().visit(s) for s in statements]
    for statement in statements:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in table_of]
        assert all(isinstance(name.ctx, ast.Load) for name in names), "a kernel must not assign to its arguments"
        for name in dict.fromkeys(name.id for name in names):
            loaded += ast.parse(f"{name} = row_of_{table_of[name]}({table_of[name]}, own_world).value").body
        loaded.append(statement)
    return loaded


def _defined(source: str, namespace: dict[str, Any], types: dict[str, Any]) -> Callable[..., None]:
    """Run the source of one function, and return the function. Warp reads that source again through `linecache`."""
    file, made = f"<merged kernel {hash(source)}>", dict[str, Any]()
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace | {"__name__": __name__}, made)
    (function,) = made.values()
    function.__annotations__ = types
    return function


def _body_of(kernel: wp.Kernel, axes: int, tables: dict[str, Any]) -> wp.Function:
    function, tids = kernel.func, [f"tid_{axis}" for axis in range(axes)]
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    table_of = dict(zip(inspect.signature(function).parameters, tables, strict=True))
    types = dict.fromkeys([*tids, "own_block_number", "own_world"], int) | tables
    definition.name, definition.decorator_list = f"{kernel.key}_in_world", []
    definition.args.args = [ast.arg(name) for name in types]
    definition.body = _with_loads(_PlaceFromArguments(tids).visit(definition).body, table_of)
    namespace = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    namespace |= {f"row_of_{table}": row_loader(kind.dtype) for table, kind in tables.items()}
    return wp.func(_defined(ast.unparse(definition), namespace, types), module="unique")


@functools.cache
def merged_kernel(kernel: wp.Kernel, axes: int) -> wp.Kernel:
    """Return the merged form of a kernel whose launches have this many axes."""
    tables = {f"table_{number}": wp.array[holder] for number, holder in enumerate(argument_types(kernel))}
    tids = ", ".join(f"tid[{axis}]" for axis in range(axes))
    source = _MERGED.format(tables=", ".join(tables), axes=axes, tids=tids)
    namespace = {"wp": wp, "body": _body_of(kernel, axes, tables)}
    namespace |= {"task_of": task_of, "threads_of": threads_of, "turns": turns, "unravelled": unravelled}
    options = {key: kernel.module.options[key] for key in _KEPT_OPTIONS}
    return wp.kernel(
        _defined(source, namespace, {"share": Share, "division": Division, **tables}),
        name=f"{kernel.key}_in_worlds",
        module="unique",
        module_options=options | {"enable_backward": False, "default_grid_stride": False},
        cuda_max_registers=kernel.options.get("cuda_max_registers")
        and kernel.options["cuda_max_registers"] + int(__import__("os").environ.get("MORE", 0)),
    )
