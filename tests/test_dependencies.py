"""What pyproject.toml asks for, on each platform where Warp runs."""

import ast
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
PROJECT = tomllib.loads(PYPROJECT)["project"]
lowest_versions = runpy.run_path(str(ROOT / ".ci" / "lowest.py"))["lowest_versions"]

NCCL = {"nccl4py", "nvidia-nccl-cu13"}
# The packages that have no wheel on each platform that Warp has one for.
NO_WHEEL = {
    ("linux", "x86_64"): {"impi-rt"},
    ("linux", "aarch64"): {"impi-rt"},
    ("darwin", "arm64"): {"nvidia-cuda-cupti", "nvidia-cuda-nvcc", "nvtx", "impi-rt", *NCCL},
    ("win32", "AMD64"): {"mpich", *NCCL},
    ("win32", "ARM64"): {
        "usd-core",
        "nvidia-cuda-cupti",
        "nvidia-cuda-nvcc",
        "mpi4py",
        "mpich",
        "impi-rt",
        "vtk",
        "lammps",
        *NCCL,
    },
}
ONLY_BEFORE_PYTHON_3_15 = {"usd-core"}  # nvtx has no wheel there either, but builds from source


def requirements(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return [wanted for wanted in map(Requirement, lines) if wanted.name != PROJECT["name"]]


@pytest.mark.parametrize("minor", range(11, 17))
@pytest.mark.parametrize(("system", "machine"), NO_WHEEL)
def test_a_package_is_left_out_just_where_it_has_no_wheel(system, machine, minor):
    there = {"sys_platform": system, "platform_machine": machine, "python_version": f"3.{minor}"}
    everything = requirements(*PROJECT["optional-dependencies"])
    left_out = {wanted.name for wanted in everything if wanted.marker and not wanted.marker.evaluate(there)}
    assert left_out == NO_WHEEL[system, machine] | (ONLY_BEFORE_PYTHON_3_15 if minor >= 15 else set())


def test_all_that_users_install_has_a_lower_bound_that_ci_runs_on():
    pins = {pin.name: pin for pin in map(Requirement, lowest_versions(PYPROJECT))}
    for wanted in requirements(*PROJECT["optional-dependencies"].keys() - {"dev"}):
        bounds = [f"=={limit.version}" for limit in wanted.specifier if limit.operator == ">="]
        assert bounds, f"{wanted} has no lower bound"
        assert ([str(pins[wanted.name].specifier)], pins[wanted.name].marker) == (bounds, wanted.marker)


def test_a_bound_is_found_beside_extras_ceilings_and_markers():
    pyproject = """[project]
        dependencies = ["a-b>=1.2,<2", "c[d] <3, >= 2", "e; python_version >= '3.12'"]
        optional-dependencies = {f = ["g>=4; python_version >= '3.12'", "h"]}
    """
    assert lowest_versions(pyproject) == ["a-b==1.2", "c==2", "g==4; python_version >= '3.12'"]


def test_whatever_the_source_imports_is_declared_for_users():
    """The tests have more packages than users do, and so would not miss one."""
    extras = (PROJECT["optional-dependencies"][extra] for extra in ("nvtx", "notebook", "mpi", "nccl", "newton"))
    lines = [line for group in (PROJECT["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = set()
    for source in (*ROOT.glob("timing/**/*.py"), *ROOT.glob("warp_examples/**/*.py")):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    packages = {
        "warp": "warp-lang",
        "nccl": "nccl4py",
        "pxr": "usd-core",
        "PIL": "pillow",
        "vtkmodules": "vtk",
        "pynvml": "nvidia-ml-py",
    }
    others = imported - sys.stdlib_module_names - {"timing", "warp_examples", "pytest"}  # Only pytest loads the plugin.
    assert {canonicalize_name(packages.get(name, name)) for name in others} - declared == set()
