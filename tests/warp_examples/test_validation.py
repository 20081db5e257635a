"""The validation's own judging, which must not pass a wrong solver."""

import math
import shutil

import numpy as np
import pytest
import warp as wp
from manual import DOCS

from benchmarks.validation import fluid, page
from benchmarks.validation.answers import Answer, Result
from warp_examples import sph


@pytest.mark.parametrize(("measured", "status"), [(2.01, 0), (2.03, 1), (math.nan, 1)])
def test_an_answer_outside_its_tolerance_is_named_and_fails_the_command(capsys, measured, status):
    result = Result([Answer("speed", measured, 2.0, 0.01)])
    (row,) = page.rows("A fall", result)
    assert row == f"| A fall | speed | {measured} | 2 | {measured / 2 - 1:+.3%} | 1% |"
    assert page.exit_status({"A fall": result}) == status
    assert (row in capsys.readouterr().err) == bool(status)


def test_a_section_is_written_where_the_manual_has_the_page_and_its_picture(tmp_path):
    shutil.copytree(DOCS / "reference", tmp_path / "reference")
    result = Result([Answer("speed", 2.0, 2.0, 0.01)], draw=lambda axes: axes.plot([0, 1], label="fall"))
    page.write(
        tmp_path, "## Known answers", "On {device}.", {"A fall": result}, "validation.webp", wp.get_device("cpu")
    )
    written = (tmp_path / "reference" / "validation.md").read_text("utf-8")
    assert "| A fall |" in written and "## The benchmark of Dosta et al." in written
    assert (tmp_path / "images" / "validation.webp").exists()


@pytest.mark.parametrize("fault", [None, "a NaN", "no deep water"])
def test_the_tank_passes_only_water_at_rest(monkeypatch, fault):
    class StillWater:
        def __init__(self, scene, device):
            self.depth = scene.depth

        def step(self):
            pass

        def snapshot(self):
            heights = self.depth * (np.array([0.1, 0.5, 0.9]) + (fault == "no deep water"))
            pressure = 1000 * 9.81 * (self.depth - heights)
            if fault == "a NaN":
                pressure[1] = np.nan
            return {"position": np.c_[np.zeros((3, 2)), heights], "pressure": pressure}

    monkeypatch.setattr(sph, "Solver", StillWater)
    assert len(fluid.tank("cpu", 8, seconds=1).misses) == (fault is not None)
