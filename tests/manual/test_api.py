"""The API page has exactly the public names, with the code's signatures and members."""

import importlib
import inspect
import re
from functools import cache

import pytest
from manual import DOCS, HEADING, ROOT, blocks, first_cells, prose, some, spans, tables

import timing
from timing.benchmark.result import Benchmark
from timing.comparing.result import Compared
from timing.report.logged_run import LoggedRun
from warp_examples import errors
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Finding
from warp_examples.dem.access.arrays import Arrays
from warp_examples.dem.access.wall_control import WallArrays
from warp_examples.dem.access.walls import LiveWall

API = "reference/api.md"
RETURNED = {
    kind.__name__: kind for kind in (Arrays, Benchmark, Compared, Finding, LiveWall, LoggedRun, Scenery, WallArrays)
}
"""The classes that users meet without importing them from a package's `__all__`."""
WITH_INTERNAL_MEMBERS = {
    *("timing.EmulatedQueue", "Scenery", "sph.Scene", "nbody.Scene", "dem.Scene", "dem.Spheres", "dem.Clumps"),
    *("dem.Hertz", "dem.Hooke", "dem.Cohesive", "dem.Plane", "dem.Cylinder", "dem.Mesh", "dem.Motion"),
    *("dem.BoxWall", "dem.Cone", "dem.SphereWall", "dem.Body"),
    *("dem.Source", "dem.Bonds", "dem.Report", "dem.Change", "dem.CellMotion"),
}
"""The solvers call methods of these that are not for users. Of every other class, the page lists all members."""


@cache
def exported():
    """Each public object, by the name that the page gives it."""
    inits = [init for init in (ROOT / "warp_examples").glob("*/__init__.py") if "__all__" in init.read_text("utf-8")]
    packages = {init.parent.name: importlib.import_module(f"warp_examples.{init.parent.name}") for init in some(inits)}
    packages["timing"] = timing
    found = {f"{short}.{name}": getattr(module, name) for short, module in packages.items() for name in module.__all__}
    return found | {f"errors.{name}": kind for name, kind in inspect.getmembers(errors, inspect.isclass)}


def entries(texts):
    """From texts such as `step(count=1)` and `time`: each name's parameters as text, or None."""
    matches = (re.fullmatch(r"([\w.]+)(?:\((.*)\))?", " ".join(text.split())) for text in texts)
    return {match[1]: match[2] for match in matches}


@cache
def documented():
    page = DOCS / API
    headings = [name for heading in HEADING.findall(prose(page)) for name in spans(heading) if "." in name]
    in_tables = [span for rows in tables(API, "name").values() for span in first_cells(rows)]
    in_blocks = [text for code in blocks(page, "text") for text in re.split(r"\n+(?=\S)", code)]
    return entries([*headings, *in_tables, *in_blocks])


def signature_on_page(parameters):
    return None if parameters is None else inspect.signature(eval(f"lambda {parameters}: None"))


def signature_in_code(function):
    """Without `self` and annotations, and with `...` for a default that is no plain value."""
    plain = (int, float, str, tuple, type(None))
    return inspect.Signature(
        given.replace(
            annotation=given.empty,
            default=given.default if given.default is given.empty or isinstance(given.default, plain) else ...,
        )
        for given in inspect.signature(function).parameters.values()
        if given.name != "self"
    )


def members_in_code(kind):
    """Each public member's signature, or None if it is no method. The fields of a documented call are left out."""
    if not inspect.isclass(kind):
        return dict.fromkeys(getattr(kind, "vars", ()))  # a Warp struct's fields
    ours = [base for base in kind.__mro__ if base.__module__.startswith(("timing", "warp_examples"))]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base)) if name[0] != "_"}
    if kind not in RETURNED.values():
        names -= set(getattr(kind, "__dataclass_fields__", ()))
    values = {name: getattr(kind, name, None) for name in names}
    return {name: signature_in_code(value) if inspect.isfunction(value) else None for name, value in values.items()}


def members_on_page(name):
    listed = entries(first_cells(tables(API, "member").get(name, [])))
    return {member: signature_on_page(parameters) for member, parameters in listed.items()}


def test_the_api_page_lists_exactly_the_exported_names():
    assert set(documented()) == set(exported())
    assert set(tables(API, "member")) - set(exported()) == set(RETURNED)


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def is_called(thing):
    return not is_error(thing) and (
        inspect.isfunction(thing) or (inspect.isclass(thing) and not inspect.isabstract(thing))
    )


def has_members_to_compare(name):
    kind = (exported() | RETURNED)[name]
    return bool(members_on_page(name) or (name not in WITH_INTERNAL_MEMBERS and members_in_code(kind)))


ERRORS = some(name for name, thing in exported().items() if is_error(thing))
CALLED = some(name for name, thing in exported().items() if is_called(thing))
WITH_MEMBERS = some(filter(has_members_to_compare, [*exported(), *RETURNED]))


def test_every_public_name_meets_a_check_below():
    assert {*ERRORS, *CALLED, *WITH_MEMBERS} == {*exported(), *RETURNED}
    assert set(exported()) >= WITH_INTERNAL_MEMBERS - set(RETURNED)


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_has_the_codes_base(name):
    (base,) = (row[1] for row in tables(API, "name")["Errors"] if spans(row[0]) == [name])
    assert spans(base) == [exported()[name].__base__.__name__]


@pytest.mark.parametrize("name", CALLED)
def test_a_signature_has_the_codes_arguments_and_defaults(name):
    assert signature_on_page(documented()[name]) == signature_in_code(exported()[name])


@pytest.mark.parametrize("name", some(tables(API, "argument")))
def test_a_table_of_arguments_has_the_codes(name):
    assert sorted(first_cells(tables(API, "argument")[name])) == sorted(inspect.signature(exported()[name]).parameters)


@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_a_class_has_the_members_that_the_page_lists(name):
    everything = exported() | RETURNED
    kind, on_page = everything[name], {}
    for base in reversed(getattr(kind, "__mro__", [kind])):
        for base_name in (key for key, value in everything.items() if value is base):
            on_page |= members_on_page(base_name)
    assert on_page, f"the page lists no member of {name}; if users need none, add it to WITH_INTERNAL_MEMBERS"
    in_code = members_in_code(kind)
    for member in set(on_page) - set(in_code):  # it may be one that only instances have
        constructors = (inspect.getsource(base.__init__) for base in kind.__mro__ if inspect.isfunction(base.__init__))
        assert any(re.search(rf"\bself\.{member}\b", code) for code in constructors), f"{name} has no {member}"
        del on_page[member]
    if name in WITH_INTERNAL_MEMBERS:
        in_code = {member: in_code[member] for member in on_page}
    assert on_page == in_code
