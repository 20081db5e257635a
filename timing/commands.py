"""What the command lines share: exit statuses, a parser whose errors are one message, and a check of paths."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

BAD_INPUT = 2
FAILED = 1
INTERRUPTED = 130


def complain(message: object) -> None:
    """Print an expected error: one message, no traceback."""
    from timing.report import terminal  # `timing run` leaves importing to the program

    terminal.complain(message)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None = None, **options: object) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        complain(f"{message}. See {self.prog} --help.")
        raise SystemExit(BAD_INPUT)


def require_new_files(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in taken:
            raise ValueError(f"writing {path} would overwrite another of this command's files; choose a new name")
        taken.add(path.resolve())
