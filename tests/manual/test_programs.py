"""Every Python program in the manual is run: here, or by the test that takes it from `manual.program`."""

import runpy
import shutil
from pathlib import Path

import pytest
from manual import DOCS, FENCE, PAGES, ROOT, RUN_APART, blocks, label, program, some

APART = set(map(program, RUN_APART))
PLAIN = some(
    pytest.param(code, id=f"{label(page)}-{number}")
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"), 1)
    if code not in APART
)


@pytest.mark.parametrize("code", PLAIN)
@pytest.mark.usefixtures("in_a_scratch_folder")
def test_a_program_runs(code):
    if "timing.read" in code:
        shutil.unpack_archive(DOCS / "sample-gpu.tar.xz", filter="data")
        Path("sample-gpu.jsonl").rename("run.jsonl")
    Path("shown.py").write_text(code, "utf-8")  # Warp reads a function's source from its file
    runpy.run_path("shown.py", run_name="shown")


def test_the_benchmark_runs_as_a_test(command, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("test_shown.py").write_text(program("benchmark test"), "utf-8")
    command("pytest", "-p", "timing.pytest_plugin", "--timing-save", "baseline.json")
    assert "test_fill" in Path("baseline.json").read_text("utf-8")


@pytest.mark.parametrize("name", RUN_APART)
def test_some_test_takes_a_program_that_is_run_apart(name):
    sources = [file.read_text("utf-8") for file in (ROOT / "tests").rglob("test_*.py")]
    assert any(f'program("{name}")' in source for source in sources)


def test_no_block_of_code_escapes_by_its_language():
    languages = {language for page in PAGES for language, _ in FENCE.findall(page.read_text("utf-8"))}
    assert languages == {"python", "sh", "powershell", "toml", "text"}


def test_the_readmes_commands_for_powershell_are_those_for_bash():
    in_bash = blocks(PAGES[0], "sh")[0].replace("python3", "py").replace(" && ", "; ")
    assert blocks(PAGES[0], "powershell") == [in_bash.replace(".venv/bin/", ".venv\\Scripts\\")]
