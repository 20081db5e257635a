"""Draws the curves of triaxial.toml or shear.toml: python scenes/cell_curves.py run.jsonl writes run.png."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import timing

START = 0.01  # Both scenes have consolidated by this time, and their tests begin [s].

log = Path(sys.argv[1])
frames = [frame for frame in timing.read(log).frames if frame["time"] >= START]


def series(key: str, component: str) -> np.ndarray:
    return np.array([frame[key][component] for frame in frames])


if frames[-1]["cell_strain"]["xz"]:
    strain, stress = series("cell_strain", "xz"), -series("cell_mean_stress", "xz")
    strain_name, stress_name = "shear strain", "shear stress, kPa"
else:
    strain, stress = (
        -100 * series("cell_strain", "z"),
        series("cell_mean_stress", "z") - series("cell_mean_stress", "x"),
    )
    strain_name, stress_name = "axial strain, %", "deviator stress, kPa"

figure = Figure(figsize=(4.2, 3.6), layout="constrained")
load, volume = figure.subplots(2, sharex=True, height_ratios=(3, 2))
load.plot(strain - strain[0], stress / 1e3)
load.set(ylabel=stress_name, ylim=(0, None))
volume.plot(strain - strain[0], [frame["solid_fraction"] for frame in frames], color="tab:red")
volume.set(xlabel=strain_name, ylabel="solid fraction")
for axes in (load, volume):
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(log.with_suffix(".png"), dpi=100)
