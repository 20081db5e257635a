"""A user's Warp function as a `Law`, which the solver cannot tell from a built-in one."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, make_dataclass
from typing import Any, ClassVar, Self

import numpy as np
import warp as wp

from warp_examples.core.checks import NotNegative, checked_keys
from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.laws.custom.functions import UserFunction, distinct_struct, field_kinds, read_function
from warp_examples.dem.laws.custom.history import history_access
from warp_examples.dem.laws.custom.probing import Measures, measure, new_probe_kernel
from warp_examples.dem.laws.law import Contact, DeviceLaw, Impact, Law, Response, TimeSteps, springs_type
from warp_examples.errors import InputError

MixingRule = Callable[[Any, Any], Any]
_FORM = "a dem.Contact. One @wp.struct of parameters may come before that, and one of history after it"
_TABLE_KEYS = ("law", "mix", "type", "density", "between")  # these stand beside a law's keys in tables and calls


@functools.cache
def _constants_type(Parameters: Any) -> Any:
    @distinct_struct
    class Constants:
        parameters: Parameters
        reach: float  # this contact's own; the contact list uses the greatest of any material [m]

    return Constants


def _new_device_law(law: UserFunction) -> DeviceLaw:
    written = law.function
    history_springs, unpack, pack = history_access(law)
    Constants: Any = _constants_type(law.parameters)
    History: Any = law.history
    Springs: Any = springs_type(len(history_springs))
    has_parameters, has_history = law.parameters is not EmptyStruct, History is not EmptyStruct

    @wp.func
    def respond(constants: Constants, contact: Contact, springs: Springs) -> tuple[Response, Springs]:
        history = History()
        unpack(springs, history)
        if contact.overlap < -constants.reach:
            parted = Response()
            parted.apart = True
            return parted, springs
        if wp.static(has_parameters and has_history):
            response, after = written(constants.parameters, contact, history)
        elif wp.static(has_history):
            response, after = written(contact, history)
        elif wp.static(has_parameters):
            response = written(constants.parameters, contact)
            after = history
        else:
            response = written(contact)
            after = history
        return response, pack(after, Springs())

    return DeviceLaw(respond, Constants, history_springs, spins=True, acts_across_gaps=True)


_device_law = functools.cache(_new_device_law)


class UserLaw(Law):
    """A user's law. `contact_law` makes a subclass for each function, with its parameters and `reach` as fields."""

    written: ClassVar[UserFunction]
    mixing_rules: ClassVar[Mapping[str, MixingRule]]

    def _checked(self, name: str, value: Any, annotation: Any) -> Any:
        with self.written.naming_parameters():
            return super()._checked(name, value, annotation)

    def on_device(self, others: Sequence[Self] = ()) -> DeviceLaw:
        return _device_law(self.written)

    def constants(self, rigid: bool = False, other: Self | None = None) -> Any:
        """The values describe a contact and not a body, so a rigid wall changes nothing."""
        pair, constants = other or self, self.on_device().constants_type()
        constants.parameters, constants.reach = self.written.filled(vars(pair)), pair.reach
        return constants

    def mixed(self, key: str, first: Any, second: Any) -> Any:
        if key in self.mixing_rules:
            return self.mixing_rules[key](first, second)
        if key == "reach":
            return max(first, second)
        if isinstance(first, bool) or (isinstance(first, float) and min(first, second) >= 0):
            return super().mixed(key, first, second)
        raise InputError(
            f"two materials have {key} = {first!r} and {second!r}, which have no geometric mean. "
            f"Give their pair its own {key}, or give the law a rule for it in mix."
        )

    def time_steps(self, impact: Impact) -> TimeSteps:
        return _measured(impact.values, impact.radius, impact.mass).time_steps

    def full_force(self, radius: np.ndarray, mass: np.ndarray, other: Self | None = None) -> np.ndarray:
        """Measure the force with each radius and mass rounded up to a power of two, so that few trials are needed."""
        radius_powers, mass_powers, forces = np.frexp(radius)[1], np.frexp(mass)[1], np.zeros(len(radius))
        for radius_power in np.unique(radius_powers):
            of_this_size = radius_powers == radius_power
            for mass_power in np.unique(mass_powers[of_this_size]):
                if force := _measured(other or self, 2.0 ** int(radius_power), 2.0 ** int(mass_power)).full_force:
                    # Rounding up hides the last bits, which may differ between the machines of one job.
                    forces[of_this_size & (mass_powers == mass_power)] = 2.0 ** math.ceil(math.log2(force))
        return forces


@functools.lru_cache(maxsize=4096)
def _measured(law: UserLaw, radius: float, mass: float) -> Measures:
    return measure(law.written, law.on_device(), law.constants(), radius, mass)


@functools.cache
def _law_class(written: UserFunction, rules: tuple[tuple[str, MixingRule], ...]) -> type[UserLaw]:
    kinds = field_kinds(written.parameters)
    taken = {*dir(UserLaw), *_TABLE_KEYS, "name", "written", "mixing_rules"} - {"reach"}
    for name, kind in kinds.items():
        if name in taken:
            raise written.mistake(f"has a parameter named {name}, which means something else in a scene; rename it")
        if kind is None:
            raise written.mistake(f"has a parameter, {name}, that is not a float, an int, a bool or a wp.vec3")
    defaults = {"reach": 0.0} | written.defaults
    annotations = written.annotations | {"reach": NotNegative}
    fields = [
        (name, annotation, field(default=defaults[name]) if name in defaults else field())
        for name, annotation in annotations.items()
    ]
    namespace = {"name": written.name, "written": written, "mixing_rules": dict(rules)}
    return make_dataclass(written.name, fields, bases=(UserLaw,), namespace=namespace, unsafe_hash=True, kw_only=True)


def law_class(function: Any, mix: Mapping[str, MixingRule] | None = None) -> type[UserLaw]:
    """Return the `UserLaw` subclass for a function, or the class of a law that is made already."""
    if isinstance(function, UserLaw):
        return type(function)
    written = read_function(function, Contact, _FORM)
    rules = checked_keys(mix or {}, [*field_kinds(written.parameters), "reach"])
    for name, rule in rules.items():
        if not callable(rule):
            raise InputError(f"mix must have a function of two values for {name}, such as min, not {rule!r}")
    has_history = written.history is not EmptyStruct
    if has_history and not written.returns_two:
        raise written.mistake(
            "takes a struct after its Contact, which is its history, so it must return a dem.Response and then that. "
            "A struct of parameters comes before the Contact."
        )
    must_return = "a dem.Response" + (", and then its history" if has_history else "")
    compiled = written.compiled_in(new_probe_kernel(_new_device_law(written)), must_return)
    return _law_class(compiled, tuple(sorted(rules.items())))


def contact_law(function: wp.Function, /, *, mix: Mapping[str, MixingRule] | None = None, **values: Any) -> Law:
    """A law from a `wp.func`, for a `Scene`. Materials, pairs and walls may set any of its parameters.

        @wp.func
        def spring(law: Spring, contact: dem.Contact) -> dem.Response: ...

        dem.contact_law(spring, stiffness=1e4)

    Args:
        function: It takes a struct of parameters, a `Contact`, and a struct of history. It may leave out either struct.
            It returns a `Response`, and then the new history if it has one.
        mix: For any parameter, a function that gives a contact's value where the values of two materials differ.
            By default that is their geometric mean.
        values: One for each parameter; and `reach`, the widest gap at which the function is called [m].
    """
    kind = law_class(function, mix)
    takes_reach = "reach" in field_kinds(kind.written.parameters)
    reach = {} if takes_reach else {"reach": values.pop("reach", 0.0)}
    return kind(**kind.written.checked_values(values), **reach)
