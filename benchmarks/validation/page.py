"""The validation page. Each command writes its own section, with a table and a plot, and leaves the others."""

import argparse
import io
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import warp as wp
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.validation.answers import Answer, Result
from timing.clocks.devices import select_device
from timing.log.machine import processor_name

_TABLE_HEAD = "| case | quantity | measured | known | error | allowed |\n| --- | --- | ---: | ---: | ---: | ---: |"


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, wp.Device]:
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, default=Path("docs"), help="the folder to write to (default: docs)")
    options = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    return options, select_device(options.device)


def _row(case: str, answer: Answer) -> str:
    if answer.expected:
        figures = f"{answer.measured:.7g} | {answer.expected:.7g} | {answer.error:+.3%} | {100 * answer.tolerance:g}%"
    else:
        figures = f"{answer.measured:.2g} | 0 | | {answer.tolerance:g}"
    return f"| {case} | {answer.name} | {figures} |"


def rows(title: str, result: Result) -> list[str]:
    if not result.answers:
        return [f"| {title} | {result.remark} | | | | |"]
    return [_row(title * (index == 0), answer) for index, answer in enumerate(result.answers)]


def _plot(results: Mapping[str, Result], path: Path) -> None:
    drawn = {title: result.draw for title, result in results.items() if result.draw}
    lines = -(-len(drawn) // 3)
    figure = Figure(figsize=(12, 3.1 * lines), layout="constrained")
    for index, (title, draw) in enumerate(drawn.items(), 1):
        axes = figure.add_subplot(lines, 3, index)
        draw(axes)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="png", dpi=90)
    picture = Image.open(drawing).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(path, lossless=True, quality=100, method=6)


def write(
    folder: Path, heading: str, introduction: str, results: Mapping[str, Result], picture: str, device: wp.Device
) -> None:
    """`introduction` has a field for the `device`."""
    _plot(results, folder / "images" / picture)
    name = f"an {device.name}" if device.is_cuda else f"a CPU ({processor_name()})"
    table = "\n".join([_TABLE_HEAD, *(row for title, result in results.items() for row in rows(title, result))])
    remarks = [result.remark for result in results.values() if result.answers and result.remark]
    own = "\n\n".join([heading, introduction.format(device=name).strip(), table, *remarks])

    path = folder / "reference" / "validation.md"
    path.parent.mkdir(exist_ok=True)
    earlier = re.split(r"\n+(?=## )", path.read_text("utf-8").strip())[1:] if path.exists() else []
    sections = {section.partition("\n")[0]: section for section in earlier} | {heading: own}
    path.write_text("\n\n".join(["# Validation", *(sections[key] for key in sorted(sections))]) + "\n", "utf-8")


def exit_status(results: Mapping[str, Result]) -> int:
    """1 if any answer is outside its tolerance. Each of those is named on the standard error."""
    outside = [_row(title, answer) for title, result in results.items() for answer in result.misses]
    if outside:
        print("Outside the allowed error:", *outside, sep="\n", file=sys.stderr)
    return int(bool(outside))
