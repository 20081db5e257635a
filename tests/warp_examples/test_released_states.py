"""States saved by the first release. They must open whole in every later one: never regenerate them."""

from pathlib import Path

import numpy as np
import pytest

from warp_examples import catalog
from warp_examples.runner import run


@pytest.mark.parametrize("name", ["dem", "sph", "nbody"])
def test_a_format_1_state_opens_whole(name, tmp_path):
    path = Path(__file__).with_name("format-1") / f"{name}.npz"
    old = np.load(path)
    flags = ["--resume", str(path), "--frames", str(old["frame"]), "--save", str(tmp_path / "new.npz")]
    assert run(catalog.find(name)[1], [*flags, "--quiet", "--device", "cpu"]) == 0
    new = np.load(tmp_path / "new.npz")
    for key in old:
        assert (
            np.allclose(old[key], new[key], atol=1e-5) if old[key].dtype.kind == "f" else (old[key] == new[key]).all()
        )
