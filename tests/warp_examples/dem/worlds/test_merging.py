"""Merging the worlds' tapes into one sequence of launches."""

import ast
import re

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st
from manual import ROOT
from small_worlds import with_a_lid

from warp_examples import dem
from warp_examples.core import launching, reduce
from warp_examples.core.threads.launches import Threads
from warp_examples.stepping.merging.program import MergedProgram

pytestmark = pytest.mark.slow


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.integers(0, 99))
def test_merged_loops_and_scans_do_each_worlds_own_work(device, lengths, seed):
    numbers = [np.random.default_rng(seed).integers(0, 9, length, np.int32) for length in lengths]
    with wp.ScopedDevice(device):
        arrays, flags = [wp.array(own) for own in numbers], [wp.array([length % 2], dtype=int) for length in lengths]
        scans = [reduce.scanner(array) for array in arrays]
        tapes = [launching.taped(lambda own=own: launching.run_if(*own)) for own in zip(flags, scans, strict=True)]
        MergedProgram(tapes, Threads(1)).launch()
    for array, own in zip(arrays, numbers, strict=True):
        assert (array.numpy() == (own.cumsum() if len(own) % 2 else own)).all()


def test_worlds_share_their_launches_and_taping_launches_nothing(device, monkeypatch):
    launched = []

    def launches_of(count):
        worlds = dem.Worlds([with_a_lid(50 + seed, seed) for seed in range(count)], device, threads=1)
        launched.clear()
        worlds._pacer.frames.frame.prepare()
        assert not launched
        with wp.ScopedDevice(device):
            worlds._pacer.frames.frame.launch()
        return len(launched)

    monkeypatch.setattr(
        wp, "launch", lambda *inputs, launch=wp.launch, **keys: (launched.append(1), launch(*inputs, **keys))[1]
    )
    assert launches_of(2) == launches_of(7) > 20


def test_only_kernels_ask_for_their_block():
    """Merging replaces these calls only in a kernel's own body. One elsewhere would go wrong on a GPU alone."""
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "warp_examples").rglob("*.py")]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    texts = [ast.unparse(function) for function in functions if function.decorator_list]
    asking = [text for text in texts if re.search(r"(?<!def )\b(block_of|is_merged)\(", text)]
    assert asking and all("@wp.kernel" in text for text in asking)
