"""Reads from the program's source which of its loops a call is in."""

import ast
import functools
import linecache
import warnings
from typing import NamedTuple

from timing.sources.sites import Place, Site

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Nesting(NamedTuple):
    loops: tuple[str, ...] = ()
    """The file and line of each loop around the call, the outermost first."""
    is_conditional: bool = False
    """Whether a pass of the innermost loop can leave the call out."""


@functools.lru_cache(maxsize=256)
def _tree_of(file: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has already shown the file's warnings.
            return ast.parse(source) if (source := "".join(linecache.getlines(file))) else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _contains(node: ast.AST, place: Place) -> bool:
    if not isinstance(node, ast.stmt | ast.expr):
        return any(_contains(child, place) for child in ast.iter_child_nodes(node))
    start, end = (node.lineno, node.col_offset), (node.end_lineno or node.lineno, node.end_col_offset or 0)
    return start <= (place.line, place.column) < end


def _can_leave(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Continue)


def _steps_to(place: Place, node: ast.AST) -> list[str | None]:
    """The loops and the conditions from the place's function down to the place. None stands for a condition."""
    steps: list[str | None] = []
    while children := list(ast.iter_child_nodes(node)):
        index = next((index for index, child in enumerate(children) if _contains(child, place)), None)
        if index is None:
            break
        child = children[index]
        if isinstance(node, _FUNCTIONS):
            steps.clear()
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While, *_COMPREHENSIONS)):
            steps.append(f"{place.file}:{node.lineno}")
        elif isinstance(node, ast.If | ast.IfExp | ast.BoolOp) and index > 0:
            steps.append(None)
        if any(map(_can_leave, children[:index])):
            steps.append(None)
        node = child
    return steps


@functools.cache
def nesting_of(site: Site) -> Nesting | None:
    """Return the loops around a site, or None if some of the source cannot be read."""
    nesting = Nesting()
    for place in reversed(site.users_places):
        if (tree := _tree_of(place.file)) is None:
            return None
        for step in _steps_to(place, tree):
            nesting = Nesting(nesting.loops, True) if step is None else Nesting((*nesting.loops, step))
    return nesting
