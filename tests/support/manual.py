"""Reads the manual for the tests that hold it to the code."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path


def some(items):
    """As a list, which must not be empty: a check that finds nothing to check has failed."""
    found = list(items)
    assert found, "found nothing to check"
    return found


ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *some(sorted(DOCS.rglob("*.md")))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


RUN_APART = {
    "torch": ("timing/profiling.md", "import torch"),
    "jax": ("timing/profiling.md", "import jax"),
    "benchmark test": ("timing/recorder.md", "def test_"),
    "recorder on ranks": ("timing/recorder.md", "mpi4py"),
    "solver on ranks": ("simulation/mpi.md", "mpi4py"),
    "liquid bridge": ("simulation/own-laws.md", "dem.contact_law"),
    "drag": ("simulation/own-laws.md", "dem.body_force"),
    "newton": ("simulation/newton.md", "import newton"),
    "digging": ("simulation/worlds.md", "import torch"),
    "fountain": ("contributing/adding-an-example.md", "EXAMPLE ="),
}
"""The programs that have a test of their own: each one's page, and words that only it has there."""


def label(page):
    return page.relative_to(ROOT).as_posix()


def program(name):
    page, words = RUN_APART[name]
    (code,) = (code for code in blocks(DOCS / page, "python") if words in code)
    return code


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def blocks(page, language):
    return [code for named, code in FENCE.findall(page.read_text("utf-8")) if named == language]


def spans(text):
    return re.findall(r"`([^`]+)`", text)


@cache
def tables(page, first_column):
    """By heading, the rows of the page's tables whose first column has this title. A row is a list of cells."""
    _, *parts = HEADING.split(prose(DOCS / page))
    found = defaultdict(list)
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
            titles, _, *rows = (
                [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
            )
            if titles[0] == first_column:
                found[heading.replace("`", "")] += rows
    return dict(found)


def first_cells(rows):
    return [span for row in rows for span in spans(row[0])]
