"""Time a dense fill, and measure what it made: python -m benchmarks.dense_fill --spheres 1000000

The time is that of making the scene and its solver, once the kernels are loaded. SciPy measures the overlaps.
"""

import argparse
import math
import time

import numpy as np
import warp as wp
from scipy.spatial import KDTree

from timing.clocks.devices import select_device
from warp_examples import dem

LAW = dem.Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
EQUAL, GRADED = {"diameters": [0.01]}, {"sieve": {"sizes": [0.01, 0.04], "passing": [0, 100]}}
# Each case has its sizes, the mean of their cubes [m³], its solid fraction, and whether its cube is periodic.
CASES = {
    "equal": (EQUAL, 1e-6, 0.64, True),
    "graded": (GRADED, 4.225e-6, 0.68, True),
    "walls": (EQUAL, 1e-6, 0.6, False),
}


def filled(case: str, spheres: int, device: wp.Device, threads: int | None) -> tuple[dem.Solver, float]:
    """Return the solver, and the length of its cube [m]."""
    sizes, cube, fraction, is_periodic = CASES[case]
    length = math.cbrt(spheres * math.pi / 6 * cube / fraction)
    source = dem.Source(box=[[0, length]] * 3, solid_fraction=fraction, density=2500, **sizes)
    walls = [dem.Plane(end * length * axis, (1 - 2 * end) * axis) for axis in np.eye(3) for end in (0, 1)]
    bounds = {"periodic": [(0, length)] * 3} if is_periodic else {"walls": walls}
    return dem.Solver(dem.Scene(None, LAW, sources=[source], **bounds), device, threads=threads), length


def greatest_overlap(position: np.ndarray, radius: np.ndarray, length: float, is_periodic: bool) -> float:
    """Return the greatest overlap, in radii of the smaller sphere. Each pair is found from its larger sphere."""
    greatest = 0.0 if is_periodic else float((1 - np.minimum(position, length - position).min(axis=1) / radius).max())
    period, position = (length, position % length) if is_periodic else (None, position)
    whole, bands = KDTree(position, boxsize=period), np.floor(np.log(radius) / math.log(1.2))
    for rows in (np.flatnonzero(bands == band) for band in np.unique(bands)):
        band = KDTree(position[rows], boxsize=period)
        pairs = band.sparse_distance_matrix(whole, 2 * radius[rows].max(), output_type="ndarray")
        pairs = pairs[rows[pairs["i"]] != pairs["j"]]
        first, second = radius[rows[pairs["i"]]], radius[pairs["j"]]
        greatest = ((first + second - pairs["v"]) / np.minimum(first, second)).max(initial=greatest)
    return max(greatest, 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spheres", type=int, default=1_000_000)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    device, wp.config.log_level = select_device(options.device), wp.LOG_WARNING
    print(
        "| case | spheres | seconds | solid fraction | greatest overlap [radii] |\n| --- | ---: | ---: | ---: | ---: |"
    )
    for case in options.cases:
        filled(case, 6000, device, options.threads)
        start = time.perf_counter()
        solver, length = filled(case, options.spheres, device, options.threads)
        wp.synchronize_device(device)
        seconds, rows = time.perf_counter() - start, solver.snapshot()
        fraction = 4 / 3 * math.pi * (rows["radius"] ** 3).sum() / length**3
        overlap = greatest_overlap(rows["position"], rows["radius"], length, CASES[case][3])
        print(f"| {case} | {solver.count:,} | {seconds:.1f} | {fraction:.4f} | {overlap:.1e} |", flush=True)


if __name__ == "__main__":
    main()
