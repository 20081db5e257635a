"""A user's Warp function: what it takes, whether it compiles, and where in the user's file a mistake is."""

import ast
import re
import typing
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import warp as wp
from warp._src.context import ModuleBuilder

from warp_examples.core.checks import Number, Vector, Whole, checked, checked_keys, within
from warp_examples.core.structs import EmptyStruct
from warp_examples.errors import InputError

# Warp's message has one of these for each function that it was in, outermost first, and then the cause.
_WARP_PLACE = re.compile(r'Error while parsing function "[^"]*" at (?P<file>.+):(?P<line>\d+):\n(?P<code>.*)\n;')
_STORE = re.compile(r"wp::(atomic_|\w*store)")
_times_defined: Counter[str] = Counter()
_PLAIN_KINDS = {wp.float32: "float", wp.int32: "int", wp.bool: "bool", wp.vec3: "wp.vec3"}
_ANNOTATIONS: dict[str | None, Any] = {
    "float": Annotated[float, Number(-1e38, 1e38)],
    "int": Annotated[int, Whole(-(2**31))],
    "bool": bool,
    "wp.vec3": Vector,
    None: Any,
}


def field_kinds(struct: Any) -> dict[str, str | None]:
    """Return the type of each field by its name: "float", "int", "bool" or "wp.vec3", or None for any other."""
    if struct is EmptyStruct:
        return {}
    return {name: _PLAIN_KINDS.get(field.type) for name, field in struct.vars.items()}


def _may_store(kernel: wp.Kernel) -> bool:
    """Whether Warp's code for any function that a kernel reaches is native, or has a store or an atomic."""
    for function in ModuleBuilder(kernel.module, kernel.module.resolve_options(wp.config)).functions:
        if function.native_snippet is not None or _STORE.search("\n".join(function.adj.blocks[0].body_forward)):
            return True
    return False


def _may_read_ids(kernel: wp.Kernel) -> bool:
    """Whether any function that a kernel reaches has a field named `id`, of whichever struct."""
    functions = ModuleBuilder(kernel.module, kernel.module.resolve_options(wp.config)).functions
    return any(re.search(r"\.\s*id\b", function.native_snippet or function.adj.source) for function in functions)


def _fields_read(kernel: wp.Kernel, struct: Any) -> frozenset[str]:
    """The fields of a struct that any function that a kernel reaches may read."""
    names: set[str] = set()
    for function in ModuleBuilder(kernel.module, kernel.module.resolve_options(wp.config)).functions:
        if struct not in [variable.type for variable in (*function.adj.args, *function.adj.variables)]:
            continue
        if function.native_snippet is not None:
            names.update(re.findall(r"\w+", function.native_snippet))
        for node in ast.walk(function.adj.tree):
            if isinstance(node, ast.Attribute):
                owner = function.adj.arg_types.get(getattr(node.value, "id", None), struct)
                names.update([node.attr] if owner is struct else [])
    return frozenset(names & set(struct.vars))


@dataclass(frozen=True)
class UserFunction:
    function: wp.Function
    parameters: Any
    """The struct that the function takes before its `Contact` or `Particle`, or `EmptyStruct`."""
    history: Any
    """The struct that the function takes after its `Contact` or `Particle`, or `EmptyStruct`."""
    version: str = ""
    """A hash of the function's code, and of the functions and the constants that it uses."""
    may_write_arrays: bool = False
    """Whether the function may change what its parameters point to. In any doubt, this is true."""
    fields_read: frozenset[str] = frozenset()
    """The fields of its `Particle` that a force may read."""
    may_read_ids: bool = False

    @property
    def name(self) -> str:
        return str(self.function.func.__name__)

    @property
    def place(self) -> str:
        code = self.function.func.__code__
        return f"{code.co_filename}, line {code.co_firstlineno}"

    def mistake(self, words: str) -> InputError:
        return InputError(f"{self.place}: {self.name} {words}")

    @property
    def returns_two(self) -> bool:
        returns = [node for node in ast.walk(self.function.adj.tree) if isinstance(node, ast.Return)]
        is_declared = typing.get_origin(self.function.adj.arg_types.get("return")) is tuple
        return is_declared or any(isinstance(node.value, ast.Tuple) for node in returns)

    @property
    def defaults(self) -> dict[str, Any]:
        """The values that the struct of parameters gives its fields."""
        written = vars(self.parameters.cls)
        return {name: written[name] for name in field_kinds(self.parameters) if name in written}

    @property
    def annotations(self) -> dict[str, Any]:
        """The annotation against which `checked` tests each parameter's value."""
        return {name: _ANNOTATIONS[kind] for name, kind in field_kinds(self.parameters).items()}

    def naming_parameters(self) -> AbstractContextManager[None]:
        return within(f"the parameters of {self.name} ({self.place})")

    def checked_values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for each parameter. Numbers and vectors become Python's own, and the rest stay as they are."""
        annotations = self.annotations
        with self.naming_parameters():
            values = checked_keys(self.defaults | dict(given), annotations, annotations)
            return {name: checked(name, values[name], annotation) for name, annotation in annotations.items()}

    def filled(self, values: Mapping[str, Any]) -> Any:
        """Return the struct of parameters, filled with these values."""
        struct = self.parameters()
        for name, kind in field_kinds(self.parameters).items():
            try:
                setattr(struct, name, wp.vec3(*values[name]) if kind == "wp.vec3" else values[name])
            except (TypeError, ValueError, AssertionError) as error:
                raise self.mistake(f"cannot take this value for {name}: {error}") from None
        return struct

    def compiled_in(self, kernel: wp.Kernel, must_return: str, subject: Any = None) -> Self:
        """Compile a new kernel that calls the function, so that mistakes show now. Return a copy with its `version`."""
        device = probing_device()
        try:
            wp.load_module(kernel.module, device=device, block_dim=256 if device.is_cuda else 1)
        except Exception as error:  # Warp raises whatever the user's line did
            words = str(error.args[0]) if error.args else ""
            places = list(_WARP_PLACE.finditer(words))
            cause = words[places[-1].end() :] if places else words
            if cause.strip("'").isidentifier():
                cause = f"there is no field or name {cause}"
            theirs = [place for place in places if Path(place["file"]).parent != Path(__file__).parent]
            if not theirs:
                raise self.mistake(f"must return {must_return}. Warp says: {cause}") from None
            line = theirs[-1]
            raise InputError(f"{line['file']}, line {line['line']}: {cause}\n    {line['code'].strip()}") from None
        may_write = None in field_kinds(self.parameters).values() and _may_store(kernel)
        fields_read = _fields_read(kernel, subject) if subject else frozenset()
        # Warp names a kernel's own module by the hash of its code.
        found: dict[str, Any] = {"may_write_arrays": may_write, "may_read_ids": _may_read_ids(kernel)}
        return replace(self, version=kernel.module.name, fields_read=fields_read, **found)


def distinct_struct(fields: type) -> Any:
    """Make a `wp.struct`, under a name that no struct with the same fields has had.

    Warp takes two kernels with the same code for one, and then refuses the second one's structs. That is what happens
    when a notebook's cell is run again.
    """
    name = wp.struct(type(fields.__name__, (), {"__annotations__": fields.__annotations__})).native_name
    fields.__qualname__ += str(_times_defined[name])
    _times_defined[name] += 1
    return wp.struct(fields)


def probing_device() -> wp.Device:
    """Return the device for trying a function out. A scene belongs to no GPU, so this is the CPU where possible."""
    return wp.get_device("cpu" if wp.is_cpu_available() else None)


def _always_returns(body: list[ast.stmt]) -> bool:
    """Whether every path ends in a return. Warp compiles a function that can run off its end, which gives garbage."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_returns(last.body) and _always_returns(last.orelse)
    is_endless = isinstance(last, ast.While) and isinstance(last.test, ast.Constant)
    return is_endless or isinstance(last, ast.Return)


def _newest_version(function: wp.Function) -> wp.Function:
    """Return the latest definition. Warp takes one with other types, as in a notebook, for an overload of the old one.

    Warp numbers the versions of a name as it meets them, and ends each one's C++ name with that number.
    """
    versions = [function, *function.user_overloads.values()]
    return max(versions, key=lambda version: int(version.native_func.rpartition("_")[2]))


def read_function(function: Any, subject: Any, form: str) -> UserFunction:
    """Check a user's function. It must take the struct `subject`, and `form` describes its arguments for messages."""
    if not isinstance(function, wp.Function) or function.func is None:
        code = getattr(function, "__code__", None)
        if code is None:
            raise InputError(f"this must be a function of your own, marked with @wp.func, not {function!r}")
        raise InputError(f"{code.co_filename}, line {code.co_firstlineno}: mark {function.__name__} with @wp.func")
    function = _newest_version(function)
    kinds = list(function.input_types.values())
    if subject not in kinds:
        raise UserFunction(function, EmptyStruct, EmptyStruct).mistake(f"must take {form}")
    at = kinds.index(subject)
    before, after = kinds[:at], kinds[at + 1 :]
    found = UserFunction(function, before[0] if before else EmptyStruct, after[0] if after else EmptyStruct)
    are_structs = all(hasattr(kind, "vars") and hasattr(kind, "cls") for kind in before + after)
    if len(before) > 1 or len(after) > 1 or not are_structs:
        raise found.mistake(f"must take {form}")
    if function.native_snippet is None and not _always_returns(function.adj.tree.body[0].body):
        raise found.mistake("can reach its end without a return")
    return found
