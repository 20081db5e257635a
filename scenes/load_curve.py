"""Draws the load curve of crush.toml from its log: python scenes/load_curve.py crush.jsonl writes crush.png."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import timing

# These are the scene's: when the platen starts to crush [s], its speed [m/s], and the cylinder's section [m²].
START, SPEED, AREA = 0.14, 0.025, 0.001963

log = Path(sys.argv[1])
frames = [frame for frame in timing.read(log).frames if frame["time"] >= START]
travel = [1e3 * SPEED * (frame["time"] - START) for frame in frames]

figure = Figure(figsize=(4.6, 4.5), layout="constrained")
load, damage = figure.subplots(2, sharex=True, height_ratios=(2, 1))
load.plot(travel, [frame["wall_mean_forces"]["platen"][2] / AREA / 1e3 for frame in frames])
load.set(ylabel="stress, kPa", ylim=(0, None))
damage.plot(travel, [frame["broken_bonds"] for frame in frames], color="tab:red")
damage.set(xlabel="the platen's travel, mm", ylabel="broken bonds")
for axes in (load, damage):
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(log.with_suffix(".png"), dpi=100)
