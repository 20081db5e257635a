"""Runs a scripted example into its outputs, and reads their frames back."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scripted import Script, play, rows_at, scripted

STEADY = scripted(Script(counts=(30,)))
SERIES = [("--dump", "run.dump"), ("--output", "run.pvd"), ("--output", "run.usda")]


def go(*flags, example=STEADY):
    if any(".usd" in str(flag) for flag in flags):
        pytest.importorskip("pxr")
    return play("--quiet", *flags, example=example)


def frames_in(name):
    """Those that the output shows, each checked against the script where that is easy."""
    if name.endswith(".dump"):
        return [int(step) // 10 for step in re.findall(r"TIMESTEP\n(\d+)", Path(name).read_text())]
    if name.endswith(".pvd"):
        entries = [entry.attrib for entry in ElementTree.parse(name).iterfind("Collection/DataSet[@part='0']")]
        assert all(Path(entry["file"]).is_file() for entry in entries)
        return [round(10 * float(entry["timestep"])) for entry in entries]
    from pxr import Usd

    stage = Usd.Stage.Open(name)
    stage.Reload()
    points = stage.GetPrimAtPath("/World/Particles").GetAttribute("points")
    frames = [int(code) for code in points.GetTimeSamples()]
    assert all(np.allclose(points.Get(frame), rows_at(frame, 30)["position"], atol=1e-6) for frame in frames)
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (frames[0], frames[-1])
    return frames


def every(flag, frames):
    return ["--dump-every" if flag == "--dump" else "--render-every", frames]
