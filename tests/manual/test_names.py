"""Every name and path that the manual sets in backticks exists. Flags are for test_commands.py."""

import ast
import importlib
import importlib.util
import inspect
import pkgutil
import re
from functools import cache

import pytest
from manual import PAGES, ROOT, blocks, label, prose, some, spans

PACKAGES = ("timing", "warp_examples", "benchmarks")
OBJECTS = {
    **{name: name for name in PACKAGES},
    **{name: f"warp_examples.{name}" for name in ("dem", "sph", "nbody", "runner", "errors")},
    "wp": "warp",
    "recorder": "timing:Recorder",
    "solver": "warp_examples.dem:Solver",
    "solver.scene": "warp_examples.dem:Scene",
    "solver.arrays": "warp_examples.dem.access.arrays:Arrays",
}
"""What all but the last word of a dotted name may begin with, and what that stands for."""
UNCHECKED = {
    # of other programs
    *(
        "pandas.DataFrame",
        "nohup",
        "PYTHONUTF8",
        "pmi2",
        "odls_base_sigkill_timeout",
        "fft_poisson_navier_stokes_2d",
        "POLYDATA",
        "show_particles",
        "mass_scale",
    ),
    *("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "Drivers/Papers/OSBenchmark", "pvtp", "pvtu"),
    *(
        "bpm/rotational",
        "gran/hooke/history",
        "hertz/material",
        "marshall",
        "sds",
        "dump_modify",
        "momenta",
        "Identifier",
    ),
    # the reader's own, or made by the reader's run
    *(".venv/bin/activate", "fountain.py", "script.py", "my_drag", "my_law", "my_package.sim", "my_script"),
    *("results/report.html", "run.rankK.jsonl", "block_usd_clips", "block_vtu", "raduis", "p_x", "x_mm"),
    "FUZZ_ROUNDS",  # of the tests
    *("venv", "Scripts", "activate"),  # parts of a path on Windows
}


@cache
def files():
    folders = (*PACKAGES, "scenes", "tests", "docs", ".ci")
    found = [file for folder in folders for file in (ROOT / folder, *some((ROOT / folder).rglob("*")))]
    return [ROOT / "pyproject.toml", *(file for file in found if "__pycache__" not in file.parts)]


@cache
def words_in_code():
    """Those of the names and strings in the code, without comments and docstrings, and those of the files' names."""
    texts = [file.stem for file in files()] + [(ROOT / "pyproject.toml").read_text("utf-8")]
    for file in some(file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        fields = (value for node in nodes if node not in docstrings for _, value in ast.iter_fields(node))
        texts += [value for value in fields if isinstance(value, str)]
    return set(re.findall(r"\w+", " ".join(texts)))


def is_an_attribute(dotted):
    path, _, last = dotted.rpartition(".")
    start = max((start for start in OBJECTS if f"{path}.".startswith(f"{start}.")), key=len)
    owner = pkgutil.resolve_name(OBJECTS[start] + path.removeprefix(start))
    if inspect.isclass(owner) and not hasattr(owner, last):  # it may be one that only instances have
        ours = (base for base in owner.__mro__ if base.__module__.startswith(PACKAGES))
        return any(re.search(rf"self\.{last}\b|^    {last}:", inspect.getsource(base), re.MULTILINE) for base in ours)
    return hasattr(owner, last) or (hasattr(owner, "__path__") and importlib.util.find_spec(f"{owner.__name__}.{last}"))


def exists(name, programs):
    """`programs` is the page's Python and sample output, which may have names of their own."""
    if name in UNCHECKED:
        return True
    if "/" in name or name.endswith((".py", ".c")):
        return any(file.as_posix().endswith("/" + name.rstrip("/")) for file in files())
    if "." in name and name.partition(".")[0] in OBJECTS:
        return is_an_attribute(name)
    if name.endswith(("*", "_")):
        return any(word.startswith(name.rstrip("*")) for word in words_in_code())
    return all(word in words_in_code() or re.search(rf"\b{word}\b", programs) for word in name.split("."))


def names_in(span):
    """Without flags, and the capitals that stand for their values."""
    names = re.findall(r"(?<![\w./-])\.?[A-Za-z_]\w*(?:[./][A-Za-z_][\w-]*)*[/*]?", span)
    return [
        name.removeprefix(".") if "/" not in name else name for name in names if not (span[0] == "-" and name.isupper())
    ]


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_every_name_on_a_page_exists(page):
    programs = "".join(blocks(page, "python") + blocks(page, "text"))
    names = some(name for span in spans(prose(page)) for name in names_in(span))
    if page.name == "files.md":  # the readers of files ignore letter case, and join a vector's name to its axis
        names = [
            re.sub(r"\.?X$", "", name).lower() if name[0].isupper() and name not in UNCHECKED else name
            for name in names
        ]
    assert {name for name in names if not exists(name, programs)} == set()


def test_the_scenes_in_the_commands_exist():
    for path in some(
        re.findall(r"\b(?:scenes|docs)/\S+", "".join(code for page in PAGES for code in blocks(page, "sh")))
    ):
        assert (ROOT / path).exists(), path
