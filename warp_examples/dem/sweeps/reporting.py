"""What a sweep writes and prints."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from timing.report.blocks import Block, Note, Table
from timing.report.exports import csv_text, write_table
from timing.support.claims import Kind
from timing.support.outputs import has_content, head_of, replacing
from warp_examples.dem.sweeps.cases import Case, Outcome, in_words, short
from warp_examples.files.signature import SIGNATURE, has_signed_header
from warp_examples.runner.findings import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from warp_examples.dem.sweeps.calibration import Calibration

Rows = Sequence[tuple[Case, Outcome | None]]
_MOST_SHOWN, _MOST_NOTES, _BAND_ROWS = 40, 3, 5
_NOT_FINISHED = "not finished"


def _is_table(path: Path) -> bool:
    """A spreadsheet that has added a column, or changed the format, has made the table the user's own."""
    heading = head_of(path, 2**16).partition(b"\r\n")[0]
    return heading.startswith(b"world,") and heading.endswith(b",note")


TABLE = Kind("a table as --table wrote it", _is_table)
PLOT = Kind("a plot that --table wrote", lambda path: has_signed_header(path, 256))


def is_finished_table(path: Path) -> bool:
    return has_content(path) and f",{_NOT_FINISHED}\r\n".encode() not in path.read_bytes()


def _as_given(value: Any) -> Any:
    return json.dumps(value, default=str) if isinstance(value, list | dict | bool) else value


def write_results(path: Path, rows: Rows, names: Sequence[str]) -> None:
    """Write a row for each world. A result that it does not have is an empty cell."""
    lines: list[list[Any]] = [["world", *rows[0][0].values, *names, "note"]]
    for number, (case, outcome) in enumerate(rows):
        outcome = outcome or Outcome({}, _NOT_FINISHED)
        results = [outcome[name] if math.isfinite(outcome[name]) else "" for name in names]
        lines.append([number, *map(_as_given, case.values.values()), *results, outcome.note])
    write_table(path, ([csv_text(cell) for cell in line] for line in lines))


def write_plot(path: Path, plot: "Figure") -> None:
    with replacing(path) as file:
        plot.savefig(file, format="png", dpi=130, metadata={"Software": SIGNATURE})


def shown_results(rows: Rows, units: Mapping[str, str], has_table: bool) -> Table:
    finished = [(number, case, outcome) for number, (case, outcome) in enumerate(rows) if outcome]
    shown = finished[:_MOST_SHOWN] if has_table else finished
    cells = [
        [str(number), *(short(_as_given(value)) for value in case.values.values())]
        + [figure(outcome[name]) if math.isfinite(outcome[name]) else "none" for name in units]
        for number, case, outcome in shown
    ]
    columns = ["world", *rows[0][0].values, *(f"{name}\n[{unit}]" if unit else name for name, unit in units.items())]
    more = [f"The table has all {len(finished):,}."] * (len(shown) < len(finished))
    return Table("Results", columns, cells, footnotes=more)


def notes_on(rows: Rows) -> list[str]:
    notes = [f"world {number}, with {case}: {own.note}" for number, (case, own) in enumerate(rows) if own and own.note]
    return notes[:_MOST_NOTES] + [f"{len(notes) - _MOST_NOTES:,} more worlds lack a result"] * bool(notes[_MOST_NOTES:])


def _rough(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _span(values: np.ndarray) -> str:
    return f"{_rough(values.min())} to {_rough(values.max())}"


def _band_table(search: "Calibration") -> Table:
    """Cut the band into slices along the key that it leaves most free, and give the other keys' ranges in each."""
    band, keys = search.band, search.ranges.keys
    along = int(np.ptp(band, axis=0).argmax())
    order, width = [along, *(axis for axis in range(len(keys)) if axis != along)], np.ptp(band[:, along]) / 40
    rows = []
    for place in np.linspace(band[:, along].min() + width, band[:, along].max() - width, _BAND_ROWS):
        if len(near := search.ranges.values_at(band[np.abs(band[:, along] - place) <= width])):
            rows.append([_rough(np.median(near[:, along])), *(_span(near[:, axis]) for axis in order[1:])])
    return Table("Values that fit as well", [keys[axis] for axis in order], rows, text_columns=len(keys))


def _trial_notes(search: "Calibration", units: Mapping[str, str]) -> list[Block]:
    best, notes = search.best, list[Block]()
    if best.runs < 2:
        return [Note(f"With those values, only {best.runs} of the seeds gave a result.")]
    for target, mean, noise, tolerance in zip(search.targets, best.mean, best.noise, search.tolerances, strict=True):
        amount = f"{figure(mean)} ± {noise / math.sqrt(best.runs):.2g} {units[target.name]}".rstrip()
        scatter = f"One run scatters by {noise:.2g}" if noise > 1e-12 * abs(mean) else "The seed changes nothing"
        wanted = f"{figure(target.value - tolerance)} to {figure(target.value + tolerance)} counts as a fit"
        notes.append(Note(f"{target.name}: {amount}, over {best.runs} seeds. {scatter}, and {wanted}."))
    return notes


def shown_calibration(search: "Calibration", units: Mapping[str, str]) -> list[Block]:
    best, trial = search.best, _trial_notes(search, units)
    if not search.fits:
        return [Note(f"Nearest: {in_words(best.values)}", "verdict"), *trial]
    flags = shlex.join(word for key, value in best.values.items() for word in ("--set", f"{key}={value:.10g}"))
    blocks: list[Block] = [Note(f"Best fit: {flags}", "verdict"), *trial]
    if search.band.size:
        spans = map(_span, search.ranges.values_at(search.band).T)
        within = ", ".join(f"{key} from {span}" for key, span in zip(best.values, spans, strict=True))
        blocks += [Note(f"What fits lies within {within}."), *([_band_table(search)] if len(best.values) > 1 else [])]
    return blocks


def why_none_fits(search: "Calibration", units: Mapping[str, str]) -> str:
    wanted = " and ".join(f"{target.name} = {target.value:g}" for target in search.targets)
    found = [column[np.isfinite(column)] for column in search.results.T]
    seen = " and ".join(
        f"{_span(own)} {units[target.name]}".rstrip() for target, own in zip(search.targets, found, strict=True)
    )
    return (
        f"no values were found in the ranges that give {wanted}; the runs gave {seen}. Widen them, or vary another key."
    )
