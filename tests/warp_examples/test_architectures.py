"""Every kernel compiles for the cards that people have, and a step's kernels do no float64 arithmetic to speak of.

Warp's default is to make PTX for sm_75, which the driver then assembles for its card. These tests do the same with
NVIDIA's ptxas, which takes a fifth of the time that compiling anew for each card would.
"""

import functools
import importlib
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import warp as wp

from benchmarks import float64
from warp_examples import dem
from warp_examples.dem.data.model import Variant
from warp_examples.dem.laws.custom.probing import new_probe_kernel
from warp_examples.dem.neighbors import deformed_search
from warp_examples.dem.step.kernel import make_step_kernel
from warp_examples.dem.walls.search import make_search_kernel

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SOURCES = {path: path.read_text("utf-8") for top in ("timing", "warp_examples") for path in (ROOT / top).rglob("*.py")}
STEP_KERNELS = 17
IN_CI = (0, 1, 3, 6)  # CI has time for the steps of `block`, of `bed` and of a heated cell, and for one mesh kernel.
step_kernels = functools.cache(lambda: list(float64.step_kernels().values()))


@pytest.fixture
def compiled(tmp_path, need):
    """`compiled(module)` compiles a module for each card, and returns its PTX."""
    folders = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", [])
    ptxas = shutil.which("ptxas", path=os.pathsep.join(str(Path(folder, "cu13", "bin")) for folder in folders))
    need(ptxas and wp.get_cuda_toolkit_version(), 'needs ptxas, from pip install ".[dev]", and a Warp with CUDA')

    def compile_for_cards(module):
        (ptx,) = wp.compile_aot_module(module, arch=75, module_dir=tmp_path, use_ptx=True)
        for card in (75, 86, 89, 120):
            done = subprocess.run([ptxas, f"-arch=sm_{card}", ptx, "-o", tmp_path / "cubin"], capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
        return ptx.read_text("utf-8")

    return compile_for_cards


@pytest.mark.parametrize(
    "number",
    [pytest.param(at, marks=[pytest.mark.exhaustive] * (at not in IN_CI)) for at in range(STEP_KERNELS)],
)
def test_a_steps_kernel_compiles_with_under_2_percent_of_float64(compiled, number):
    kernel = step_kernels()[number]
    ptx = compiled(kernel.module)
    wide, narrow = float64.count(ptx, kernel.key)
    assert wide < 0.02 * (wide + narrow)
    assert ("ld.acquire.gpu" in ptx) == ("atom.release.gpu" in ptx)
    assert "ld.acquire.gpu" in ptx or kernel.key != "dem_meshes"


@pytest.mark.exhaustive
@pytest.mark.parametrize("half", range(2))
def test_the_kernels_of_every_file_compile(compiled, half):
    have_kernels = [path for path, text in SOURCES.items() if re.search(r"@wp.kernel(?!.*unique)", text)]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sorted(have_kernels)]
    assert len(modules) > 40
    for name in modules[half::2]:
        if ".newton." in name and not importlib.util.find_spec("newton"):
            continue
        module = importlib.import_module(name)
        assert any(kernel.module is wp.get_module(name) for kernel in step_kernels()) or ".entry" in compiled(module)


def test_the_other_kernels_that_are_made_for_a_law_compile(compiled):
    law = dem.bed(1).resolved().device_law
    others = [make_step_kernel(Variant(law).observer), new_probe_kernel(law), make_search_kernel(True)]
    others.append(deformed_search.count_pairs)
    for kernel in others:
        assert kernel.key in compiled(kernel.module)
    made = {name for text in SOURCES.values() for name in re.findall(r'name="(\w+)", module="unique"', text)}
    assert made - {kernel.key for kernel in [*step_kernels(), *others]} == {
        "probe_force",
        "probe_exchange",
    }  # They are never launched.
    assert len(step_kernels()) == STEP_KERNELS


def test_float64_is_counted(compiled):
    wide, narrow = float64.count(compiled(float64.pose_walls.module), "pose_walls")
    assert wide > 5 * narrow > 0
