"""The tables of flags are the parsers', and every command and flag that the manual shows exists."""

import argparse
import importlib
import re
import shlex
from functools import cache
from unittest import mock

import pytest
from manual import PAGES, ROOT, blocks, first_cells, prose, some, spans, tables

from timing import pytest_plugin
from warp_examples import catalog, runner

EXAMPLES = {f"warp_examples.{name}": example for name, example in some(catalog.built_in().items())}
TOOLS = {
    "timing": "timing.__main__",
    "warp_examples.scale": "warp_examples.scale.__main__",
    "warp_examples.traps": "warp_examples.traps",
}
FLAG_TABLES = dict.fromkeys(EXAMPLES, ("simulation/examples.md", "Flags")) | {
    "warp_examples.scale": ("timing/profiling.md", "Sweeps"),
    "warp_examples.traps": ("timing/tutorial.md", "3. Time it wrongly"),
    "timing run": ("timing/profiling.md", "Timing a program without editing it"),
    "timing report": ("timing/profiling.md", "Reports"),
    "timing compare": ("timing/profiling.md", "Comparing two runs"),
    "timing probe": ("timing/profiling.md", "Probes"),
}


@cache
def parser_of(module):
    """The parser that `python -m module` makes. The program is stopped before it does anything."""

    class Stopped(BaseException):
        pass

    def stop(parser, *arguments):
        raise Stopped(parser)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped) as stopped:
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        if module in EXAMPLES:
            runner.run(EXAMPLES[module], [])
        else:
            importlib.import_module(TOOLS[module]).main([])
    return stopped.value.args[0]


def commands_of(module):
    """Its parser, or that of each of its subcommands, by the words that start it."""
    parser = parser_of(module)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return {f"{module} {word}": inner for word, inner in action.choices.items()}
    return {module: parser}


def flags_of(parser):
    return {flag for action in parser._actions for flag in action.option_strings}


def flags_in_table(page, heading):
    return {span.split()[0] for span in some(first_cells(tables(page, "flag")[heading]))}


def plugin_flags():
    parser = mock.Mock()
    pytest_plugin.pytest_addoption(parser)
    return {call.args[0] for call in parser.getgroup().addoption.call_args_list}


@pytest.mark.parametrize("module", [*EXAMPLES, *TOOLS])
def test_a_command_has_exactly_the_flags_in_its_table(module):
    for command, parser in some(commands_of(module).items()):
        page, heading = FLAG_TABLES[command]
        assert flags_in_table(page, heading) == flags_of(parser) - {"-h", "--help"}


def test_the_pytest_plugin_has_exactly_the_flags_in_its_table():
    assert flags_in_table("timing/recorder.md", "A benchmark as a test") == plugin_flags()


def commands_on(page):
    """The module and the arguments of each `python -m`, in the page's shell blocks and in its text."""
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    starts = re.findall(r"start=\((.*)\)", script) or [""]  # the Slurm script's two ways to begin
    lines = {line for start in starts for line in script.replace('"${start[@]}"', start).splitlines()}
    texts = [*(part for line in lines for part in line.split("&&")), *spans(" ".join(prose(page).split()))]
    return sorted({match.groups() for text in texts if (match := re.search(r"python3? -m (\S+)(.*)", text))})


COMMANDS = some((page, *command) for page in PAGES for command in commands_on(page))
OTHERS_MODULES = {"venv", "pytest", "mpi4py"}


@pytest.mark.parametrize(
    ("module", "arguments"), some(sorted({command[1:] for command in COMMANDS if command[1] not in OTHERS_MODULES}))
)
def test_a_command_is_accepted(module, arguments):
    words = shlex.split(arguments, comments=True)
    if module == "fountain":  # the example that the manual adds, whose flags are any example's
        module = "warp_examples.basic"
    if module == "timing" and len(words) < 2:  # the text names a command
        assert " ".join([module, *words]) in commands_of(module)
    elif module in EXAMPLES | TOOLS:
        parser_of(module).parse_args(words)
    else:  # a benchmark, which may need a GPU or PyTorch even to be imported
        path = ROOT / module.replace(".", "/")
        source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
        assert "__main__" in source
        for word in set(words) - {"--device", "cpu", "FOLDER"}:
            assert f'"{word}"' in source or f"def {word}(" in source, word


def test_no_page_has_a_command_that_was_missed():
    showing = {page for page in PAGES if re.search(r"python3?\s+-m", page.read_text("utf-8"))}
    assert {page for page, *_ in COMMANDS} == showing


def test_every_flag_in_the_text_exists():
    parsers = [parser for module in EXAMPLES | TOOLS for parser in commands_of(module).values()]
    others = {"--mca", "--mpi", "--kill-on-bad-exit"}  # Open MPI's and Slurm's
    known = plugin_flags().union(others, *map(flags_of, parsers))
    texts = [span for page in PAGES for span in spans(prose(page)) if not re.search(r"python3?\s+-m", span)]
    assert set(some(flag for text in texts for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", text))) <= known
