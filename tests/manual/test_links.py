"""Every link leads somewhere, and the README leads to every page."""

import re

import pytest
from manual import DOCS, HEADING, PAGES, ROOT, label, prose, some, tables


def anchors(page):
    """As GitHub makes them from the headings."""
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))]


@pytest.mark.parametrize("page", [*PAGES, *some(DOCS.rglob("*.ipynb"))], ids=label)
def test_every_link_leads_somewhere(page):
    for link in some(re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))):
        path, _, anchor = link.partition("#")
        destination = page.parent / path if path else page
        assert destination.exists(), link
        assert not anchor or anchors(destination).count(anchor) == 1, link


def test_the_readmes_table_lists_every_page_in_its_group():
    listed, group = [], None
    for title, page, _ in tables("../README.md", "group")["Documentation"]:
        group = title.strip("*").lower() or group
        listed.append((group, ROOT / re.fullmatch(r"\[.*\]\((.*)\)", page)[1]))
    assert sorted(listed) == sorted((page.parent.name, page) for page in PAGES if DOCS in page.parents)


def test_the_pages_that_the_code_names_exist():
    folders = ("timing", "warp_examples", "benchmarks", "scenes")
    files = [file for folder in folders for kind in ("*.py", "*.toml") for file in (ROOT / folder).rglob(kind)]
    for path in some(path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.\w+", file.read_text("utf-8"))):
        assert (ROOT / path).exists(), path
