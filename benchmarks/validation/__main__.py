"""Runs every known answer, and writes the validation page with its plot."""

import argparse
from pathlib import Path

import warp as wp
from matplotlib.figure import Figure

from benchmarks.validation import bulk, contacts, fluid, gravity
from benchmarks.validation.answers import Answer, Result
from timing.clocks.cpu import processor_name
from timing.devices import select_device

CASES = (
    *(contacts.two_spheres, contacts.sphere_on_wall, contacts.restitution, contacts.oblique, contacts.rolling),
    *(bulk.chute, bulk.bed, bulk.beverloo),
    *(fluid.dam_break, fluid.tank, gravity.accelerations, gravity.figure_eight, gravity.plummer),
)
_INTRODUCTION = """# Validation

`python -m benchmarks.validation` wrote this page on {device}. Every case runs through the real solver.

![The plotted cases](images/validation.png)

The four impacts are tests 1 to 4 of Chung & Ooi (2011), with answers from Hertz's theory and rigid-body
mechanics. The chute's energies are LAMMPS's, and the bed's height is DEM-Engine's. Beverloo's law is
rate = C ρ √g (D − 1.5 d)^2.5, here for a flat bottom; C is known only roughly. The dam break is against
Martin & Moyce (1952), as digitised in PySPH. The tests also run LAMMPS itself on a periodic pack of mixed
sizes, under each law.

| case | quantity | measured | known | error | allowed | |
| --- | --- | ---: | ---: | ---: | ---: | --- |
"""


def _row(case: str, answer: Answer) -> str:
    if answer.expected:
        figures = f"{answer.measured:.7g} | {answer.expected:.7g} | {answer.error:+.3%} | {100 * answer.tolerance:g}%"
    else:
        figures = f"{answer.measured:.2g} | 0 | | {answer.tolerance:g}"
    return f"| {case} | {answer.name} | {figures} | {'met' if answer.met else '**missed**'} |"


def _plot(results: dict[str, Result], path: Path) -> None:
    drawn = {title: result.draw for title, result in results.items() if result.draw}
    figure = Figure(figsize=(12, 3.1 * (rows := -(-len(drawn) // 3))), layout="constrained")
    for index, (title, draw) in enumerate(drawn.items(), 1):
        axes = figure.add_subplot(rows, 3, index)
        draw(axes)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, default=Path("docs"), help="the folder to write to (default: docs)")
    options = parser.parse_args()
    device = select_device(options.device)
    wp.config.log_level = wp.LOG_WARNING
    results, lines = {}, []
    for case in CASES:
        title = str(case.__doc__)
        if case in (bulk.bed, bulk.beverloo) and device.is_cpu:
            rows = [f"| {title} | not run: it needs a GPU | | | | | |"]
        elif case is bulk.chute and not bulk.chute_data():
            rows = [f"| {title} | not run: it needs LAMMPS | | | | | |"]
        else:
            results[title] = case(device)
            rows = [_row(title * (index == 0), answer) for index, answer in enumerate(results[title].answers)]
        print(*rows, sep="\n", flush=True)
        lines += rows
    _plot(results, options.output / "images" / "validation.png")
    name = f"an {device.name}" if device.is_cuda else f"a CPU ({processor_name()})"
    (options.output / "validation.md").write_text(_INTRODUCTION.format(device=name) + "\n".join(lines) + "\n", "utf-8")
    return int(any(result.misses for result in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())
