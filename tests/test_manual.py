"""Holds the manual to the code: the API, the keys of a scene file, the flags, and the links."""

import argparse
import copy
import importlib
import inspect
import re
import shlex
import tomllib
from collections import defaultdict
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import timing
from timing.benchmark.result import Benchmark
from timing.comparing.result import Compared
from timing.report.logged_run import LoggedRun
from warp_examples import catalog, dem, errors, runner
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Finding
from warp_examples.dem.access.arrays import Arrays
from warp_examples.dem.access.walls import LiveWall
from warp_examples.dem.io.scene_file import scene_from
from warp_examples.dem.scene.motion import Oscillation, Servo
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.particles.columns import Column

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def blocks(page, language):
    return [code for named, code in FENCE.findall(page.read_text("utf-8")) if named == language]


def spans(text):
    return re.findall(r"`([^`]+)`", text)


@cache
def tables(page, first_column):
    """By heading, the rows of the page's tables whose first column has this title. A row is a list of cells."""
    _, *parts = HEADING.split(prose(DOCS / page))
    found = defaultdict(list)
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
            titles, _, *rows = (
                [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
            )
            if titles[0] == first_column:
                found[heading.replace("`", "")] += rows
    return dict(found)


def first_cells(rows):
    return [span for row in rows for span in spans(row[0])]


# docs/api.md

RETURNED = {kind.__name__: kind for kind in (Arrays, Benchmark, Compared, Finding, LiveWall, LoggedRun, Scenery)}
"""The classes that users meet without importing them from a package's `__all__`."""
WITH_INTERNAL_MEMBERS = {
    *("timing.EmulatedQueue", "Scenery", "sph.Scene", "nbody.Scene", "dem.Scene", "dem.Spheres", "dem.Clumps"),
    *("dem.Hertz", "dem.Hooke", "dem.Cohesive", "dem.Plane", "dem.Cylinder", "dem.Mesh", "dem.Motion"),
    *("dem.Source", "dem.Bonds", "dem.Report"),
}
"""The solvers call methods of these that are not for users. Of every other class, the page lists all members."""


@cache
def exported():
    """Each public object, by the name that the page gives it."""
    inits = [init for init in (ROOT / "warp_examples").glob("*/__init__.py") if "__all__" in init.read_text("utf-8")]
    packages = {init.parent.name: importlib.import_module(f"warp_examples.{init.parent.name}") for init in inits}
    packages["timing"] = timing
    found = {f"{short}.{name}": getattr(module, name) for short, module in packages.items() for name in module.__all__}
    return found | {f"errors.{name}": kind for name, kind in inspect.getmembers(errors, inspect.isclass)}


def entries(texts):
    """From texts such as `step(count=1)` and `time`: each name's parameters as text, or None."""
    matches = (re.fullmatch(r"([\w.]+)(?:\((.*)\))?", " ".join(text.split())) for text in texts)
    return {match[1]: match[2] for match in matches}


@cache
def documented():
    page = DOCS / "api.md"
    headings = [name for heading in HEADING.findall(prose(page)) for name in spans(heading) if "." in name]
    in_tables = [span for rows in tables("api.md", "name").values() for span in first_cells(rows)]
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
    listed = entries(first_cells(tables("api.md", "member").get(name, [])))
    return {member: signature_on_page(parameters) for member, parameters in listed.items()}


def test_the_api_page_lists_exactly_the_exported_names():
    assert set(documented()) == set(exported())
    assert set(tables("api.md", "member")) - set(exported()) == set(RETURNED)


@pytest.mark.parametrize("name", exported())
def test_a_signature_has_the_codes_arguments_and_defaults(name):
    thing = exported()[name]
    if inspect.isclass(thing) and issubclass(thing, Exception):
        (base,) = (row[1] for row in tables("api.md", "name")["Errors"] if spans(row[0]) == [name])
        assert spans(base) == [thing.__base__.__name__]
    elif inspect.isfunction(thing) or (inspect.isclass(thing) and not inspect.isabstract(thing)):
        assert signature_on_page(documented()[name]) == signature_in_code(thing)
    if rows := tables("api.md", "argument").get(name):
        assert sorted(first_cells(rows)) == sorted(inspect.signature(thing).parameters)


@pytest.mark.parametrize("name", [*exported(), *RETURNED])
def test_a_class_has_the_members_that_the_page_lists(name):
    everything = exported() | RETURNED
    kind, on_page = everything[name], {}
    for base in reversed(getattr(kind, "__mro__", [kind])):
        for base_name in (key for key, value in everything.items() if value is base):
            on_page |= members_on_page(base_name)
    in_code = members_in_code(kind)
    for member in set(on_page) - set(in_code):  # it may be one that only instances have
        constructors = (inspect.getsource(base.__init__) for base in kind.__mro__ if inspect.isfunction(base.__init__))
        assert any(re.search(rf"\bself\.{member}\b", code) for code in constructors), f"{name} has no {member}"
        del on_page[member]
    if name in WITH_INTERNAL_MEMBERS:
        in_code = {member: in_code[member] for member in on_page}
    assert on_page == in_code


# docs/scene-keys.md

FILES = {"grains.csv": "x,y,z\n0,0,0.5\n", "sheet.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"}
HOOKE = {"law": "hooke", "kn": 2e5, "kt": 5e4, "gamma_n": 50, "gamma_t": 0, "friction": 0.5}
SCENE = tomllib.loads("""
particles = { file = "grains.csv", radius = 0.01, density = 2500 }
contact = { law = "hertz", youngs_modulus = 1e7, poisson_ratio = 0.3, restitution = 0.5, friction = 0.5 }
domain = {}
material = [{ name = "rock" }]
pair = [{ between = ["rock", "rock"] }]
sink = [{ below = -1 }]
clump = [{ name = "pebble", spheres = [[0, 0, 0, 0.01]] }]
bonds = { youngs_modulus = 1e7, shear_modulus = 4e6, tensile_strength = 1e5, shear_strength = 1e5 }
report = [{ quantity = "broken_bonds" }]

[[source]]
count = 1
diameters = [0.02]
cylinder = { point = [0, 0, 0.2], axis = [0, 0, 1], radius = 0.1, length = 0.1 }

[[wall]]
shape = "plane"
point = [0, 0, 0]
normal = [0, 0, 1]

[[wall.motion]]
oscillation = { frequency = 1, amplitude = [0, 0, 0.001], angle = [0, 0, 0.1] }
servo = { force = 1, max_speed = 0.1 }

[[wall]]
shape = "cylinder"
point = [0, 0, 0]
axis = [0, 0, 1]
radius = 1

[[wall]]
shape = "mesh"
file = "sheet.obj"

[[wall]]
shape = "mesh"
vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
faces = [[0, 1, 2]]
""")


class Place(NamedTuple):
    """One table of a scene."""

    sections: tuple[str, ...]
    """The headings of the page under which its own keys are."""
    path: tuple[str | int, ...]
    kind: type | None = None
    """The class that it becomes."""
    takes_the_laws_keys: bool = False
    document: dict = SCENE


HERTZ = ("Hertz", "Rolling and twisting")
STAGE = ("wall", 0, "motion", 0)
PLACES = {
    "top": Place(("Top level",), (), dem.Scene),
    "particles": Place(("[particles]",), ("particles",)),
    "hertz": Place(("[contact]", *HERTZ), ("contact",), dem.Hertz),
    "hooke": Place(("[contact]", "Hooke", HERTZ[1]), ("contact",), dem.Hooke, document=SCENE | {"contact": HOOKE}),
    "cohesive": Place(
        ("[contact]", "Cohesive"),
        ("contact",),
        dem.Cohesive,
        document={"particles": SCENE["particles"], "contact": {"law": "cohesive"}},
    ),
    "domain": Place(("[domain]",), ("domain",)),
    "plane": Place(("[[wall]]", "Plane"), ("wall", 0), dem.Plane, True),
    "cylinder": Place(("[[wall]]", "Cylinder"), ("wall", 1), dem.Cylinder, True),
    "mesh-file": Place(("[[wall]]", "Mesh from a file"), ("wall", 2), dem.Mesh, True),
    "mesh": Place(("[[wall]]", "Mesh in the scene file"), ("wall", 3), dem.Mesh, True),
    "motion": Place(("[[wall.motion]]",), STAGE, dem.Motion),
    "oscillation": Place(("Oscillation",), (*STAGE, "oscillation"), Oscillation),
    "servo": Place(("Servo",), (*STAGE, "servo"), Servo),
    "material": Place(("[[material]]",), ("material", 0), dem.Material, True),
    "pair": Place(("[[pair]]",), ("pair", 0), dem.Pair, True),
    "source": Place(("[[source]]",), ("source", 0), dem.Source),
    "source-cylinder": Place(("A source's cylinder",), ("source", 0, "cylinder"), Column),
    "sink": Place(("[[sink]]",), ("sink", 0), dem.Sink),
    "clump": Place(("[[clump]]",), ("clump", 0), dem.Clump),
    "bonds": Place(("[bonds]",), ("bonds",), dem.Bonds),
    "report": Place(("[[report]]",), ("report", 0), dem.Report),
}
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


def defaults_on_page(sections):
    rows = [row for section in sections for row in tables("scene-keys.md", "key")[section]]
    return {key.strip("`"): default for key, _unit, default, _meaning in rows}


def contents(value):
    """All that an object holds, as lists and dicts that can be compared."""
    if isinstance(value, np.ndarray | list | tuple):
        return [contents(item) for item in value]
    if callable(value):
        return None
    return {key: contents(item) for key, item in vars(value).items()} if hasattr(value, "__dict__") else value


@pytest.fixture
def scene_with(tmp_path):
    """Reads a place's scene with one key of that table set to a value, or with None, left out."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def read(place, key, value):
        document = copy.deepcopy(place.document)
        table = reduce(getitem, place.path, document)
        table.pop(key, None)
        table.update({} if value is None else {key: value})
        return scene_from(document, "scene", tmp_path)

    return read


@each_place
def test_a_table_takes_exactly_the_keys_on_the_page(place, scene_with):
    with pytest.raises(errors.InputError) as refusal:
        scene_with(place, "?", 0)
    accepted = re.search(r"The keys here are: (.*)\.", str(refusal.value))[1].split(", ")
    listed = set(defaults_on_page(place.sections + HERTZ * place.takes_the_laws_keys))
    if not place.path:
        listed |= {name.strip("[]") for name in first_cells(tables("scene-keys.md", "table")["Scene keys"])}
    assert listed == set(accepted)


@each_place
def test_each_key_has_the_default_on_the_page(place, scene_with):
    """A default is "required", a TOML value in backticks, or words for one that the code works out."""
    parameters = inspect.signature(place.kind).parameters if place.kind else {}
    for key, default in defaults_on_page(place.sections).items():
        if default == "required":
            with pytest.raises(errors.InputError):
                scene_with(place, key, None)
        elif re.fullmatch(r"`[^`]+`", default):
            value = tomllib.loads(f"value = {default.strip('`')}")["value"]
            assert contents(scene_with(place, key, value)) == contents(scene_with(place, key, None)), key
        elif key in parameters:
            assert parameters[key].default in (None, ()), key


def test_every_table_of_keys_on_the_page_is_tested():
    assert set(tables("scene-keys.md", "key")) == {section for place in PLACES.values() for section in place.sections}


def test_the_page_has_each_quantity_of_a_report_with_its_unit_and_keys():
    rows = tables("scene-keys.md", "quantity")["[[report]]"]
    on_page = {name.strip("`"): (unit, tuple(spans(needs))) for name, unit, needs, _meaning in rows}
    assert on_page == {name: (quantity.unit, quantity.keys) for name, quantity in QUANTITIES.items()}


# The command lines

EXAMPLES = {f"warp_examples.{name}": example for name, example in catalog.built_in().items()}
TOOLS = {
    "timing": "timing.__main__",
    "warp_examples.scale": "warp_examples.scale.__main__",
    "warp_examples.traps": "warp_examples.traps",
}
FLAG_TABLES = dict.fromkeys(EXAMPLES, ("examples.md", "Flags")) | {
    "warp_examples.scale": ("scaling.md", "Flags"),
    "warp_examples.traps": ("tutorial.md", "3. Time it wrongly"),
    "timing run": ("profiling.md", "Timing a program without editing it"),
    "timing report": ("profiling.md", "Reports"),
    "timing compare": ("profiling.md", "Comparing two runs"),
    "timing probe": ("profiling.md", "Probes"),
}


@cache
def parser_of(module):
    """The parser that `python -m module` makes. The program is stopped before it does anything."""

    class Stopped(BaseException):
        pass

    def stop(parser, *arguments):
        raise Stopped(parser)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped) as stopped:
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        if module in EXAMPLES:
            runner.run(EXAMPLES[module], [])
        else:
            importlib.import_module(TOOLS[module]).main([])
    return stopped.value.args[0]


def commands_of(module):
    """Its parser, or that of each of its subcommands, by the words that start it."""
    parser = parser_of(module)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return {f"{module} {word}": inner for word, inner in action.choices.items()}
    return {module: parser}


@pytest.mark.parametrize("module", [*EXAMPLES, *TOOLS])
def test_a_command_has_exactly_the_flags_in_its_table(module):
    for command, parser in commands_of(module).items():
        page, heading = FLAG_TABLES[command]
        listed = {span.split()[0] for span in first_cells(tables(page, "flag")[heading])}
        assert listed == {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_on_a_page_are_accepted(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").replace('"${start[@]}"', "").splitlines():
        if (match := re.search(r"python -m (\S+)(.*)", line)) and match[1] in EXAMPLES | TOOLS:
            parser_of(match[1]).parse_args(shlex.split(match[2], comments=True))


# Links


def anchors(page):
    """As GitHub makes them from the headings. A repeated heading's later anchors are not counted."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))}


@pytest.mark.parametrize("page", [*PAGES, DOCS / "notebook.ipynb"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        destination = page.parent / path if path else page
        assert destination.exists(), link
        assert not anchor or anchor in anchors(destination), link


def test_the_readmes_table_lists_every_page():
    table = "\n".join(line for line in prose(ROOT / "README.md").splitlines() if line.startswith("| ["))
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", table)) == {page.name for page in PAGES[1:]}
